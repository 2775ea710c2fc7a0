"""A table of text that any output format can render, and the formatting of its values."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dgtune.comparison.intervals import Interval
from dgtune.comparison.metrics import get_metric
from dgtune.comparison.selections import Selection
from dgtune.models.hyperparameters import Value
from dgtune.models.results import ClassificationMetrics
from dgtune.rules import ORACLE

ABSENT = "–"
UNDEFINED = "undefined"
NEAR_CONSTANT_MARK = "†"
NEAR_CONSTANT_CAPTION = f"{NEAR_CONSTANT_MARK} Has a near-constant selection: seen accuracy near the majority class's."
ORACLE_CAPTION = "(oracle) reads the test domain: it is a diagnostic, not a usable rule."


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]
    footer: list[list[str]] = field(default_factory=list)
    caption: str = ""
    # The indices of the left-aligned columns. The others hold numbers.
    text_columns: tuple[int, ...] = (0,)
    # Whether another table summarizes this one, so that a short view can omit it.
    is_detail: bool = False
    # The index of the oracle's column, or of its row in `rows + footer`.
    oracle_column: int | None = None
    oracle_row: int | None = None


def format_percent(value: float | None, digits: int = 1) -> str:
    return ABSENT if value is None else f"{100 * value:.{digits}f}"


def format_points(value: float | None) -> str:
    return ABSENT if value is None else f"{100 * value:+.1f}"


def format_interval(interval: Interval | None) -> str:
    return ABSENT if interval is None else f"[{', '.join(map(format_percent, interval))}]"


def format_metric(metrics: ClassificationMetrics | None, name: str) -> str:
    """The metric multiplied by 100. Records without counts predate most metrics, which are then absent."""
    value = get_metric(metrics, name)
    return UNDEFINED if value is None and metrics is not None and metrics.count is not None else format_percent(value)


def format_hyperparameters(hyperparameters: Mapping[str, Value]) -> str:
    return " ".join(
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in hyperparameters.items()
    )


def format_rule(name: str) -> str:
    return f"({name})" if name == ORACLE else name


def format_checkpoint(selection: Selection) -> str:
    if selection.variant == "soup":
        return "the soup of the best trials"
    return f"trial {selection.trial}, step {selection.step}{', averaged weights' if selection.averaged else ''}"


def mark_near_constant(text: str, near_constant_count: int) -> str:
    return f"{NEAR_CONSTANT_MARK}{text}" if near_constant_count else text


def join_sentences(*sentences: str | None) -> str:
    return " ".join(filter(None, sentences))
