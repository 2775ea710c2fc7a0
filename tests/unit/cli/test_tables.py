import io

from rich.console import Console

from dgtune.cli.tables import print_table
from dgtune.comparison.tables import Table


def render_table(table, width):
    console = Console(file=io.StringIO(), width=width)
    print_table(console, table)
    return [line.split() for line in console.file.getvalue().splitlines()]


def test_wide_table_is_split_between_columns():
    values = [f"{index}.0±0.1" for index in range(10, 20)]
    lines = render_table(Table("title", ["name", *"abcdefghij"], [["ERM", *values]]), width=40)
    rows = [line[1:] for line in lines if line[:1] == ["ERM"]]
    assert len(rows) == 4 and [value for row in rows for value in row] == values


def test_markup_and_control_characters_are_not_interpreted():
    lines = render_table(Table("[bold]x", ["name"], [["\x1b[31m"]], caption="[/dim]"), width=40)
    assert ["[bold]x"] in lines and ["[31m"] in lines and ["[/dim]"] in lines
