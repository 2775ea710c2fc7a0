"""A flag for each field of the settings model. The values stay text, and the model validates them."""

from dataclasses import make_dataclass
from typing import Annotated, Any, get_origin

from cyclopts import Group, Parameter

from dgtune.config.settings import Settings

# The first setting of each group in the help.
_GROUP_TITLES = {
    "dataset": "Sweep",
    "label_column": "Columns",
    "backbone": "Training",
    "objective": "Search",
    "threads": "Resources",
}
_SETTINGS_WITHOUT_FLAG = {"hyperparameters"}


def _create_fields() -> list[tuple[str, Any, None]]:
    fields, group = [], None
    for name, field in Settings.model_fields.items():
        if name in _GROUP_TITLES:
            group = Group.create_ordered(_GROUP_TITLES[name])
        flag_type: Any = str
        if field.annotation in (bool, bool | None):
            flag_type = bool
        elif get_origin(field.annotation) in (list, tuple):
            flag_type = list[str] if get_origin(field.annotation) is list else tuple[str, str]
        has_default = isinstance(field.default, str | float)
        description = f"{field.description} Default: {field.default}." if has_default else field.description
        # The test domain -90% looks like a flag.
        flag = Parameter(help=description, group=group, allow_leading_hyphen=name == "test_domain", json_list=False)
        if name not in _SETTINGS_WITHOUT_FLAG:
            fields.append((name, Annotated[flag_type | None, flag], None))
    return fields


SettingFlags = make_dataclass("SettingFlags", _create_fields(), kw_only=True)


def get_explicit_flags(flags: object) -> dict[str, Any]:
    return {} if flags is None else {name: value for name, value in vars(flags).items() if value is not None}
