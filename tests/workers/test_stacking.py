"""A stack is only a quicker way to the bytes that each job gives alone."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from helpers import job_for
from leakgrid_workers.base.errors import NumericalError
from leakgrid_workers.base.updates import Checkpointing, finish
from leakgrid_workers.data.config import Gaussian
from leakgrid_workers.data.images import Cifar10, Digits
from leakgrid_workers.data.sources import open_source
from leakgrid_workers.families.neural import network, stack
from leakgrid_workers.jobs import job as job_module
from leakgrid_workers.jobs.job import execute, executing, train_together
from leakgrid_workers.jobs.stacks import Stacks, stack_key
from leakgrid_workers.settings.models import Logistic, Mlp, SmallCnn

DIGITS = open_source(Digits(), [])
JOB = job_for(Digits(), Mlp(), 40, epochs=3)
CASES = [
    job_for(Digits(), Mlp(), 60, epochs=15),
    job_for(Digits(), Mlp(hidden=[16]), 301, epochs=8, momentum=0, batch_size=70),
    job_for(Digits(), Mlp(), 53, "pgd", 0.1, epochs=6),
    job_for(Digits(pca=7), Mlp(hidden=[9]), 31, "fgsm_rs", 0.01, epochs=15, batch_size=16),
    job_for(Gaussian(d=13), Mlp(hidden=[32, 9]), 77, "fgsm", 0.3, epochs=20),
    job_for(Gaussian(d=3), Mlp(hidden=[8]), 1, "pgd", 0.3, epochs=5),
]


@pytest.fixture(autouse=True)
def untried():
    stack.IS_EXACT.clear()
    yield
    stack.IS_EXACT.clear()


def company(job):
    """Repeats, another seed and a reference."""
    other_seed = replace(job, recipe=job.recipe.model_copy(update={"seed": 5}))
    return [job, replace(job, first=3), other_seed, replace(job, scoring=None, reference=1), replace(job, first=1)]


def through_stacks(jobs, source=DIGITS):
    stacks = Stacks([(job, True, Checkpointing()) for job in jobs])
    return [stacks.take(position, source, "cpu")[0] for position in range(len(jobs))]


@pytest.mark.parametrize("job", CASES)
def test_a_stack_does_the_plain_maths(job):
    """With no trial to fall back on, and so on any machine."""
    source = open_source(job.recipe.data, [])
    works = [job_module.work_of(each, source, "cpu")[0] for each in company(job)]
    for together, work in zip(stack.train(works, stack._initial_models(works)), works, strict=True):
        alone = finish(network.train(work))
        assert alone.curves.keys() == (together.curves.keys() if work.is_target else set())
        for name, values in (alone.weights | (alone.curves if work.is_target else {})).items():
            np.testing.assert_allclose((together.weights | together.curves)[name], values, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("job", CASES)
def test_an_outcome_does_not_depend_on_what_it_is_stacked_with(job):
    source, jobs = open_source(job.recipe.data, []), company(job)
    alone = {each: execute(each, source) for each in jobs}
    for chosen in (jobs, jobs[3:0:-2]):
        if train_together(chosen, source) is None:
            pytest.skip("this machine's batched products of these shapes round otherwise, so nothing is stacked")
        for each, trained in zip(chosen, through_stacks(chosen, source), strict=True):
            assert trained is not None
            assert finish(executing(each, source, trained=trained)) == alone[each]


def test_the_default_mlp_is_stacked_wherever_torchs_batched_products_round_as_single_ones():
    """Without this, a stack that always fell back would pass every other test."""
    torch.set_num_threads(1)
    for rows, inner, columns in [(40, 64, 64), (40, 64, 10), (40, 10, 64), (64, 40, 64), (10, 40, 64)]:
        left, right = torch.randn(5, rows, inner), torch.randn(5, inner, columns)
        for a, b in ((left, right), (left.mT.contiguous().mT, right), (left, right.mT.contiguous().mT)):
            if not torch.equal(a @ b, torch.stack(list(map(torch.mm, a, b)))):
                pytest.skip("this machine's batched products round otherwise")
    assert None not in through_stacks(company(JOB))


@pytest.mark.parametrize("part", [0, 1])
def test_products_that_round_otherwise_are_never_used(monkeypatch, part):
    """Part 0 of the one layer that is wrong reaches only the attack."""
    exact = stack._Linear.backward

    def rounded(ctx, gradient):
        parts = list(exact(ctx, gradient))
        if parts[part] is not None and parts[part].shape[2] == 64:
            parts[part] = torch.nextafter(parts[part], 2 * parts[part])
        return tuple(parts)

    monkeypatch.setattr(stack._Linear, "backward", rounded)
    assert train_together(company(job_for(Digits(), Mlp(hidden=[8]), 20, "fgsm", 0.1, epochs=2)), DIGITS) is None


def test_divergence_is_left_for_the_job_itself_to_report():
    job = job_for(Digits(), Mlp(), 100, lr=1e9)
    assert through_stacks(company(job)) == [None] * 5
    with pytest.raises(NumericalError):
        execute(job, DIGITS)


def test_only_short_plain_runs_of_tiny_networks_are_stacked():
    assert len({stack_key(job) for job in company(JOB)} - {None}) == 1
    assert stack_key(JOB) != stack_key(job_for(Digits(), Mlp(), 40, epochs=3, lr=0.01))
    settings = [{"augment": True}, {"precision": "bf16"}, {"audit_epochs": [1]}, {"epochs": 100_000}]
    others = [job_for(Digits(), Mlp(), 40, **each) for each in settings]
    others += [job_for(Digits(), SmallCnn(), 40), job_for(Digits(), Logistic(), 40), job_for(Cifar10(), Mlp(), 40)]
    others += [job_for(Digits(), Mlp(hidden=[64, 1]), 40)]
    assert [stack_key(job) for job in others] == [None] * 8
    assert stack_key(replace(others[2], reference=0))  # a reference is not audited on the way


def test_a_stack_ends_at_other_work_and_before_a_checkpoint_is_due(monkeypatch):
    sizes, fresh = [], (JOB, True, Checkpointing())
    monkeypatch.setattr("leakgrid_workers.jobs.stacks.train_together", lambda jobs, *_: sizes.append(len(jobs)))
    breaks = [
        (JOB, False, Checkpointing()),
        (JOB, True, Checkpointing(latest=b"saved")),
        (JOB, True, Checkpointing(seconds=0)),
        (CASES[0], True, Checkpointing()),
    ]
    pack = [fresh] * 67 + [each for size, other in enumerate(breaks, 2) for each in [other] + [fresh] * size]
    stacks = Stacks(pack)
    for position in range(len(pack)):
        stacks.take(position, DIGITS, "cpu")
    assert sizes == [64, 3, 2, 3, 4, 5]
