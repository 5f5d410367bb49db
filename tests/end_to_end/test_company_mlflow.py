"""A real MLflow server, behind a proxy that refuses files and is often busy."""

import http.client
import http.server
import itertools
import json
import signal
import threading

import pytest

from clusters import free_port
from helpers import Project

pytestmark = pytest.mark.slow
SPEC = {"name": "proxied", "data": "gaussian", "model": "linear_loss", "grid": {"n": [2, 3, 4, 5, 6, 7]}, "repeats": 8}


class Proxy(http.server.BaseHTTPRequestHandler):
    def relay(self):
        body, rules = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server
        rules.seen.append((self.command, self.path, self.headers.get("Authorization"), body))
        if self.command == "PUT" and rules.refuses_files:
            status, answer = 413, b"Too large"
        elif self.command in ("POST", "PUT") and (busy := next(rules.moods)):
            status, answer = busy, b'{"message": "Later"}' if busy == 429 else b"Later"
        else:
            (connection := http.client.HTTPConnection("127.0.0.1", rules.behind)).request(
                self.command, self.path, body, {"Content-Type": self.headers.get("Content-Type", "")}
            )
            status, answer = (response := connection.getresponse()).status, response.read()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST = do_PUT = do_PATCH = relay

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    host, port = Project(tmp_path_factory.mktemp("server")), free_port()
    host.write(SPEC | {"name": "first", "grid": {"n": 2}}).call("run", "spec.yaml", ray=False)
    running = host.start("ui", "--port", str(port))
    running.until(lambda: "MLflow UI" in running.out.read_text())
    yield port
    running.process.send_signal(signal.SIGINT)
    running.finish()


@pytest.fixture
def proxy(server):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as found:
        found.behind, found.seen, found.refuses_files = server, [], True
        found.moods, found.uri = itertools.cycle([429, 0, 0, 0, 503, 0, 0, 0]), f"http://127.0.0.1:{found.server_port}"
        threading.Thread(target=found.serve_forever, args=[0.01]).start()
        yield found
        found.shutdown()


def test_every_cell_has_its_metrics_in_one_run_and_sync_sends_the_files_later(project, server, proxy):
    direct = f"http://127.0.0.1:{server}"
    said = project.write(SPEC).call("run", "spec.yaml", MLFLOW_TRACKING_URI=proxy.uri).stdout
    assert "The runs are on your MLflow server" not in said
    for part in ("metrics of 6 cells are there", "per_example.csv of 6 cells", "413", "`leakgrid sync`"):
        assert part in said
    runs = project.runs("proxied", "cell", direct)
    assert sorted(run.data.metrics["loss_gap"] for run in runs) == pytest.approx(
        sorted(project.results("proxied")["loss_gap"])
    )
    assert {(run.info.status, run.data.tags["leakgrid.lacks"]) for run in runs} == {("FINISHED", "per_example.csv")}
    assert "has not taken" in project.call("sync", status=1, MLFLOW_TRACKING_URI=proxy.uri).stderr

    proxy.refuses_files = False
    project.call("sync", MLFLOW_TRACKING_URI=proxy.uri)
    runs = project.runs("proxied", "sweep", direct) + project.runs("proxied", "cell", direct)
    assert [("leakgrid.lacks" in run.data.tags, run.info.status) for run in runs] == [(False, "FINISHED")] * 7
    files = [{file.path for file in project.mlflow(direct).list_artifacts(run.info.run_id)} for run in runs]
    assert ({"report.html", "results.csv"} <= files[0], files[1:]) == (True, [{"per_example.csv"}] * 6)
    assert project.call("sync", MLFLOW_TRACKING_URI=proxy.uri).stdout == "MLflow is up to date.\n"


def test_databricks_gets_its_token_and_an_experiment_in_a_folder_that_the_user_names(project, server, proxy):
    """The proxy stands for the workspace. It has no store for files, so only the metrics arrive."""
    settings = {"MLFLOW_TRACKING_URI": "databricks", "DATABRICKS_HOST": proxy.uri, "DATABRICKS_TOKEN": "secret"}
    spec = SPEC | {"name": "bricks", "grid": {"n": 2}}
    done = project.write(spec).call("run", "spec.yaml", ray=False, forked=True, **settings)
    assert "Set LEAKGRID_MLFLOW_FOLDER" in done.stdout
    project.start("sync", LEAKGRID_MLFLOW_FOLDER="/Users/me/", **settings).finish()
    (run,) = project.runs("/Users/me/bricks", "cell", f"http://127.0.0.1:{server}")
    writes = [(token, json.loads(body)) for _, path, token, body in proxy.seen if path.endswith("log-batch")]
    assert (run.info.status, {token for token, _ in writes}) == ("FINISHED", {"Bearer secret"})
    assert max(len(batch.get("params", ())) for _, batch in writes) <= 100
