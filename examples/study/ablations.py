"""Rules that separate the effect of weight averaging from that of the `invariance` score."""

import dgtune
from dgtune.rules import Accuracy, Invariance

dgtune.register_rule("averaging-only", sees_averages=True)(Accuracy().score)
dgtune.register_rule("selection-only")(Invariance().score)
