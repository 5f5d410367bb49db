import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import spearmanr

from helpers import job_for, signals_of
from leakgrid_workers.data.images import Cifar10, Cifar100, Digits
from leakgrid_workers.fisher.kronecker import kronecker_eta
from leakgrid_workers.fisher.softmax import softmax_eta
from leakgrid_workers.settings.models import Logistic, Mlp, Resnet18, SmallCnn
from leakgrid_workers.solvers.convex import with_constant


def dense_eta(z, y, weights, l2):
    """Form the Hessian, keep its diagonal in the Kronecker basis, and take each Jacobian's SVD."""
    (n, d), classes = z.shape, len(weights)
    rows = with_constant(z) if weights.shape[1] > d else z
    p = softmax(rows @ weights.T, axis=1)
    spreads = [np.diag(each) - np.outer(each, each) for each in p]
    hessian = sum(np.kron(s, np.outer(x, x)) for s, x in zip(spreads, rows, strict=True))
    basis = np.kron(np.linalg.eigh(sum(spreads))[1], np.linalg.eigh(rows.T @ rows)[1])
    inverse = basis / (np.diag(basis.T @ hessian @ basis) + n * l2) @ basis.T
    return [
        np.linalg.norm(inverse @ (np.kron(r[:, None], np.eye(len(x), d)) + np.kron(s @ weights[:, :d], x[:, None])), 2)
        for r, s, x in zip(p - np.eye(classes)[y], spreads, rows, strict=True)
    ]


@given(
    seed=st.integers(0, 10**6),
    n=st.sampled_from([1, 3, 20]),
    d=st.sampled_from([1, 4, 70]),
    classes=st.integers(2, 4),
    intercept=st.booleans(),
)
def test_lanczos_matches_a_dense_svd(seed, n, d, classes, intercept):
    rng = np.random.default_rng(seed)
    z, y = rng.normal(size=(n, d)) / np.sqrt(d), rng.integers(classes, size=n)
    z[n // 2 + 1 :: 5] = 0
    weights = rng.normal(size=(classes, d + intercept))
    np.testing.assert_allclose(kronecker_eta(z, y, weights, 0.01), dense_eta(z, y, weights, 0.01), rtol=1e-6)


def test_it_is_exact_where_the_hessian_is_a_kronecker_product():
    rng = np.random.default_rng(0)
    z, y, weights = rng.normal(size=(30, 5)), rng.integers(4, size=30), rng.normal(size=(4, 6))
    # Every row gets the same probabilities if the slopes see only a column that is zero.
    z[:, 0], weights[:, 1:5] = 0, 0
    np.testing.assert_allclose(kronecker_eta(z, y, weights, 0.01), softmax_eta(z, y, weights, 0.01), rtol=1e-7)


def test_it_ranks_a_networks_examples_as_the_full_hessian_does():
    job = job_for(Digits(), Mlp(), 300)
    factored = replace(job, scoring=job.scoring.model_copy(update={"kronecker": True}))
    assert 0.9 < spearmanr(signals_of(job).members["fil"][0], signals_of(factored).members["fil"][0])[0] < 1


def test_memory_is_bounded_at_a_hundred_classes():
    rng = np.random.default_rng(0)
    z, weights = rng.random((400, 512)) / 20, rng.normal(size=(100, 513))
    tracemalloc.start()
    eta = kronecker_eta(z, np.arange(400) % 100, weights, 1e-3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (eta > 0).all()
    assert peak < 50e6  # the full Hessian has 21e9 bytes


@pytest.mark.parametrize(
    ("data", "model", "n", "factored", "kind"),
    [
        (Cifar10(), SmallCnn(), 1000, False, "proxy"),
        (Cifar100(), SmallCnn(), 1000, True, "proxy"),
        (Cifar10(), Resnet18(), 100, True, "proxy"),
        (Cifar10(), Logistic(), 600, False, "exact"),
        (Cifar10(), Logistic(), 601, True, "proxy"),
    ],
)
def test_a_factored_hessian_fills_in_for_one_too_large_and_is_never_called_exact(data, model, n, factored, kind):
    job = job_for(data, model, n)
    assert (job.scoring.kronecker, job.family.fil_kind(job.recipe, job.scoring)) == (factored, kind)
    assert job.family.fil_obstacle(job.recipe, job.scoring) is None
