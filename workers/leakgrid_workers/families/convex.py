"""What the models that are solved to optimality share: IRFIL, exact FIL, the release, and attribute inference."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.base.seeds import Stream
from leakgrid_workers.families.common import Extras, inverse, linear_module, mse_bound
from leakgrid_workers.families.family import Trained, Work
from leakgrid_workers.fisher.exact import Jacobians, calibrated_noise, deciles, infer_attribute, jacobians_of
from leakgrid_workers.fisher.irfil import Reweighted, WholeJacobians, irfil
from leakgrid_workers.fisher.linear import at_kink
from leakgrid_workers.settings.models import Convex, LeastSquares
from leakgrid_workers.settings.own_models import FrozenBackbone
from leakgrid_workers.signals import IRFIL, Scoring
from leakgrid_workers.solvers.convex import Model, Problem, with_constant
from leakgrid_workers.solvers.placement import on_device

if TYPE_CHECKING:
    from torch import nn

_Found = Jacobians | WholeJacobians | None
"""None where FIL is undefined or out of reach."""


def config(work: Work) -> Convex:
    assert isinstance(work.recipe.model, Convex)
    return work.recipe.model


def columns(work: Work) -> Array:
    """Of the members and the non-members."""
    flat = work.rows[0].flat()
    return with_constant(flat) if config(work).intercept else flat


def objective(work: Work) -> Model:
    if isinstance(work.recipe.model, LeastSquares):
        return "least_squares"
    return "softmax" if work.family.USES_TORCH else "logistic"


def targets(work: Work) -> Array:
    y = work.rows[0].y
    if objective(work) == "softmax":
        return y
    return 2.0 * y - 1 if objective(work) == "least_squares" and work.recipe.data.labels else y.astype(np.float64)


def reach(work: Work, w: Array, scoring: Scoring) -> float:
    """How far the audit's adversary can move a linear score."""
    movable = work.recipe.data.movable().ravel()
    return scoring.epsilon * float(np.linalg.norm(w[: len(movable)][movable], 2 if scoring.norm else 1))


def problem_of(work: Work, weights: Arrays) -> Problem:
    recipe, model = work.recipe, config(work)
    problem = Problem.of(
        objective(work),
        work.rows[0].flat()[: recipe.n],
        targets(work)[: recipe.n],
        model.l2,
        radii=recipe.epsilon * recipe.data.movable().ravel() if objective(work) == "logistic" else 0.0,
        intercept=model.intercept,
        classes=recipe.data.num_classes,
    )
    return replace(problem, omega=weights.get("example_weights", problem.omega))


def train(work: Work) -> Trained:
    if not work.recipe.irfil:
        return Trained({"w": problem_of(work, {}).fit()})
    done = _reweighted(work)
    curves, (problem, w) = {IRFIL + statistic: values for statistic, values in done.history.items()}, done.fits[-1]
    return Trained({"w": w, "example_weights": problem.omega}, curves)


def _reweighted(work: Work) -> Reweighted:
    recipe, problem, name = work.recipe, problem_of(work, {}), work.recipe.irfil_attribute
    evened = problem.select(recipe.data.attributes[name].columns) if name else problem.everything
    return irfil(problem, recipe.irfil or 0, evened)


def rebuild(work: Work, weights: Arrays) -> "nn.Module":
    """Return the linear model in torch. Logistic regression gives two logits, of which the first is 0."""
    w = weights["w"] if objective(work) == "softmax" else weights["w"][None]
    return linear_module(np.vstack([0 * w, w]) if objective(work) == "logistic" else w, config(work).intercept)


def noisy(work: Work, weights: Arrays) -> Arrays:
    return {"w": release(work, weights, None)[0]}


