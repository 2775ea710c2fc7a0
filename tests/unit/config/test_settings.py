import pytest
from helpers import ROOT

import dgtune


@pytest.mark.parametrize(("values", "message"), [({"trials": 0}, "trials cannot be 0"), ({"trails": 1}, "'trials'")])
def test_the_constructor_raises_input_error(values, message):
    with pytest.raises(dgtune.InputError, match=message):
        dgtune.Settings(**values)


def test_every_setting_is_documented():
    page = (ROOT / "docs/sweeps.md").read_text()
    assert [name for name in dgtune.Settings.model_fields if f"`{name}`" not in page] == []
