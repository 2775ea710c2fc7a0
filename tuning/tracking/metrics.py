"""The MLflow metric keys and values of a checkpoint."""

from typing import NamedTuple

from dgtune.models.results import METRIC_NAMES, ClassificationMetrics, Evaluation
from dgtune.rules import ObjectiveConfig, objective
from dgtune.store.records import TrialRecord
from dgtune.utils.names import slugify

# With more seen domains, their curves would be most of the database, and too many charts to read.
MAX_DOMAIN_CURVES = 20
# MLflow sorts charts by key, and omits from the title a prefix that ends in a slash. This prefix sorts last.
_AVERAGED_PREFIX = "weight_averaged_"
# The other metrics are logged for selected checkpoints only, because most of MLflow's cost is per point.
_CURVE_KEYS = ("loss", "cross_entropy", "mmd", "validation_accuracy", "test_accuracy")


class MetricPoint(NamedTuple):
    key: str
    value: float
    # In milliseconds since the epoch.
    timestamp: int
    step: int


def convert_to_milliseconds(seconds: float) -> int:
    return int(seconds * 1000)


def get_curve_points(record: TrialRecord, config: ObjectiveConfig, after_step: int) -> list[MetricPoint]:
    """Timestamps come from the record, because MLflow ignores a repeated point only if its timestamp is equal."""
    points = []
    for event in record.events:
        for evaluation in event.evaluations if event.step > after_step else ():
            values = {key: value for key, value in _get_values(evaluation, config).items() if key in _CURVE_KEYS}
            domains = evaluation.validation.domains
            if evaluation.validation.variant == "averaged":
                values = {_AVERAGED_PREFIX + key: value for key, value in values.items()}
            elif len(domains) <= MAX_DOMAIN_CURVES:
                for domain, metrics in domains.items():
                    slug = slugify(domain)
                    values[f"domain_accuracy/{slug}"] = metrics.accuracy
                    if metrics.cross_entropy is not None:
                        values[f"domain_cross_entropy/{slug}"] = metrics.cross_entropy
            timestamp = convert_to_milliseconds(event.time)
            points += [MetricPoint(key, value, timestamp, event.step) for key, value in values.items()]
    return points


def get_selected_values(evaluation: Evaluation, config: ObjectiveConfig, by_site: bool) -> dict[str, float]:
    """The `selected_*` metrics. They need their own keys, because MLflow's table shows a curve's last point."""
    validation, test = evaluation.validation, evaluation.test
    values = _get_values(evaluation, config) | {"step": validation.step}
    values |= _get_named_values("validation", validation, ("count",))
    if test is not None:
        values |= _get_named_values("test", test, ("count",))
        for site, metrics in test.domains.items() if by_site else ():
            site_values = _get_named_values("site", metrics, (*METRIC_NAMES, "count"))
            values |= {f"{key}/{slugify(site)}": value for key, value in site_values.items()}
    return {f"selected_{key}": value for key, value in values.items()}


def _get_values(evaluation: Evaluation, config: ObjectiveConfig) -> dict[str, float]:
    validation = evaluation.validation
    values = _get_named_values("validation", validation, METRIC_NAMES)
    if validation.cross_entropy is not None:
        values["cross_entropy"] = validation.cross_entropy
    if validation.mmd is not None:
        values["mmd"] = validation.mmd
        if validation.cross_entropy is not None:
            values["loss"] = objective(validation.cross_entropy, validation.mmd, config.alpha, config.beta)
    return values if evaluation.test is None else values | _get_named_values("test", evaluation.test, METRIC_NAMES)


def _get_named_values(prefix: str, metrics: ClassificationMetrics, names: tuple[str, ...]) -> dict[str, float]:
    return {f"{prefix}_{name}": value for name in names if (value := getattr(metrics, name)) is not None}
