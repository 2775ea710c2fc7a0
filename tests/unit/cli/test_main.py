import subprocess
import sys

import pytest
from helpers import write_sweep

import dgtune


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["compare", "SWEEP"], ["status", "SWEEP"]])
def test_reading_commands_import_neither_pytorch_nor_ray(tmp_path, arguments):
    write_sweep(tmp_path / "SWEEP")
    script = (
        "import sys; sys.modules.update(torch=None, ray=None, mlflow=None); from dgtune.cli.main import main; main()"
    )
    process = subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_dir_lists_the_api():
    assert {"run", "compare", "Settings", "Searcher", "load"} < set(dir(dgtune))
