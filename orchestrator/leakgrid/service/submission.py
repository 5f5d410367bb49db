"""A spec as it travels to a cluster, with any data and model of the user's own as they were read here."""

import gzip
import pickle
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from leakgrid.plans.plan import Plan, plan_document
from leakgrid.plans.rehearsal import rehearsed
from leakgrid.spec.document import Document
from leakgrid.spec.inputs import Inputs
from leakgrid.spec.sources import load
from leakgrid.spec.validation import spec_name
from leakgrid.store.attempts import record_start
from leakgrid.store.home import Home
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.version import source_digest

FILE = "submission"
_MOST_BYTES = 99 * 2**20  # Ray's dashboard takes no larger upload
_FORMAT = 1


def wrap(spec: str, overrides: Sequence[str], sends_files: bool) -> tuple[str, bytes]:
    """Return the spec's name and what to send. Without `sends_files`, the cluster opens the spec's paths itself."""
    document, opened = load(spec, overrides), b""
    name = spec_name(document)
    plain = document.origin, document.values, document.places, str(document.folder), str(document.shell_folder)
    described = pickle.dumps(plain)  # before validation, which tidies the values
    if sends_files:
        # Published data sets are the cluster's own, so none of this machine's may decide what is valid.
        with tempfile.TemporaryDirectory() as nowhere:
            inputs = Inputs(Home(Path(nowhere)))
            rehearsed(plan_document(document, inputs), inputs.home)
        opened = gzip.compress(pickle.dumps(inputs.opened), 1) if inputs.opened else b""
    if len(opened) > _MOST_BYTES:
        raise InputError(
            f"The spec's data and model take {len(opened) / 2**20:,.0f} MB, and Ray takes 100. Copy them to the "
            "cluster's head, give their paths there in the spec, and add --cluster-files."
        )
    return name, pickle.dumps((_FORMAT, described, _build(), opened))


def unwrap(content: bytes, home: Home) -> Plan:
    """Whoever can submit a job can run any code, so a pickle opens no new door."""
    form, described, build, opened = pickle.loads(content)
    if form != _FORMAT or (opened and build != _build()):
        raise InputError(
            "The cluster has another build of leakgrid, and could misread what this one has read. "
            "Install the same on both, or put the spec's files on the cluster and add --cluster-files."
        )
    origin, values, places, folder, shell_folder = pickle.loads(described)
    document = replace(Document(origin, values, places), folder=Path(folder), shell_folder=Path(shell_folder))
    record_start(home, spec_name(document))
    if opened:
        return plan_document(document, Inputs(home, opened=pickle.loads(gzip.decompress(opened))))
    return rehearsed(plan_document(document, Inputs(home)), home)


def _build() -> str:
    return source_digest("leakgrid") + source_digest()
