import argparse
import hashlib
import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from dgtune.models.backbones import create_backbone, get_normalization
from dgtune.models.state_dicts import load_backbone_weights
from dgtune.models.weights import check_weights, compute_weights_digest
from dgtune.utils.errors import InputError

STATE = timm.create_model("test_resnet").state_dict()
OTHER_STATE = {key: value + 1 for key, value in STATE.items()}


def add_prefix(prefix, state=STATE):
    return {prefix + key: value for key, value in state.items()}


def save_checkpoint(directory, checkpoint):
    torch.save(checkpoint, directory / "checkpoint.pth.tar")
    return str(directory / "checkpoint.pth.tar")


def assert_loads_state(weights):
    actual = create_backbone("test_resnet", (3, 32, 32), str(weights)).state_dict()
    torch.testing.assert_close(actual, {key: value for key, value in STATE.items() if not key.startswith("fc.")})


CHECKPOINTS = {
    "plain": STATE,
    "data_parallel": add_prefix("module."),
    "compiled": add_prefix("_orig_mod.module."),
    "nested": {"epoch": 3, "model": "test_resnet", "model_state_dict": STATE, "optimizer": {0: {"m": torch.ones(1)}}},
    "timm_training": {
        "state_dict": STATE,
        "state_dict_ema": OTHER_STATE,
        "args": argparse.Namespace(lr=0.1, output=Path("runs")),
        "metric": np.float64(0.9),
    },
    "lightning": {"state_dict": add_prefix("model.backbone.") | {"model.head.weight": torch.ones(2, 2)}},
    "domainbed": {"model_dict": add_prefix("featurizer.network.") | add_prefix("network.0.network.")},
    "custom_head": STATE | {"fc.1.weight": torch.ones(2, 2), "projection.weight": torch.ones(2, 2)},
    "no_batch_counters": {key: value for key, value in STATE.items() if "num_batches_tracked" not in key},
}


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_training_checkpoint_is_loaded(tmp_path, name):
    assert_loads_state(save_checkpoint(tmp_path, CHECKPOINTS[name]))


@pytest.mark.parametrize("subdirectory", [".", "snapshots/0123abc"])
def test_hub_directory_is_loaded_and_has_the_digest_of_its_file(tmp_path, subdirectory):
    (directory := tmp_path / subdirectory).mkdir(parents=True, exist_ok=True)
    save_file(STATE, path := directory / "model.safetensors")
    normalization = get_normalization("test_resnet")
    config = {"architecture": "test_resnet", "pretrained_cfg": {"mean": normalization.mean, "std": normalization.std}}
    (directory / "config.json").write_text(json.dumps(config))
    check_weights("test_resnet", str(tmp_path), 32)
    assert_loads_state(tmp_path)
    expected = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    assert compute_weights_digest(str(tmp_path)) == compute_weights_digest(str(path)) == expected
    config["pretrained_cfg"] |= {"mean": [0, 0, 0], "tag": "other"}
    (directory / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=r"describes test_resnet.other with mean=\[0, 0, 0\]"):
        check_weights("test_resnet", str(tmp_path), 32)


def test_mlp_head_is_not_mistaken_for_additional_layers(tmp_path):
    options = {"depths": [1, 1, 1, 1], "dims": [8, 8, 8, 8]}
    state = timm.models.MetaFormer(**options).state_dict()
    backbone = timm.models.MetaFormer(**options, num_classes=0)
    backbone.pretrained_cfg = timm.get_pretrained_cfg("caformer_s18").to_dict()
    load_backbone_weights(backbone, "caformer_s18", save_checkpoint(tmp_path, state))
    assert "head.fc.fc1.weight" in state
    assert all(torch.equal(value, state[key]) for key, value in backbone.state_dict().items())


def test_position_embedding_is_resampled_as_in_timm(tmp_path):
    save_file(timm.create_model("test_vit").state_dict(), path := tmp_path / "vit.safetensors")
    expected = timm.create_model(
        "test_vit", True, pretrained_cfg_overlay={"file": str(path)}, img_size=64, num_classes=0
    )
    torch.testing.assert_close(create_backbone("test_vit", (3, 64, 64), str(path)).state_dict(), expected.state_dict())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("test_resnet", {"layers": (2, 1, 1, 1)}, r"unexpected keys \(layer1.1.conv1.weight"),
        ("test_resnet", {"channels": (32, 48, 48, 64)}, "shape mismatches"),
        ("test_vit", {"depth": 7}, r"unexpected keys \(blocks.6"),
        ("test_vit", {"depth": 5}, r"missing keys \(blocks.5"),
        ("test_vit", {"patch_size": 32}, "patch_embed.proj.weight is"),
        ("test_vit", {"reg_tokens": 4, "no_embed_class": True}, "reg_token"),
    ],
)
def test_weights_of_another_architecture_are_rejected(tmp_path, name, options, message):
    weights = save_checkpoint(tmp_path, add_prefix("module.", timm.create_model(name, **options).state_dict()))
    with pytest.raises(InputError, match=f"does not hold weights of {name}: .*{message}"):
        check_weights(name, weights, 64)


@pytest.mark.parametrize(
    ("checkpoint", "message"),
    [
        ({"encoder": {"weight": torch.ones(1)}}, r"1 tensors \(encoder.weight\)"),
        ([1, 2], "0 tensors"),
        ({"student": STATE, "teacher": OTHER_STATE}, "different weights .* student., teacher."),
        ({"state_dict": STATE, "ratio": Fraction(1, 2)}, r"pickled Python objects \(fractions.Fraction\)"),
        (STATE | {"bn1.bias": STATE["bn1.bias"] * torch.nan}, "NaN or infinite values in bn1.bias"),
    ],
)
def test_unusable_checkpoint_is_rejected(tmp_path, checkpoint, message):
    with pytest.raises(InputError, match=message):
        check_weights("test_resnet", save_checkpoint(tmp_path, checkpoint), 32)


@pytest.mark.parametrize("suffix", [".pth", ".safetensors"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "is a Git LFS pointer"),
        (b"<html>Quota exceeded</html>", "does not hold a PyTorch state dict"),
        (b"", "is truncated"),
    ],
)
def test_file_that_is_not_a_checkpoint_is_rejected(tmp_path, suffix, content, message):
    (path := tmp_path / f"weights{suffix}").write_bytes(content)
    with pytest.raises(InputError, match=message):
        check_weights("test_resnet", str(path), 32)


def test_path_without_a_single_checkpoint_is_rejected(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        compute_weights_digest(str(tmp_path / "missing.pth"))
    for name in ("epoch1.pth", "epoch2.pth"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=r"2 other checkpoint files \(epoch1.pth, epoch2.pth\)"):
        compute_weights_digest(str(tmp_path))
