"""Deciding `train.precision: auto`. It is part of a model's key, so it must be known before the sweep is."""

import sys
from dataclasses import replace
from pathlib import Path

from leakgrid.plans.plan import Plan, cells_of
from leakgrid.processes import loopback
from leakgrid.processes.children import NO_LOG, Link, Notice, run_child
from leakgrid.spec.model import Resources
from leakgrid.store.checkpoints import Checkpoints
from leakgrid.store.database import open_ledger
from leakgrid.store.home import Home
from leakgrid_workers.jobs.job import has_bf16

THIS_MACHINE = {"RAY_ADDRESS": ""}
_CPU_INFO = Path("/proc/cpuinfo")
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")
"""NVIDIA's, WSL's and AMD's. Where there is none, torch needn't be started to ask."""


def with_precision(plan: Plan, home: Home, cluster: dict[str, str]) -> Plan:
    """Decide `auto`. Stored models come first, so that a sweep resumed on other hardware doesn't start again."""
    if not _has_auto(plan):
        return plan
    spec = plan.spec.model_copy(update={"mixed_by_default": True})
    mixed = replace(plan, spec=spec, cells=cells_of(spec, plan.sources.__getitem__))
    if found := _already_begun(plan, mixed, home):
        return found
    if plan.spec.resources.gpus != 0 and _may_have_a_gpu(cluster):
        return mixed if _has_bf16(home, plan.spec.resources, cluster) else plan
    gains = all(each.model.BF16_PAYS_ON_CPUS for each in plan.spec.variants if each.has_auto_precision)
    # A cluster's other nodes may have other processors.
    return mixed if gains and cpu_has_bf16() and not loopback.ray_address(cluster) else plan


def _already_begun(full: Plan, mixed: Plan, home: Home) -> Plan | None:
    with open_ledger(home) as ledger:
        stored, checkpoints = ledger.keys("weights"), Checkpoints(home)
        counts = [sum(key in stored or checkpoints.holds(key) for key in each.models) for each in (full, mixed)]
        with_models = [each for each, count in zip((full, mixed), counts, strict=True) if count]
        resumable = [each for each in with_models if any(ledger.count_cells(each.sweep_id).values())]
    if resumable:
        return resumable[0] if len(resumable) == 1 else None
    # A few stored models are not worth training the rest in bf16 on CPUs.
    if counts[1] > counts[0] and (full.spec.resources.gpus != 0 or counts[1] == len(mixed.models)):
        return mixed
    return full if counts[0] > counts[1] else None


def caution(plan: Plan, on_gpu: bool) -> Notice | None:
    """Return a notice if the precision doesn't suit the device that the sweep has been given."""
    is_mixed = any(cell.recipe.descent and cell.recipe.descent.is_mixed for cell in plan.cells)
    if is_mixed and not (on_gpu or cpu_has_bf16()):
        text = "This CPU trains in bf16 many times slower. To train all models in fp32, set train.precision to fp32."
        return Notice(text, warning=True)
    if on_gpu and _has_auto(plan) and not plan.spec.mixed_by_default:
        why = "since some of these models are stored in it, or the GPU has no bf16"
        return Notice(f"Training in fp32, {why}. To train them all in bf16, set train.precision to bf16.")
    return None


def cpu_has_bf16() -> bool:
    """Whether this machine's processor multiplies in bf16 itself. Others imitate it, many times slower."""
    return _CPU_INFO.exists() and "avx512_bf16" in _CPU_INFO.read_text()


def _has_auto(plan: Plan) -> bool:
    return any(variant.has_auto_precision for variant in plan.spec.variants)


def _may_have_a_gpu(cluster: dict[str, str]) -> bool:
    return bool(loopback.ray_address(cluster)) or any(Path(device).exists() for device in _GPU_DEVICES)


def _has_bf16(home: Home, resources: Resources, cluster: dict[str, str]) -> bool:
    for answer in run_child(f"{__name__}:ask", NO_LOG, cluster, home=home, resources=resources):
        if isinstance(answer, Notice) and answer.stage:  # it is waiting. The driver says the rest again.
            print(answer.text, file=sys.stderr, flush=True)
    return bool(answer)


def ask(link: Link, home: Home, resources: Resources) -> None:
    if loopback.ray_address():
        from leakgrid.cluster.session import cards_have_bf16, open_cluster

        with open_cluster(link, home, resources, card_share=0) as request:
            link.send(cards_have_bf16(link, request))
    else:
        link.send(has_bf16())
