"""No data of the test domain can change what is searched, stopped or selected."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import create_toy_arrays, read_results, write_toy
from in_process import run_in_process
from PIL import Image

import dgtune

# Two small networks whose fixed seeds stand in for pretraining. The second outputs nothing that depends on its input.
BACKBONES = """
import dgtune
from torch import nn

@dgtune.register_backbone("useful", image_size=8, pretrained=True)
def create_useful(shape):
    return nn.Sequential(nn.Flatten(), nn.Linear(192, 16))

@dgtune.register_backbone("useless", image_size=8, pretrained=True)
def create_useless(shape):
    return nn.Sequential(nn.Threshold(2, 0), nn.Flatten(), nn.Linear(192, 16))
"""


def assert_only_test_metrics_differ(first, second):
    """Returns the first sweep's comparison."""
    assert first.manifest.budgets == second.manifest.budgets
    outs = first.storage.location, second.storage.location
    assert read_results(outs[0], with_test=False) == read_results(outs[1], with_test=False)
    assert read_results(outs[0]) != read_results(outs[1])
    comparisons = [dgtune.compare(out) for out in outs]
    for name in "selections", "best":
        choices = [
            [(s.cell, s.rule, s.trial, s.step, s.variant) for s in getattr(comparison, name) if s.rule != "oracle"]
            for comparison in comparisons
        ]
        assert choices[0] and choices[0] == choices[1]
    assert [b.evaluation.validation for b in first.baselines] == [b.evaluation.validation for b in second.baselines]
    return comparisons[0]


def test_features(toy, tmp_path):
    arrays, random = create_toy_arrays(), np.random.RandomState(1)
    is_test = arrays["domain"] == "d"
    x = np.where(is_test[:, None], 50 * random.randn(600, 8), arrays["x"])
    changed = write_toy(
        tmp_path / "changed/toy.npz", x=x, y=np.where(is_test, random.randint(5, size=600), arrays["y"])
    )
    settings = {"algorithm": ["ERM", "CORAL"], "test_domain": "d", "trials": 8, "steps": 32, "eval_every": 2}
    first, second = (
        run_in_process(dataset=path, out=tmp_path / name, **settings) for name, path in (("a", toy), ("b", changed))
    )
    assert set(first.count_trials_by_state()) == {"completed", "pruned"}
    assert "not a neutral pool" in assert_only_test_metrics_differ(first, second).drawn


def test_a_tables_values_categories_missing_cells_and_row_count(tmp_path):
    arrays, random = create_toy_arrays(), np.random.RandomState(1)
    table = pd.DataFrame(arrays["x"]).add_prefix("x").assign(label=arrays["y"], domain=arrays["domain"]).astype(object)
    table = table.assign(ward=random.choice(["north", "south"], 600), group=np.arange(600) // 3)
    changed, is_test = table.copy(), table["domain"] == "a"
    changed.loc[is_test, ["x0", "x1", "x2", "ward"]] = [1e6, None, "high", "east"]
    sweeps = []
    for name, frame in ("first", table), ("second", changed.iloc[30:]):
        (tmp_path / name).mkdir()
        frame.to_csv(path := tmp_path / name / "table.csv", index=False)
        sweeps.append(run_in_process(dataset=path, out=tmp_path / name / "out", test_domain="a", trials=7, steps=16))
    assert_only_test_metrics_differ(*sweeps)


@pytest.mark.usefixtures("isolated_registries")
@pytest.mark.parametrize("freeze", [True, False])
def test_backbone_elimination_soups_and_the_winner(tmp_path, freeze):
    (plugin := tmp_path / "backbones.py").write_text(BACKBONES)
    random = np.random.RandomState(0)
    for index in range(360):
        (directory := tmp_path / "first/sites" / "abc"[index % 3] / "xy"[index % 2]).mkdir(parents=True, exist_ok=True)
        pixels = random.randint(100, size=(8, 8, 3), dtype=np.uint8)
        pixels[:, :, index % 2] += 150
        Image.fromarray(pixels).save(directory / f"{index}.png")
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    for path in (tmp_path / "second/sites/c").rglob("*.png"):
        Image.fromarray(random.randint(65536, size=(8, 8), dtype=np.uint16)).save(path)
    settings = {"plugin": plugin, "backbone": ["useless", "useful"], "algorithm": ["ERM", "CORAL"], "freeze": freeze}
    settings |= {"test_domain": "c", "trials": 5, "steps": 16, "eval_every": 4, "augment": False}
    settings |= {"hyperparameters": {"lr": {"low": 1e-2, "high": 2e-2}}, "threads": 1}
    first, second = (
        run_in_process(dataset=tmp_path / name / "sites", out=tmp_path / name / "out", **settings)
        for name in ("first", "second")
    )
    comparison = assert_only_test_metrics_differ(first, second)
    assert {best.backbone for best in comparison.best if best.rule == "ce-mmd"} == {"useful"}
    assert first.count_trials_by_state()["skipped"] == (10 if freeze else 4)
    assert any(selection.variant == "soup" for selection in comparison.selections) != freeze
