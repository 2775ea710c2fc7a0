import gzip

import numpy as np
import pytest
from helpers import ROOT
from PIL import Image
from torchvision.transforms import InterpolationMode
from torchvision.transforms.functional import rotate

from dgtune.data import digits
from dgtune.data.catalog import open_dataset
from dgtune.utils.errors import InputError


def test_colored_mnist_has_domainbeds_color_correlations(shared):
    dataset = open_dataset("coloredmnist", shared / "datasets")
    assert dataset.inputs.shape == (70_000, 28, 28, 2)
    nonzero_channels = dataset.inputs.any(axis=(1, 2))
    assert (nonzero_channels.sum(axis=1) == 1).all()
    matches_label = nonzero_channels.argmax(axis=1) == dataset.labels
    agreement = {name: matches_label[dataset.get_domain_indices(name)].mean() for name in dataset.domains}
    assert agreement == pytest.approx({"+90%": 0.9, "+80%": 0.8, "-90%": 0.1}, abs=0.01)


def test_label_noise_is_25_percent():
    digit_labels = np.arange(20_000) % 10
    images = np.broadcast_to(digit_labels[:, None, None], (20_000, 2, 2)).astype(np.uint8)
    dataset = digits.create_colored_dataset((images, digit_labels))
    assert (dataset.labels != (dataset.inputs.max(axis=(1, 2, 3)) < 5)).mean() == pytest.approx(0.25, abs=0.01)


def test_rotation_matches_torchvision():
    image = digits.read_bundled_digits()[0][0]
    dataset = digits.create_rotated_dataset((np.stack([image] * 6), np.zeros(6)))
    for angle in dataset.domains:
        expected = rotate(Image.fromarray(image), int(angle), InterpolationMode.BILINEAR)
        np.testing.assert_array_equal(dataset.inputs[dataset.get_domain_indices(angle)[0], :, :, 0], expected)


def test_mnist_is_read_with_or_without_gzip_and_truncation_is_reported(tmp_path):
    for name in digits.MNIST_FILES:
        header = b"\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x01" if "images" in name else b"\0\0\x08\x01\0\0\0\x02"
        if name.startswith("train"):
            (tmp_path / f"{name}.gz").write_bytes(gzip.compress(header + b"\1\2"))
        else:
            (tmp_path / name).write_bytes(header + b"\3\4")
    images, labels = digits.read_mnist(tmp_path)
    assert images.shape == (4, 1, 1) and images.ravel().tolist() == labels.tolist() == [1, 2, 3, 4]
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(b"\0\0\x08\x01\0\0\x27\x10\1")
    with pytest.raises(InputError, match="t10k-labels-idx1-ubyte is not a complete MNIST file"):
        digits.read_mnist(tmp_path)


def test_bundled_digits_are_under_2_megabytes():
    assert (ROOT / "data/assets/mnist-subset.npz").stat().st_size < 2_000_000
