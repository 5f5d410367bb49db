"""Clusters that the user started, with GPUs that are declared but not there."""

import json

import pytest
import torch
import yaml

from clusters import Cluster, assert_as_if_undisturbed, free_port, kill, titled, undisturbed
from helpers import CHECKOUT, ONE_WORKER, Project
from leakgrid.processes import loopback
from leakgrid.processes.children import Child
from leakgrid_workers.jobs.job import has_bf16

SPEC = {"name": "joined", "data": "digits", "model": "mlp", "grid": {"n": 20}, "repeats": 2}
without_cuda = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no CUDA device")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(Project(tmp_path_factory.mktemp("cluster"))) as nodes:
        for _ in range(2):
            nodes.add("--cpus=3", "--gpus=1")
        yield nodes


def test_a_gpu_is_used_if_torch_can_and_a_refusal_hides_no_results(project, cluster):
    settings = {"RAY_ADDRESS": f"127.0.0.1:{cluster.port}", "RAY_AUTH_TOKEN_PATH": str(cluster.token_file)}
    project.write(SPEC | {"model": "small_cnn"})
    done = project.call("run", "spec.yaml", ONE_WORKER, forked=True, RAY_AUTH_MODE="token", **settings)
    (run,) = project.runs("joined", "cell")
    assert (run.data.tags["leakgrid.device"] != "cpu") == torch.cuda.is_available()
    assert run.data.params["train.precision"] == ("bf16" if has_bf16() else "fp32")
    has_remedy = "Update the NVIDIA driver" in done.stderr or "Install a CUDA build" in done.stderr
    assert ("torch can't use the GPUs" in done.stderr) == has_remedy != torch.cuda.is_available()

    done = project.write(SPEC).call(
        "run", "spec.yaml", "--set=resources={threads: 4, gpus: 0}", *cluster.options, status=2
    )
    assert "no node has more than 3 CPUs" in done.stderr
    assert list(project.results("joined")["status"]) == ["finished"]
    if not torch.cuda.is_available():
        done = project.call("run", "spec.yaml", "--set=resources.gpus=1", "--set=seed=1", *cluster.options, status=2)
        assert "resources.gpus is 1, but torch can't use" in done.stderr


SCHEDULE = """
import threading, time, ray
from dataclasses import replace
from ray.util import state
from leakgrid.cluster import scheduler
from leakgrid.cluster.session import Request
from leakgrid.engine.runner import Item, Result, Supplies
from leakgrid.store.home import Home
from leakgrid.plans.plan import make_plan
from leakgrid_workers.data.rows import Pool

def probe(link, spec, device, version=None, seconds=0):
    ray.init()
    if version:
        scheduler.source_digest = lambda: version
    plan = make_plan(spec, Home(link.scratch))
    type(plan.cells[0].family).USES_TORCH = True  # here alone, so any model is sent to a GPU

    class Slow(Pool):
        def draw(self, *place):
            time.sleep(seconds)
            return super().draw(*place)

    cargo = scheduler.Cargo({data: Slow(**vars(replace(pool))) for data, pool in plan.cargo.items()})
    items = [Item(cell.units()[0], 1000.0) for cell in plan.cells]
    halves = scheduler.RayRunner(Request(1, 0.5, None, device), cargo, threading.Event())
    cancelled, cancel = [], ray.cancel
    ray.cancel = lambda task, **how: (cancelled.append(task), cancel(task, **how))
    events = halves.run(items, lambda _: Supplies())
    causes = [event.cause for event in events if isinstance(event, Result)]
    mine = [("job_id", "=", ray.get_runtime_context().get_job_id()), ("state", "=", "FINISHED")]
    while len(tasks := state.list_tasks(filters=mine, detail=True)) < causes.count(""):
        time.sleep(0.2)
    (data,) = map(cargo.reference, plan.sources)
    copies = ray.experimental.get_object_locations([data])[data]["node_ids"]
    tasks = [task.asdict() for task in tasks]
    link.send({"causes": causes, "tasks": tasks, "copies": copies, "cancelled": len(cancelled)})
"""


def test_tasks_land_on_both_nodes_within_their_fractions_and_share_one_copy_of_the_data(cluster):
    """The runner takes the declared cards as real. The jobs need no torch, and sleep so that they overlap."""
    spec = SPEC | {"model": "least_squares", "data": {"kind": "digits", "classes": [0, 1]}}
    spec["grid"] = {"n": 20, "seed": list(range(6))}
    found = cluster.call_in_driver(SCHEDULE, spec=spec, device="cpu", seconds=8)
    tasks = found["tasks"]
    assert found["causes"] == [""] * 6
    assert {task["name"] for task in tasks} == {f"n=20 epsilon=0 method=standard seed={seed}" for seed in range(6)}
    assert all(task["required_resources"] == {"CPU": 1, "GPU": 0.5} for task in tasks)
    nodes = {task["node_id"] for task in tasks}
    assert (len(nodes), sorted(found["copies"])) == (2, sorted(nodes))

    def alongside(task):
        here = [other for other in tasks if other["node_id"] == task["node_id"]]
        return sum(other["start_time_ms"] <= task["start_time_ms"] < other["end_time_ms"] for other in here)

    assert max(map(alongside, tasks)) == 2  # each node has the CPUs for three


