"""Loading plug-in files. Their source is sent to every worker."""

import hashlib
import sys
import traceback
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from dgtune.utils.errors import InputError

# The module name of the plug-in that is being executed.
LOADING_MODULE: ContextVar[str | None] = ContextVar("loading_module", default=None)
_modules_by_path: dict[str, str] = {}


@dataclass(frozen=True)
class Plugin:
    path: str
    source: bytes

    @property
    def module_name(self) -> str:
        return f"dgtune_plugin_{hashlib.sha256(self.source).hexdigest()[:12]}"

    def load(self) -> None:
        """Execute the source, unless it is the version of this file that was executed last."""
        if _modules_by_path.get(self.path) == self.module_name:
            return
        module = sys.modules[self.module_name] = ModuleType(self.module_name)
        module.__file__ = self.path
        token = LOADING_MODULE.set(self.module_name)
        try:
            exec(compile(self.source, self.path, "exec"), module.__dict__)
        except Exception as error:
            del sys.modules[self.module_name]
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self.path]
            line = f", line {lines[-1]}" if lines else ""
            raise InputError(f"The plug-in {self.path}{line} failed: {type(error).__name__}: {error}") from error
        finally:
            LOADING_MODULE.reset(token)
        _modules_by_path[self.path] = self.module_name


def load_plugins(paths: Iterable[str | Path]) -> tuple[Plugin, ...]:
    plugins = []
    for path in (Path(path).expanduser().absolute() for path in paths):
        try:
            plugins.append(Plugin(str(path), path.read_bytes()))
        except OSError as error:
            raise InputError(f"Cannot read the plug-in {path}: {error.strerror}.") from error
        plugins[-1].load()
    return tuple(plugins)
