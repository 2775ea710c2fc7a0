import numpy as np
import pytest
from helpers import write_sweep
from scipy import stats

import dgtune


@pytest.fixture(scope="module")
def sweep_directory(tmp_path_factory):
    return write_sweep(tmp_path_factory.mktemp("sweep"), ("ERM", "IRM"), seeds=(0, 1, 2), trials=4)


@pytest.mark.parametrize(("metric", "direction"), [("accuracy", 1), ("auroc", 1), ("brier", -1)])
def test_statistics_agree_with_scipy(sweep_directory, metric, direction):
    comparison = dgtune.compare(sweep_directory, ["accuracy", "ce-mmd", "oracle"], metric=metric)
    traditional, new, oracle = (
        np.array([getattr(item.test_metrics, metric) for item in comparison.selections if item.rule == rule])
        for rule in comparison.rules
    )
    (overall,) = [item for item in comparison.differences if (item.rule, item.algorithm) == ("ce-mmd", None)]
    gains = direction * (new - traditional)
    assert overall.interval == pytest.approx(tuple(stats.ttest_rel(new, traditional).confidence_interval()))
    assert (overall.wins, overall.losses, overall.cells) == ((gains > 0).sum(), (gains < 0).sum(), 18)
    assert overall.regret == pytest.approx(direction * (oracle - new).mean())
    first, average = (
        next(item for item in rows if item.rule == "ce-mmd") for rows in (comparison.summary, comparison.averages)
    )
    assert (first.mean, first.stderr, first.n) == pytest.approx((new[:3].mean(), stats.sem(new[:3]), 3))
    assert average.stderr == pytest.approx(stats.sem(new[:9].reshape(3, 3).mean(axis=0)))


def test_one_seed_has_no_error_estimates_and_backbones_are_not_pooled(tmp_path):
    comparison = dgtune.compare(write_sweep(tmp_path, backbones=("mlp", "cnn")), ["ce-mmd"])
    assert {(item.stderr, item.n) for item in comparison.summary + comparison.averages} == {(None, 1)}
    assert {item.interval for item in comparison.differences} == {None}
    assert [item.backbone for item in comparison.averages] == ["mlp", "cnn"]
    assert [(item.backbone, item.cells) for item in comparison.differences] == [(None, 6), ("mlp", 3), ("cnn", 3)]
