"""Pickling what a user hands over from Python, so that workers can run it and a key can be made of it."""

import sys
from typing import Any

from leakgrid_workers.base.errors import InputError
from leakgrid_workers.user_code.code import is_library


def with_its_code(value: Any, name: str) -> bytes:
    """Pickle the user's own modules by content and not by name, since workers can't import them, and they change."""
    import cloudpickle

    registered = cloudpickle.list_registry_pickle_by_value()
    own = [
        module
        for key, module in list(sys.modules.items())
        if key == getattr(module, "__name__", None) and key not in registered and not key.startswith(("leakgrid", "__"))
        if str(file := vars(module).get("__file__")).endswith(".py") and not is_library(file)
    ]
    try:
        for module in own:
            cloudpickle.register_pickle_by_value(module)
        return cloudpickle.dumps(value)
    except Exception as error:
        raise InputError(
            f"{name} can't be sent to workers: {error}. It must not hold an open file or the like."
        ) from None
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


def steady(pickled: bytes) -> bytes:
    """Remove the random ids that cloudpickle gives classes, which would retrain a script's models on every run."""
    import cloudpickle

    for tracking_id in list(getattr(cloudpickle.cloudpickle, "_DYNAMIC_CLASS_TRACKER_BY_ID", ())):
        pickled = pickled.replace(tracking_id.encode(), b"")
    return pickled
