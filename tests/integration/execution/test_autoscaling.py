"""Scaling from zero workers under Ray's own autoscaler, with logical GPUs."""

from itertools import product

import numpy as np
import pytest
from helpers import run_dgtune, wait_until, write_toy
from PIL import Image
from stack import Stack

from dgtune.store.sweep import open_sweep


def write_images(directory):
    random = np.random.RandomState(0)
    for domain, label, index in product("abd", ("cat", "dog"), range(15)):
        (directory / domain / label).mkdir(parents=True, exist_ok=True)
        pixels = random.randint(256, size=(32, 32, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(directory / domain / label / f"{index}.png")
    return directory


@pytest.mark.parametrize("head_cpu_count", [0, 2])
def test_a_sweep_adds_a_gpu_worker_and_releases_it(head_cpu_count, tmp_path):
    arguments = ["--out", tmp_path / "out", "--test-domain", "d", "--trials", 1, "--steps", 2, "--gpus-per-trial", 1]
    if head_cpu_count:
        arguments += ["--dataset", write_images(tmp_path / "images"), "--backbone", "resnet18.tv_in1k"]
        arguments += ["--image-size", 32, "--precision", "float32"]
    else:
        arguments += ["--dataset", write_toy(tmp_path / "toy.npz")]
    stack = Stack()
    try:
        address = stack.start_autoscaling_head({"CPU": head_cpu_count}, {"CPU": 2, "GPU": 1})
        assert stack.count_raylets() == 1
        err = run_dgtune("run", *arguments, env=stack.environment | {"RAY_ADDRESS": address}).err
        assert "for a node with" in err and "reserve a GPU but train on the CPU" in err
        (record,) = open_sweep(tmp_path / "out").get_all_records()
        assert record.state == "completed" and record.events[0].worker.endswith(" 1 GPU")
        wait_until(lambda: stack.count_raylets() == 1, "the worker's removal", 90)
    finally:
        stack.stop()
