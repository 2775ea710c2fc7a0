"""In-memory sweeps with chosen metrics, for tests of the comparison."""

from dataclasses import replace

from dgtune.models.config import TrainingConfig
from dgtune.models.results import DomainMetrics, Evaluation, TestMetrics, ValidationMetrics
from dgtune.store.keys import Cell, TrialKey
from dgtune.store.manifest import BackboneEntry, Budget, DatasetEntry, Manifest, SearchConfig
from dgtune.store.records import (
    BaselineRecord,
    EvaluationEvent,
    TrialEndEvent,
    TrialRecord,
    TrialStartEvent,
    TrialState,
)
from dgtune.store.storage import Storage
from dgtune.store.sweep import Sweep
from dgtune.utils.grouping import group_by


def create_cell(algorithm="ERM", backbone="mlp", test_domain="c", seed=0, dataset="toy"):
    return Cell(dataset, algorithm, test_domain, seed, backbone)


def create_evaluation(accuracy=0.8, cross_entropy=0.5, mmd=0.3, test=0.6, variant="plain", majority=0.5, **metrics):
    """`test` is a test accuracy, a `TestMetrics` or None."""
    domains = {name: DomainMetrics(accuracy, cross_entropy, count=50, **metrics) for name in "ab"}
    validation = replace(ValidationMetrics.from_domains(1, domains, mmd, variant), majority_accuracy=majority)
    return Evaluation(
        validation, TestMetrics(test, count=100, oracle_accuracy=test) if isinstance(test, float) else test
    )


def create_record(cell, *evaluations, number=0):
    """A completed trial with one evaluation step."""
    start = TrialStartEvent(TrialKey(cell, number), {"lr": 0.001})
    return TrialRecord(start, [EvaluationEvent(1, list(evaluations))], TrialEndEvent(TrialState.COMPLETED))


def create_baseline(name, test, backbone=None, test_domain="c", seed=0, accuracy=0.5):
    return BaselineRecord("toy", backbone, test_domain, seed, name, create_evaluation(accuracy, test=test))


def create_sweep(records, baselines=(), soup_backbones=(), eliminated=None, objective="ce-mmd", **dataset_fields):
    """`eliminated` maps cells, which need no records, to their elimination reason."""
    eliminated = eliminated or {}
    trials = group_by((record for record in records if not record.key.is_soup), lambda record: record.key.cell)
    cells = list(dict.fromkeys([*trials, *eliminated]))
    backbones = {
        cell.backbone: BackboneEntry(TrainingConfig(cell.backbone, soup=cell.backbone in soup_backbones))
        for cell in cells
    }
    entry = DatasetEntry("toy", None, ("a", "b", "c", "d"), "", backbones, **dataset_fields)
    budgets = [Budget(cell, len(trials[cell]) or 1, elimination_reason=eliminated.get(cell)) for cell in cells]
    search = SearchConfig(objective, method="tpe")
    manifest = Manifest("0" * 32, "toy", 1.0, search, {cell.dataset: entry for cell in cells}, budgets)
    return Sweep(Storage("in-memory"), manifest, records, baselines)
