"""The baselines of a sweep's splits."""

from collections.abc import Iterable
from dataclasses import dataclass

from dgtune.comparison.metrics import copy_metrics
from dgtune.comparison.selections import Selection, get_site_metrics
from dgtune.models.results import ClassificationMetrics
from dgtune.store.sweep import Sweep
from dgtune.utils.grouping import group_by


@dataclass(frozen=True)
class Baseline:
    """The field names are keys of `compare --format json`."""

    dataset: str
    test_domain: str | None
    seed: int
    baseline: str
    # The source of a linear baseline's features. None for the majority class.
    backbone: str | None
    validation_metrics: ClassificationMetrics
    test_metrics: ClassificationMetrics | None
    site_metrics: dict[str, ClassificationMetrics]

    @property
    def split_key(self) -> tuple[str, str | None, int]:
        return self.dataset, self.test_domain, self.seed


def collect_baselines(sweep: Sweep) -> list[Baseline]:
    """The baselines of the splits that have a cell."""
    split_keys = {cell.split_key for cell in sweep.cells}
    return [
        Baseline(
            record.dataset,
            record.test_domain,
            record.seed,
            record.name,
            record.backbone,
            copy_metrics(record.evaluation.validation),
            None if record.evaluation.test is None else copy_metrics(record.evaluation.test),
            get_site_metrics(sweep, record.dataset, record.test_domain, record.evaluation.test),
        )
        for record in sweep.baselines
        if (record.dataset, record.test_domain, record.seed) in split_keys
    ]


def match_baselines(selection: Selection, baselines: Iterable[Baseline]) -> dict[str, Baseline]:
    """One baseline of each name on the selection's split: on its backbone, else the best on validation."""
    on_split = (baseline for baseline in baselines if baseline.split_key == selection.split_key)
    return {
        name: max(group, key=lambda item: (item.backbone == selection.backbone, item.validation_metrics.accuracy))
        for name, group in sorted(group_by(on_split, lambda baseline: baseline.baseline).items())
    }
