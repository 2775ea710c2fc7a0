"""Creates and describes backbones by name: built-in, registered by a plug-in, or from timm.

timm is slow to import, so it is imported only for a name that is neither built in nor registered.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import nn

from dgtune.data.batches import Normalization
from dgtune.models.built_in_backbones import create_built_in_backbone
from dgtune.models.config import BUILT_IN_BACKBONES
from dgtune.models.memory_format import ensure_channels_last_support
from dgtune.models.state_dicts import load_backbone_weights
from dgtune.utils.errors import DgtuneError, InputError
from dgtune.utils.names import resolve_name
from dgtune.utils.registry import Registry

type BackboneFunction = Callable[[tuple[int, ...]], nn.Module]

DEFAULT_IMAGE_SIZE = 224
_BUILT_IN_IMAGE_SIZE = 32
# DINOv2's published size. DEFAULT_IMAGE_SIZE has a fifth of the patches.
_DINOV2_IMAGE_SIZE = 518


@dataclass(frozen=True)
class BackboneEntry:
    function: BackboneFunction
    image_size: int
    normalization: Normalization
    interpolation: str = "bilinear"
    pretrained: bool = False
    transformer: bool = False


BACKBONES: Registry[BackboneEntry] = Registry("backbone")
for _name in BUILT_IN_BACKBONES:
    BACKBONES.add(_name, BackboneEntry(partial(create_built_in_backbone, _name), _BUILT_IN_IMAGE_SIZE, Normalization()))
BACKBONES.seal_built_ins()


def register_backbone(
    name: str,
    *,
    image_size: int = DEFAULT_IMAGE_SIZE,
    mean: Sequence[float] = (0.0,),
    std: Sequence[float] = (1.0,),
    interpolation: str = "bilinear",
    pretrained: bool = False,
    transformer: bool = False,
) -> Callable[[BackboneFunction], BackboneFunction]:
    """Register a backbone for `--backbone NAME`.

    The decorated function takes the shape of one example, (channels, height, width) for images or (width,) for
    features, and returns a module that maps a batch to features of shape (count, feature_width).

    Args:
        name: The backbone's name. It takes precedence over a timm model of the same name.
        image_size: Default width and height to which image files are resized.
        mean: Subtracted from pixels in [0, 1]. One value, or one per channel.
        std: Divides the pixels after `mean` is subtracted. One value, or one per channel.
        interpolation: The resize filter: "nearest", "bilinear", "bicubic" or "lanczos".
        pretrained: Whether the function returns trained weights. If so, `--freeze` is allowed.
        transformer: Whether fine-tuning uses the learning rates and the linear-probe start for transformers.

    Returns:
        A decorator that registers the function and returns it unchanged.

    Example:
        >>> @dgtune.register_backbone("one-layer", image_size=32)
        ... def create_one_layer(input_shape):
        ...     return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(input_shape), 64), nn.ReLU())
    """
    if not isinstance(name, str):
        raise InputError('register_backbone requires a name: @dgtune.register_backbone("NAME").')
    if image_size < 1 or min(std) <= 0:
        raise InputError(f"Backbone {name!r} needs a positive image_size and std, not {image_size} and {std}.")
    interpolation = resolve_name("interpolation", interpolation, ["nearest", "bilinear", "bicubic", "lanczos"])
    normalization = Normalization(tuple(map(float, mean)), tuple(map(float, std)))

    def register(function: BackboneFunction) -> BackboneFunction:
        BACKBONES.add(name, BackboneEntry(function, image_size, normalization, interpolation, pretrained, transformer))
        return function

    return register


def get_registered_function(name: str) -> BackboneFunction | None:
    """Return the function that a plug-in registered as `name`, or None for a built-in or timm backbone."""
    entry = None if name in BUILT_IN_BACKBONES else BACKBONES.get(name)
    return entry.function if entry else None


def is_timm_backbone(name: str) -> bool:
    """Whether `name`, which has been resolved, is neither built in nor registered."""
    return name not in BACKBONES


def resolve_backbone_name(name: str) -> str:
    if name in BACKBONES:
        return BACKBONES.resolve_name(name)
    import timm

    return resolve_name("backbone", name, [*BACKBONES, *timm.list_models(), *timm.list_pretrained()])


def get_default_image_size(name: str) -> int:
    if entry := BACKBONES.get(name):
        return entry.image_size
    image_size = _get_timm_config(name).input_size[-1]
    return DEFAULT_IMAGE_SIZE if image_size == _DINOV2_IMAGE_SIZE else image_size


def get_interpolation(name: str) -> str:
    return (BACKBONES.get(name) or _get_timm_config(name)).interpolation


def get_normalization(name: str) -> Normalization:
    """Return the normalization that the backbone expects for pixels in [0, 1]."""
    if entry := BACKBONES.get(name):
        return entry.normalization
    config = _get_timm_config(name)
    return Normalization(tuple(config.mean), tuple(config.std))


def has_pretrained_weights(name: str, weights: str | None = None) -> bool:
    if weights is not None:
        return True
    entry = BACKBONES.get(name)
    return entry.pretrained if entry else bool(_get_timm_config(name).has_weights)


def is_transformer(name: str) -> bool:
    entry = BACKBONES.get(name)
    return entry.transformer if entry else _has_multi_head_attention(name)


def create_backbone(
    name: str, input_shape: tuple[int, ...], weights: str | None = None, pretrained: bool = True
) -> nn.Module:
    """Create a module that maps a batch of `input_shape` examples to features of shape (count, width).

    With `pretrained=True` it has the checkpoint `weights` or else its published weights, if any exist. With
    `pretrained=False`, `weights` is ignored and nothing is downloaded, for callers that load their own state dict.
    """
    if name in BUILT_IN_BACKBONES:
        backbone = BACKBONES[name].function(input_shape)
    elif name in BACKBONES:
        backbone = _create_registered_backbone(name, tuple(input_shape))
    else:
        download = pretrained and weights is None and has_pretrained_weights(name)
        backbone = _create_timm_backbone(name, input_shape, download)
    if pretrained and weights is not None:
        load_backbone_weights(backbone, name, weights)
    return backbone


def _create_registered_backbone(name: str, input_shape: tuple[int, ...]) -> nn.Module:
    entry = BACKBONES[name]
    if len(input_shape) == 3 and not {len(entry.normalization.mean), len(entry.normalization.std)} <= {
        1,
        input_shape[0],
    }:
        raise InputError(f"Backbone {name!r} needs 1 or {input_shape[0]} values in mean and std, one per channel.")
    try:
        # A frozen backbone is created again at export, so any layer that it does not load needs a fixed seed.
        with torch.random.fork_rng(devices=[], enabled=entry.pretrained):
            if entry.pretrained:
                torch.default_generator.manual_seed(0)
            backbone = entry.function(input_shape)
            # This also initializes lazy modules.
            with torch.no_grad():
                features = backbone.eval()(torch.zeros(2, *input_shape))
    except Exception as error:
        raise InputError(f"Backbone {name!r} failed on input_shape={input_shape}: {error!r}") from error
    if not (isinstance(features, torch.Tensor) and features.ndim == 2 and len(features) == 2):
        actual = f"shape {tuple(features.shape)}" if isinstance(features, torch.Tensor) else type(features).__name__
        raise InputError(f"Backbone {name!r} must map a batch of 2 to a tensor of shape (2, width), not {actual}.")
    return ensure_channels_last_support(backbone, input_shape).train()


def _create_timm_backbone(name: str, input_shape: tuple[int, ...], download: bool) -> nn.Module:
    import timm

    options: dict[str, Any] = {"img_size": input_shape[-1]} if _get_timm_config(name).fixed_input_size else {}
    try:
        return timm.create_model(name, pretrained=download, num_classes=0, **options)
    except (OSError, RuntimeError) as error:
        if not download:
            raise
        raise DgtuneError(
            f"The weights of {name} could not be downloaded ({str(error).splitlines()[0]}). "
            "Without network access, pass a local file with --weights."
        ) from error


@cache
def _has_multi_head_attention(name: str) -> bool:
    with torch.random.fork_rng(devices=[]), torch.device("meta"):
        backbone = _create_timm_backbone(name, _get_timm_config(name).input_size, download=False)
    return any(hasattr(module, "num_heads") or hasattr(module, "heads") for module in backbone.modules())


def _get_timm_config(name: str) -> Any:
    import timm

    # timm downloads a name such as hf-hub:owner/model, and `name` may come from an untrusted model directory.
    if ":" in name or not timm.is_model(name):
        raise InputError(f"Unknown backbone {name!r}. If a plug-in registers it, pass that file with --plugin.")
    try:
        return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        raise InputError(f"Unknown backbone {name!r}: {error}") from error
