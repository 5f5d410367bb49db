import pytest
import torch

from helpers import run_in_process
from leakgrid.cluster import precision
from leakgrid.cluster.precision import THIS_MACHINE, caution, with_precision
from leakgrid.plans import description
from leakgrid.plans.description import begin
from leakgrid.plans.plan import make_plan
from leakgrid.plans.winner import winner_plan
from leakgrid.store.checkpoints import Checkpoints
from leakgrid.store.database import open_ledger
from leakgrid.store.home import Home
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.jobs.job import has_bf16

SPEC = {"name": "p", "data": "digits", "model": "small_cnn", "grid": {"n": 10}, "repeats": 2, "train": {"epochs": 1}}


@pytest.fixture
def planned(tmp_path, monkeypatch):
    def plan(*overrides, card=False, cpu=False, spec=SPEC):
        monkeypatch.setattr(precision, "_has_bf16", lambda *_: card)
        monkeypatch.setattr(precision, "_may_have_a_gpu", lambda _: card)
        monkeypatch.setattr(precision, "cpu_has_bf16", lambda: cpu)
        return with_precision(make_plan(spec, Home(tmp_path), overrides), Home(tmp_path), THIS_MACHINE)

    return plan


def precisions(plan):
    return [description.settings(cell).get("train.precision") for cell in plan.cells]


def test_auto_is_one_of_two_precisions_that_share_no_model(planned):
    full, mixed = planned(), planned(card=True)
    assert (precisions(full), precisions(mixed)) == (["fp32"], ["bf16"])
    assert not full.models.keys() & mixed.models.keys()
    assert planned("train.precision=FP32", card=True).sweep_id == full.sweep_id
    assert planned("resources.gpus=0", card=True).sweep_id == full.sweep_id
    assert planned("train.precision=bf16").sweep_id == planned("train.precision=auto", card=True).sweep_id
    assert planned("train.precision=bf16").sweep_id == mixed.sweep_id


@pytest.mark.parametrize("card", [False, True])
def test_the_resolved_spec_is_the_same_sweep_on_other_hardware(planned, card):
    plan = planned("train.precision=auto", card=card)
    assert planned(spec=description.resolved_spec(plan), card=not card).sweep_id == plan.sweep_id


def test_auto_is_bf16_only_for_convolutional_networks(planned):
    spec = {key: value for key, value in SPEC.items() if key != "model"} | {"model": "mlp"}
    kinds = "grid={n: 10, model.kind: [logistic, mlp, small_cnn, resnet18]}"
    assert precisions(planned(kinds, card=True, spec=spec)) == [None, "fp32", "bf16", "bf16"]
    assert "Some cells train in bf16" in " ".join(description.notes(planned(kinds, card=True, spec=spec)))
    assert precisions(planned(kinds, "train.precision=bf16", spec=spec)) == [None, "bf16", "bf16", "bf16"]
    notes = description.notes(planned("model=logistic", "train={precision: bf16}"))
    assert notes == ["train.precision has no effect on any cell of this sweep."]
    with pytest.raises(InputError, match=r"(?s)fp16.*auto, fp32, bf16"):
        planned("train.precision=fp16")


def test_a_processor_with_bf16_uses_it_where_it_pays(planned, tmp_path):
    plan = planned("model=resnet18", cpu=True)
    assert precisions(plan) == ["bf16"]
    assert caution(plan, on_gpu=False) is None
    assert precisions(planned("model=resnet18")) == precisions(planned(cpu=True)) == ["fp32"]
    assert precisions(planned("grid={n: 10, model.kind: [small_cnn, resnet18]}", cpu=True)) == ["fp32"] * 2


@pytest.mark.parametrize("stored", ["fp32", "bf16"])
def test_a_sweep_that_grows_on_other_hardware_keeps_its_models(planned, tmp_path, stored):
    sweep = run_in_process(SPEC, tmp_path, overrides=[f"train.precision={stored}"])
    assert list(sweep.results()["precision"]) == [stored]
    card = stored == "fp32"
    plan = planned("grid.n=[10, 20]", card=card)
    assert precisions(plan) == [stored] * 2
    assert "set train.precision to" in caution(plan, on_gpu=card).text
    assert caution(plan, on_gpu=not card) is None
    assert precisions(planned("seed=1", card=card)) != [stored]


def test_a_checkpoint_is_enough_to_keep_the_precision(planned, tmp_path):
    Home(tmp_path).create()
    Checkpoints(Home(tmp_path)).save(next(iter(planned(card=True).models)), b"halfway")
    assert precisions(planned()) == ["bf16"]
    assert precisions(planned("resources.gpus=0")) == ["fp32"]


def test_a_sweep_that_was_begun_resumes_whatever_else_is_stored(planned, tmp_path):
    begun = planned(card=True)
    with open_ledger(Home(tmp_path), create=True) as ledger:
        begin(ledger, begun)
    Checkpoints(Home(tmp_path)).save(next(iter(begun.models)), b"halfway")
    run_in_process(SPEC | {"name": "another"}, tmp_path)
    assert planned("resources.gpus=0").sweep_id == begun.sweep_id

    run_in_process(SPEC, tmp_path)  # now it has been run in both
    assert [precisions(planned(card=card)) for card in (False, True)] == [["fp32"], ["bf16"]]


def test_a_searchs_winner_is_measured_in_the_searchs_precision(planned):
    plan = planned("grid.n=[10, 20]", "search={min_test_accuracy: 0.5}", card=True)
    assert precisions(winner_plan(plan, 0)) == ["bf16"]


def test_a_machine_with_a_gpus_device_file_asks_torch(tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "_GPU_DEVICES", [tmp_path])
    plan = with_precision(make_plan(SPEC, Home(tmp_path)), Home(tmp_path), THIS_MACHINE)
    assert precisions(plan) == ["bf16" if torch.cuda.is_available() and has_bf16() else "fp32"]
