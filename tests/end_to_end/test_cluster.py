"""A cluster that the user started, with a GPU that is declared but not there."""

import pytest
import torch

from leakgrid.engine.processes import Child
from leakgrid.home import Home

SPEC = {"name": "joined", "data": "digits", "model": "mlp", "grid": {"n": 20}, "repeats": 2}
SERVER = """
from leakgrid.cluster.session import start_private

def serve(link, home):
    link.send(start_private(home, link.scratch, num_cpus=2, num_gpus=1).address_info["address"])
    link.stopping.wait()
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("cluster"))
    home.create()
    (home.path / "server.py").write_text(SERVER)
    child = Child("server:serve", {"home": home}, home.path / "log", {"PYTHONPATH": str(home.path)})
    try:
        child.start()
        address = child.receive()
        assert isinstance(address, str), child.log.read_text()
        token = str(home.path / "ray-token")
        yield {
            "RAY_ADDRESS": address,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": token,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
    finally:
        child.end()


def test_a_gpu_is_used_if_torch_can_and_the_cpu_otherwise(project, cluster):
    done = project.write(SPEC).call("run", "spec.yaml", **cluster)
    (run,) = project.runs("joined", "cell")
    assert (run.data.tags["leakgrid.device"] != "cpu") == torch.cuda.is_available()
    assert ("torch can't use the GPUs" in done.stderr) != torch.cuda.is_available()


def test_a_request_that_no_node_can_meet_is_refused(project, cluster):
    done = project.write(SPEC).call("run", "spec.yaml", "--set", "resources.threads=3", status=2, **cluster)
    assert "no node has more than 2 CPUs" in done.stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no CUDA device")
def test_a_gpu_that_was_demanded_is_never_swapped_for_the_cpu(project, cluster):
    done = project.write(SPEC).call("run", "spec.yaml", "--set", "resources.gpus=1", status=2, **cluster)
    assert "resources.gpus is 1, but torch can't use" in done.stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no CUDA device")
def test_gpu_tasks_ask_ray_for_their_share_and_torch_for_cuda(project, cluster):
    """The scheduler is told that the declared card works, so its tasks get as far as CUDA's own error."""
    script = """
import threading, ray
from leakgrid.cluster.scheduler import Scheduler
from leakgrid.cluster.session import Capacity
from leakgrid.engine.work import Item
from leakgrid.home import Home
from leakgrid.plan import make_plan

def probe(link, spec):
    ray.init()
    plan = make_plan(spec, Home(link.scratch))
    scheduler = Scheduler(Capacity(1, 0.25, 2, 4, None), plan.sources, None, threading.Event())
    free, done = [], threading.Event()

    def watch():
        while not done.wait(0.05):
            free.append(ray.available_resources().get("GPU", 0))

    threading.Thread(target=watch).start()
    (result,) = scheduler.run([Item(plan.cells[0].units()[0], True, 1.0)])
    done.set()
    link.send((min(free), result.cause))
"""
    (project.folder / "probe.py").write_text(script)
    child = Child("probe:probe", {"spec": SPEC}, project.folder / "log", cluster | {"PYTHONPATH": str(project.folder)})
    try:
        child.start()
        least_free, cause = child.receive()
    finally:
        child.end()
    assert least_free == 0.75
    assert "torch/cuda" in cause
