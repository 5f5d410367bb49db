"""Starting or joining a Ray cluster, and deciding what each task asks of it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import psutil
import ray
from ray.exceptions import AuthenticationError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from leakgrid.cluster.addresses import check_reachable, wrong_token
from leakgrid.cluster.patches import is_adding_nodes, keep_submission_on_the_head
from leakgrid.processes import loopback
from leakgrid.processes.children import Link, Notice
from leakgrid.spec.model import Resources
from leakgrid.store import tokens
from leakgrid.store.home import Home
from leakgrid_workers.base.errors import InputError, LeakgridError
from leakgrid_workers.jobs.job import cuda_problem, has_bf16

_GROUP_LABEL = "ray.io/node-group"
_GPU_POD_LABEL = "leakgrid.gpu-only"
NOT_ON_GPU_PODS = {_GPU_POD_LABEL: "!true"}
"""So that an autoscaler never adds a node with this label for a task that needs no GPU."""
_NODE_SECONDS = 1800
_JOIN_SECONDS = 30
_STARTS = 3
_AUTOSCALER_SECONDS = 20
"""It looks at demand every 5 s."""


@dataclass(frozen=True)
class Request:
    threads: int
    gpus: float = 0.0
    """What a task that can use a GPU asks for."""
    workers: int | None = None
    gpu_device: str = "cuda"
    timeout: float | None = None

    @property
    def node_seconds(self) -> float:
        """How long to wait for a node that doesn't come."""
        return self.timeout or _NODE_SECONDS

    def slots(self, nodes: list[dict[str, Any]], on_gpu: bool) -> int:
        """How many such tasks these nodes can run at once."""
        total = 0
        for node in nodes:
            cpus, cards = (int(node["Resources"].get(name, 0)) for name in ("CPU", "GPU"))
            fit = cpus // self.threads
            if on_gpu and self.gpus:
                total += min(fit, cards * int(1 / self.gpus + 1e-9))
            elif node["Labels"].get(_GPU_POD_LABEL) != "true":
                total += fit
        return total


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def may_grow(nodes: list[dict[str, Any]]) -> bool:
    """Nodes that an autoscaler or KubeRay started say which group they are in."""
    return any(node["Labels"].get(_GROUP_LABEL) for node in nodes)


def negotiate(link: Link, resources: Resources, card_share: float) -> Request:
    """Decide what each task asks for. Refuse what no node can give, since such a task would wait for ever.

    `card_share` is what `gpus: auto` comes to, or 0 if no task has a use for a GPU.
    """
    _await_a_worker(link)
    request, reason = Request(resources.threads, 0.0, resources.workers, timeout=resources.timeout), None
    if card_share and resources.gpus != 0:
        with_gpu = replace(request, gpus=resources.gpus or card_share)
        if (problem := _try(link, with_gpu, ray.remote(max_calls=1)(cuda_problem))) == "":
            return with_gpu
        reason = problem and f"torch can't use the GPUs that Ray sees. {problem}"
        if reason and resources.gpus is None:
            link.send(Notice(f"Training on the CPU, because {reason}.", warning=True))
        elif resources.gpus is None and loopback.ray_address():
            link.send(Notice("Training on CPUs, since no node has a GPU for it now."))

    if not request.slots(nodes := live_nodes(), False) and _try(link, request, ray.remote(lambda: True)) is None:
        largest = max(node["Resources"].get("CPU", 0) for node in nodes)
        coming = ", and the cluster has added none that has" if may_grow(nodes) else ""
        raise InputError(
            f"resources.threads is {resources.threads}, but no node has more than {largest:g} CPUs{coming}."
        )
    if card_share and resources.gpus:
        cards = any(node["Resources"].get("GPU") for node in nodes)
        reason = reason or (f"no node with a GPU has {resources.threads} CPUs" if cards else "Ray sees no GPU")
        raise InputError(f"resources.gpus is {resources.gpus:g}, but {reason}. Set it to auto or 0.")
    return request


def cards_have_bf16(link: Link, request: Request) -> bool:
    """Ask one card for them all. The question reserves none of it, so a busy card answers at once."""
    bf16_works = ray.remote(max_calls=1)(has_bf16)
    with_cards = [node["NodeID"] for node in live_nodes() if node["Resources"].get("GPU")]
    if not with_cards:
        return bool(_try(link, replace(request, gpus=1.0), bf16_works))  # an autoscaler may add one
    unhidden = {f"RAY_EXPERIMENTAL_NOSET_{maker}_VISIBLE_DEVICES": "1" for maker in ("CUDA", "HIP")}
    there = NodeAffinitySchedulingStrategy(min(with_cards), soft=False)
    probe = bf16_works.options(num_cpus=0, scheduling_strategy=there, runtime_env={"env_vars": unhidden})
    try:
        return ray.get(probe.remote())
    except RayError as error:
        raise LeakgridError(f"Can't ask the cluster's GPUs if they have bf16. Set train.precision. {error}") from error