def release(work: Work, weights: Arrays, scoring: Scoring | None) -> tuple[Array, Extras]:
    """The weights as released, and what FIL says of that release."""
    w, sigma, target = weights["w"], work.release.noise_std, work.release.target_eta
    if (scoring is None or scoring.margins_only) and not target:
        return work.noisy({"w": w}, sigma)["w"], Extras()
    problem = problem_of(work, weights)
    # Where the noise or an attack depends on FIL, having none is an error. Otherwise it is left empty.
    undefined = problem.radii.any() and at_kink(problem, w) and not target and not (scoring and scoring.attribute)
    jacobians: _Found = None
    of_irfil = Extras()
    if work.recipe.irfil:
        jacobians, of_irfil = _through_irfil(work, problem, w)
    elif not undefined:
        jacobians = jacobians_of(problem, on_device(w, work.device))
    found = _at_unit_noise(work, problem, jacobians)
    found = Extras(found.members | of_irfil.members, diagnostics=found.diagnostics | of_irfil.diagnostics)
    if target:
        sigma = calibrated_noise(found.members["fil"], target)
    if not undefined and scoring and scoring.attribute:
        found.members.update(_attribute(work, problem, w, jacobians, scoring, sigma))
    if sigma:
        found = _at_noise(found, sigma)
    if "example_weights" in weights:
        found.members["example_weight"] = problem.omega
    return work.noisy({"w": w}, sigma)["w"], found


def _through_irfil(work: Work, problem: Problem, w: Array) -> tuple[WholeJacobians | None, Extras]:
    """Return the whole procedure's Jacobians, if they are within reach, and what to set beside the paper's η."""
    done = _reweighted(work)  # only its last fit is stored
    found = Extras({"fil_paper": jacobians_of(problem, w).eta(problem.everything)})
    if not (done.is_within_reach or work.release.target_eta):
        return None, found
    found.diagnostics["irfil_true_eta_max"] = float(done.jacobians.eta(done.chosen).max())
    return done.jacobians, found


def _at_unit_noise(work: Work, problem: Problem, jacobians: _Found) -> Extras:
    if jacobians is None:
        names = ("fil", "fil_features", "dfil", "mse_bound")
        return Extras({name: np.full(len(problem.y), np.nan) for name in names}, diagnostics={"fil_dataset": np.nan})
    features = problem.features
    size = int(features.columns.sum())
    sums = in_units = jacobians.squared_sums(features)
    if (units := work.rows[0].units) is not None:
        in_units = jacobians.squared_sums(features.in_units(units))
    eta = jacobians.eta(features)
    members = {
        "fil": eta if problem.model == "softmax" else jacobians.eta(problem.everything),
        "fil_features": eta,
        "dfil": sums / size,
        "mse_bound": mse_bound(work.recipe.data, in_units),
    }
    if isinstance(work.recipe.model, FrozenBackbone):  # a bound on its features says nothing of the pixels
        members["mse_bound"] = np.full(len(eta), np.nan)
    everyone = np.ones(len(eta), dtype=bool)
    return Extras(members, diagnostics={"fil_dataset": jacobians.group_eta(problem.everything, everyone)})


def _attribute(
    work: Work,
    problem: Problem,
    w: Array,
    jacobians: _Found,
    scoring: Scoring,
    sigma: float | None,
) -> Arrays:
    """FIL at unit noise, and the attacks on the release itself."""
    assert scoring.attribute is not None
    recipe, units = work.recipe, work.rows[0].units
    own = recipe.data.attributes[scoring.attribute].columns
    eta = before = jacobians.eta(problem.select(own)) if jacobians else np.full(len(problem.y), np.nan)
    # A number has one column, and a category's columns are never scaled.
    found = {
        "fil_attribute": eta,
        "attribute_variance_bound": inverse((eta / (1 if units is None else units[own[0]])) ** 2),
    }
    if not scoring.attribute_draws:
        return found
    if recipe.irfil:
        plain = problem_of(work, {})
        before = jacobians_of(plain, plain.fit()).eta(problem.select(own))
    rng = recipe.generator(Stream.ATTRIBUTE_ATTACK, work.first)
    noise = sigma * rng.standard_normal((scoring.attribute_draws, *w.shape)) if sigma else np.zeros((1, *w.shape))
    attacks = infer_attribute(problem, w, np.array(own), noise) | {"decile": deciles(before)}
    return found | {f"attribute_{name}": values for name, values in attacks.items()}


def _at_noise(found: Extras, sigma: float) -> Extras:
    powers = {
        "fil": -1,
        "fil_features": -1,
        "fil_paper": -1,
        "fil_attribute": -1,
        "dfil": -2,
        "mse_bound": 2,
        "attribute_variance_bound": 2,
    }
    members = {
        name: values * sigma ** powers[name] if name in powers else values for name, values in found.members.items()
    }
    scaled = {"fil_dataset": found.diagnostics["fil_dataset"] / sigma, "noise_std": sigma}
    return Extras(members, diagnostics=found.diagnostics | scaled)
