"""The checks that each node passes before it runs a trial. This module does not import Ray."""

import socket
import uuid
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch

from dgtune.models.labeled_split import load_dataset
from dgtune.models.network import uses_bfloat16
from dgtune.search.executor import TrialInputs
from dgtune.store.storage import Storage
from dgtune.utils.errors import DgtuneError, InputError
from dgtune.utils.plugins import Plugin

# The driver writes a random token to this file, and each node must read the same token.
PROBE_FILE = "claims/probe/driver"


@dataclass(frozen=True)
class DeviceReport:
    host: str
    # Why PyTorch cannot use a GPU on the node, or None if it can.
    gpu_error: str | None
    cpu_has_bfloat16: bool
    gpu_has_bfloat16: bool

    def supports_bfloat16(self, requests_gpu: bool) -> bool:
        return self.gpu_has_bfloat16 if requests_gpu and self.gpu_error is None else self.cpu_has_bfloat16


def inspect_devices() -> DeviceReport:
    gpu_error = get_gpu_error()
    cpu_has_bfloat16 = uses_bfloat16("auto", torch.device("cpu"))
    gpu_has_bfloat16 = gpu_error is None and uses_bfloat16("auto", torch.device("cuda"))
    return DeviceReport(socket.gethostname(), gpu_error, cpu_has_bfloat16, gpu_has_bfloat16)


def get_gpu_error() -> str | None:
    """Why this process cannot train on a GPU, or None if it can."""
    if not torch.backends.cuda.is_built():
        return f"PyTorch {torch.__version__} was built without CUDA"
    # PyTorch reports an old driver only as a warning.
    with warnings.catch_warnings(record=True, action="always") as caught:
        if not torch.cuda.is_available():
            cause = str(caught[0].message).partition(" Please ")[0].rstrip(".") if caught else "no NVIDIA driver or GPU"
            return f"CUDA {torch.version.cuda} is not available ({cause})"
        if torch.version.hip:
            return None
        major, minor = min(map(torch.cuda.get_device_capability, range(torch.cuda.device_count())))
    # Architecture names look like sm_75, sm_90a and compute_120.
    minimum = min((int("".join(filter(str.isdigit, name))) for name in torch.cuda.get_arch_list()), default=0)
    if 10 * major + minor < minimum:
        return f"compute capability {major}.{minor} is below {minimum / 10}, the minimum of PyTorch {torch.__version__}"
    return None


def get_input_error(
    location: str, probe_token: bytes, plugins: Iterable[Plugin], inputs: Iterable[TrialInputs]
) -> str | None:
    """Why this node cannot use the storage at `location`, the plug-ins or `inputs`, or None if it can."""
    try:
        storage = Storage(location)
        if storage.read(PROBE_FILE) != probe_token:
            raise InputError(f"{storage} is not shared with the driver. Use shared storage or a URI for --out.")
        reply_file = f"{PROBE_FILE}-{uuid.uuid4().hex}"
        storage.write(reply_file, probe_token, durable=False)
        storage.delete(reply_file)
        for plugin in plugins:
            plugin.load()
        for data, training in inputs:
            if training.weights and not Path(training.weights).exists():
                raise InputError(f"There is no weights file {training.weights}.")
            load_dataset(data)
    except DgtuneError as error:
        return f"on {socket.gethostname()}: {error}"
    return None


def check_out_is_persistent(storage: Storage) -> None:
    if storage.local_directory is not None and "runtime_resources" in storage.local_directory.resolve().parts:
        raise InputError(
            f"--out is {storage.local_directory}, inside the job's temporary directory, which Ray deletes after the "
            "job. Use an absolute path on shared storage, or a URI such as s3://bucket/sweep."
        )
