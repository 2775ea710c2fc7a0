"""Reads a user's checkpoint without running code from it, and loads the matching state dict into a backbone."""

import argparse
import os
import pickle
import sys
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from dgtune.utils.errors import InputError

type StateDict = dict[str, Tensor]

_HUB_FILE_NAMES = ("model.safetensors", "pytorch_model.bin")
_CHECKPOINT_SUFFIXES = (".safetensors", ".bin", ".pth", ".pt", ".ckpt", ".tar")
_LFS_HEADER = b"version https://git-lfs"
_MAX_NESTING_DEPTH = 4
_MAX_ENTRY_COUNT = 1_000_000


def find_weights_file(weights: str) -> Path:
    """Resolve `weights`, which is a file, a model-hub repository or its directory in the Hugging Face cache."""
    path = Path(weights)
    if path.is_file():
        return path
    if not path.is_dir():
        raise InputError(f"--weights {weights} does not exist.")
    snapshots = list(path.glob("snapshots/*"))
    directory = snapshots[0] if len(snapshots) == 1 else path
    for name in _HUB_FILE_NAMES:
        if (directory / name).is_file():
            return directory / name
    files = sorted(file for file in directory.iterdir() if file.suffix in _CHECKPOINT_SUFFIXES and file.is_file())
    if len(files) != 1:
        raise InputError(
            f"--weights {weights} has no {' or '.join(_HUB_FILE_NAMES)}, and {len(files)} other checkpoint files"
            f"{f' ({_format_keys([file.name for file in files])})' if files else ''}. Pass the path of one file."
        )
    return files[0]


