import io

import pytest
import torch
from trials import CPU, flatten_parameters

from dgtune.models.factory import assemble_model
from dgtune.models.network import exact_float32
from dgtune.models.soup import evaluate_soup
from dgtune.models.trainer import Trainer

GPU = torch.device("cuda")


def resume_trainer(trainer, device):
    torch.save(trainer.state_dict(), buffer := io.BytesIO())
    resumed = Trainer(trainer.spec, device)
    resumed.load_state_dict(torch.load(io.BytesIO(buffer.getvalue()), map_location="cpu", weights_only=True))
    return resumed


@pytest.mark.parametrize("backbone", ["cnn", "resnet18"])
@pytest.mark.parametrize("name", ["ERM", "Fish", "DANN", "SagNet"])
def test_a_trial_with_cuda_graphs_resumes_identically(create_image_spec, backbone, name):
    interrupted = Trainer(create_image_spec(backbone, name), GPU)
    interrupted.train_until(3)
    resumed = resume_trainer(interrupted, GPU)
    resumed.train_until(8)
    uninterrupted = Trainer(resumed.spec, GPU)
    uninterrupted.train_until(8)
    assert torch.equal(flatten_parameters(resumed), flatten_parameters(uninterrupted))
    assert resumed.evaluate() == uninterrupted.evaluate()


@pytest.mark.parametrize(("source_device", "target_device"), [(GPU, CPU), (CPU, GPU)])
def test_a_cnn_resumes_on_another_device_type(create_image_spec, source_device, target_device):
    original = Trainer(create_image_spec("cnn", precision="float32"), source_device)
    original.train_until(10)
    resumed, initial = resume_trainer(original, target_device), flatten_parameters(original).cpu()
    updates = []
    for trainer in original, resumed:
        # The devices have different random streams.
        trainer.algorithm.featurizer.dropout = 0.0
        trainer.train_until(11)
        updates.append(flatten_parameters(trainer).cpu() - initial)
    assert (updates[1] - updates[0]).norm() < 0.05 * updates[0].norm()


@pytest.mark.parametrize("backbone", ["cnn", "resnet18"])
def test_validation_metrics_are_equal_on_both_devices(create_image_spec, backbone):
    trainer = Trainer(create_image_spec(backbone), GPU)
    untrained = trainer.evaluate()[0].validation
    trainer.train_until(60)
    actual, expected = trainer.evaluate()[0].validation, resume_trainer(trainer, CPU).evaluate()[0].validation
    assert actual.accuracy == expected.accuracy > untrained.accuracy
    assert (actual.cross_entropy, actual.mmd) == pytest.approx((expected.cross_entropy, expected.mmd), 2e-5, 1e-6)


@pytest.mark.parametrize("freeze", [False, True])
def test_an_assembled_model_gives_equal_logits_on_both_devices(create_image_spec, freeze):
    trainer = Trainer(create_image_spec("resnet18", freeze=freeze, min_relative_std=1e-6), GPU)
    trainer.train_until(3)
    model, inputs = assemble_model(trainer.serialize_weights("plain"), trainer.spec.training), torch.rand(8, 3, 64, 64)
    with torch.no_grad(), exact_float32():
        expected = model(inputs)
        torch.testing.assert_close(model.to(GPU)(inputs.to(GPU)).cpu(), expected, atol=1e-3, rtol=1e-4)


def test_a_soup_of_one_repeated_checkpoint_equals_it(create_image_spec):
    trainer = Trainer(create_image_spec("resnet18"), GPU)
    trainer.train_until(3)
    content = trainer.serialize_weights("plain")
    evaluation, soup_content = evaluate_soup(trainer.spec, [content] * 3, GPU)
    assert soup_content == content
    assert evaluation.validation.domains == trainer.evaluate()[0].validation.domains
