import json
import textwrap

import numpy as np
import pandas as pd
import pytest

from leakgrid import InputError
from leakgrid.plans.description import resolved_spec
from leakgrid.plans.plan import make_plan
from leakgrid.spec.sources import bundled_specs
from leakgrid.store.home import Home

SPEC = textwrap.dedent("""\
    name: trial
    data: {kind: digits}
    model: {kind: mlp}
    grid:
      n: [100, 1000]
      epsilon: [8/255]
      method: [pgd]
    train:
      lr: 0.001
    """)


@pytest.fixture
def read(tmp_path):
    def plan(content, *overrides):
        path = tmp_path / "spec.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return make_plan(path, Home(tmp_path / "home"), overrides)

    return plan


AS_JSON = {
    "name": "trial",
    "data": {"kind": "digits"},
    "model": {"kind": "mlp"},
    "grid": {"n": [100, 1000], "epsilon": [8 / 255], "method": ["pgd"]},
    "train": {"lr": 1e-3},
}
SAME = {
    "exponents": SPEC.replace("0.001", "1e-3").replace("1000", "1e3"),
    "upper case": SPEC.replace("pgd", "PGD").replace("mlp", "MLP"),
    "scalars for lists": SPEC.replace("[pgd]", "pgd").replace("[8/255]", "8 / 255"),
    "bare kinds": SPEC.replace("{kind: digits}", "digits"),
    "no spaces": SPEC.replace("[100, 1000]", "[100,1000]"),
    "underscores, zeros and order": SPEC.replace("[100, 1000]", "[1_000, 0100, 100]"),
    "json": json.dumps(AS_JSON),
    "json with tabs": json.dumps(AS_JSON, indent="\t"),
    "bom": SPEC.encode("utf-8-sig"),
    "utf-16": SPEC.encode("utf-16"),
    "windows-1252": f"# données\n{SPEC}".encode("cp1252"),
    "crlf": SPEC.replace("\n", "\r\n"),
    "pasted": SPEC.replace("  ", "\u00a0\u00a0").replace("trial", "\u201ctrial\u201d"),
    "markers and an empty section": f"---\n{SPEC}audit:\n---\n",
    "merge key": SPEC.replace("lr: 0.001", "<<: {lr: 5, epochs: 50}\n  lr: 0.001"),
    "defaults written out": SPEC + "  momentum: 0.9\nseed: 0\nresources: {gpus: auto, workers: 7}\n",
}


@pytest.mark.parametrize("form", SAME)
def test_specs_as_people_type_them_mean_the_same(read, form):
    assert read(SAME[form]).sweep_id == read(SPEC).sweep_id


def test_an_accent_is_the_same_however_it_is_encoded(read):
    assert read(SPEC.replace("trial", "e\u0301tude")).spec.name == "\u00e9tude"


