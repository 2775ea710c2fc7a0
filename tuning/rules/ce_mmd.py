"""The validation loss of Lyu et al. (2023), and the rules that minimize it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from dgtune.models.results import ValidationMetrics
from dgtune.rules.base import Rule
from dgtune.utils.constants import DEFAULT_ALPHA, DEFAULT_BETA, DEFAULT_WINDOW
from dgtune.utils.errors import InputError


@dataclass(frozen=True)
class ObjectiveConfig:
    alpha: float = DEFAULT_ALPHA
    beta: float = DEFAULT_BETA
    # The percentiles of a trial's cross-entropy between which its checkpoints are candidates.
    window: tuple[float, float] = DEFAULT_WINDOW

    def __post_init__(self) -> None:
        if not 0 <= self.alpha <= 1:
            raise InputError(f"alpha must be from 0 to 1, not {self.alpha}.")
        if not 0 < self.beta < math.inf:
            raise InputError(f"beta must be a positive number, not {self.beta}.")
        if not 0 <= self.window[0] <= self.window[1] <= 100:
            raise InputError(f"window must be two percentiles from 0 to 100, lower first, not {list(self.window)}.")


def objective(cross_entropy: float, mmd: float, alpha: float = DEFAULT_ALPHA, beta: float = DEFAULT_BETA) -> float:
    """Compute the validation loss of Lyu et al. (2023), β(1 − α)·CE + α·MMD.

    Args:
        cross_entropy: The mean validation cross-entropy over the seen domains.
        mmd: The validation MMD between the seen domains, from `dgtune.mmd`.
        alpha: The weight of `mmd`, from 0 to 1.
        beta: A positive scale for `cross_entropy`.

    Returns:
        The loss. Lower is better.

    Example:
        >>> round(dgtune.objective(0.5, 0.3), 2)
        0.46
    """
    return beta * (1 - alpha) * cross_entropy + alpha * mmd


@dataclass(frozen=True)
class CeMmd(Rule):
    config: ObjectiveConfig

    def get_missing_metric(self, checkpoint: ValidationMetrics) -> str | None:
        if checkpoint.cross_entropy is None:
            return "validation cross-entropy"
        return "validation MMD" if checkpoint.mmd is None else None

    def score(self, checkpoint: ValidationMetrics) -> float:
        return objective(checkpoint.cross_entropy or 0.0, checkpoint.mmd or 0.0, self.config.alpha, self.config.beta)

    def filter_candidates(self, checkpoints: list[ValidationMetrics]) -> list[ValidationMetrics]:
        losses = [checkpoint.cross_entropy or 0.0 for checkpoint in checkpoints]
        low, high = np.percentile(losses, self.config.window).tolist()
        in_window = [checkpoint for checkpoint, loss in zip(checkpoints, losses, strict=True) if low <= loss <= high]
        return in_window or [checkpoints[losses.index(min(losses))]]

    def remove_window(self) -> Rule:
        return CeMmd(replace(self.config, window=(0.0, 100.0)))


class CeMmdReleased(CeMmd):
    """The rule as the paper's code implements it: ranks 2 to 20 by MMD are the candidates."""

    no_selection_reason = "no trial has the two checkpoints that it needs"

    def filter_candidates(self, checkpoints: list[ValidationMetrics]) -> list[ValidationMetrics]:
        return sorted(checkpoints, key=lambda checkpoint: checkpoint.mmd or 0.0)[1:20]
