import numpy as np
import pytest

from helpers import job_for, write_cifar
from leakgrid import InputError
from leakgrid.engine.runner import Item, pack_items
from leakgrid.plans import description
from leakgrid.plans.plan import Unit, make_plan
from leakgrid.store.home import Home
from leakgrid_workers.data.images import Digits
from leakgrid_workers.settings.models import Logistic, Mlp

SPEC = {
    "name": "trial",
    "data": "digits",
    "model": "mlp",
    "grid": {"n": [20, 40], "epsilon": [0.1, 0.2], "method": ["standard", "fgsm", "pgd"]},
    "repeats": 4,
}


@pytest.fixture
def plan(tmp_path):
    return lambda *overrides: make_plan(SPEC, Home(tmp_path / "home", tmp_path), overrides)


def keys(plan, kind):
    return {getattr(unit, kind) for cell in plan.cells for unit in cell.units()}


def test_standard_is_one_cell_per_size(plan):
    cells = plan().cells
    assert len(cells) == 10
    assert [cell.axes["epsilon"] for cell in cells if cell.axes["method"] == "standard"] == [0, 0]
    assert sum(plan().models.values()) == 40


def test_an_odd_repeat_gets_a_shadow(plan):
    assert plan("repeats=3").models == plan().models


def test_a_radius_of_zero_is_standard_training(plan):
    assert len({cell.recipe_key for cell in plan("grid.n=20", "grid.epsilon=0").cells}) == 1


@pytest.mark.parametrize(
    "overrides",
    [
        ["data=gaussian", "model=linear_loss", "grid.method=[fgsm, pgd]"],
        ["data.classes=[0, 1]", "model=logistic", "grid.method=[fgsm, pgd, robust_exact]"],
    ],
)
def test_adversaries_with_one_worst_case_share_a_model(plan, overrides):
    shared = plan("grid.n=20", "grid.epsilon=0.1", *overrides)
    assert len({cell.recipe_key for cell in shared.cells}) == 1
    assert any("share one model" in note for note in description.notes(shared))


@pytest.mark.parametrize(
    "override",
    [
        *(f"train.{setting}" for setting in ("lr=0.01", "epochs=3", "batch_size=7", "momentum=0", "augment=true")),
        *("train.weight_decay=0", "train.schedule=constant", "model.hidden=8", "seed=1", "resources.threads=2"),
        "data.classes=[0, 1, 2]",
    ],
)
def test_whatever_changes_the_weights_changes_every_key(plan, override):
    assert not plan(override).models.keys() & plan().models.keys()


@pytest.mark.parametrize(
    "override",
    [
        "audit.epsilon=0.05",
        "audit.pgd_steps=3",
        "audit.head_l2=0.1",
        "audit.head_hessian=kronecker",
        "audit.attacks=adversarial_loss",
    ],
)
def test_scoring_settings_keep_the_weights_and_change_the_signals(plan, override):
    assert plan(override).models == plan().models
    assert not keys(plan(override), "signals_key") & keys(plan(), "signals_key")


def test_attacks_change_only_the_audit(plan):
    fewer = plan("audit.attacks=malt_median")
    assert keys(fewer, "signals_key") == keys(plan(), "signals_key")
    assert fewer.cells[0].audit_key != plan().cells[0].audit_key


def test_references_add_to_the_models_and_more_references_keep_the_first(plan):
    four, six = plan("audit.references=4"), plan("audit.references=6")
    assert four.cells[0].attacks == (
        "malt_median",
        "malt_mean",
        "mast",
        "lira",
        "lira_offline",
        "rmia",
        "lira_adversarial",
        "rmia_adversarial",
    )
    assert "lira_adversarial" not in plan("audit={references: 4, epsilon: 0}").cells[0].attacks
    assert [sum(each.models.values()) for each in (plan(), four, six)] == [40, 40 * 5, 40 * 7]
    assert keys(plan(), "weights_key") < keys(four, "weights_key") < keys(six, "weights_key")
    unattacked = plan("audit={references: 4, attacks: [lira]}")
    assert keys(plan(), "signals_key") < keys(unattacked, "signals_key")
    assert keys(four, "signals_key") < keys(six, "signals_key")


