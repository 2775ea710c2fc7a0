import pickle

import numpy as np
import pytest

from dgtune.data.check import check_dataset
from dgtune.data.dataset import Dataset, find_domain
from dgtune.utils.errors import InputError


def create_dataset(labels, domains=None, groups=None):
    return Dataset.from_arrays(np.zeros((len(labels), 1)), labels, domains or ["a"] * len(labels), groups)


def test_find_domain_prefers_a_name_to_an_index():
    assert [find_domain(name, ["1", "2", "Sketch"]) for name in ("1", "0", "SKETCH")] == ["1", "1", "Sketch"]


def test_case_is_merged_across_domains_and_rejected_within_one():
    assert create_dataset(["Dog", "dog", "cat"], ["a", "b", "b"]).labels.tolist() == [1, 1, 0]
    with pytest.raises(InputError, match="both the labels 'A' and 'a'"):
        create_dataset(["a", "A", "b"])


@pytest.mark.parametrize("labels", [["dog", "dog."], ["sea lion", "Sea_Lion"], ["dog", "do\u200bg"]])
def test_similar_labels_are_rejected(labels):
    with pytest.raises(InputError, match="look like one name"):
        create_dataset(labels, ["a", "b"])


def test_signs_and_numbers_distinguish_labels():
    dataset = create_dataset(["A+", "A-", "A", "1-2", "12", "1.2", "1.20", "007", "7", "None"])
    assert (len(dataset.classes), dataset.errors) == (10, ())


@pytest.mark.parametrize("missing_value", ["nan", "NaN", "", " ", None, float("nan")])
@pytest.mark.parametrize("role", ["label", "domain", "group"])
def test_a_missing_name_opens_for_stored_sweeps_and_fails_the_check(role, missing_value):
    values = {name: ["x", "y"] * 3 for name in ("label", "domain", "group")}
    values[role][2] = values[role][5] = missing_value
    errors = check_dataset(create_dataset(*values.values())).errors
    assert f"The {role} is missing (empty or nan) at index 2, 5." in errors[0]


def test_equal_numbers_with_two_spellings_fail_the_check():
    errors = check_dataset(create_dataset(["1", "1.0", "0"], groups=["7", "7.00", "8"])).errors
    assert "labels '1' and '1.0' are equal" in errors[0] and "groups '7' and '7.00' are equal" in errors[1]


def test_an_invalid_dataset_error_pickles_without_the_dataset():
    with pytest.raises(InputError, match=r"label is missing .* at index 1\.") as error:
        create_dataset(np.array([0, np.nan, 1]))
    restored = pickle.loads(pickle.dumps(error.value))
    assert (type(restored), str(restored)) == (InputError, str(error.value))
