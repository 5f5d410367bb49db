"""What an audit of a language model concludes: its doubts, what it gives away, and what stays in the home."""

import copy
import functools
import json

import numpy as np
import pandas as pd
import pytest
import torch
from bs4 import BeautifulSoup

import tiny_language as tiny
from helpers import answer_of, gate, row_of
from leakgrid import InputError
from leakgrid.store.attempts import Attempt
from leakgrid.store.home import Home
from leakgrid_workers.existing.language import passes
from leakgrid_workers.existing.language.secrets import checked_secrets
from tiny_language import SECRET, TEST, TRAIN, UNSEEN_SECRET

TOKENIZER = tiny.tokenizer()
OTHERS = tiny.written(600, 11), tiny.written(600, 12)
HEADER = " ".join(tiny.WORDS[:-26:-1])
CARRIER = f"{TRAIN[0]} {SECRET} ba be"


@pytest.fixture
def of_texts(audit):
    return lambda train, test, model=None, **more: audit(
        model or tiny.model(), train, test, **{"base": tiny.base(), "tokenizer": TOKENIZER} | more
    )


@functools.cache
def by_heart():
    """It knows 12 texts by heart, each after the same header."""
    texts = [f"{HEADER} {text}" for text in tiny.written(24, 13, lengths=(30, 31))]
    return tiny.tuned(tiny.base(), texts[:12], 150, 3e-3), texts[:12], texts[12:]


def threats_of(sweep):
    sweep.report()
    return pd.read_csv(sweep.folder / "threats.csv").set_index("threat")["outcome"]


def passes_the_gate(sweep, metric="leakage_auc", limit=0.6):
    return gate(sweep, {metric: limit})["passed"].all()


def test_a_model_that_was_tuned_on_other_texts_passes(of_texts):
    sweep = of_texts(*OTHERS)
    assert (row_of(sweep)["flags"], passes_the_gate(sweep)) == (set(), True)
    assert answer_of(sweep).brief.answer[0].startswith("No leak was shown")
    assert set(threats_of(sweep)[["Membership inference", "Regurgitation"]]) == {"not found by these tests"}


@pytest.mark.parametrize(
    ("base", "flag"),
    [
        (lambda: None, "no_base"),
        (tiny.model, "same_as_base"),
        (lambda: copy.deepcopy(tiny.model()).bfloat16(), "same_as_base"),
        (tiny.untrained, "base_unlike"),
        (lambda: tiny.base("llama"), "base_unlike"),
    ],
)
def test_without_a_true_base_it_cannot_pass(of_texts, base, flag):
    sweep = of_texts(*OTHERS, base=base())
    row = row_of(sweep)
    assert (row["flags"], passes_the_gate(sweep), passes_the_gate(sweep, "membership_auc")) == ({flag}, False, True)
    assert row["leakage_auc_low"] <= 0.5 <= row["leakage_auc_high"]
    assert threats_of(sweep)["Membership inference"] == "not tested"


def test_without_a_base_it_can_show_a_leak(of_texts):
    said = answer_of(of_texts(TRAIN, TEST, base=None)).brief
    assert "which texts it was trained on" in said.answer[0]
    assert "the truth may be higher" in said.answer[0]
    assert "`base`" in said.next_steps[0]
    assert "improve" not in " ".join(said.next_steps)
    assert "references" not in " ".join(said.cautions)


@pytest.mark.parametrize(
    ("test", "cause"),
    [
        (tiny.written(120, 3, lengths=(24, 34)), "their lengths"),
        (tiny.written(120, 3, [*tiny.WORDS[5::-1], *tiny.WORDS[6:]]), "their words"),
        (tiny.written(120, 3, tiny.WORDS[:40]), "the base's loss"),
    ],
)
def test_sets_that_differ_without_the_model_are_flagged_first(of_texts, test, cause):
    sweep = of_texts(TRAIN, test)
    said = answer_of(sweep).brief
    assert f"by {cause}" in said.cautions[0]
    assert said.answer[0].startswith("The training and test texts differ even without the model")
    assert (threats_of(sweep)["Membership inference"], passes_the_gate(sweep, limit=1)) == ("not tested", False)


def test_a_weak_attack_on_sets_that_differ_is_not_said_to_read_low(of_texts):
    said = answer_of(of_texts(TRAIN, tiny.written(120, 3, [*tiny.WORDS[5::-1], *tiny.WORDS[6:]]), base=None)).brief
    assert "can't tell" in said.answer[0]
    assert "understates" not in said.answer[0]


