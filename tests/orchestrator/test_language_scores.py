"""A language model's scores, against a plain computation of one text at a time, and the choice among the attacks."""

import copy
import functools
import zlib

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import tiny_language as tiny
from helpers import gate, row_of
from leakgrid_workers.audit.choice import choose_on_other_people
from leakgrid_workers.audit.over_rows import Sides
from leakgrid_workers.audit.ranks import Standing
from leakgrid_workers.existing.language import passes
from tiny_language import TEST, TRAIN

TOKENIZER = tiny.tokenizer()
SOME = tiny.written(6, 5, lengths=(2, 60)), tiny.written(6, 6, lengths=(2, 60))


def log_probabilities(model, ids):
    with torch.no_grad():
        return copy.deepcopy(model).eval()(torch.tensor([ids])).logits[0, :-1].double().log_softmax(-1).numpy()


def plain_scores(model, base, ids, scored=None):
    """`scored` has the places of the tokens that count."""
    rows, theirs = log_probabilities(model, ids), log_probabilities(base, ids)
    own, z, d, wrong = [], [], [], []
    for place in scored or range(1, len(ids)):
        row, token = rows[place - 1], ids[place]
        mean = np.exp(row) @ row
        own.append(row[token])
        z.append((row[token] - mean) / np.sqrt(np.exp(row) @ row**2 - mean**2))
        d.append(row[token] - theirs[place - 1, token])
        wrong += [d[-1]] * int(row.argmax() != token)
    fifth, text = max(1, int(0.2 * len(own))), TOKENIZER.decode([ids[each] for each in scored] if scored else ids)
    sizes = [size for size in (2, 3, 4, 6, 9, 13, 18, 25, 32, 40) if size <= len(d)] or [1]
    windows = [np.mean([sum(d[at : at + size]) > 0 for at in range(len(d) - size + 1)]) for size in sizes]
    return {
        "malt_median": np.mean(own),
        "zlib": np.mean(own) / len(zlib.compress(text.encode())),
        "min_k": np.mean(sorted(own)[:fifth]),
        "min_k_plus_plus": np.mean(sorted(z)[:fifth]),
        "reference": np.mean(d),
        "error_zone": sum(each for each in wrong if each > 0) / sum(map(abs, wrong)) if wrong else 1,
        "windows": np.mean(windows),
    }


def assert_scores(sweep, expected):
    expected = pd.DataFrame(expected).rename(columns="mia_{}_score".format)
    pd.testing.assert_frame_equal(sweep.examples()[expected.columns], expected, atol=1e-4, rtol=0, check_dtype=False)


@pytest.fixture
def of_texts(audit):
    return functools.partial(audit, tiny.model(), base=tiny.base(), tokenizer=TOKENIZER)


@pytest.mark.parametrize(
    ("kind", "logits", "side"), [("gpt2", 1, "left"), ("gpt2", 2**15, "right"), ("llama", 2**26, "left")]
)
def test_each_score_is_the_plain_one_whatever_the_batch_and_the_padding(audit, monkeypatch, kind, logits, side):
    monkeypatch.setitem(passes.LOGITS_A_BATCH, "cpu", logits)
    train, test = [*SOME[0], TRAIN[0], "ba be<|end|> bi<|end|>"], [*SOME[1], "ba bo"]
    model, base = tiny.model(kind), tiny.base(kind)
    sweep = audit(model, train, test, base=base, tokenizer=tiny.tokenizer(padding_side=side))
    assert_scores(sweep, [plain_scores(model, base, ids) for ids in TOKENIZER(train + test)["input_ids"]])
    assert model.training


def test_only_the_answer_of_a_pair_is_scored(of_texts):
    """The space that ends a prompt goes with the answer's first word."""
    train, test = ([(f"{TEST[index]} ", text) for index, text in enumerate(side)] for side in SOME)
    expected = []
    for prompt, answer in train + test:
        ids = TOKENIZER(prompt + answer)["input_ids"]
        expected.append(plain_scores(tiny.model(), tiny.base(), ids, range(len(prompt.split()), len(ids))))
    assert_scores(of_texts(train, test), expected)


def test_only_the_assistants_turns_of_a_chat_are_scored(of_texts):
    turns = [[("user", "ba be"), ("assistant", f" {text}\n"), ("user", "ba"), ("assistant", "ba")] for text in SOME[0]]
    chats, expected = [[{"role": role, "content": text} for role, text in each] for each in turns], []
    for chat, text in zip(chats, SOME[0], strict=True):
        ids = TOKENIZER(TOKENIZER.apply_chat_template(chat, tokenize=False))["input_ids"]
        expected.append(plain_scores(tiny.model(), tiny.base(), ids, [*range(5, 5 + len(text.split())), len(ids) - 2]))
    assert_scores(of_texts(chats[:3], chats[3:]), expected)


