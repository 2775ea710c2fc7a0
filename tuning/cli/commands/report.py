from typing import Annotated

from cyclopts import Parameter

from dgtune.cli.options import Alpha, Beta, Plugins, SweepDirectory


def report(
    directory: SweepDirectory,
    /,
    *,
    to: Annotated[
        str | None, Parameter(help="The file to write. Default: report.html in the sweep's directory.")
    ] = None,
    alpha: Alpha = None,
    beta: Beta = None,
    plugin: Plugins = (),
) -> None:
    """Write one self-contained HTML page, for a sweep or for DomainBed's output directory, and print its path."""
    from dgtune.report.page import write_report

    print(write_report(directory, to, alpha=alpha, beta=beta, plugins=plugin))
