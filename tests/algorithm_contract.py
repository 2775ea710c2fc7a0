"""The checks that every algorithm must pass on any device. The unit tests and the GPU tests share them."""

import io

import torch

from dgtune.models.algorithms import ALGORITHMS
from dgtune.models.config import DataConfig, TrainingConfig, TrialSpec
from dgtune.models.trainer import Trainer

CHECKPOINT_STEP = 3
# These enable the code paths that the defaults skip. Penalties start both before and after CHECKPOINT_STEP.
FULL_COVERAGE_VALUES = {
    "mlp_dropout": 0.1,
    "grad_penalty": 0.1,
    "is_project": True,
    "is_normalized": True,
    "penalty_lr_factor": 0.5,
    "irm_penalty_anneal_iters": 2,
    "vrex_penalty_anneal_iters": 4,
    "ib_penalty_anneal_iters": 4,
    "rdm_penalty_anneal_iters": 2,
    "eqrm_burnin_iters": 2,
    "penalty_anneal_iters": 2,
}


def get_full_coverage_values(name):
    fields = ALGORITHMS[name].Hyperparameters.get_fields()
    return {key: value for key, value in FULL_COVERAGE_VALUES.items() if key in fields}


def create_trainer(dataset_path, name, device="cpu", values=None, seen_domains=("a", "b", "c"), **training):
    """`values` defaults to the hyperparameters that enable every code path."""
    values = get_full_coverage_values(name) if values is None else values
    data = DataConfig(str(dataset_path), seen_domains, ("d",))
    config = TrainingConfig(steps=100, average=True, **{"precision": "float32"} | training)
    return Trainer(TrialSpec(data, config, name, values | {"batch_size": 17}), torch.device(device))


def assert_learns(dataset_path, name, device):
    # IGA's default penalty of 1,000 outweighs the risk for hundreds of steps.
    trainer = create_trainer(dataset_path, name, device, {"penalty": 1.0} if name == "IGA" else {})
    initial = trainer.evaluate()[0].validation
    trainer.train_until(30)
    plain, averaged = trainer.evaluate()
    assert initial.accuracy < 0.6
    assert min(plain.validation.accuracy, averaged.validation.accuracy, plain.test.accuracy) > 0.8
    assert plain.validation.cross_entropy < initial.cross_entropy
    assert trainer.algorithm.features(torch.zeros(3, 5, 8, device=device)).shape == (3, 5, 128)


def assert_resumes_identically(dataset_path, name, device, precision):
    uninterrupted, buffer = create_trainer(dataset_path, name, device, precision=precision), io.BytesIO()
    uninterrupted.train_until(CHECKPOINT_STEP)
    torch.save(uninterrupted.state_dict(), buffer)
    uninterrupted.train_until(2 * CHECKPOINT_STEP)
    resumed = create_trainer(dataset_path, name, device, precision=precision)
    resumed.load_state_dict(torch.load(io.BytesIO(buffer.getvalue()), map_location="cpu", weights_only=True))
    resumed.train_until(2 * CHECKPOINT_STEP)
    expected = uninterrupted.algorithm.state_dict()
    for key, value in resumed.algorithm.state_dict().items():
        assert torch.equal(value, expected[key]), key
