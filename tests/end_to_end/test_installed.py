"""Installed away from the checkout, and traced."""

import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from clusters import STRACE, traced_addresses
from helpers import CHECKOUT, LEAKGRID, ONE_WORKER

SMALL = ["run", "demo-digits", "--set=grid.n=20", "--set=grid.method=pgd", "--set=repeats=2", "--set=train.epochs=2"]
SMALL += ["--set=audit.references=0", ONE_WORKER]
SMALL_AUDIT = """
import leakgrid
from sklearn.datasets import make_classification
from sklearn.tree import DecisionTreeClassifier

x, y = make_classification(400, flip_y=0.4, random_state=0)
leakgrid.audit(DecisionTreeClassifier(random_state=0).fit(x[:200], y[:200]), (x[:200], y[:200]), (x[200:], y[200:]))
"""


def quietly(*command):
    subprocess.run([str(part) for part in command], check=True, capture_output=True)


def install(folder, origin):
    """A new environment that borrows this one's libraries, so that nothing is downloaded."""
    source = folder / "source"
    shutil.copytree(CHECKOUT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "tests", "docs"))
    venv.create(folder / "env")
    python = folder / "env" / "bin" / "python"
    (packages,) = (folder / "env").glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    pip = [python, "-m", "pip", "--no-cache-dir"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    if origin == "wheel":
        quietly(*pip, "wheel", *offline, "--wheel-dir", folder, source)
        (target,) = folder.glob("*.whl")
    else:
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Snapshot"]):
            quietly(*git, *step)
        target = f"git+{source.as_uri()}"
    quietly(*pip, "install", *offline, "--ignore-installed", target)
    shutil.rmtree(source)
    return python


@pytest.mark.parametrize("origin", ["wheel", "git"])
@pytest.mark.slow
def test_sweeps_and_audits_beside_a_users_own_modules(project, tmp_path_factory, origin):
    python = install(tmp_path_factory.mktemp(origin), origin)
    for name in ("workers", "theory", "dashboards", "ray", "random"):
        (project.folder / f"{name}.py").write_text(f"raise SystemExit('imported the user\\'s {name}.py')")
    where = project.call(program=[python, "-P", "-c", "import leakgrid_workers as w; print(w.__file__)"]).stdout
    assert where.startswith(str(python.parent.parent))
    assert "trained 2 models" in project.call(*SMALL, program=[python.with_name("leakgrid")]).stderr
    assert "which rows it was trained on" in project.call(program=[python, "-P", "-c", SMALL_AUDIT]).stderr


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("strace"), reason="needs strace")
def test_a_traced_run_reaches_only_loopback(project):
    trace = project.folder / "trace"
    # strace waits for every process that it follows, so one that outlived the command would hang this.
    project.call(*SMALL, program=[*STRACE, trace, *LEAKGRID])
    reached = traced_addresses(trace)
    assert reached
    assert all(address.is_loopback for address in reached), reached


AUDIT = """
import sys
import pandas as pd
from sklearn.datasets import make_classification
import leakgrid
import recipes

x, y = make_classification(600, 6, flip_y=0.3, random_state=0)
x = pd.DataFrame(x).add_prefix("c").assign(site=pd.Categorical(list("abc") * 200))
train, test = (x[:300], y[:300]), (x[300:], y[300:])
for name, fit in (("cloned", None), ("fitted", recipes.fit)):
    sweep = leakgrid.audit(recipes.fit(*train), train, test, references=int(sys.argv[1]), fit=fit, by="site", name=name)
    (row,) = sweep.results().to_dict("records")
    assert row["leakage_auc_low"] > row["membership_auc"], row
assert "ray" not in sys.modules
"""
RECIPES = """
from lightgbm import LGBMClassifier

def fit(x, y):
    return LGBMClassifier(min_child_samples=5, n_estimators=30, n_jobs=1, verbose=-1).fit(x, y)
"""


@pytest.mark.slow
def test_an_audit_from_the_wheel_trains_references_on_ray_and_a_new_process_resumes(project, tmp_path_factory):
    python = install(tmp_path_factory.mktemp("wheel"), "wheel")
    (project.folder / "script.py").write_text(AUDIT)
    (project.folder / "recipes.py").write_text(RECIPES)
    for references, trained in ((8, 8), (10, 2)):
        said = project.call(str(references), program=[python, "script.py"]).stderr
        assert said.count(f"trained {trained} reference models") == 2
    assert len(project.runs("fitted", "sweep")) == 2
