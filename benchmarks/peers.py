"""Timing DomainBed, or the paper's fork of it, from a checkout that you have set up elsewhere."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import TrialCost

# Today's DomainBed has other defaults than the paper had.
PAPER_SETTINGS = {"resnet50_augmix": False, "freeze_bn": True}


def measure_trial_cost(checkout: Path, data_dir: Path, dataset: str, steps: int) -> TrialCost:
    """From a short ERM run of the peer's own script, which has a checkpoint at its first and last step."""
    with tempfile.TemporaryDirectory() as out:
        options = {"data_dir": data_dir, "dataset": dataset, "algorithm": "ERM", "test_envs": 2, "output_dir": out}
        options |= {"steps": steps + 1, "checkpoint_freq": steps, "hparams": json.dumps(PAPER_SETTINGS)}
        script = [sys.executable, "-m", "domainbed.scripts.train", "--skip_model_save"]
        results, checkpoint_times, start_time = Path(out) / "results.jsonl", list[float](), time.perf_counter()
        with (Path(out) / "log").open("w+") as log:
            flags = [f"--{name}={value}" for name, value in options.items()]
            peer = subprocess.Popen([*script, *flags], cwd=checkout, stdout=log, stderr=log)
            while len(checkpoint_times) < 2:
                has_exited = peer.poll() is not None
                if results.exists() and results.read_text().count("\n") > len(checkpoint_times):
                    checkpoint_times.append(time.perf_counter() - start_time)
                elif has_exited:
                    raise SystemExit((Path(out) / "log").read_text())
                time.sleep(0.05)
            peer.wait()
        first, last = (json.loads(line)["step_time"] for line in results.read_text().splitlines())
    checkpoint = checkpoint_times[1] - checkpoint_times[0] - steps * last
    return TrialCost(max(0.0, checkpoint_times[0] - checkpoint - first), last, checkpoint)


_STEP_TIMER = """
import json, sys, torch
from domainbed import algorithms, hparams_registry
from measuring import measure_median_seconds
device = "cuda" if torch.cuda.is_available() else "cpu"
batches = [(torch.rand(64, 2, 28, 28, device=device), torch.randint(2, (64,), device=device)) for _ in range(2)]
seconds = {}
for name in sys.argv[1:]:
    values = hparams_registry.default_hparams(name, "ColoredMNIST")
    algorithm = algorithms.get_algorithm_class(name)((2, 28, 28), 2, 2, values).to(device)
    seconds[name] = measure_median_seconds(lambda _: [algorithm.update(batches) for _ in range(2)], range(3)) / 2
print(json.dumps(seconds))
"""


def measure_step_seconds(checkout: Path, names: list[str]) -> dict[str, float]:
    """Each algorithm's update of the digit CNN, with no data loading. Timed in pairs, since DANN's steps alternate."""
    script = f"import sys; sys.path.append({str(Path(__file__).parent)!r}){_STEP_TIMER}"
    output = subprocess.check_output([sys.executable, "-c", script, *names], cwd=checkout, text=True)
    return json.loads(output.splitlines()[-1])
