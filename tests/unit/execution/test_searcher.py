import pytest
from ray import tune

import dgtune
from dgtune.models.hyperparameters import log_uniform

SPACE = {"lr": log_uniform(1e-4, 1e-1, default=0.01)}


def run_trials(searcher, numbers):
    learning_rates = []
    for trial_id in map(str, numbers):
        learning_rates.append(searcher.suggest(trial_id)["lr"])
        searcher.on_trial_complete(trial_id, {"training_iteration": 1, "cross_entropy": learning_rates[-1], "mmd": 0})
    return learning_rates


def test_a_restored_searcher_suggests_what_the_original_would(tmp_path):
    original, restored = dgtune.Searcher(SPACE, 1), dgtune.Searcher(SPACE, 1)
    run_trials(original, range(7))
    original.save_to_dir(str(tmp_path))
    restored.restore_from_dir(str(tmp_path))
    assert run_trials(restored, range(7, 10)) == run_trials(original, range(7, 10))
    assert restored.best() == original.best()


def test_distributions_that_would_stay_unsampled_are_refused():
    searcher = dgtune.Searcher(SPACE, 1)
    assert searcher.set_search_properties(None, None, {"layers": [1, 2], "lr": tune.uniform(0, 1)})
    with pytest.raises(dgtune.InputError, match="model/width, depth"):
        config = {"model": {"width": tune.choice([1, 2])}, "depth": tune.grid_search([1, 2])}
        searcher.set_search_properties(None, None, config)
