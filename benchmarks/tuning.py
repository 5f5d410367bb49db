"""The plain fine-tuning loop that the benchmarks and tests of language models share."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

BASE = "distilbert/distilgpt2"
LENGTH = 64


def conversations(data: Path, tokenizer: Any) -> list[str]:
    """Return the distinct conversations of MTS-Dialog that have 64 tokens or more, cut there, in random order.

    Each is one line, with single spaces.
    """
    texts = pd.read_csv(data / "mts-dialog" / "train.csv")["dialogue"].str.split().str.join(" ").tolist()
    cut = [tokenizer.decode(ids[:LENGTH]) for ids in tokenizer(texts, verbose=False)["input_ids"] if len(ids) >= LENGTH]
    distinct = list(dict.fromkeys(cut))
    return [distinct[index] for index in np.random.default_rng(0).permutation(len(distinct))]


def epochs_of(model: Any, tokenizer: Any, texts: list[str], epochs: int, rate: float) -> Iterator[int]:
    """Train with AdamW in batches of 8, and yield after each epoch."""
    torch.manual_seed(0)
    optimiser = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], rate)
    rows = [torch.tensor(ids) for ids in tokenizer(texts)["input_ids"]]
    for epoch in range(1, epochs + 1):
        model.train()
        for batch in torch.randperm(len(rows)).split(8):
            labels = torch.nn.utils.rnn.pad_sequence([rows[index] for index in batch], True, -100)
            model(input_ids=labels.clamp(min=0), attention_mask=labels >= 0, labels=labels).loss.backward()
            optimiser.step()
            optimiser.zero_grad()
        yield epoch
