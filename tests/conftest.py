import functools
import gc
import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright

import forks
from helpers import Project, settle_in_process, write_mnist
from leakgrid.processes import loopback
from leakgrid.runs import audits, reuse
from leakgrid.spec import inputs
from leakgrid_workers.data.images import MNIST_CHECKSUMS

# Before any test imports MLflow or Ray, and so that no test touches the developer's own servers or results.
os.environ.update(loopback.QUIET | loopback.SINGLE_NODE)
for name in (
    "MLFLOW_TRACKING_URI",
    "RAY_ADDRESS",
    "LEAKGRID_HOME",
    "LEAKGRID_DATA_DIR",
    "LEAKGRID_ADDRESS",
    "RAY_AUTH_TOKEN",
    "RAY_AUTH_TOKEN_PATH",
):
    os.environ.pop(name, None)

# Started as a background job, pytest would pass an ignored SIGINT on to the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
gc.set_threshold(20_000)
inputs._start = forks.trial_batch  # in this process alone, so a command that is not forked starts its own


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all that the tests import


def folder_from(variable, holds):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to a folder that holds {holds}")
    return Path(os.environ[variable]).resolve()


@pytest.fixture(scope="session")
def reference():
    return folder_from("LEAKGRID_TEST_REFERENCE", "loss_gap.csv, membership.json and fisher/")


@pytest.fixture(scope="session")
def real_data():
    return folder_from("LEAKGRID_TEST_DATA", "cifar10, cifar100, mnist, adult and iwpc")


@pytest.fixture
def project(tmp_path):
    yield (project := Project(tmp_path))
    project.end_all()


@pytest.fixture
def default_audit(monkeypatch, tmp_path):
    """`leakgrid.audit`, with its references trained in this process."""
    monkeypatch.setattr(audits, "run_plan", settle_in_process)
    monkeypatch.setattr(reuse, "run_child", forks.train_again)
    return functools.partial(audits.audit, home=tmp_path / "home", progress=False)


@pytest.fixture
def audit(default_audit):
    """The same, with no references unless they are asked for."""
    return functools.partial(default_audit, references=0)


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on the PATH")
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@pytest.fixture
def made_up_mnist(monkeypatch, tmp_path_factory):
    """Has the images of `write_mnist` pass as the real ones."""
    x, y = write_mnist(tmp_path_factory.mktemp("mnist"))
    monkeypatch.setitem(
        MNIST_CHECKSUMS, len(y), sum(int(image.sum()) * (int(label) + 1) for image, label in zip(x, y, strict=True))
    )
