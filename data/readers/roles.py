"""Matches a `ColumnSelection` to the header of a table or manifest, or to the array names of an `.npz` file."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass

from dgtune.data.columns import ColumnSelection
from dgtune.data.identifiers import is_identifier_name, is_subject_name
from dgtune.data.table import find_columns, format_names, get_column_key
from dgtune.utils.errors import InputError

_ROLES = ("label", "domain", "group", "path")


@dataclass(frozen=True)
class ColumnRoles:
    header: Sequence[str]
    # The header index of each role that is present.
    indices: dict[str, int]
    ignored_indices: list[int]

    def get_unassigned_indices(self) -> list[int]:
        assigned_indices = {*self.indices.values(), *self.ignored_indices}
        return [index for index in range(len(self.header)) if index not in assigned_indices]

    def to_selection(self) -> ColumnSelection:
        names = {role: self.header[index] for role, index in self.indices.items()}
        return ColumnSelection(**names, ignored=tuple(self.header[index] for index in self.ignored_indices))

    def find_group_candidates(self) -> list[int]:
        """Return the indices of the columns that can identify a subject, if no column has the group role."""
        if "group" in self.indices:
            return []
        return [index for index, name in enumerate(self.header) if is_identifier_name(name)]

    def describe_repeated_identifier(self, index: int, distinct_count: int, value_count: int) -> list[str]:
        """Return a warning if the values of the group candidate at `index` repeat."""
        name = self.header[index]
        if index in self.indices.values() or not 2 < distinct_count < value_count:
            return []
        if not is_subject_name(name) and distinct_count < value_count / 100:
            return []
        return [
            f"Column {name!r} looks like a patient or subject identifier ({distinct_count:,} values in "
            f"{value_count:,} rows), but is not used for grouping, so one subject can be in both training and "
            f"validation. Pass --group-column {name!r}."
        ]

    def find_misspelled_group(self) -> list[str]:
        """Return an error for a column such as `groups`. Ignoring it would leak subjects into validation."""
        keys = {get_column_key(self.header[index]): self.header[index] for index in self.get_unassigned_indices()}
        if "group" in self.indices or not (matches := difflib.get_close_matches("group", keys, n=1, cutoff=0.75)):
            return []
        name = keys[matches[0]]
        return [
            f"Column {name!r} has no role. Pass --group-column {name!r} to split by it, or --ignore-column {name!r}."
        ]


def list_expected_names(columns: ColumnSelection) -> list[str]:
    """Return the names by which the header row is recognized."""
    return [columns.label or "label", columns.domain or "domain", columns.path or "path"]


def resolve_roles(
    source_name: str, header: Sequence[str], columns: ColumnSelection, require_domain: bool
) -> ColumnRoles:
    keys = [get_column_key(name) for name in header]
    explicit_names = {role: name for role in _ROLES if (name := getattr(columns, role)) is not None}
    # A column that an option names does not also take the role that its own name implies.
    reserved_keys = set(map(get_column_key, [*explicit_names.values(), *columns.ignored]))
    names = {role: role for role in _ROLES if role in keys and role not in reserved_keys} | explicit_names
    if not require_domain and get_column_key(names.get("domain", "")) not in filter(None, keys):
        names.pop("domain", None)
    problems = [
        f"no column named {role!r}. Name the {role} column with --{role}-column"
        for role in (("label", "domain") if require_domain else ("label",))
        if role not in names
    ]
    options = [(f"--{role}-column", name) for role, name in names.items()]
    for option, name in [*options, *(("--ignore-column", name) for name in columns.ignored)]:
        if get_column_key(name) not in keys:
            matches = difflib.get_close_matches(get_column_key(name), keys, n=1)
            hint = f"; the closest is {header[keys.index(matches[0])]!r}" if matches else ""
            problems.append(f"no column named {name!r} ({option}){hint}")
    if problems:
        raise InputError(f"{source_name} has {'. It has '.join(problems)}. Its columns are: {format_names(header)}.")
    indices = dict(zip(names, find_columns(list(names.values()), header, source_name), strict=True))
    if indices["label"] == indices.get("domain"):
        raise InputError(f"--label-column and --domain-column are both {header[indices['label']]!r}.")
    ignored_indices = [
        index
        for name in columns.ignored
        for index, key in enumerate(keys)
        if (header[index] == name if name in header else key == get_column_key(name))
    ]
    return ColumnRoles(header, indices, ignored_indices)
