"""Planting canaries, and the lower bound on ε."""

from dataclasses import replace

import numpy as np
import pytest

from helpers import job_for, signals_of
from leakgrid_workers.audit.canaries import epsilon_lower_bound, lower_bound
from leakgrid_workers.data.config import Gaussian
from leakgrid_workers.data.images import Digits
from leakgrid_workers.data.sources import open_source
from leakgrid_workers.jobs.canaries import coins
from leakgrid_workers.jobs.job import work_of
from leakgrid_workers.settings.models import Logistic, Mlp


def with_canaries(job, count=50):
    return replace(job, recipe=job.recipe.model_copy(update={"canaries": count}))


def test_the_bound_has_its_known_value_and_is_that_of_randomised_response_at_best():
    assert epsilon_lower_bound(1000, 100, 90, 1e-5) == pytest.approx(1.626, abs=5e-4)
    assert epsilon_lower_bound(1000, 100, 55, 1e-5) == 0
    rng = np.random.default_rng(0)
    member = rng.random((100, 4000)) < 0.5
    told = member ^ (rng.random(member.shape) < 1 / (1 + np.e**2))  # which has ε = 2 exactly
    bounds = np.array([lower_bound(scores[None] * 1.0, truth, 0) for scores, truth in zip(told, member, strict=True)])
    assert (np.mean(bounds > 2) <= 0.05, np.median(bounds) > 1.75) == (True, True)


@pytest.mark.parametrize("attacks", [1, 6])
def test_on_pure_noise_the_bound_is_positive_at_most_once_in_twenty(attacks):
    rng = np.random.default_rng(0)
    bounds = [lower_bound(rng.random((attacks, 400)), rng.random(400) < 0.5, 1e-5) for _ in range(600)]
    assert np.mean(np.array(bounds) > 0) <= 0.05


def test_canaries_are_unused_rows_with_a_wrong_label_and_each_is_in_half_the_references():
    source, plain = open_source(Digits(), []), job_for(Digits(), Mlp(), 100)
    job, natural = with_canaries(plain), work_of(plain, source, "cpu")[0].rows[0]
    target, *references = (work_of(replace(job, reference=each), source, "cpu")[0] for each in (None, 0, 1, 2, 3))
    ids, y = target.rows[0].ids[-50:], target.rows[0].y[-50:]
    assert (len(set(ids) - set(natural.ids)), (y != source.labels[ids]).all()) == (50, True)
    for work in (target, *references):
        (rows,) = work.rows
        assert (rows.ids[-50:].tolist(), rows.y[-50:].tolist()) == (ids.tolist(), y.tolist())
        assert work.recipe.n == rows.n == 100 + np.isin(ids, rows.ids[: rows.n]).sum()
    assert (sum(np.isin(ids, work.rows[0].ids[: work.recipe.n]) for work in references) == 2).all()
    # A fixed number of them would not be independent coins.
    assert np.var([coins(job.recipe, repeat, None).sum() for repeat in range(500)]) == pytest.approx(12.5, rel=0.2)


@pytest.mark.parametrize(("data", "model"), [(Digits(), Mlp()), (Gaussian(d=80), Logistic())], ids=["mlp", "binary"])
def test_they_are_memorised_and_stay_out_of_the_ordinary_signals(data, model):
    plain = job_for(data, model, 40, epsilon=0.1, epochs=150)
    found, expected = signals_of(with_canaries(plain)), signals_of(plain)
    for side in ("members", "others"):
        assert {name: each.shape for name, each in getattr(found, side).items()} == {
            name: each.shape for name, each in getattr(expected, side).items()
        }
        assert np.array_equal(getattr(found, side)["example_id"], getattr(expected, side)["example_id"])
    margins, trained_on = found.canaries["margin"], found.canaries["trained_on"]
    assert np.median(margins[trained_on]) > 0 > np.median(margins[~trained_on])
