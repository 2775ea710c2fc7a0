"""Conversion between in-memory records and their stored types."""

from dataclasses import fields
from operator import attrgetter
from typing import Any

from msgspec.structs import astuple

from dgtune.models import results
from dgtune.store import schema
from dgtune.store.keys import Cell, TrialKey
from dgtune.store.records import EvaluationEvent, TrialEndEvent, TrialRecord, TrialStartEvent, TrialState

# Metrics are converted by position: a metric type declares its fields in the same order as its stored type.
_get_metric_values = attrgetter(*(field.name for field in fields(results.ClassificationMetrics)))
_get_domain_values = attrgetter(*(field.name for field in fields(results.DomainMetrics)))


def encode_cell(cell: Cell) -> schema.Cell:
    return schema.Cell(cell.dataset, cell.backbone, cell.algorithm, cell.test_domain, cell.seed)


def decode_cell(cell: schema.Cell) -> Cell:
    return Cell(cell.dataset, cell.algorithm, cell.test_domain, cell.seed, cell.backbone)


def encode_evaluation(evaluation: results.Evaluation) -> schema.Evaluation:
    validation, test, diagnostics = evaluation.validation, evaluation.test, evaluation.diagnostics
    seen = schema.ValidationMetrics(
        *_get_metric_values(validation),
        step=validation.step,
        mmd=validation.mmd,
        domains={name: schema.DomainMetrics(*_get_domain_values(value)) for name, value in validation.domains.items()},
        variant=validation.variant,
        inverse_temperature=validation.inverse_temperature,
        majority_accuracy=validation.majority_accuracy,
        prior_cross_entropy=validation.prior_cross_entropy,
    )
    stored = schema.Evaluation(seen, None, weights_checksum=evaluation.weights_checksum)
    if test is not None:
        stored.unseen = schema.TestMetrics(
            *_get_metric_values(test),
            oracle_accuracy=test.oracle_accuracy,
            excluded_count=test.excluded_count,
            domains={name: schema.Metrics(*_get_metric_values(value)) for name, value in test.domains.items()},
        )
    if diagnostics is not None:
        stored.diagnostics = schema.Diagnostics(
            diagnostics.split, diagnostics.classes, diagnostics.confusion, diagnostics.roc, diagnostics.reliability
        )
    return stored


def decode_evaluation(stored: schema.Evaluation) -> results.Evaluation:
    validation = results.ValidationMetrics(*astuple(stored.seen))
    validation.domains = {name: results.DomainMetrics(*astuple(value)) for name, value in stored.seen.domains.items()}
    evaluation = results.Evaluation(validation, weights_checksum=stored.weights_checksum)
    if stored.unseen is not None:
        evaluation.test = results.TestMetrics(*astuple(stored.unseen))
        evaluation.test.domains = {
            name: results.ClassificationMetrics(*astuple(value)) for name, value in stored.unseen.domains.items()
        }
    if stored.diagnostics is not None:
        evaluation.diagnostics = results.Diagnostics(*astuple(stored.diagnostics))
    return evaluation


def encode_record(record: TrialRecord) -> list[schema.Event]:
    start, key = record.start, record.key
    events: list[schema.Event] = [
        schema.StartEvent(
            schema.FORMAT_VERSION,
            schema.TrialKey(encode_cell(key.cell), key.number, key.left_out),
            start.hyperparameters,
            start.penalty_start,
            start.time,
            start.unrounded_values,
            start.ingredients,
        )
    ]
    for event in record.events:
        evaluations = list(map(encode_evaluation, event.evaluations))
        events.append(schema.EvaluationEvent(event.step, evaluations, event.time, event.seconds, event.worker))
    if (end := record.end) is not None:
        state: Any = end.state.value
        events.append(schema.EndEvent(state, end.time, end.error, end.traceback))
    return events


def decode_record(events: list[schema.Event]) -> TrialRecord | None:
    """None if `events` does not begin with a start event."""
    if not events or not isinstance(start := events[0], schema.StartEvent):
        return None
    key = TrialKey(decode_cell(start.key.cell), start.key.number, start.key.left_out)
    record = TrialRecord(
        TrialStartEvent(
            key, start.hyperparameters, start.penalty_start, start.time, start.unrounded_values, start.ingredients
        )
    )
    for event in events:
        if isinstance(event, schema.EvaluationEvent):
            evaluations = list(map(decode_evaluation, event.evaluations))
            record.events.append(EvaluationEvent(event.step, evaluations, event.time, event.seconds, event.worker))
    if isinstance(end := events[-1], schema.EndEvent):
        record.end = TrialEndEvent(TrialState(end.state), end.time, end.error, end.traceback)
    return record
