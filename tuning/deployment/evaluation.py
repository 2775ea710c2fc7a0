"""Scores an exported model on a labeled dataset, overall and by domain."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgtune.comparison.intervals import compute_accuracy_interval, compute_auroc_interval, compute_wilson_interval
from dgtune.data.categories import get_name_key
from dgtune.data.columns import ColumnSelection
from dgtune.data.dataset import DEFAULT_DOMAIN, Dataset
from dgtune.data.leakage import LeakageIndex
from dgtune.data.listing import format_skipped_files
from dgtune.data.table import format_names
from dgtune.deployment.inference import InferenceEngine, select_rows
from dgtune.deployment.labeled_data import open_labeled_data
from dgtune.deployment.model_directory import read_model
from dgtune.deployment.prediction import emit_warnings
from dgtune.models.metrics import compute_metrics
from dgtune.models.results import ClassificationMetrics
from dgtune.utils.errors import InputError, format_bullet_list
from dgtune.utils.names import resolve_name
from dgtune.utils.plugins import load_plugins
from dgtune.utils.text import format_count


@dataclass(slots=True)
class EvaluationMetrics(ClassificationMetrics):
    """Metrics as fractions. A value is None where it is undefined."""

    # The recall of the positive class and of the other class, for a model with two classes.
    sensitivity: float | None = None
    specificity: float | None = None
    # By metric name: the 95% interval of accuracy and, for two classes, of AUROC, sensitivity and specificity.
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    # The accuracy of always predicting the most frequent class of these examples.
    majority_accuracy: float | None = None


@dataclass(frozen=True)
class EvaluationResult:
    """The result of `evaluate`.

    Attributes:
        overall: The metrics of all examples pooled.
        domains: The metrics of each domain.
        positive_class: The class whose recall is the sensitivity. None unless the model has two classes.
        warnings: Distribution shift, unknown classes and table values, and unsupported files.
    """

    overall: EvaluationMetrics
    domains: dict[str, EvaluationMetrics]
    positive_class: str | None
    warnings: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def evaluate(
    model_dir: str | Path,
    dataset: Any,
    *,
    label_column: str | None = None,
    domain_column: str | None = None,
    group_column: str | None = None,
    path_column: str | None = None,
    ignore_column: str | Iterable[str] = (),
    positive_class: str | None = None,
    data_dir: str | Path | None = None,
    plugins: Iterable[str | Path] = (),
) -> EvaluationResult:
    """Score an exported model on labeled data.

    Args:
        model_dir: A directory that `export` wrote.
        dataset: A dataset's name or path, a DataFrame or a `Dataset`. Domains are optional: a directory can have the
            layout class/image, and a table needs no domain column.
        label_column: The column of labels. Each column option defaults to its value in training.
        domain_column: The column of domains.
        group_column: The column of groups. It is not a feature. Groups of several examples widen the intervals.
        path_column: A manifest's column of image paths.
        ignore_column: Columns that are not read.
        positive_class: The class whose recall is the sensitivity. The default is the second of two classes.
        data_dir: The directory that contains named datasets.
        plugins: Plug-in files, for a registered backbone or dataset.

    Returns:
        The metrics, overall and by domain. Each warning is also issued as a `UserWarning`.

    Raises:
        InputError: The dataset is unreadable, is of another kind than the model takes, or has none of its classes.

    Example:
        >>> dgtune.evaluate("model", "new-hospital.csv").overall.auroc
    """
    ignored = (ignore_column,) if isinstance(ignore_column, str) else tuple(ignore_column)
    columns = ColumnSelection(label_column, domain_column, group_column, path_column, ignored)
    result = evaluate_directory(Path(model_dir), dataset, columns, positive_class, data_dir, plugins)
    emit_warnings(result.warnings)
    return result


def evaluate_directory(
    model_directory: Path,
    source: Any,
    columns: ColumnSelection,
    positive_class: str | None,
    data_dir: str | Path | None,
    plugins: Iterable[str | Path],
) -> EvaluationResult:
    """Like `evaluate`, but the warnings are only returned."""
    load_plugins(plugins)
    model = read_model(model_directory.expanduser())
    classes = model.config.classes
    positive_index = _get_positive_index(classes, positive_class)
    dataset = open_labeled_data(source, model, columns, data_dir)
    warnings = [format_skipped_files(dataset.skipped)] if dataset.skipped else []
    warnings += dataset.warnings if dataset.kind == "table" else ()
    labels = _match_labels(dataset, classes, warnings)
    engine, parts, unreadable = InferenceEngine(model), dict[str, tuple[Tensor, Tensor]](), list[str]()
    for domain in dataset.domains:
        indices = dataset.get_domain_indices(domain)
        name = "The dataset" if dataset.domains == (DEFAULT_DOMAIN,) else f"Domain {domain!r}"
        result = engine.classify_domain(name, select_rows(dataset.inputs, indices))
        parts[domain] = result.logits, torch.from_numpy(labels[indices])
        warnings += result.warnings
        unreadable += map(str, result.unreadable)
    if unreadable:
        raise InputError(
            f"{format_count(len(unreadable), 'file')} cannot be read. Replace or remove them:"
            f"{format_bullet_list(unreadable)}"
        )
    if single_class_domains := [domain for domain, (_, part) in parts.items() if len(part.unique()) == 1]:
        warnings.append(
            f"Domain {format_names(single_class_domains, 5)} has one class, so its accuracy is that class's recall."
        )
    all_logits, all_labels = (torch.cat(tensors) for tensors in zip(*parts.values(), strict=True))
    compute_design_effect = LeakageIndex(dataset, link_duplicates=False).compute_design_effect
    design_effects = {domain: compute_design_effect(dataset.get_domain_indices(domain)) for domain in parts}
    return EvaluationResult(
        _compute_evaluation_metrics(
            all_logits, all_labels, positive_index, compute_design_effect(np.arange(len(labels)))
        ),
        {
            domain: _compute_evaluation_metrics(*part, positive_index, design_effects[domain])
            for domain, part in parts.items()
        },
        None if positive_index is None else classes[positive_index],
        list(dict.fromkeys(warnings)),
    )


def _get_positive_index(classes: tuple[str, ...], positive_class: str | None) -> int | None:
    if positive_class is None:
        return 1 if len(classes) == 2 else None
    if len(classes) != 2:
        raise InputError(f"--positive-class applies to a model with two classes, and this one has {len(classes)}.")
    return classes.index(resolve_name("class", positive_class, classes))


def _match_labels(dataset: Dataset, classes: tuple[str, ...], warnings: list[str]) -> np.ndarray:
    """Return each example's index in `classes`. A class that the model lacks has a distinct negative index."""
    indices_by_name = {get_name_key(name): index for index, name in enumerate(classes)}
    indices_by_name |= {name: index for index, name in enumerate(classes)}
    class_indices = np.array(
        [
            indices_by_name.get(name, indices_by_name.get(get_name_key(name), -1 - position))
            for position, name in enumerate(dataset.classes)
        ]
    )
    labels = class_indices[dataset.labels]
    if unknown_classes := [name for name, index in zip(dataset.classes, class_indices, strict=True) if index < 0]:
        if len(unknown_classes) == len(dataset.classes):
            raise InputError(
                f"The dataset's classes, {format_names(unknown_classes)}, are not among the model's: "
                f"{format_names(classes)}. Rename them, or check --label-column."
            )
        warnings.append(
            f"The model has no class {format_names(unknown_classes, 5)}. "
            f"Counted as errors: {format_count(int((labels < 0).sum()), 'example')}."
        )
    return labels


def _compute_evaluation_metrics(
    logits: Tensor, labels: Tensor, positive_index: int | None, design_effect: float
) -> EvaluationMetrics:
    metrics = EvaluationMetrics(**asdict(compute_metrics(logits.numpy(), labels.numpy())))
    metrics.majority_accuracy = int(labels.unique(return_counts=True)[1].max()) / len(labels)
    metrics.design_effect = design_effect
    intervals = {"accuracy": compute_accuracy_interval(metrics)}
    if positive_index is not None:
        is_correct, counts = logits.argmax(dim=1) == labels, []
        for name, class_index in ("sensitivity", positive_index), ("specificity", 1 - positive_index):
            counts.append(int((labels == class_index).sum()))
            if counts[-1]:
                setattr(metrics, name, recall := int(is_correct[labels == class_index].sum()) / counts[-1])
                intervals[name] = compute_wilson_interval(recall, counts[-1] / design_effect)
        if metrics.auroc is not None:
            intervals["auroc"] = compute_auroc_interval(metrics.auroc, *(count / design_effect for count in counts))
    metrics.intervals = {name: interval for name, interval in intervals.items() if interval is not None}
    return metrics
