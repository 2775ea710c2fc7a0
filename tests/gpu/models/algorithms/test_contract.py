"""The contract of every built-in algorithm, on a GPU."""

import pytest
import torch
from algorithm_contract import assert_learns, assert_resumes_identically, create_trainer

from dgtune.models.algorithms import ALGORITHMS

pytestmark = pytest.mark.parametrize("name", ALGORITHMS.built_in)


def test_learns_and_exposes_its_features(toy, name):
    assert_learns(toy, name, "cuda")


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_resumes_to_identical_weights(toy, name, precision):
    assert_resumes_identically(toy, name, "cuda", precision)


def test_does_not_synchronize_with_the_gpu(toy, name):
    trainer = create_trainer(toy, name, "cuda")
    trainer.train_until(2)
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.train_until(12)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.evaluate()[0].validation.is_finite