@without_cuda
def test_a_gpu_task_asks_torch_for_cuda(cluster):
    (cause,) = cluster.call_in_driver(SCHEDULE, spec=SPEC, device="cuda")["causes"]
    assert "torch/cuda" in cause


def test_a_node_with_other_code_trains_nothing(cluster):
    found = cluster.call_in_driver(SCHEDULE, spec=SPEC, device="cpu", version="another")
    (cause,) = found["causes"]
    assert "has another build of leakgrid" in cause
    assert found["cancelled"] == 0  # Ray can crash a driver that cancels a task as it finishes


def test_a_wrong_address_or_token_is_explained(project, cluster):
    project.write(SPEC)
    assert (
        "No Ray cluster answers"
        in project.call("run", "spec.yaml", f"--address=127.0.0.1:{free_port()}", status=1).stderr
    )
    (project.folder / "token").write_text("wrong")
    done = project.call("run", "spec.yaml", *cluster.options[:2], "--token-file=token", status=1)
    assert (
        done.stderr.strip()
        .splitlines()[-1]
        .startswith(f"The Ray cluster at 127.0.0.1:{cluster.port} refused the token")
    )
    done = project.call("node", *cluster.options[:2], "--token-file=token", status=1)
    assert "refused the token" in done.stderr


ON_A_FAULTY_CARD = """
import os, threading, ray
from dataclasses import replace
from leakgrid.cluster import scheduler
from leakgrid.cluster.session import Request
from leakgrid.engine.runner import Item, Result, Retry, Supplies
from leakgrid.store.home import Home
from leakgrid.plans.plan import make_plan
from leakgrid_workers.data.rows import Pool

def probe(link, spec):
    ray.init()
    plan = make_plan(spec, Home(link.scratch))
    type(plan.cells[0].family).USES_TORCH = True

    class Faulty(Pool):
        def draw(self, seed, *place):
            if seed == 1 or "BROKEN" in os.environ:
                os.environ["BROKEN"] = "for good"
                raise RuntimeError("CUDA error: an illegal memory access was encountered")
            if seed == 3 and ray.get_runtime_context().get_assigned_resources()["GPU"] < 1:
                raise RuntimeError("CUDA out of memory")
            return super().draw(seed, *place)

    cargo = scheduler.Cargo({data: Faulty(**vars(replace(pool))) for data, pool in plan.cargo.items()})
    items = [Item(cell.units()[0], 1.0) for cell in plan.cells]
    runner = scheduler.RayRunner(Request(1, 0.5, 1, "cpu"), cargo, threading.Event())
    events = [event for event in runner.run(items, lambda _: Supplies()) if isinstance(event, Result | Retry)]
    link.send({"events": [(event.item.unit.job.recipe.seed, type(event).__name__, event.cause) for event in events]})
"""


@pytest.mark.slow
def test_a_cuda_error_ends_its_process_and_lack_of_memory_gets_a_larger_share(cluster):
    spec = SPEC | {"model": "least_squares", "data": {"kind": "digits", "classes": [0, 1]}}
    events = cluster.call_in_driver(ON_A_FAULTY_CARD, spec=spec | {"grid": {"n": 20, "seed": list(range(8))}})["events"]
    assert {seed: not cause for seed, kind, cause in events if kind == "Result"} == {
        seed: seed != 1 for seed in range(8)
    }
    assert [(seed, cause[-10:]) for seed, kind, cause in events if kind == "Retry"] == [(3, "asks for 1")]


@pytest.mark.slow
def test_the_dashboard_opens_with_the_token_and_shows_a_running_sweeps_cells_by_name(project, cluster, browser):
    spec = {"name": "seen", "data": "gaussian", "model": "linear_loss", "grid": {"n": 4000}, "repeats": 4000}
    running = project.write(spec).start("run", "spec.yaml", ONE_WORKER, *cluster.options)
    running.until(lambda: "Ray dashboard" in running.err.read_text())
    page = browser.new_page()
    page.goto(f"http://127.0.0.1:{cluster.dashboard_port}/#/jobs")
    page.locator("input[type=password]").fill(cluster.token_file.read_text())
    page.keyboard.press("Enter")
    page.locator("tr", has_text="RUNNING").get_by_role("link").first.click(timeout=60_000)
    page.get_by_text("Task Table").click()
    page.get_by_text("n=4000 epsilon=0 method=standard").first.wait_for(timeout=60_000)
    assert running.process.poll() is None
    running.process.terminate()
    assert running.finish().returncode == 130


