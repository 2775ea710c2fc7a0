"""Hyperparameters as typed dataclass fields, each with a default and a search dimension."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

Value = bool | int | float | str


@dataclass(frozen=True)
class Range:
    """The interval from `low` to `high`. Integers are sampled as real numbers and floored, as in DomainBed."""

    default: float
    low: float
    high: float
    log: bool = False
    integer: bool = False


@dataclass(frozen=True)
class Choice:
    """A categorical dimension."""

    default: Value
    options: tuple[Value, ...]


Dimension = Range | Choice
Space = Mapping[str, Dimension]


def uniform(low: float, high: float, *, default: float) -> Range:
    """Create a dimension that is sampled uniformly.

    Args:
        low: The lower bound.
        high: The upper bound.
        default: The value of trial 0. An `int` makes the dimension an integer one.

    Returns:
        The dimension.

    Example:
        >>> uniform(0, 0.5, default=0.25).integer
        False
    """
    return Range(default, low, high, integer=isinstance(default, int))


def log_uniform(low: float, high: float, *, default: float) -> Range:
    """Create a dimension whose logarithm is sampled uniformly.

    Args:
        low: The lower bound, greater than 0.
        high: The upper bound.
        default: The value of trial 0. An `int` makes the dimension an integer one.

    Returns:
        The dimension.

    Example:
        >>> log_uniform(8, 512, default=64).integer
        True
    """
    return Range(default, low, high, log=True, integer=isinstance(default, int))


def choice(*options: Value, default: Value) -> Choice:
    """Create a categorical dimension.

    Args:
        *options: The values to sample from.
        default: The value of trial 0.

    Returns:
        The dimension.

    Example:
        >>> choice(0.0, 0.1, 0.5, default=0.0).options
        (0.0, 0.1, 0.5)
    """
    return Choice(default, options)


def fixed(value: Value) -> Choice:
    """Create a dimension with the single option `value`."""
    return Choice(value, (value,))


@dataclass(frozen=True)
class Bounds:
    """The valid values of a hyperparameter. User overrides of the search space are checked against them."""

    minimum: float = 0.0
    maximum: float = math.inf


def searched(dimension: Dimension, *, fine_tuning: Dimension | None = None, bounds: Bounds | None = None) -> Any:
    """Declare a field of an algorithm's `Hyperparameters` dataclass.

    Args:
        dimension: The default value and the distribution to sample.
        fine_tuning: Replaces `dimension` when a pretrained backbone is trained.
        bounds: The values that a user override may have. The default is any non-negative value.

    Returns:
        A dataclass field.

    Example:
        >>> @dataclass(frozen=True)
        ... class Hyperparameters(AdamHyperparameters):
        ...     sd_reg: float = searched(log_uniform(1e-5, 0.1, default=0.1))
    """
    metadata = {"scratch": dimension, "fine_tuning": fine_tuning or dimension, "bounds": bounds or Bounds()}
    return dataclasses.field(default=dimension.default, metadata=metadata)


def create_optional_field(default: Value) -> Any:
    """Declare a field that the default search space omits, so that the spaces of stored sweeps stay valid."""
    return dataclasses.field(default=default, metadata={"optional": True, "bounds": Bounds()})


def create_learning_rate_field() -> Any:
    return searched(
        log_uniform(10**-4.5, 10**-2.5, default=1e-3), fine_tuning=log_uniform(1e-5, 10**-3.5, default=5e-5)
    )


def create_weight_decay_field() -> Any:
    return searched(fixed(0.0), fine_tuning=log_uniform(1e-6, 1e-2, default=0.0))


@dataclass(frozen=True)
class CommonHyperparameters:
    """The hyperparameters of every algorithm. Names, defaults and ranges are DomainBed's."""

    batch_size: int = searched(
        log_uniform(8, 512, default=64), fine_tuning=log_uniform(8, 2**5.5, default=32), bounds=Bounds(2, 65_536)
    )
    resnet_dropout: float = searched(fixed(0.0), fine_tuning=choice(0.0, 0.1, 0.5, default=0.0), bounds=Bounds(0, 0.99))

    @classmethod
    def get_fields(cls) -> dict[str, "dataclasses.Field[Any]"]:
        """Return the fields by name. A trailing underscore, which escapes a keyword such as `lambda`, is removed."""
        return {field.name.rstrip("_"): field for field in dataclasses.fields(cls)}

    @classmethod
    def get_default_space(cls, fine_tuning: bool) -> dict[str, Dimension]:
        """Return the declared search space. A field that is not `searched` is fixed at its default."""
        metadata_key = "fine_tuning" if fine_tuning else "scratch"
        defaults = cls()
        return {
            name: field.metadata.get(metadata_key) or fixed(getattr(defaults, field.name))
            for name, field in cls.get_fields().items()
            if not field.metadata.get("optional")
        }

    @classmethod
    def get_two_phase_space(
        cls, step_count: int, fine_tuning: bool, max_warmup_steps: int | None = None
    ) -> dict[str, Dimension] | None:
        """Return the two-phase search space for `step_count` steps, or None if there is no penalty warm-up."""
        return None

    @classmethod
    def from_values(cls, values: Mapping[str, Value]) -> Self:
        arguments: dict[str, Any] = {cls.get_fields()[name].name: value for name, value in values.items()}
        return cls(**arguments)

    @property
    def penalty_start(self) -> int:
        """The number of updates before the penalty has its full weight. A trial is not pruned before that step."""
        return 0


@dataclass(frozen=True)
class AdamHyperparameters(CommonHyperparameters):
    """The hyperparameters of an algorithm with one Adam optimizer."""

    lr: float = create_learning_rate_field()
    weight_decay: float = create_weight_decay_field()
