"""Conversion between the in-memory manifest and its stored type."""

from dataclasses import astuple

from msgspec import structs

from dgtune.data.columns import ColumnSelection
from dgtune.models.config import TrainingConfig
from dgtune.models.hyperparameters import Choice, Dimension, Range, Space
from dgtune.rules import ObjectiveConfig
from dgtune.store import schema
from dgtune.store.manifest import BackboneEntry, Budget, DatasetEntry, Manifest, SearchConfig
from dgtune.store.record_codec import decode_cell, encode_cell

# Flat types are converted by position, so renaming an in-memory field changes no stored key.


def encode_manifest(manifest: Manifest) -> schema.Manifest:
    search, objective = manifest.search, manifest.search.objective_config
    return schema.Manifest(
        schema.FORMAT_VERSION,
        manifest.id,
        manifest.name,
        manifest.created,
        schema.Search(search.objective, objective.alpha, objective.beta, objective.window, search.method, search.prune),
        {name: _encode_dataset(entry) for name, entry in manifest.datasets.items()},
        list(map(_encode_budget, manifest.budgets)),
        manifest.plugin_modules,
        manifest.all_algorithms,
        manifest.settings,
    )


def decode_manifest(stored: schema.Manifest) -> Manifest:
    search = stored.search
    objective = ObjectiveConfig(search.alpha, search.beta, search.window)
    return Manifest(
        stored.id,
        stored.name,
        stored.created,
        SearchConfig(search.objective, objective, search.method, search.prune),
        {name: _decode_dataset(dataset) for name, dataset in stored.datasets.items()},
        list(map(_decode_budget, stored.budgets)),
        stored.plugin_modules,
        stored.all_algorithms,
        stored.settings,
    )


def _encode_budget(budget: Budget) -> schema.Budget:
    return schema.Budget(
        encode_cell(budget.cell),
        budget.trial_count,
        budget.leave_one_out,
        budget.schedule,
        budget.elimination_reason,
        _encode_space(budget.narrowed_space),
    )


def _decode_budget(stored: schema.Budget) -> Budget:
    return Budget(
        decode_cell(stored.cell),
        stored.trials,
        stored.leave_one_out,
        stored.schedule,
        stored.elimination_reason,
        _decode_space(stored.narrowed_space),
    )


def _encode_space(space: Space) -> dict[str, schema.Range | schema.Choice]:
    return {
        name: (schema.Choice if isinstance(dimension, Choice) else schema.Range)(*astuple(dimension))
        for name, dimension in space.items()
    }


def _decode_space(stored: dict[str, schema.Range | schema.Choice]) -> dict[str, Dimension]:
    return {
        name: (Choice if isinstance(dimension, schema.Choice) else Range)(*structs.astuple(dimension))
        for name, dimension in stored.items()
    }


def _encode_dataset(entry: DatasetEntry) -> schema.Dataset:
    return schema.Dataset(
        entry.location,
        entry.data_dir,
        entry.domains,
        entry.fingerprint,
        {name: _encode_backbone(backbone) for name, backbone in entry.backbones.items()},
        schema.Columns(*astuple(entry.columns)),
        entry.split_method,
        entry.exclude_leakage,
        entry.folds,
        entry.warnings,
        entry.has_feature_vectors,
    )


def _decode_dataset(stored: schema.Dataset) -> DatasetEntry:
    return DatasetEntry(
        stored.location,
        stored.data_dir,
        stored.domains,
        stored.fingerprint,
        {name: _decode_backbone(backbone) for name, backbone in stored.backbones.items()},
        ColumnSelection(*structs.astuple(stored.columns)),
        stored.split_method,
        stored.exclude_leakage,
        stored.folds,
        stored.warnings,
        stored.has_feature_vectors,
    )


def _encode_backbone(entry: BackboneEntry) -> schema.Backbone:
    return schema.Backbone(
        schema.Training(*astuple(entry.training)),
        entry.weights_digest,
        entry.directory,
        {name: _encode_space(space) for name, space in entry.search_spaces.items()},
        entry.space_profile,
        entry.two_phase,
        entry.scale_steps,
    )


def _decode_backbone(stored: schema.Backbone) -> BackboneEntry:
    return BackboneEntry(
        TrainingConfig(*structs.astuple(stored.training)),
        stored.weights_digest,
        stored.directory,
        {name: _decode_space(space) for name, space in stored.search_spaces.items()},
        stored.space_profile,
        stored.two_phase,
        stored.scale_steps,
    )
