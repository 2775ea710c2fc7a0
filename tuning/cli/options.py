"""Options that several commands share."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

from dgtune.data.columns import ColumnSelection

SweepDirectory = Annotated[str, Parameter(name="DIR", help="The sweep's directory or URI.")]
Alpha = Annotated[float | None, Parameter(help="α for ce-mmd. Default: the sweep's.")]
Beta = Annotated[float | None, Parameter(help="β for ce-mmd. Default: the sweep's.")]
DataDir = Annotated[str | None, Parameter(help="The directory that contains named datasets.")]
Plugins = Annotated[tuple[str, ...], Parameter(help="A plug-in file to load. Repeats.", show_default=False)]


@Parameter(name="*", group="Columns")
@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    label_column: Annotated[str | None, Parameter(help="The column of class labels. Default: label.")] = None
    domain_column: Annotated[str | None, Parameter(help="The column of domains. Default: domain.")] = None
    group_column: Annotated[str | None, Parameter(help="The column of groups, such as patients. Default: group.")] = (
        None
    )
    path_column: Annotated[str | None, Parameter(help="A manifest's column of image paths. Default: path.")] = None
    ignore_column: Annotated[
        tuple[str, ...], Parameter(help="A column that is not a feature. Repeats.", show_default=False)
    ] = ()

    def to_selection(self) -> ColumnSelection:
        return ColumnSelection(
            self.label_column, self.domain_column, self.group_column, self.path_column, self.ignore_column
        )
