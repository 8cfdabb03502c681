"""Set elements of a module's parameter to zero, and keep them there during training.

Pruning the parameter `name` renames it to `<name>_orig` and adds the buffer `<name>_mask`. A forward pre-hook sets the
attribute `name` to their product. An `amount` is a count if it is an integer, and otherwise a fraction in [0, 1], of
the elements or slices that earlier calls have left.
"""

import abc
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, TypeVar

import ctensor
from ctensor._core import Tensor
from ctensor.nn.modules.module import Module
from ctensor.nn.utils.convert_parameters import parameters_to_vector

__all__ = [
    "BasePruningMethod", "CustomFromMask", "Identity", "L1Unstructured", "LnStructured", "PruningContainer",
    "RandomStructured", "RandomUnstructured", "custom_from_mask", "global_unstructured", "identity", "is_pruned",
    "l1_unstructured", "ln_structured", "random_structured", "random_unstructured", "remove",
]  # fmt: skip

_AnyModule = TypeVar("_AnyModule", bound=Module)


def _validate_pruning_amount_init(amount: Any) -> None:
    if not isinstance(amount, numbers.Real):
        raise TypeError(f"amount must be an int or a float, but got {type(amount).__name__}")
    if amount < 0 or not (isinstance(amount, numbers.Integral) or amount <= 1):
        raise ValueError(f"amount must be a non-negative integer or a float in [0, 1], but got {amount}")


def _compute_nparams_toprune(amount: Any, tensor_size: int) -> int:
    """Return the number of elements or slices, out of `tensor_size`, that `amount` selects."""
    count = int(amount) if isinstance(amount, numbers.Integral) else round(amount * tensor_size)
    _validate_pruning_amount(count, tensor_size)
    return count


def _validate_pruning_amount(amount: float, tensor_size: int) -> None:
    if amount > tensor_size:
        raise ValueError(f"amount must be at most {tensor_size}, the number that can be pruned, but got {amount}")


def _select_scores(tensor: Tensor, importance_scores: Tensor | None) -> Tensor:
    if importance_scores is not None and importance_scores.shape != tensor.shape:
        raise AssertionError(
            f"importance_scores must have shape {list(tensor.shape)}, but got {list(importance_scores.shape)}"
        )
    return tensor if importance_scores is None else importance_scores


def _list_other_dims(tensor: Tensor, dim: int) -> list[int]:
    """Return the dimensions of a slice of `tensor` along `dim`."""
    if tensor.ndim < 2:
        raise ValueError(f"structured pruning requires at least 2 dimensions, but got shape {list(tensor.shape)}")
    if not -tensor.ndim <= dim < tensor.ndim:
        raise IndexError(f"dim must be in [{-tensor.ndim}, {tensor.ndim}), but got {dim}")
    return [other_dim for other_dim in range(tensor.ndim) if other_dim != dim % tensor.ndim]


def _find_hook_id(module: Module, name: str) -> int | None:
    for hook_id, hook in module._forward_pre_hooks.items():
        if isinstance(hook, BasePruningMethod) and hook._tensor_name == name:
            return hook_id
    return None


