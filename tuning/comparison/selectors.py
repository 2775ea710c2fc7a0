"""Selectors: the rules, their variants over averaged weights, and the oracle, which alone reads test metrics."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from dgtune.models.results import VARIANTS, ValidationMetrics
from dgtune.rules import ORACLE, RULES, CeMmd, ObjectiveConfig, Rule, ScoredCheckpoint, TrialCurve
from dgtune.store.manifest import Manifest
from dgtune.store.records import TrialRecord
from dgtune.utils.names import resolve_name

SOUP = "soup"
DEFAULT_EXPORT = "default-export"


class Selector(Protocol):
    @property
    def no_selection_reason(self) -> str: ...

    @property
    def depends_on_feature_scale(self) -> bool:
        """Whether scores are incomparable between backbones."""

    def get_missing_metric(self, checkpoint: ValidationMetrics) -> str | None: ...

    def find_best(self, curve: TrialCurve, record: TrialRecord) -> ScoredCheckpoint | None: ...


@dataclass(frozen=True)
class RuleSelector:
    rule: Rule

    @property
    def no_selection_reason(self) -> str:
        return self.rule.no_selection_reason

    @property
    def depends_on_feature_scale(self) -> bool:
        return isinstance(self.rule, CeMmd)

    def get_missing_metric(self, checkpoint: ValidationMetrics) -> str | None:
        return self.rule.get_missing_metric(checkpoint)

    def find_best(self, curve: TrialCurve, record: TrialRecord) -> ScoredCheckpoint | None:
        return self.rule.find_best(curve)


class SoupSelector(RuleSelector):
    """Selects the cell's soup, with the score of `rule`."""

    @property
    def no_selection_reason(self) -> str:
        return "there is no soup, which needs two finished trials of a fine-tuned backbone"

    def find_best(self, curve: TrialCurve, record: TrialRecord) -> ScoredCheckpoint | None:
        return self.rule.remove_window().find_best(curve, "soup") if record.key.is_soup else None


@dataclass(frozen=True)
class DefaultExportSelector(RuleSelector):
    """Applies `rule` to every variant in cells that have soups enabled, and unchanged in other cells."""

    manifest: Manifest

    def find_best(self, curve: TrialCurve, record: TrialRecord) -> ScoredCheckpoint | None:
        if not self.manifest.get_backbone_entry(record.key.cell).training.soup:
            return self.rule.find_best(curve)
        # The window of `ce-mmd` excludes a trial's lowest cross-entropy, which is usually its last average.
        rule = self.rule.remove_window()
        return min(filter(None, (rule.find_best(curve, variant) for variant in VARIANTS)), default=None)


class OracleSelector:
    no_selection_reason = "there is no test domain"
    depends_on_feature_scale = False

    def get_missing_metric(self, checkpoint: ValidationMetrics) -> str | None:
        return None

    def find_best(self, curve: TrialCurve, record: TrialRecord) -> ScoredCheckpoint | None:
        for event in [] if record.key.is_soup else reversed(record.events):
            plain = event.evaluations[0]
            if plain.test is not None and plain.validation.is_finite:
                return ScoredCheckpoint(-plain.test.oracle_accuracy, curve.number, event.step)
        return None


def get_variant_rules(manifest: Manifest) -> list[str]:
    """`soup` and `default-export` if a backbone has soups enabled and the objective is registered."""
    has_soups = any(
        entry.training.soup for dataset in manifest.datasets.values() for entry in dataset.backbones.values()
    )
    return [SOUP, DEFAULT_EXPORT] if has_soups and manifest.search.objective in RULES else []


def get_default_rule(manifest: Manifest) -> str:
    """The selector that `export` uses without `--rule`."""
    return DEFAULT_EXPORT if get_variant_rules(manifest) else manifest.search.objective


def create_selectors(
    manifest: Manifest, names: Iterable[str] = (), config: ObjectiveConfig | None = None
) -> dict[str, Selector]:
    """The selectors in `names`, or all of them, with `oracle` last. `config` defaults to the sweep's."""
    objective_config = config or manifest.search.objective_config

    def create_selector(name: str) -> Selector:
        if name == ORACLE:
            return OracleSelector()
        if name in RULES:
            return RuleSelector(RULES[name](objective_config))
        objective = RULES[manifest.search.objective](objective_config)
        return SoupSelector(objective) if name == SOUP else DefaultExportSelector(objective, manifest)

    valid_names = [*RULES, *get_variant_rules(manifest), ORACLE]
    resolved_names = [resolve_name("rule", name, valid_names) for name in names] or valid_names
    return {name: create_selector(name) for name in sorted(resolved_names, key=lambda name: name == ORACLE)}


def find_preferred_checkpoints(manifest: Manifest, record: TrialRecord) -> dict[str, ScoredCheckpoint]:
    """The trial's best checkpoint under each selector. A sweep retains the weights of each cell's best."""
    curve, selectors = record.get_curve(), create_selectors(manifest)
    return {name: best for name, selector in selectors.items() if (best := selector.find_best(curve, record))}
