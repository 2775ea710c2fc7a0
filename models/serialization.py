"""A network's weights as safetensors bytes, with its `ModelConfig` in the metadata."""

import json

import safetensors.torch
import torch
from torch import Tensor, nn

from dgtune.models.model_config import ModelConfig

# A stored key since format 1.
_METADATA_KEY = "blueprint"


def get_contiguous_state(module: nn.Module) -> dict[str, Tensor]:
    """Copy the state dict. safetensors rejects channels-last tensors, and tied weights that share memory."""
    return {name: value.clone(memory_format=torch.contiguous_format) for name, value in module.state_dict().items()}


def save_weights(network: nn.Module, config: ModelConfig) -> bytes:
    return safetensors.torch.save(get_contiguous_state(network), {_METADATA_KEY: json.dumps(config.to_json())})


def load_weights(content: bytes) -> tuple[dict[str, Tensor], ModelConfig]:
    state = safetensors.torch.load(content)
    # safetensors reads metadata only from files. It is in the JSON header, which follows its own 8-byte length.
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return state, ModelConfig.from_json(json.loads(header["__metadata__"][_METADATA_KEY]))