def _await_a_worker(link: Link) -> None:
    """Wait for a node with CPUs. A head that trains nothing is often up a little before its workers."""
    deadline = time.monotonic() + _JOIN_SECONDS
    while not (may_grow(nodes := live_nodes()) or Request(1).slots(nodes, False) or link.stopping.wait(0.5)):
        if time.monotonic() > deadline:
            raise InputError(f"The cluster has no CPUs for tasks, and no worker joined it in {_JOIN_SECONDS} s.")


def _try(link: Link, request: Request, probe: Any) -> Any:
    """What the probe returns on a node that fits the request, or None if there will be no such node."""
    nodes = live_nodes()
    if not (request.slots(nodes, True) or may_grow(nodes)):
        return None
    selector = None if request.gpus else NOT_ON_GPU_PODS
    answer = probe.options(num_cpus=request.threads, num_gpus=request.gpus, label_selector=selector).remote()
    started = hopeful = time.monotonic()
    told = False
    while not ray.wait([answer], timeout=0.5)[0]:
        if link.stopping.is_set():
            raise LeakgridError("Stopped while waiting for the cluster.")
        if request.slots(live_nodes(), True) or (
            time.monotonic() - started < request.node_seconds and is_adding_nodes()
        ):
            hopeful = time.monotonic()
        elif time.monotonic() - hopeful > _AUTOSCALER_SECONDS:
            ray.cancel(answer)
            return None
        if not told and hopeful - started > _AUTOSCALER_SECONDS:
            told = True
            text = f"Waiting for the cluster to have room for a task of {describe(request, True)}."
            advice = f" A node that is being added gets {request.node_seconds:g} s, which resources.timeout sets."
            advice += " If it will never have a GPU, set resources.gpus to 0." if request.gpus else ""
            link.send(Notice(text + advice, stage="waiting for the cluster"))
    try:
        return ray.get(answer)
    except RayError as error:
        raise LeakgridError(f"The cluster can't run leakgrid's tasks. Does each node have it? {error}") from error


def describe(request: Request, on_gpu: bool) -> str:
    return f"{request.threads} CPU" + (f" and {request.gpus:g} GPU" if on_gpu and request.gpus else "")


@contextmanager
def open_cluster(link: Link, home: Home, resources: Resources, card_share: float) -> Iterator[Request]:
    if address := loopback.ray_address():
        if address != "auto":
            check_reachable(address)
        keep_submission_on_the_head()
        try:
            context = ray.init(address, log_to_driver=False, runtime_env={"env_vars": dict(loopback.FOR_WORKERS)})
        except Exception as error:
            if (
                isinstance(error, AuthenticationError)
                or "AuthenticationError" in str(error)
                or "AuthToken" in str(error)
            ):
                raise LeakgridError(wrong_token(address)) from None
            raise LeakgridError(
                f"Can't join the Ray cluster at {address}: {error}\nThis needs its token, and must run on one of its "
                "nodes. From any other machine, use leakgrid submit."
            ) from error
        token = ""
    else:
        context = _start_private(link, home)
        token = f" (to sign in, paste the token in {home.ray_token})"
    try:
        if context.dashboard_url:
            link.send(Notice(f"Ray dashboard: http://{context.dashboard_url}{token}", is_for_sweeps=True))
        yield negotiate(link, resources, card_share)
    finally:
        if address:  # a private cluster ends with this process's session, which is quicker
            ray.shutdown()


def _start_private(link: Link, home: Home) -> Any:
    """Start a cluster on loopback that only this user can reach, and that asks nothing of the network."""
    settings = tokens.settings(tokens.of_home(home)) | loopback.node_settings(link.scratch)
    os.environ.update(settings, RAY_TMPDIR=str(link.scratch))
    del os.environ["RAY_AUTH_TOKEN"]
    cpus, cause = loopback.allotted_cpus(), ""
    try:
        for _ in range(_STARTS):
            if cause:
                link.send(Notice("Ray didn't start, as happens on a busy machine. Trying again.", warning=True))
            try:
                return ray.init(
                    "local", num_cpus=cpus, include_dashboard=True, dashboard_host="127.0.0.1", log_to_driver=False
                )
            except Exception as error:
                cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
            ray.shutdown()
            for half_started in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    half_started.kill()
            if link.stopping.is_set():
                break
    finally:
        loopback.restore_home()
    raise LeakgridError(
        f"Ray didn't start in {_STARTS} tries. If the machine is very busy, run it again later: finished models are "
        f"kept. Ray says: {cause}"
    )
