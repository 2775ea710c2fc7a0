"""Case-insensitive registries of the algorithms, datasets, backbones, discrepancies and rules that settings name."""

from collections.abc import Iterator

from dgtune.utils.errors import InputError
from dgtune.utils.names import casefold_name, resolve_name
from dgtune.utils.plugins import LOADING_MODULE


class Registry[T]:
    """Maps names to entries of one `kind`, which error messages quote."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._entries: dict[str, T] = {}
        self._plugin_modules: dict[str, str | None] = {}
        self._reserved_names: tuple[str, ...] = ()
        self.built_in: tuple[str, ...] = ()

    def add(self, name: str, entry: T) -> T:
        """Register `entry`. It replaces an entry of the same name in any letter case, unless that name is reserved."""
        if casefold_name(name) in map(casefold_name, self._reserved_names):
            raise InputError(f"{name!r} is a built-in {self._kind}. Register yours under another name.")
        for registered_name in list(self._entries):
            if registered_name != name and casefold_name(registered_name) == casefold_name(name):
                del self._entries[registered_name]
        self._entries[name] = entry
        self._plugin_modules[name] = LOADING_MODULE.get()
        return entry

    def seal_built_ins(self, replaceable: tuple[str, ...] = ()) -> None:
        """Mark the current entries as built in. Plug-ins can replace only those named in `replaceable`."""
        self.built_in = tuple(self._entries)
        # A plug-in's import may be what loads the built-in entries.
        self._plugin_modules.clear()
        self._reserved_names = tuple(name for name in self._entries if name not in replaceable)

    def resolve_name(self, name: str) -> str:
        return resolve_name(self._kind, name, self._entries)

    def get_plugin_module(self, name: str) -> str | None:
        """The module name of the plug-in file that registered `name`, which contains a hash of its source."""
        return self._plugin_modules.get(self.resolve_name(name)) if name in self else None

    def __getitem__(self, name: str) -> T:
        return self._entries[name if name in self._entries else self.resolve_name(name)]

    def get(self, name: str) -> T | None:
        key = casefold_name(name)
        return next((entry for other, entry in self._entries.items() if casefold_name(other) == key), None)

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
