"""The rules of `leakgrid check`."""

from dataclasses import replace

import pytest

from leakgrid import InputError
from leakgrid.findings.gate import checks
from leakgrid.findings.judge import judge
from leakgrid.words.gate import cautions
from leakgrid_workers.audit.flags import FLAGS, Effect, with_effect
from made_up import around, made_up_cell, made_up_results, made_up_subgroup


def cell(auc=0.55, reach=0.005, n=100, flags="", **more):
    accuracy = {"test_accuracy": 0.82, "test_accuracy_low": 0.79, "test_accuracy_high": 0.85}
    return made_up_cell(n, auc, reach, flags.split(), **accuracy | more)


def found(cells):
    return judge(made_up_results(cells))


def passed(cells, most=None, least=None, others=None, where=None):
    made = checks(found(cells), most or {}, least or {}, others and found(others), 0.02, where or {})
    return [check.passed for check in made]


def test_the_worse_end_decides():
    cells = [cell(), cell(0.59, 0.02, n=200), cell(0.3, n=400)]
    assert passed(cells, {"leakage_auc": 0.6}) == [True, False, False]
    assert passed(cells, {"leakage_auc": 0.6}, where={"n": "100"}) == [True]
    assert [passed([cell()], least={"test_accuracy": floor}) for floor in (0.79, 0.8)] == [[True], [False]]


def test_a_search_is_judged_by_its_fresh_repeats_and_by_any_broken_promise():
    def passes(trials, fresh, most):
        results = replace(made_up_results(trials, "search"), fresh=fresh)
        return all(check.passed for check in checks(judge(results), most))

    limit, lucky = {"leakage_auc": 0.6}, [cell(0.55), cell(0.56, n=200)]
    assert [passes(lucky, fresh, limit) for fresh in ([cell(0.57)], [cell(0.66)], [])] == [True, False, False]
    assert passes([*lucky, cell(0.9, n=400)], [cell(0.57)], limit)
    kept, broken = cell(dp_epsilon=1), cell(n=200, flags="dp_violated", dp_epsilon=1)
    assert [passes(trials, [kept], {"dp_epsilon": 1}) for trials in ([kept], [kept, broken])] == [True, False]


def test_what_is_missing_or_unfinished_never_passes():
    cells = [cell(status="pending"), cell(n=2, status="failed"), cell(n=3, leakage_auc=None), cell(n=4, reach=None)]
    assert passed(cells, {"leakage_auc": 1}) == passed(cells, others=[cell()]) == [False] * 4
    assert passed([cell()], {"mia_lira_auc": 1}) == passed([cell()], others=[cell(status="failed")]) == [False]


def test_a_cell_may_not_leak_more_than_its_match():
    others = [cell(0.55), cell(0.7, n=200)]
    assert passed([cell(0.56), cell(0.56, n=200), cell(0.56, n=400)], others=others) == [True, True, False]
    assert passed([cell(0.565), cell(0.54, 0.04), cell(0.3)], others=[cell()]) == [False] * 3
    assert passed([cell(0.5)], others=[cell(mia_lira_auc=0.55)]) == [False]  # it only faced weaker attacks


@pytest.mark.parametrize(
    ("own", "theirs", "is_fair"),
    [
        ({"references": 4}, {"references": 32}, False),
        ({"references": 32}, {"references": 4}, True),
        ({"flags": "rows_in_both"}, {}, False),
        ({}, {"flags": "test_rows_differ"}, False),
        ({"flags": "test_rows_differ"}, {"flags": "test_rows_differ"}, False),
        ({}, {"flags": "few_nonmembers"}, False),
        ({"flags": "few_nonmembers"}, {"flags": "few_nonmembers", "n": 200}, False),
        ({"flags": "few_nonmembers"}, {"flags": "few_nonmembers"}, True),
    ],
)
def test_a_lower_number_from_an_easier_test_does_not_pass(own, theirs, is_fair):
    assert passed([cell(0.55, **own)], others=[cell(0.7, **theirs)]) == [is_fair]


@pytest.mark.parametrize("flag", with_effect(FLAGS, Effect.HIDES, Effect.UNDERSTATES))
def test_a_doubt_that_understates_leakage_fails_a_limit_on_it(flag):
    doubted = [cell(flags=flag)]
    assert passed(doubted, {"leakage_auc": 0.6}, {"test_accuracy": 0.5}) == [False, True]
    assert passed(doubted, {"membership_auc": 0.6}) == [FLAGS[flag].only_with_references]


@pytest.mark.parametrize("metric", ["leakage_auc", "membership_auc", "mia_rmia_auc"])
def test_a_limit_on_an_attack_holds_for_people_and_for_subgroups(metric):
    def fails(**more):
        return [check.metric for check in checks(found([cell(**more)]), {metric: 0.6}) if not check.passed]

    assert [fails(**around("person_leakage_auc", auc, 0.02)) for auc in (0.55, 0.59)] == [[], ["person_leakage_auc"]]
    rare = [fails(subgroups=[made_up_subgroup("rare", 0.87, error)]) for error in (0.2, 0.03)]
    assert rare == [[], ["leakage_auc"]]


def test_a_measured_leak_that_has_no_limit_is_pointed_out():
    assert cautions(checks(found([cell(mia_lira_auc=0.58, mia_lira_auc_low=0.57)]), {"leakage_auc": 0.6})) == [
        "The LiRA AUC is up to 0.580, and has no limit. Add --max mia_lira_auc=LIMIT."
    ]


@pytest.mark.parametrize(
    ("most", "where", "message"),
    [
        ({"leakage_acu": 0.6}, {}, "Did you mean 'leakage_auc'"),
        ({"leakage_auc": 60}, {}, "runs from 0 to 1"),
        ({"leakage_auc": 0.6}, {"n": 7}, "The grid has 100"),
    ],
)
def test_a_rule_that_could_not_fail_is_refused(most, where, message):
    with pytest.raises(InputError, match=message):
        passed([cell()], most, where=where)
