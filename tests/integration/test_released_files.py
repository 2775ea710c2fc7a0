"""Files and results of the released version, commit 7853cb2. They are never regenerated."""

import json
import os
import shutil
from itertools import product

import numpy as np
import pytest
from helpers import ROOT, create_toy_arrays, write_toy
from in_process import run_in_process
from PIL import Image

import dgtune

STORED = ROOT / "tests/stored/format-1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
ALGORITHM_RECORDS = json.loads((STORED / "algorithm-records.json").read_text())
# Another CPU type rounds differently, and Adam's first steps amplify that.
TOLERANCE = 2e-3


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_matches_release(sweep, stage):
    selections = dgtune.compare(sweep.storage.location).selections
    actual = {
        f"{selection.algorithm} {selection.rule}": [selection.trial, selection.step, selection.averaged]
        for selection in selections
    }
    expected = {name: value for name, value in EXPECTED[stage].items() if "invariance" not in name}
    assert {name: actual[name] for name in expected} == expected
    records = {sweep.manifest.get_trial_files(record.key).path: record for record in sweep.get_all_records()}
    assert records.keys() == EXPECTED[f"{stage}_states"].keys()
    for path, (state, hyperparameters) in EXPECTED[f"{stage}_states"].items():
        assert records[path].state == state
        # On extending, the release rebuilt its study from rounded integers, which shifts later samples slightly.
        assert records[path].hyperparameters == pytest.approx(hyperparameters, rel=1e-6 if stage == "finished" else 0.1)


def test_every_released_algorithm_gives_its_released_records(tmp_path):
    sweep = run_in_process(
        dataset="ColoredDigits",
        algorithm=sorted({path.split("/")[1] for path in ALGORITHM_RECORDS}),
        trials=2,
        steps=12,
        eval_every=6,
        search="random",
        prune=False,
        precision="float32",
        hyperparameters={
            "batch_size": {"low": 8, "high": 32},
            "irm_penalty_anneal_iters": 4,
            "vrex_penalty_anneal_iters": 4,
        },
        out=tmp_path,
    )
    records = {sweep.manifest.get_trial_files(r.key).path.replace("/mlp/", "/"): r for r in sweep.get_all_records()}
    assert records.keys() == ALGORITHM_RECORDS.keys()
    for path, expected in ALGORITHM_RECORDS.items():
        record = records[path]
        assert (record.state, record.hyperparameters) == (expected["state"], pytest.approx(expected["hyperparameters"]))
        metrics = [(result.validation, result.test) for result in record.iterate_evaluations()]
        actual = [[v.step, v.averaged, v.accuracy, v.cross_entropy, v.mmd, test.accuracy] for v, test in metrics]
        np.testing.assert_allclose(actual, expected["evaluations"], atol=TOLERANCE, err_msg=path)


def test_reading_a_format_1_sweep_keeps_its_selections_and_files():
    files = read_files(STORED / "sweep")
    selections = {s.rule: (s.trial, s.step, s.averaged) for s in dgtune.compare(STORED / "sweep").selections}
    assert (selections["accuracy"], selections["ce-mmd"]) == ((0, 10, False), (0, 20, False))
    assert {"cross-entropy", "ce-mmd-released", "worst-domain", "invariance", "oracle"} < selections.keys()
    assert read_files(STORED / "sweep") == files


def test_an_interrupted_format_1_sweep_resumes_extends_and_exports_after_a_move(tmp_path):
    out = shutil.copytree(STORED / "interrupted-sweep", tmp_path / "runs/toy")
    write_toy(tmp_path / "data/toy.npz")
    assert_matches_release(run_in_process(out=out), "finished")
    assert_matches_release(run_in_process(out=out, trials=14), "extended")
    dgtune.export(out, tmp_path / "model")
    np.save(tmp_path / "x.npy", create_toy_arrays()["x"][::10])
    assert (
        "".join(row.label for row in dgtune.predict(tmp_path / "model", tmp_path / "x.npy").rows) == EXPECTED["labels"]
    )


