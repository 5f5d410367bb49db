"""The forms that a language model, its base and its texts come in."""

import copy
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from tuning import epochs_of

import leakgrid
import tiny_language as tiny
from helpers import row_of
from leakgrid import InputError
from leakgrid_workers.existing.language.files import read_secrets, read_texts
from leakgrid_workers.existing.language.texts import Chat, Written, read_side
from tiny_language import TEST, TRAIN

TOKENIZER = tiny.tokenizer()
FEW = TRAIN[:6], TEST[:6]
AWKWARD = [' Dear "Zoë", hello; \n\nNA', "007", "=1+1\u2028", "null"]
CHAT = [{"role": "user", "content": "ba"}, {"role": "assistant", "content": "be"}]


def gains(sweep):
    return sweep.examples()["mia_reference_score"].to_numpy()


def adapted(config=None, **settings):
    import peft

    torch.manual_seed(0)
    config = config or peft.LoraConfig(
        task_type="CAUSAL_LM", target_modules=["c_attn"], fan_in_fan_out=True, **settings
    )
    model = peft.get_peft_model(copy.deepcopy(tiny.base()), config)
    if not config.is_prompt_learning:
        list(epochs_of(model, TOKENIZER, FEW[0], 20, 1e-2))
    return model


def test_folders_pipelines_and_wrappers_give_the_objects_scores(audit, tmp_path):
    from transformers import pipeline

    expected = gains(audit(tiny.model(), *FEW, base=tiny.base(), tokenizer=TOKENIZER))
    folder, base = tiny.save(tiny.model(), tmp_path / "tuned"), tiny.save(tiny.base(), tmp_path / "base", False)
    for model in (folder, pipeline("text-generation", str(folder))):
        assert gains(audit(model, *FEW, base=str(base))) == pytest.approx(expected, abs=1e-6)
    wrapped = torch.nn.DataParallel(tiny.model())
    assert gains(audit(wrapped, *FEW, base=base, tokenizer=folder)) == pytest.approx(expected, abs=1e-6)


def test_an_adapter_finds_its_base_and_is_left_as_it_was(audit, tmp_path):
    from transformers import AutoModelForCausalLM

    model, base = adapted(), tiny.save(tiny.base(), tmp_path / "base")
    expected = gains(audit(copy.deepcopy(model).merge_and_unload(), *FEW, base=tiny.base(), tokenizer=TOKENIZER))
    assert np.abs(expected).mean() > 0.002
    model.peft_config["default"].base_model_name_or_path = str(base)
    model.save_pretrained(folder := tmp_path / "adapter")
    native = AutoModelForCausalLM.from_pretrained(folder)
    before = [each.requires_grad for each in (*model.parameters(), *native.parameters())]
    for given, more in [
        (model, {"tokenizer": TOKENIZER}),
        (model, {"tokenizer": TOKENIZER, "base": model.get_base_model()}),  # which has the adapter in it too
        (native, {}),
        (native, {}),
        (folder, {}),
    ]:
        assert gains(audit(given, *FEW, **more)) == pytest.approx(expected, abs=1e-4)
    assert before == [each.requires_grad for each in (*model.parameters(), *native.parameters())]
    assert gains(audit(folder, *FEW, base=base.rename(tmp_path / "moved"))) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("change", [{"bias": "all"}, {"init_lora_weights": "pissa"}, "merged", "unfrozen"])
def test_an_adapter_that_changed_its_base_needs_the_true_one(audit, tmp_path, change):
    model, base = adapted(**change if isinstance(change, dict) else {}), tiny.save(tiny.base(), tmp_path / "base")
    model.merge_adapter() if change == "merged" else model.get_input_embeddings().requires_grad_(change == "unfrozen")
    with pytest.raises(InputError, match="turning it off doesn't give the base"):
        audit(model, *FEW, tokenizer=TOKENIZER)
    expected = gains(audit(copy.deepcopy(model).merge_and_unload(), *FEW, base=base))
    assert gains(audit(model, *FEW, base=base)) == pytest.approx(expected, abs=1e-4)
    if isinstance(change, dict):
        model.peft_config["default"].base_model_name_or_path = str(base)
        model.save_pretrained(tmp_path / "adapter")
        assert gains(audit(tmp_path / "adapter", *FEW)) == pytest.approx(expected, abs=1e-4)


