import json
import shutil

import numpy as np
import pytest
from exporting import create_patient_table, parse_csv
from helpers import create_toy_arrays
from PIL import Image

import dgtune
from dgtune.deployment.standalone import Preprocessor

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_table_columns_are_matched_by_name_in_any_file_format(table_deployment, tmp_path):
    frame, model = create_patient_table(40, seed=1), dgtune.load(table_deployment.model)
    expected = model.predict_proba(frame)
    variant = frame[["glucose", "smoker", "age", "Blood Pressure"]].rename(columns=str.upper).assign(note="x")
    variant.to_csv(tmp_path / "german.csv", sep=";", decimal=",", na_rep="?", index=False)
    variant.to_parquet(tmp_path / "table.parquet")
    for name in "german.csv", "table.parquet":
        np.testing.assert_allclose(model.predict_proba(tmp_path / name), expected)
    assert model.classes == ("no", "yes")
    assert np.mean(model.predict(frame) == frame["disease"]) > 0.7


def test_probabilities_are_written_for_each_class(table_deployment, command):
    status, out, err = command("predict", table_deployment.model, table_deployment.dataset, "--probabilities")
    rows = parse_csv(out)
    assert (status, err, len(rows)) == (0, "", 300)
    assert list(rows[0]) == ["path", "label", "confidence", "probability_no", "probability_yes"]
    assert rows[7]["path"] == f"{table_deployment.dataset}[7]"
    for row in rows:
        assert float(row["probability_no"]) + float(row["probability_yes"]) == pytest.approx(1, abs=2e-6)
        assert float(row[f"probability_{row['label']}"]) == pytest.approx(float(row["confidence"]), abs=1e-4)


def test_a_missing_column_is_named(table_deployment, command, tmp_path):
    create_patient_table().drop(columns="smoker").to_csv(tmp_path / "new.csv", index=False)
    status, out, err = command("predict", table_deployment.model, "new.csv")
    assert (status, out) == (2, "") and "no column named 'smoker'" in err


def test_unknown_values_and_other_units_give_warnings(table_deployment, command, tmp_path):
    frame = create_patient_table(40, seed=1)
    frame.assign(smoker="weekly").to_csv(tmp_path / "category.csv", index=False)
    frame.assign(glucose=18 * frame["glucose"], age=12 * frame["age"]).to_csv(tmp_path / "units.csv", index=False)
    status, out, err = command("predict", table_deployment.model, "category.csv", "units.csv")
    assert status == 0 and len(parse_csv(out)) == 80
    assert "category.csv: Column 'smoker'" in err and "units.csv: distribution shift" in err
    with pytest.warns(UserWarning, match="distribution shift"):
        dgtune.load(table_deployment.model).predict(tmp_path / "units.csv")


def test_each_argument_of_a_marginal_model_is_a_separate_domain(marginal_deployment, tmp_path):
    features, model = create_toy_arrays()["x"], dgtune.load(marginal_deployment.model)
    np.save(tmp_path / "first.npy", features[:100])
    np.savez(tmp_path / "second.npz", X=features[-100:])
    separate = np.concatenate([model.predict_proba(features[:100]), model.predict_proba(features[-100:])])
    np.testing.assert_array_equal(model.predict_proba([tmp_path / "first.npy", tmp_path / "second.npz"]), separate)
    assert not np.allclose(model.predict_proba(np.concatenate([features[:100], features[-100:]])), separate)
    with pytest.warns(UserWarning, match="fewer than 10 examples"):
        model.predict(features[:3])


def test_a_negative_label_is_a_number_and_a_formula_is_text(marginal_deployment, command):
    rows = parse_csv(command("predict", marginal_deployment.model, marginal_deployment.dataset).out)
    assert {row["label"] for row in rows} == {"-1", "1", "'=1+1"}


