"""Sweeps of defences, from the spec to the tables."""

import numpy as np
import pytest
import torch
import yaml
from sklearn.datasets import load_digits

from helpers import answer_of, gate, run_in_process, visits
from leakgrid import InputError
from leakgrid.plans.description import notes, resolved_spec
from leakgrid.plans.plan import make_plan
from leakgrid.store.home import Home
from leakgrid_workers.audit.flags import UNTRIED
from leakgrid_workers.descent.private import PrivateGradient

SPEC = {
    "name": "defences",
    "data": "digits",
    "model": {"kind": "mlp", "activation": "gelu"},
    "grid": {"n": 60, "epsilon": 0.1, "method": ["standard", "trades", "dp_sgd"], "train.dp_epsilon": [1, 8]},
    "repeats": 4,
    "train": {"epochs": 40, "batch_size": 60, "lr": 0.3, "pgd_steps": 2, "fil_coordinates": 2},
    "audit": {"references": 6, "canaries": 30, "pgd_steps": 2},
}
NETS = """
from torch import nn

def smooth(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 9), nn.LayerNorm(9), nn.Tanh(), nn.Dropout(), nn.Linear(9, 10))

def normed(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 9), nn.BatchNorm1d(9), nn.Linear(9, classes))
"""


def small(**changes):
    spec = {"name": "small", "data": "digits", "model": "mlp", "grid": {"n": 40, "method": "dp_sgd"}, "repeats": 2}
    return spec | {"train": {"noise_multiplier": 2, "epochs": 3}, "audit": {"pgd_steps": 1}} | changes


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return run_in_process(SPEC, tmp_path_factory.mktemp("defences"))


def test_the_promise_the_fisher_bound_and_the_attack_stand_side_by_side(sweep):
    results = sweep.results()
    private, plain = (results[results["method"] == name] for name in ("dp_sgd", "standard"))
    assert (private["train.dp_epsilon"] - private["dp_epsilon"]).between(0, 0.01).all()
    assert (private["dp_delta"].tolist(), private["fil_kind"].tolist()) == ([1e-5] * 2, ["private_sgd"] * 2)
    assert private["noise_multiplier"].is_monotonic_decreasing
    assert (private["epsilon_lower_bound"] < private["dp_epsilon"]).all()
    assert plain["canary_auc"].min() > plain["leakage_auc"].max() > private["leakage_auc_high"].max()
    assert (plain["epsilon_lower_bound"].min() > 1, plain["dp_epsilon"].isna().all()) == (True, True)
    assert results["canary_tpr_at_1pct_low"].notna().all()

    examples = sweep.examples().query("method == 'dp_sgd' and member")
    assert len(examples) == 2 * 4 * 60
    np.testing.assert_allclose(examples["mse_bound"], 64 / examples["fil"] ** 2)
    worst = examples.groupby(["train.dp_epsilon", "repeat"])["mse_bound"].min().groupby("train.dp_epsilon").mean()
    np.testing.assert_allclose(private["mse_bound_min"], worst)
    verdicts = sweep.verdicts("canary_auc").query("method == 'dp_sgd'")
    assert verdicts["verdict"].tolist() == ["leaks less"] * 2


def test_each_defence_has_one_row_and_the_least_leaky_leads_the_summary(sweep):
    table = sweep.defences()
    assert sorted(table["defence"]) == [
        "dp_sgd (dp_epsilon = 1)",
        "dp_sgd (dp_epsilon = 8)",
        "standard",
        "trades (ε = 0.1)",
    ]
    best, base = table.iloc[0], table[table["is_baseline"]].iloc[0]
    assert (best["leakage_auc"], base["defence"]) == (sweep.results()["leakage_auc"].min(), "standard")
    summary = (sweep.report().parent / "summary.md").read_text()
    assert f"At n = 60, {best['defence']} leaks least" in summary.partition("What to do next")[0]
    assert f"accuracy of {best['test_accuracy']:.1%} against {base['test_accuracy']:.1%}" in summary


def test_the_gate_takes_the_promise(sweep):
    checks = gate(sweep, {"dp_epsilon": 1}, where={"train.dp_epsilon": 1})
    assert [cell.split(", ")[2] for cell in checks["cell"]] == [
        f"method = {name}" for name in ("standard", "dp_sgd", "trades")
    ]
    assert checks["passed"].tolist() == [False, True, False]


