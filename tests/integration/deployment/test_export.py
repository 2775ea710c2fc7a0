import json
import shutil
import subprocess

import numpy as np
import pytest
import torch
from exporting import (
    TABLE_COLUMNS,
    create_patient_table,
    get_recorded_validation,
    parse_csv,
    restore_checkpoint,
    run_without_dgtune,
    serve_model,
    write_image_tree,
)
from helpers import create_toy_arrays, write_sweep, write_toy
from in_process import run_in_process
from torch.nn.functional import cross_entropy

import dgtune
from dgtune.deployment.inference import InferenceEngine
from dgtune.models.algorithms import ALGORITHMS
from dgtune.models.labeled_split import load_labeled_split

BACKBONE_PLUGIN = """
from torch import nn

import dgtune


@dgtune.register_backbone("tiny-convolution", image_size=8, mean=[0.5], std=[0.25], pretrained=True)
def create_backbone(input_shape):
    return nn.Sequential(nn.Conv2d(input_shape[0], 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
"""


@pytest.fixture(scope="module")
def table_export(tmp_path_factory):
    directory = tmp_path_factory.mktemp("table-export")
    create_patient_table().to_csv(directory / "patients.csv", index=False)
    settings = {"algorithm": ["ERM", "CORAL"], "test_domain": ["none", "all"], "trials": 1, "steps": 20}
    run_in_process(dataset=directory / "patients.csv", out=directory / "sweep", **settings, **TABLE_COLUMNS)
    return directory, dgtune.export(directory / "sweep", directory / "model", register="patients")


