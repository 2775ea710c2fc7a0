"""The identifiers of cells and trials, and the names of a trial's files."""

from dataclasses import dataclass

from dgtune.models.results import Variant

# A cell's soup is stored as a trial with this number.
SOUP_NUMBER = -1


@dataclass(frozen=True)
class Cell:
    dataset: str
    algorithm: str
    # A domain, a fold of domains, or None if every domain is seen.
    test_domain: str | None
    seed: int
    backbone: str

    def __str__(self) -> str:
        return self.describe(with_backbone=False)

    def describe(self, with_backbone: bool) -> str:
        test = "no test domain" if self.test_domain is None else f"test {self.test_domain}"
        backbone = f" on {self.backbone}" if with_backbone else ""
        return f"{self.dataset} {self.algorithm}{backbone}, {test}, seed {self.seed}"

    @property
    def split_key(self) -> tuple[str, str | None, int]:
        """Equal for cells that share their training, validation and test examples."""
        return self.dataset, self.test_domain, self.seed


@dataclass(frozen=True)
class TrialKey:
    cell: Cell
    number: int
    # For a leave-one-out trial: the seen domain that it is tested on and not trained on.
    left_out: str | None = None

    def __str__(self) -> str:
        if self.is_soup:
            return "soup"
        return f"trial {self.number}" + ("" if self.left_out is None else f" without {self.left_out}")

    @property
    def is_soup(self) -> bool:
        return self.number == SOUP_NUMBER

    @property
    def is_search_trial(self) -> bool:
        return self.left_out is None and not self.is_soup


@dataclass(frozen=True)
class TrialFiles:
    """File names relative to the sweep's directory."""

    path: str

    @property
    def record(self) -> str:
        return f"trials/{self.path}.jsonl"

    @property
    def state(self) -> str:
        return f"weights/{self.path}.state.pt"

    def get_weights_file(self, step: int, variant: Variant) -> str:
        return f"weights/{self.path}.step{step}{'.averaged' if variant == 'averaged' else ''}.safetensors"
