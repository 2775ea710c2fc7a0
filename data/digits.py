"""ColoredMNIST (Arjovsky et al., 2019) and RotatedMNIST (Ghifary et al., 2015), as DomainBed defines them."""

import gzip
import math
import struct
import zlib
from importlib import resources
from pathlib import Path

import numpy as np
from PIL import Image

from dgtune.data.dataset import Dataset
from dgtune.utils.errors import InputError

# The probability that the color differs from the label, by domain.
COLOR_FLIP_PROBABILITIES = {"+90%": 0.1, "+80%": 0.2, "-90%": 0.9}
LABEL_NOISE = 0.25
ANGLES = (0, 15, 30, 45, 60, 75)
MNIST_FILES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")

Digits = tuple[np.ndarray, np.ndarray]


def find_mnist_file(directory: Path, name: str) -> Path | None:
    return next((path for path in (directory / name, directory / f"{name}.gz") if path.is_file()), None)


def read_mnist(directory: Path) -> Digits:
    train_images, train_labels, test_images, test_labels = (_read_idx(directory, name) for name in MNIST_FILES)
    return np.concatenate([train_images, test_images]), np.concatenate([train_labels, test_labels])


def read_bundled_digits() -> Digits:
    with (resources.files("dgtune.data") / "assets" / "mnist-subset.npz").open("rb") as file, np.load(file) as arrays:
        return arrays["images"], arrays["labels"]


def create_colored_dataset(digits: Digits) -> Dataset:
    generator = np.random.RandomState(0)  # The legacy generator's stream is frozen across NumPy versions.
    images, digit_labels, domain_codes = _assign_domains(digits, len(COLOR_FLIP_PROBABILITIES), generator)
    labels = (digit_labels < 5) ^ (generator.random_sample(len(digit_labels)) < LABEL_NOISE)
    flip_probabilities = np.array(list(COLOR_FLIP_PROBABILITIES.values()))[domain_codes]
    colors = labels ^ (generator.random_sample(len(labels)) < flip_probabilities)
    inputs = np.zeros((*images.shape, 2), np.uint8)
    inputs[np.arange(len(images)), :, :, colors.astype(int)] = images
    return Dataset(inputs, ("5 to 9", "0 to 4"), labels.astype(np.int64), tuple(COLOR_FLIP_PROBABILITIES), domain_codes)


def create_rotated_dataset(digits: Digits) -> Dataset:
    images, digit_labels, domain_codes = _assign_domains(digits, len(ANGLES), np.random.RandomState(0))
    for image, domain in zip(images, domain_codes, strict=True):
        image[:] = Image.fromarray(image).rotate(ANGLES[domain], Image.Resampling.BILINEAR)
    return Dataset(
        images[..., None], tuple("0123456789"), digit_labels.astype(np.int64), tuple(map(str, ANGLES)), domain_codes
    )


def _assign_domains(
    digits: Digits, domain_count: int, generator: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    images, digit_labels = digits
    order = generator.permutation(len(digit_labels))
    return images[order], digit_labels[order], np.arange(len(digit_labels)) % domain_count


def _read_idx(directory: Path, name: str) -> np.ndarray:
    path = find_mnist_file(directory, name) or directory / name
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = struct.unpack_from(f">{content[3]}I", content, offset=4)
        return np.frombuffer(content, np.uint8, math.prod(shape), offset=4 + 4 * len(shape)).reshape(shape)
    except (OSError, EOFError, IndexError, ValueError, OverflowError, struct.error, zlib.error) as error:
        raise InputError(f"{path} is not a complete MNIST file ({error}). Delete it to download it again.") from error
