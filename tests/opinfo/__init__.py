"""Sample calls of every operator, by topic, for the generic tests on each device.

The `CALLS` list of every module in this package is collected automatically.
"""

import importlib
import pkgutil

from tests.opinfo.calls import Call

CALLS: list[Call] = [
    call
    for module in pkgutil.iter_modules(__path__)
    if not module.name.startswith("test_")
    for call in getattr(importlib.import_module(f"{__name__}.{module.name}"), "CALLS", ())
]
CALLS_BY_NAME = {
    name: [call for call in CALLS if call.name == name] for name in dict.fromkeys(call.name for call in CALLS)
}
