import json
import subprocess
import sys

import pytest
from helpers import write_sweep


def test_metric_flag_changes_the_summaries_but_not_the_winners(command, tmp_path):
    write_sweep(tmp_path / "sweep", ("ERM", "IRM"))
    default, result = (
        json.loads(command("compare", "sweep", "--format", "json", *flags).out)
        for flags in ([], ["--metric", "macro-f1"])
    )
    assert result["summary"][0]["mean"] == result["selections"][0]["test_metrics"]["macro_f1"]
    assert [winner["test_metrics"] for winner in result["best"]] == [
        winner["test_metrics"] for winner in default["best"]
    ]
    assert "unseen (seen) macro F1" in command("compare", "sweep", "--metric", "macro_f1").out


def test_terminal_output_starts_with_the_best_model_and_lists_selections_on_request(command, tmp_path):
    write_sweep(tmp_path / "sweep")
    out = command("compare", "sweep").out
    assert out.startswith("Best model for toy") and out.count("Selections in") == 3 and "±" not in out
    assert "Selections in" not in command("compare", "sweep", "--no-picks").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "There is no sweep"),
        ("sweep --rule acuracy", "'accuracy'?"),
        ("sweep --alpha 2", "from 0 to 1"),
        ("sweep --metric auc", "'auroc'?"),
    ],
)
def test_bad_input_exits_with_status_2(command, tmp_path, arguments, message):
    write_sweep(tmp_path / "sweep")
    status, _, err = command("compare", *arguments.split())
    assert status == 2 and message in err


def test_sweep_without_checkpoints_exits_with_status_1(command, tmp_path):
    write_sweep(tmp_path / "sweep", steps=0)
    status, out, _ = command("compare", "sweep")
    assert status == 1 and "no trial has reached a checkpoint" in out


def test_compare_imports_no_heavy_library(tmp_path):
    arguments = [sys.executable, "-X", "importtime", "-m", "dgtune", "compare", write_sweep(tmp_path)]
    import_log = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert "numpy" in modules and not modules & {"torch", "ray", "pandas", "sklearn", "mlflow", "optuna"}
