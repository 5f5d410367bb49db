"""The service as `leakgrid theory serve` runs it."""

import http.client
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import requests

from helpers import Project, run_in_process
from leakgrid_theory import loss_gap, membership, regimes, size_for_gap

TOKEN = "a-token-for-this-test"
POINT = {"n": 5, "epsilon": 0.5, "value": 9.7, "standard_error": 0.1}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("service"))
    with project.theory_service() as url:
        yield project, url


@pytest.fixture(scope="module")
def url(served):
    return served[1]


def test_curves_are_the_librarys(url):
    query = {"n": [2, 10**9], "epsilon": [0.5, 3], "sigma": 2, "label_noise": 0.1}
    found = requests.get(f"{url}/v1/curves", query | {"metric": ["loss_gap", "membership_auc", "fisher_bound"]}).json()
    values = {(curve["metric"], curve["estimator"], curve["epsilon"]): curve["values"] for curve in found["curves"]}
    model = {"sigma": 2, "label_noise": 0.1}
    assert len(values) == 15
    assert values["loss_gap", "hayes", 3] == loss_gap(found["n"], 3, **model, estimator="hayes").tolist()
    assert values["membership_auc", "standard", 0] == membership(found["n"], 0, **model).auc.tolist()
    assert values["fisher_bound", "hayes", 3] == [None, None]


def test_regimes_and_the_map_agree_with_the_curves(url):
    rows = requests.get(f"{url}/v1/regimes?epsilon=1&epsilon=4&max_gap=0.1").json()["regimes"]
    assert [row["crossover_n"] for row in rows] == [regimes(1).crossover_n] * 2 + [None] * 2
    assert rows[3]["n_for_max_gap"] == size_for_gap(0.1, 4, estimator="hayes")
    for noise in (0, 0.2):
        grid = requests.get(f"{url}/v1/map", {"points": 9, "n_max": 30, "label_noise": noise}).json()
        for epsilon, row in zip(grid["epsilon"], grid["log10_ratio"], strict=True):
            robust, standard = (loss_gap(grid["n"], radius, label_noise=noise) for radius in (epsilon, 0))
            assert [10**value for value in row] == pytest.approx(robust / standard)


def test_the_overlay_judges_points(url):
    found = requests.post(f"{url}/v1/overlay", json={"points": [POINT, POINT | {"method": "hayes"}]}).json()
    assert found["verdict"] == "inconsistent"
    assert [point["verdict"] for point in found["points"]] == ["agrees", "differs"]
    assert found["points"][0]["residual"] == pytest.approx((9.7 - loss_gap(5, 0.5)) / 0.1)


def test_sweeps_appear_as_they_are_run_and_only_those_with_a_theory(served):
    project, url = served
    assert requests.get(f"{url}/v1/sweeps").json() == []
    assert not (project.folder / ".leakgrid").exists()
    spec = {"name": "g", "data": "gaussian", "grid": {"n": 4}, "repeats": 4}
    sweep, other = (
        run_in_process(spec | {"model": kind}, project.folder / ".leakgrid") for kind in ("linear_loss", "logistic")
    )
    assert [entry["id"] for entry in requests.get(f"{url}/v1/sweeps").json()] == [sweep.id]
    points = requests.get(f"{url}/v1/sweeps/{sweep.id}").json()["points"]
    assert [point["residual"] for point in points] == list(sweep.theory()["residual"])
    assert requests.get(f"{url}/v1/sweeps/{other.id}").status_code == 404


@pytest.mark.parametrize(
    "bad", ["n=0", "n=-3", "n=nan", "n=2.5", "sigma=0", "sigma=nan", "mu=inf", "label_noise=0.7", "sigm=2", "d=1&d=2"]
)
def test_a_bad_parameter_is_named(url, bad):
    answer = requests.get(f"{url}/v1/curves?epsilon=1&{bad}")
    assert (answer.status_code, answer.json()["detail"][0]["loc"][1]) == (422, bad.partition("=")[0])


@pytest.mark.parametrize(("field", "text"), [("value", "NaN"), ("n", "0"), ("n", "true"), ("label", '"\\ud800"')])
def test_a_bad_field_of_a_point_is_named(url, field, text):
    fields = ", ".join(f'"{name}": {value}' for name, value in (POINT | {field: text}).items())
    answer = requests.post(
        f"{url}/v1/overlay", f'{{"points": [{{{fields}}}]}}', headers={"Content-Type": "application/json"}
    )
    assert (answer.status_code, answer.json()["detail"][0]["loc"]) == (422, ["body", "points", 0, field])


def test_oversized_requests_are_refused_with_the_limit(url):
    many = requests.get(f"{url}/v1/curves", {"points": 10_000, "n_max": 10**9, "epsilon": range(10)})
    costly = requests.get(f"{url}/v1/map", {"points": 300, "n_max": 10**9, "label_noise": 0.3, "sigma": 1e-4})
    points = requests.post(f"{url}/v1/overlay", json={"points": [POINT] * 2001})
    streamed = requests.post(f"{url}/v1/overlay", (b" " * 100_001 for _ in range(10)))
    for answer, status, limit in (
        (many, 422, "100,000"),
        (costly, 422, "20,000,000"),
        (points, 422, "2000"),
        (streamed, 413, "1,000,000"),
    ):
        assert (answer.status_code, limit in answer.text) == (status, True)

    unsent = http.client.HTTPConnection(url.removeprefix("http://"), timeout=30)
    unsent.request("POST", "/v1/overlay", headers={"Content-Length": str(10**12)})
    assert unsent.getresponse().status == 413


def test_schemathesis_finds_no_failure(url, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json", "--checks", checks]
    done = subprocess.run(
        [*command, "--seed", "0", "--max-examples", "30"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout


def test_without_a_token_it_serves_only_loopback(served):
    project, url = served
    port = int(url.rpartition(":")[2])
    assert {
        each.laddr.ip for each in psutil.net_connections() if each.status == "LISTEN" and each.laddr.port == port
    } == {"127.0.0.1"}
    assert requests.get(f"{url}/health", headers={"Host": f"localhost:{port}"}).json() == {"status": "ok"}
    assert requests.get(f"{url}/v1/sweeps", headers={"Host": f"elsewhere.example:{port}"}).status_code == 403
    assert "LEAKGRID_THEORY_TOKEN" in project.call("theory", "serve", "--host", "0.0.0.0", status=2).stderr
    assert "at least 16" in project.call("theory", "serve", status=2, LEAKGRID_THEORY_TOKEN="short").stderr
    assert f"port {port}" in project.call("theory", "serve", "--port", str(port), status=2).stderr


def test_with_a_token_the_api_needs_it_and_a_bad_ledger_is_explained(project):
    with project.theory_service(LEAKGRID_THEORY_TOKEN=TOKEN) as url:
        assert requests.get(f"{url}/health").ok
        paths = [path for path in requests.get(f"{url}/openapi.json").json()["paths"] if path != "/health"]
        for given in ("", f"Bearer {TOKEN}x", "Bearer é"):
            assert {requests.get(url + path, headers={"Authorization": given}).status_code for path in paths} == {401}
        headers = {"Authorization": f"Bearer {TOKEN}", "Host": "lab.example"}
        assert requests.get(f"{url}/v1/curves?epsilon=1", headers=headers).ok

        (project.folder / ".leakgrid").mkdir()
        (project.folder / ".leakgrid" / "ledger.db").write_text("not a database " * 20)
        answer = requests.get(f"{url}/v1/sweeps", headers=headers)
        assert (answer.status_code, "ledger" in answer.text) == (409, True)
