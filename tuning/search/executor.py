"""The interface through which the search runs work on devices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from dgtune.models.config import DataConfig, TrainingConfig

if TYPE_CHECKING:
    import torch

    from dgtune.search.controller import SweepController

TrialInputs = tuple[DataConfig, TrainingConfig]


@dataclass(frozen=True)
class ResourceOptions:
    """The user's settings. None selects a default that suits the model and the cluster."""

    cpus_per_trial: float | None = None
    gpus_per_trial: float | None = None
    concurrency: int | None = None


class Executor(Protocol):
    """The runner calls these methods in the order in which they are defined, and `close` in any case."""

    def start(self, training_configs: Sequence[TrainingConfig]) -> None:
        """Obtain a device for each configuration, waiting for nodes if necessary."""

    def supports_bfloat16(self) -> bool:
        """Whether every device that would run trials has native bfloat16."""

    def call[T](self, function: Callable[[torch.device], T]) -> T:
        """Call a picklable function once, on a device that would run trials, with the plug-ins loaded."""

    def prepare(self, inputs: Sequence[TrialInputs]) -> None:
        """Verify and cache the trials' inputs on every node."""

    def call_concurrently[T](self, functions: Sequence[Callable[[torch.device], T]], title: str) -> list[T]:
        """Like `call` for each function, with as many at once as one node runs trials. `title` labels the progress."""

    def describe_resources(self) -> str:
        """The resources of one trial, such as "2 CPU and 1 GPU"."""

    def run_trials(self, controller: SweepController) -> None:
        """Run the controller's jobs until it is finished or a stop is requested."""

    def close(self) -> None: ...
