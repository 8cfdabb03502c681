"""Kullback-Leibler divergences. `_divergences` registers those between the built-in distributions."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from ctensor import Tensor
from ctensor.distributions.distribution import Distribution

__all__ = ["kl_divergence", "register_kl"]

_Divergence = Callable[[Any, Any], Tensor]
_Function = TypeVar("_Function", bound=_Divergence)
_KL_REGISTRY: dict[tuple[type, type], _Divergence] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[_Function], _Function]:
    """Return a decorator that registers a function as `kl_divergence` for these classes and their subclasses."""
    if not (isinstance(type_p, type) and isinstance(type_q, type)):
        raise TypeError(f"type_p and type_q must be Distribution subclasses, but got {type_p!r} and {type_q!r}")

    def register(function: _Function) -> _Function:
        _KL_REGISTRY[type_p, type_q] = function
        _find_divergence.cache_clear()
        return function

    return register


@functools.cache
def _find_divergence(type_p: type, type_q: type) -> _Divergence:
    """Return the function that is registered for the nearest base classes, preferring those of `type_p`."""
    pairs = [(p, q) for p in type_p.__mro__ for q in type_q.__mro__ if (p, q) in _KL_REGISTRY]
    if not pairs:
        raise NotImplementedError(f"no KL(p || q) is registered for p {type_p.__name__} and q {type_q.__name__}")
    nearest_for_q = min(pairs, key=lambda pair: type_q.__mro__.index(pair[1]))
    if _KL_REGISTRY[pairs[0]] is not _KL_REGISTRY[nearest_for_q]:
        warnings.warn(
            f"Ambiguous kl_divergence({type_p.__name__}, {type_q.__name__}); resolve it with "
            f"register_kl({pairs[0][0].__name__}, {nearest_for_q[1].__name__})",
            RuntimeWarning,
            stacklevel=3,
        )
    return _KL_REGISTRY[pairs[0]]


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """Return the mean of `p.log_prob(x) - q.log_prob(x)` over samples x of `p`, for each pair in the batch."""
    classes: tuple[type, type] = type(p), type(q)
    return _find_divergence(*classes)(p, q)
