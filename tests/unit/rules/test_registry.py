import math
from dataclasses import replace

import numpy as np
import pytest
from helpers import create_checkpoint
from hypothesis import given
from hypothesis import strategies as st

from dgtune.models.results import ValidationMetrics
from dgtune.rules import RULES, ObjectiveConfig, TrialCurve, objective

unit = st.sampled_from([0.1, 0.2, 0.3]) | st.floats(0.01, 1)
curves = st.lists(st.tuples(unit, unit, unit), min_size=1, max_size=25).map(
    lambda rows: [
        create_checkpoint(step, ce, mmd, (accuracy, 0.5)) for step, (ce, mmd, accuracy) in enumerate(rows, start=1)
    ]
)
PAPER_RULES = ["accuracy", "cross-entropy", "ce-mmd", "ce-mmd-released", "worst-domain"]


def select_step(rule, checkpoints, **config):
    return RULES[rule](ObjectiveConfig(**config)).find_best(TrialCurve(0, checkpoints)).step


def test_the_objective_is_the_papers():
    assert objective(0.5, 0.3) == pytest.approx(0.8 * 0.5 + 0.2 * 0.3)
    assert objective(0.5, 0.3, alpha=0.25, beta=2) == pytest.approx(1.5 * 0.5 + 0.25 * 0.3)


@given(curves, st.floats(0, 1))
def test_ce_mmd_takes_the_lowest_loss_in_numpys_percentile_window(curve, alpha):
    losses = np.array([metrics.cross_entropy for metrics in curve])
    low, high = np.percentile(losses, [5, 50])
    window = [metrics for metrics in curve if low <= metrics.cross_entropy <= high] or [curve[losses.argmin()]]
    expected = min(window, key=lambda metrics: objective(metrics.cross_entropy, metrics.mmd, alpha))
    assert select_step("ce-mmd", curve, alpha=alpha) == expected.step


def test_the_released_rule_keeps_ranks_2_to_20_by_mmd():
    curve = [create_checkpoint(rank, cross_entropy=30.0 - rank, mmd=rank / 100) for rank in range(1, 26)]
    curve[0] = create_checkpoint(1, cross_entropy=0.0, mmd=0.0)
    assert select_step("ce-mmd-released", curve) == 20
    assert RULES["ce-mmd-released"](ObjectiveConfig()).find_best(TrialCurve(0, curve[:1])) is None


def test_worst_domain_differs_from_the_mean():
    curve = [create_checkpoint(1, accuracies=(0.95, 0.6)), create_checkpoint(2, accuracies=(0.7, 0.7))]
    assert (select_step("accuracy", curve), select_step("worst-domain", curve)) == (1, 2)


@pytest.mark.parametrize("name", PAPER_RULES)
@given(curves, st.sampled_from([math.nan, math.inf]))
def test_the_papers_rules_ignore_non_finite_and_averaged_checkpoints(name, curve, non_finite):
    rule, perfect = RULES[name](ObjectiveConfig()), create_checkpoint(99, 0.0, 0.0, (1.0, 1.0))
    extras = [
        replace(perfect, cross_entropy=non_finite),
        replace(perfect, mmd=non_finite),
        replace(perfect, variant="averaged"),
    ]
    assert rule.find_best(TrialCurve(0, [*extras, *curve])) == rule.find_best(TrialCurve(0, curve))


@pytest.mark.parametrize("name", PAPER_RULES)
def test_ties_go_to_the_earlier_trial_in_any_order(name):
    trials = [
        TrialCurve(number, [create_checkpoint(1), create_checkpoint(2), create_checkpoint(3)]) for number in (2, 0, 1)
    ]
    best = RULES[name](ObjectiveConfig()).select(trials)
    assert (best.trial, best.step) == (0, 2 if name == "ce-mmd-released" else 1)


def test_leave_one_out_needs_every_fold_at_a_step():
    rule, curve = (
        RULES["leave-one-out"](ObjectiveConfig()),
        [create_checkpoint(1), create_checkpoint(2), create_checkpoint(3)],
    )
    assert rule.find_best(TrialCurve(0, curve, {"d0": {1: 0.5, 2: 0.9, 3: 1.0}, "d1": {1: 0.6, 2: 0.3}})).step == 2
    assert rule.find_best(TrialCurve(0, curve, {"d0": {1: 0.5}})) is None


def test_worst_domain_shrinks_a_small_domain_toward_the_mean():
    noisy, uniform = create_checkpoint(1, accuracies=(0.9, 0.9, 0.0)), create_checkpoint(2, accuracies=(0.7, 0.7, 1.0))
    for metrics in noisy, uniform:
        metrics.domains["d2"].weight = 0.02
    curve = [ValidationMetrics.from_domains(metrics.step, metrics.domains, 0.3) for metrics in (noisy, uniform)]
    assert select_step("worst-domain", curve) == 1


@pytest.mark.parametrize(("name", "attribute"), [("auroc", "auroc"), ("balanced-accuracy", "balanced_accuracy")])
def test_metric_rules_maximize_their_metric_and_select_nothing_without_it(name, attribute):
    curve = [
        replace(create_checkpoint(step), **{attribute: value}) for step, value in enumerate([0.6, 0.8, 0.7], start=1)
    ]
    assert select_step(name, curve) == 2
    assert RULES[name](ObjectiveConfig()).find_best(TrialCurve(0, [create_checkpoint(1)])) is None


def test_a_rule_can_be_restricted_to_one_variant():
    curve = TrialCurve(0, [create_checkpoint(1, 0.1), create_checkpoint(2, 0.5, averaged=True)])
    best = RULES["cross-entropy"](ObjectiveConfig()).find_best(curve, "averaged")
    assert (best.step, best.variant) == (2, "averaged")
