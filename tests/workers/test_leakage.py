"""The strongest attack on every model, against plain loops, SciPy's densities and scikit-learn's AUC."""

import tracemalloc
from dataclasses import replace

import no_leak
import numpy as np
import pytest
from scipy import special, stats
from sklearn.metrics import roc_auc_score, roc_curve

from helpers import job_for, signals_of
from leakgrid.spec.audit import AuditConfig
from leakgrid_workers.audit import leakage as leakage_module
from leakgrid_workers.audit import scores
from leakgrid_workers.audit.cell import audit
from leakgrid_workers.audit.evidence import Evidence
from leakgrid_workers.audit.intervals import Estimate, Sample
from leakgrid_workers.audit.verdicts import looks_until, repeats_to_settle, verdict_of
from leakgrid_workers.data.images import Digits
from leakgrid_workers.settings.models import LeastSquares, Logistic, Mlp
from leakgrid_workers.signals import Signals

N = 30


def models_that_leak(references, clean, adversarial, repeats=4, seed=0):
    """Membership adds `clean` to a row's margin, and `adversarial` to its adversarial margin."""
    rng, shape = np.random.default_rng(seed), (repeats, 2 * N)
    difficulty, members = rng.normal(0, 3, shape), np.broadcast_to(np.arange(2 * N) < N, shape)
    halves = [rng.permuted(members, axis=1) for _ in range(references // 2)]
    found = []
    for split in [members, *(side for half in halves for side in (half, ~half))]:
        margin, attacked = (difficulty + gain * split + rng.normal(size=shape) for gain in (clean, adversarial))
        rows = {"margin": margin, "loss": np.logaddexp(0, -margin), "adversarial_margin": attacked, "trained_on": split}
        rows |= {"example_id": np.arange(margin.size).reshape(shape), "label": np.zeros(shape, int)}
        found.append(
            Signals.split(N, rows, {}, {}, dict.fromkeys(("collapsed_share", "shadow_overlap"), np.zeros(repeats)))
        )
    return found


def audited(models, *attacks, repeats=None, **options):
    references = [each.take(slice(repeats)) for each in models[1:]]
    return audit(models[0], repeats or len(models[0]), ("malt_median", *attacks), references=references, **options)


def whole(model, name):
    return np.hstack([model.members[name], model.others[name]])


def plain_lira(margin, known, trained_on):
    logs = []
    for side in (trained_on, ~trained_on):
        columns = [known[side[:, row], row] for row in range(len(margin))]
        squares = [np.square(each - each.mean()).sum() for each in columns]
        pooled = sum(squares) / sum(len(each) - 1 for each in columns)
        k, centres = np.array([len(each) for each in columns]), [each.mean() for each in columns]
        scale = np.sqrt((np.array(squares) + 4 * pooled) / (k + 3) * (1 + 1 / k))
        logs.append(stats.t.logpdf(margin, k + 3, centres, scale))
    return logs[0] - logs[1]


def test_every_model_is_attacked_without_its_own_pair_and_rates_are_pooled():
    models = models_that_leak(8, clean=0, adversarial=3)
    found = audited(models, "lira", "lira_adversarial")
    assert found.leakage_attacks["leakage_auc"] == "lira_adversarial"
    margins, splits = (
        np.stack([whole(each, name) for each in models]) for name in ("adversarial_margin", "trained_on")
    )
    pair = (np.arange(9) + 1) // 2
    for repeat in range(4):
        x, member = margins[:, repeat], splits[:, repeat]
        each = [plain_lira(x[model], x[pair != pair[model]], member[pair != pair[model]]) for model in range(9)]
        expected = np.mean(list(map(roc_auc_score, member, each)))
        assert found.details.samples["leakage_auc"].values[repeat] == pytest.approx(expected)
        fpr, tpr, _ = roc_curve(member.ravel(), np.ravel(each), drop_intermediate=False)
        assert found.details.samples["leakage_tpr_at_1pct"].values[repeat] == pytest.approx(tpr[fpr <= 0.01].max())
    assert "mia_lira_tpr_at_1pct" not in found.metrics  # one model has too few non-members
    assert "leakage_tpr_at_0p1pct" not in found.metrics
    assert not found.details.samples["leakage_auc"].paired


def test_lira_adversarial_is_lira_on_the_adversarial_margin():
    models = models_that_leak(4, clean=0, adversarial=2)
    x, splits = (np.stack([whole(each, name) for each in models], 1) for name in ("adversarial_margin", "trained_on"))
    expected = scores.lira(x[:, 0], x[:, 1:], splits[:, 1:], pooled=True)
    np.testing.assert_allclose(audited(models, "lira_adversarial").details.scores["lira_adversarial"], expected)


def test_one_pair_of_references_finds_a_leak_that_shows_only_under_attack():
    models = models_that_leak(2, clean=0, adversarial=3)
    found = audited(models, "rmia", "rmia_adversarial")
    own, first, second = (special.expit(whole(each, "adversarial_margin")) for each in models)
    expected = list(map(roc_auc_score, whole(models[0], "trained_on"), own / (first + second)))
    assert found.details.samples["leakage_auc"].values == pytest.approx(expected)
    assert min(expected) > 0.8


@pytest.mark.parametrize("references", [0, 2, 4, 6, 8])
@pytest.mark.parametrize("adversarial", [False, True])
def test_the_attack_that_works_is_found(references, adversarial):
    models = models_that_leak(references, clean=3 * (not adversarial), adversarial=3 * adversarial, repeats=6)
    attacks = ["adversarial_loss", *["rmia"] * (references >= 2), *["lira", "lira_adversarial"] * (references >= 4)]
    found = audited(models, *attacks)
    best = max(["malt_median", *attacks], key=lambda name: found.metrics[f"mia_{name}_auc"])
    assert ("adversarial" in found.leakage_attacks["leakage_auc"]) == adversarial
    assert found.metrics["leakage_auc"] == pytest.approx(found.metrics[f"mia_{best}_auc"], abs=0.03)


def test_the_choice_for_a_model_never_sees_that_model():
    targets, *references = models_that_leak(8, clean=1, adversarial=1, repeats=20)
    evidence = Evidence.gather(targets, targets, references, ())

    def choices(evidence, group):
        models = leakage_module._Models(evidence, slice(None))
        return list(models._choose(["lira", "lira_adversarial"], group, ["auc"])["auc"])

    def given_away(signals, member, models):
        margin = signals["adversarial_margin"].copy()
        margin[:, models] += 100 * signals[member][:, models]
        return signals | {"adversarial_margin": margin}

    assert set(choices(evidence, 0)) == set(choices(evidence, 1)) == {0, 1}
    loud_target = replace(evidence, rows=given_away(evidence.rows, "member", slice(None)))
    loud_pair = replace(evidence, references=given_away(evidence.references, "trained_on", slice(2)))
    assert choices(loud_target, 0) == choices(evidence, 0) != choices(loud_pair, 0)
    assert choices(loud_pair, 1) == choices(evidence, 1)


def test_repeats_choose_for_each_other_but_never_both_ways():
    def chosen(first, second, paired=False):
        options = [leakage_module._of_one(name, np.array(each, float)) for name, each in (("a", first), ("b", second))]
        return "".join(leakage_module._best_on_other_repeats(options, paired).attacks)

    assert chosen([0] * 6, [0, 0, 0, 9, 0, 0]) == "abbaaa"
    assert chosen([0] * 6, [0, 0, 0, 9, 0, 0], paired=True) == "bbaaaa"
    assert chosen([0], [9]) == "b"


def test_where_nothing_leaks_the_auc_is_a_half_and_verdicts_are_rarely_wrong():
    """A quick form of benchmarks/no_leak.py. The bounds allow for its few sweeps, at about three standard errors."""
    for references, sweeps, reach in ((8, 60, 0.006), (0, 60, 0.007)):
        found = no_leak.simulate(sweeps, references, max_repeats=12)
        assert found["mean leakage_auc"] == pytest.approx(0.5, abs=reach)
        assert found["the best attack, seen afterwards"] > 0.5 + (reach if references else 0)
        assert min(found["coverage at the first look"], found["coverage at the second"]) >= 0.86
        assert found["wrong verdicts with margin 0"] <= 0.15


def test_a_fixed_split_adds_its_error_and_has_no_rate_that_one_model_lacks():
    models = models_that_leak(8, clean=1, adversarial=0, repeats=2)
    free, fixed = (audited(models, "lira", fixed_split=each).metrics for each in (False, True))
    assert fixed["leakage_auc"] == free["leakage_auc"]
    assert fixed["leakage_auc_low"] < free["leakage_auc_low"]
    assert "leakage_tpr_at_1pct" in free.keys() - fixed.keys()


def test_memory_grows_with_the_models_and_not_with_their_square(monkeypatch):
    def peak(references):
        targets, *others = models_that_leak(references, 1, 1, repeats=2)
        evidence = Evidence.gather(targets, targets, others, ())
        tracemalloc.start()
        found = leakage_module._on_every_model(evidence, ["lira", "malt_median"])["auc"][0].values
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most, list(found)

    peak(8)  # for its imports
    assert peak(128)[0] < 5 * peak(32)[0]
    together = peak(8)[1]
    monkeypatch.setattr(leakage_module, "_VALUES_AT_ONCE", 1)
    assert peak(8)[1] == together


@pytest.mark.parametrize(
    ("data", "model", "n"),
    [
        (Digits(classes=[3, 8]), Mlp(), 300),
        (Digits(), Logistic(), 40),
        (Digits(classes=[3, 8]), Logistic(), 300),
        (Digits(classes=[3, 8]), LeastSquares(), 40),
    ],
)
def test_a_reference_is_attacked_on_just_the_rows_that_its_target_is_audited_on(data, model, n):
    target = job_for(data, model, n, epsilon=0.1)
    scoring = AuditConfig(references=4).reference_scoring(target.recipe, target.scoring)
    attacked, plain = (signals_of(replace(target, scoring=each, reference=1)) for each in (scoring, None))
    count = plain.others["loss"].shape[1]
    assert "adversarial_margin" not in plain.members
    np.testing.assert_array_equal(whole(attacked, "margin"), whole(plain, "margin"))
    for side in (attacked.members, attacked.others):
        assert (side["adversarial_margin"][:, :count] < side["margin"][:, :count]).all()


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        ((0.001, 0.01), "leaks more"),
        ((-0.3, -0.001), "leaks less"),
        ((-0.02, 0.02), "about the same"),
        ((0, 0.021), "inconclusive"),
        ((-0.021, 0.001), "inconclusive"),
        (None, "inconclusive"),
    ],
)
def test_the_interval_decides_the_word(interval, expected):
    assert verdict_of(interval, margin=0.02) == expected


