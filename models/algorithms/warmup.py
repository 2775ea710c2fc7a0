"""Algorithms whose penalty starts after a warm-up, and their two-phase search space."""

import math
from dataclasses import dataclass

from torch import Tensor

from dgtune.models.algorithms.base import Algorithm
from dgtune.models.hyperparameters import (
    AdamHyperparameters,
    Dimension,
    Range,
    create_optional_field,
    fixed,
    log_uniform,
    uniform,
)

# The two-phase ranges were developed at this number of steps.
_REFERENCE_STEP_COUNT = 1000


@dataclass(frozen=True)
class WarmupHyperparameters(AdamHyperparameters):
    """A subclass defines `penalty_start`, `penalty_lr` and `get_penalty_space`."""

    @property
    def penalty_lr(self) -> float:
        """The learning rate after the warm-up."""
        raise NotImplementedError

    @property
    def optimizer_reset_steps(self) -> tuple[int, ...]:
        """The steps at which a penalty weight changes."""
        return (self.penalty_start,)

    @classmethod
    def get_penalty_space(cls, warmup_steps: Range, penalty_lr: Range) -> dict[str, Dimension]:
        """Return the algorithm's own two-phase dimensions, from the ranges of the warm-up and of `penalty_lr`."""
        raise NotImplementedError

    @classmethod
    def get_two_phase_space(
        cls, step_count: int, fine_tuning: bool, max_warmup_steps: int | None = None
    ) -> dict[str, Dimension]:
        space = cls.get_default_space(fine_tuning)
        if not fine_tuning:
            # A large penalty amplifies sampling noise, and memorized training rows satisfy it without invariance.
            space["batch_size"] = fixed(256)
            space["lr"] = log_uniform(5e-4, 2e-3, default=1e-3)
            space["weight_decay"] = log_uniform(2e-4, 1e-3, default=5e-4)
        # Fewer steps need a larger learning rate. The cap keeps it below that of the warm-up.
        step_scale = min(math.sqrt(_REFERENCE_STEP_COUNT / step_count), 2)
        lr_factor = _scale_range(log_uniform(0.02, 0.2, default=0.06), step_scale)
        if "penalty_lr_factor" in cls.get_fields():
            space["penalty_lr_factor"] = lr_factor
        longest_warmup = min(step_count * 3 / 5, max_warmup_steps or step_count)
        warmup_steps = uniform(longest_warmup / 3, longest_warmup, default=int(longest_warmup * 2 / 3))
        return space | cls.get_penalty_space(warmup_steps, _scale_range(lr_factor, float(space["lr"].default)))


@dataclass(frozen=True)
class LrFactorHyperparameters(WarmupHyperparameters):
    """For algorithms that have no second learning rate in DomainBed."""

    penalty_lr_factor: float = create_optional_field(1.0)

    @property
    def penalty_lr(self) -> float:
        return self.lr * self.penalty_lr_factor


class WarmupAlgorithm(Algorithm):
    """Resets Adam and switches to `penalty_lr` when the penalty starts."""

    def update(self, inputs: Tensor, labels: Tensor, step: int) -> None:
        if step in self.hp.optimizer_reset_steps:
            optimizer = self.optimizers[0]
            # The gradient scale changes at this step, which invalidates Adam's moment estimates.
            optimizer.state.clear()
            for group in optimizer.param_groups:
                group["lr"] = self.hp.penalty_lr
        super().update(inputs, labels, step)


def _scale_range(dimension: Range, factor: float) -> Range:
    return log_uniform(dimension.low * factor, dimension.high * factor, default=dimension.default * factor)
