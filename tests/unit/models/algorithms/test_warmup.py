"""Two-phase training and its search space."""

import pytest
from algorithm_contract import create_trainer

from dgtune.models.algorithms import ALGORITHMS

WARMUP_ALGORITHMS = ("IRM", "VREx", "IB_ERM", "IB_IRM", "RDM", "EQRM", "Fishr")


def get_default_values(name, step_count, fine_tuning=False):
    space = ALGORITHMS[name].Hyperparameters.get_two_phase_space(step_count, fine_tuning)
    return {key: dimension.default for key, dimension in space.items()}


@pytest.mark.parametrize("name", ALGORITHMS.built_in)
def test_exactly_the_algorithms_with_a_warmup_have_a_two_phase_space(name):
    hyperparameter_class = ALGORITHMS[name].Hyperparameters
    assert (hyperparameter_class().penalty_start > 0) == (name in WARMUP_ALGORITHMS)
    assert (hyperparameter_class.get_two_phase_space(1000, False) is not None) == (name in WARMUP_ALGORITHMS)
    assert "penalty_lr_factor" not in hyperparameter_class.get_default_space(False)


@pytest.mark.parametrize("name", WARMUP_ALGORITHMS)
@pytest.mark.parametrize("step_count", [1, 50, 1000, 20_000])
@pytest.mark.parametrize("fine_tuning", [False, True])
def test_the_warmup_scales_with_the_steps_and_the_learning_rate_drops(name, step_count, fine_tuning):
    hyperparameters = ALGORITHMS[name].Hyperparameters.from_values(get_default_values(name, step_count, fine_tuning))
    assert hyperparameters.penalty_start == int(0.4 * step_count)
    assert hyperparameters.penalty_lr < hyperparameters.lr / 2
    assert hyperparameters.lr == (5e-5 if fine_tuning else 1e-3)


@pytest.mark.parametrize("name", WARMUP_ALGORITHMS)
def test_adam_restarts_at_the_lower_learning_rate(toy, name):
    trainer = create_trainer(toy, name, values=get_default_values(name, step_count=10))
    optimizer, hyperparameters = trainer.algorithm.optimizers[0], trainer.algorithm.hp

    def get_optimizer_status():
        return optimizer.param_groups[0]["lr"], optimizer.state[trainer.algorithm.classifier.weight]["step"].item()

    trainer.train_until(4)
    assert get_optimizer_status() == (hyperparameters.lr, 4)
    trainer.train_until(6)
    assert get_optimizer_status() == (hyperparameters.penalty_lr, 2)
