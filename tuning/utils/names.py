"""Name normalization, case-insensitive lookup with suggestions, and slugs."""

import difflib
import hashlib
import re
import unicodedata
from collections.abc import Iterable

from dgtune.utils.errors import InputError

_MAX_LISTED_CHOICES = 32


def normalize_name(name: str) -> str:
    """Strip `name` and convert it to Unicode NFC. macOS stores file names in NFD."""
    return unicodedata.normalize("NFC", name).strip()


def casefold_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def resolve_name(kind: str, name: str, valid_names: Iterable[str]) -> str:
    """Return the element of `valid_names` that equals `name` ignoring case, or raise with the closest match."""
    names_by_key = {casefold_name(valid_name): valid_name for valid_name in valid_names}
    if (key := casefold_name(name)) in names_by_key:
        return names_by_key[key]
    closest = difflib.get_close_matches(key, names_by_key, n=1, cutoff=0.5)
    hint = f" Did you mean {names_by_key[closest[0]]!r}?" if closest else ""
    choices = f" Choose from: {', '.join(names_by_key.values())}." if len(names_by_key) <= _MAX_LISTED_CHOICES else ""
    raise InputError(f"Unknown {kind} {name!r}.{hint}{choices}")


def slugify(name: str) -> str:
    """Map `name` to a string that is valid in paths and MLflow keys. Distinct names give distinct slugs."""
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_]{0,39}", name):
        return name
    readable = re.sub(r"[^A-Za-z0-9]+", "_", name.replace("+", "plus").replace("-", "minus")).strip("_")
    return f"{readable[:40] or 'name'}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
