"""Starting or joining a Ray cluster, and deciding what each task asks of it."""

import os
import secrets
import site
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from filelock import FileLock

from leakgrid import loopback
from leakgrid.cluster.tasks import cuda_works
from leakgrid.engine.events import Notice
from leakgrid.engine.processes import Link
from leakgrid.home import Home
from leakgrid.spec.model import Resources
from leakgrid_workers.errors import InputError, LeakgridError

# Otherwise glibc hands each batch's buffers back to the kernel, and faults them in again.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


@dataclass(frozen=True)
class Capacity:
    threads: int
    gpus: float
    """What a task that can use a GPU asks for."""
    cpu_slots: int
    gpu_slots: int
    workers: int | None

    def slots(self, uses_torch: bool) -> int:
        """How many such tasks run at once."""
        slots = min(self.cpu_slots, self.gpu_slots) if uses_torch and self.gpus else self.cpu_slots
        return min(slots, self.workers or slots)


@contextmanager
def open_cluster(link: Link, home: Home, resources: Resources, needs_gpu: bool) -> Iterator[Capacity]:
    options: dict[str, Any] = {"log_to_driver": False, "runtime_env": {"env_vars": dict(_KEEP_MEMORY)}}
    if address := loopback.ray_address():
        try:
            context = ray.init(address=address, **options)
        except Exception as error:
            raise LeakgridError(f"Can't join the Ray cluster at RAY_ADDRESS={address}: {error}") from error
        token = ""
    else:
        context = start_private(home, link.scratch, **options)
        token = f" (its token is in {home.path / 'ray-token'})"
    try:
        if context.dashboard_url:
            link.send(Notice(f"Ray dashboard: http://{context.dashboard_url}{token}"))
        yield _capacity(link, resources, needs_gpu)
    finally:
        if address:  # a private cluster ends with this process's session, which is quicker
            ray.shutdown()


def start_private(home: Home, scratch: Path, **options: Any) -> Any:
    """Start a cluster on loopback that only this user can reach, and that asks nothing of the network."""
    os.environ.pop("RAY_AUTH_TOKEN", None)
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN_PATH=str(_token(home)))
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())  # which would otherwise follow HOME
    real_home = str(Path.home())
    options.setdefault("runtime_env", {}).setdefault("env_vars", {})["HOME"] = real_home
    if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) < (os.cpu_count() or 0):
        options.setdefault("num_cpus", len(os.sched_getaffinity(0)))  # as under taskset or Slurm
    os.environ["HOME"] = str(loopback.decoy_home(scratch))
    try:
        return ray.init(
            address="local",
            include_dashboard=True,
            dashboard_host="127.0.0.1",
            _temp_dir=str(scratch),
            **options,
        )
    finally:
        os.environ["HOME"] = real_home


def _token(home: Home) -> Path:
    path = home.path / "ray-token"
    with FileLock(home.path / "locks" / "ray-token"):
        path.touch(mode=0o600)
        if not path.read_text():
            path.write_text(secrets.token_hex(32))
    return path


def _capacity(link: Link, resources: Resources, needs_gpu: bool) -> Capacity:
    """A task that asks for more than any node has would wait for ever, so that is refused here."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cpu_slots = sum(int(node.get("CPU", 0) // resources.threads) for node in nodes)
    if not cpu_slots:
        largest = max(node.get("CPU", 0) for node in nodes)
        raise InputError(f"resources.threads is {resources.threads}, but no node has more than {largest:g} CPUs.")

    cards = sum(int(node.get("GPU", 0)) for node in nodes if node.get("CPU", 0) >= resources.threads)
    gpus = (1.0 if resources.gpus is None else resources.gpus) if needs_gpu else 0.0
    if gpus and not (cards and ray.get(cuda_works.options(num_gpus=gpus).remote())):
        reason = "torch can't use the GPUs that Ray sees" if cards else "Ray sees no GPU"
        if resources.gpus is not None:
            raise InputError(f"resources.gpus is {resources.gpus:g}, but {reason}. Set it to auto or 0.")
        if cards:
            link.send(Notice(f"Training on the CPU, because {reason}.", warning=True))
        gpus = 0.0
    return Capacity(resources.threads, gpus, cpu_slots, cards * int(1 / gpus) if gpus else 0, resources.workers)
