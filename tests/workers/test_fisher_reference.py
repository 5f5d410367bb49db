"""Every value that the authors' code, and an independent robust solver, give for the reference problems."""

import json

import numpy as np
import pytest

from leakgrid import fisher_information_loss
from leakgrid_workers.fisher.exact import jacobians_of
from leakgrid_workers.solvers.binary import kkt_slack
from leakgrid_workers.solvers.convex import Problem

_INPUTS = {"name", "description", "model", "l2", "sigma", "X", "y", "attribute_range"}


def load(reference, name):
    return json.loads((reference / "fisher" / f"{name}.json").read_text())


@pytest.mark.parametrize(("name", "rtol"), [("tiny_ridge", 1e-8), ("digits01_lsq", 1e-8), ("gauss_logistic", 2e-4)])
def test_matches_the_authors_values(reference, name, rtol):
    case = load(reference, name)
    arguments, secret = (case["X"], case["y"], case["model"], case["l2"]), range(*case["attribute_range"])
    fil = fisher_information_loss(*arguments)
    each_column = [fil.attribute_eta(column) for column in (*range(len(fil.weights)), "label")]
    found = {
        "w": fil.weights,
        "eta": fil.eta,
        "eta_features_only": fisher_information_loss(*arguments, include_label=False).eta,
        "dfil": fil.dfil,
        "eta_attribute_range": fil.attribute_eta(secret),
        "eta_each_column_first20": np.transpose(each_column)[:20],
        "eta_group_first10": fil.group_eta(range(10)),
        "eta_full_data": fil.group_eta(),
    }
    for key, values in found.items():
        np.testing.assert_allclose(values, case[key], rtol=rtol, err_msg=key)
    # The authors' logistic solver stops early, which a small entry magnifies. So entries are checked at their weights.
    theirs = np.array(case["jacobian_row0"])
    assert np.linalg.norm(fil.jacobian(0) - theirs) <= rtol * np.linalg.norm(theirs)
    problem = Problem.of(case["model"], np.array(case["X"]), np.array(case["y"]), case["l2"])
    np.testing.assert_allclose(jacobians_of(problem, np.array(case["w"])).jacobian(0), theirs, rtol=1e-7)
    np.testing.assert_allclose(fil.weights, case["converged"]["w"], rtol=1e-8)
    np.testing.assert_allclose(fil.eta, case["converged"]["eta"], rtol=1e-8)

    for key, attribute in {"irfil": None, "irfil_attribute_range": secret}.items():
        fair = fisher_information_loss(*arguments, irfil=case[key]["T"], irfil_attribute=attribute)
        values = {"weights": fair.example_weights, "eta": fair.paper_eta, **fair.irfil_history.add_prefix("eta_")}
        for part in case[key].keys() - {"T"}:
            # Once η is even, the spread of the authors' logistic values is their solver's error, which is rtol·η.
            floor = rtol * case[key]["eta_mean"][-1] if (case["model"], part) == ("logistic", "eta_std") else 0
            np.testing.assert_allclose(values[part], case[key][part], rtol=rtol, atol=floor, err_msg=f"{key}.{part}")
    assert case.keys() == {*_INPUTS, *found, "jacobian_row0", "converged", "irfil", "irfil_attribute_range"}


@pytest.mark.parametrize("index", [0, 1])
def test_robust_logistic_matches_an_independent_solver(reference, index):
    data = load(reference, "robust_digits38")
    case, x, y = data["cases"][index], np.array(data["X"]), np.array(data["y"])
    for key, include_label in [("eta", True), ("eta_features_only", False)]:
        result = fisher_information_loss(x, y, l2=data["l2"], adv_epsilon=case["eps"], include_label=include_label)
        np.testing.assert_allclose(result.eta, case[key], rtol=1e-8)
    np.testing.assert_allclose(result.weights, case["w"], rtol=1e-8)
    assert (result.weights != 0).tolist() == case["active"]
    assert kkt_slack(x, y, result.weights, np.full(20, case["eps"]), np.ones(120)) == pytest.approx(case["kkt_slack"])


def test_the_weights_vanish_at_the_critical_radius(reference):
    data = load(reference, "robust_digits38")
    below, above = (
        fisher_information_loss(data["X"], data["y"], l2=data["l2"], adv_epsilon=data["critical_eps"] * factor)
        for factor in (1 - 1e-6, 1 + 1e-6)
    )
    assert (np.count_nonzero(below.weights), np.count_nonzero(above.weights), above.group_eta()) == (1, 0, 0)
