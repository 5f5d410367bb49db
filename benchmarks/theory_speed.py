"""The theory library on a million points, and the requests that a slider makes. Run it on an idle machine."""

import http.client
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from leakgrid_theory import loss_gap

# As the explorer page makes them.
ONE_MOVE = ["curves?metric=loss_gap&points=60&epsilon=0.5", "regimes?epsilon=0.5", "map?epsilon_max=2.5"]
CASES = {
    "one move of a slider: curves, regimes and the map": ONE_MOVE,
    "the same under label noise": [f"{request}&label_noise=0.2" for request in ONE_MOVE],
    "the membership curves": ["curves?metric=membership_auc&points=14&epsilon=0.5"],
    "the same curves under label noise": ["curves?metric=membership_auc&points=8&epsilon=0.5&label_noise=0.2"],
}


def report(name: str, work: Callable[[], object], rounds: int) -> None:
    seconds = []
    for _ in range(rounds):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    print(f"{name}: median {1000 * statistics.median(seconds):.1f} ms, slowest {1000 * max(seconds):.1f} ms")


def move(connection: http.client.HTTPConnection, requests: list[str], rng: np.random.Generator) -> None:
    sigma = rng.uniform(0.8, 1.2)  # new each time, so that nothing is answered from a cache
    for request in requests:
        connection.request("GET", f"/v1/{request}&sigma={sigma}")
        answer = connection.getresponse()
        assert (answer.status, bool(answer.read())) == (200, True)


def main() -> None:
    rng = np.random.default_rng(0)
    n, epsilon = 10 ** rng.uniform(0, 9, 1_000_000), rng.uniform(0, 4, 1_000_000)
    for estimator in ("robust_exact", "hayes"):
        report(f"a million points of {estimator}", partial(loss_gap, n, epsilon, estimator=estimator), 9)

    command = [sys.executable, "-m", "leakgrid", "theory", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        try:
            assert service.stdout is not None
            connection = http.client.HTTPConnection(re.findall(r"127\.0\.0\.1:\d+", service.stdout.readline())[0])
            move(connection, ONE_MOVE, rng)
            for name, requests in CASES.items():
                report(name, partial(move, connection, requests, rng), 50)
        finally:
            service.terminate()


if __name__ == "__main__":
    main()
