"""Environment variables that control how Ray connects. This module does not import Ray."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from dgtune.utils.errors import InputError

REAL_HOME_VARIABLE = "DGTUNE_REAL_HOME"
_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


def get_cluster_address() -> str | None:
    address = os.environ.get("RAY_ADDRESS", "")
    return None if address in ("", "local") else address


def get_timeout_seconds(variable: str, default: float) -> float:
    text = os.environ.get(variable) or str(default)
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise InputError(f"{variable} must be a positive number of seconds, not {text!r}.")
    return float(text)


def get_proxy_bypass() -> dict[str, str]:
    """Variables that add loopback to the user's proxy exceptions. Ray's gRPC channels follow `http_proxy` otherwise."""
    hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    grpc_hosts = os.environ.get("no_grpc_proxy") or hosts  # noqa: SIM112
    bypass = {"no_grpc_proxy": ",".join(filter(None, [grpc_hosts, *_LOOPBACK_HOSTS]))}
    return bypass if hosts == "*" else bypass | {"no_proxy": ",".join(filter(None, [hosts, *_LOOPBACK_HOSTS]))}


def restore_home() -> None:
    """In a worker of a local node, restore HOME, which trials need for model caches and cloud credentials."""
    if REAL_HOME_VARIABLE in os.environ:
        os.environ["HOME"] = os.environ[REAL_HOME_VARIABLE]


@contextmanager
def set_environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set `values` for the duration of the block. Changes to other variables persist."""
    previous_values = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
