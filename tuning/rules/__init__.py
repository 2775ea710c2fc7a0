"""Selection rules: pure functions of validation metrics, shared by the search and the comparison."""

from dgtune.rules.base import Rule, ScoredCheckpoint, TrialCurve
from dgtune.rules.ce_mmd import CeMmd, ObjectiveConfig, objective
from dgtune.rules.invariance import Invariance
from dgtune.rules.registry import LEAVE_ONE_OUT, ORACLE, RULES, TRADITIONAL, create_objective_rule, register_rule
from dgtune.rules.standard import Accuracy

__all__ = [
    "LEAVE_ONE_OUT",
    "ORACLE",
    "RULES",
    "TRADITIONAL",
    "Accuracy",
    "CeMmd",
    "Invariance",
    "ObjectiveConfig",
    "Rule",
    "ScoredCheckpoint",
    "TrialCurve",
    "create_objective_rule",
    "objective",
    "register_rule",
]
