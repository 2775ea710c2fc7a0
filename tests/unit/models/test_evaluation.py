import numpy as np
import pytest
import torch
from helpers import create_toy_arrays, write_toy
from trials import create_data_config, create_spec, train_model

from dgtune.models.config import TrainingConfig
from dgtune.models.discrepancies import compute_coral, mmd
from dgtune.models.evaluation import compute_validation_discrepancy


def evaluate_trial(data, step_count=20, **training):
    return train_model(create_spec(data, **training), step_count).evaluate()[0]


def write_truncated_toy(path, **row_counts):
    """Write the toy dataset with only the first `row_counts[domain]` rows of the named domains."""
    arrays = create_toy_arrays()
    limits = np.array([row_counts.get(domain, 150) for domain in arrays["domain"]])
    return write_toy(path, **{name: values[np.arange(600) % 150 < limits] for name, values in arrays.items()})


def test_a_checkpoint_reads_validation_and_test_rows_once_and_no_training_rows(toy, monkeypatch):
    trainer, loaded_indices = train_model(create_spec(toy)), []
    split, load_batch = trainer.data.split, trainer.data.loader.load_batch
    monkeypatch.setattr(
        trainer.data.loader,
        "load_batch",
        lambda indices: loaded_indices.extend(indices.tolist()) or load_batch(indices),
    )
    trainer.evaluate()
    expected = [rows.validation_indices for rows in (split.seen | split.test).values()]
    assert sorted(loaded_indices) == sorted(np.concatenate([*expected, split.test["d"].train_indices]))


def test_a_class_of_only_the_test_domain_is_an_error_and_does_not_change_validation(toy, tmp_path):
    arrays = create_toy_arrays()
    changed_path = write_toy(tmp_path / "changed.npz", y=np.where(arrays["domain"] == "d", 7, arrays["y"]))
    original, changed = evaluate_trial(toy), evaluate_trial(changed_path)
    assert changed.validation == original.validation
    assert changed.test.accuracy == 0 < original.test.accuracy


def test_a_fold_is_scored_pooled_and_by_domain(toy):
    evaluation = evaluate_trial(create_data_config(toy, "ab", "cd"))
    single = evaluate_trial(create_data_config(toy, "ab", "c")).test
    test = evaluation.test
    assert (test.domains["c"].accuracy, test.domains["c"].brier) == (single.accuracy, single.brier)
    assert single.domains == {}
    assert test.accuracy == pytest.approx((test.domains["c"].accuracy + test.domains["d"].accuracy) / 2)
    assert (evaluation.diagnostics.split, np.sum(evaluation.diagnostics.confusion)) == ("test", test.count)


def test_diagnostics_are_of_validation_without_a_test_domain(toy):
    evaluation = evaluate_trial(create_data_config(toy, test_domains=""))
    assert evaluation.test is None
    assert (evaluation.diagnostics.split, np.sum(evaluation.diagnostics.confusion)) == ("validation", 90)


def test_leaked_test_rows_are_counted(tmp_path):
    path = write_toy(tmp_path / "groups.npz", group=np.arange(600) % 550)
    test = evaluate_trial(create_data_config(path, split_method="stratified", exclude_leakage=True)).test
    assert (test.excluded_count, test.count) == (50, 80)


def test_small_domains_have_less_weight_or_no_validation_metrics(tmp_path):
    path = write_truncated_toy(tmp_path / "small.npz", c=20, d=3)
    validation = evaluate_trial(create_data_config(path, "abcd", "", split_method="stratified")).validation
    weights = {name: domain.weight for name, domain in validation.domains.items()}
    assert weights == {"a": 1, "b": 1, "c": pytest.approx(0.2)}
    losses = [domain.cross_entropy for domain in validation.domains.values()]
    assert validation.cross_entropy == pytest.approx(np.average(losses, weights=list(weights.values())))


def test_one_validated_domain_has_zero_discrepancy_and_a_tiny_test_domain_is_scored(tmp_path):
    path = write_truncated_toy(tmp_path / "small.npz", b=3, c=3, d=3)
    evaluation = evaluate_trial(create_data_config(path, split_method="stratified"))
    assert (list(evaluation.validation.domains), evaluation.validation.mmd, evaluation.test.count) == (["a"], 0, 3)


def test_a_diverged_model_is_evaluated_as_not_finite(toy):
    trainer = train_model(create_spec(toy))
    torch.nn.init.constant_(trainer.algorithm.classifier.weight, torch.nan)
    (evaluation,) = trainer.evaluate()
    assert not evaluation.validation.is_finite
    assert (evaluation.test.cross_entropy, evaluation.diagnostics) == (None, None)


def test_a_small_domain_does_not_inflate_the_discrepancy():
    torch.manual_seed(0)
    features = [torch.randn(count, 16) for count in (80, 80, 3)]
    expected = float(mmd(features[:2]))
    assert float(mmd(features)) > 2 * expected
    assert compute_validation_discrepancy(features, [1, 1, 0.15], TrainingConfig()) == pytest.approx(expected, rel=0.05)
    coral = compute_validation_discrepancy(features, [1, 1, 0.15], TrainingConfig(discrepancy="coral"))
    assert coral == pytest.approx(float(compute_coral(features[:2])))


def test_the_example_limit_keeps_the_expectation_of_the_discrepancy():
    torch.manual_seed(0)
    features = [torch.randn(count, 3) + 0.4 * index for index, count in enumerate((60, 40, 90))]
    training = TrainingConfig(max_discrepancy_examples=30)
    estimates = [
        compute_validation_discrepancy([part[torch.randperm(len(part))] for part in features], [1, 1, 1], training)
        for _ in range(300)
    ]
    standard_error = np.std(estimates) / 300**0.5
    assert 0 < standard_error < 0.01
    assert np.mean(estimates) == pytest.approx(float(mmd(features)), abs=3 * standard_error)


@pytest.mark.parametrize("max_examples", [None, 30])
def test_scaled_mmd_does_not_reward_small_or_constant_features(max_examples):
    torch.manual_seed(0)
    features = [torch.randn(count, 16) for count in (20, 30, 25)]
    training = TrainingConfig(discrepancy="scaled-mmd", max_discrepancy_examples=max_examples)

    def compute_discrepancy(scale, offset=0.0):
        return compute_validation_discrepancy([scale * part + offset for part in features], [1, 1, 1], training)

    assert compute_discrepancy(1e-3) == pytest.approx(compute_discrepancy(1), rel=1e-5)
    separated = float(mmd([1e4 * part.double() for part in features]))
    assert compute_discrepancy(0) == compute_discrepancy(1e-7, offset=1) == pytest.approx(separated)
    assert compute_discrepancy(1) < separated
    assert np.isnan(compute_discrepancy(np.nan))
