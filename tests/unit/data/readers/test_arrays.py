import zipfile

import numpy as np
import pytest
from helpers import create_toy_arrays, write_toy

from dgtune.data.catalog import open_dataset
from dgtune.data.columns import ColumnSelection
from dgtune.data.readers import arrays
from dgtune.utils.errors import InputError


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"y": np.zeros(5)}, r"600 examples, but the labels have shape \(5,\)"),
        ({"y": np.linspace(0, 1, 600)}, "names or whole numbers"),
        ({"x": np.full((600, 2), np.nan)}, "NaN or infinite"),
        ({"x": np.zeros(600)}, "must be numbers of shape"),
        ({"domain": np.array(["a"] * 600, dtype=object)}, "Save names as text"),
        ({"groups": np.arange(600)}, "--group-column groups"),
    ],
)
def test_an_invalid_npz_is_rejected(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        open_dataset(write_toy(tmp_path / "invalid.npz", **overrides))


def test_a_subject_array_is_reported_unless_it_is_the_group(tmp_path):
    path = write_toy(tmp_path / "toy.npz", patient_id=np.arange(600) // 3)
    assert "--group-column 'patient_id'" in open_dataset(path).warnings[0]
    dataset = open_dataset(path, columns=ColumnSelection(group="patient_id"))
    assert (dataset.groups.max(), dataset.warnings) == (199, ())


def test_a_header_above_the_size_limit_is_rejected_without_allocation(tmp_path):
    with zipfile.ZipFile(tmp_path / "large.npz", "w") as archive, archive.open("x.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**9, 1000)})
    with pytest.raises(InputError, match=r"unpacks to 4,000\.0 GB"):
        open_dataset(tmp_path / "large.npz")


def test_the_compression_ratio_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "_MAX_SMALL_BYTES", 10**6)
    content = create_toy_arrays() | {"x": np.zeros((600, 1000), np.float32)}
    np.savez_compressed(tmp_path / "compressed.npz", **content)
    with pytest.raises(InputError, match="100 times the file's size"):
        open_dataset(tmp_path / "compressed.npz")
    assert open_dataset(write_toy(tmp_path / "plain.npz", **content)).inputs.shape == (600, 1000)


def test_inputs_are_read_from_npy_and_npz(tmp_path):
    np.save(tmp_path / "new.npy", expected := np.arange(6).reshape(2, 3))
    np.savez(tmp_path / "new.npz", X=expected)
    for name in ("new.npy", "new.npz"):
        np.testing.assert_array_equal(arrays.read_inputs(tmp_path / name), expected)
