"""The image and weights rows of shared/cases/README.md, through the command line."""

import runpy

import numpy as np
import pytest
from in_process import run_in_process
from PIL import Image


@pytest.fixture(scope="module")
def write_case(shared, tmp_path_factory):
    writers, roots = runpy.run_path(str(shared / "cases/make_cases.py")), {}

    def write_once(name):
        if name not in roots:
            roots[name] = tmp_path_factory.mktemp(name)
            writers[f"write_{name}"](roots[name])
        return roots[name]

    return write_once


@pytest.mark.parametrize("layout", ["site_first", "split_first"])
def test_split_directories_give_three_sites_and_two_classes(command, write_case, layout):
    status, out, err = command("data", "check", write_case("split_directories") / layout)
    rows = [line.split() for line in out.splitlines()]
    assert status == 0 and "are merged" in " ".join((out + err).split())
    assert ["dog", "20", "20", "20", "60"] in rows and ["horse", "20", "20", "20", "60"] in rows


@pytest.mark.parametrize(
    ("name", "file_name"), [("unsupported_files", "IMG_0000.HEIC"), ("truncated_png", "truncated.png")]
)
@pytest.mark.parametrize("arguments", [("data", "check"), ("run", "--backbone", "cnn", "--dry-run", "--dataset")])
def test_unreadable_files_are_named(command, write_case, arguments, name, file_name):
    status, out, err = command(*arguments, write_case(name))
    assert status == 2 and file_name in out + err


@pytest.mark.parametrize(
    ("file_name", "backbone", "error"),
    [
        ("data_parallel.pth", "resnet18", None),
        ("nested.pth", "resnet18", None),
        ("timm_training.pth.tar", "resnet18", None),
        ("vit_224.safetensors", "vit_tiny_patch16_224", None),
        ("resnet34.pth", "resnet18", "unexpected keys (layer1.2"),
        ("lfs_pointer.pth", "resnet18", "Git LFS pointer"),
    ],
)
def test_dry_run_checks_weights(command, write_case, file_name, backbone, error):
    options = ["--backbone", backbone, "--weights", write_case("weights") / file_name, "--image-size", 64]
    status, _, err = command("run", "--dataset", write_case("twelve_bit"), *options, "--freeze", "--dry-run")
    assert status == (2 if error else 0), err
    assert error is None or error in " ".join(err.split())


def test_12_bit_images_give_the_metrics_of_their_8_bit_originals(write_case, tmp_path):
    root = write_case("twelve_bit")
    for path in root.rglob("*.png"):
        (copy_path := tmp_path / "eight_bit" / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((np.asarray(Image.open(path)) // 16).astype(np.uint8)).save(copy_path)
    settings = {"backbone": "resnet18.tv_in1k", "freeze": True, "image_size": 64, "trials": 1, "steps": 50}
    metrics = []
    for dataset in (root, tmp_path / "eight_bit"):
        sweep = run_in_process(
            dataset=[str(dataset)], test_domain=["west"], out=str(tmp_path / f"run-{dataset.name}"), **settings
        )
        (record,) = sweep.get_all_records()
        *_, evaluation = record.iterate_evaluations()
        metrics.append((evaluation.validation.cross_entropy, evaluation.test.accuracy))
    assert metrics[0] == pytest.approx(metrics[1], abs=0.02)
