"""PyTorch's private `_foreach_*` functions, which apply an operator to each tensor of a list."""

from collections.abc import Callable, Sequence
from typing import Any

from ctensor._core import Tensor


def _apply_operator(name: str, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Call the method `name`, with the arguments that its `_foreach_` form takes."""
    stem = name.removesuffix("_")
    if stem in ("maximum", "minimum"):  # which accept numbers too
        name = name.replace(stem, "clamp_min" if stem == "maximum" else "clamp_max")
    elif stem in ("addcmul", "addcdiv") and len(args) == 3:
        return getattr(tensor, name)(*args[:2], value=args[2])
    elif stem == "norm":
        kwargs = {"p" if key == "ord" else key: value for key, value in kwargs.items()}
    elif stem == "pow" and not isinstance(tensor, Tensor):
        return tensor ** (*args, *kwargs.values())[0]
    return getattr(tensor, name)(*args, **kwargs)


def create_foreach_function(name: str) -> Callable[..., Any]:
    """Return `_foreach_<name>`. A list argument gives one value for each tensor, and any other is shared."""

    def apply_to_each(*args: Any, **kwargs: Any) -> Any:
        args += tuple(kwargs.pop(key) for key in ("other", "scalar", "scalars", "exponent") if key in kwargs)
        if name.startswith("addc") and len(args) == 4 and isinstance(args[3], Tensor):
            args = (*args[:3], args[3].tolist())
        lengths = [len(arg) for arg in args if isinstance(arg, list | tuple)]
        if len(set(lengths)) != 1 or not lengths[0]:
            raise RuntimeError(f"_foreach_{name}(): the lists must have one nonzero length, but got {lengths}")
        columns: list[Sequence[Any]] = [arg if isinstance(arg, list | tuple) else [arg] * lengths[0] for arg in args]
        results = tuple(_apply_operator(name, *row, **kwargs) for row in zip(*columns, strict=True))
        return args[0] if name.endswith("_") else results

    return apply_to_each
