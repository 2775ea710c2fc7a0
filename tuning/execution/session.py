"""Connecting to Ray: the cluster at RAY_ADDRESS, or a private node on loopback."""

import logging
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from importlib import import_module

import ray

from dgtune.execution import ray_compat
from dgtune.execution.environment import get_cluster_address, get_proxy_bypass, set_environment
from dgtune.execution.local_node import LocalNode, get_auth_token
from dgtune.utils.errors import DgtuneError
from dgtune.utils.redaction import redact

_logger = logging.getLogger(__name__)
_connected_nodes: list[LocalNode] = []


def ray_session(quiet: bool = False) -> AbstractContextManager[None]:
    """Connect to Ray for the duration of a `with` block.

    With `RAY_ADDRESS` set, it joins that cluster. Otherwise it starts a private node that listens only on loopback,
    contacts no other host, and has the CPUs that this process may use. If the program has already initialized Ray,
    that connection is used and stays open.

    Args:
        quiet: Print neither Ray's messages nor the workers' output.

    Returns:
        A context manager. On exit it disconnects, and stops the private node.

    Raises:
        DgtuneError: The cluster cannot be joined, or the private node does not start.

    Example:
        >>> with dgtune.ray_session():
        ...     results = tune.Tuner(train, param_space={"lr": 0.01}).fit()
    """
    return open_session(lambda: LocalNode(fork_workers=False, forward_output=not quiet), quiet)


@contextmanager
def open_session(create_node: Callable[[], LocalNode], quiet: bool) -> Iterator[None]:
    with ExitStack() as stack:
        address = get_cluster_address()
        node = None if address or ray.is_initialized() else stack.enter_context(closing(create_node()))
        if quiet:
            stack.enter_context(_redirect_ray_messages())
        if not ray.is_initialized():
            stack.enter_context(_preserve_sigterm_handler())
            stack.enter_context(set_environment(get_proxy_bypass()))
            if address:
                stack.enter_context(_connect(address, f"the Ray cluster at RAY_ADDRESS={address}", quiet))
            elif node:
                stack.enter_context(_connect_to_node(node, quiet))
        yield


def is_local_session() -> bool:
    """Whether Ray is one node that this process started, so that no other node can join."""
    return bool(_connected_nodes) or ray_compat.is_head_in_process()


@contextmanager
def _connect(address: str, description: str, quiet: bool) -> Iterator[None]:
    try:
        try:
            ray.init(address=address, log_to_driver=not quiet, logging_level=logging.getLogger("ray").level)
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise DgtuneError(redact(f"Cannot join {description}: {error}")) from None
        yield
    finally:
        ray.shutdown()


@contextmanager
def _connect_to_node(node: LocalNode, quiet: bool) -> Iterator[None]:
    address = node.wait_for_address()
    with ExitStack() as stack:
        stack.callback(node.copy_logs)
        stack.enter_context(ray_compat.keep_loopback_address())
        with set_environment({"RAY_AUTH_TOKEN": get_auth_token()}):
            stack.enter_context(_connect(address, "the local Ray node", quiet))
        _connected_nodes.append(node)
        stack.callback(_connected_nodes.remove, node)
        yield


@contextmanager
def _preserve_sigterm_handler() -> Iterator[None]:
    """`ray.init` replaces the SIGTERM handler, and `ray.shutdown` does not restore it."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread() and handler is not None:
            signal.signal(signal.SIGTERM, handler)


class _InfoHandler(logging.Handler):
    """Logs Ray's records at INFO level, so that they reach the log file and not the terminal."""

    def emit(self, record: logging.LogRecord) -> None:
        _logger.info("%s: %s", record.name, self.format(record))


@contextmanager
def _redirect_ray_messages() -> Iterator[None]:
    # Importing Tune resets the handlers, so it must come first.
    import_module("ray.tune")
    ray_logger = logging.getLogger("ray")
    handlers, ray_logger.handlers = ray_logger.handlers, [_InfoHandler(logging.ERROR)]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"ray\b")
            yield
    finally:
        ray_logger.handlers = handlers
