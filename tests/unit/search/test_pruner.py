import pytest
from helpers import create_checkpoint

from dgtune.models.config import TrainingConfig
from dgtune.rules import RULES, ObjectiveConfig
from dgtune.search.pruner import AshaPruner, PruningContext, get_rung_steps


def get_last_step(pruner, trial, losses, cell="cell", penalty_start=0):
    """The step at which a trial with one of `losses` per step stops. The rungs are at steps 1 and 4."""
    curve = []
    for step, loss in enumerate(losses, start=1):
        curve.append(create_checkpoint(step, loss))
        if pruner.should_prune(PruningContext(cell, trial, [1, 4], penalty_start), curve):
            break
    return step


@pytest.fixture
def pruner():
    pruner = AshaPruner(RULES["cross-entropy"](ObjectiveConfig()))
    assert get_last_step(pruner, "first", [1.0] * 16) == 16
    return pruner


def test_rungs_are_evaluation_steps_before_the_last():
    assert get_rung_steps(TrainingConfig().get_evaluation_steps()) == [300, 1200]
    assert get_rung_steps([10]) == []


def test_a_trial_is_ranked_by_its_best_score_so_far(pruner):
    assert get_last_step(pruner, "worse", [2.0] * 16) == 1
    assert get_last_step(pruner, "overfits", [0.5] + [3.0] * 15) == 16
    assert get_last_step(pruner, "improves", [0.4] + [0.1] * 15) == 16
    assert get_last_step(pruner, "plateaus", [0.3] * 16) == 4


def test_each_cell_has_its_own_rungs(pruner):
    assert get_last_step(pruner, "other", [9.0] * 16, cell="harder") == 16


def test_no_trial_is_pruned_before_its_penalty_starts(pruner):
    assert get_last_step(pruner, "late", [2.0] * 16, penalty_start=6) == 7
    assert get_last_step(pruner, "never", [2.0] * 16, penalty_start=16) == 16


def test_repeated_steps_are_not_ranked_again(pruner):
    assert get_last_step(pruner, "better", [0.1] * 16) == 16
    assert get_last_step(pruner, "first", [1.0] * 16) == 16
