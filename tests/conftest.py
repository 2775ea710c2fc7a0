import os
import sys
from pathlib import Path

import pytest

# Before anything imports Ray or MLflow: by default both call outside addresses.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", MLFLOW_DISABLE_TELEMETRY="true")
for inherited in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "FORCE_COLOR"):
    os.environ.pop(inherited, None)
# Two test files run at once, and threads that spin while they wait would take the other's core.
os.environ["OMP_WAIT_POLICY"] = "passive"
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

pytest.register_assert_rewrite("helpers")


INTEGRATION_TIMEOUT_SECONDS = 600


def pytest_collection_modifyitems(items):
    tests_directory = Path(__file__).parent
    for item in items:
        suite = item.path.relative_to(tests_directory).parts[0]
        if suite != "unit":
            item.add_marker(pytest.mark.timeout(INTEGRATION_TIMEOUT_SECONDS))
        if suite == "gpu":
            item.add_marker(pytest.mark.gpu)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["DGTUNE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    from helpers import ROOT, require_dependency

    directory = ROOT.parent / "shared"
    require_dependency((directory / "reference").is_dir(), "the reference data in ../shared")
    return directory


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    from helpers import write_toy

    return write_toy(tmp_path_factory.mktemp("toy") / "toy.npz")


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """The command line in this process, in an empty directory. For commands that need no Ray."""
    from helpers import CommandResult

    from dgtune.cli.main import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["dgtune", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def isolated_registries(monkeypatch):
    """Undo the test's registrations, so that it can load plug-ins in this process."""
    from dgtune.data.catalog import DATASETS
    from dgtune.models.algorithms import ALGORITHMS
    from dgtune.models.backbones import BACKBONES
    from dgtune.models.discrepancies import DISCREPANCIES
    from dgtune.rules import RULES

    for registry in ALGORITHMS, BACKBONES, DATASETS, DISCREPANCIES, RULES:
        for attribute in "_entries", "_plugin_modules":
            monkeypatch.setattr(registry, attribute, dict(getattr(registry, attribute)))
