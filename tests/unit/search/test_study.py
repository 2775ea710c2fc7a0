import numpy as np
import pytest

from dgtune.models.hyperparameters import log_uniform, uniform
from dgtune.search.study import Study
from dgtune.store.records import TrialState

SPACE = {"x": uniform(0, 1, default=0.1), "size": log_uniform(8, 512, default=64)}


def run_study(method, seed, get_result, trial_count=30, space=SPACE):
    """`get_result` maps hyperparameters to (state, score, last step)."""
    study, suggestions = Study(space, method, seed), []
    for number in range(trial_count):
        suggestions.append(study.suggest_values(number))
        study.report_trial(number, *get_result(suggestions[-1].values))
    return suggestions


def sample_late_trials(method, get_result):
    return np.array([s.values["x"] for seed in range(4) for s in run_study(method, seed, get_result)[15:]])


def test_random_suggestions_depend_only_on_the_seed_and_number():
    forward, backward = Study(SPACE, "random", 1), Study(SPACE, "random", 1)
    values = [forward.suggest_values(number).values for number in range(300)]
    assert values == [backward.suggest_values(number).values for number in reversed(range(300))][::-1]
    assert values[0] == {"x": 0.1, "size": 64}
    assert len({value["x"] for value in values}) == 300
    assert Study(SPACE, "random", 2).suggest_values(1).values != values[1]
    assert all(type(value["size"]) is int and 8 <= value["size"] < 512 for value in values)
    assert np.median([value["size"] for value in values]) == pytest.approx(64, rel=0.3)


def test_tpe_samples_closer_to_the_optimum_than_random_search():
    def get_result(values):
        return TrialState.COMPLETED, abs(values["x"] - 0.7), 10

    tpe, random = (np.abs(sample_late_trials(method, get_result) - 0.7).mean() for method in ("tpe", "random"))
    assert tpe < 0.8 * random


@pytest.mark.parametrize("state", [TrialState.DIVERGED, TrialState.FAILED])
def test_a_trial_that_diverges_or_fails_late_ranks_below_one_pruned_early(state):
    def get_result(values):
        return (state, 0.1, 90) if values["x"] > 0.4 else (TrialState.PRUNED, 0.5, 10)

    assert (sample_late_trials("tpe", get_result) > 0.4).mean() < 0.35


def test_a_rebuilt_study_suggests_what_the_live_study_does_on_every_seed():
    space = SPACE | {"size": log_uniform(1, 8, default=1)}

    def get_result(values):
        return TrialState.COMPLETED, values["x"] + 0.1 * values["size"], 10

    for seed in range(30):
        suggestions, rebuilt = run_study("tpe", seed, get_result, 9, space), Study(space, "tpe", seed)
        for number, suggestion in enumerate(suggestions[:8]):
            rebuilt.add_trial(number, suggestion)
            rebuilt.report_trial(number, *get_result(suggestion.values))
        assert rebuilt.suggest_values(8) == suggestions[8]
