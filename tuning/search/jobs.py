"""The controller's instructions to a worker."""

from dataclasses import dataclass

from dgtune.models.config import TrialSpec
from dgtune.store.keys import TrialFiles, TrialKey


@dataclass(frozen=True)
class Ingredient:
    """A checkpoint for a soup. `spec` trains it again if its weights are missing or damaged."""

    spec: TrialSpec
    step: int
    weights_file: str
    weights_checksum: str | None


@dataclass(frozen=True)
class Job:
    """Train from `recorded_step` to `last_step` or, if there are `ingredients`, evaluate their soup."""

    key: TrialKey
    spec: TrialSpec
    files: TrialFiles
    recorded_step: int
    last_step: int
    # Above 0 after the trial ran out of GPU memory.
    min_gpu_share: float = 0.0
    ingredients: tuple[Ingredient, ...] = ()

    def __repr__(self) -> str:
        # Tune puts this in trial names and tags.
        return self.files.path

    def __deepcopy__(self, memo: object) -> Job:
        return self
