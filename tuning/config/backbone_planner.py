"""Planning a dataset's backbones: each one's training configuration and search spaces."""

import math
from dataclasses import replace

import numpy as np

from dgtune.config.settings import Settings
from dgtune.data.catalog import DATASETS, DEMO
from dgtune.data.dataset import Dataset
from dgtune.models import backbones
from dgtune.models.algorithms import ALGORITHMS
from dgtune.models.config import BUILT_IN_BACKBONES, TrainingConfig
from dgtune.models.discrepancies import DISCREPANCIES
from dgtune.models.hyperparameters import Range, Space
from dgtune.models.weights import check_weights, compute_weights_digest
from dgtune.search.spaces import apply_overrides, apply_profile
from dgtune.store.manifest import BackboneEntry, DatasetEntry, SpaceProfile
from dgtune.utils.errors import InputError
from dgtune.utils.grouping import deduplicate
from dgtune.utils.names import resolve_name, slugify

PAPER_BACKBONE = "resnet50.tv_in1k"
DEFAULT_FROZEN_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
DEFAULT_STEP_COUNT = 5000
MAX_CHECKPOINT_COUNT = 1_000
_MIN_RELATIVE_STD = 1e-6
_MAX_DOMAINS_PER_STEP = 8
# A uniform mean lags behind a short fine-tuning run, whose first steps have an untrained classifier.
_FINE_TUNING_AVERAGE_EXPONENT = 2
_MAX_DISCREPANCY_EXAMPLES = 1200
# Fields that no setting controls. A backbone that has trials keeps its stored values.
_DERIVED_FIELDS = (
    "interpolation",
    "fit_white_level",
    "require_complete_images",
    "min_relative_std",
    "max_domains_per_step",
    "pool_domains",
    "average_exponent",
    "max_discrepancy_examples",
    "linear_probe",
)


def plan_backbones(
    settings: Settings, name: str, dataset: Dataset, algorithms: list[str], stored: DatasetEntry | None
) -> dict[str, BackboneEntry]:
    """`stored` is the sweep's entry for the dataset `name`, if that has trials."""
    stored_entries = {} if stored is None else stored.backbones
    names = deduplicate(map(backbones.resolve_backbone_name, settings.backbone))
    if settings.weights and len(names) > 1:
        raise InputError(f"--weights is for one backbone, but {len(names)} are given: {', '.join(names)}.")
    entries = {}
    default_backbone = _get_default_backbone(settings, dataset, stored_entries)
    if not names and stored_entries and default_backbone not in stored_entries:
        raise InputError(
            f"The sweep has {name} on {', '.join(stored_entries)}, but this command defaults to {default_backbone}. "
            f"Repeat the sweep's --backbone and --freeze, or pass --backbone {default_backbone} to add it."
        )
    for backbone in names or [default_backbone]:
        _check_backbone(settings, name, dataset, backbone)
        entry = _create_entry(settings, dataset, backbone)
        if backbone in stored_entries:
            entry = _keep_stored_defaults(entry, stored_entries[backbone], settings, is_demo=name == DEMO)
        if isinstance(inputs := dataset.inputs, np.ndarray):
            check_weights(backbone, settings.weights, None, (inputs.shape[-1], *inputs.shape[1:-1]))
        elif dataset.kind == "images":
            check_weights(backbone, settings.weights, entry.training.image_size)
        entries[backbone] = replace(entry, search_spaces=_create_search_spaces(settings, name, entry, algorithms))
    return entries


def get_schedule(step_count: int, eval_every: int | None) -> tuple[int, int]:
    """(steps, eval_every), with 17 checkpoints by default."""
    return step_count, min(eval_every or math.ceil(step_count * 3 / 50), step_count)


def check_schedule(step_count: int, eval_every: int) -> None:
    if step_count / eval_every > MAX_CHECKPOINT_COUNT:
        minimum = math.ceil(step_count / MAX_CHECKPOINT_COUNT)
        raise InputError(
            f"A trial has at most {MAX_CHECKPOINT_COUNT:,} checkpoints, so eval_every must be at least {minimum}."
        )


def _get_default_backbone(settings: Settings, dataset: Dataset, stored_entries: dict[str, BackboneEntry]) -> str:
    if dataset.kind != "images":
        return "cnn" if dataset.kind == "pixels" else "mlp"
    is_stored_default = PAPER_BACKBONE in stored_entries and not stored_entries[PAPER_BACKBONE].directory
    if settings.freeze and not (settings.protocol or settings.weights or is_stored_default):
        return DEFAULT_FROZEN_BACKBONE
    return PAPER_BACKBONE


def _check_backbone(settings: Settings, name: str, dataset: Dataset, backbone: str) -> None:
    has_files = dataset.kind == "images"
    if backbone == "cnn" and dataset.kind in ("features", "table"):
        raise InputError(f"{name} has feature vectors, so it takes the backbone mlp or a plug-in's, not cnn.")
    if backbones.is_timm_backbone(backbone) and not has_files:
        choices = "mlp or cnn" if dataset.kind == "pixels" else "mlp"
        raise InputError(f"{name} takes the backbone {choices}. {backbone} is for datasets of image files.")
    if backbone in BUILT_IN_BACKBONES and (settings.freeze or settings.weights):
        raise InputError(f"--{'freeze' if settings.freeze else 'weights'} needs a timm backbone, not {backbone}.")
    if settings.freeze and not (has_files and backbones.has_pretrained_weights(backbone, settings.weights)):
        raise InputError(f"--freeze needs image files and pretrained weights, which {name} on {backbone} lacks.")
    if not has_files and (settings.image_size or settings.augment):
        raise InputError(f"image_size and augment are for datasets of image files, which {name} is not.")
    if settings.freeze and settings.augment:
        raise InputError("--freeze computes each image's features once, so it cannot --augment.")


