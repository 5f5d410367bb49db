"""A method, a family, an attack and a flag that exist only in this file reach every result."""

import pickle
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import pytest
from pydantic import Field
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier

from helpers import gate, job_for, run_in_process
from leakgrid import InputError
from leakgrid.plans.plan import make_plan
from leakgrid.store.home import Home
from leakgrid_workers.audit.attacks import ATTACKS, Attack
from leakgrid_workers.audit.flags import FLAGS, Effect, Flag
from leakgrid_workers.base.arrays import pack
from leakgrid_workers.base.fields import Number
from leakgrid_workers.data.images import Digits
from leakgrid_workers.data.sources import open_source
from leakgrid_workers.families.common import output_signals
from leakgrid_workers.families.family import Family, Trained
from leakgrid_workers.families.registry import FAMILIES
from leakgrid_workers.jobs.job import execute, train_together
from leakgrid_workers.settings.methods import METHODS, Method, Pgd
from leakgrid_workers.settings.models import MODEL_KINDS, Mlp, ModelConfig


class Flooding(Method):
    """Climbs again once a row's loss is below a level, after Ishida et al. It has no adversary."""

    LABEL = "training that keeps each loss above a level"
    STYLE = ("#123456", "diamond", [1, 1])
    USES_EPSILON = False

    flood_level: Annotated[Number, Field(gt=0)] = 0.5

    def losses(self, step, x, y):
        return (step.loss(step.logits(x), y) - self.flood_level).abs()


class HalfClean(Pgd):
    """It has PGD's very adversary, and only another loss."""

    def losses(self, step, x, y):
        return (super().losses(step, x, y) + step.loss(step.logits(x), y)) / 2


class Mixing(Method):
    USES_EPSILON = False

    def losses(self, step, x, y):
        return step.loss(step.logits(0.9 * x + 0.1 * x.mean(0)), y)


class Neighbours(ModelConfig):
    kind: Literal["neighbours"] = "neighbours"

    def family(self, data):
        return "neighbours"


class NeighboursFamily(Family):
    """Scores a class by its nearest stored row. `flooding` stores only each class's mean, and so leaks less."""

    LACKS_SIGNALS = ("adversarial_margin",)

    def methods(self):
        return ["standard", "flooding"]

    def train(self, work):
        (rows,), n = work.rows, work.recipe.n
        x, y = rows.flat()[:n], rows.y[:n]
        if work.recipe.method.name == "flooding":
            x, y = np.stack([x[y == label].mean(0) for label in np.unique(y)]), np.unique(y)
        return Trained({"x": x, "y": y})

    def score(self, work, weights, scoring):
        (rows,) = work.rows
        distances = np.linalg.norm(rows.flat()[:, None] - weights["x"], axis=2)
        nearest = [distances[:, weights["y"] == label].min(1, initial=9) for label in range(10)]
        return output_signals(rows, -np.column_stack(nearest))


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for name, method in {"flooding": Flooding, "half_clean": HalfClean, "mixing": Mixing}.items():
        monkeypatch.setitem(METHODS, name, method)
    monkeypatch.setitem(MODEL_KINDS, "neighbours", Neighbours)
    monkeypatch.setitem(FAMILIES, "neighbours", NeighboursFamily())


def spec_of(model, *methods, **more):
    grid = {"n": 60, "epsilon": 0.1, "method": list(methods)}
    return {"name": "toy", "data": "digits", "model": model, "grid": grid} | more


@pytest.mark.parametrize(("model", "has_fil"), [("mlp", True), ("neighbours", False)])
def test_a_new_method_and_a_new_family_get_a_verdict_and_a_report(tmp_path, monkeypatch, model, has_fil):
    """A loss of ln 10 is that of guessing, so an mlp that is kept there has learnt next to nothing."""
    sweep = run_in_process(spec_of(model, "standard", "flooding", train={"flood_level": 2.3}), tmp_path)
    results, (row,) = sweep.results(), sweep.verdicts().to_dict("records")
    assert list(results["status"]) == ["finished"] * 2
    assert results["fil_mean"].notna().all() == has_fil
    assert (row["method"], row["epsilon"], row["verdict"]) == ("flooding", 0, "leaks less")

    page = sweep.report(tmp_path / "report.html").read_text("utf-8")
    said = "Training (flooding) leaks less than standard training at n = 60"
    for expected in (said, Flooding.LABEL, Flooding.STYLE[0], "flood_level: 2.3"):
        assert expected in page
    monkeypatch.delitem(METHODS, "flooding")  # as when an earlier leakgrid opens the home
    assert said in sweep.report(tmp_path / "report.html").read_text("utf-8")


