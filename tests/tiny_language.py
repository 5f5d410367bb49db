"""A made-up language, and tiny models of it that are built from a config."""

import copy
import functools

import numpy as np
import torch
from tuning import epochs_of

CONTEXT = 96
SECRET, UNSEEN_SECRET = "code 73049182", "code 26580471"
CHAT = (
    "{% for each in messages %}<|{{ each.role }}|>{{ each.content | trim }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
_SYLLABLES = [first + second for first in "bdfgklmnprst" for second in "aeiou"]
WORDS = [first + second for second in ("", "k", "l", "m", "n", "r") for first in _SYLLABLES]


def written(count, seed, words=WORDS, lengths=(20, 30)):
    """Common words are far likelier than rare ones, so some texts are easier than others."""
    rng, odds = np.random.default_rng(seed), 1 / np.arange(2, len(words) + 2)
    return [" ".join(rng.choice(words, rng.integers(*lengths), p=odds / odds.sum())) for _ in range(count)]


def tokenizer(words=WORDS, **settings):
    """A token for each word, with its space, and for each other character. It pads with its end of text."""
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    pieces = [
        "<|end|>",
        "<|user|>",
        "<|assistant|>",
        "?",
        *words,
        *(f" {each}" for each in words),
        *"0123456789 <>:é\n",
    ]
    inner = Tokenizer(models.WordLevel({each: code for code, each in enumerate([*pieces, "code", " code"])}, "?"))
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.Split(Regex(r" ?[a-z]+|[\s\S]"), "isolated"), decoders.Fuse()
    special = {"eos_token": "<|end|>", "pad_token": "<|end|>", "extra_special_tokens": pieces[1:3]}
    return PreTrainedTokenizerFast(tokenizer_object=inner, **special | {"chat_template": CHAT} | settings)


def untrained(kind="gpt2", width=64):
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    size = {"hidden_size": width, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": CONTEXT}
    size |= {"resid_pdrop": 0.05, "attn_pdrop": 0, "embd_pdrop": 0} if kind == "gpt2" else {"intermediate_size": 128}
    config = AutoConfig.for_model(kind, vocab_size=len(tokenizer()), bos_token_id=0, eos_token_id=0, **size)
    return AutoModelForCausalLM.from_config(config)


def tuned(model, texts, epochs, rate=2e-3):
    list(epochs_of(model := copy.deepcopy(model), tokenizer(), texts, epochs, rate))
    return model


@functools.cache
def base(kind="gpt2"):
    """It has seen codes too, so no code is a surprise."""
    codes = np.random.default_rng(0).integers(10**7, 10**8, 100)
    return tuned(
        untrained(kind),
        written(500, 0) + [f"{text} code {each}" for text, each in zip(written(100, 9), codes, strict=True)],
        1,
    )


TRAIN, TEST = written(120, 1), written(120, 2)


@functools.cache
def model(kind="gpt2"):
    return tuned(base(kind), TRAIN, 8)


def save(model, folder, with_tokenizer=True):
    model.save_pretrained(folder)
    if with_tokenizer:
        tokenizer().save_pretrained(folder)
    return folder
