"""The rules by name, and the registration of a plug-in's rules."""

from collections.abc import Callable
from dataclasses import dataclass

from dgtune.models.results import ValidationMetrics
from dgtune.rules.base import Rule
from dgtune.rules.ce_mmd import CeMmd, CeMmdReleased, ObjectiveConfig
from dgtune.rules.invariance import Invariance
from dgtune.rules.standard import Accuracy, LeaveOneOut, MetricRule, WorstDomain
from dgtune.utils.errors import InputError
from dgtune.utils.names import casefold_name
from dgtune.utils.registry import Registry

TRADITIONAL = "accuracy"
ORACLE = "oracle"
LEAVE_ONE_OUT = "leave-one-out"

ScoreFunction = Callable[[ValidationMetrics], float]

RULES: Registry[Callable[[ObjectiveConfig], Rule]] = Registry("rule")
RULES.add(TRADITIONAL, lambda _: Accuracy())
RULES.add("cross-entropy", lambda _: MetricRule("cross_entropy", "cross-entropy", maximize=False))
RULES.add("ce-mmd", CeMmd)
RULES.add("ce-mmd-released", lambda _: CeMmdReleased(ObjectiveConfig(alpha=0.8)))
RULES.add("worst-domain", lambda _: WorstDomain())
RULES.add("balanced-accuracy", lambda _: MetricRule("balanced_accuracy", "balanced accuracy", maximize=True))
RULES.add("auroc", lambda _: MetricRule("auroc", "AUROC", maximize=True))
RULES.add("invariance", lambda _: Invariance())
RULES.add(LEAVE_ONE_OUT, lambda _: LeaveOneOut())
# Plug-ins written for version 0.1 may use these two names.
RULES.seal_built_ins(replaceable=("balanced-accuracy", "auroc"))


@dataclass(frozen=True)
class FunctionRule(Rule):
    function: ScoreFunction
    sees_averages: bool = False

    def score(self, checkpoint: ValidationMetrics) -> float:
        return float(self.function(checkpoint))


def register_rule(name: str, sees_averages: bool = False) -> Callable[[ScoreFunction], ScoreFunction]:
    """Register a selection rule, which can also be a sweep's objective.

    Args:
        name: The name for `--rule` and `--objective`.
        sees_averages: Whether averaged weights and soups compete with plain checkpoints.

    Returns:
        A decorator for a function from a checkpoint's `ValidationMetrics` to a score. Lower is better.

    Example:
        >>> @dgtune.register_rule("calibration")
        ... def score_calibration(checkpoint):
        ...     return checkpoint.ece
    """

    def register(function: ScoreFunction) -> ScoreFunction:
        if casefold_name(name) == ORACLE:
            raise InputError(f"{name!r} is a built-in rule. Register yours under another name.")
        RULES.add(name, lambda _: FunctionRule(function, sees_averages))
        return function

    return register


def create_objective_rule(name: str, config: ObjectiveConfig) -> Rule:
    """Create the rule `name`, refusing those that cannot steer a search."""
    if casefold_name(name) == ORACLE:
        raise InputError("oracle reads the test domain, so it cannot be the objective. `compare` shows it afterwards.")
    if casefold_name(name) == LEAVE_ONE_OUT:
        raise InputError("leave-one-out is known only after a trial ends, so it cannot be the objective.")
    return RULES[name](config)
