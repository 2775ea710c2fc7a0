"""Running functions on a cluster's nodes before the first trial."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dgtune.execution.environment import restore_home
from dgtune.execution.monitors import NodeMonitor
from dgtune.execution.node_checks import get_gpu_error
from dgtune.execution.resources import NodeResources, ResourceRequest
from dgtune.models.trainer import get_default_device
from dgtune.search.stopping import StopController
from dgtune.utils.errors import DgtuneError
from dgtune.utils.progress import Advance
from dgtune.utils.redaction import redact

_POLL_SECONDS = 0.5
_BUSY_MESSAGE_DELAY_SECONDS = 5.0
_MAX_RESTARTS = 2


def get_live_nodes() -> dict[str, NodeResources]:
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def get_available_resources() -> NodeResources:
    return ray.available_resources()


def get_node_id() -> str:
    return ray.get_runtime_context().get_node_id()


def get_assigned_device() -> torch.device:
    # A worker with no GPU assigned still sees the node's GPUs.
    return get_default_device(allow_gpu=bool(ray.get_gpu_ids()) and get_gpu_error() is None)


class _FunctionActor:
    def call(self, function: Callable[[], object]) -> object:
        restore_home()
        try:
            return function()
        except DgtuneError as error:
            # Ray would wrap a raised exception, and put the remote traceback in its message.
            return error


class Cluster:
    """Every wait ends with a `DgtuneError` when `stop`, if given, has a reason."""

    def __init__(self, stop: StopController | None, monitor: NodeMonitor) -> None:
        self._stop, self._monitor = stop, monitor
        self._actor_class: Any = ray.remote(_FunctionActor)
        self._node_actors: dict[str, Any] = {}
        self._reservation: tuple[ResourceRequest, Any] | None = None

    def reserve(self, request: ResourceRequest) -> None:
        """Hold `request` for `call_reserved`, and wait until a node has it. An autoscaler sees it as demand."""
        if self._reservation is None or self._reservation[0] != request:
            self._release_reservation()
            options = {"num_cpus": request.cpus, "num_gpus": request.gpus}
            actor = self._actor_class.options(max_restarts=_MAX_RESTARTS, max_task_retries=_MAX_RESTARTS, **options)
            self._reservation = request, actor.remote()
        while not request.count_slots(get_live_nodes().values()):
            self._check_wait(request)
            time.sleep(_POLL_SECONDS)

    def call_reserved[T](self, function: Callable[[], T]) -> T:
        assert self._reservation is not None
        request, actor = self._reservation
        try:
            self._wait(actor.call.remote(bool), request, is_queued=True)
            return self._wait(actor.call.remote(function), request)
        except ray.exceptions.RayError as error:
            raise DgtuneError(f"A worker failed while preparing the sweep: {_get_last_line(error)}") from error

    def call_concurrently[T](self, functions: Sequence[Callable[[], T]], max_workers: int, advance: Advance) -> list[T]:
        """Call `functions` on the reserved node, whose cache is filled, and return their results in order.

        A worker gets a function only once it has started, so the reserved one suffices if other jobs use the node.
        """
        assert self._reservation is not None
        request, reserved_actor = self._reservation
        node_id = self.call_reserved(get_node_id)
        worker_count = min(max_workers, len(functions), request.count_slots([get_live_nodes().get(node_id, {})]))
        actor_class = self._actor_class.options(
            num_cpus=request.cpus,
            num_gpus=request.gpus,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False),
        )
        extra_actors = [actor_class.remote() for _ in range(worker_count - 1)]
        # By reference: the actor, and the function's index, which is None while the actor starts.
        running: dict[Any, tuple[Any, int | None]] = {
            actor.call.remote(bool): (actor, None) for actor in [reserved_actor, *extra_actors]
        }
        pending_indices, results = deque(range(len(functions))), dict[int, T]()
        try:
            while pending_indices or any(index is not None for _, index in running.values()):
                reference = self._wait_for_any(list(running), request)
                actor, index = running.pop(reference)
                try:
                    result = self._wait(reference)
                except ray.exceptions.RayError:
                    # The function is repeated below, by the reserved worker, which restarts on any node.
                    if actor is reserved_actor:
                        break
                    continue
                if index is not None:
                    results[index] = result
                    advance(1)
                if pending_indices:
                    index = pending_indices.popleft()
                    running[actor.call.remote(functions[index])] = actor, index
        finally:
            for actor in extra_actors:
                ray.kill(actor)
        return [
            results[index] if index in results else self.call_reserved(function)
            for index, function in enumerate(functions)
        ]

    def call_on_nodes[T](self, node_ids: Iterable[str], function: Callable[[], T]) -> dict[str, T]:
        """The result on each node that is still alive. It reserves nothing, so it also runs on a busy node."""
        references, results = {}, {}
        for node_id in node_ids:
            if node_id not in self._node_actors:
                strategy = NodeAffinitySchedulingStrategy(node_id, soft=False)
                actor = self._actor_class.options(num_cpus=0, scheduling_strategy=strategy)
                self._node_actors[node_id] = actor.remote()
            references[node_id] = self._node_actors[node_id].call.remote(function)
        for node_id, reference in references.items():
            try:
                results[node_id] = self._wait(reference)
            except (ray.exceptions.RayTaskError, ray.exceptions.RayActorError) as error:
                # If the process or node died, the node's first trial repeats the checks.
                if isinstance(error, ray.exceptions.RayTaskError) or "creation task" in str(error):
                    raise DgtuneError(f"Node {node_id[:8]} cannot run dgtune: {_get_last_line(error)}") from error
            except ray.exceptions.ActorUnschedulableError:
                continue
        return results

    def release(self) -> None:
        self._release_reservation()
        while self._node_actors:
            ray.kill(self._node_actors.popitem()[1])

    def _release_reservation(self) -> None:
        if self._reservation is not None:
            ray.kill(self._reservation[1])
            self._reservation = None

    def _wait(self, reference: Any, request: ResourceRequest | None = None, is_queued: bool = False) -> Any:
        if isinstance(result := ray.get(self._wait_for_any([reference], request, is_queued)), DgtuneError):
            raise result
        return result

    def _wait_for_any(self, references: list[Any], request: ResourceRequest | None, is_queued: bool = False) -> Any:
        start_time = time.monotonic()
        while not (ready := ray.wait(references, timeout=_POLL_SECONDS)[0]):
            self._check_wait(request)
            is_overdue = is_queued and time.monotonic() - start_time >= _BUSY_MESSAGE_DELAY_SECONDS
            if request and is_overdue and not request.count_slots([get_available_resources()]):
                self._monitor.notify_once(f"Waiting for a worker with {request}. Other jobs may be using the nodes.")
        return ready[0]

    def _check_wait(self, request: ResourceRequest | None) -> None:
        if error := self._monitor.get_timeout_error([request] if request else [], get_live_nodes().values()):
            raise DgtuneError(f"{error}.")
        if self._stop is not None and self._stop.reason is not None:
            raise DgtuneError(f"{self._stop.reason}, before the cluster was ready. Run the same command to resume.")


def _get_last_line(error: Exception) -> str:
    return redact(str(error).strip().rpartition("\n")[2])
