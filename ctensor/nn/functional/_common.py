"""Helpers shared by the modules of `nn.functional`."""

from typing import Any

from ctensor._runtime.registry import AutocastPolicies, op
from ctensor._typing import Decorator


def functional_op(*, out: bool = False, autocast: AutocastPolicies = None) -> Decorator:
    """Return the `op` decorator for a function of `nn.functional`."""

    def register(definition: Any) -> Any:
        operator = op(function=False, method=False, out=out, autocast=autocast)(definition)
        operator.__module__ = "ctensor.nn.functional"  # where pickle finds it
        return operator

    return register


register_functional = functional_op()
register_functional_with_out = functional_op(out=True)
