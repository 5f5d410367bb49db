"""An audit of a language model: how often its interval covers where nothing leaks, its time and its memory.

Usage: language_checks.py DATA_DIR FOLDER, after language_models.py has filled FOLDER.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from tuning import BASE, conversations

import leakgrid
from leakgrid.store.checkpoints import Checkpoints
from leakgrid.store.home import Home
from leakgrid_workers.audit.attacks import attacks_for
from leakgrid_workers.audit.one_model import audit_one_model
from leakgrid_workers.existing.language.passes import Passes
from leakgrid_workers.existing.language.request import Language
from leakgrid_workers.existing.language.scoring import score_language

SPLITS = 1000


def coverage(model: Any, unseen: list[str], home: Path) -> float:
    """Texts that the model never saw are scored once, and then split at random many times."""
    (home / "checkpoints").mkdir(parents=True)
    passes = Passes(Checkpoints(Home.locate(home)), "coverage", lambda *_: nullcontext(lambda _: None))
    scored = score_language(Language(model, BASE, None, unseen[:200], unseen[200:400]), passes)[0]
    rng, covered = np.random.default_rng(0), 0
    for _ in range(SPLITS):
        signals = replace(scored, member=rng.permutation(scored.member)).signals()
        found = audit_one_model(signals, {}, attacks_for(signals.members, 0), (), {}).metrics
        covered += found["leakage_auc_low"] <= 0.5 <= found["leakage_auc_high"]
    return covered / SPLITS


def bare_seconds(models: list[Any], ids: torch.Tensor, batch: int) -> float:
    """The texts are tokenized already and equally long, and the logits are thrown away."""
    start = time.perf_counter()
    with torch.inference_mode():
        for model in models:
            for rows in ids.split(batch):
                model(rows, use_cache=False)
    return time.perf_counter() - start


def peak_bytes(folder: Path, texts: list[str], home: Path) -> int:
    leakgrid.audit(folder, texts[::2], texts[1::2], base=BASE, home=home, progress=False)
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def speed(tuned: Path, texts: list[str], scratch: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(BASE)
    models = [AutoModelForCausalLM.from_pretrained(each).eval() for each in (tuned, BASE)]
    ids = torch.tensor([each[:64] for each in tokenizer(texts[:400])["input_ids"]])
    batch = min((4, 8, 16, 32), key=lambda size: bare_seconds(models[:1], ids[:64], size))
    for run in range(2):
        bare, start = bare_seconds(models, ids, batch), time.perf_counter()
        given: dict[str, Any] = {"base": models[1], "tokenizer": tokenizer, "home": scratch / f"run{run}"}
        leakgrid.audit(models[0], texts[:200], texts[200:400], progress=False, **given)
        whole = time.perf_counter() - start
        print(
            f"two bare passes in batches of {batch}: {bare:.1f} s. The audit: {whole:.1f} s, {whole / bare:.2f} times"
        )


def memory(tuned: Path, texts: list[str], scratch: Path) -> None:
    for count in (400, 4000):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
            peak = apart.submit(peak_bytes, tuned, texts[:count], scratch / str(count)).result()
        print(f"{count:,} texts: a peak of {peak / 1e9:.2f} GB", flush=True)


def no_leak(tuned: Path, unseen: list[str], questions: list[str], scratch: Path) -> None:
    for name, model in (("a model that was tuned on other texts", tuned), ("the base as the model", BASE)):
        print(f"{name}: {coverage(model, unseen, scratch / name):.1%} of the intervals cover 0.5", flush=True)
    audit = leakgrid.audit(tuned, unseen[:100], questions[:100], base=BASE, home=scratch / "two", progress=False)
    print("conversations against bank questions:", audit.results()["flags"][0])


def main(data: Path, folder: Path, scratch: Path) -> None:
    tuned, texts = folder / "full-3", conversations(data, AutoTokenizer.from_pretrained(BASE))
    questions = pd.read_csv(data / "banking77" / "train.csv")["text"].sample(4000, random_state=0).tolist()
    memory(tuned, questions, scratch)  # first, since a child starts with its parent's peak
    speed(tuned, texts, scratch)
    no_leak(tuned, texts[200:], questions, scratch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(temporary))