def test_looks_double_up_to_the_most():
    assert [looks_until(most) for most in (6, 20, 48)] == [(6,), (6, 12, 20), (6, 12, 24, 48)]


@pytest.mark.parametrize(("mean", "distance"), [(0.015, 0.015), (0.002, 0.018)])
def test_the_repeats_needed_are_the_fewest_whose_interval_would_settle_it(mean, distance):
    found, alone = Estimate(mean, 0.03 / np.sqrt(6), 5), Sample(np.zeros(6), False, np.empty(0))
    fewest = next(count for count in range(7, 99) if stats.t.ppf(0.995, count - 1) * 0.03 / np.sqrt(count) < distance)
    assert fewest <= repeats_to_settle(found, alone, 0.01, 0.02) <= fewest + 1
    assert repeats_to_settle(found, replace(alone, shared=np.array([0.01])), 0.01, 0.02) is None


@pytest.mark.parametrize("references", [0, 2, 4, 6])
@pytest.mark.parametrize(("repeats", "overlap"), [(1, 0), (2, 0.5)])
def test_a_lone_unit_is_read_by_its_strongest_attack(references, repeats, overlap):
    models = models_that_leak(references, 0, 8, repeats=2)
    models[0].models["shadow_overlap"] += overlap
    attacks = ["adversarial_loss", *(["rmia", "rmia_adversarial"] if references else [])]
    found = audited(models, *attacks, repeats=repeats, labels=[0])
    assert found.metrics["leakage_auc"] > 0.9 > 0.7 > found.metrics["membership_auc"]
    assert "adversarial" in found.leakage_attacks["leakage_auc"]
    assert found.subgroups[0].auc.mean > 0.9
    # It saw its own values, so it must not claim to be sure of them.
    assert "leakage_auc_low" not in found.metrics | found.subgroups[0].metrics
    assert "few_repeats" in found.flags


def test_a_lone_unit_that_leaks_nothing_reads_under_one_standard_error_above_chance():
    attacks = "lira", "rmia", "mast", "lira_adversarial", "rmia_adversarial"
    found = [audited(models_that_leak(4, 0, 0, 2, seed), *attacks, repeats=1) for seed in range(60)]
    assert 0 < np.mean([each.metrics["leakage_auc"] for each in found]) - 0.5 < np.sqrt((2 * N + 1) / 12 / N**2)
