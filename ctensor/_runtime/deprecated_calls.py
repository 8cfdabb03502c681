"""PyTorch's deprecated signatures with positional factors, such as `x.add_(alpha, other)`, which old optimizers use."""

from numbers import Number
from typing import Any

from ctensor._core import Tensor

# The parameters of each signature. All but "tensor" are keywords now.
_SIGNATURES = {
    **dict.fromkeys(("add", "sub"), ("tensor alpha tensor",)),
    **dict.fromkeys(("addcdiv", "addcmul"), ("tensor value tensor tensor",)),
    **dict.fromkeys(
        ("addbmm", "addmm", "addmv", "addr", "baddbmm"),
        (
            "beta tensor tensor tensor", "beta tensor alpha tensor tensor",  # the functions
            "tensor beta tensor tensor", "tensor beta alpha tensor tensor",  # the methods
        ),
    ),
}  # fmt: skip


def _is_match(parameter: str, value: Any) -> bool:
    if isinstance(value, Tensor):
        return parameter == "tensor" or (value.ndim == 0 and not value.requires_grad)
    return parameter != "tensor" and isinstance(value, Number)


def translate_call(name: str, args: tuple[Any, ...]) -> tuple[list[Tensor], dict[str, Any]] | None:
    """Return the tensors and the keywords for a deprecated call of the operator `name`, or None if it is not one."""
    for parameters in map(str.split, _SIGNATURES.get(name.removesuffix("_"), ())):
        if len(parameters) == len(args) and all(map(_is_match, parameters, args)):
            pairs = list(zip(parameters, args, strict=True))
            factors = {
                key: value.item() if isinstance(value, Tensor) else value for key, value in pairs if key != "tensor"
            }
            return [value for key, value in pairs if key == "tensor"], factors
    return None
