"""What pruning saves, and whether TPE beats random search at equal training cost."""

from itertools import accumulate

import numpy as np
from measuring import BenchmarkConfig, format_mean_and_interval, print_row, time_command, write_sweep_file

from dgtune.rules import CeMmd, ObjectiveConfig
from dgtune.store.keys import Cell
from dgtune.store.sweep import Sweep, open_sweep

SEARCHES = {"unpruned": ("random", False), "random": ("random", True), "tpe": ("tpe", True)}
# Twenty cells of twenty trials, with the usual rungs on a shortened budget.
SETTINGS = {
    "dataset": "PACS",
    "backbone": "resnet18.tv_in1k",
    "freeze": True,
    "algorithm": ["ERM", "GroupDRO", "Mixup", "CORAL", "MTL"],
    "seed": 4,
    "steps": 240,
    "eval_every": 15,
    "average": False,
    "hyperparameters": {"batch_size": 32},
}


def benchmark_search(config: BenchmarkConfig) -> None:
    sweeps = {}
    for name, (method, prune) in SEARCHES.items():
        out = config.temporary_directory / name
        time_command("run", write_sweep_file(out, data_dir=config.data_dir, search=method, prune=prune, **SETTINGS))
        sweeps[name] = open_sweep(out)
    cells = sweeps["unpruned"].cells
    steps = {
        name: np.array([_get_cumulative_steps(sweep, cell)[-1] for cell in cells]) for name, sweep in sweeps.items()
    }

    def format_difference(name: str, other: str, budgets: np.ndarray) -> str:
        loss, accuracy = (
            _get_selected_metrics(sweeps[name], cells, budgets) - _get_selected_metrics(sweeps[other], cells, budgets)
        ).T
        return f"L {format_mean_and_interval(loss, 4)}, test accuracy {format_mean_and_interval(100 * accuracy)} points"

    for name in ("random", "tpe"):
        cost = f"{steps[name].sum() / steps['unpruned'].sum():.0%} of the steps"
        print_row(
            f"Pruned {name} search against unpruned",
            f"{cost}; {format_difference(name, 'unpruned', steps['unpruned'])}",
        )
    print_row(
        "TPE against random, at equal steps",
        format_difference("tpe", "random", np.minimum(steps["tpe"], steps["random"])),
    )


def _get_cumulative_steps(sweep: Sweep, cell: Cell) -> list[int]:
    return list(accumulate(record.step for record in sweep.get_records(cell).values()))


def _get_selected_metrics(sweep: Sweep, cells: list[Cell], budgets: np.ndarray) -> np.ndarray:
    """For each cell, L and test accuracy of the selection among its first trials that fit in its budget of steps."""
    results = []
    for cell, budget in zip(cells, budgets, strict=True):
        trial_count = sum(spent <= budget for spent in _get_cumulative_steps(sweep, cell))
        best = CeMmd(ObjectiveConfig()).select(sweep.get_curves(cell)[:trial_count])
        results.append((best.score, sweep.get_records(cell)[best.trial].get_evaluation(best).test.accuracy))
    return np.array(results)
