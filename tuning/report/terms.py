"""The definitions that each section of the report gives, limited to the terms that occur in its text."""

import re
from collections.abc import Iterable

from dgtune.comparison.definitions import TERM_DEFINITIONS
from dgtune.comparison.tables import Table

_DEFINITIONS = TERM_DEFINITIONS | {
    "held-out estimate": "The whole selection procedure, scored on test domains that it never read.",
    "averaged weights": "The running average of a trial's weights.",
    "soup": "The average of the weights of a cell's best trials.",
    "balanced": "Balanced accuracy: the mean recall over classes.",
    "AUROC": "The area under the ROC curve; 50 is chance.",
    "macro F1": "The mean F1 score over classes.",
    "Brier": "The mean squared error of the predicted probabilities. Lower is better.",
    "ECE": "Expected calibration error: the mean gap between confidence and accuracy. Lower is better.",
    "wins": "The number of algorithms for which a rule beats traditional selection.",
    "points": "A rule's unseen accuracy minus that of traditional selection, in percentage points.",
}
# Tables abbreviate these terms.
_PATTERNS = {"rank correlation": "rank corr"}


def find_definitions(tables: Iterable[Table], *texts: str) -> dict[str, str]:
    """Define the terms in `texts` and in the titles, headers, row labels and captions of `tables`."""
    parts = list(texts)
    for table in tables:
        parts += [table.title, table.caption, *table.columns, *(row[0] for row in table.rows + table.footer)]
    text = "\n".join(parts)
    return {
        term: definition
        for term, definition in _DEFINITIONS.items()
        if re.search(rf"(?<![\w-]){re.escape(_PATTERNS.get(term, term))}s?(?![\w-])", text)
    }
