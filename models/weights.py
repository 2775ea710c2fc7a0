"""Validates and fingerprints `--weights` before a sweep starts."""

import hashlib
import json
from pathlib import Path

import numpy as np
import torch

from dgtune.models.backbones import create_backbone, get_normalization, is_timm_backbone
from dgtune.models.state_dicts import find_weights_file
from dgtune.utils.errors import InputError


def compute_weights_digest(weights: str | None) -> str:
    """Hash the checkpoint file that `weights` resolves to."""
    if weights is None:
        return "published"
    with find_weights_file(weights).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def check_weights(
    name: str, weights: str | None, image_size: int | None, input_shape: tuple[int, ...] | None = None
) -> None:
    """Raise `InputError` unless `weights` is None or loads into the backbone `name`.

    For a dataset of arrays, `image_size` is None and `input_shape` is the shape of one example, channels first.
    """
    if weights is None:
        return
    if input_shape is None:
        assert image_size is not None
        input_shape = (3, image_size, image_size)
    if Path(weights).is_dir() and is_timm_backbone(name):
        _check_hub_config(name, find_weights_file(weights).with_name("config.json"))
    with torch.random.fork_rng(devices=[]):
        backbone = create_backbone(name, input_shape, weights, pretrained=True)
    for key, parameter in backbone.named_parameters():
        if not parameter.isfinite().all():
            raise InputError(f"--weights {weights} has NaN or infinite values in {key}. Use an earlier checkpoint.")


def _check_hub_config(name: str, config_path: Path) -> None:
    """Reject a timm repository whose weights have the right shapes but expect another input normalization."""
    if not config_path.is_file():
        return
    try:
        config = json.loads(config_path.read_bytes())
        pretrained_config = config.get("pretrained_cfg", config)
        actual = [pretrained_config.get("mean"), pretrained_config.get("std")]
        normalization = get_normalization(name)
        if None in actual or np.allclose(actual, [normalization.mean, normalization.std], atol=1e-3):
            return
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"{config_path} is not a valid model configuration: {error}") from error
    repository_name = ".".join(filter(None, [config.get("architecture"), pretrained_config.get("tag")]))
    raise InputError(
        f"{config_path} describes {repository_name or 'a model'} with mean={actual[0]} and std={actual[1]}, but {name} "
        f"uses mean={list(normalization.mean)} and std={list(normalization.std)}. Pass the --backbone with the "
        "matching pretrained tag."
    )