@pytest.fixture(scope="module")
def plugin_sweep(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plugin-sweep")
    (plugin := directory / "plugin.py").write_text(BACKBONE_PLUGIN)
    settings = {"backbone": "tiny-convolution", "plugin": str(plugin), "test_domain": "none", "prune": False}
    settings |= {"trials": 3, "steps": 20, "eval_every": 10, "hyperparameters": {"lr": 0.01, "batch_size": 8}}
    run_in_process(dataset=write_image_tree(directory / "sites"), out=directory / "sweep", **settings)
    return directory


def test_every_algorithm_reproduces_its_validation_loss(tmp_path):
    settings = {"algorithm": "all", "test_domain": "none", "trials": 1, "steps": 4, "eval_every": 2}
    sweep = run_in_process(dataset=write_toy(tmp_path / "toy.npz"), out=tmp_path / "sweep", **settings)
    assert [cell.algorithm for cell in sweep.cells] == list(ALGORITHMS.built_in)
    features, split = create_toy_arrays()["x"], load_labeled_split(sweep.manifest.get_data_config(sweep.cells[0]))
    for cell in sweep.cells:
        selection, restored = restore_checkpoint(tmp_path / "sweep", cells=[cell])
        engine, losses = InferenceEngine(restored.model), []
        for domain, rows in split.seen.items():
            logits = engine.classify_domain(domain, features[rows.validation_indices]).logits
            raw_logits = logits / restored.model.config.inverse_temperature
            losses.append(float(cross_entropy(raw_logits, torch.tensor(split.labels[rows.validation_indices]))))
        assert not restored.is_replayed
        assert np.mean(losses) == pytest.approx(selection.cross_entropy, abs=1e-5), cell.algorithm


def test_the_default_export_is_the_recommended_model_and_its_card_has_the_estimate(table_export):
    directory, result = table_export
    (recommendation,) = dgtune.compare(directory / "sweep").recommendations
    assert result.selection == recommendation.selection and result.selection.test_domain is None
    assert (result.replayed, result.caveats) == (False, [])
    card = (directory / "model/README.md").read_text()
    performance = card.partition("## Expected performance on a new site")[2].partition("## Limits")[0]
    assert f"| selected model | {100 * recommendation.estimate.test_metrics.accuracy:.1f} |" in performance
    assert all(text in performance for text in ("| majority", "| linear", "95% interval", "| north | 80 |"))
    assert "Categorical columns: 'smoker'" in card and "2 combinations of algorithm and backbone" in card
    assert str(directory) not in card + (directory / "model/model.json").read_text()
    metadata = json.loads((directory / "model/model.json").read_text())
    recorded = get_recorded_validation(directory / "sweep", result.selection)
    assert (metadata["format"], metadata["inverse_temperature"]) == (2, recorded.inverse_temperature)


def test_run_model_reads_a_table_without_dgtune(table_export, tmp_path):
    directory, _ = table_export
    expected = dgtune.predict(directory / "model", directory / "patients.csv").rows
    actual = run_without_dgtune(directory / "model", [directory / "patients.csv"], tmp_path)
    assert actual == [(path, label, pytest.approx(confidence, abs=1e-4)) for path, label, confidence in expected]


def test_the_mlflow_server_takes_the_raw_table(table_export, tmp_path):
    directory, _ = table_export
    frame = create_patient_table(30, seed=1).astype({"Blood Pressure": int})
    frame.loc[0, ["glucose", "smoker"]] = None
    rows = dgtune.predict(directory / "model", frame).rows
    expected = [{"label": row.label, "confidence": pytest.approx(row.confidence, abs=1e-5)} for row in rows]
    records = json.loads(frame.to_json(orient="records"))
    with serve_model(directory / "model", tmp_path) as post:
        assert post({"dataframe_records": records}) == expected
        assert post({"dataframe_records": records[:1]}) == expected[:1]
        assert post({"dataframe_split": json.loads(frame.to_json(orient="split", index=False))}) == expected
        assert post(frame.to_csv(index=False, na_rep="?")) == expected
        with pytest.raises(ValueError, match="smoker"):
            post(frame.drop(columns="smoker").to_csv(index=False))


def test_the_registered_model_loads_from_the_sweeps_store(table_export):
    import mlflow

    directory, result = table_export
    assert result.model_uri == "models:/patients/1"
    mlflow.set_tracking_uri(result.tracking_uri)
    try:
        model = mlflow.pyfunc.load_model(result.model_uri)
    finally:
        mlflow.set_tracking_uri(None)
    frame = create_patient_table(30, seed=1)
    assert list(model.predict(frame)["label"]) == list(dgtune.load(directory / "model").predict(frame))


def test_with_only_held_out_cells_the_choice_and_a_useless_model_are_reported(command, tmp_path):
    # The features are constant, so no model can beat the majority class.
    dataset = write_toy(tmp_path / "toy.npz", x=np.ones((600, 2)), y=np.arange(600) % 5 == 0)
    run_in_process(dataset=dataset, out=tmp_path / "sweep", test_domain=["b", "c"], seed=[0, 1], trials=1, steps=20)
    status, out, err = command("export", "sweep", "--to", "model")
    assert status == 0 and "test b, seed 0" in out
    for text in err, (tmp_path / "model/README.md").read_text():
        assert "does not beat the majority class" in text and "--test-domain none" in text and "2 test domains" in text


def test_invalid_options_are_refused_before_anything_is_written(command, tmp_path):
    write_sweep(tmp_path / "sweep", backbones=("mlp", "cnn"))
    for options, message in (
        (["--backbone", "cnm"], "Did you mean 'cnn'?"),
        (["--test-domain", "none"], "No cell"),
        (["--seed", "3"], "No cell"),
        (["--rule", "acuracy"], "Did you mean 'accuracy'?"),
    ):
        status, _, err = command("export", "sweep", "--to", "model", *options)
        assert status == 2 and message in err
    assert [path.name for path in tmp_path.iterdir()] == ["sweep"]
    assert "not an empty directory" in command("export", "sweep", "--to", "sweep").err


def test_a_registered_backbone_runs_through_predict_and_run_model(plugin_sweep, command, tmp_path):
    plugin_option, images = ("--plugin", plugin_sweep / "plugin.py"), sorted((plugin_sweep / "sites/a").glob("*/*"))
    status, out, _ = command("export", plugin_sweep / "sweep", "--to", "model", *plugin_option)
    assert status == 0 and "default-export" in out
    rows = parse_csv(command("predict", "model", *images, *plugin_option).out)
    assert [row["label"] for row in rows] == [image.parent.name for image in images]
    expected = [(row["path"], row["label"], pytest.approx(float(row["confidence"]), abs=2e-4)) for row in rows]
    assert run_without_dgtune(tmp_path / "model", images, tmp_path) == expected
    # A new process, in which the backbone is not registered.
    process = subprocess.run(["dgtune", "predict", "model", images[0]], capture_output=True, text=True)
    assert process.returncode == 2 and "--plugin" in process.stderr


@pytest.mark.parametrize("pattern", ["soup.*", "*"], ids=["from ingredients", "from trials"])
def test_a_soup_that_was_not_retained_is_replayed_exactly(plugin_sweep, tmp_path, pattern):
    out = shutil.copytree(plugin_sweep / "sweep", tmp_path / "sweep")
    for path in (out / "weights").rglob(f"{pattern}.safetensors"):
        path.unlink()
    (selection, expected), (_, actual) = (restore_checkpoint(path, "soup") for path in (plugin_sweep / "sweep", out))
    assert (selection.variant, expected.is_replayed, actual.is_replayed, actual.warnings) == ("soup", False, True, [])
    torch.testing.assert_close(actual.model.module.state_dict(), expected.model.module.state_dict(), atol=0, rtol=0)


def test_an_edited_backbone_plugin_is_refused(plugin_sweep, tmp_path):
    (tmp_path / "plugin.py").write_text(BACKBONE_PLUGIN.replace("nn.ReLU()", "nn.Tanh()"))
    with pytest.raises(dgtune.InputError, match="--plugin file, unchanged"):
        dgtune.export(plugin_sweep / "sweep", tmp_path / "model", plugins=[tmp_path / "plugin.py"])
