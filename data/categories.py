"""Encodes the labels, domains or groups of a dataset as names and integer codes, and finds faulty names."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dgtune.utils.errors import InputError
from dgtune.utils.names import casefold_name, normalize_name

# `NA` and `none` are absent because they can be names: North America, or a grade of severity.
MISSING_NAMES = frozenset(("", "?", "nan", "nat", "null", "<na>", "#n/a"))

_WHOLE_DECIMAL = re.compile(r"([+-]?\d+)[.,]0{1,2}|([+-]?\d+)\.0+")


@dataclass(frozen=True)
class Categories:
    """The values of one role. `Dog` and `dog` are two spellings of one name."""

    role: str
    names: tuple[str, ...]
    codes: np.ndarray
    spellings: tuple[str, ...]
    spelling_codes: np.ndarray
    is_missing: np.ndarray

    def find_similar_names(self) -> list[str]:
        """Find pairs such as `sea lion` and `sea_lion`, or `dog` and `dog.`. `A+` and `A-` are not similar."""
        problems = []
        names_by_key: dict[str, str] = {}
        for name in self.names:
            printable = "".join(filter(str.isprintable, " ".join(casefold_name(name).split())))
            key = re.sub(r"(?<=[^\W\d])[ _-]+(?=\w)", "", printable.rstrip(".,;"))
            if names_by_key.setdefault(key, name) != name:
                problems.append(
                    f"The {self.role}s {names_by_key[key]!r} and {name!r} look like one name. "
                    "Spell them identically if they are, or rename one if they are not."
                )
        return problems

    def find_equal_numbers(self) -> list[str]:
        """Find pairs such as `1` and `1.0`."""
        names_by_number = defaultdict(list)
        for name in self.names:
            names_by_number[strip_zero_fraction(name)].append(name)
        pairs = [f"{names[0]!r} and {names[1]!r}" for names in names_by_number.values() if len(names) > 1]
        if not pairs:
            return []
        return [f"The {self.role}s {', '.join(pairs[:3])} are equal numbers. Spell each number in one way."]

    def find_case_conflicts(self, domains: "Categories") -> list[str]:
        """Find two spellings of a name in one domain, which can be two classes, as in a dataset of letters."""
        if len(self.spellings) == len(self.names):
            return []
        spellings_by_key = defaultdict(list)
        for pair in np.unique(domains.codes * len(self.spellings) + self.spelling_codes).tolist():
            domain_code, spelling_code = divmod(pair, len(self.spellings))
            spelling = self.spellings[spelling_code]
            spellings_by_key[domains.names[domain_code], casefold_name(spelling)].append(spelling)
        return [
            f"Domain {domain!r} has both the {self.role}s {spellings[0]!r} and {spellings[1]!r}. "
            "Spell them identically if they are one class, or rename one if they are two."
            for (domain, _), spellings in spellings_by_key.items()
            if len(spellings) > 1
        ]


def encode_categories(role: str, values: ArrayLike, row_count: int) -> Categories:
    """Encode `values`. Names are sorted, whole numbers first, and a dataset's fingerprint depends on that order."""
    array = np.asarray(values, dtype=object if isinstance(values, list) else None)
    if array.shape not in ((row_count,), (row_count, 1)):
        raise InputError(f"There are {row_count:,} examples, but the {role}s have shape {array.shape}.")
    array = array.ravel()
    is_missing = np.zeros(row_count, bool)
    if array.dtype.kind == "f":
        is_missing = np.isnan(array)
        if len(indices := np.flatnonzero(~is_missing & ~(np.isfinite(array) & (array == np.round(array))))):
            raise InputError(
                f"The {role}s must be names or whole numbers, but index {indices[0]} has {array[indices[0]]}."
            )
        array = np.where(is_missing, 0, array).astype(np.int64)
    elif array.dtype.kind == "O":
        is_missing = np.array([value is None for value in array], bool)
    texts = [value.decode() if isinstance(value, bytes) else str(value) for value in array.tolist()]
    spellings_by_text = {text: normalize_name(text) for text in set(texts)}
    spellings = sorted(set(spellings_by_text.values()))
    spelling_indices = {spelling: index for index, spelling in enumerate(spellings)}
    codes_by_text = {text: spelling_indices[spelling] for text, spelling in spellings_by_text.items()}
    spelling_codes = np.fromiter(map(codes_by_text.__getitem__, texts), np.int64, row_count)
    keys = [casefold_name(spelling) for spelling in spellings]
    names_by_key = dict(zip(keys, spellings, strict=True))
    sorted_keys = sorted(names_by_key, key=lambda key: (int(key) if key.isdecimal() else math.inf, key))
    codes_by_key = {key: index for index, key in enumerate(sorted_keys)}
    codes = np.array([codes_by_key[key] for key in keys], np.int64)[spelling_codes]
    is_missing |= np.array([key in MISSING_NAMES for key in keys])[spelling_codes]
    names = tuple(names_by_key[key] for key in sorted_keys)
    return Categories(role, names, codes, tuple(spellings), spelling_codes, is_missing)


def strip_zero_fraction(text: str) -> str:
    """Convert `1.0` to `1`, and return any other text unchanged."""
    return match[1] or match[2] if (match := _WHOLE_DECIMAL.fullmatch(text)) else text


def get_name_key(name: str) -> str:
    """Return the form in which labels are compared: `Dog` equals `dog`, and `1.0` equals `1`."""
    return strip_zero_fraction(casefold_name(name))


def find_missing_names(texts: Sequence[str], missing_names: Collection[str]) -> np.ndarray:
    missing_texts = {text for text in set(texts) if casefold_name(text) in missing_names}
    return np.fromiter(map(missing_texts.__contains__, texts), bool, len(texts))


def format_row_numbers(numbers: Sequence[int] | np.ndarray, limit: int = 10) -> str:
    listed = ", ".join(map(str, numbers[:limit]))
    return listed if len(numbers) <= limit else f"{listed} and {len(numbers) - limit:,} more"