@pytest.mark.parametrize("override", ["data.split=fixed", "seed=1", "train.epochs=3", "data.classes=[0, 1, 2]"])
def test_no_shadow_or_reference_outlives_a_change_of_split_or_recipe(plan, tmp_path, override):
    write_cifar(tmp_path, train=200)
    before, after = (plan("data=cifar10", "audit.references=4", "repeats=3", *more) for more in ([], [override]))
    assert not keys(before, "signals_key") & keys(after, "signals_key")


@pytest.mark.parametrize("classes", [10, 100])
def test_the_papers_specs_plan_without_data_and_are_its_protocol(tmp_path, classes):
    paper = make_plan(f"hayes-cifar{classes}", Home(tmp_path, None))
    assert (len(paper.cells), sum(paper.models.values()), len(paper.absent)) == (27, 27 * 6, 1)
    assert (paper.cells[0].recipe.n, paper.cells[-1].recipe.n) == (100, 50_000)
    last = paper.cells[-1].recipe
    assert (last.model.kind, last.epsilon, last.adversary.steps, last.descent.augment) == (
        "resnet18",
        8 / 255,
        10,
        True,
    )
    assert len(description.notes(paper)) == 1  # that the data are absent


def test_noise_keeps_the_weights_and_changes_every_signal_the_references_too(plan):
    plain, noisy = (plan("audit.references=4", *more) for more in ([], ["release.noise_std=0.1"]))
    assert plain.models == noisy.models
    assert not keys(plain, "signals_key") & keys(noisy, "signals_key")


def test_settings_that_do_nothing_keep_the_keys_and_pca_changes_them(plan):
    assert plan("train.irfil=0", "data.preprocess_on=members").models == plan().models
    assert plan("data.pca=5").models == plan("data.pca=5", "data.preprocess_on=reserved").models
    changed = [plan("data.pca=5", *more) for more in ([], ["data.preprocess_on=members"], ["data.reserved_rows=50"])]
    assert len({each.cells[0].recipe_key for each in (plan(), *changed)}) == 4


def test_a_resolved_spec_keeps_a_setting_that_only_some_cells_use(plan, tmp_path):
    data, axes = (
        "data={kind: digits, preprocess_on: members}",
        ["grid.data.pca=[null, 5]", "grid.model.kind=[mlp, logistic]"],
    )
    mixed = plan(data, *axes)
    assert make_plan(description.resolved_spec(mixed), Home(tmp_path, None)).sweep_id == mixed.sweep_id


def test_all_is_the_training_file(plan, tmp_path):
    write_cifar(tmp_path)
    assert plan("data={kind: cifar10, split: fixed}", "grid.n=[10, All]").spec.n == (10, 60)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["release.noise_std=0"], "release.noise_std: must be greater than 0"),
        (["release={noise_std: 1, target_eta: 1}"], "Keep one"),
        (["release.target_eta=1"], "release.target_eta: needs exact FIL"),
        (["train.irfil=3"], "train.irfil: needs exact FIL"),
        (["model=logistic", "train.irfil=3"], "train.irfil: needs exact FIL"),
        (["data=gaussian", "model=linear_loss", "release.noise_std=1"], "doesn't apply to linear_loss"),
        (["data=adult", "model=logistic", "audit.attribute=marital"], "Did you mean 'marital-status'"),
        (["model=logistic", "data.classes=[0, 1]", "audit.attribute=age"], "digits has no named columns"),
        (["data=iwpc", "model=logistic"], "logistic needs classes.*least_squares"),
        (["model=least_squares"], "needs a numeric target or two classes"),
        (["data=iwpc", "model=least_squares"], "has no method 'fgsm'"),
        (["data.pca=5", "model=small_cnn"], "needs images, with no PCA"),
        (["data.pca=65"], "at most 64"),
        (["data.pca=20", "data.preprocess_on=members"], "more members than components"),
        (["data.pca=20", "data.reserved_rows=20"], "reserved_rows must be from 21"),
        (["grid.n=all"], "data.split: fixed"),
    ],
)
def test_what_cannot_work_together_is_refused(plan, overrides, message):
    with pytest.raises(InputError, match=message):
        plan(*overrides)


