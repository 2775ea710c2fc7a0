from types import SimpleNamespace

import pytest
from exporting import SMALL_SWEEP, TABLE_COLUMNS, create_patient_table, export_weights, write_image_tree
from helpers import create_toy_arrays, write_toy
from in_process import run_in_process


def create_deployment(directory, dataset, **settings):
    run_in_process(dataset=dataset, out=directory / "sweep", **SMALL_SWEEP | settings)
    selection = export_weights(directory / "sweep", directory / "model")
    return SimpleNamespace(dataset=dataset, out=directory / "sweep", model=directory / "model", selection=selection)


@pytest.fixture(scope="session")
def table_deployment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("table-deployment")
    create_patient_table().to_csv(directory / "patients.csv", index=False)
    return create_deployment(directory, directory / "patients.csv", **TABLE_COLUMNS)


@pytest.fixture(scope="session")
def marginal_deployment(tmp_path_factory):
    """An MTL model of feature arrays, with class names that a spreadsheet could evaluate."""
    directory = tmp_path_factory.mktemp("marginal-deployment")
    labels = [["-1", "=1+1", "1"][index] for index in create_toy_arrays()["y"]]
    return create_deployment(directory, write_toy(directory / "toy.npz", y=labels), algorithm="MTL")


@pytest.fixture(scope="session")
def image_deployment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("image-deployment")
    return create_deployment(directory, write_image_tree(directory / "sites"), backbone="mlp", image_size=8)
