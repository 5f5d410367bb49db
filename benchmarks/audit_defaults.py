"""Whether `leakgrid.audit` with its default settings reads what 32 references read, for ten kinds of estimator.

It also gives what the choice of attack costs: how far `leakage_auc` is under the attack that turned out best.
"""

import argparse
import tempfile
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import leakgrid

ROWS, WITHIN = 3000, 0.02


def estimators() -> dict[str, Any]:
    scaled = {
        "logistic regression": LogisticRegression(max_iter=1000),
        "nearest neighbours": KNeighborsClassifier(),
        "support vectors": SVC(),
        "MLP": MLPClassifier(64, max_iter=60, learning_rate_init=0.01, random_state=0),
    }
    return {
        "random forest": RandomForestClassifier(random_state=0),
        "extra trees": ExtraTreesClassifier(min_samples_leaf=3, random_state=0),
        "decision tree": DecisionTreeClassifier(random_state=0),
        "LightGBM": LGBMClassifier(n_jobs=1, verbose=-1),
        "histogram boosting": HistGradientBoostingClassifier(max_iter=30),
        "naive Bayes": GaussianNB(),
    } | {name: make_pipeline(StandardScaler(), each) for name, each in scaled.items()}


def tables(folder: Path) -> dict[str, tuple[Any, Any]]:
    adult = pd.read_csv(folder / "adult" / "adult.data", header=None).sample(ROWS, random_state=0)
    iwpc = pd.read_csv(folder / "iwpc" / "iwpc-scaled.csv").sample(ROWS, random_state=0)
    labelled = {
        "Adult": (adult.drop(columns=14), adult[14] == " >50K"),
        "IWPC": (iwpc.drop(columns="dose"), iwpc["dose"] > iwpc["dose"].median()),
    }
    found = {name: (pd.get_dummies(x).to_numpy(float), y.to_numpy()) for name, (x, y) in labelled.items()}
    return found | {"digits": load_digits(return_X_y=True)}


def compared(estimator: Any, x: Any, y: Any) -> dict[str, Any]:
    train_x, test_x, train_y, test_y = train_test_split(x, y, random_state=0)
    given = estimator.fit(train_x, train_y), (train_x, train_y), (test_x, test_y)
    with tempfile.TemporaryDirectory() as home:
        default = leakgrid.audit(*given, name="default", home=home, progress=False)
        row, gate = default.results().iloc[0], default.check(max={"leakage_auc": 1})
        many = leakgrid.audit(*given, references=32, home=home, progress=False).results().iloc[0]
    return {
        "loss attack": row["membership_auc"],
        "default": row["leakage_auc"],
        "32 references": many["leakage_auc"],
        "difference": row["leakage_auc"] - many["leakage_auc"],
        "cost of the choice": row.filter(regex=r"^mia_\w+_auc$").max() - row["leakage_auc"],
        "can pass": gate["passed"].all(),
        "flags": row["flags"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds adult/ and iwpc/")
    warnings.simplefilter("ignore")
    rows = []
    for table, (x, y) in tables(parser.parse_args().data).items():
        for name, estimator in estimators().items():
            rows.append({"table": table, "estimator": name} | compared(estimator, x, y))
            print(*(f"{each:.3f}" if isinstance(each, float) else each for each in rows[-1].values()), flush=True)
    found = pd.DataFrame(rows)
    print(found.round(3).to_string(index=False))
    print(f"The choice of attack costs {found['cost of the choice'].mean():.4f} on average.")
    wrong = found["can pass"] & (found["difference"].abs() > WITHIN)
    raise SystemExit(f"{wrong.sum()} differ by more than {WITHIN}, and can pass the gate." if wrong.any() else 0)


if __name__ == "__main__":
    main()
