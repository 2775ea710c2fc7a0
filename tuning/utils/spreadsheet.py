"""CSV that a spreadsheet shows as written."""

import csv
import io
import re
from collections.abc import Iterable

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)", re.ASCII)


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Text that a spreadsheet would evaluate, such as the domain -90%, gets a leading apostrophe. A number does not."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_escape_formula, row) for row in rows)
    return buffer.getvalue()


def _escape_formula(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
