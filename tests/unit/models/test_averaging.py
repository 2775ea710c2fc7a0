import pytest
import torch
from trials import create_spec, register_batch_norm_backbone, train_model


@pytest.mark.parametrize(("penalty_start", "first_step"), [(0, 3), (5, 8), (10_000, 3)])
def test_the_average_is_the_mean_of_the_weights_since_warm_up(toy, penalty_start, first_step):
    hyperparameters = {"vrex_penalty_anneal_iters": penalty_start}
    trainer, history = train_model(create_spec(toy, "VREx", hyperparameters, steps=100, average=True)), []
    for step in range(first_step, 13):
        trainer.train_until(step)
        history.append(trainer.algorithm.classifier.weight.detach().clone())
    torch.testing.assert_close(trainer.networks["averaged"].classifier.weight, torch.stack(history).mean(dim=0))


def test_an_exponent_weights_later_steps_more(toy):
    trainer, history = train_model(create_spec(toy, steps=10, average=True, average_exponent=2)), []
    for step in range(1, 11):
        trainer.train_until(step)
        history.append(step * (step + 1) * trainer.algorithm.classifier.weight.detach())
    expected = sum(history) / sum(step * (step + 1) for step in range(1, 11))
    torch.testing.assert_close(trainer.networks["averaged"].classifier.weight, expected)


@pytest.mark.parametrize("pretrained", [False, True])
def test_batch_norm_is_frozen_only_if_pretrained_and_fits_the_averaged_weights(toy, isolated_registries, pretrained):
    name = register_batch_norm_backbone("batch-norm", pretrained=pretrained)
    trainer = train_model(create_spec(toy, hyperparameters={"lr": 0.05}, backbone=name, steps=20, average=True), 20)
    plain, averaged = (network.featurizer.backbone for network in trainer.networks.values())
    if pretrained:
        assert not plain[2].running_mean.any() and not averaged[2].running_mean.any()
    else:
        assert plain[2].num_batches_tracked == 20
        activations = averaged[:2](
            trainer.data.loader.load_batch(torch.from_numpy(trainer.data.split.get_train_indices()))
        )
        torch.testing.assert_close(averaged[2].running_var, activations.var(dim=0), rtol=0.2, atol=0)
    without_average = train_model(create_spec(toy, hyperparameters={"lr": 0.05}, backbone=name, steps=20), 20)
    assert trainer.evaluate()[0] == without_average.evaluate()[0]
