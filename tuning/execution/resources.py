"""A trial's resource request, and how many trials fit on a set of nodes. This module does not import Ray."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from dgtune.models.config import TrainingConfig
from dgtune.search.executor import ResourceOptions

NodeResources = Mapping[str, float]


@dataclass(frozen=True)
class ResourceRequest:
    cpus: float
    gpus: float

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU" + (f" and {self.gpus:g} GPU" if self.gpus else "")

    def count_slots(self, nodes: Iterable[NodeResources]) -> int:
        """The number of such trials that `nodes` can run at once."""
        return sum(map(self._count_node_slots, nodes))

    def _count_node_slots(self, node: NodeResources) -> int:
        cpu_slots = _floor(node.get("CPU", 0) / self.cpus)
        # A fractional request cannot span two GPUs.
        return min(cpu_slots, int(node.get("GPU", 0)) * _floor(1 / self.gpus)) if self.gpus else cpu_slots


def choose_request(
    options: ResourceOptions, training: TrainingConfig, nodes: Collection[NodeResources]
) -> ResourceRequest:
    """`options`, completed with the defaults for the model. No node in `nodes` has to fit the result."""
    gpus = options.gpus_per_trial
    if gpus is None:
        has_gpu = any(node.get("GPU") and node.get("CPU") for node in nodes)
        gpus = _get_default_gpu_share(training) if has_gpu else 0.0
    max_cpus = max((node.get("CPU", 0) for node in nodes if node.get("GPU") or not gpus), default=0)
    return ResourceRequest(options.cpus_per_trial or min(training.threads, max_cpus) or training.threads, gpus)


def has_capacity(requests: Iterable[ResourceRequest], nodes: Collection[NodeResources], can_scale: bool) -> bool:
    """Whether another trial should be submitted while those with `requests` are pending or running.

    With `can_scale`, half as many trials again as fit are submitted, so that an autoscaler sees demand.
    """
    load = 0.0
    for request, count in Counter(requests).items():
        slots = request.count_slots(nodes)
        load += count / max(1, slots + (max(1, slots // 2) if can_scale else 0))
    return _floor(load) < 1


def describe_nodes(nodes: Iterable[NodeResources]) -> str:
    return "; ".join(sorted({str(ResourceRequest(node.get("CPU", 0), node.get("GPU", 0))) for node in nodes}))


def _get_default_gpu_share(training: TrainingConfig) -> float:
    return 1.0 if training.fine_tunes else 0.25 if training.backbone == "cnn" else 0.125


def _floor(ratio: float) -> int:
    return math.floor(ratio + 1e-9)
