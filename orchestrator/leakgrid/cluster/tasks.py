"""The code that runs on Ray's workers. It assumes no disk shared with the driver."""

import time
from collections.abc import Iterator
from typing import Any

import ray

from leakgrid.engine.work import describe_error
from leakgrid_workers.jobs import Job, Outcome, execute, trainer_of

Report = tuple[Outcome | None, str, float]


def run_pack(pack: list[tuple[Job, Any, bytes | None, Any]], device: str) -> Iterator[Report]:
    """Run (job, reference to its data, stored weights, reference to its attachment) in turn, and yield each result."""
    for job, source, weights, attachment in pack:
        started = time.monotonic()
        try:
            trainer_of(job)
            started = time.monotonic()  # torch's import happens once, and would skew the time left
            outcome, cause = (
                execute(job, ray.get(source), device, weights, ray.get(attachment) if attachment else b""),
                "",
            )
        except Exception as error:
            outcome, cause = None, describe_error(error)
        yield outcome, cause, time.monotonic() - started


def _cuda_works() -> bool:
    import torch

    return torch.cuda.is_available()


# Ray would splice a retried stream onto the first, so retries are the scheduler's.
on_cpu = ray.remote(max_retries=0)(run_pack)
# A reused process could be handed another card after CUDA has started, so each GPU task gets a new one.
on_gpu = ray.remote(max_retries=0, max_calls=1)(run_pack)
cuda_works = ray.remote(max_calls=1)(_cuda_works)