@pytest.mark.parametrize("sizes", [np.array([100, 1000]), pd.Series([100, 1000]), range(100, 1001, 900), {100, 1000}])
def test_a_mapping_may_hold_any_collection(read, tmp_path, sizes):
    grid = {"n": sizes, "epsilon": np.float64(8 / 255), "method": ("pgd",)}
    assert make_plan(AS_JSON | {"grid": grid}, Home(tmp_path)).sweep_id == read(SPEC).sweep_id


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]\n" for level in range(1, 12)
)
BAD = {
    "unknown key": (SPEC.replace("lr:", "epoch:"), "line 9: train.epoch: unknown key. Did you mean 'epochs'? Allowed"),
    "other word": (SPEC.replace("lr:", "learning_rate:"), "Did you mean 'lr'?"),
    "wrong level": (SPEC + "epochs: 3\n", "line 10: epochs: unknown key. It belongs at train.epochs."),
    "unknown axis": (SPEC.replace("method:", "lr:"), "line 7: grid.lr: unknown axis. Did you mean 'train.lr'?"),
    "unknown kind": (
        SPEC.replace("digits", "cifar1"),
        "line 2: data.kind: 'cifar1' is not known. Did you mean 'cifar10'",
    ),
    "another kind's key": (SPEC.replace("digits", "digits, mu: 1"), "line 2: data.mu: digits has no such setting"),
    "duplicate key": (SPEC + "  lr: 0.1\n", "line 10: train.lr: duplicate key, first at line 9"),
    "duplicate in json": ('{"name": "a",\n"name": "b"}', "line 2: name: duplicate key"),
    "n beyond the data": (
        SPEC.replace("1000", "1797"),
        "line 5: grid.n: 1,797 is beyond the digits data. Allowed: 1 to 1,796",
    ),
    "fractional n": (SPEC.replace("1000", "2.5"), "line 5: grid.n: must be a whole number"),
    "no n": (SPEC.replace("[100, 1000]", "[]"), "line 5: grid.n: is required"),
    "thousands": (SPEC.replace("1000", "1,500"), "line 5: grid.n: '1,500' could be one number or two"),
    "decimal comma": (SPEC.replace("0.001", "0,001"), "line 9: train.lr: '0,001' has a comma"),
    "negative radius": (SPEC.replace("8/255", "-0.1"), "line 6: grid.epsilon: must be at least 0, not -0.1"),
    "nan": (SPEC.replace("8/255", "nan"), "line 6: grid.epsilon: must be a finite number"),
    "zero divisor": (SPEC.replace("8/255", "8/0"), "line 6: grid.epsilon: must be a number"),
    "radius in levels": (SPEC.replace("8/255", "8"), "Did you mean 8/255?"),
    "audit radius in levels": (SPEC + "audit: {epsilon: 4}", "line 10: audit.epsilon: 4 would let"),
    "method the model lacks": (
        SPEC.replace("pgd", "hayes"),
        "line 7: grid.method: mlp on digits has no method 'hayes'. Allowed: standard, fgsm, fgsm_rs, n_fgsm, pgd, "
        "trades, dp_sgd.",
    ),
    "model the data can't take": (SPEC.replace("mlp", "linear_loss"), "line 3: model.kind: linear_loss needs gaussian"),
    "bad axis value": (
        SPEC.replace("method: [pgd]", "train.epochs:\n  - 1\n  - 0"),
        "line 9: grid.train.epochs: must be at least 1",
    ),
    "list for a setting": (SPEC.replace("0.001", "[1, 2]"), "put it in the grid as train.lr"),
    "section not a mapping": (SPEC + "audit: 3", "line 10: audit: must be a mapping"),
    "path as a name": (SPEC.replace("trial", "../x"), "line 1: name: must be"),
    "too many rows": (SPEC + "repeats: 100000", "line 10: repeats: repeats × n may be at most"),
    "too many cells": (
        SPEC.replace("method: [pgd]", f"seed: {list(range(30_000))}"),
        "makes 120,000 cells, and the limit is 100,000",
    ),
    "too large": (SPEC + "#" * 1_000_000, "larger than 1 MB"),
    "runaway aliases": (BOMB, "with its aliases expanded"),
    "cyclic alias": ("a: &a [*a]", "line 1: a: the alias *a refers to nothing complete"),
    "deep nesting": ("a: " + "[" * 100 + "]" * 100, "nested at most"),
    "syntax": (SPEC.replace("[pgd]", "[pgd"), "line 8: not valid YAML"),
    "tabs": (SPEC.replace("  lr", "\tlr"), "Indent with spaces"),
    "two documents": (f"{SPEC}---\n{SPEC}", "line 10: a second YAML document"),
    "empty": ("", "a spec is a mapping"),
    "binary": (b"\x00\x01\xff", "not YAML or JSON text"),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_spec_is_told_where_and_why(read, fault):
    content, message = BAD[fault]
    with pytest.raises(InputError) as caught:
        read(content)
    assert message in str(caught.value)


def test_all_problems_are_reported_together(read):
    with pytest.raises(InputError) as caught:
        read(SPEC.replace("1000", "5000").replace("8/255", "8").replace("pgd", "hayes").replace("lr", "lrr"))
    assert [line.split(":")[0].strip() for line in str(caught.value).splitlines()[1:]] == [
        f"line {number}" for number in (5, 6, 7, 9)
    ]


def test_set_overrides_settings_and_axes(read):
    with_axis = SPEC.replace("  method:", "  train.epochs: [1, 2]\n  method:")
    plan = read(with_axis, "train.epochs=7", "grid.n=50", "grid.model.hidden=[[8], [8, 8]]", "seed=12345678901234567")
    assert [cell.axes["model.hidden"] for cell in plan.cells] == ["[8]", "[8, 8]"]
    assert {(cell.recipe.n, cell.recipe.descent.epochs, cell.recipe.seed) for cell in plan.cells} == {
        (50, 7, 12345678901234567)
    }


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.lr=-1", "--set: train.lr: must be greater than 0"),
        ("n=5", "--set: n: unknown key. It belongs at grid.n"),
        ("grid.n=[5", "--set: grid.n: not valid YAML"),
        ("grid.n=5,6", "Write a list as [1, 2]"),
        ("train.lr", "--set takes key=value"),
    ],
)
def test_a_bad_override_is_blamed_on_set(read, override, message):
    with pytest.raises(InputError) as caught:
        read(SPEC, override)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    "change",
    [
        *({"bundled": name} for name in bundled_specs()),
        {"model": {}, "grid": {"n": 9, "epsilon": 0.1, "model.kind": ["mlp", "logistic", "small_cnn"]}},
        {"data": {}, "grid": {"n": 9, "data.kind": ["gaussian", "digits"], "method": "pgd"}},
        {"grid": {"n": 9, "method": "pgd", "train": {"pgd_steps": [2, 5]}, "repeats": [2, 4]}},
        {"grid": {"n": 9, "data.classes": [[0, 1], None], "audit.epsilon": [0, None]}},
        {"data": "gaussian", "model": "linear_loss", "grid": {"n": [2, 900], "data.mu": [1, 2], "method": "pgd"}},
    ],
    ids=str,
)
def test_the_resolved_spec_runs_the_same_sweep(change, tmp_path):
    plan = make_plan(change.get("bundled") or AS_JSON | change, Home(tmp_path))
    assert make_plan(json.loads(json.dumps(resolved_spec(plan))), Home(tmp_path)).sweep_id == plan.sweep_id
