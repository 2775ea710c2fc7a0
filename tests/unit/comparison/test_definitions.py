from dgtune.comparison.definitions import get_rule_definition
from dgtune.rules import RULES, ObjectiveConfig


def test_every_built_in_rule_has_its_own_definition():
    names = [*RULES.built_in, "soup", "default-export", "oracle", "a-plugins-rule"]
    definitions = {name: get_rule_definition(name, ObjectiveConfig(alpha=0.35)) for name in names}
    assert len(set(definitions.values())) == len(names)
    assert "α = 0.35" in definitions["ce-mmd"]
