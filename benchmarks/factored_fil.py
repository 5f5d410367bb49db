"""How alike the factored and the full Hessian rank a model's members, at 10 classes. It needs CIFAR-10."""

from typing import Any

import leakgrid

CASES: dict[str, dict[str, Any]] = {
    "mlp": {"data": "digits", "grid": {"n": 500, "method": ["standard", "pgd"]}},
    "small_cnn": {"data": "cifar10", "grid": {"n": 1000, "method": ["standard", "fgsm"]}},
    "logistic": {"data": "cifar10", "grid": {"n": 300}},
    "resnet18": {
        "data": "cifar10",
        "grid": {"n": 300},
        "train": {"epochs": 15, "batch_size": 30, "lr": 0.01, "augment": False},
    },
}


def main() -> None:
    print("| Data | Model | n | Method | Train accuracy | Spearman's ρ, per repeat | Median factored ÷ full |")
    for model, case in CASES.items():
        grid = case["grid"] | {"audit.head_hessian": ["full", "kronecker"]}
        spec = case | {"name": f"factored-{model}", "model": model, "grid": grid, "repeats": 2, "audit": {"epsilon": 0}}
        sweep = leakgrid.run(spec)
        accuracies = sweep.results().groupby("method")["train_accuracy"].first()
        members = sweep.examples().query("member")
        for method, rows in members.groupby("method", sort=False):
            eta = rows.pivot(index=["repeat", "example_id"], columns="audit.head_hessian", values="fil")
            ranks = [each["full"].corr(each["kronecker"], "spearman") for _, each in eta.groupby("repeat")]
            ratio = (eta["kronecker"] / eta["full"]).median()
            cells = [case["data"], model, grid["n"], str(method), f"{accuracies[str(method)]:.2f}"]
            print("|", *(f"{cell} |" for cell in cells), ", ".join(f"{rho:.3f}" for rho in ranks), f"| {ratio:.2f} |")


if __name__ == "__main__":
    main()
