"""The cases of layers.py, with one module for each area.

A module defines `DIFFERENTIABLE_SAMPLERS`, `FORWARD_SAMPLERS` or both, each a dict of samplers by operator name. The
setup code of a differentiable one defines `leaves`, the tensors whose gradients the backward case computes.
"""

import importlib
import pkgutil

from layer_cases.sampling import Sampler

_MODULES = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]


def _collect_samplers(attribute: str) -> dict[str, Sampler]:
    return {name: sampler for module in _MODULES for name, sampler in getattr(module, attribute, {}).items()}


DIFFERENTIABLE_SAMPLERS = _collect_samplers("DIFFERENTIABLE_SAMPLERS")
FORWARD_SAMPLERS = _collect_samplers("FORWARD_SAMPLERS")
