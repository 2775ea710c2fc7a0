"""dgtune's MMD, objective, searcher and scheduler around a training loop of your own."""

import tempfile
from typing import Any

import torch
from ray import tune
from torch import nn
from torch.nn.functional import cross_entropy

import dgtune
from dgtune.models.hyperparameters import choice, log_uniform

STEPS, EVAL_EVERY = 320, 20


def sample(shift: float, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    labels = torch.randint(2, (count,))
    return torch.randn(count, 4) + labels[:, None] + shift, labels


def train(config: dict[str, Any]) -> None:
    torch.manual_seed(0)
    shifts = (0.0, 0.5)
    validation = [sample(shift, 200) for shift in shifts]
    featurizer, classifier = nn.Sequential(nn.Linear(4, config["width"]), nn.ReLU()), nn.Linear(config["width"], 2)
    optimizer = torch.optim.Adam([*featurizer.parameters(), *classifier.parameters()], config["lr"])
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        for inputs, labels in (sample(shift, 32) for shift in shifts):
            cross_entropy(classifier(featurizer(inputs)), labels).backward()
        optimizer.step()
        if step % EVAL_EVERY == 0:
            with torch.no_grad():
                losses = [cross_entropy(classifier(featurizer(inputs)), labels) for inputs, labels in validation]
                risk = torch.stack(losses).mean().item()
                mmd = dgtune.mmd([featurizer(inputs) for inputs, _ in validation]).item()
            tune.report({"step": step, "cross_entropy": risk, "mmd": mmd, "loss": dgtune.objective(risk, mmd)})


if __name__ == "__main__":
    space = {"lr": log_uniform(1e-5, 1e-1, default=1e-2), "width": choice(8, 32, 128, default=32)}
    searcher = dgtune.Searcher(space, STEPS)
    config = tune.TuneConfig(
        search_alg=searcher,
        scheduler=dgtune.Scheduler(STEPS, EVAL_EVERY),
        num_samples=8,
        max_concurrent_trials=2,
        reuse_actors=True,
    )
    # ray_session starts a Ray that stays on loopback, or joins the one at RAY_ADDRESS.
    with dgtune.ray_session(), tempfile.TemporaryDirectory() as folder:
        results = tune.Tuner(train, tune_config=config, run_config=tune.RunConfig(storage_path=folder, verbose=0)).fit()
        reports = {result.metrics["trial_id"]: result.metrics for result in results}
    trial_id, step = searcher.best()
    print(f"Selected step {step} of {reports[trial_id]['config']}")
    print(f"Pruned {sum(report['step'] < STEPS for report in reports.values())} of {len(reports)} trials")
