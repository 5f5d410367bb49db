"""A submitted sweep or search, as it runs on the cluster's head."""

import sys
from pathlib import Path

from leakgrid.cluster.addresses import driver_settings
from leakgrid.cluster.precision import with_precision
from leakgrid.processes.programs import settle_in
from leakgrid.runs.coordinator import with_data
from leakgrid.runs.progress import Display
from leakgrid.service import submission
from leakgrid.terminal import guarded
from leakgrid.terminal.runs import run_and_show, search_and_show


def main() -> None:
    home, content = settle_in(*sys.argv[1:]), Path(submission.FILE).read_bytes()
    cluster = driver_settings(home)
    plan = with_precision(with_data(lambda: submission.unwrap(content, home), home), home, cluster)
    show = search_and_show if plan.spec.search else run_and_show
    sys.exit(show(plan, home, Display(is_job=True), cluster))


if __name__ == "__main__":
    guarded(main)
