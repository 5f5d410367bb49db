"""Per-example scores, what is derived from them, and the audits through training."""

import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from helpers import run_in_process
from leakgrid.results.curves import history_table
from leakgrid.store.database import open_ledger

SPEC = {"name": "exposure", "data": "digits", "model": "mlp", "grid": {"n": [40, 1000]}, "repeats": 3}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    spec = SPEC | {"audit": {"references": 4}, "train": {"epochs": 6, "audit_epochs": [2], "schedule": "constant"}}
    return run_in_process(spec, tmp_path_factory.mktemp("exposure"))


def test_each_auc_and_the_fil_correlation_follow_from_the_per_example_scores(sweep):
    for row in sweep.results().to_dict("records"):
        audited = sweep.examples().query("n == @row['n']").dropna(subset="mia_lira_score")
        assert len(audited) == 3 * 2 * row["audited_per_side"]
        for attack in ("malt_mean", "mast", "lira", "lira_offline", "rmia"):
            aucs = [roc_auc_score(rows["member"], rows[f"mia_{attack}_score"]) for _, rows in audited.groupby("repeat")]
            assert row[f"mia_{attack}_auc"] == pytest.approx(sum(aucs) / 3)
        members = audited[audited["member"]].groupby("repeat")
        correlations = [stats.spearmanr(rows["fil"], rows["mia_lira_score"])[0] for _, rows in members]
        assert (row["exposure_attack"], row["fil_attack_correlation"]) == ("lira", pytest.approx(sum(correlations) / 3))


def test_the_most_exposed_are_the_members_that_cost_the_fewest_false_accusations(sweep):
    score = f"mia_{sweep.results().set_index('n')['leakage_attack'][1000]}_score"
    examples = sweep.examples().query("n == 1000").dropna(subset=score)
    members, others = examples[examples["member"]], examples[~examples["member"]].groupby("repeat")[score]
    rates = [(others.get_group(repeat) >= own).mean() for repeat, own in members[["repeat", score]].to_numpy()]
    tied = [own in set(others.get_group(repeat)) for repeat, own in members[["repeat", score]].to_numpy()]
    ranked = members.assign(rate=rates)[[not each for each in tied]]
    ranked = ranked.sort_values(["rate", score, "mia_lira_score"], ascending=[True, False, False])
    expected, found = ranked.drop_duplicates("example_id").head(200), sweep.most_exposed(200).query("n == 1000")
    assert found["example_id"].tolist() == expected["example_id"].tolist()
    assert found["false_positive_rate"].tolist() == pytest.approx(expected["rate"].tolist())


def test_members_that_rmia_ties_are_still_ranked(tmp_path):
    sweep = run_in_process(SPEC | {"grid": {"n": 10}, "audit": {"references": 2, "attacks": "rmia"}}, tmp_path)
    assert (sweep.examples()["mia_rmia_score"] == 1).sum() > 5
    scores = sweep.most_exposed(5)["score"]
    assert scores.is_unique
    assert scores.is_monotonic_decreasing


def test_each_audit_epoch_has_the_metrics_of_a_sweep_that_ends_there(sweep, tmp_path):
    shorter = run_in_process(SPEC | {"train": {"epochs": 2, "schedule": "constant"}}, tmp_path)
    with open_ledger(sweep._home) as ledger:
        history = history_table(list(ledger.cells(sweep.id)))
    for epoch, ended in ((2, shorter), (6, sweep)):
        found = history[history["epoch"] == epoch].drop(columns="epoch").reset_index(drop=True)
        assert len(found.columns) == 3 + 5 * 3
        assert found.equals(ended.results()[found.columns])
