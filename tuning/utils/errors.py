"""Errors that the command prints as a message, without a traceback."""

from collections.abc import Sequence


class DgtuneError(Exception):
    """Work that could not be completed. The command exits with status 1."""


class InputError(DgtuneError, ValueError):
    """An invalid setting or input file. The command exits with status 2."""


def format_bullet_list(items: Sequence[str], limit: int = 20) -> str:
    """Indented lines for an error message, truncated after `limit` items."""
    lines = [f"\n  - {item}" for item in items[:limit]]
    if len(items) > limit:
        lines.append(f"\n  ... and {len(items) - limit:,} more")
    return "".join(lines)
