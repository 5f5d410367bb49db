"""Exact per-example η: its speed against dense Jacobians, its memory, and how it grows with the rows.

Run it on an idle machine. The memory case needs MNIST in LEAKGRID_DATA_DIR.
"""

import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

from leakgrid import fisher_information_loss
from leakgrid.store.home import Home
from leakgrid_workers.base.arrays import Array
from leakgrid_workers.data.images import Mnist
from leakgrid_workers.data.sources import Absent, open_source

L2 = 1e-3


def problem(n: int, d: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, d)) / np.sqrt(d)
    return x, x @ rng.normal(size=d) + rng.normal(size=n)


def fast(x: Array, y: Array) -> Array:
    return fisher_information_loss(x, y, "least_squares", L2).eta


def dense(x: Array, y: Array) -> Array:
    """Every Jacobian as an array, and one batched SVD."""
    inverse = np.linalg.inv(x.T @ x + len(x) * L2 * np.eye(x.shape[1]))
    w, pulls = inverse @ (x.T @ y), (x @ inverse)[:, :, None]
    features = -(x @ w - y)[:, None, None] * inverse - pulls * w
    return np.linalg.svd(np.concatenate([features, pulls], axis=2), compute_uv=False)[:, 0]


def medians(cases: list[Callable[[], Array]], rounds: int) -> list[float]:
    """CPU seconds, with the cases interleaved so that drift falls on all alike."""
    seconds: list[list[float]] = [[] for _ in cases]
    for _ in range(rounds):
        for taken, case in zip(seconds, cases, strict=True):
            started = time.process_time()
            case()
            taken.append(time.process_time() - started)
    return [statistics.median(taken) for taken in seconds]


def mnist() -> None:
    source = open_source(Mnist(classes=(0, 1), split="fixed"), Home.locate().data_folders)
    if isinstance(source, Absent):
        sys.exit("The memory case needs MNIST in LEAKGRID_DATA_DIR.")
    rows = source.draw(0, source.max_n, 0)
    x, y = rows.flat()[: rows.n], rows.y[: rows.n]
    for model in ("least_squares", "logistic"):
        started = time.process_time()
        fisher_information_loss(x, y, model, L2)
        print(f"MNIST {x.shape[0]:,} × {x.shape[1]}, {model}: {time.process_time() - started:.1f} s")
    print(f"Peak memory of that whole process: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


def main() -> None:
    # First and in a process of its own, since a child inherits its parent's peak.
    subprocess.run([sys.executable, __file__, "mnist"], check=False)
    small, large = problem(2_000, 200), problem(20_000, 200)
    np.testing.assert_allclose(fast(*small), dense(*small), rtol=1e-10)
    slow, quick = medians([lambda: dense(*small), lambda: fast(*small)], rounds=5)
    print(f"2,000 × 200: dense {slow:.2f} s, leakgrid {quick:.4f} s, {slow / quick:.0f} times faster")
    few, many = medians([lambda: fast(*small), lambda: fast(*large)], rounds=15)
    print(f"20,000 × 200: {many:.3f} s, {many / few:.1f} times as long as 2,000")


if __name__ == "__main__":
    with threadpool_limits(1):
        mnist() if sys.argv[1:] == ["mnist"] else main()