def _create_entry(settings: Settings, dataset: Dataset, backbone: str) -> BackboneEntry:
    has_files = dataset.kind == "images"
    steps, eval_every = get_schedule(settings.steps or DEFAULT_STEP_COUNT, settings.eval_every)
    training = TrainingConfig(
        backbone=backbone,
        weights=settings.weights,
        freeze=settings.freeze,
        steps=steps,
        eval_every=eval_every,
        eval_first_step=settings.protocol == "paper",
        image_size=(settings.image_size or backbones.get_default_image_size(backbone)) if has_files else None,
        augment=has_files and not settings.freeze and settings.augment is not False,
        class_balanced=settings.class_balanced,
        average=settings.average is not False,
        discrepancy=DISCREPANCIES.resolve_name(settings.discrepancy or "mmd"),
        precision=settings.precision,
        threads=settings.threads or (1 if backbone == "mlp" or settings.freeze else 2),
        fit_white_level=has_files,
        require_complete_images=has_files,
        min_relative_std=_MIN_RELATIVE_STD,
    )
    profile: SpaceProfile = "domainbed"
    if settings.protocol != "paper":
        training = replace(
            training,
            interpolation=backbones.get_interpolation(backbone),
            soup=training.average and _fine_tunes_pretrained(training),
            average_exponent=_FINE_TUNING_AVERAGE_EXPONENT if _fine_tunes_pretrained(training) else 0,
            max_domains_per_step=_MAX_DOMAINS_PER_STEP,
            max_discrepancy_examples=_MAX_DISCREPANCY_EXAMPLES,
        )
        if settings.freeze or (backbone == "mlp" and dataset.kind in ("features", "table")):
            profile = "small-data"
            # With equal batches, a head memorizes a small site before it has fitted a large one.
            training = replace(training, pool_domains=True)
            # For a head, autocast costs more than bfloat16 saves.
            training = replace(training, precision="float32") if settings.precision == "auto" else training
            # This space varies the features' scale so much that plain MMD would select a collapsed head.
            training = training if settings.discrepancy else replace(training, discrepancy="scaled-mmd")
        elif _fine_tunes_pretrained(training) and backbones.is_transformer(backbone):
            profile = "transformer"
            # At this profile's learning rates a random classifier learns slowly, and distorts the features meanwhile.
            training = replace(training, linear_probe=has_files)
    two_phase = settings.search_space == "two-phase"
    return BackboneEntry(
        training,
        compute_weights_digest(settings.weights),
        slugify(backbone),
        space_profile=profile,
        two_phase=two_phase,
        scale_steps=profile == "small-data" and settings.steps is None and not two_phase,
    )


def _keep_stored_defaults(
    planned: BackboneEntry, stored: BackboneEntry, settings: Settings, is_demo: bool
) -> BackboneEntry:
    """Where a default depends on the release or the hardware, the sweep keeps the value that it began with."""
    names = [*_DERIVED_FIELDS]
    names += ["precision"] if settings.precision == "auto" else []
    is_default_discrepancy = settings.discrepancy is None and stored.training.discrepancy in ("mmd", "scaled-mmd")
    names += ["discrepancy"] if is_default_discrepancy else []
    names += ["image_size"] if settings.image_size is None else []
    training = replace(planned.training, **{name: getattr(stored.training, name) for name in names})
    if (training.freeze, training.average) == (stored.training.freeze, stored.training.average):
        training = replace(training, soup=stored.training.soup)
    return replace(
        planned,
        training=training,
        space_profile=stored.space_profile,
        two_phase=stored.two_phase if is_demo and settings.search_space is None else planned.two_phase,
        scale_steps=stored.scale_steps and settings.steps is None,
    )


def _fine_tunes_pretrained(training: TrainingConfig) -> bool:
    return training.fine_tunes and backbones.has_pretrained_weights(training.backbone, training.weights)


def _create_search_spaces(
    settings: Settings, name: str, entry: BackboneEntry, algorithms: list[str]
) -> dict[str, Space]:
    fine_tunes, known, spaces = _fine_tunes_pretrained(entry.training), DATASETS.get(name), {}
    max_warmup_steps = known.max_warmup_steps if known else None
    for algorithm in algorithms:
        hyperparameters_type = ALGORITHMS[algorithm].Hyperparameters
        default_space = hyperparameters_type.get_default_space(fine_tunes)
        pools_domains = entry.training.pool_domains and ALGORITHMS[algorithm].supports_domain_pooling
        space = apply_profile(default_space, entry.space_profile, entry.scale_steps, pools_domains)
        if entry.two_phase and (
            two_phase := hyperparameters_type.get_two_phase_space(entry.training.steps, fine_tunes, max_warmup_steps)
        ):
            space |= {key: dimension for key, dimension in two_phase.items() if dimension != default_space.get(key)}
        batch_size, max_batch_size = space["batch_size"], known.max_batch_size if known and fine_tunes else None
        if max_batch_size and isinstance(batch_size, Range) and batch_size.low < max_batch_size:
            space["batch_size"] = replace(batch_size, high=max_batch_size)
        spaces[algorithm] = space
    valid_names = deduplicate(key for space in spaces.values() for key in space)
    kind = f"hyperparameter of {' or '.join(algorithms)}"
    overrides = {
        resolve_name(kind, key.replace("-", "_"), valid_names): v for key, v in settings.hyperparameters.items()
    }
    return {key: apply_overrides(space, ALGORITHMS[key].Hyperparameters, overrides) for key, space in spaces.items()}
