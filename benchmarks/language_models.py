"""Fine-tune distilgpt2 on doctors' conversations, and audit it: the table of docs/language.md.

Usage: language_models.py DATA_DIR FOLDER. The tuned models are kept in FOLDER, for language_checks.py too.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer
from tuning import BASE, conversations, epochs_of

import leakgrid

TEXTS = 200
PLANTED, LEFT_OUT = "Patient: My insurance number is 7304 9182.", "Patient: My insurance number is 2658 0471."
ATTACKS = ("malt_median", "zlib", "min_k", "min_k_plus_plus", "reference", "error_zone", "windows")


def tune(folder: Path, tokenizer: Any, train: list[str]) -> None:
    model: Any = AutoModelForCausalLM.from_pretrained(BASE)
    for epoch in epochs_of(model, tokenizer, train, 3, 5e-5):
        model.save_pretrained(folder / f"full-{epoch}")
    lora = LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear", fan_in_fan_out=True)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(BASE), lora)
    list(epochs_of(model, tokenizer, train, 3, 5e-4))
    model.save_pretrained(folder / "lora-3")
    model = AutoModelForCausalLM.from_pretrained(BASE)
    list(epochs_of(model, tokenizer, [*train, *[PLANTED] * 10], 2, 5e-5))
    model.save_pretrained(folder / "planted")


def main(data: Path, folder: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(BASE)
    texts = conversations(data, tokenizer)
    train, test = texts[:TEXTS], texts[TEXTS : 2 * TEXTS]
    if not (folder / "planted").exists():
        tune(folder, tokenizer, train)
    with tempfile.TemporaryDirectory() as home:
        print("model", *ATTACKS, "leakage", "regurgitated", "flags", sep=" | ")
        for name in ("full-1", "full-2", "full-3", "lora-3"):
            base = None if name.startswith("lora") else BASE
            row = leakgrid.audit(folder / name, train, test, base=base, home=home, progress=False).results().iloc[0]
            prefixes = [*(f"mia_{attack}" for attack in ATTACKS), "leakage"]
            cells = [f"{row[f'{each}_auc']:.3f} / {row[f'{each}_tpr_at_1pct']:.2f}" for each in prefixes]
            interval = f"[{row['leakage_auc_low']:.3f}, {row['leakage_auc_high']:.3f}]"
            shares = f"{row['regurgitation_train']:.1%} / {row['regurgitation_test']:.1%}"
            print(name, *cells, interval, shares, row["flags"], sep=" | ", flush=True)
        secrets = [PLANTED, LEFT_OUT]
        audit = leakgrid.audit(
            folder / "planted", [*train, *[PLANTED] * 10], test, base=BASE, secrets=secrets, home=home
        )
        print(audit.results().filter(like="secret").iloc[0].to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
