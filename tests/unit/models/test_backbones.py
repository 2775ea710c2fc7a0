import math
import sys

import pytest
import torch
from torch import nn

from dgtune.data.batches import Normalization
from dgtune.models import backbones
from dgtune.models.backbones import create_backbone, register_backbone
from dgtune.utils.errors import InputError

DINOV2 = "vit_small_patch14_dinov2.lvd142m"


@pytest.fixture(autouse=True)
def isolated_registry(monkeypatch):
    monkeypatch.setattr(backbones.BACKBONES, "_entries", dict(backbones.BACKBONES._entries))


def create_linear(input_shape):
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(input_shape), 5))


@pytest.mark.parametrize(
    ("name", "image_size", "interpolation", "is_transformer"),
    [
        (DINOV2, 224, "bicubic", True),
        ("resnet18.tv_in1k", 224, "bilinear", False),
        ("test_convnext", 160, "bicubic", False),
    ],
)
def test_timm_metadata(name, image_size, interpolation, is_transformer):
    assert backbones.resolve_backbone_name(name.upper()) == name
    assert (backbones.get_default_image_size(name), backbones.get_interpolation(name)) == (image_size, interpolation)
    assert backbones.is_transformer(name) is is_transformer
    assert backbones.has_pretrained_weights(name, None)


def test_architecture_without_published_weights_is_randomly_initialized():
    name = "starnet_s050"
    assert not backbones.has_pretrained_weights(name, None) and backbones.has_pretrained_weights(name, "own.pth")
    assert create_backbone(name, (3, 32, 32)).eval()(torch.zeros(2, 3, 32, 32)).ndim == 2


@pytest.mark.parametrize("name", ["mlp", "cnn"])
def test_built_in_backbone_does_not_import_timm(monkeypatch, name):
    monkeypatch.setitem(sys.modules, "timm", None)
    assert backbones.resolve_backbone_name(name.upper()) == name
    assert (backbones.get_default_image_size(name), backbones.get_normalization(name)) == (32, Normalization())
    assert backbones.get_interpolation(name) == "bilinear" and backbones.get_registered_function(name) is None
    assert not backbones.is_transformer(name) and not backbones.has_pretrained_weights(name, None)
    assert create_backbone(name, (2, 8, 8))(torch.zeros(3, 2, 8, 8)).shape == (3, 128)


@pytest.mark.parametrize("name", ["hf-hub:owner/model", "not-registered", "resnet18.unknown_tag"])
def test_unknown_name_is_rejected_without_a_download(name):
    with pytest.raises(InputError, match=f"Unknown backbone {name!r}"):
        create_backbone(name, (3, 32, 32))


@pytest.mark.parametrize("input_shape", [(3, 8, 8), (2, 4, 6), (7,)])
def test_registered_backbone_receives_the_input_shape(input_shape):
    assert register_backbone("Custom", image_size=8, mean=[0.5], std=[0.25])(create_linear) is create_linear
    assert backbones.resolve_backbone_name("custom") == "Custom"
    assert backbones.get_registered_function("Custom") is create_linear
    assert backbones.get_default_image_size("Custom") == 8
    assert backbones.get_normalization("Custom") == Normalization((0.5,), (0.25,))
    assert create_backbone("Custom", input_shape)(torch.zeros(3, *input_shape)).shape == (3, 5)


@pytest.mark.parametrize("pretrained", [False, True])
def test_only_a_pretrained_registered_backbone_has_fixed_initial_weights(pretrained):
    register_backbone("custom", pretrained=pretrained)(create_linear)
    first, second = (create_backbone("custom", (7,))[1].weight for _ in range(2))
    assert torch.equal(first, second) is pretrained
    assert backbones.has_pretrained_weights("custom", None) is pretrained


def test_registered_backbone_loads_weights(tmp_path):
    register_backbone("custom")(create_linear)
    torch.save({"model": (expected := create_linear((7,)).state_dict())}, tmp_path / "weights.pt")
    torch.testing.assert_close(create_backbone("custom", (7,), str(tmp_path / "weights.pt")).state_dict(), expected)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda input_shape: nn.Identity(), {}, r"\(2, width\), not shape \(2, 3, 4, 4\)"),
        (lambda input_shape: nn.Linear(9, 9), {}, r"failed on input_shape=\(3, 4, 4\)"),
        (create_linear, {"mean": (0, 0)}, "1 or 3 values in mean and std"),
        (create_linear, {"std": (0,)}, "positive image_size and std"),
        (create_linear, {"interpolation": "cubic"}, "Did you mean 'bicubic'"),
    ],
)
def test_invalid_registered_backbone_is_rejected(function, options, message):
    with pytest.raises(InputError, match=message):
        register_backbone("custom", **options)(function)
        create_backbone("custom", (3, 4, 4))


def test_built_in_name_cannot_be_registered():
    with pytest.raises(InputError, match="built-in backbone"):
        register_backbone("MLP")(create_linear)
