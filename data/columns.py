"""The roles of a table's or a manifest's columns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ColumnSelection:
    """Column names, matched ignoring case. None selects the column that has the role's name, such as `label`."""

    label: str | None = None
    domain: str | None = None
    group: str | None = None
    path: str | None = None
    ignored: tuple[str, ...] = ()
