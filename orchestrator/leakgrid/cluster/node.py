"""A node that joins a head, and joins it again when it is back."""

from ray.exceptions import AuthenticationError

from leakgrid.cluster.addresses import is_reachable, wrong_token
from leakgrid.cluster.patches import greet
from leakgrid.processes.children import Child, Ended, Link, Notice
from leakgrid.processes.programs import Node
from leakgrid_workers.base.errors import InputError

_LOOK_SECONDS = 1


def stay_joined(link: Link, node: Node) -> None:
    """Run the node until asked to stop. If Ray ends while the head answers, the fault is this node's, and is raised."""
    assert node.head is not None
    while not link.stopping.is_set():
        try:
            greet(node.head)
        except AuthenticationError:
            raise InputError(wrong_token(node.head)) from None
        _run_until_the_head_is_lost(link, node)
        while not (link.stopping.is_set() or is_reachable(node.head)):
            link.stopping.wait(_LOOK_SECONDS)


def _run_until_the_head_is_lost(link: Link, node: Node) -> None:
    assert node.head is not None
    child, was_lost = Child("leakgrid.processes.programs:run_node", {"node": node, "home": None}, None), False
    try:
        child.start()
        while not link.stopping.is_set():
            event = child.receive() if child.connection.poll(_LOOK_SECONDS) else None
            if not was_lost and not is_reachable(node.head):
                was_lost = True
                link.send(Notice(f"The head at {node.head} doesn't answer. This node joins again when it is back."))
            if isinstance(event, Ended):
                if event.error and not was_lost:
                    raise event.error
                return
    finally:
        child.end()
