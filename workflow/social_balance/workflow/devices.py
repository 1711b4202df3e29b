"""Finds this machine's GPUs and leases them to jobs. Snakemake's `gpu` resource only counts them."""

import fcntl
import os
import random
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import islice, takewhile
from pathlib import Path

from social_balance.engines.base import DeviceAllocation, EngineError

# Not TMPDIR, which can differ between two studies on one machine or be shared between machines.
_LOCK_DIRECTORY = Path("/tmp")
_LOCK_FILE_MODE = 0o666  # All users of the machine take the same locks.
_SHARED_MEMORY_FRACTION = 0.9  # of a GPU with several models. The rest is for each process's CUDA context.


@cache
def query_installed_gpus() -> dict[str, tuple[str, str]]:
    """Return the UUID and product name of each NVIDIA GPU, by index."""
    if not shutil.which("nvidia-smi"):
        return {}
    command = ["nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader"]
    output = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    rows = [line.split(", ", 2) for line in output.splitlines()]
    return {row[0]: (row[1], row[2]) for row in rows if len(row) == 3}


def list_visible_devices() -> list[str]:
    """Return the ids of the devices that this process may use, in the format of CUDA_VISIBLE_DEVICES."""
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return [] if "SLURM_JOB_ID" in os.environ else list(query_installed_gpus())
    device_ids = (device_id.strip() for device_id in os.environ["CUDA_VISIBLE_DEVICES"].split(","))
    # Like CUDA, stop at the first invalid id, such as -1.
    valid_ids = takewhile(lambda name: name.isdecimal() or name.startswith(("GPU-", "MIG-")), device_ids)
    return list(dict.fromkeys(valid_ids))


def _get_lock_path(device_id: str) -> Path:
    """Return the device's lock file, which is the same for its index and its UUID."""
    gpus = query_installed_gpus().items()
    uuids = (uuid for index, (uuid, _) in gpus if device_id == index or uuid.startswith(device_id))
    # An index is unique only within one SLURM allocation.
    name = next(uuids, f"{os.environ.get('SLURM_JOB_ID', 'local')}-{device_id}")
    return _LOCK_DIRECTORY / f"social-balance-gpu-{name.replace('/', '-')}.lock"


def _try_lock(device_id: str, stack: ExitStack) -> bool:
    """Lock a device until `stack` closes or the process dies. Return False if it is already locked."""
    # The filelock library refuses another user's lock file in a shared directory.
    path = _get_lock_path(device_id)
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL))
        path.chmod(_LOCK_FILE_MODE)
    lock_file = stack.enter_context(path.open("r+"))
    try:
        fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def lease_devices(count: int) -> Iterator[list[str]]:
    """Wait for `count` free devices, set CUDA_VISIBLE_DEVICES to them, and yield their ids. Call before CUDA starts."""
    device_ids = list_visible_devices()
    if count > len(device_ids):
        raise EngineError(
            f"The job needs {count} GPU(s), but {len(device_ids)} are visible. Check its 'gpus' and SLURM's GPU type"
        )
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # the order of nvidia-smi
    while True:
        # Locking all devices or none prevents a deadlock between two waiting jobs.
        with ExitStack() as stack:
            leased_ids = list(islice((device_id for device_id in device_ids if _try_lock(device_id, stack)), count))
            if len(leased_ids) == count:
                os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(leased_ids)
                yield leased_ids
                return
        time.sleep(random.uniform(0.1, 0.5))


def allocate_devices(gpu_counts: dict[str, int], device_count: int) -> dict[str, DeviceAllocation]:
    """Assign each model its `gpu_counts` least loaded devices. Models on one device get equal memory fractions."""
    if len(gpu_counts) == 1 or not device_count:
        return dict.fromkeys(gpu_counts, DeviceAllocation(tuple(range(device_count))))
    model_counts, assignments = [0] * device_count, {}
    for model in sorted(gpu_counts, key=lambda model: -gpu_counts[model]):
        least_loaded = sorted(range(device_count), key=model_counts.__getitem__)
        assignments[model] = tuple(sorted(least_loaded[: gpu_counts[model]]))
        for index in assignments[model]:
            model_counts[index] += 1
    return {
        model: DeviceAllocation(indices, _SHARED_MEMORY_FRACTION / max(model_counts[index] for index in indices))
        for model, indices in assignments.items()
    }
