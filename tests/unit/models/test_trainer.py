import copy
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import ROOT
from trials import CPU, create_data_config, create_spec, flatten_parameters, train_model, write_images

from dgtune.models.trainer import Trainer


def test_batch_size_and_evaluation_interval_do_not_change_the_metrics(toy):
    small, large = (train_model(create_spec(toy, hyperparameters={"batch_size": size})) for size in (8, 200))
    assert small.evaluate() == large.evaluate()
    frequent, single = (
        list(train_model(create_spec(toy, "Mixup", steps=10, eval_every=interval)).iterate_checkpoints())
        for interval in (3, 10)
    )
    assert [evaluations[0].validation.step for evaluations in frequent] == [3, 6, 9, 10]
    assert frequent[-1] == single[-1]


def test_adam_moments_load_from_a_state_with_another_memory_format(tmp_path):
    spec = create_spec(write_images(tmp_path), hyperparameters={"batch_size": 2}, backbone="cnn", image_size=8)
    uninterrupted = train_model(spec, 2)
    state = copy.deepcopy(uninterrupted.state_dict())
    # A GPU saves the moments of `cnn` contiguous, whereas its parameters are channels-last on a CPU.
    for moments in state["optimizers"][0]["state"].values():
        moments.update({key: value.contiguous() for key, value in moments.items()})
    uninterrupted.train_until(4)
    resumed = Trainer(spec, CPU)
    resumed.load_state_dict(state)
    resumed.train_until(4)
    assert torch.equal(flatten_parameters(resumed), flatten_parameters(uninterrupted))


def test_a_format_1_state_loads(toy):
    state_file = ROOT / "tests/stored/format-1/interrupted-sweep/weights/toy/IRM/d/seed0/5.state.pt"
    state = torch.load(state_file, weights_only=True)
    trainer = train_model(create_spec(toy, "IRM", average=True))
    trainer.load_state_dict(state)
    assert torch.equal(trainer.algorithm.classifier.weight, state["algorithm"]["classifier.weight"])
    trainer.train_until(state["step"] + 1)
    assert trainer.evaluate()[0].validation.is_finite


@pytest.mark.parametrize(("algorithm", "expected_count"), [("ERM", 2), ("GroupDRO", 3)])
def test_domains_are_sampled_uniformly_if_the_algorithm_supports_it(tmp_path, monkeypatch, algorithm, expected_count):
    # Each domain has one class, so that the labels identify the domains.
    codes = np.arange(60) % 3
    np.savez(tmp_path / "data.npz", x=codes[:, None], y=codes, domain=np.array(list("abc"))[codes])
    data = create_data_config(tmp_path / "data.npz", test_domains="")
    trainer, sampled = train_model(create_spec(data, algorithm, max_domains_per_step=2)), []
    monkeypatch.setattr(trainer.algorithm, "update", lambda inputs, labels, step: sampled.append(labels[:, 0].tolist()))
    trainer.train_until(300)
    assert {len(set(domains)) for domains in sampled} == {expected_count}
    counts = Counter(domain for domains in sampled for domain in domains)
    assert list(counts.values()) == pytest.approx([100 * expected_count] * 3, abs=25)


@pytest.mark.parametrize(
    ("algorithm", "expected_shape", "expected_fraction"), [("ERM", (1, 50), 0.1), ("IRM", (2, 50), 0.5)]
)
def test_only_an_algorithm_that_ignores_domains_pools_them(
    tmp_path, monkeypatch, algorithm, expected_shape, expected_fraction
):
    codes = np.repeat([0, 1], [450, 50])
    np.savez(tmp_path / "data.npz", x=codes[:, None], y=codes, domain=np.array(list("ab"))[codes])
    data = create_data_config(tmp_path / "data.npz", "ab", "")
    trainer, batches = train_model(create_spec(data, algorithm, {"batch_size": 50}, pool_domains=True)), []
    monkeypatch.setattr(trainer.algorithm, "update", lambda inputs, labels, step: batches.append(labels))
    trainer.train_until(100)
    assert {batch.shape for batch in batches} == {expected_shape}
    assert torch.stack(batches).float().mean().item() == pytest.approx(expected_fraction, abs=0.02)


def test_a_trial_with_domain_sampling_and_input_dropout_resumes_identically(toy):
    spec = create_spec(toy, "CORAL", {"head": "linear", "resnet_dropout": 0.5}, max_domains_per_step=2)
    uninterrupted = train_model(spec, 3)
    state = copy.deepcopy(uninterrupted.state_dict())
    uninterrupted.train_until(8)
    resumed = Trainer(spec, CPU)
    resumed.load_state_dict(state)
    resumed.train_until(8)
    assert torch.equal(flatten_parameters(resumed), flatten_parameters(uninterrupted))
    assert not torch.equal(flatten_parameters(resumed), flatten_parameters(train_model(replace(spec, seed=1), 8)))
