import re
import unicodedata
from itertools import product

import pytest

from dgtune.data.readers.image_directory import read_image_directory
from dgtune.utils.errors import InputError


def create_files(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def create_tree(root, layout, splits=("train", "val", "test")):
    combinations = product(("north", "south", "west"), splits, ("dog", "horse"))
    names = [layout.format(site=site, split=split, label=label) + f"/{site}.png" for site, split, label in combinations]
    return create_files(root, names)


def test_domains_share_one_class_map_and_system_files_are_ignored(tmp_path):
    label = "Müller café"
    names = ["site A/Dog/1.JPG", "site A/cat/deep/2.png", f"site A/{label}/3.png", "b/dog/4.jpeg"]
    names += [f"b/{unicodedata.normalize('NFD', label)}/5.PNG", "b/dog/scan.dcm"]
    names += [".DS_Store", "b/.DS_Store", "b/dog/._4.jpeg", "b/dog/Thumbs.db", "__MACOSX/b/x.jpg"]
    dataset = read_image_directory(create_files(tmp_path, names))
    assert (dataset.domains, dataset.classes) == (("b", "site A"), ("cat", "dog", label))
    assert dataset.count_examples().tolist() == [[0, 1, 1], [1, 1, 1]]
    assert dataset.skipped == [str(tmp_path / "b/dog/scan.dcm")]


@pytest.mark.parametrize("layout", ["{site}/{split}/{label}", "{split}/{site}/{label}", "{site}/{label}/{split}"])
@pytest.mark.parametrize(
    "splits",
    [
        ("train", "val", "test"),
        ("Training", "Testing"),
        ("train_set", "dev"),
        ("train",),
        ("train", "validate", "test1", "held_out"),
        ("seg_train", "seg_test"),
    ],
    ids="-".join,
)
def test_split_directories_are_merged(tmp_path, layout, splits):
    dataset = read_image_directory(create_tree(tmp_path, layout, splits))
    assert (dataset.domains, dataset.classes) == (("north", "south", "west"), ("dog", "horse"))
    assert (dataset.count_examples() == len(splits)).all() and not dataset.errors
    assert len(dataset.warnings) == (0 if layout.endswith("{split}") else 1)


def test_only_some_domains_need_split_directories(tmp_path):
    create_tree(tmp_path, "{site}/{split}/{label}")
    dataset = read_image_directory(create_files(tmp_path, ["east/dog/1.png", "east/horse/1.png"]))
    assert dataset.count_examples().tolist() == [[1, 1], [3, 3], [3, 3], [3, 3]]


@pytest.mark.parametrize(
    "names",
    [
        ["a/train/1.png", "a/car/1.png", "b/train/1.png"],
        ["a/train/video/1.png", "a/car/video/1.png", "b/car/video/1.png"],
        ["dev/train/1.png", "production/car/1.png"],
    ],
)
def test_train_can_be_a_class(tmp_path, names):
    dataset = read_image_directory(create_files(tmp_path, names))
    assert dataset.classes == ("car", "train") and not dataset.errors


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["dog/1.png"], "lack a domain or class directory.*domain/class/image"),
        (["train/dog/1.png", "test/dog/1.png"], "'test', 'train' at level 1 are splits"),
        (["dog/train/1.png", "dog/test/1.png"], "'test', 'train' at level 2 are splits"),
        (["a/dog/1.dcm"], "(?s)no images.*1 .dcm"),
    ],
)
def test_tree_without_domains_or_classes_is_rejected(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        read_image_directory(create_files(tmp_path, names))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/train/dog/1.png", "a/val/dog/1.png", "a/extra/dog/1.png"], "Level 2 .* 'train', 'val' with 'extra'"),
        (["a/dog/1.png", "test/dog/1.png"], "domain level .* 'test'"),
        (["a/dog/1.png", "a/test/dog/1.png"], "class level .* 'test'"),
        (["a/dog/1.png", "a/test/dog/1.png", "b/train/dog/1.png"], "class level .* 'test'"),
        (["a/train/1.png", "b/test/1.png"], "class level .* 'test', 'train'"),
    ],
)
def test_split_name_as_domain_or_class_is_a_blocking_error(tmp_path, names, message):
    (error,) = read_image_directory(create_files(tmp_path, names)).errors
    assert re.search(message, error)


def test_domain_level_is_optional_for_evaluation(tmp_path):
    dataset = read_image_directory(create_files(tmp_path, ["dog/1.png", "horse/1.png"]), require_domain=False)
    assert (dataset.domains, dataset.classes) == (("all",), ("dog", "horse"))
