"""Exports a sweep's selected checkpoint as a model directory."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from dgtune.comparison.recommendation import override_objective_config, recommend_model
from dgtune.comparison.selections import Selection
from dgtune.data.dataset import find_domain
from dgtune.deployment.checkpoints import CheckpointRestorer, RestoredCheckpoint
from dgtune.deployment.model_card import format_model_card
from dgtune.deployment.model_directory import ExportedModel, write_model
from dgtune.deployment.training_data import open_training_data, summarize_features
from dgtune.store.keys import Cell
from dgtune.store.manifest import DatasetEntry
from dgtune.store.sweep import Sweep, count_remaining_trials, open_sweep
from dgtune.tracking.address import get_tracking_address
from dgtune.tracking.registration import register_model, validate_registration
from dgtune.utils import progress
from dgtune.utils.errors import DgtuneError, InputError
from dgtune.utils.files import write_atomically
from dgtune.utils.names import casefold_name, resolve_name
from dgtune.utils.plugins import load_plugins


@dataclass(frozen=True)
class Export:
    """The result of `export`.

    Attributes:
        directory: The model directory.
        selection: The exported checkpoint, with its metrics.
        replayed: Whether the weights were trained again, because they were missing or damaged.
        caveats: Warnings about the model. The model card has them too.
        model_uri: `models:/NAME/VERSION`, if the model was registered.
        tracking_uri: The MLflow store in which it was registered, without credentials.
    """

    directory: Path
    selection: Selection
    replayed: bool
    caveats: list[str]
    model_uri: str | None = None
    tracking_uri: str | None = None


def export(
    out: str | Path,
    to: str | Path,
    rule: str | None = None,
    *,
    dataset: str | None = None,
    algorithm: str | None = None,
    backbone: str | None = None,
    test_domain: str | int | None = None,
    seed: int | None = None,
    alpha: float | None = None,
    beta: float | None = None,
    register: str | None = None,
    data_dir: str | Path | None = None,
    plugins: Iterable[str | Path] = (),
) -> Export:
    """Write the sweep's best model, selected over algorithms and backbones by seen-domain validation.

    Args:
        out: The sweep's directory or URI.
        to: A new or empty directory for the model.
        rule: A selection rule. The default is the sweep's objective, over plain, averaged and soup weights.
        dataset: Required if the sweep has several datasets.
        algorithm: Consider only this algorithm.
        backbone: Consider only this backbone.
        test_domain: Consider only the cells that hold out this domain. The default prefers those that hold out none.
        seed: Consider only this seed.
        alpha: α for `ce-mmd`. The default is the sweep's.
        beta: β for `ce-mmd`. The default is the sweep's.
        register: A name under which to register the model in the sweep's MLflow store.
        data_dir: The directory of named datasets, if it has moved.
        plugins: Plug-in files, for a registered backbone or rule, or for a replay.

    Returns:
        The directory, the selection and any caveats.

    Raises:
        InputError: `to` is not empty, no cell matches, or a replay lacks its data or plug-in.
        DgtuneError: No checkpoint can be selected, or registration fails.

    Example:
        >>> result = dgtune.export("runs/sites", "model")
        >>> result.selection.backbone, result.caveats
    """
    load_plugins(plugins)
    directory = Path(to).expanduser().absolute()
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{to} exists and is not an empty directory. Pass another --to, or remove it.")
    sweep = open_sweep(out)
    cells = _filter_cells(sweep, dataset, algorithm, backbone, None if test_domain is None else str(test_domain), seed)
    recommendation = recommend_model(sweep, cells, rule, alpha, beta)
    selection = recommendation.selection
    if register is not None:
        validate_registration(sweep, register)
    restored = CheckpointRestorer(sweep, selection, data_dir).restore_checkpoint()
    with progress.start_task("Exporting", 0):
        # MLflow takes seconds to import, so invalid input is rejected first.
        from dgtune.deployment.mlflow_model import write_mlflow_model

        model, summary_warnings = add_feature_summary(restored)
        caveats = [*recommendation.warnings, *_describe_candidates(sweep, cells, selection), *restored.warnings]
        caveats += summary_warnings
        objective_config = override_objective_config(sweep.manifest, alpha, beta)
        card = format_model_card(sweep, cells, recommendation, objective_config, model, caveats)
        try:
            with write_atomically(directory, durable=False) as temporary_directory:
                temporary_directory.mkdir()
                write_model(model, temporary_directory, asdict(selection))
                write_mlflow_model(model, temporary_directory)
                (temporary_directory / "README.md").write_text(card, "utf-8")
        except OSError as error:
            raise DgtuneError(f"Cannot write {directory}: {error.strerror}") from error
    result = Export(directory, selection, restored.is_replayed, caveats)
    if register is None:
        return result
    try:
        model_uri = register_model(sweep, selection, directory, register)
    except DgtuneError as error:
        raise DgtuneError(f"The model was written to {directory}, but not registered. {error}") from error
    return replace(result, model_uri=model_uri, tracking_uri=str(get_tracking_address(sweep)))


def _filter_cells(
    sweep: Sweep, dataset: str | None, algorithm: str | None, backbone: str | None, test: str | None, seed: int | None
) -> list[Cell]:
    cells = sweep.cells
    for field, name in ("dataset", dataset), ("algorithm", algorithm), ("backbone", backbone):
        if name is not None:
            name = resolve_name(field, name, [getattr(cell, field) for cell in cells])
            cells = [cell for cell in cells if getattr(cell, field) == name]
    # With several datasets, `recommend_model` asks for --dataset.
    if test is not None and len({cell.dataset for cell in cells}) == 1:
        test_domains = _resolve_test_domain(test, sweep.manifest.datasets[cells[0].dataset])
        cells = [cell for cell in cells if cell.test_domain in test_domains]
    return [cell for cell in cells if seed in (None, cell.seed)]


def _resolve_test_domain(name: str, dataset: DatasetEntry) -> list[str | None]:
    """Return the values of `Cell.test_domain` that match `name`: a fold, or a domain and the folds that contain it."""
    if casefold_name(name) == "none":
        return [None]
    if folds := [fold for fold in dataset.folds if casefold_name(fold) == casefold_name(name)]:
        return [*folds]
    domain = find_domain(name, dataset.domains)
    return [domain, *(fold for fold, domains in dataset.folds.items() if domain in domains)]


def _describe_candidates(sweep: Sweep, cells: list[Cell], selection: Selection) -> list[str]:
    warnings = []
    if selection.test_domain is not None and (count := len({cell.test_domain for cell in cells} - {None})) > 1:
        warnings.append(
            f"The sweep has a model for each of {count} test domains. Their validation sets differ, so their scores "
            f"are not comparable, and that of the first, {selection.test_domain}, was exported. "
            "Pass --test-domain for another."
        )
    counts = sweep.count_trials_by_state(cell for cell in cells if cell.split_key == selection.cell.split_key)
    if remaining_count := count_remaining_trials(counts):
        warnings.append(
            f"{remaining_count:,} of {counts.total():,} candidate trials have failed or not finished, so resuming the "
            "sweep can change the selection."
        )
    return warnings


def add_feature_summary(restored: RestoredCheckpoint) -> tuple[ExportedModel, list[str]]:
    model = restored.model
    try:
        summary = summarize_features(model, restored.spec, open_training_data(restored.spec.data))
    except (DgtuneError, OSError) as error:
        return model, [f"The model has no shift check, because the training data is unavailable. {error}"]
    if summary is None:
        return model, ["The model has no shift check, because the seen domains have too few examples."]
    return replace(model, feature_summary=summary), []