def test_a_methods_name_and_settings_are_in_its_keys(tmp_path):
    def keys(*overrides):
        plan = make_plan(spec_of("mlp", "standard", "flooding", "pgd", "half_clean"), Home(tmp_path), overrides)
        assert pickle.loads(pickle.dumps(plan.spec)) == plan.spec  # as it is sent to the driver
        return {cell.axes["method"]: cell.recipe_key for cell in plan.cells}

    assert len(set(keys().values())) == 4
    assert {name for name, key in keys("train.flood_level=1").items() if key != keys()[name]} == {"flooding"}
    assert {name for name, key in keys("train.pgd_steps=2").items() if key != keys()[name]} == {"pgd", "half_clean"}
    assert keys("train.flood_level=0.5") == keys()


def test_a_methods_setting_is_checked_and_can_be_an_axis_and_a_family_refuses_what_it_lacks(tmp_path):
    def plan(model, *overrides):
        return make_plan(spec_of(model, "flooding"), Home(tmp_path), overrides)

    cells = plan("mlp", "grid.train.flood_level=[1/4, 1]").cells
    assert [cell.recipe.method.flood_level for cell in cells] == [0.25, 1]
    for model, override, message in [
        ("mlp", "train.flood_level=0", "train.flood_level: must be greater than 0"),
        ("neighbours", "grid.method=pgd", "has no method 'pgd'. Allowed: standard, flooding"),
        ("neighbours", "release.noise_std=1", "doesn't apply to neighbours"),
    ]:
        with pytest.raises(InputError, match=message):
            plan(model, override)


@pytest.mark.parametrize("method", ["flooding", "half_clean", "mixing"])
def test_a_stack_takes_the_methods_own_step_or_is_not_used(method):
    def jobs_of(name):
        return [replace(job_for(Digits(), Mlp(), 50, name, 0.1, epochs=10), first=first) for first in range(3)]

    source, jobs = open_source(Digits(), []), jobs_of(method)
    if not train_together(jobs_of("pgd"), source):
        pytest.skip("this machine's batched products round otherwise, so nothing is stacked")
    together = train_together(jobs, source)
    assert (together is None) == (method == "mixing")
    for job, trained in zip(jobs, together or (), strict=False):
        assert pack(trained.weights, compress=False) == execute(job, source).weights


ORACLE = Attack(
    "oracle",
    "it is simply told which rows are members, as no real attack may be.",
    lambda evidence: evidence.rows["member"] - 0.5,
    references=2,
    reputation=9,
)
TOO_GOOD = Flag(
    Effect.HIDES,
    "An attack is always right, which is too good to be true.",
    "Take the oracle away.",
    lambda cell: cell.metrics["leakage_auc"] == 1,
)


@pytest.mark.parametrize("kind", ["sweep", "audit"])
def test_a_new_attack_and_a_new_flag_reach_the_results_the_report_and_the_gate(tmp_path, monkeypatch, audit, kind):
    monkeypatch.setitem(ATTACKS, "oracle", ORACLE)
    monkeypatch.setitem(FLAGS, "too_good", TOO_GOOD)
    if kind == "sweep":
        found = run_in_process(spec_of("neighbours", "flooding", audit={"references": 2}, repeats=4), tmp_path)
    else:
        x, y = load_digits(return_X_y=True)
        model = RandomForestClassifier(3, max_depth=4, random_state=0).fit(x[:150], y[:150])
        found = audit(model, (x[:150], y[:150]), (x[150:300], y[150:300]), references=6)
    (row,) = found.results().to_dict("records")
    assert (row["mia_oracle_auc"], row["leakage_auc"], row["leakage_attack"]) == (1, 1, "oracle")
    assert "too_good" in row["flags"].split()
    assert set(found.subgroups()["leakage_attack"]) == set(found.most_exposed()["attack"]) == {"oracle"}

    page = found.report(tmp_path / "report.html", with_rows=True).read_text("utf-8")
    for expected in ("By the oracle attack", "oracle score", ORACLE.meaning, TOO_GOOD.explanation, TOO_GOOD.remedy):
        assert expected in page
    by_attack, by_accuracy = gate(found, {"mia_oracle_auc": 1, "test_accuracy": 1}).to_dict("records")
    assert (by_attack["value"], by_attack["passed"], by_accuracy["passed"]) == (1, False, True)
    assert by_attack["why"] == f"It is flagged too_good. {TOO_GOOD.explanation}"