@pytest.mark.slow
def test_a_model_whose_node_is_killed_resumes_on_another_with_the_same_weights(project, tmp_path_factory):
    spec = SPEC | {
        "model": "small_cnn",
        "grid": {"n": 60, "epsilon": 0.1, "method": "fgsm_rs"},
        "train": {"epochs": 300, "augment": True, "audit_epochs": [2]},
        "resources": {"checkpoint_seconds": 0.3},
    }
    with Cluster(Project(tmp_path_factory.mktemp("nodes"))) as nodes:
        nodes.add("--cpus=0")
        doomed = nodes.add("--cpus=1")
        running = project.write(spec).start("run", "spec.yaml", *nodes.options)
        running.until(lambda: list(project.folder.glob(".leakgrid/checkpoints/*+1")))
        doomed.look()
        assert titled(doomed.survivors(), "ray::n=60")
        kill([each for each in doomed.survivors() if each.name() == "raylet" or titled([each], "ray::")])
        assert doomed.finish().returncode == 1
        nodes.add("--cpus=1")
        done = running.finish()
    assert done.returncode == 0, done.stderr
    assert "repeat 0, is being retried" in done.stderr
    assert "repeat 0, resumes from its checkpoint at epoch" in done.stderr
    assert_as_if_undisturbed(project, undisturbed(spec, tmp_path_factory.mktemp("calm")))


AUTOSCALED = """
import os, subprocess, sys
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID as HEAD
from leakgrid.processes import loopback

def serve(link, arguments):
    head = {"RAY_CLOUD_INSTANCE_ID": HEAD, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD}
    head["RAY_NODE_TYPE_NAME"] = "ray.head.default"
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", f"--temp-dir={link.scratch}", *arguments]
    link.send(subprocess.run(command, env=os.environ | head | loopback.node_settings(link.scratch)).returncode)
    link.stopping.wait()
"""


@pytest.mark.slow
def test_an_autoscaler_gets_its_chance_before_a_request_is_refused(project):
    """Ray's real autoscaler, with its provider that starts nodes on this machine."""
    port, folder = free_port(), project.folder
    provider = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
    groups = {"ray.head.default": ({"CPU": 0}, 0), "workers": ({"CPU": 2, "object_store_memory": 10**8}, 1)}
    groups["cards"] = {"CPU": 4, "GPU": 1, "object_store_memory": 10**8}, 1
    pods = yaml.safe_load((CHECKOUT / "deploy" / "kuberay" / "cluster.yaml").read_text())["spec"]["workerGroupSpecs"]
    config = {
        "cluster_name": "scaled",
        "max_workers": 2,
        "provider": {
            "type": "external",
            "module": provider,
            "use_node_id_as_ip": True,
            "gcs_address": f"127.0.0.1:{port}",
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{
            f"{stage}_commands": []
            for stage in ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            name: {"resources": resources, "node_config": {}, "max_workers": most}
            for name, (resources, most) in groups.items()
        },
    }
    # Only a node with a GPU has three CPUs, and a sweep that needs no GPU must not add one.
    config["available_node_types"]["cards"]["labels"] = pods[0]["labels"]
    config["provider"] |= {"disable_node_updaters": True, "disable_launch_config_check": True, "launch_multiple": True}
    (folder / "cluster.json").write_text(json.dumps(config))
    (folder / "scaled.py").write_text(AUTOSCALED)
    arguments = [f"--autoscaling-config={folder / 'cluster.json'}", f"--port={port}", "--num-cpus=0"]
    arguments += ["--include-dashboard=false", f"--ray-client-server-port={free_port()}", "--min-worker-port=0"]
    arguments += ["--max-worker-port=0", "--dashboard-agent-listen-port=0"]
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "the-token-of-this-test"}
    settings = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1", "PYTHONPATH": str(folder), **token}
    child = Child("scaled:serve", {"arguments": arguments}, folder / "log", settings | loopback.SINGLE_NODE)
    try:
        child.start()
        assert child.receive() == 0, child.log.read_text()
        project.write({"name": "scaled", "data": "gaussian", "model": "linear_loss", "grid": {"n": 2}, "repeats": 4})
        run = ["run", "spec.yaml", f"--address=127.0.0.1:{port}"]
        refused = project.start(*run, "--set=resources.threads=3", "--home=other", **token)
        assert "trained" in project.call(*run, "--set=resources.threads=2", **token).stderr
        done = refused.finish()
        assert (done.returncode, "resources.threads is 3, but no node" in done.stderr) == (2, True), done.stderr
    finally:
        child.end()


NO_POD_COMES = """
from types import SimpleNamespace
import ray
from leakgrid.cluster import session

def probe(link):
    ray.init()
    session.may_grow, session.is_adding_nodes, session._AUTOSCALER_SECONDS = lambda _: True, lambda: True, 1
    quiet = SimpleNamespace(stopping=link.stopping, send=print)
    link.send({"answer": session._try(quiet, session.Request(64, timeout=2), ray.remote(lambda: 1))})
"""


@pytest.mark.slow
def test_a_node_that_is_promised_and_never_comes_is_given_up_on(cluster):
    assert cluster.call_in_driver(NO_POD_COMES) == {"answer": None}