def test_the_original_command_resumes_a_format_1_sweep_with_its_stored_defaults(tmp_path):
    out = shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    sweep = run_in_process(
        dataset=write_toy(tmp_path / "toy.npz"), test_domain="d", trials=3, steps=20, eval_every=10, out=out
    )
    (cell,) = sweep.cells
    assert sweep.manifest.get_data_config(cell).split_method == "random"
    assert sweep.manifest.get_training_config(cell).precision == "float32"
    records = sweep.get_records(cell)
    assert records[2].is_terminal and records[2].hyperparameters.keys() == records[0].hyperparameters.keys()


def test_a_format_1_model_predicts_as_released_and_so_does_a_new_export_of_its_sweep(tmp_path):
    np.save(tmp_path / "x.npy", create_toy_arrays()["x"][:3])
    dgtune.export(STORED / "sweep", tmp_path / "exported")
    for directory in STORED / "model", tmp_path / "exported":
        rows = dgtune.predict(directory, tmp_path / "x.npy").rows
        assert [row.label for row in rows] == ["0", "1", "0"]
        assert [row.confidence for row in rows] == pytest.approx([0.995025, 0.852926, 0.999277], abs=1e-5)


def test_a_format_1_image_model_keeps_its_sixteen_bit_scaling(tmp_path):
    random = np.random.RandomState(0)
    for index in range(60):
        pixels = (random.randint(2000, size=(12, 12)) + 2000 * (index // 2 % 2)).astype(np.uint16)
        if index % 2 == 0:
            Image.fromarray(pixels).save(tmp_path / f"{index}.png")
    rows = dgtune.predict(STORED / "image-model", tmp_path).rows
    actual = {row.path.rpartition("/")[2]: (row.label, pytest.approx(row.confidence, abs=1e-4)) for row in rows}
    assert actual == {name: (label, confidence) for name, label, confidence in EXPECTED["image_model"]}


def write_format_1_tree(root):
    """A tree that a new sweep refuses or reads differently: a domain named `test`, a truncated BMP and a JPEG 2000."""
    generator = np.random.RandomState(0)
    for domain, label, index in product(("east", "north", "test"), range(2), range(15)):
        (directory := root / domain / f"class{label}").mkdir(parents=True, exist_ok=True)
        pixels = (generator.randint(200, size=(16, 16, 3)) + 50 * label).astype(np.uint8)
        Image.fromarray(pixels).save(directory / f"{index}.bmp")
    os.truncate(root / "east/class0/0.bmp", 400)
    Image.fromarray(pixels).save(root / "east/class0/skipped.jp2")


def test_a_format_1_sweep_keeps_the_images_that_it_began_with(tmp_path):
    out = shutil.copytree(STORED / "image-sweep", tmp_path / "sweep")
    write_format_1_tree(tmp_path / "images")
    (released,) = out.rglob("1.jsonl")
    expected = dgtune.load_trials(out)[["trial", "step", "validation_cross_entropy"]].to_numpy()
    released.unlink()
    run_in_process(out=out)
    np.testing.assert_allclose(
        dgtune.load_trials(out)[["trial", "step", "validation_cross_entropy"]], expected, atol=1e-5
    )
    dgtune.export(out, tmp_path / "model")
    assert dgtune.load(tmp_path / "model").classes == ("class0", "class1")
    with pytest.raises(dgtune.InputError, match=r"(?s)has the split 'test'.*0\.bmp"):
        run_in_process(dataset=tmp_path / "images", backbone="mlp", out=tmp_path / "new")


def test_a_format_1_dataset_without_trials_keeps_its_stored_defaults(tmp_path):
    out = shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    manifest = json.loads((out / "sweep.json").read_text())
    manifest["datasets"]["second"] = manifest["datasets"]["toy"] | {"location": "/data/second.npz"}
    manifest["algorithms"]["second"] = manifest["algorithms"]["toy"]
    (out / "sweep.json").write_text(json.dumps(manifest))
    sweep = run_in_process(
        dataset=write_toy(tmp_path / "second.npz"), test_domain="d", trials=1, steps=20, eval_every=10, out=out
    )
    entry = sweep.manifest.datasets["second"]
    assert (entry.split_method, entry.backbones["mlp"].space_profile) == ("random", "domainbed")