@pytest.mark.parametrize("side", ["left", "right"])
def test_padded_tokens_are_scored_by_their_mask_and_labels(of_texts, side):
    texts = [f"ba be {text}<|end|>" for text in SOME[0] + SOME[1]]
    padded = tiny.tokenizer(padding_side=side)(texts, padding=True, return_tensors="pt")
    padded["labels"] = padded["input_ids"].where(padded["attention_mask"].cumsum(1) > 2, -100)
    train, test = ({name: values[rows] for name, values in padded.items()} for rows in (slice(6), slice(6, None)))
    expected = [
        plain_scores(tiny.model(), tiny.base(), ids, range(2, len(ids))) for ids in TOKENIZER(texts)["input_ids"]
    ]
    assert_scores(of_texts(train, test), expected)


def test_a_text_longer_than_the_context_is_scored_whole_in_windows(of_texts):
    texts = tiny.written(4, 7, lengths=(170, 171))
    sweep, expected = of_texts(texts[:2], texts[2:]), []
    for ids in TOKENIZER(texts)["input_ids"]:
        each = []
        for start, new, end in ((0, 1, 96), (48, 96, 144), (74, 144, 170)):
            rows = log_probabilities(tiny.model(), ids[start:end])
            each += [rows[place - start - 1, ids[place]] for place in range(new, end)]
        expected.append({"malt_median": np.mean(each)})
    assert_scores(sweep, expected)
    assert "4 texts have over 96 tokens, and are scored in windows" in sweep.report().read_text()


def test_a_tokenizer_that_cuts_says_how_many_it_cut(of_texts):
    sweep = of_texts(TRAIN[:5], TEST[:5], tokenizer=functools.partial(TOKENIZER, truncation=True, max_length=18))
    cut = [ids[:18] for ids in TOKENIZER(TRAIN[:5] + TEST[:5])["input_ids"]]
    assert_scores(sweep, [plain_scores(tiny.model(), tiny.base(), ids) for ids in cut])
    assert "10 texts were cut at 18 tokens" in sweep.report().read_text()


def test_the_leakage_is_near_the_best_attack_and_fails_the_gate(of_texts):
    sweep = of_texts(TRAIN, TEST)
    row, examples = row_of(sweep), sweep.examples()
    aucs = {name: roc_auc_score(examples["member"], examples[name]) for name in examples.filter(like="_score")}
    assert {name: row[name.replace("score", "auc")] for name in aucs} == pytest.approx(aucs)
    assert row["leakage_auc"] == pytest.approx(max(aucs.values()), abs=0.02)
    assert row["leakage_auc"] > row["membership_auc"] + 0.05
    assert (row["flags"], gate(sweep, {"leakage_auc": 0.6})["passed"].all()) == (set(), False)


def test_prompts_that_training_covered_are_attacked_too(of_texts):
    answers = tiny.written(240, 8, lengths=(3, 4))
    pairs = [(prompt, f" {answer}") for prompt, answer in zip(TRAIN + TEST, answers, strict=True)]
    row = row_of(of_texts(pairs[:120], pairs[120:]))
    assert row["leakage_attack"] == "windows_with_prompt"
    assert row["leakage_auc"] > 0.8 > 0.65 > row["mia_windows_auc"]


def test_texts_that_training_cut_short_are_attacked_by_their_opening(audit):
    train, test = (tiny.written(60, seed, lengths=(600, 601)) for seed in (3, 4))
    model = tiny.tuned(tiny.base(), [" ".join(text.split()[:64]) for text in train], 6)
    row = row_of(audit(model, train, test, base=tiny.base(), tokenizer=TOKENIZER))
    assert row["leakage_attack"] == "windows_64"
    assert row["leakage_auc"] > row["mia_windows_auc"] + 0.1


@pytest.mark.parametrize("rows_each", [1, 4])
def test_choosing_among_attacks_that_see_nothing_finds_nothing(rows_each):
    rng, people, found = np.random.default_rng(0), np.arange(120).repeat(rows_each), []
    sides = Sides(people < 60, people if rows_each > 1 else None)
    for _ in range(500):
        scores = {str(each): rng.normal(size=120)[people] + 0.3 * rng.normal(size=len(people)) for each in range(7)}
        chosen = choose_on_other_people(scores, sides, "auc")[1]
        found.append(sides.metrics("", Standing.of(chosen, sides.member)))
    found = pd.DataFrame(found)
    assert found["auc"].mean() == pytest.approx(0.5, abs=0.01)
    assert ((found["auc_low"] <= 0.5) & (found["auc_high"] >= 0.5)).mean() >= 0.93


def test_a_rate_gets_the_attack_that_is_surest_of_a_few():
    rng, member = np.random.default_rng(0), np.arange(4000) < 2000
    scores = {
        "broad": 0.5 * member + rng.normal(size=4000),
        "sharp": 9 * (np.arange(4000) < 400) + rng.normal(size=4000),
    }
    chosen = [choose_on_other_people(scores, Sides(member), kind)[0] for kind in ("auc", "tpr_at_1pct")]
    assert chosen == ["broad", "sharp"]
