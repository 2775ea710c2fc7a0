"""Restores a selected checkpoint from its retained weights or, if they are missing or damaged, by replay."""

from dataclasses import dataclass, replace
from pathlib import Path

from safetensors import SafetensorError

from dgtune.comparison.selections import Selection
from dgtune.comparison.tables import format_percent
from dgtune.deployment.model_directory import ExportedModel
from dgtune.deployment.training_data import matches_recorded_loss, open_training_data
from dgtune.models.algorithms import ALGORITHMS
from dgtune.models.backbones import BACKBONES
from dgtune.models.config import TrialSpec
from dgtune.models.discrepancies import DISCREPANCIES
from dgtune.models.factory import assemble_model
from dgtune.models.results import Evaluation
from dgtune.models.serialization import load_weights
from dgtune.models.soup import evaluate_soup
from dgtune.models.trainer import Trainer, get_default_device
from dgtune.models.weights import compute_weights_digest
from dgtune.rules import ScoredCheckpoint
from dgtune.store.records import TrialRecord
from dgtune.store.sweep import Sweep
from dgtune.utils import progress
from dgtune.utils.errors import DgtuneError, InputError
from dgtune.utils.files import compute_checksum
from dgtune.utils.registry import Registry


@dataclass(frozen=True)
class RestoredCheckpoint:
    model: ExportedModel
    spec: TrialSpec
    is_replayed: bool
    warnings: list[str]