def load_backbone_weights(backbone: nn.Module, name: str, weights: str) -> None:
    """Load `weights` into `backbone`, or raise `InputError` if they are incomplete or belong to another model."""
    path = find_weights_file(weights)
    tensors = dict(_flatten_tensors(_read_checkpoint(path), path))
    matches, mismatches = {}, []
    for prefix in _find_prefixes(tensors, backbone):
        state_dict = {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
        if _find_mismatches(state_dict, backbone):
            state_dict = _apply_timm_filter(state_dict, backbone)
        if problems := _find_mismatches(state_dict, backbone):
            mismatches.append(problems)
        else:
            matches[prefix] = {key: state_dict[key] for key in backbone.state_dict() if key in state_dict}
    if not matches:
        raise InputError(
            f"{path} does not hold weights of {name}: {'; '.join(mismatches[0])}. It has {len(tensors):,} tensors "
            f"({_format_keys(list(tensors))}). Pass the --backbone that it was saved from."
        )
    # A training script saves an exponential moving average beside the model.
    prefixes = [prefix for prefix in matches if "ema" not in prefix.lower()] or list(matches)
    state_dict, *alternatives = (matches[prefix] for prefix in prefixes)
    if not all(
        torch.equal(value, other.get(key, value)) for other in alternatives for key, value in state_dict.items()
    ):
        raise InputError(
            f"{path} holds different weights of {name} under the prefixes {_format_keys(prefixes)}. "
            "Save one of them as a separate file."
        )
    backbone.load_state_dict(state_dict, strict=False)


def _read_checkpoint(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            header = file.read(len(_LFS_HEADER))
    except OSError as error:
        raise InputError(f"Cannot read --weights {path}: {error.strerror}.") from error
    if header == _LFS_HEADER:
        raise InputError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull` in its repository.")
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(_get_metadata_types()):
            return torch.load(path, "cpu", weights_only=True)
    # Unpickling a corrupt file can raise any exception type.
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and zipfile.is_zipfile(path):
            with suppress(Exception), torch.serialization.safe_globals(_get_metadata_types()):
                type_names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
                error.add_note(_format_keys(sorted(type_names)))
            raise InputError(
                f"{path} holds pickled Python objects ({', '.join(getattr(error, '__notes__', ['unknown types']))}), "
                "and loading them could run code. Save only the tensors: torch.save(model.state_dict(), path)."
            ) from error
        raise InputError(
            f"{path} does not hold a PyTorch state dict or safetensors, or is truncated ({type(error).__name__}). "
            "Download it again, or save it with torch.save(model.state_dict(), path)."
        ) from error


def _get_metadata_types() -> list[Any]:
    """Return the data-only types that training scripts save beside the weights: arguments, paths and metrics."""
    create_scalar = np.float64().__reduce__()[0]
    dtypes = [type(np.dtype(code)) for code in ("f2", "f4", "f8", "i4", "i8", "?")]
    numpy_1_scalar = (create_scalar, "numpy.core.multiarray.scalar")
    return [
        argparse.Namespace,
        PosixPath,
        (PosixPath, "pathlib.PosixPath"),
        np.dtype,
        *dtypes,
        create_scalar,
        numpy_1_scalar,
    ]


def _flatten_tensors(checkpoint: Any, path: Path) -> Iterator[tuple[str, Tensor]]:
    """Yield the tensors of nested dictionaries, with their keys joined by dots."""
    level, entry_count = [("", checkpoint)], 0
    for _ in range(_MAX_NESTING_DEPTH):
        mappings = [(prefix, value) for prefix, value in level if isinstance(value, Mapping)]
        entry_count += sum(len(mapping) for _, mapping in mappings)
        if entry_count > _MAX_ENTRY_COUNT:
            raise InputError(f"{path} exceeds the limit of {_MAX_ENTRY_COUNT:,} dictionary entries.")
        level = [(f"{prefix}{key}.", value) for prefix, mapping in mappings for key, value in mapping.items()]
        yield from ((key[:-1], value) for key, value in level if isinstance(value, Tensor))


def _find_prefixes(tensors: StateDict, backbone: nn.Module) -> list[str]:
    """List the key prefixes under which `tensors` may hold the backbone, most likely first."""
    expected_keys = backbone.state_dict().keys()
    match_counts: dict[str, int] = defaultdict(int)
    groups: dict[str, list[str]] = defaultdict(list)
    for key in tensors:
        groups[key.partition(".")[0]].append(key)
        for start in (0, *(index + 1 for index, character in enumerate(key) if character == ".")):
            if key[start:] in expected_keys:
                match_counts[key[:start]] += 1
    best_count = max(match_counts.values(), default=0)
    # BatchNorm counters are optional, so equally complete state dicts can differ in size.
    prefixes = [prefix for prefix, count in match_counts.items() if 2 * count > best_count]
    prefixes.sort(key=lambda prefix: -match_counts[prefix])
    # Keys in the original authors' naming match only after timm's filter.
    largest_group = max(groups.values(), key=len, default=[])
    common_prefix = os.path.commonprefix(largest_group)  # noqa: RUF071
    parents = [common_prefix[: index + 1] for index, character in enumerate(common_prefix) if character == "."]
    return list(dict.fromkeys([*prefixes, "", *parents]))


def _apply_timm_filter(state_dict: StateDict, backbone: nn.Module) -> StateDict:
    """Apply the architecture's checkpoint filter, which renames keys and resamples position embeddings."""
    filter_checkpoint = getattr(sys.modules.get(type(backbone).__module__), "checkpoint_filter_fn", None)
    expected = backbone.state_dict()
    # The filter would also resample the patch embedding of a model with another patch size.
    has_other_layers = any(
        "pos" not in key and key in expected and value.numel() != expected[key].numel()
        for key, value in state_dict.items()
    )
    if filter_checkpoint is not None and not has_other_layers:
        # A filter can fail in any way on another architecture's keys. The caller then reports the mismatch.
        with suppress(Exception):
            return filter_checkpoint(dict(state_dict), backbone)
    return state_dict


def _find_mismatches(state_dict: StateDict, backbone: nn.Module) -> list[str]:
    expected = backbone.state_dict()
    head_prefixes = _get_head_prefixes(backbone)
    module_names = {key.partition(".")[0] for key in expected}

    def is_backbone_key(key: str) -> bool:
        # Other top-level modules are task heads. An additional layer or token means another architecture.
        module_name = key.partition(".")[0]
        is_token = module_name in ("cls_token", "reg_token", "dist_token")
        return is_token or (module_name in module_names and not key.startswith(head_prefixes))

    problems = {
        "missing keys": [key for key in expected if key not in state_dict and "num_batches_tracked" not in key],
        "unexpected keys": [key for key in state_dict if key not in expected and is_backbone_key(key)],
        "shape mismatches": [
            f"{key} is {tuple(value.shape)} instead of {tuple(expected[key].shape)}"
            for key, value in state_dict.items()
            if key in expected and value.shape != expected[key].shape
        ],
    }
    return [f"{len(keys):,} {problem} ({_format_keys(keys)})" for problem, keys in problems.items() if keys]


def _get_head_prefixes(backbone: nn.Module) -> tuple[str, ...]:
    """Return the key prefixes of the classifier, which timm replaces with `nn.Identity` for `num_classes=0`."""
    classifiers = getattr(backbone, "pretrained_cfg", {}).get("classifier") or ()
    prefixes = [f"{name}." for name in ([classifiers] if isinstance(classifiers, str) else classifiers)]
    # For an MLP head, timm names only the last layer.
    removed_prefixes = [f"{name}." for name, module in backbone.named_modules() if isinstance(module, nn.Identity)]
    return (*prefixes, *(removed for removed in removed_prefixes if any(key.startswith(removed) for key in prefixes)))


def _format_keys(keys: list[str], limit: int = 3) -> str:
    return ", ".join([*keys[:limit], *(["..."] if len(keys) > limit else [])])
