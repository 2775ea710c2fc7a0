import numpy as np
import pytest
from helpers import create_toy_arrays, write_toy
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from trials import CPU, create_data_config, create_spec, train_model, write_images

from dgtune.models import baselines
from dgtune.models.baselines import evaluate_baseline
from dgtune.models.config import TrainingConfig
from dgtune.models.labeled_split import load_labeled_split


def test_the_majority_baseline_predicts_the_most_frequent_training_class(tmp_path):
    rows = np.arange(600)
    path = write_toy(tmp_path / "imbalanced.npz", y=(rows % 5 == 0) ^ (rows >= 450))
    data = create_data_config(path, split_method="stratified")
    baseline = evaluate_baseline("majority", data, TrainingConfig(), CPU)
    assert (baseline.validation.accuracy, baseline.test.accuracy) == pytest.approx((0.8, 0.2))
    assert (baseline.test.auroc, baseline.test.balanced_accuracy) == (0.5, 0.5)
    validation = train_model(create_spec(data)).evaluate()[0].validation
    assert validation.majority_accuracy == baseline.validation.accuracy
    assert validation.prior_cross_entropy == pytest.approx(baseline.validation.cross_entropy)


def test_the_majority_baseline_needs_no_backbone(tmp_path):
    training = TrainingConfig("unregistered", freeze=True)
    assert evaluate_baseline("majority", create_data_config(write_images(tmp_path)), training, CPU).test.count == 16


@pytest.mark.parametrize("class_count", [2, 3])
def test_the_linear_baseline_matches_a_grid_search_on_validation(tmp_path, class_count):
    arrays = create_toy_arrays()
    x, y = arrays["x"] + 3 * np.random.default_rng(0).normal(size=(600, 8)), arrays["y"] % class_count
    data = create_data_config(write_toy(tmp_path / "noisy.npz", x=x, y=y))
    split = load_labeled_split(data)
    train_rows, test_rows = split.get_train_indices(), split.test["d"].train_indices
    validation_rows = np.concatenate([rows.validation_indices for rows in split.seen.values()])
    models = [
        make_pipeline(StandardScaler(), LogisticRegression(alpha=1 / value)).fit(x[train_rows], y[train_rows])
        for value in np.logspace(-4, 2, 13)
    ]
    losses = [log_loss(y[validation_rows], model.predict_proba(x[validation_rows])) for model in models]
    baseline = evaluate_baseline("linear", data, TrainingConfig(), CPU)
    assert baseline.validation.cross_entropy == pytest.approx(min(losses), abs=1e-3)
    expected_accuracy = models[np.argmin(losses)].score(x[test_rows], y[test_rows])
    assert baseline.test.accuracy == pytest.approx(expected_accuracy, abs=0.01)


def test_the_linear_baseline_handles_a_class_without_training_rows(toy, tmp_path):
    labels = create_toy_arrays()["y"] + 1
    labels[load_labeled_split(create_data_config(toy)).seen["a"].validation_indices[0]] = 0
    data = create_data_config(write_toy(tmp_path / "rare.npz", y=labels))
    baseline = evaluate_baseline("linear", data, TrainingConfig(), CPU)
    assert baseline.validation.is_finite and baseline.test.accuracy > 0.9


def test_the_linear_baseline_fits_a_bounded_sample(toy, monkeypatch):
    row_counts, fit = set(), LogisticRegression.fit
    monkeypatch.setattr(baselines, "_MAX_SAMPLE_LIMIT", 90)
    monkeypatch.setattr(LogisticRegression, "fit", lambda self, x, y: row_counts.add(len(x)) or fit(self, x, y))
    assert evaluate_baseline("linear", create_data_config(toy), TrainingConfig(), CPU).test.accuracy > 0.9
    assert row_counts == {90}
