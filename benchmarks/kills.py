"""Kill the driver twenty times at random moments in one sweep, and check that nothing is lost. Too slow for CI."""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import time_command, write_sweep_file

import dgtune
from dgtune.store.sweep import open_sweep

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from helpers import assert_mlflow_matches_records, read_results

KILL_COUNT = 20
SETTINGS = {
    "algorithm": ["Mixup", "IRM"],
    "trials": 20,
    "steps": 1200,
    "eval_every": 100,
    "search": "random",
    "prune": False,
}


def read_checkpoints(out: Path) -> set[object]:
    records = open_sweep(out).get_all_records() if (out / "sweep.json").exists() else []
    return {(record.key, item.step, item.time) for record in records for item in record.events}


with tempfile.TemporaryDirectory() as temporary_directory:
    uninterrupted, killed, delays = (
        Path(temporary_directory) / "calm",
        Path(temporary_directory) / "killed",
        random.Random(0),
    )
    recorded: set[object] = set()
    for kill in range(1, KILL_COUNT + 1):
        driver = subprocess.Popen(["dgtune", "run", write_sweep_file(killed, **SETTINGS)], stderr=subprocess.DEVNULL)
        # One kill in four comes during start-up, and the others once the sweep has moved on.
        while kill % 4 and read_checkpoints(killed) == recorded and driver.poll() is None:
            time.sleep(0.1)
        time.sleep(delays.uniform(0, 2 if kill % 4 else 8))
        assert driver.poll() is None, "the sweep ended before it could be killed"
        os.kill(driver.pid, signal.SIGKILL)
        driver.wait()
        assert read_checkpoints(killed) >= recorded
        recorded = read_checkpoints(killed)
        print(f"Kill {kill}: {len(recorded)} checkpoints on record", flush=True)
    for out in (killed, uninterrupted):
        time_command("run", write_sweep_file(out, **SETTINGS))
    assert read_checkpoints(killed) >= recorded and read_results(killed) == read_results(uninterrupted)
    assert dgtune.compare(killed).selections == dgtune.compare(uninterrupted).selections
    assert_mlflow_matches_records(killed)
    print("No checkpoint was lost, the records equal an undisturbed sweep's, and MLflow matches them.")
