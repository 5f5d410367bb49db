"""The README and the tutorial, typed in as they are written."""

import os
import re
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest

from helpers import CHECKOUT, visits

pytestmark = pytest.mark.slow


def python(project, *arguments):
    return project.call(*arguments, program=[sys.executable])


def test_the_readme_works_as_written(project):
    """Its lines for installing and for a service are left to test_installed.py and test_service.py."""
    visits().rename(columns={"y": "outcome"}).to_csv(project.folder / "patients.csv", index=False)
    path, said = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]), []
    pattern = r"(?:this as `([\w.]+)`:\s+)?```(\w+)\n(.*?)```"
    for name, language, text in re.findall(pattern, (CHECKOUT / "README.md").read_text(), re.S):
        if name:
            (project.folder / name).write_text(text)
        elif language == "python":
            said.append(python(project, "-c", text).stderr)
        else:
            for line in [
                line for line in text.splitlines() if not re.match(r"make|source|leakgrid (up|submit|down)", line)
            ]:
                project.call("-c", line, program=["bash"], PATH=path)
    assert re.search("The model leaks (a lot about )?which rows", said[0])
    project.call("check", "forest", "--max=leakage_auc=0.6", status=3)
    assert set(project.results("patients")["status"]) == {"finished"}
    assert pd.read_csv(project.folder / "first.csv")["n"].max() == 400


def test_the_tutorial_ends_with_a_model_that_passes_the_gate(project):
    text = (CHECKOUT / "docs" / "tutorial.md").read_text()
    for name, content in re.findall(r"this as `([\w.]+)`.*?```\w+\n(.*?)```", text, re.S):
        (project.folder / name).write_text(content)
    python(project, "data.py")
    for line in "".join(re.findall(r"```sh\n(.*?)```", text, re.S)).splitlines():
        program, *arguments = shlex.split(line)
        python(project, *arguments) if program == "python" else project.call(*arguments)

    limits = re.search(r"leakgrid check candidate (.*) --against", text)[1].split()
    project.call("check", "current", *limits, status=3)
    assert ((project.folder / "model.joblib").exists(), "yaml" in text.lower()) == (True, False)
