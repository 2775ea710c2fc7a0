import numpy as np
import pytest
from helpers import create_checkpoint

from dgtune.config.estimate import estimate_pruned_fraction
from dgtune.rules import ObjectiveConfig, create_objective_rule
from dgtune.search.pruner import AshaPruner, PruningContext, get_rung_steps

STEPS = list(range(50, 801, 50))


@pytest.mark.parametrize("pruning_start", [0, 100, 520, 900])
def test_the_estimated_fraction_of_steps_is_near_the_pruners(pruning_start):
    generator, step_counts = np.random.default_rng(0), []
    pruner = AshaPruner(create_objective_rule("cross-entropy", ObjectiveConfig()))
    for cell, trial in np.ndindex(30, 20):
        context = PruningContext(cell, trial, get_rung_steps(STEPS), pruning_start)
        curves = ([create_checkpoint(step, cross_entropy=generator.random())] for step in STEPS)
        step_counts.append(next((curve[0].step for curve in curves if pruner.should_prune(context, curve)), STEPS[-1]))
    assert estimate_pruned_fraction(STEPS, 20, pruning_start) == pytest.approx(np.mean(step_counts) / 800, rel=0.15)