def test_a_tuned_prompt_is_read_past(audit):
    import peft

    model = adapted(peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4)).eval()
    ids = torch.tensor(TOKENIZER([TRAIN[0]])["input_ids"])
    with torch.no_grad():
        expected = torch.nn.functional.cross_entropy(model(ids).logits[0, 4:-1], ids[0, 1:])
    assert audit(model, *FEW, tokenizer=TOKENIZER).examples()["loss"][0] == pytest.approx(float(expected), abs=1e-5)


def test_a_token_that_tuning_added_is_left_out_of_the_gain(audit):
    tokenizer, model = tiny.tokenizer(), copy.deepcopy(tiny.model())
    tokenizer.add_tokens(["<|new|>"])
    model.resize_token_embeddings(len(tokenizer))
    sweep = audit(
        model, *([f"{text}<|new|>" for text in side] for side in (TRAIN, TEST)), base=tiny.base(), tokenizer=tokenizer
    )
    assert row_of(sweep)["leakage_auc_low"] > 0.75


def test_a_base_that_tokenizes_otherwise_is_refused(audit, tmp_path):
    tiny.tokenizer(tiny.WORDS[::-1]).save_pretrained(tiny.save(tiny.base(), tmp_path / "base"))
    with pytest.raises(InputError, match="don't tokenize alike"):
        audit(tiny.model(), *FEW, base=tmp_path / "base", tokenizer=TOKENIZER)


def test_code_that_comes_with_a_model_is_never_run(audit, tmp_path):
    folder = tiny.save(tiny.model(), tmp_path / "tuned")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (folder / "config.json").write_text(json.dumps(config))
    assert row_of(audit(folder, *FEW))["status"] == "finished"  # by transformers' own class of that name
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "own", "architectures": ["Model"]}))
    with pytest.raises(InputError, match="comes with code"):
        audit(folder, *FEW)
    assert not (tmp_path / "ran").exists()


def test_models_that_are_not_causal_are_refused(audit, tmp_path):
    from transformers import BertConfig, BertForMaskedLM, GPT2ForSequenceClassification

    size = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    masked = BertForMaskedLM(BertConfig(vocab_size=len(TOKENIZER), initializer_range=0.2, **size))
    with pytest.raises(InputError, match="no causal language model"):
        audit(tiny.save(masked, tmp_path / "masked"), *FEW)
    with pytest.raises(InputError, match="is a GPT2ForSequenceClassification"):
        audit(tiny.save(GPT2ForSequenceClassification(copy.deepcopy(tiny.base().config)), tmp_path / "sorter"), *FEW)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tokenizer": None}, "No tokenizer was found"),
        (
            {"tokenizer": tiny.tokenizer([*tiny.WORDS[::-1], *"vwxyz"][::-1] + ["zz" + each for each in tiny.WORDS])},
            "the model knows",
        ),
        ({"train": [CHAT] * 2, "tokenizer": tiny.tokenizer(chat_template=None)}, "no chat template"),
        ({"train": "train.jsonl"}, "must be a list of texts or a table"),
        ({"train": []}, "train has no texts"),
        ({"train": ["", "ba"]}, "only one token: 2 of train and 0 of test"),
        ({"train": (TRAIN, [0] * 120)}, "with no labels"),
        ({"test": [(TEST[0], 1), (TEST[1], 0)]}, "test: text 0 must be a string"),
        ({"test": pd.DataFrame({"note": TEST, "ward": "a"})}, "which of 'note', 'ward'"),
        ({"test": [{"input_ids": [5, 6, 0, 0, 0]}] * 2}, "attention_mask"),
        ({"test": [{"question": "ba", "answer": "be", "text": "bi bo"}] * 2}, "which of 'question'"),
        ({"test": [str(CHAT)] * 2}, "not as JSON"),
        ({"train": [{"prompt": "ba", "answer": "be"}] * 2, "by": "prompt"}, "'prompt' is read by the model"),
        ({"secrets": ("The code is ", "55120")}, "one pair or two secrets"),
        ({"base": "/no/such/folder"}, "there is no folder"),
        ({"base": LogisticRegression()}, "base must be a causal language model"),
        ({"fit": print, "references": "auto"}, "fit doesn't apply to a causal language model"),
        ({"secrets": ["PIN 123"]}, "Secret 1 has too few look-alikes"),
        ({"secrets": ["1234", 5678]}, "Secret 2 must be a string"),
        ({"secrets": ["1234"] * 51}, "at most 50"),
        ({"model": LogisticRegression(), "base": "gpt2"}, "base is only for a causal language model"),
    ],
)
def test_bad_input_is_refused_with_its_cause(audit, change, cause):
    with pytest.raises(InputError, match=cause):
        audit(**{"model": tiny.model(), "train": FEW[0], "test": FEW[1], "tokenizer": TOKENIZER} | change)


