"""The contract of every built-in algorithm, on the CPU."""

import pytest
import torch
from algorithm_contract import assert_learns, assert_resumes_identically, create_trainer
from torch.utils._python_dispatch import TorchDispatchMode

from dgtune.models.algorithms import ALGORITHMS
from dgtune.models.hyperparameters import Range

pytestmark = pytest.mark.parametrize("name", ALGORITHMS.built_in)
SYNCHRONIZING_OPERATIONS = ("_local_scalar_dense", "nonzero", "masked_select", "unique")


def has_finite_weights(algorithm):
    return all(parameter.isfinite().all() for parameter in algorithm.parameters())


def test_learns_and_exposes_its_features(toy, name):
    assert_learns(toy, name, "cpu")


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_resumes_to_identical_weights(toy, name, precision):
    assert_resumes_identically(toy, name, "cpu", precision)


@pytest.mark.parametrize("seen_domains", [("a",), ("a", "b")], ids=["one", "two"])
def test_updates_the_classifier_with_few_domains(toy, name, seen_domains):
    trainer = create_trainer(toy, name, seen_domains=seen_domains)
    initial_weight = trainer.algorithm.classifier.weight.clone()
    trainer.train_until(5)
    assert has_finite_weights(trainer.algorithm)
    assert (trainer.algorithm.classifier.weight - initial_weight).abs().max() > 1e-4


def test_runs_no_operation_that_synchronizes_a_gpu(toy, name):
    trainer, operations = create_trainer(toy, name), set()

    class OperationRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            operations.add(operation)
            return operation(*args, **kwargs or {})

    trainer.train_until(3)
    with OperationRecorder():
        trainer.train_until(5)
    operation_names = " ".join(map(str, operations))
    assert "addmm" in operation_names
    assert [keyword for keyword in SYNCHRONIZING_OPERATIONS if keyword in operation_names] == []


def test_accepts_a_subset_of_domains_or_has_per_domain_state(toy, name):
    algorithm = create_trainer(toy, name).algorithm
    if algorithm.supports_domain_sampling:
        algorithm.update(torch.randn(2, 6, 8), torch.randint(3, (2, 6)), step=5)
        assert has_finite_weights(algorithm)
    else:
        two_domain_state = create_trainer(toy, name, seen_domains=("a", "b")).algorithm.state_dict()
        assert any(value.shape != two_domain_state[key].shape for key, value in algorithm.state_dict().items())


@pytest.mark.parametrize("fine_tuning", [False, True])
def test_has_a_citation_and_a_valid_space(name, fine_tuning):
    algorithm_class = ALGORITHMS[name]
    assert any(character.isdigit() for character in algorithm_class.__doc__)
    space = algorithm_class.Hyperparameters.get_default_space(fine_tuning)
    assert all(dimension.low < dimension.high for dimension in space.values() if isinstance(dimension, Range))
    defaults = algorithm_class.Hyperparameters.from_values({key: value.default for key, value in space.items()})
    assert defaults.batch_size == ((88 if name == "RDM" else 32) if fine_tuning else 64)
