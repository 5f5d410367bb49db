"""Marked rows, from the commands to a real MLflow server, and what `delete` leaves."""

import os
import signal
import socket

import pandas as pd
import pytest

from clusters import free_port
from helpers import Project
from planted import MARK, marked_files, marked_in, planted_table

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("nobody")]
DATA = {"kind": "file", "path": "rows.csv", "label": "y", "id": "key", "group": "patient"}
SWEEP = {"name": "swept", "data": DATA, "model": "logistic", "grid": {"n": 120}, "repeats": 4}
SWEEP["audit"] = {"references": 2, "by": ["site", "age", "patient"]}
FAILS = f"""
def fit(X, y):
    if len(X) > 150:
        raise ValueError("could not convert string to float: '{MARK[:2]}" + "{MARK[2:]}'")
    from sklearn.tree import DecisionTreeClassifier
    return DecisionTreeClassifier().fit(X, y)
"""
AUDIT = [
    "audit",
    "scores.csv",
    "--member",
    "seen",
    "--label",
    "y",
    "--logits",
    "p0,p1,p2,p3",
    "--id",
    "key",
    "--group",
    "patient",
    "--by",
    "site,age",
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The server of another home, which has one sweep of the marked rows."""
    host, port = Project(tmp_path_factory.mktemp("server")), free_port()
    planted_table().to_csv(host.folder / "rows.csv", index=False)
    host.write(SWEEP | {"name": "Wombat"}).call("run", "spec.yaml", ray=False)
    running = host.start("ui", "--port", str(port))
    running.until(lambda: "MLflow UI" in running.out.read_text())
    yield host, f"http://127.0.0.1:{port}"
    running.process.send_signal(signal.SIGINT)
    running.finish()


def test_no_mark_reaches_a_reports_folder_or_the_server_and_delete_says_what_is_left(project, server):
    (host, uri), table = server, planted_table()
    there = {"forked": True, "MLFLOW_TRACKING_URI": uri}
    table.to_csv(project.folder / "rows.csv", index=False)
    logits = {"p0": -9, "p1": -9, "p2": table["a"], "p3": table["b"] / 9}
    table.assign(seen=table.index < 200, **logits).to_csv(project.folder / "scores.csv", index=False)
    (project.folder / "fails.py").write_text(FAILS)

    project.call(*AUDIT, **there)
    project.write(SWEEP).call("run", "spec.yaml", ray=False, **there)
    failing = SWEEP | {"name": "failing", "model": {"kind": "python", "fit": "fails.py:fit"}, "grid": {"n": [60, 160]}}
    said = project.write(failing).call("run", "spec.yaml", status=1, ray=False, **there)
    assert MARK in said.stdout + said.stderr
    search = {"name": "found", "grid": {"n": 60, "model.l2": [0.01, 1]}, "search": {"min_test_accuracy": 0.3}}
    project.write(SWEEP | search).call("search", "spec.yaml", **there)
    assert MARK in project.call("results", "swept", "--most-exposed", "3").stdout
    project.call("report", "swept", "--with-rows")

    home, stores = project.folder / ".leakgrid", host.folder / ".leakgrid"
    assert len(list((home / "sweeps").iterdir())) == 5
    assert marked_files(home / "confidential")
    assert marked_files(home / "sweeps", stores / "mlflow-artifacts") == {}
    assert marked_in(b"".join(file.read_bytes() for file in stores.glob("mlflow.db*"))) == []
    (run,) = project.runs("swept", "cell", uri)
    (file,) = stores.rglob(f"{run.info.run_id}/artifacts/per_example.csv")
    members = project.results("swept", "--per-example").query("member")
    expected = members[["repeat", "fil"]].sort_values(["repeat", "fil"], ascending=[True, False], ignore_index=True)
    pd.testing.assert_frame_equal(pd.read_csv(file), expected)

    (parent,), client = project.runs("swept", "sweep", uri), project.mlflow(uri)
    assert "It keeps their settings and metrics" in project.call("delete", "swept", **there).stdout
    assert client.get_experiment_by_name("swept") is None
    assert "mlflow.note.content" not in client.get_run(parent.info.run_id).data.tags
    assert [client.list_artifacts(each.info.run_id) for each in (parent, run)] == [[], []]
    assert not list((home / "confidential").iterdir())


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to connect as another user")
@pytest.mark.parametrize(("family", "address"), [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::ffff:127.0.0.1")])
def test_another_user_of_the_machine_gets_nothing_from_the_server(server, family, address):
    def asked_by(user):
        os.seteuid(user)
        try:
            connection = socket.socket(family)
        finally:
            os.seteuid(0)
        with connection:
            connection.connect((address, int(server[1].rpartition(":")[2])))
            connection.sendall(b"GET /health HTTP/1.0\r\nHost: 127.0.0.1\r\nX-Forwarded-For: 127.0.0.1\r\n\r\n")
            return connection.recv(12)

    assert [asked_by(0), asked_by(65534)] == [b"HTTP/1.1 200", b"HTTP/1.1 403"]


def test_after_delete_a_browser_finds_neither_experiment_nor_run_and_the_home_has_none_of_its_names(server, browser):
    (host, uri), page = server, browser.new_page()
    (run,) = host.runs("Wombat", "sweep")
    link = f"{uri}/#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}?workflowType=machine_learning"
    page.set_default_timeout(90_000)
    page.goto(link)
    page.get_by_text("leakage AUC").first.wait_for()
    host.call("report", "Wombat", "--with-rows")

    assert "MLflow" not in host.call("delete", "Wombat").stdout
    page.reload()
    page.get_by_text("not found").first.wait_for()
    page.goto(f"{uri}/#/experiments?workflowType=machine_learning")
    page.get_by_role("link", name="Default").wait_for()
    assert "Wombat" not in page.content()
    home = host.folder / ".leakgrid"
    assert not list(home.glob("store/*/*"))
    assert marked_files(home) == {}
    files = [file for file in home.rglob("*") if file.is_file()]
    assert [file for file in files if b"Wombat" in file.name.encode() + file.read_bytes()] == []
