"""How the time and memory of loading a CSV grow with its rows. Run it on an idle machine."""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from leakgrid_workers.data.own.config import FileData
from leakgrid_workers.data.own.files import read_own

SIZES = (100_000, 1_000_000)


def write(path: str, rows: int) -> None:
    """Twenty columns: an id, 15 of numbers, 3 of categories and the label."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 15)).round(5)).add_prefix("number ")
    words = {name: rng.choice(["north", "south", "east", "west"], rows) for name in ("a", "b", "c", "y")}
    table.assign(key=[f"K{row}" for row in range(rows)], **words).to_csv(path, index=False)


def load(path: str) -> None:
    """Prints the seconds, and the megabytes that the process's peak grew by."""
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    assert read_own(FileData(path=path, label="y", id="key"), {}).pool.fingerprint
    print(time.perf_counter() - started, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024)


def apart(*arguments: str) -> list[float]:
    """In a process of its own, since a peak never falls and a child inherits its parent's."""
    return [float(word) for word in subprocess.check_output([sys.executable, __file__, *arguments]).split()]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = [str(Path(folder) / f"{rows}.csv") for rows in SIZES]
        for path, rows in zip(paths, SIZES, strict=True):
            apart(path, str(rows))
        rounds = np.array([[apart(path) for path in paths] for _ in range(5)])
    few, many = ([statistics.median(values) for values in rounds[:, size].T] for size in (0, 1))
    for rows, (seconds, megabytes) in zip(SIZES, (few, many), strict=True):
        print(f"{rows:,} rows: {seconds:.2f} s, {megabytes:,.0f} MB")
    print(f"Ten times the rows: {many[0] / few[0]:.1f} times the time, and {many[1] / few[1]:.1f} times the memory")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        write(sys.argv[1], int(sys.argv[2]))
    elif len(sys.argv) == 2:
        load(sys.argv[1])
    else:
        main()