class BasePruningMethod(abc.ABC):
    """The forward pre-hook of a pruned tensor. A subclass defines `compute_mask` and `PRUNING_TYPE`.

    If the tensor is already pruned, `compute_mask` receives the remaining elements as a vector for the type
    "unstructured", the remaining slices along the attribute `dim` for "structured", and everything for "global".
    """

    PRUNING_TYPE: ClassVar[str]
    _tensor_name: str

    @abc.abstractmethod
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """Return `default_mask` with further zeros, chosen by the importance scores `t`."""

    @classmethod
    def apply(
        cls, module: Module, name: str, *args: Any, importance_scores: Tensor | None = None, **kwargs: Any
    ) -> "BasePruningMethod":
        """Prune the parameter `name` with `cls(*args, **kwargs)`, and return the hook. An error changes nothing."""
        hook, tensor = cls(*args, **kwargs), getattr(module, name)
        hook._tensor_name, scores = name, _select_scores(tensor, importance_scores)
        if (hook_id := _find_hook_id(module, name)) is None:
            if module._parameters.get(name) is None:
                raise TypeError(f"name must refer to a parameter of {module._get_name()}, but got {name!r}")
            mask = hook.compute_mask(scores, default_mask=ctensor.ones_like(tensor))
            module.register_parameter(f"{name}_orig", tensor)
            del module._parameters[name]
        else:
            previous = module._forward_pre_hooks[hook_id]
            hook = PruningContainer(*(previous if isinstance(previous, PruningContainer) else [previous]), hook)
            mask = hook.compute_mask(scores, default_mask=getattr(module, f"{name}_mask").detach())
            del module._forward_pre_hooks[hook_id]
        module.register_buffer(f"{name}_mask", mask)
        hook(module, ())
        module.register_forward_pre_hook(hook)
        return hook

    def apply_mask(self, module: Module) -> Tensor:
        """Return the pruned tensor of `module`."""
        original = getattr(module, f"{self._tensor_name}_orig")
        return original * getattr(module, f"{self._tensor_name}_mask").to(original.dtype)

    def prune(self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None) -> Tensor:
        """Return a pruned copy of `t`. By default, `t` is its own importance scores."""
        mask = ctensor.ones_like(t) if default_mask is None else default_mask
        return t * self.compute_mask(_select_scores(t, importance_scores), default_mask=mask)

    def remove(self, module: Module) -> None:
        """Store the pruned values in the original parameter of `module`, and restore its name."""
        name = self._tensor_name
        parameter = getattr(module, f"{name}_orig")
        parameter.data = self.apply_mask(module).detach()
        delattr(module, f"{name}_orig")
        delattr(module, f"{name}_mask")
        setattr(module, name, parameter)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))


class PruningContainer(BasePruningMethod):
    """Hold the methods that have pruned one tensor, in order. `compute_mask` applies the last one."""

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[Any, ...] = ()
        if args:
            self._tensor_name = args[0]._tensor_name
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        """Append `method`, which must prune the same tensor."""
        if not isinstance(method, BasePruningMethod):
            raise TypeError(f"method must be a BasePruningMethod, but got {type(method).__name__}")
        if method._tensor_name != self._tensor_name:
            raise ValueError(f"method must prune {self._tensor_name!r}, but got one for {method._tensor_name!r}")
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, idx: Any) -> Any:
        return self._pruning_methods[idx]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return _prune_remainder(self[-1], t, default_mask)


def _prune_remainder(method: Any, scores: Tensor, mask: Tensor) -> Tensor:
    """Return a copy of `mask` in which `method` has pruned the part that is still nonzero."""
    index: Any = ...
    if method.PRUNING_TYPE == "unstructured":
        index = mask == 1
    elif method.PRUNING_TYPE == "structured":
        has_elements = mask.sum(_list_other_dims(mask, method.dim)) != 0
        index = (*[slice(None)] * (method.dim % mask.ndim), has_elements)
    elif method.PRUNING_TYPE != "global":
        raise ValueError(
            f'PRUNING_TYPE must be "unstructured", "structured" or "global", but got {method.PRUNING_TYPE}'
        )
    result = mask.to(scores.dtype, copy=True)
    result[index] = method.compute_mask(scores[index], default_mask=mask[index]).to(result.dtype)
    return result


