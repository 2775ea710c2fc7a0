from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file
from trials import create_data_config, write_images

from dgtune.models.algorithms import ALGORITHMS
from dgtune.models.config import DataConfig, TrainingConfig, TrialSpec

HYPERPARAMETERS = {"batch_size": 9, "lr": 1e-4, "lr_g": 1e-4, "grad_penalty": 0.1, "resnet_dropout": 0.1}


def write_resnet_weights(path):
    """Write a random ResNet-18 whose batch norm layers are not the identity."""
    import timm

    torch.manual_seed(0)
    network = timm.create_model("resnet18", num_classes=0)
    for layer in (module for module in network.modules() if isinstance(module, torch.nn.BatchNorm2d)):
        for values in layer.weight, layer.running_var:
            values.data.uniform_(0.5, 1.5)
        for values in layer.bias, layer.running_mean:
            values.data.normal_(0, 0.2)
    save_file(network.state_dict(), path)
    return str(path)


@pytest.fixture(scope="session")
def create_image_spec(tmp_path_factory):
    """A function from a backbone, "cnn" or "resnet18", to a `TrialSpec` that needs no download."""
    directory = tmp_path_factory.mktemp("gpu")
    weights = write_resnet_weights(directory / "resnet.safetensors")
    configs = {
        "cnn": (DataConfig("ColoredDigits", ("+90%", "+80%"), ("-90%",)), TrainingConfig("cnn", average=True)),
        "resnet18": (
            create_data_config(write_images(directory / "images", count_per_domain=80, size=64), "ab", "c"),
            TrainingConfig("resnet18", weights, image_size=64, augment=True, average=True),
        ),
    }

    def create_spec(backbone, algorithm="ERM", **overrides):
        data, training = configs[backbone]
        fields = ALGORITHMS[algorithm].Hyperparameters.get_fields()
        values = {name: value for name, value in HYPERPARAMETERS.items() if name in fields}
        return TrialSpec(data, replace(training, **overrides), algorithm, values)

    return create_spec
