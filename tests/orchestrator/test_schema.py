"""The JSON Schema that editors check specs with."""

import json
import re

import pytest
import yaml
from jsonschema import Draft7Validator

from helpers import CHECKOUT, visits
from leakgrid import InputError
from leakgrid.plans.plan import make_plan
from leakgrid.spec.draft import draft
from leakgrid.spec.schema import spec_schema
from leakgrid.spec.sections import setting_names
from leakgrid.spec.sources import bundled_specs
from leakgrid.store.home import Home

CHECKER = Draft7Validator(spec_schema())
SPEC = {"name": "s", "data": "digits", "model": {"kind": "mlp"}, "grid": {"n": [10]}}
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
IN_THE_MANUAL = [text for page in PAGES for text in re.findall(r"```yaml\n(name: .*?)```", page.read_text(), re.S)]


def test_the_command_prints_a_valid_schema_that_describes_every_setting(project):
    schema = json.loads(project.call("schema").stdout)
    Draft7Validator.check_schema(schema)
    for name in setting_names():
        section, _, key = name.partition(".")
        found = schema["properties"][section]
        assert len((found["properties"][key] if key else found)["description"]) > 20


def test_every_spec_that_is_bundled_in_the_manual_or_drafted_is_valid(tmp_path):
    visits().to_csv(tmp_path / "t.csv", index=False, header=False)
    drafted = draft({"path": tmp_path / "t.csv", "label": "7", "missing_values": {"1": 0}}, tmp_path).text
    assert len(IN_THE_MANUAL) > 3
    for text in (*bundled_specs().values(), *IN_THE_MANUAL, drafted):
        assert [error.message for error in CHECKER.iter_errors(yaml.safe_load(text))] == [], text


@pytest.mark.parametrize(
    "mistake",
    [
        {"trian": {}},
        {"data": "digitz"},
        {"data": {"kind": "digits", "path": "t.csv"}},
        {"model": {"kind": "mlp", "hidden": ["wide"]}},
        {"model": {"kind": "mlp", "dropout": 1}},
        {"train": {"epochs": 0}},
        {"train": {"optimiser": "lion"}},
        {"grid": {"n": [1.5]}},
        {"grid": {"n": 10, "method": ["pgd", "madry"]}},
        {"grid": {"n": 10, "train.lr": [0.1, -1]}},
        {"repeats": "many"},
    ],
)
def test_what_plan_refuses_in_one_key_the_schema_does_too(tmp_path, mistake):
    assert CHECKER.is_valid(SPEC)
    assert not CHECKER.is_valid(SPEC | mistake)
    with pytest.raises(InputError):
        make_plan(SPEC | mistake, Home(tmp_path))