class CheckpointRestorer:
    """`data_dir` replaces the sweep's directory of named datasets."""

    def __init__(self, sweep: Sweep, selection: Selection, data_dir: str | Path | None) -> None:
        self._sweep, self._selection, self._data_dir = sweep, selection, data_dir
        self._records = sweep.get_records(selection.cell)
        self._warnings: list[str] = []

    def restore_checkpoint(self) -> RestoredCheckpoint:
        checkpoint = self._selection.checkpoint
        record = self._records[checkpoint.trial]
        spec, recorded = self._get_spec(record), record.get_evaluation(checkpoint)
        self._require_plugin("backbone", spec.training.backbone, BACKBONES, "Exporting")
        if spec.training.freeze:
            self._require_backbone_weights(spec)
        if (content := self._read_weights(checkpoint)) is not None:
            if recorded.weights_checksum is not None:
                return RestoredCheckpoint(_create_model(content, spec, recorded), spec, False, self._warnings)
            if model := self._verify_by_validation(content, spec, recorded):
                return RestoredCheckpoint(model, spec, False, self._warnings)
            self._report_damage(checkpoint, "does not reproduce the recorded validation loss")
        self._require_replay_inputs(spec)
        evaluation, content = self._replay_soup(record) if record.key.is_soup else self._replay_trial(checkpoint)
        if evaluation.validation.accuracy != recorded.validation.accuracy:
            self._warnings.append(
                f"The replay reached {format_percent(evaluation.validation.accuracy)}% validation accuracy, and the "
                f"sweep recorded {format_percent(recorded.validation.accuracy)}%. A replay is exact only on the same "
                "CPU type."
            )
        # Format-1 records have no temperature, and their exports stay uncalibrated.
        if recorded.validation.inverse_temperature is None:
            evaluation.validation.inverse_temperature = None
        return RestoredCheckpoint(_create_model(content, spec, evaluation), spec, True, self._warnings)

    def _get_spec(self, record: TrialRecord) -> TrialSpec:
        spec = self._sweep.get_trial_spec(record)
        if self._data_dir is None:
            return spec
        return replace(spec, data=replace(spec.data, data_dir=str(Path(self._data_dir).expanduser().absolute())))

    def _get_weights_file(self, checkpoint: ScoredCheckpoint) -> str:
        files = self._sweep.manifest.get_trial_files(self._records[checkpoint.trial].key)
        return files.get_weights_file(checkpoint.step, checkpoint.variant)

    def _read_weights(self, checkpoint: ScoredCheckpoint) -> bytes | None:
        """Return None if the weights were not retained, or if they fail their checksum."""
        content = self._sweep.storage.read(self._get_weights_file(checkpoint))
        expected = self._records[checkpoint.trial].get_evaluation(checkpoint).weights_checksum
        if content is not None and expected is not None and compute_checksum(content) != expected:
            self._report_damage(checkpoint, "fails its checksum")
            return None
        return content

    def _report_damage(self, checkpoint: ScoredCheckpoint, symptom: str) -> None:
        self._warnings.append(f"{self._get_weights_file(checkpoint)} is damaged: it {symptom}. It was not used.")

    def _verify_by_validation(self, content: bytes, spec: TrialSpec, recorded: Evaluation) -> ExportedModel | None:
        """Return the model of format-1 weights, which have no checksum, or None if they are damaged."""
        try:
            load_weights(content)
        except SafetensorError, ValueError, KeyError:
            return None
        model = _create_model(content, spec, recorded)
        try:
            is_intact = matches_recorded_loss(model, spec.data, open_training_data(spec.data), recorded.validation)
        except DgtuneError, OSError:
            self._warnings.append("The weights are unverified: they have no checksum, and the dataset is unavailable.")
            return model
        return model if is_intact else None

    def _require_plugin[T](self, kind: str, name: str, registry: Registry[T], action: str) -> None:
        expected_module = self._sweep.manifest.plugin_modules.get(f"{kind} {name}")
        if registry.get_plugin_module(name) != expected_module:
            remedy = "the sweep's --plugin file, unchanged" if expected_module else "no --plugin file that replaces it"
            raise InputError(f"{action} needs the {kind} {name} as it was in the sweep. Pass {remedy}.")

    def _require_backbone_weights(self, spec: TrialSpec) -> None:
        path, entry = spec.training.weights, self._sweep.manifest.get_backbone_entry(self._selection.cell)
        if path and not (Path(path).exists() and compute_weights_digest(path) == entry.weights_digest):
            raise InputError(f"The backbone's weights, {path}, have moved or changed since the sweep.")

    def _require_replay_inputs(self, spec: TrialSpec) -> None:
        try:
            self._require_plugin("algorithm", spec.algorithm, ALGORITHMS, "It")
            self._require_plugin("discrepancy", spec.training.discrepancy, DISCREPANCIES, "It")
            self._require_backbone_weights(spec)
            open_training_data(spec.data)
        except InputError as error:
            cause = " ".join(self._warnings) or "The selected weights were not retained."
            raise InputError(f"{cause} Replaying the trial is not possible. {error}") from error

    def _replay_trial(self, checkpoint: ScoredCheckpoint) -> tuple[Evaluation, bytes]:
        trainer = Trainer(self._get_spec(self._records[checkpoint.trial]), get_default_device())
        for step in progress.track(range(checkpoint.step), f"Replaying trial {checkpoint.trial}", checkpoint.step):
            trainer.train_until(step + 1)
        evaluation = next(result for result in trainer.evaluate() if result.validation.variant == checkpoint.variant)
        return evaluation, trainer.serialize_weights(checkpoint.variant)

    def _replay_soup(self, record: TrialRecord) -> tuple[Evaluation, bytes]:
        checkpoints = (ScoredCheckpoint(0.0, trial, step) for trial, step in record.start.ingredients)
        ingredients = [
            self._read_weights(checkpoint) or self._replay_trial(checkpoint)[1] for checkpoint in checkpoints
        ]
        return evaluate_soup(self._get_spec(record), ingredients, get_default_device())


def _create_model(content: bytes, spec: TrialSpec, evaluation: Evaluation) -> ExportedModel:
    module = assemble_model(content, spec.training, evaluation.validation.inverse_temperature or 1.0)
    return ExportedModel(module, spec.data.columns)