@pytest.mark.parametrize("has_noise", [True, False])
def test_with_the_noise_switched_off_the_canaries_show_that_the_promise_is_broken(tmp_path, monkeypatch, has_noise):
    if not has_noise:
        monkeypatch.setattr(PrivateGradient, "noise", lambda self, _: torch.zeros(sum(self._sizes)))
    train = {"dp_epsilon": 1, "epochs": 100, "batch_size": 40, "lr": 0.5, "fil_coordinates": 0}
    spec = small(data="gaussian", train=train, audit={"canaries": 100, "references": 4, "epsilon": 0})
    sweep = run_in_process(spec, tmp_path)
    (row,) = sweep.results().to_dict("records")
    said = ["dp_violated" in row["flags"], "PROMISE IS BROKEN" in sweep.report(tmp_path / "report.html").read_text()]
    (passed,) = gate(sweep, {"dp_epsilon": 1})["passed"]
    assert [row["epsilon_lower_bound"] > row["dp_epsilon"], *said, not passed] == [not has_noise] * 4
    assert any(step.startswith("Release none") for step in answer_of(sweep).brief.next_steps) == (not has_noise)


@pytest.mark.parametrize(
    ("changes", "flags"),
    [
        ({"model": "small_cnn"}, {"group_norm", "no_fil_not_smooth"}),
        ({"model": "logistic", "data": {"kind": "digits", "classes": [3, 8]}}, set()),
        ({"model": {"kind": "python", "factory": "nets.py:smooth"}}, set()),
        (
            {"model": {"kind": "mlp", "activation": "tanh"}}
            | {"data": {"kind": "file", "path": "visits.csv", "label": "a", "preprocess_on": "members"}},
            {"dp_unprotected_scaling", "fitted_on_members"},
        ),
    ],
    ids=["cnn", "two_classes", "factory", "scaled_on_members"],
)
def test_each_kind_of_model_trains_privately_and_says_what_its_promise_leaves_out(tmp_path, changes, flags):
    (tmp_path / "nets.py").write_text(NETS)
    visits().drop(columns="patient").to_csv(tmp_path / "visits.csv", index=False)
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(small(**changes)))
    (row,) = run_in_process(tmp_path / "spec.yaml", tmp_path).results().to_dict("records")
    raised = set(row["flags"].split()) - {"underfitted", "few_repeats", "collapsed", "shadow_overlap", UNTRIED}
    assert (row["status"], raised, row["fil_mean"] > 0) == ("finished", flags, "no_fil_not_smooth" not in flags)


def test_a_two_class_model_is_attacked_in_l2_exactly_and_trained_in_l2_by_descent(tmp_path):
    grid = {"n": 40, "epsilon": 1.2, "method": ["standard", "pgd"]}
    spec = small(data={"kind": "digits", "classes": [3, 8]}, model="logistic", grid=grid, train={"norm": "l2"})
    sweep = run_in_process(spec | {"audit": {"attacks": ["adversarial_loss"]}}, tmp_path)
    plain = sweep.examples().query("method == 'standard' and repeat == 0")
    lost = plain["mia_malt_median_score"] - plain["mia_adversarial_loss_score"]
    np.testing.assert_allclose(lost, 1.2 * sweep.model(method="standard")[1].weight[1].norm().item(), rtol=1e-5)
    assert sweep.results()["eval_norm"].tolist() == ["l2"] * 2
    assert sweep.results()["robust_accuracy"].is_monotonic_increasing


def test_a_model_with_canaries_comes_back_as_audited_and_a_rate_that_they_are_too_few_for_has_no_verdict(tmp_path):
    grid, train = {"n": 60, "model.l2": [0.01, 1]}, {}
    spec = small(
        data={"kind": "digits", "pca": 5, "preprocess_on": "members"}, model="logistic", grid=grid, train=train
    )
    question = {"metric": "canary_tpr_at_1pct", "baseline": {"model.l2": 1}}
    sweep = run_in_process(spec | {"audit": {"canaries": 20}, "verdict": question}, tmp_path)
    assert (sweep.verdicts()["flags"].tolist(), sweep.report(tmp_path / "r.html").exists()) == (["not_measured"], True)
    rows, digits = sweep.examples().query("repeat == 0 and `model.l2` == 0.01"), load_digits()
    logits = sweep.model({"model.l2": 0.01})(digits.data[rows["example_id"]] / 16)
    losses = torch.nn.functional.cross_entropy(logits, torch.tensor(rows["label"].to_numpy()), reduction="none")
    np.testing.assert_allclose(losses.detach(), rows["loss"], atol=1e-4)


