"""Loading settings from a YAML file."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from dgtune.config.settings import Settings
from dgtune.data.catalog import DATASETS
from dgtune.utils.errors import InputError

MAX_FILE_BYTES = 2**20
# After aliases are expanded.
MAX_VALUE_COUNT = 100_000
_NULL_VALUES = ("", "~", "null", "Null", "NULL")


def resolve_settings(settings: Settings | str | Path | None, overrides: dict[str, Any]) -> Settings:
    """`settings`, or those in the file at that path, updated with `overrides`."""
    if isinstance(settings, str | Path):
        settings = read_sweep_file(Path(settings))
    base_values = {} if settings is None else settings.get_explicit_values()
    return Settings.parse(base_values | Settings.parse(overrides).get_explicit_values())


def read_sweep_file(path: Path) -> Settings:
    """Paths in the file are relative to its directory."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of 1 MiB for a sweep file.")
        # Every scalar is read as text and typed by the settings model, so 1e-4 is a number and a site 007 is a name.
        content = YAML(typ="base", pure=True).load(_check_expanded_size(path))
    except OSError as error:
        raise InputError(f"Cannot read the sweep file {path}: {error.strerror}.") from error
    except YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {str(error).split('To suppress')[0].strip()}") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested far deeper than a sweep file can be.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold settings, one to a line, such as 'dataset: PACS'.")
    try:
        settings = Settings.parse({key: value for key, value in content.items() if value not in _NULL_VALUES})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return Settings.parse(_resolve_paths(settings.get_explicit_values(), path.absolute().parent))


def _check_expanded_size(path: Path) -> bytes:
    """Return the file's content, unless its aliases expand to more than `MAX_VALUE_COUNT` values."""
    content = path.read_bytes()
    pending = [YAML(typ="base", pure=True).compose(content)]
    visited_count = 0
    while pending and (node := pending.pop()) is not None:
        visited_count += 1
        if visited_count + len(pending) > MAX_VALUE_COUNT:
            raise InputError(
                f"{path} has more than the limit of {MAX_VALUE_COUNT:,} values once its YAML aliases are expanded. "
                "Remove the nested aliases."
            )
        if node.id != "scalar":
            pending += node.value if node.id == "sequence" else [child for pair in node.value for child in pair]
    return content


def _resolve_paths(values: dict[str, Any], directory: Path) -> dict[str, Any]:
    def resolve(value: str) -> str:
        return value if "://" in value else str(directory / Path(value).expanduser())

    def is_path(dataset: str) -> bool:
        return dataset not in DATASETS and ("/" in dataset or Path(resolve(dataset)).exists())

    values |= {name: resolve(values[name]) for name in ("data_dir", "weights", "out") if name in values}
    if "plugin" in values:
        values["plugin"] = [resolve(plugin) for plugin in values["plugin"]]
    if "dataset" in values:
        values["dataset"] = [resolve(dataset) if is_path(dataset) else dataset for dataset in values["dataset"]]
    return values