class Identity(BasePruningMethod):
    """Prune nothing."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class CustomFromMask(BasePruningMethod):
    """Multiply the current mask by `mask`."""

    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if self.mask.shape != default_mask.shape:
            raise AssertionError(f"mask must have shape {list(default_mask.shape)}, but got {list(self.mask.shape)}")
        return default_mask * self.mask.to(default_mask.dtype)


class _RankingMethod(BasePruningMethod):
    """Prune the `amount` elements or slices that have the lowest ranks."""

    def __init__(self, amount: float) -> None:
        _validate_pruning_amount_init(amount)
        self.amount = amount

    @abc.abstractmethod
    def _compute_ranks(self, scores: Tensor) -> Tensor:
        """Return one number for each element or slice of `scores`."""

    def _clear_lowest(self, mask: Tensor, dim: int, scores: Tensor) -> Tensor:
        if not (count := _compute_nparams_toprune(self.amount, mask.size(dim))):  # this draws no random numbers
            return mask.clone()
        indices = self._compute_ranks(scores.detach()).flatten().topk(count, largest=False, sorted=False).indices
        return mask.index_fill(dim, indices.to(mask.device), 0)


class _UnstructuredMethod(_RankingMethod):
    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return self._clear_lowest(default_mask.flatten(), 0, t).view(default_mask.shape)


class _StructuredMethod(_RankingMethod):
    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        super().__init__(amount)
        self.dim = dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        _list_other_dims(t, self.dim)  # validates `dim`
        return self._clear_lowest(default_mask, self.dim, t)


class RandomUnstructured(_UnstructuredMethod):
    """Prune `amount` random elements."""

    def _compute_ranks(self, scores: Tensor) -> Tensor:
        return -ctensor.rand_like(scores)  # negated, so that a seed selects the same elements as in PyTorch


class L1Unstructured(_UnstructuredMethod):
    """Prune the `amount` elements of least magnitude."""

    def _compute_ranks(self, scores: Tensor) -> Tensor:
        return scores.abs()


class RandomStructured(_StructuredMethod):
    """Prune `amount` random slices along `dim`."""

    def _compute_ranks(self, scores: Tensor) -> Tensor:
        return ctensor.rand(scores.size(self.dim))


class LnStructured(_StructuredMethod):
    """Prune the `amount` slices along `dim` whose norm of order `n` is least."""

    def __init__(self, amount: float, n: float | str, dim: int = -1) -> None:
        super().__init__(amount, dim)
        self.n = n

    def _compute_ranks(self, scores: Tensor) -> Tensor:
        return ctensor.norm(scores, self.n, _list_other_dims(scores, self.dim))


def identity(module: _AnyModule, name: str) -> _AnyModule:
    """Give the parameter `name` a mask of ones, for example to load the state dict of a pruned module."""
    Identity.apply(module, name)
    return module


def custom_from_mask(module: _AnyModule, name: str, mask: Tensor) -> _AnyModule:
    """Prune the parameter `name` where `mask` is zero."""
    CustomFromMask.apply(module, name, mask)
    return module


def random_unstructured(module: _AnyModule, name: str, amount: float) -> _AnyModule:
    """Prune `amount` random elements of the parameter `name`."""
    RandomUnstructured.apply(module, name, amount)
    return module


def l1_unstructured(
    module: _AnyModule, name: str, amount: float, importance_scores: Tensor | None = None
) -> _AnyModule:
    """Prune the `amount` elements of the parameter `name` whose values, or `importance_scores`, are nearest to 0."""
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_structured(module: _AnyModule, name: str, amount: float, dim: int) -> _AnyModule:
    """Prune `amount` random slices along `dim` of the parameter `name`."""
    RandomStructured.apply(module, name, amount, dim)
    return module


def ln_structured(
    module: _AnyModule, name: str, amount: float, n: float | str, dim: int, importance_scores: Tensor | None = None
) -> _AnyModule:
    """Prune the `amount` slices along `dim` of the parameter `name` whose norm of order `n` is least.

    If `importance_scores` is given, its slices are ranked instead.
    """
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: Mapping[tuple[Module, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Prune the (module, name) pairs `parameters` as one vector, with the unstructured `pruning_method(**kwargs)`.

    `importance_scores` maps some of the pairs to the tensors that are ranked in place of their values.
    """
    if not isinstance(importance_scores, Mapping | None):
        raise TypeError(f"importance_scores must be a dict, but got {type(importance_scores).__name__}")
    if (method := pruning_method(**kwargs)).PRUNING_TYPE != "unstructured":
        raise TypeError(f'pruning_method.PRUNING_TYPE must be "unstructured", but got {method.PRUNING_TYPE!r}')
    targets = [(module, name, getattr(module, name)) for module, name in parameters]
    scores = parameters_to_vector(
        _select_scores(tensor, (importance_scores or {}).get((module, name))) for module, name, tensor in targets
    )
    previous_mask = parameters_to_vector(
        getattr(module, f"{name}_mask", ctensor.ones_like(tensor)) for module, name, tensor in targets
    )
    masks = _prune_remainder(method, scores, previous_mask).split([tensor.numel() for *_, tensor in targets])
    for (module, name, tensor), mask in zip(targets, masks, strict=True):
        custom_from_mask(module, name, mask.view(tensor.shape))


def remove(module: _AnyModule, name: str) -> _AnyModule:
    """Make `name` an ordinary parameter again, with the pruned values."""
    if (hook_id := _find_hook_id(module, name)) is None:
        raise ValueError(f"name must refer to a pruned parameter of {module._get_name()}, but got {name!r}")
    module._forward_pre_hooks.pop(hook_id).remove(module)
    return module


def is_pruned(module: Module) -> bool:
    """Return whether `module` or one of its descendants has a pruned parameter."""
    hooks = (hook for descendant in module.modules() for hook in descendant._forward_pre_hooks.values())
    return any(isinstance(hook, BasePruningMethod) for hook in hooks)