def test_no_two_methods_or_settings_share_a_key_and_the_resolved_spec_is_the_same_sweep(tmp_path):
    def plan(*overrides):
        grid = {"n": 40, "epsilon": 0.1, "method": ["standard", "fgsm", "fgsm_rs", "pgd", "trades", "dp_sgd"]}
        return make_plan(small(grid=grid), Home(tmp_path), overrides)

    def changed_by(override):
        pairs = zip(plan().cells, plan(override).cells, strict=True)
        return {old.axes["method"] for old, new in pairs if old.recipe_key != new.recipe_key}

    assert len({cell.recipe_key for cell in plan().cells}) == 6
    assert changed_by("train.trades_beta=1") == {"trades"}
    assert changed_by("train.clip_norm=2") == changed_by("train.noise_multiplier=3") == {"dp_sgd"}
    assert changed_by("train.norm=l2") == {"fgsm", "fgsm_rs", "pgd", "trades"}
    assert (
        changed_by("train.norm=linf") == changed_by("model.activation=ReLU") == changed_by("audit.canaries=0") == set()
    )
    assert len(changed_by("audit.canaries=9")) == len(changed_by("model.activation=tanh")) == 6
    full = plan("train.norm=l2", "audit.canaries=9", "model.activation=tanh")
    assert (make_plan(resolved_spec(full), Home(tmp_path)).sweep_id, notes(full)) == (full.sweep_id, [])
    assert any("ReLU can make the gradient jump" in note for note in notes(plan()))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train": {}}, "dp_sgd needs a privacy budget"),
        ({"train": {"dp_epsilon": 1, "noise_multiplier": 1}}, "not both"),
        ({"train": {"dp_epsilon": 0}}, "train.dp_epsilon: must be at least 0.05"),
        ({"grid": {"n": 40}}, "train.noise_multiplier: would make no model private. Add dp_sgd"),
        ({"model": {"kind": "python", "factory": "nets.py:normed"}}, "layer 2 is a BatchNorm1d.*Use nn.GroupNorm"),
        ({"model": "least_squares", "data": "gaussian"}, "has no method 'dp_sgd'"),
        ({"model": "logistic", "data": "gaussian", "release": {"target_eta": 1}}, "needs exact FIL"),
        ({"verdict": {"metric": "canary_auc"}}, "canary_auc needs audit.canaries"),
        ({"audit": {"canaries": 1718}}, "n = 40 leaves 1,717"),
        ({"model": "linear_loss", "data": "gaussian", "audit": {"canaries": 5}}, "canaries: don't apply"),
        ({"model": "linear_loss", "data": "gaussian", "train": {"norm": "L2"}}, "must be linf for linear_loss"),
    ],
)
def test_what_cannot_be_honoured_is_refused_at_plan(tmp_path, changes, message):
    (tmp_path / "nets.py").write_text(NETS)
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(small(**changes)))
    with pytest.raises(InputError, match=message):
        make_plan(tmp_path / "spec.yaml", Home(tmp_path))


def test_two_class_logistic_regression_gets_the_same_release_noise_whether_it_descends_or_not(tmp_path):
    """TRADES barely moves from the standard model here, so their test losses differ only by the noise."""
    grid = {"n": 30, "epsilon": 1e-6, "method": ["standard", "trades"]}
    spec = small(data={"kind": "digits", "classes": [3, 8]}, model="logistic", grid=grid, release={"noise_std": 1000})
    spec |= {"train": {"epochs": 1, "lr": 1e-9, "pgd_steps": 1}, "repeats": 200}
    sweep = run_in_process(spec | {"audit": {"epsilon": 0, "example_repeats": 200}}, tmp_path)
    solved, descended = sweep.examples().groupby("method")["loss"].agg(lambda losses: np.sqrt((losses**2).mean()))
    assert descended / solved == pytest.approx(1, abs=0.2)  # the whole noise on each row would give 1.41
    assert sweep.results()["noise_std"].tolist() == [1000, 1000]
