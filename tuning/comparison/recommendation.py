"""The recommended model and its estimate, shared by `run`, `compare`, the report, MLflow and `export`."""

import math
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace

from dgtune.comparison.baselines import Baseline, collect_baselines, match_baselines
from dgtune.comparison.estimates import Estimate, compute_estimate
from dgtune.comparison.selections import MissingSelection, Selection, select_in_cell
from dgtune.comparison.selectors import Selector, create_selectors, get_default_rule
from dgtune.comparison.winners import find_winners
from dgtune.data.catalog import DATASETS
from dgtune.models.results import ClassificationMetrics
from dgtune.rules import ORACLE, RULES, ObjectiveConfig
from dgtune.store.keys import Cell
from dgtune.store.manifest import Manifest
from dgtune.store.sweep import Sweep
from dgtune.utils.errors import DgtuneError, InputError
from dgtune.utils.grouping import deduplicate


@dataclass(frozen=True)
class Recommendation:
    selection: Selection
    # The result of the same procedure on the held-out splits. None if there are none.
    estimate: Estimate | None
    # By baseline, on the selection's validation examples.
    validation_baselines: dict[str, ClassificationMetrics]
    warnings: list[str]
    # The arguments that `dgtune export` needs, besides the directories, to write this selection.
    export_arguments: list[str]


def override_objective_config(manifest: Manifest, alpha: float | None, beta: float | None) -> ObjectiveConfig:
    config = manifest.search.objective_config
    return replace(config, alpha=config.alpha if alpha is None else alpha, beta=config.beta if beta is None else beta)


def recommend_model(
    sweep: Sweep,
    cells: Iterable[Cell] | None = None,
    rule: str | None = None,
    alpha: float | None = None,
    beta: float | None = None,
) -> Recommendation:
    """Select one model among `cells`, by default all of them, and estimate its performance on a new domain.

    The model is the winner on the split with no test domain, else on that of the first test domain, with the lowest
    seed. `rule` defaults to the objective, applied to every variant in cells that have soups enabled.
    """
    manifest, candidate_cells = sweep.manifest, sweep.cells if cells is None else list(cells)
    datasets = deduplicate(cell.dataset for cell in candidate_cells)
    if not datasets:
        raise InputError(f"No cell of {sweep.storage} matches. `dgtune status` lists its cells.")
    if len(datasets) > 1:
        raise InputError(f"The sweep has {len(datasets)} datasets. Choose one with --dataset ({', '.join(datasets)}).")
    if rule is None and manifest.search.objective not in RULES:
        raise InputError(f"The objective {manifest.search.objective} is from a plug-in. Pass its file with --plugin.")
    config = override_objective_config(manifest, alpha, beta)
    selectors = create_selectors(manifest, [rule or get_default_rule(manifest)], config)
    ((name, selector),) = selectors.items()
    # The oracle's selections give the regret, as in a comparison.
    selectors |= create_selectors(manifest, [ORACLE])
    results = {cell: select_in_cell(sweep, cell, selectors)[0] for cell in sweep.cells if cell.dataset == datasets[0]}
    selections = [result for result in results.values() if isinstance(result, Selection)]
    baselines = collect_baselines(sweep)
    if recommendation := build_recommendation(manifest, candidate_cells, selections, selector, baselines, config):
        return recommendation
    missing = results[candidate_cells[0]]
    assert isinstance(missing, MissingSelection)
    raise DgtuneError(f"{name} has no selection in {manifest.describe_cell(missing.cell)}: {missing.reason}.")


def build_recommendation(
    manifest: Manifest,
    cells: list[Cell],
    selections: list[Selection],
    selector: Selector,
    baselines: list[Baseline],
    config: ObjectiveConfig,
) -> Recommendation | None:
    """`selections` are one rule's, in all of the dataset's cells. None if none of them is in `cells`."""
    allowed_cells = set(cells)
    winners = find_winners(manifest, (item for item in selections if item.cell in allowed_cells), selector)
    if not winners:
        return None
    # Scores are not compared between splits: one split's validation examples are another's test examples.
    domain_order = deduplicate([None, *(cell.test_domain for cell in cells)])
    winner = min(winners, key=lambda item: (domain_order.index(item.test_domain), item.seed))
    competitors = {(cell.algorithm, cell.backbone) for cell in cells if cell.split_key == winner.split_key}
    competing = (item for item in selections if (item.algorithm, item.backbone) in competitors)
    arguments = [f"--dataset={winner.dataset}"] if len(manifest.datasets) > 1 else []
    if config != manifest.search.objective_config:
        arguments += [f"--alpha={config.alpha}", f"--beta={config.beta}"]
    estimate = compute_estimate(find_winners(manifest, competing, selector), baselines)
    return Recommendation(
        selection=winner,
        estimate=estimate,
        validation_baselines={
            name: baseline.validation_metrics for name, baseline in match_baselines(winner, baselines).items()
        },
        warnings=_get_warnings(manifest, winner) + _get_estimate_warnings(estimate),
        export_arguments=arguments,
    )


def format_export_command(out: str, recommendation: Recommendation) -> str:
    return shlex.join(["dgtune", "export", out, "--to", "model", *recommendation.export_arguments])


def _get_estimate_warnings(estimate: Estimate | None) -> list[str]:
    if estimate is None or (majority := estimate.baselines.get("majority")) is None:
        return []
    if (accuracy := estimate.test_metrics.accuracy) >= majority.accuracy:
        return []
    return [
        f"The held-out accuracy, {accuracy:.1%}, is below the majority class's {majority.accuracy:.1%}: what the "
        "selected models learned from the seen domains does not transfer."
    ]


def _get_warnings(manifest: Manifest, selection: Selection) -> list[str]:
    warnings, accuracy, majority = [], selection.validation_accuracy, selection.majority_accuracy
    if majority is not None and (accuracy < majority or math.isclose(accuracy, majority, abs_tol=1e-6)):
        warnings.append(
            "The selected model does not beat the majority class on validation: "
            f"{accuracy:.1%} accuracy against {majority:.1%}."
        )
    elif selection.is_near_constant:
        warnings.append(
            f"The selected model is near-constant: {accuracy:.1%} validation accuracy against {majority:.1%} for the "
            "majority class."
        )
    if selection.rule == ORACLE:
        warnings.append("oracle reads the test domain, so its test metrics are not a held-out estimate.")
    # A benchmark holds a domain out by design, and DomainBed's runs cannot be extended.
    if selection.test_domain is not None and selection.directory is None and selection.dataset not in DATASETS.built_in:
        # The planner accepts --folds only together with --test-domain all.
        flags = "--test-domain all " * bool(manifest.datasets[selection.dataset].folds) + "--test-domain none"
        warnings.append(
            f"The selected model was trained without {selection.test_domain}. "
            f"To train one on every domain, run the sweep again with {flags}."
        )
    return warnings
