"""A real language model, tuned on real conversations."""

import pandas as pd
import pytest
from tuning import BASE, conversations, epochs_of

pytestmark = pytest.mark.slow


def test_an_adapter_on_distilgpt2_leaks_and_the_command_finds_its_base(project, real_data):
    from huggingface_hub import try_to_load_from_cache
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer

    if not (try_to_load_from_cache(BASE, "model.safetensors") and (real_data / "mts-dialog").exists()):
        pytest.skip(f"needs mts-dialog, and {BASE} in Hugging Face's cache")
    tokenizer = AutoTokenizer.from_pretrained(BASE, local_files_only=True)
    texts = [" ".join(text.split()[:20]) for text in conversations(real_data, tokenizer)[:64]]
    lora = LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", fan_in_fan_out=True)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(BASE, local_files_only=True), lora)
    list(epochs_of(model, tokenizer, texts[:32], 3, 5e-3))
    model.save_pretrained(project.folder / "adapter", save_embedding_layers=False)
    for name, side in (("train", texts[:32]), ("test", texts[32:])):
        pd.DataFrame({"dialogue": side}).to_csv(project.folder / f"{name}.csv", index=False)

    said = project.call("audit", "adapter", "--train", "train.csv", "--test", "test.csv", HF_HUB_OFFLINE="1")
    assert "which texts it was trained on" in said.stdout
    (row,) = project.results("adapter").to_dict("records")
    assert row["leakage_auc"] > max(0.8, row["membership_auc"])
    assert pd.isna(row["flags"])
