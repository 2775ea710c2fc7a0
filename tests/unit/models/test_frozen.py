import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn

from dgtune.data import images
from dgtune.data.decode import ImagePreprocessing
from dgtune.data.images import ImageFiles
from dgtune.models import backbones
from dgtune.models.frozen import compute_frozen_features
from dgtune.utils.errors import InputError

CPU = torch.device("cpu")
PREPROCESSING = ImagePreprocessing(32, "bicubic")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("DGTUNE_CACHE", str(tmp_path / "cache"))
    paths = [str(tmp_path / f"{index}.bmp") for index in range(70)]
    for index, path in enumerate(paths):
        Image.fromarray(np.random.RandomState(index).randint(256, size=(12, 9, 3), dtype=np.uint8)).save(path)
    return ImageFiles(paths)


@pytest.fixture
def weights(tmp_path):
    torch.save(timm.create_model("test_vit", img_size=32).state_dict(), tmp_path / "weights.pth")
    return str(tmp_path / "weights.pth")


def test_features_match_a_plain_timm_pass(files, weights):
    model = timm.create_model("test_vit", img_size=32, checkpoint_path=weights).eval()
    model.reset_classifier(0)
    pixels = np.stack([Image.open(path).resize((32, 32), Image.Resampling.BICUBIC) for path in files.paths])
    inputs = ((pixels / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]).astype(np.float32)
    expected = model(torch.from_numpy(inputs).permute(0, 3, 1, 2)).detach().numpy()
    actual = compute_frozen_features(files, "test_vit", weights, PREPROCESSING, CPU)
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    bilinear = compute_frozen_features(files, "test_vit", weights, ImagePreprocessing(32), CPU)
    assert np.abs(bilinear - expected).max() > 1e-3


def test_samples_and_the_full_pass_decode_each_image_once(files, weights, monkeypatch, tmp_path):
    expected = compute_frozen_features(files, "test_vit", weights, PREPROCESSING, CPU)
    monkeypatch.setenv("DGTUNE_CACHE", str(tmp_path / "empty-cache"))
    decoded_paths, load_pixels = [], images.load_pixels

    def record_load(path, preprocessing, allow_incomplete):
        decoded_paths.append(path)
        return load_pixels(path, preprocessing)

    monkeypatch.setattr(images, "load_pixels", record_load)
    for indices, decoded_count in [([69, 3, 3, 10], 3), ([10, 11], 4), ([11, 3], 4), (None, 70), ([5, 4], 70)]:
        indices = None if indices is None else np.array(indices)
        actual = compute_frozen_features(files, "test_vit", weights, PREPROCESSING, CPU, indices)
        np.testing.assert_allclose(actual, expected if indices is None else expected[indices], atol=1e-5)
        assert len(decoded_paths) == decoded_count


def test_unreadable_file_fails_the_pass(files, weights, tmp_path):
    (tmp_path / "69.bmp").write_bytes(b"BM")
    with pytest.raises(InputError, match=r"69\.bmp"):
        compute_frozen_features(files, "test_vit", weights, PREPROCESSING, CPU)


def test_cache_key_covers_the_weights_of_a_registered_backbone(files, monkeypatch):
    monkeypatch.setattr(backbones.BACKBONES, "_entries", dict(backbones.BACKBONES._entries))
    module = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 4, bias=False))
    backbones.register_backbone("custom", pretrained=True)(lambda input_shape: module)
    before = compute_frozen_features(files, "custom", None, PREPROCESSING, CPU)
    module[1].weight.data *= 2
    np.testing.assert_array_equal(compute_frozen_features(files, "custom", None, PREPROCESSING, CPU), 2 * before)
