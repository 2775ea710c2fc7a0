"""Statements about a sweep that qualify its results."""

from collections import Counter

from dgtune.comparison.domainbed import DomainBedSweep
from dgtune.comparison.selections import Selection
from dgtune.rules import RULES
from dgtune.store.records import TrialState
from dgtune.store.sweep import Sweep
from dgtune.utils.grouping import group_by
from dgtune.utils.text import format_count


def describe_sampling(sweep: Sweep) -> str:
    search = sweep.manifest.search
    if sweep.is_external:
        return "Trials were read from DomainBed's output, whose sweeps search at random and do not prune."
    if search.method == "random" and not search.prune:
        return "Trials were drawn at random and not pruned: a neutral pool."
    config = search.objective_config
    parameters = f" (α = {config.alpha:g}, β = {config.beta:g})" if search.objective == "ce-mmd" else ""
    method = ("steered (TPE)" if search.method == "tpe" else "drawn at random") + (
        " and pruned" if search.prune else ""
    )
    return (
        f"Trials were {method} by {search.objective}{parameters}, so they are not a neutral pool. "
        "For one, run with --search random --no-prune."
    )


def get_notes(sweep: Sweep) -> list[str]:
    if isinstance(sweep, DomainBedSweep):
        notes, counts = list(sweep.notes), Counter(record.state for record in sweep.get_all_records())
    else:
        notes, counts = [], sweep.count_trials_by_state()
    if pending_count := counts[TrialState.UNFINISHED] + counts[TrialState.WAITING]:
        notes.append(
            f"{pending_count:,} of {counts.total():,} trials have not finished, so selections may still change."
        )
    if counts[TrialState.FAILED]:
        notes.append(f"{counts[TrialState.FAILED]:,} of {counts.total():,} trials failed.")
    for name, entry in sweep.manifest.datasets.items():
        for discrepancy in sorted({backbone.training.discrepancy for backbone in entry.backbones.values()} - {"mmd"}):
            notes.append(f"On {name}, the discrepancy {discrepancy} replaces MMD.")
    if sweep.manifest.search.objective not in RULES:
        notes.append(f"The objective {sweep.manifest.search.objective} is from a plug-in. Pass --plugin to show it.")
    return notes


def get_data_warnings(sweep: Sweep, selections: list[Selection]) -> list[str]:
    """The warnings of the data checks, and the number of test examples excluded for leakage."""
    datasets = sweep.manifest.datasets
    warnings = [
        (f"{name}: " if len(datasets) > 1 else "") + _join_bullet_list(warning)
        for name, entry in datasets.items()
        for warning in entry.warnings
    ]
    with_exclusions = (selection for selection in selections if selection.excluded_count)
    for (dataset, domain), group in group_by(with_exclusions, lambda item: (item.dataset, item.test_domain)).items():
        counts = {selection.excluded_count for selection in group}
        amount = ("up to " if len(counts) > 1 else "") + format_count(max(counts), "example")
        warnings.append(
            f"{dataset}: the test metrics of {domain} exclude {amount} whose group is also in a seen domain."
        )
    return warnings


def _join_bullet_list(text: str) -> str:
    """Put a heading and its `format_bullet_list` items on one line."""
    heading, *items = text.split("\n")
    return f"{heading} {'; '.join(item.strip().removeprefix('- ') for item in items)}".rstrip()
