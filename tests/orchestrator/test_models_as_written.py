"""Torch models as people write them: each runs, or is refused at `plan`."""

import numpy as np
import pandas as pd
import pytest
import torch

from helpers import run_in_process
from leakgrid import InputError
from leakgrid.plans.description import notes
from leakgrid.plans.plan import make_plan
from leakgrid.plans.rehearsal import rehearsed
from leakgrid.store.home import Home

NET = """
import types, torch
from torch import nn

class Net(nn.Module):
    def __init__(self, input_shape, num_classes):
        super().__init__()
        self.out, self.norm, self.codes = nn.Linear({}), nn.BatchNorm1d(3), nn.Embedding(6, 3)

    def forward(self, x):
        return {}
"""
BESIDE = "5, 2", "self.out(torch.cat([x[:, :2], self.codes(x[:, 2].long())], 1))"
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(400, 2)), columns=["a", "b"]).assign(ward=RNG.integers(6, size=400))
TABLE["y"] = np.where(TABLE["ward"] % 2, "odd", "even")


def spec_of(folder, layer, output, data=None, **more):
    (folder / "net.py").write_text(NET.format(layer, output))
    model = {"kind": "python", "factory": f"{folder}/net.py:Net"}
    data = {"table": TABLE, "label": "y"} | (data or {})
    return {"name": "m", "data": data, "model": model, "grid": {"n": 60}, "repeats": 2} | more


def planned(folder, spec):
    return rehearsed(make_plan(spec, Home(folder / "home")), Home(folder / "home"))


def test_a_dict_a_tuple_and_an_attribute_give_the_numbers_of_a_tensor(tmp_path):
    forms = ["{}", "dict(hidden=x, logits={})", "({}, x)", "types.SimpleNamespace(logits={})"]
    specs = (spec_of(tmp_path, "3, 2", form.format("self.out(x)"), train={"epochs": 2}) for form in forms)
    first, *others = (run_in_process(spec, tmp_path).examples() for spec in specs)
    for other in others:
        pd.testing.assert_frame_equal(other, first, check_exact=True)


def test_one_logit_is_the_second_classs_and_has_fil(tmp_path):
    spec = spec_of(tmp_path, "3, 1", "self.out(x).squeeze()", grid={"n": 60, "method": ["standard", "fgsm"]})
    planned(tmp_path, spec)
    sweep = run_in_process(spec, tmp_path)
    assert (sweep.results()["fil_mean"] > 0).all()
    rows = sweep.examples().query("repeat == 0 and method == 'standard'")
    logits = sweep.model(method="standard", spec=spec)(TABLE.iloc[rows["example_id"]])
    truth = torch.tensor((rows["label"] == "odd").to_numpy(), dtype=torch.float32)
    expected = torch.nn.functional.binary_cross_entropy_with_logits(logits, truth, reduction="none")
    np.testing.assert_allclose(rows["loss"], expected.detach(), rtol=1e-4)


def test_an_embedding_beside_numbers_is_refused_until_its_column_is_handed_over_as_codes(tmp_path):
    with pytest.raises(InputError, match=r"IndexError.*data\.codes"):
        planned(tmp_path, spec_of(tmp_path, *BESIDE))
    spec = spec_of(tmp_path, *BESIDE, {"codes": "ward"}, grid={"n": 60, "method": "pgd"}, train={"epochs": 150})
    assert notes(planned(tmp_path, spec))[1:] == []  # the first says that the ward gives the label away
    sweep = run_in_process(spec, tmp_path)
    assert sweep.results()["robust_accuracy"].item() > 0.95
    assert (sweep.model(spec=spec)(TABLE).argmax(1).numpy() == TABLE["ward"] % 2).mean() > 0.95


def test_a_code_that_one_row_has_is_tried_and_scaled_codes_are_noticed(tmp_path):
    rare = pd.concat([TABLE] * 50).assign(
        a=np.linspace(-1, 1, 20_000)[::-1], ward=np.where(np.arange(20_000) == 777, 6, 2)
    )
    with pytest.raises(InputError, match="IndexError"):
        planned(tmp_path, spec_of(tmp_path, *BESIDE, {"table": rare, "codes": "ward", "preprocess_on": "members"}))
    clamped = spec_of(tmp_path, BESIDE[0], BESIDE[1].replace(".long()", ".long().clamp(0, 5)"))
    assert "uses 'ward' in whole steps" in " ".join(notes(planned(tmp_path, clamped)))


def test_a_gradient_is_asked_for_only_where_something_needs_one(tmp_path):
    def only_codes(data, **more):
        data = {"keep": "ward", "standardise": False} | data
        return spec_of(tmp_path, "3, 2", "self.out(self.codes(x[:, 0].long()))", data, **more)

    results = run_in_process(only_codes({}, audit={"references": 4}), tmp_path).results()
    assert (results["status"].item(), results["eval_epsilon"].item()) == ("finished", 0)
    assert "mia_lira_adversarial_auc" not in results
    planned(tmp_path, only_codes({"codes": "ward"}, grid={"n": 60, "method": ["standard", "pgd", "trades"]}))
    for more in ({"grid": {"n": 60, "method": "pgd"}}, {"audit": {"epsilon": 0.1}}):
        with pytest.raises(InputError, match="passes no gradient to its input"):
            planned(tmp_path, only_codes({}, **more))


@pytest.mark.parametrize(
    ("output", "more", "cause"),
    [
        ("self.out(self.norm(x))", {"train": {"batch_size": 1}}, "more than 1 value per channel"),
        ("self.out(x) if len(x) < 20 else 1 / 0", {}, r"ZeroDivisionError.*net\.py, line 11"),
    ],
)
def test_plan_refuses_what_only_a_whole_job_would_show(tmp_path, output, more, cause):
    spec = spec_of(tmp_path, "3, 2", output, **more)
    assert run_in_process(spec, tmp_path).results()["status"].item() == "failed"
    with pytest.raises(InputError, match=f"would fail in the cell n=60 .*{cause}"):
        planned(tmp_path, spec)


def test_plan_refuses_an_opacus_wrapper_and_an_estimator_that_cannot_take_the_rows(tmp_path):
    spec = spec_of(tmp_path, "3, 2", "x")
    (tmp_path / "net.py").write_text(
        "import opacus, torch\nNet = lambda shape, classes: opacus.GradSampleModule(torch.nn.Linear(3, classes))"
    )
    with pytest.raises(InputError, match="without Opacus's wrapper"):
        planned(tmp_path, spec)
    with pytest.raises(InputError, match="Negative values"):
        planned(tmp_path, spec | {"model": {"kind": "sklearn", "estimator": "sklearn.naive_bayes.MultinomialNB"}})


def test_a_model_that_needs_more_rows_than_the_rehearsal_has_is_not_refused(tmp_path):
    neighbours = {"kind": "sklearn", "estimator": "sklearn.neighbors.KNeighborsClassifier", "params.n_neighbors": 150}
    assert planned(tmp_path, spec_of(tmp_path, "3, 2", "x", model=neighbours, grid={"n": 170})).cells
