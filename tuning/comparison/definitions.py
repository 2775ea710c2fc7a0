"""One-sentence definitions of the rules and terms, for the report and the model card."""

from dgtune.comparison.selectors import DEFAULT_EXPORT, SOUP
from dgtune.rules import RULES, ObjectiveConfig

_RULE_DEFINITIONS = {
    "accuracy": "The highest mean validation accuracy: traditional selection.",
    "cross-entropy": "The lowest mean validation cross-entropy (CE).",
    "ce-mmd": "The lowest β(1 − α)·CE + α·MMD (α = {alpha:g}, β = {beta:g}) among each trial's checkpoints with a CE "
    "between its percentiles {window[0]:g} and {window[1]:g}: the paper's rule.",
    "ce-mmd-released": "The lowest 0.2·CE + 0.8·MMD among each trial's ranks 2 to 20 by MMD: the paper's code.",
    "worst-domain": "The highest validation accuracy on the worst seen domain.",
    "balanced-accuracy": "The highest mean validation balanced accuracy.",
    "auroc": "The highest mean validation AUROC.",
    "invariance": "The lowest calibrated cross-entropy plus a penalty for overconfidence that differs between the "
    "seen domains.",
    "leave-one-out": "The highest mean accuracy on each seen domain when trained without it.",
    SOUP: "The average of the weights of the cell's best trials.",
    DEFAULT_EXPORT: "The best of the plain checkpoints, their running averages and the soup, by the sweep's objective.",
    "oracle": "The last checkpoint of the trial that is best on 20% of the test domain: a diagnostic, not a usable "
    "rule.",
}

TERM_DEFINITIONS = {
    "seen": "Measured on the validation examples of the domains used for training.",
    "unseen": "Measured on a test domain, which neither training nor selection read.",
    "split": "One dataset, test domain and seed.",
    "cell": "One algorithm and backbone on one split. A rule selects one checkpoint in each cell.",
    "trial": "One training run with one set of hyperparameters.",
    "CE": "The mean validation cross-entropy over the seen domains.",
    "MMD": "The maximum mean discrepancy between the seen domains' features.",
    "majority": "The baseline that always predicts the most frequent training class.",
    "linear": "The baseline that fits a tuned logistic regression on the same split and features.",
    "near-constant": "A selection whose seen accuracy is close to that of the majority class. It is never a win.",
    "regret": "The oracle's advantage over a rule on the test domain, in points.",
    "rank correlation": "Spearman's coefficient between a rule's preference and the test metric, over a cell's trials.",
}


def get_rule_definition(name: str, config: ObjectiveConfig) -> str:
    if name not in _RULE_DEFINITIONS or (name in RULES and RULES.get_plugin_module(name)):
        return "The lowest score of a plug-in's rule."
    return _RULE_DEFINITIONS[name].format(**vars(config))