@pytest.mark.parametrize(
    "values, message",
    [(np.zeros((2, 7)), r"shape \(count, 8\)"), (np.full((2, 8), 1e300), "infinite"), (np.full((2, 8), "a"), "<U1")],
)
def test_an_invalid_array_is_refused(marginal_deployment, values, message):
    with pytest.raises(dgtune.InputError, match=message):
        dgtune.load(marginal_deployment.model).predict(values)


def test_sixteen_bit_pixel_arrays_are_refused():
    preprocessor = Preprocessor({"input_shape": [1, 8, 8], "reads_image_files": False})
    with pytest.raises(ValueError, match=r"is uint16 .* takes an array of uint8 images"):
        preprocessor.batch_array(np.zeros((2, 8, 8, 1), np.uint16))


def test_an_input_of_another_kind_is_refused(table_deployment, image_deployment, marginal_deployment):
    for deployment, inputs, message in (
        (table_deployment, marginal_deployment.dataset, "takes a table"),
        (table_deployment, np.zeros((2, 6)), "takes a table"),
        (marginal_deployment, image_deployment.dataset, "takes an array"),
        (image_deployment, table_deployment.dataset, "no column named 'path'"),
    ):
        with pytest.raises(dgtune.InputError, match=message):
            dgtune.predict(deployment.model, inputs)


def test_directories_files_and_manifests_give_the_same_rows(image_deployment, tmp_path):
    directory = image_deployment.dataset / "a"
    expected = dgtune.predict(image_deployment.model, directory).rows
    assert [row.label for row in expected] == ["dark"] * 12 + ["light"] * 12
    paths = [row.path for row in expected]
    assert dgtune.predict(image_deployment.model, paths).rows == expected
    (tmp_path / "manifest.csv").write_text("\n".join(["file", *paths]))
    assert dgtune.predict(image_deployment.model, tmp_path / "manifest.csv", path_column="file").rows == expected


def test_unsupported_and_unreadable_files_are_named(image_deployment, command, tmp_path):
    site = shutil.copytree(image_deployment.dataset / "a", tmp_path / "site")
    for name in "scan-1.dcm", "scan-2.dcm", "notes.txt":
        (site / name).write_text("content")
    status, out, err = command("predict", image_deployment.model, "site")
    assert (status, len(parse_csv(out))) == (0, 24) and "2 .dcm" in err and "scan-2.dcm" in err
    (site / "dark/00.png").write_text("content")
    status, out, err = command(
        "predict", image_deployment.model, "site/dark/00.png", "site/dark/01.png", "site/notes.txt"
    )
    assert status == 1 and "00.png: not an image" in err and "notes.txt: not an image" in err
    assert [(row["path"], row["label"]) for row in parse_csv(out)] == [("site/dark/01.png", "dark")]
    with pytest.raises(dgtune.InputError, match=r"00\.png"):
        dgtune.load(image_deployment.model).predict(site)


def test_foreign_images_give_a_shift_warning(image_deployment, command, tmp_path):
    for index in range(20):
        Image.new("RGB", (8, 8), (255 - index, 0, 0)).save(tmp_path / f"{index}.png")
    status, _, err = command("predict", image_deployment.model, *tmp_path.glob("*.png"))
    assert status == 0 and err.count("distribution shift") == 1


@pytest.mark.parametrize("name", ["model.safetensors", "feature_summary.safetensors"])
def test_a_damaged_model_file_is_refused(table_deployment, tmp_path, name):
    path = shutil.copytree(table_deployment.model, tmp_path / "model") / name
    path.write_bytes(path.read_bytes()[:-16] + bytes(16))
    with pytest.raises(dgtune.InputError, match=f"{name} is damaged"):
        dgtune.load(tmp_path / "model")


def test_another_directory_and_a_newer_format_are_refused(tmp_path):
    with pytest.raises(dgtune.InputError, match="not an exported model"):
        dgtune.load(tmp_path)
    (tmp_path / "model.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(dgtune.InputError, match="format 3"):
        dgtune.load(tmp_path)
