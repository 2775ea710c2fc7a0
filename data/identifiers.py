"""Detection of columns that identify a row or a subject."""

import re

import numpy as np

from dgtune.data.table import Column
from dgtune.utils.names import casefold_name

_PERSON = r"(patient|subject|subj|participant|person|individual|donor|speaker)"
_SUBJECT = rf"({_PERSON}|user|customer|client|animal|case|lesion)"
_IDENTIFIER = r"(ids?|identifier|uid|uuid|guid)"
# The subject keys of hospital records, ADNI and CDISC.
_SUBJECT_KEY = r"(mrn|pid|rid|(pt|pat|usubj) ?id)"
_SUBJECT_NAME = re.compile(
    rf"(.* )?({_SUBJECT} ?({_IDENTIFIER}|no|nr|nbr|num|number|code|key|name)|{_SUBJECT_KEY})|{_PERSON}"
)
_IDENTIFIER_NAME = re.compile(rf"(.* )?{_IDENTIFIER}|{_IDENTIFIER} .*|unnamed \d+")
# With fewer distinct values, a column cannot be distinguished from a categorical feature.
_MIN_DISTINCT_VALUES = 20


def is_subject_name(name: str) -> bool:
    """Whether a column name such as `PatientID` denotes a person or other unit that can have several rows."""
    return bool(_SUBJECT_NAME.fullmatch(_split_words(name)))


def is_identifier_name(name: str) -> bool:
    return is_subject_name(name) or bool(_IDENTIFIER_NAME.fullmatch(_split_words(name)))


def count_distinct_values(column: Column) -> tuple[int, int]:
    """Return the number of distinct values and the number of cells that are not missing."""
    numbers, text_codes = column.numbers[~np.isnan(column.numbers)], column.text_codes[column.text_codes >= 0]
    return len(np.unique(numbers)) + len(np.unique(text_codes)), len(numbers) + len(text_codes)


def is_identifier(name: str, column: Column) -> bool:
    """Whether a column has an identifier's name and many values, mostly unique texts, or serial numbers."""
    numbers = column.numbers[~np.isnan(column.numbers)]
    is_text = (column.text_codes >= 0).sum() > len(numbers)
    if not is_text and (numbers != np.rint(numbers)).any():
        return False
    distinct_count, cell_count = count_distinct_values(column)
    if is_subject_name(name) and distinct_count > 2:
        return True
    if distinct_count < _MIN_DISTINCT_VALUES:
        return is_identifier_name(name) and distinct_count == cell_count > 2
    if is_identifier_name(name):
        return True
    if is_text:
        return distinct_count > cell_count / 2
    if distinct_count < cell_count or len(numbers) < 2:
        return False
    # Independent measurements this dense would contain repeats (the birthday problem).
    return bool(np.median(np.diff(np.sort(numbers))) <= len(numbers) / _MIN_DISTINCT_VALUES)


def _split_words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", casefold_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))))
