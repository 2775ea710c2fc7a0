"""The commands and code of docs/own-data.md, on PACS images saved in many formats."""

import base64
import json
import re
import shlex
import shutil
import sys

import numpy as np
import pytest
from exporting import parse_csv, serve_model
from helpers import ROOT, run_dgtune
from PIL import ExifTags, Image

import dgtune
from dgtune.models.labeled_split import load_dataset, load_labeled_split
from dgtune.store.sweep import open_sweep

PAGE = (ROOT / "docs/own-data.md").read_text()


def write_format_variants(source, target):
    for index, path in enumerate(sorted(source.glob("*/*/*"))[::2]):
        domain, label = path.parts[-3:-1]
        directory = target / domain.replace("_", " é ") / (label.title() if domain == "photo" else label)
        directory.mkdir(parents=True, exist_ok=True)
        image, exif = Image.open(path).convert("RGB"), Image.Exif()
        exif[ExifTags.Base.Orientation] = 6
        match index % 7:
            case 0:
                image.rotate(90).save(directory / f"rotated {index}.JPG", exif=exif)
            case 1:
                image.convert("CMYK").save(directory / f"{index}.jpeg")
            case 2:
                Image.fromarray(np.asarray(image.convert("L"), np.uint16) * 257).save(directory / f"{index}.tif")
            case 3 | 4 | 5:
                image.convert(("L", "P", "RGBA")[index % 7 - 3]).save(directory / f"naïve {index}.PNG")
            case _:
                content = path.read_bytes()[: -200 if path.suffix == ".jpg" else None]
                (directory / f"{index}{path.suffix}").write_bytes(content)
        for system_file in ".DS_Store", "Thumbs.db", f"._{index}.jpg":
            (directory / system_file).write_bytes(b"metadata")


@pytest.fixture(scope="module")
def deployment(shared, tmp_path_factory):
    """Run the page's three commands with a small budget and backbone."""
    directory = tmp_path_factory.mktemp("own-data")
    write_format_variants(shared / "datasets/PACS", directory / "sites")
    shutil.move(directory / "sites/photo", directory / "new-site")
    (directory / "sites/cartoon/dog").rename(directory / "sites/cartoon/Dog")
    block = re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1]
    run, export, predict = (shlex.split(line.partition(" >")[0])[1:] for line in block.splitlines())
    budget = "--backbone", "resnet18.tv_in1k", "--image-size", 160, "--trials", 2, "--steps", 250, "--concurrency", 1
    run_dgtune(*run, *budget, cwd=directory)
    run_dgtune(*export, cwd=directory)
    return directory, run_dgtune(*predict, cwd=directory)


def test_a_new_site_is_labeled_without_warnings(deployment):
    directory, prediction = deployment
    rows = parse_csv(prediction.out)
    accuracy = np.mean([row["label"].lower() == row["path"].split("/")[1].lower() for row in rows])
    assert len(rows) == 70 and accuracy > 0.7 and "Warning" not in prediction.err
    assert dgtune.evaluate(directory / "model", directory / "new-site").overall.accuracy == pytest.approx(accuracy)
    card = (directory / "model/README.md").read_text()
    assert "no test domain" in card and "selected by the rule ce-mmd" in card and "| sketch |" in card


def test_the_frozen_backbone_and_its_head_reproduce_the_validation_metrics(deployment):
    directory, _ = deployment
    sweep = open_sweep(directory / "runs/sites")
    data = sweep.manifest.get_data_config(next(cell for cell in sweep.cells if cell.test_domain is None))
    dataset, split = load_dataset(data), load_labeled_split(data)
    rows = np.concatenate([rows.validation_indices for rows in split.seen.values()])
    validation_set = dgtune.Dataset.from_files(
        dataset.inputs.select_rows(rows).paths,
        np.array(dataset.classes)[dataset.labels[rows]],
        np.array(dataset.domains)[dataset.domain_codes[rows]],
    )
    domains = dgtune.evaluate(directory / "model", validation_set).domains.values()
    recorded = json.loads((directory / "model/model.json").read_text())["selection"]["validation_metrics"]
    for name in "accuracy", "brier":
        assert np.mean([getattr(metrics, name) for metrics in domains]) == pytest.approx(recorded[name], abs=1e-4)


def test_noise_images_give_a_shift_warning(deployment, tmp_path):
    for index, pixels in enumerate(np.random.RandomState(0).randint(256, size=(20, 160, 160, 3), dtype=np.uint8)):
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")
    with pytest.warns(UserWarning, match="distribution shift"):
        dgtune.predict(deployment[0] / "model", tmp_path)


def test_the_python_examples_and_the_mlflow_server_agree_with_predict(deployment, tmp_path, monkeypatch):
    directory, prediction = deployment
    rows = parse_csv(prediction.out)[::5]
    paths = [directory / row["path"] for row in rows]
    expected = [(row["label"], pytest.approx(float(row["confidence"]), abs=2e-4)) for row in rows]
    shutil.copy(paths[0], directory / "scan.jpg")
    monkeypatch.chdir(directory)
    monkeypatch.setattr(sys, "path", list(sys.path))
    # Another test can have imported these from another model directory.
    for module in "run_model", "read_images":
        monkeypatch.delitem(sys.modules, module, raising=False)
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), namespace)
    assert namespace["Model"]().classify_images(paths) == expected
    records = [{"image": base64.b64encode(path.read_bytes()).decode()} for path in paths]
    with serve_model(directory / "model", tmp_path) as post:
        assert [(row["label"], row["confidence"]) for row in post({"dataframe_records": records})] == expected
