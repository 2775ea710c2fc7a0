from typing import Annotated

from cyclopts import Parameter

from dgtune.cli.options import Alpha, Beta, DataDir, Plugins, SweepDirectory
from dgtune.cli.terminal import show_progress


def export(
    sweep_directory: SweepDirectory,
    /,
    *,
    to: Annotated[str, Parameter(help="A new directory for the model.")],
    rule: Annotated[str | None, Parameter(help="The selection rule. Default: the sweep's objective.")] = None,
    dataset: Annotated[str | None, Parameter(help="Required if the sweep has several datasets.")] = None,
    algorithm: Annotated[str | None, Parameter(help="Default: the best on validation.")] = None,
    backbone: Annotated[str | None, Parameter(help="Default: the best on validation.")] = None,
    test_domain: Annotated[
        str,
        Parameter(help="Default: none, if the sweep has such cells.", allow_leading_hyphen=True, show_default=False),
    ] = "",
    seed: Annotated[int | None, Parameter(help="Default: the lowest.")] = None,
    register: Annotated[str | None, Parameter(help="Register the model in MLflow under this name.")] = None,
    alpha: Alpha = None,
    beta: Beta = None,
    data_dir: DataDir = None,
    plugin: Plugins = (),
) -> None:
    """Write the best model for `dgtune predict`, plain PyTorch and MLflow."""
    from dgtune.comparison.tables import format_checkpoint, format_percent
    from dgtune.deployment.export import export as export_model

    with show_progress() as console:
        result = export_model(
            sweep_directory,
            to,
            rule,
            dataset=dataset,
            algorithm=algorithm,
            backbone=backbone,
            test_domain=test_domain or None,
            seed=seed,
            alpha=alpha,
            beta=beta,
            register=register,
            data_dir=data_dir,
            plugins=plugin,
        )
    selection = result.selection
    print(f"{to}: {selection.cell.describe(with_backbone=True)}")
    print(
        f"Selected by {selection.rule}: {format_checkpoint(selection)}{', replayed' if result.replayed else ''}; "
        f"validation accuracy {format_percent(selection.validation_accuracy)}%"
    )
    print(f"Model card: {to.rstrip('/')}/README.md")
    if result.model_uri:
        print(f"Registered as {result.model_uri} in {result.tracking_uri}")
    for caveat in result.caveats:
        console.print(f"Warning: {caveat}", style="yellow")