def test_pgd_settings_change_only_pgd(plan):
    pairs = zip(plan().cells, plan("train.pgd_steps=3").cells, strict=True)
    assert {old.axes["method"] for old, new in pairs if old.recipe_key != new.recipe_key} == {"pgd"}


def test_one_changed_pixel_changes_every_key(plan, tmp_path):
    write_cifar(tmp_path)
    before = plan("data=cifar10").models
    arrays = dict(np.load(tmp_path / "cifar10" / "test.npz"))
    np.savez_compressed(tmp_path / "cifar10" / "test.npz", **arrays)
    assert plan("data=cifar10").models == before
    arrays["x"][-1, -1, -1, -1] ^= 1
    np.savez(tmp_path / "cifar10" / "test.npz", **arrays)
    assert not plan("data=cifar10").models.keys() & before.keys()


def test_theory_is_only_for_the_model_it_is_about(plan):
    assert "theory_loss_gap" not in description.facts(plan("data=gaussian").cells[0])
    assert "theory_loss_gap" in description.facts(plan("data=gaussian", "model=linear_loss").cells[0])


@pytest.mark.parametrize(
    ("overrides", "kinds"),
    [
        ([], ["proxy", "proxy"]),
        (["model=logistic"], ["exact", "proxy"]),
        (["model=logistic", "data.classes=[0, 1]"], ["exact", "exact"]),
        (["model=linear_loss", "data=gaussian"], ["marginal", "marginal"]),
    ],
)
def test_each_cell_gets_the_right_kind_of_fil(plan, overrides, kinds):
    assert [description.facts(cell)["fil_kind"] for cell in plan(*overrides).cells[:2]] == kinds


@pytest.mark.parametrize(
    ("overrides", "note"),
    [
        (["model=logistic", "data.classes=[0, 1]", "train.lr=1"], "train.lr has no effect"),
        (["model.hidden=1024", "grid.n=1000", "audit.head_hessian=full"], "too large to invert"),
        (["model.hidden=1024", "grid.n=[100, 1000]"], "their scales differ"),
        (["data=cifar10"], "not prepared yet"),
        (["audit={references: 4, attacks: [gap]}"], "audit.references has no effect"),
        (["data=gaussian", "model=linear_loss", "audit.attacks=modified_entropy"], "doesn't apply to linear_loss"),
    ],
)
def test_surprises_are_pointed_out(plan, overrides, note):
    assert note in " ".join(description.notes(plan(*overrides)))
    assert not description.notes(plan("train.lr=1"))


def pack_sizes(model, seconds, slots):
    unit = Unit(job_for(Digits(), model, 10), "", "", "")
    return [len(pack) for pack in pack_items([Item(unit, each) for each in seconds], 1.0, slots)]


def test_tiny_work_is_packed_without_starving_a_worker():
    assert pack_sizes(Logistic(), [30, 30] + [1 / 128] * 300, 2) == [1, 1, 128, 128, 44]
    assert pack_sizes(Logistic(), [1 / 128] * 16, 4) == [2] * 8


def test_models_that_stack_are_packed_in_full_stacks_unless_a_worker_would_starve():
    assert pack_sizes(Mlp(), [0.5] * 160, 2) == [64, 64, 32]
    assert pack_sizes(Mlp(), [0.5] * 16, 4) == [4] * 4
