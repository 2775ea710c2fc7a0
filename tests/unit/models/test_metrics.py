import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as sklearn_metrics

from dgtune.models.metrics import compute_metrics


@pytest.mark.parametrize("class_count", [2, 3, 7])
@pytest.mark.parametrize("has_ties", [False, True])
def test_metrics_match_scikit_learn(class_count, has_ties):
    generator = np.random.default_rng(class_count)
    labels = generator.permutation(np.arange(200) ** 2 // 7 % 11 % class_count)
    labels[:class_count] = range(class_count)
    logits = generator.normal(size=(200, class_count)) + np.eye(class_count)[labels]
    if has_ties:
        logits = logits[generator.integers(12, size=200)]
    probabilities, predictions = softmax(0.7 * logits, axis=1), logits.argmax(axis=1)
    scores = probabilities[:, 1] if class_count == 2 else probabilities
    confidences = probabilities.max(axis=1)
    bins = np.digitize(confidences, np.linspace(0.1, 0.9, 9))
    expected = {
        "accuracy": sklearn_metrics.accuracy_score(labels, predictions),
        "cross_entropy": sklearn_metrics.log_loss(labels, softmax(logits, axis=1)),
        "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(labels, predictions),
        "auroc": sklearn_metrics.roc_auc_score(labels, scores, multi_class="ovr"),
        "macro_f1": sklearn_metrics.f1_score(labels, predictions, average="macro"),
        "brier": sklearn_metrics.brier_score_loss(labels, scores),
        "ece": sum(
            np.mean(bins == index) * abs(np.mean((confidences - (predictions == labels))[bins == index]))
            for index in set(bins)
        ),
        "count": 200,
    }
    actual = compute_metrics(logits, labels, inverse_temperature=0.7)
    assert {name: getattr(actual, name) for name in expected} == pytest.approx(expected, abs=1e-9)


def test_class_wise_metrics_are_undefined_on_one_class():
    metrics = compute_metrics([[2.0, 0.0], [1.0, 0.0]], [0, 0])
    assert (metrics.accuracy, metrics.balanced_accuracy, metrics.auroc, metrics.macro_f1) == (1, None, None, None)


def test_a_class_without_examples_is_left_out_of_auroc_and_balanced_accuracy():
    metrics = compute_metrics([[2.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 2.0, 2.1]], [0, 1, 1])
    assert (metrics.auroc, metrics.balanced_accuracy) == (1, 0.75)
    assert metrics.macro_f1 == pytest.approx(sklearn_metrics.f1_score([0, 1, 1], [0, 1, 2], average="macro"))


def test_a_negative_label_is_an_error_and_has_no_cross_entropy():
    logits = [[50.0, 0.0], [0.0, 50.0], [50.0, 0.0], [50.0, 0.0]]
    metrics = compute_metrics(logits, [0, 1, -1, -3])
    assert (metrics.accuracy, metrics.balanced_accuracy) == (0.5, 0.5)
    assert (metrics.cross_entropy, metrics.brier, metrics.ece) == pytest.approx((0, 0.5, 0.5))
    assert compute_metrics(logits, [-1, -1, -2, -2]).cross_entropy is None


def test_saturated_probabilities_do_not_tie_binary_auroc():
    assert compute_metrics([[0.0, 900.0], [0.0, 901.0]], [0, 1]).auroc == 1


def test_non_finite_logits_have_no_probability_metrics():
    metrics = compute_metrics([[np.nan, 0.0], [0.0, 1.0]], [0, 1])
    assert np.isnan(metrics.cross_entropy)
    assert (metrics.auroc, metrics.brier, metrics.ece) == (None, None, None)
