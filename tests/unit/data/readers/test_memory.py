import numpy as np
import pandas as pd
import pytest
import torch
from helpers import create_toy_arrays
from PIL import Image
from torch.utils.data import TensorDataset

from dgtune.data.catalog import open_dataset
from dgtune.data.columns import ColumnSelection
from dgtune.data.dataset import Dataset
from dgtune.data.decode import ImagePreprocessing
from dgtune.data.readers.memory import save_in_memory_dataset
from dgtune.utils.errors import InputError


def save_and_open(value, **names):
    columns = ColumnSelection(**names)
    return open_dataset(save_in_memory_dataset(value, columns), columns=columns)


def test_a_dataframe_is_saved_under_its_content():
    frame = pd.DataFrame({0: [1.5, None], "mixed": [1, "b"], "y": [True, False], "site": [3.0, 4.0]}, index=[7, 2])
    dataset = save_and_open(frame, label="y", domain="site")
    assert (dataset.inputs.names, dataset.classes, dataset.domains) == (("0", "mixed"), ("false", "true"), ("3", "4"))
    columns = ColumnSelection("y", "site")
    paths = [save_in_memory_dataset(value, columns) for value in (frame, frame.copy(), frame.fillna(0))]
    assert paths[0] == paths[1] != paths[2] and paths[0].stem == "dataset"


def test_relative_paths_in_a_dataframe_start_at_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("L", (2, 2)).save("1.png")
    dataset = save_and_open(pd.DataFrame({"path": ["1.png"], "label": ["x"], "domain": ["a"]}))
    assert dataset.inputs.paths == [str(tmp_path / "1.png")]


@pytest.mark.parametrize("names", [{}, {"label": "outcome", "domain": "site", "group": "patient"}])
def test_a_dataset_keeps_its_fingerprint(names):
    dataset = Dataset.from_arrays(**create_toy_arrays(), group=np.arange(600) // 4)
    assert save_and_open(dataset, **names).fingerprint == dataset.fingerprint


def test_tensor_items_become_features_or_pixels():
    labels, domains = torch.tensor([0, 1, 1]), torch.tensor([0.0, 0.0, 1.0])
    features = save_and_open(TensorDataset(torch.eye(3), labels, domains, torch.arange(3)))
    assert (features.inputs.tolist(), features.domains) == (np.eye(3).tolist(), ("0", "1"))
    assert features.groups.tolist() == [0, 1, 2]
    pixels = torch.arange(3 * 3 * 5 * 4, dtype=torch.uint8).view(3, 3, 5, 4)
    dataset = save_and_open(TensorDataset(pixels / 255, labels, domains))
    np.testing.assert_array_equal(dataset.inputs, pixels.permute(0, 2, 3, 1))


def test_pil_items_become_image_files_in_item_order():
    dataset = save_and_open(
        [(Image.new("L", (size, size)), label, "a") for size, label in ((9, "y"), (2, "x"), (9, "y"))]
    )
    assert (dataset.kind, dataset.labels.tolist()) == ("images", [1, 0, 1])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.zeros((2, 2)), "type ndarray"),
        ([(np.zeros(2), 0)], "Item 0 of dataset is invalid"),
        ([(np.zeros(2), 0, 0), (np.zeros(3), 0, 0)], r"item 1 has shape \(3,\)"),
        ([(np.zeros(2), np.zeros(2), 0)], "not one value"),
        ([(np.zeros(2), None, 0)], "label is missing"),
        ([(-np.ones((3, 8, 8)), 0, 0)], "Remove normalization"),
        (pd.DataFrame({"label": [0]}), "DataFrame has no column named 'domain'"),
    ],
)
def test_an_invalid_value_is_rejected(value, message):
    with pytest.raises(InputError, match=message):
        save_and_open(value)


@pytest.mark.parametrize(("dtype", "value"), [(np.int32, 4095), (np.float32, 1)])
def test_an_integer_or_float_image_keeps_its_brightness(dtype, value):
    image = Image.fromarray(np.full((4, 4), value, dtype))
    dataset = save_and_open(torch.utils.data.Subset([(image, 0, "a"), (image, 1, "b")], [0, 1]))
    assert (dataset.inputs.get_pixels(ImagePreprocessing(4, white_level=0)) == 255).all()
