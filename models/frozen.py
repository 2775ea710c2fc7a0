"""Computes a frozen backbone's features once per image, and caches them."""

import hashlib
from collections.abc import Iterator
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from dgtune.data.batches import BatchLoader
from dgtune.data.cache import find_cached_arrays, get_cached_array
from dgtune.data.decode import ImagePreprocessing
from dgtune.data.images import ImageFiles
from dgtune.models.backbones import create_backbone, get_normalization, get_registered_function
from dgtune.models.network import exact_float32
from dgtune.models.weights import compute_weights_digest
from dgtune.utils.files import compute_checksum
from dgtune.utils.names import slugify

_ROWS_PER_WRITE = 4096


def compute_frozen_features(
    files: ImageFiles,
    name: str,
    weights: str | None,
    preprocessing: ImagePreprocessing,
    device: torch.device,
    indices: np.ndarray | None = None,
) -> np.ndarray:
    """Return the (count, width) features of every file, or of the files at `indices` in that order.

    Rows that an earlier call computed are read from the cache. All arithmetic is float32, so that an exported model
    reproduces the features on which its head was selected.
    """
    key = get_feature_cache_key(files, name, weights, preprocessing)

    def generate_blocks(row_indices: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the features of `row_indices` in order, computing only the rows that no cached sample has."""
        cached_rows = {
            index: row
            for sample in find_cached_arrays(f"{key}-sample-*")
            for index, row in zip(sample["index"].tolist(), np.asarray(sample["features"]), strict=True)
        }
        missing_files = files.select_rows(row_indices[~np.isin(row_indices, list(cached_rows))])
        computed_rows = chain.from_iterable(_run_backbone(missing_files, name, weights, preprocessing, device))
        for block in np.split(row_indices, range(_ROWS_PER_WRITE, len(row_indices), _ROWS_PER_WRITE)):
            yield np.stack([cached_rows[index] if index in cached_rows else next(computed_rows) for index in block])
        # Exhaust the generator, so that it closes its thread pool and progress display.
        next(computed_rows, None)

    if indices is None:
        return get_cached_array(key, len(files), lambda: generate_blocks(np.arange(len(files))))
    if (all_features := next(find_cached_arrays(key), None)) is not None:
        return np.asarray(all_features[indices])
    sample_indices, inverse = np.unique(np.asarray(indices, np.int64), return_inverse=True)

    def generate_sample() -> Iterator[np.ndarray]:
        features = np.concatenate(list(generate_blocks(sample_indices)))
        sample = np.empty(len(features), [("index", np.int64), ("features", np.float32, features.shape[1:])])
        sample["index"], sample["features"] = sample_indices, features
        yield sample

    sample_key = f"{key}-sample-{compute_checksum(sample_indices.tobytes())}"
    return np.asarray(get_cached_array(sample_key, len(sample_indices), generate_sample)["features"][inverse])


def get_feature_cache_key(files: ImageFiles, name: str, weights: str | None, preprocessing: ImagePreprocessing) -> str:
    key = f"{files.get_cache_key(preprocessing)}-{slugify(name)}-{compute_weights_digest(weights)}"
    if (function := get_registered_function(name)) is None:
        return key
    # A plug-in's module name includes a hash of its source, but not of any weights file that it reads.
    backbone = create_backbone(name, (3, preprocessing.size, preprocessing.size), weights)
    digest = hashlib.sha256(repr((function.__module__, get_normalization(name), backbone)).encode())
    for tensor in backbone.state_dict().values():
        digest.update(tensor.flatten().contiguous().view(torch.uint8).numpy().data)
    return f"{key}-{digest.hexdigest()[:16]}"


@torch.no_grad()
def _run_backbone(
    files: ImageFiles, name: str, weights: str | None, preprocessing: ImagePreprocessing, device: torch.device
) -> Iterator[np.ndarray]:
    if not len(files):
        return
    backbone = create_backbone(name, (3, preprocessing.size, preprocessing.size), weights).eval()
    backbone.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    normalization = get_normalization(name)
    for pixels in files.iterate_pixel_blocks(preprocessing, f"Computing {name} features"):
        batches = BatchLoader(pixels, normalization, device).iterate_batches(np.arange(len(pixels)))
        with exact_float32():
            features = torch.cat([_compute_batch_features(backbone, batch) for batch in batches])
        yield features.float().cpu().numpy()


def _compute_batch_features(backbone: nn.Module, batch: Tensor) -> Tensor:
    # PyTorch selects other convolution kernels for a batch of 1, so rounding would depend on the sampled rows.
    return backbone(batch) if len(batch) > 1 else backbone(torch.cat([batch, batch]))[:1]