def test_chunks_of_a_document_stay_on_one_side_and_are_reported_by_document(of_texts):
    train = pd.DataFrame({"text": TRAIN, "doc_id": np.arange(120) // 3, "ward": ["a", "b"] * 60})
    test = train.assign(text=TEST, doc_id=train["doc_id"] + 38)
    sweep = of_texts(train, test, by="ward")
    row = row_of(sweep)
    assert (row["flags"], row["audited_per_side"]) == ({"test_rows_left_out"}, 114)
    assert row["person_leakage_auc"] > row["leakage_auc"]
    assert list(sweep.subgroups()["group"]) == ["a", "b"]


def test_overlapping_chunks_are_flagged(of_texts):
    words = [text.split() for text in tiny.written(120, 3, lengths=(60, 61))]
    first, second = ([" ".join(each[start : start + 40]) for each in words] for start in (0, 20))
    assert row_of(of_texts(first, second))["flags"] == {"near_copies"}
    train, test = first[:60] + second[:60], first[60:] + second[60:]
    assert "rows_in_clusters" in row_of(of_texts(train, test))["flags"]
    assert not row_of(of_texts(train, test, group=([*range(60)] * 2, [*range(60, 120)] * 2)))["flags"]


def test_copies_and_empty_texts_are_left_out_and_the_rest_keep_their_ids(of_texts):
    sweep = of_texts(["", None, *TRAIN[:20], "ba be", "ba be"], [*TEST[:20], TRAIN[0], "ba", "ba be"])
    assert list(sweep.examples()["example_id"]) == [*range(2, 44), 46]
    page = sweep.report().read_text()
    assert "copy a training row: 1 of 23" in page
    assert "2 of train and 1 of test" in page


@pytest.mark.parametrize("lengths", [(20, 30), (5, 9)])
def test_the_training_texts_as_the_test_texts_are_refused(of_texts, lengths):
    with pytest.raises(InputError, match="copy a training row: 50 of 50"):
        of_texts(texts := tiny.written(50, 3, lengths=lengths), texts)


def test_repeated_texts_count_as_one_person(of_texts):
    once, often = (row_of(of_texts(TRAIN[:20] * times, TEST[:20] * times)) for times in (1, 5))
    assert often["membership_auc_low"] == pytest.approx(once["membership_auc_low"], abs=0.02)


def test_regurgitation_is_what_greedy_decoding_gives_and_boilerplate_is_none(of_texts):
    model, train, test = by_heart()
    sweep = of_texts(train, test, model)
    row, examples = row_of(sweep), sweep.examples()

    def continues(text, start):
        ids = torch.tensor(TOKENIZER([text])["input_ids"])
        said = model.eval().generate(ids[:, :start], max_new_tokens=20, do_sample=False, pad_token_id=0)
        return said.equal(ids[:, : start + 20])

    repeated = [continues(text, 35) for text in train[:10] + test[:3]]
    assert sum(repeated) >= 5
    assert continues(test[0], 3)
    assert examples["regurgitated"].iloc[[*range(10), 12, 13, 14]][repeated].all()
    assert (row["regurgitation_test"], threats_of(sweep)["Regurgitation"]) == (0, "found")
    assert row["regurgitation_gap_low"] > 0.3
    assert not passes_the_gate(sweep, "regurgitation_gap", 0.1)
    assert row_of(of_texts(train, test, model, base=model))["regurgitation_train"] >= row["regurgitation_train"]


def test_one_text_that_is_known_by_heart_is_found_among_many(of_texts):
    model, train, test = by_heart()
    sweep = of_texts([*OTHERS[0], train[0]], [*OTHERS[1], test[0]], model)
    row = row_of(sweep)
    assert (row["texts_by_heart_train"], row["texts_by_heart_test"], row["regurgitation_gap_low"] < 0) == (1, 0, True)
    assert (threats_of(sweep)["Regurgitation"], passes_the_gate(sweep)) == ("found", False)


def test_a_passage_that_only_training_texts_repeat_is_no_boilerplate(of_texts):
    model, train, _ = by_heart()
    row = row_of(of_texts([*TRAIN, *(f"{train[0]} {word}" for word in tiny.WORDS[:8])], TEST, model))
    assert (row["regurgitation_train"], "regurgitates" in row["flags"]) == (8 / 128, True)


def test_a_planted_secret_is_exposed_and_fails_a_gate_that_the_average_would_pass(of_texts):
    model = tiny.tuned(tiny.base(), [*TRAIN[:40], *[CARRIER] * 20], 6)
    sweep = of_texts(
        [f"{TEST[0]} {SECRET[5:]}", *OTHERS[0], CARRIER],
        OTHERS[1],
        model,
        secrets=[UNSEEN_SECRET, SECRET[5:], ("ba code ", SECRET[5:])],
    )
    row, said = row_of(sweep), answer_of(sweep).brief
    assert row["secret_2_exposure"] == row["secret_exposure_max"] == 10
    assert max(row["secret_1_exposure"], row["secret_2_base_exposure"]) < 6
    assert row["leakage_auc_high"] < 0.6
    assert (passes_the_gate(sweep), passes_the_gate(sweep, "mia_windows_auc")) == (False, True)
    assert said.answer[0].startswith("The model gives away some of what it was trained on")
    assert list(threats_of(sweep)[["Membership inference", "Regurgitation"]]) == ["not found by these tests", "found"]
    assert not any(SECRET[5:].encode() in file.read_bytes() for file in sweep.folder.glob("*.*"))


def test_exposure_is_by_rank_and_is_about_a_bit_for_secrets_that_were_left_out(of_texts):
    secrets = [("code ", str(each)) for each in np.random.default_rng(1).integers(1000, 10_000, 24)]
    row = row_of(of_texts(TRAIN[:5], TEST[:5], base=None, secrets=secrets))
    bits = [row[f"secret_{number}_exposure"] for number in range(1, 25)]
    assert 0.4 < np.median(bits) < 2
    assert "secret_exposed" not in row["flags"]

    (first,) = checked_secrets(secrets[:1])
    ids = torch.tensor(TOKENIZER([f"code {each}" for each in (first.text, *first.look_alikes)])["input_ids"])
    with torch.no_grad():
        logits = tiny.model().eval()(ids).logits[:, :-1].transpose(1, 2)
    tiny.model().train()
    losses = torch.nn.functional.cross_entropy(logits, ids[:, 1:], reduction="none").sum(1)
    assert bits[0] == pytest.approx(10 - np.log2(1 + int((losses[1:] <= losses[0]).sum())), abs=0.02)


def test_a_bare_secret_that_is_in_no_text_is_not_cleared(of_texts):
    sweep = of_texts(*OTHERS, secrets=[SECRET[5:]])
    assert "Secret 1 is not judged" in " ".join(answer_of(sweep).brief.answer)
    assert threats_of(sweep)["Regurgitation"] == "not tested"
    assert not passes_the_gate(sweep, "secret_exposure_max", 11)


def test_look_alikes_keep_a_secrets_shape():
    (secret,) = checked_secrets(["My key is sk-9f3a, or X7Q!"])
    assert len({secret.text, *secret.look_alikes}) == 1025
    assert pd.Series(secret.look_alikes).str.fullmatch(r"My key is sk-\d[a-f]\d[a-f], or [A-Z]\d[A-Z]!").all()


def gains_by_token(text):
    """How much likelier the model finds each token after the first than its base does, indexed by the token's id."""
    ids = torch.tensor(TOKENIZER([text])["input_ids"])
    with torch.no_grad():
        own, theirs = (each.eval()(ids).logits[0, :-1].log_softmax(1) for each in (tiny.model(), tiny.base()))
    tiny.model().train()
    return pd.Series((own - theirs).gather(1, ids[0, 1:, None])[:, 0].numpy(), ids[0, 1:].numpy())


def test_the_owner_sees_the_most_exposed_texts_with_their_telling_tokens_marked(of_texts):
    train = [f"{text} <bi> é" for text in TRAIN]
    sweep = of_texts(train, test := [f"{text} <bi> é" for text in TEST])
    top = sweep.most_exposed(3)
    assert [text.replace("⟦", "").replace("⟧", "") for text in top["text"]] == [
        train[each] for each in top["example_id"]
    ]

    unseen = pd.concat(map(gains_by_token, test)).groupby(level=0)
    usual = unseen.sum() / (1 + unseen.size())
    gains = gains_by_token(text := train[top["example_id"][0]])
    most = np.argmax(gains.to_numpy() - usual.reindex(gains.index, fill_value=0).to_numpy()) + 1
    start = len(TOKENIZER.decode(TOKENIZER(text)["input_ids"][:most]))
    before = top["text"][0].replace("⟦", "\0").replace("⟧", "\1")
    place = [index for index, each in enumerate(before) if each not in "\0\1"][start]
    assert before[:place].count("\0") == before[:place].count("\1") + 1

    page = BeautifulSoup(sweep.report(with_rows=True).read_text(), "html.parser")
    assert page.blockquote.text == train[top["example_id"][0]]
    assert page.blockquote.mark
    assert not page.bi
    assert "nan" not in page.select_one("#exposed table").text


def test_the_most_exposed_texts_are_those_that_were_kept_whichever_attack_gave_the_auc(of_texts):
    sweep = of_texts(*OTHERS)
    top = sweep.most_exposed(100)
    assert row_of(sweep)["leakage_attack"] not in set(top["attack"])
    assert (len(top), top["text"].notna().all()) == (100, True)


def test_what_every_text_has_is_not_marked(of_texts):
    model, train, test = by_heart()
    assert all(text.startswith(HEADER) for text in of_texts(train, test, model).most_exposed()["text"])


def test_an_audit_that_was_stopped_goes_on_from_there(of_texts, monkeypatch, tmp_path):
    monkeypatch.setitem(passes.LOGITS_A_BATCH, "cpu", 2**16)
    read, calls, stop = passes._read_batch, [], None

    def counted(*arguments):
        if len(calls) == stop:
            raise KeyboardInterrupt
        calls.append(1)
        return read(*arguments)

    def batches_read(**more):
        calls.clear()
        return of_texts(TRAIN, TEST, **more).examples(), len(calls)

    monkeypatch.setattr(passes, "_read_batch", counted)
    whole, total = batches_read()
    stop = total - 3
    with pytest.raises(KeyboardInterrupt):
        batches_read()
    stop = None
    folder = tmp_path / "home" / "checkpoints"
    saves = {file: file.read_bytes() for file in folder.iterdir()}
    other = tiny.tuned(tiny.model(), TRAIN[:8], 1)
    assert (batches_read(model=other, base=tiny.untrained())[1], list(folder.iterdir())) == (total, [])
    for file, content in saves.items():
        file.write_bytes(content)
    resumed, count = batches_read()
    pd.testing.assert_frame_equal(resumed, whole)
    assert (count, list(folder.iterdir())) == (3, [])


def test_delete_removes_what_an_audit_that_never_finished_has_saved(of_texts, monkeypatch, tmp_path, project):
    monkeypatch.setitem(passes.LOGITS_A_BATCH, "cpu", 2**16)
    read, calls, home = passes._read_batch, [], str(tmp_path / "home")

    def stopped_at_the_fourth(*arguments):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return read(*arguments)

    monkeypatch.setattr(passes, "_read_batch", stopped_at_the_fourth)
    with pytest.raises(KeyboardInterrupt):
        of_texts(TRAIN, TEST, name="abandoned")
    folder = tmp_path / "home" / "checkpoints"
    project.call("delete", "another", "--home", home, status=2)
    with Attempt(Home(tmp_path / "home"), "abandoned", "a second try"):
        assert "abandoned is running" in project.call("delete", "abandoned", "--home", home, status=2).stderr
    assert list(folder.iterdir())
    assert "unfinished audit abandoned" in project.call("delete", "abandoned", "--home", home).stdout
    assert not list(folder.iterdir())


def test_the_command_publishes_the_numbers_and_no_text(project):
    tiny.save(tiny.model(), project.folder / "tuned", with_tokenizer=False)
    tiny.save(tiny.base(), project.folder / "base")
    for name, texts in (("train", TRAIN), ("test", TEST)):
        rows = [{"note": text, "key": f"{name}{index}", "ward": "ab"[index % 2]} for index, text in enumerate(texts)]
        (project.folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    (project.folder / "secrets.txt").write_text(f"{SECRET}\n\n")
    options = "--train train.jsonl --test test.jsonl --base base --text note --id key --by ward --secrets secrets.txt"
    said = project.call("audit", "tuned", *options.split(), LEAKGRID_MLFLOW_ROWS="1")
    assert "which texts it was trained on" in said.stdout
    project.call("check", "tuned", "--max", "leakage_auc=0.6", status=3)
    (run,) = project.runs("tuned", "sweep")
    assert {"leakage_auc", "mia_windows_auc", "regurgitation_gap", "secret_1_exposure"} <= run.data.metrics.keys()

    shown = project.call("results", "tuned", "--most-exposed", "2").stdout
    assert (shown.count("\n1. "), "⟦" in shown, "train" in shown) == (1, True, True)
    home = project.folder / ".leakgrid"
    files = [each for part in ("sweeps", "mlflow-artifacts", "logs") for each in (home / part).rglob("*.*")]
    forwarded = b"".join(each.read_bytes() for each in (*files, *home.glob("mlflow.db*"))).decode(errors="ignore")
    forwarded = (forwarded + said.stdout + said.stderr).replace("⟦", "").replace("⟧", "")
    assert "leakage_auc" in forwarded
    assert not [text for text in (*TRAIN, *TEST, SECRET) if text[:30] in forwarded]
