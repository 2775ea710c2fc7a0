import numpy as np
import pytest
from helpers import create_checkpoint

from dgtune.models.hyperparameters import Choice, Range
from dgtune.models.results import Evaluation
from dgtune.report.hyperparameters import Axis, compute_importances, find_axes, rank_trials
from dgtune.rules import Accuracy
from dgtune.store.keys import SOUP_NUMBER, Cell, TrialKey
from dgtune.store.records import EvaluationEvent, TrialEndEvent, TrialRecord, TrialStartEvent, TrialState

CELL = Cell("toy", "ERM", "a", 0, "mlp")


def create_record(number, accuracy, state=TrialState.COMPLETED, **hyperparameters):
    events = (
        [] if accuracy is None else [EvaluationEvent(1, [Evaluation(create_checkpoint(1, accuracies=(accuracy,)))])]
    )
    return TrialRecord(TrialStartEvent(TrialKey(CELL, number), hyperparameters), events, TrialEndEvent(state))


def test_diverged_trials_rank_last_and_failed_trials_and_soups_are_omitted():
    records = [
        create_record(SOUP_NUMBER, 0.99),
        create_record(0, 0.5),
        create_record(1, None, TrialState.DIVERGED),
        create_record(2, None, TrialState.FAILED),
        create_record(3, 0.9),
        create_record(4, 0.5),
    ]
    assert {trial.number: trial.rank for trial in rank_trials(records, Accuracy())} == {3: 1, 0: 2, 4: 2, 1: 4}


def test_axes_omit_constants_and_follow_the_search_space():
    records = [create_record(0, 0.5, lr=0.1, size=1, head="a", fixed=3, decay=0.0, flag=True, width=128)]
    records.append(create_record(1, 0.6, lr=0.2, size=100, head="b", fixed=3, decay=0.1, flag=False, width=64))
    space = {"lr": Range(0.1, 0.01, 1.0, log=True), "decay": Range(0.0, 1e-6, 0.1, log=True)}
    space["width"] = Choice(64, (64, 128))
    assert find_axes(rank_trials(records, Accuracy()), space) == [
        Axis("lr", None, 0.1, 0.2, log=True),
        Axis("size", None, 1, 100, log=True),
        Axis("head", ["a", "b"]),
        Axis("decay", None, 0.0, 0.1, log=False),
        Axis("flag", ["False", "True"]),
        Axis("width", ["64", "128"]),
    ]


@pytest.mark.parametrize("decisive_name", ["lr", "head"])
def test_the_hyperparameter_that_determines_the_score_is_the_most_important(decisive_name, capfd):
    random, records = np.random.default_rng(0), []
    for number in range(60):
        values = {
            "lr": 10 ** random.uniform(-5, -1),
            "dropout": random.random(),
            "head": str(random.choice(list("abc"))),
        }
        accuracy = -np.log10(values["lr"]) / 5 if decisive_name == "lr" else 0.5 * (values["head"] == "a")
        records.append(create_record(number, accuracy + 0.01 * random.random(), **values))
    trials = rank_trials(records, Accuracy())
    importances = compute_importances(trials, find_axes(trials, {}))
    assert max(importances, key=importances.get) == decisive_name
    assert sum(importances.values()) == pytest.approx(1)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("accuracies", [[0.1, 0.2, 0.3], [0.5] * 20])
def test_few_or_tied_trials_have_no_importances(accuracies):
    records = [create_record(number, accuracy, lr=number + 1) for number, accuracy in enumerate(accuracies)]
    trials = rank_trials(records, Accuracy())
    assert compute_importances(trials, find_axes(trials, {})) == {}