def test_a_language_model_has_no_remedy_search(tmp_path):
    with pytest.raises(InputError, match="can audit one, and can't train one"):
        leakgrid.improve(tiny.model(), *FEW, max_leakage=0.6, fit=print, home=tmp_path, progress=False)


def test_without_the_extra_the_message_is_one_line(tmp_path):
    code = "import sys; sys.modules['peft'] = None; from leakgrid.cli import main; main()"
    (tmp_path / "texts.jsonl").write_text('"ba be"\n')
    arguments = ["audit", "tuned", "--train", "texts.jsonl", "--test", "texts.jsonl"]
    done = subprocess.run([sys.executable, "-c", code, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), "leakgrid[text]" in done.stderr) == (2, 1, True), done.stderr


@pytest.mark.parametrize(
    "form",
    [list, tuple, iter, np.array, pd.Series, lambda texts: {"text": texts, "ward": texts}, pd.DataFrame, pl.DataFrame],
)
def test_texts_in_any_container_are_the_same(form):
    assert read_side("train", form(AWKWARD)).texts == [Written("", each) for each in AWKWARD]


def test_columns_are_known_by_their_usual_names():
    assert read_side("train", [{"messages": json.dumps(CHAT)}]).texts == [Chat(CHAT)]
    assert read_side("train", [{"Question": "a", "ANSWER": "b", "id": 1}]).texts == [Written("a", "b")]
    assert read_side("train", [{"prompt": CHAT[:1], "completion": CHAT[1:]}]).texts == [Chat(CHAT, 1)]
    assert read_side("train", pl.DataFrame({"messages": [CHAT], "prompt": ["ba"]})).texts == [Chat(CHAT)]


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.jsonl", lambda table, path: table.to_json(path, orient="records", lines=True, force_ascii=False)),
        ("a.json", lambda table, path: table.to_json(path, orient="records", indent=2)),
        ("a.csv", lambda table, path: table.to_csv(path)),
        ("a.csv", lambda table, path: table[["text"]].to_csv(path, index=False, encoding="utf-16")),
        ("a.CSV", lambda table, path: table.to_csv(path, sep=";", encoding="utf-8-sig", lineterminator="\r\n")),
        ("a.parquet", lambda table, path: table.to_parquet(path)),
    ],
)
def test_a_file_keeps_every_character_of_its_texts(tmp_path, name, save):
    save(pd.DataFrame({"text": AWKWARD, "ward": "a"}), tmp_path / name)
    assert read_side("train", read_texts(tmp_path / name)).texts == [Written("", each) for each in AWKWARD]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", '{"text": "a"}\n\n{"text": "b\n', "line 3, is not JSON"),
        ("a.csv", "text\nHello, you\n", "line 2: it has 2 cells"),
        ("a.csv", 'text,ward\n"open,a\nb,c\n', "must be in quotes"),
        ("a.csv", "text,text\na,b\n", "two columns called 'text'"),
        ("a.csv", "Dear doctor it hurts\nba be\n", "must be a header"),
        ("a.csv", "Notes,\ntext,ward\nba be,a\n", "no title above it"),
        ("a.txt", "a\n", "JSON Lines, CSV or Parquet"),
        ("a.csv", "", "is empty"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        read_texts(tmp_path / name)


def test_secrets_are_lines_or_pairs(tmp_path):
    (tmp_path / "a.txt").write_bytes("\ufeff1234 \r\n\r\nZoë 5678\r\n".encode())
    (tmp_path / "a.jsonl").write_text('["PIN ", "1234"]\n')
    assert [read_secrets(tmp_path / name) for name in ("a.txt", "a.jsonl")] == [
        ["1234", "Zoë 5678"],
        [["PIN ", "1234"]],
    ]
