"""An algorithm's search space: adapted to the model, then narrowed or fixed by the user."""

import reprlib
from collections.abc import Mapping
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from dgtune.models.config import HEAD_HYPERPARAMETER
from dgtune.models.hyperparameters import (
    Bounds,
    Choice,
    CommonHyperparameters,
    Dimension,
    Range,
    Space,
    Value,
    choice,
    fixed,
    log_uniform,
)
from dgtune.store.manifest import SpaceProfile
from dgtune.utils.errors import InputError
from dgtune.utils.names import resolve_name

# Dimensions that replace DomainBed's. The `_g` names are DANN's for the featurizer and classifier.
# `eqrm_lr` and `rdm_lr` replace `lr` after the warm-up.
_WEIGHT_DECAY = log_uniform(1e-5, 0.03, default=1e-4)
_INPUT_DROPOUT = choice(0.0, 0.25, 0.5, default=0.0)
_HEAD_LEARNING_RATE = log_uniform(5e-4, 1.5e-3, default=1e-3)
_TRANSFORMER_LEARNING_RATE = log_uniform(1e-6, 2e-5, default=5e-6)
_PROFILE_DIMENSIONS: dict[SpaceProfile, Space] = {
    "domainbed": {},
    "small-data": {
        "batch_size": log_uniform(32, 128, default=64),
        "resnet_dropout": _INPUT_DROPOUT,
        **dict.fromkeys(("lr", "lr_g"), _HEAD_LEARNING_RATE),
        **dict.fromkeys(("eqrm_lr", "rdm_lr"), log_uniform(1e-4, 1e-3, default=3e-4)),
        **dict.fromkeys(("weight_decay", "weight_decay_g"), _WEIGHT_DECAY),
    },
    "transformer": dict.fromkeys(("lr", "lr_g", "rdm_lr"), _TRANSFORMER_LEARNING_RATE),
}
# DomainBed's warm-ups assume 5,000 steps, and would outlast a trial whose length follows the size of the data.
_WARM_UP_SUFFIXES = ("_anneal_iters", "_burnin_iters")
_SHORT_WARM_UP = log_uniform(1, 150, default=30)
_POOLED_BATCH_SIZE = log_uniform(64, 256, default=128)
_HEAD_DIMENSION = choice("linear", "mlp", default="mlp")
_NARROWINGS = (
    (_HEAD_DIMENSION, fixed("mlp")),
    (_INPUT_DROPOUT, fixed(0.5)),
    (_WEIGHT_DECAY, log_uniform(0.01, 0.03, default=0.01)),
)


def apply_profile(
    space: Space, profile: SpaceProfile, has_short_trials: bool = False, pools_domains: bool = False
) -> dict[str, Dimension]:
    adapted = {name: _PROFILE_DIMENSIONS[profile].get(name, dimension) for name, dimension in space.items()}
    if pools_domains:
        adapted["batch_size"] = _POOLED_BATCH_SIZE
    if has_short_trials:
        adapted |= {name: _SHORT_WARM_UP for name in space if name.endswith(_WARM_UP_SUFFIXES)}
    return {HEAD_HYPERPARAMETER: _HEAD_DIMENSION} | adapted if profile == "small-data" else adapted


def get_narrowed_dimensions(space: Space) -> dict[str, Dimension]:
    """Return the dimensions that restrict a small-data `space` to a strongly regularized MLP, apart from overrides.

    Validation on the seen domains prefers less regularization than is best on a new domain.
    """
    return {name: narrow for name, dimension in space.items() for wide, narrow in _NARROWINGS if dimension is wide}


def apply_overrides(
    space: Space, hyperparameters_type: type[CommonHyperparameters], overrides: Mapping[str, Any]
) -> dict[str, Dimension]:
    """`overrides` may also name other algorithms' hyperparameters, which are ignored."""
    fields, result = hyperparameters_type.get_fields(), dict(space)
    for name in space.keys() & overrides.keys():
        bounds = fields[name].metadata.get("bounds") if name in fields else None
        result[name] = _override_dimension(name, space[name], bounds, overrides[name])
    return result


def _override_dimension(name: str, original: Dimension, bounds: Bounds | None, override: Any) -> Dimension:
    def validate(raw_value: Any) -> Any:
        value = _convert_value(name, type(original.default), raw_value)
        if original is _HEAD_DIMENSION:
            return resolve_name(name, str(value), map(str, _HEAD_DIMENSION.options))
        if bounds and isinstance(value, int | float) and not bounds.minimum <= value <= bounds.maximum:
            raise InputError(
                f"The hyperparameter {name} must be from {bounds.minimum} to {bounds.maximum}, not {value}."
            )
        return value

    if isinstance(override, list | tuple):
        options = tuple(dict.fromkeys(map(validate, override)))
        if not options:
            raise InputError(f"The hyperparameter {name} has an empty list to choose from.")
        return Choice(original.default if original.default in options else options[0], options)
    if not isinstance(override, Mapping):
        return fixed(validate(override))
    parts = {resolve_name(f"key of {name}", str(key), ("low", "high", "log")): value for key, value in override.items()}
    if "low" not in parts or "high" not in parts or isinstance(original.default, str | bool):
        raise InputError(f"Give the hyperparameter {name} a value, a list, or for a number both low and high.")
    low, high = validate(parts["low"]), validate(parts["high"])
    log = bool(_convert_value(f"{name}.log", bool, parts.get("log", isinstance(original, Range) and original.log)))
    if low > high:
        raise InputError(f"The hyperparameter {name} has low {low} above high {high}.")
    if log and low <= 0:
        raise InputError(f"The hyperparameter {name} is searched on a log scale. Give low above 0, or log: false.")
    is_integer = isinstance(original.default, int)
    # Integers are rounded down, so the range extends to just below `high` + 1.
    return Range(min(max(original.default, low), high), low, high + 0.999 * is_integer, log, is_integer)


def _convert_value(name: str, value_type: type, raw_value: Any) -> Value:
    try:
        return TypeAdapter(value_type, config=ConfigDict(allow_inf_nan=False)).validate_python(raw_value)
    except ValidationError as error:
        cause = error.errors()[0]["msg"]
        raise InputError(f"The hyperparameter {name} cannot be {reprlib.repr(raw_value)}. {cause}.") from None
