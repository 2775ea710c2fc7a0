import pytest
import torch
from trials import flatten_parameters

from dgtune.models.algorithms import ALGORITHMS, register_algorithm
from dgtune.models.algorithms.erm import ERM
from dgtune.models.trainer import Trainer

GPU = torch.device("cuda")


@pytest.mark.parametrize("backbone", ["cnn", "resnet18"])
@pytest.mark.parametrize("name", [name for name in ALGORITHMS.built_in if ALGORITHMS[name].supports_cuda_graphs])
def test_graph_steps_equal_eager_steps(create_image_spec, backbone, name):
    updates = []
    for uses_graphs in (True, False):
        trainer = Trainer(create_image_spec(backbone, name, precision="float32"), GPU)
        assert trainer.algorithm.featurizer.cuda_graph_runner is not None
        if not uses_graphs:
            trainer.algorithm.featurizer.cuda_graph_runner = None
        # In float32, Adam turns the rounding error of a gradient near zero into a full-size update.
        algorithm = trainer.algorithm.double()
        initial, generator = flatten_parameters(trainer), torch.Generator(GPU).manual_seed(0)
        shape = 2, 9, *trainer.data.loader.shape
        for step in range(4):
            inputs = torch.randn(shape, generator=generator, device=GPU, dtype=torch.float64)
            torch.manual_seed(step)
            algorithm.update(inputs, torch.randint(2, shape[:2], generator=generator, device=GPU), step)
        updates.append(flatten_parameters(trainer) - initial)
    assert (updates[0] - updates[1]).norm() < 1e-6 * updates[1].norm()


def test_a_plug_in_may_differentiate_the_featurizer_twice(create_image_spec, monkeypatch):
    monkeypatch.setattr(ALGORITHMS, "_entries", dict(ALGORITHMS._entries))

    @register_algorithm
    class GradientNorm(ERM):
        def loss(self, inputs, labels, step):
            risk = super().loss(inputs, labels, step)
            gradients = torch.autograd.grad(risk, list(self.featurizer.parameters()), create_graph=True)
            return sum(gradient.square().sum() for gradient in gradients)

    trainer = Trainer(create_image_spec("resnet18", "GradientNorm"), GPU)
    initial = flatten_parameters(trainer)
    trainer.train_until(2)
    assert 0 < (flatten_parameters(trainer) - initial).norm() < torch.inf


def test_finished_trials_release_their_memory(create_image_spec):
    allocated_bytes = []
    for _ in range(5):
        Trainer(create_image_spec("resnet18"), GPU).train_until(2)
        allocated_bytes.append(torch.cuda.memory_allocated())
    assert allocated_bytes[-1] < 1.1 * allocated_bytes[1]
