import os

import pytest
from helpers import write_sweep

from dgtune.store.sweep import open_sweep
from dgtune.tracking.address import TrackingAddress, get_tracking_address


@pytest.fixture
def sweep(tmp_path):
    return open_sweep(write_sweep(tmp_path / "sweep", test_domains=["a"], trials=1))


@pytest.mark.parametrize("uri", ["https://host", "databricks", "azureml://host/path", "postgresql://host/mlflow"])
def test_remote_uri_has_no_local_artifact_directory(sweep, monkeypatch, uri):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert get_tracking_address(sweep) == TrackingAddress(uri, None, None)


def test_only_the_sweeps_own_database_is_embedded(sweep, monkeypatch, tmp_path):
    default_address = get_tracking_address(sweep)
    assert default_address.embedded_database == tmp_path / "sweep/mlflow.db"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///sweep/mlflow.db")
    assert get_tracking_address(sweep) == default_address
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///team.db")
    address = get_tracking_address(sweep)
    assert (address.embedded_database, address.artifact_directory) == (None, tmp_path / "mlflow-artifacts")


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("http://127.0.0.1:5000", "intranet,127.0.0.1"),
        ("http://user:secret@localhost", "intranet,localhost"),
        ("http://[::1]:5000", "intranet,::1"),
        ("https://tracking.invalid", ""),
    ],
)
def test_only_a_loopback_server_is_exempted_from_the_proxy(monkeypatch, uri, expected):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("NO_PROXY", "intranet")
    for _ in range(2):
        TrackingAddress(uri).exempt_from_proxy()
    assert os.environ["no_proxy"] == expected
