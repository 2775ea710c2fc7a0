import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, roc_curve

from dgtune.models.diagnostics import MAX_CLASSES, MAX_ROC_POINTS, OTHER_CLASS, compute_diagnostics


def test_binary_diagnostics_match_scikit_learn():
    generator = np.random.default_rng(0)
    labels = generator.integers(2, size=3000)
    scores = (generator.normal(size=3000) + labels - 0.5).round(1)
    diagnostics = compute_diagnostics("test", np.column_stack([0 * scores, scores]), labels, ["no", "yes"], 1.0)
    assert diagnostics.confusion == confusion_matrix(labels, scores > 0).tolist()
    false_positive_rates, true_positive_rates = np.transpose(diagnostics.roc[2:])
    expected = np.interp(false_positive_rates, *roc_curve(labels, scores)[:2])
    assert true_positive_rates == pytest.approx(expected, abs=0.01)
    assert (diagnostics.roc[0], diagnostics.roc[-1]) == ((0, 0), (1, 1))
    assert sum(count for _, _, count in diagnostics.reliability) == 3000
    # The scores are the true log-odds.
    assert all(abs(confidence - accuracy) < 0.06 for confidence, accuracy, _ in diagnostics.reliability)


def test_size_is_bounded_and_rare_and_unknown_classes_are_merged():
    generator = np.random.default_rng(0)
    labels = np.concatenate([np.arange(-2, 300), np.repeat(np.arange(100, 120), 5)])
    classes = [f"class{index}" for index in range(300)]
    diagnostics = compute_diagnostics("test", generator.normal(size=(len(labels), 300)), labels, classes, 1.0)
    assert diagnostics.classes == [*classes[100:120], OTHER_CLASS]
    assert np.sum(diagnostics.confusion, axis=1).tolist() == [6] * MAX_CLASSES + [282]
    assert len(diagnostics.roc) <= MAX_ROC_POINTS


def test_one_class_has_no_roc_curve_and_non_finite_logits_have_no_diagnostics():
    assert compute_diagnostics("test", np.eye(2), np.zeros(2, int), ["a", "b"], 1.0).roc == []
    assert compute_diagnostics("test", np.full((2, 2), np.nan), np.arange(2), ["a", "b"], 1.0) is None
