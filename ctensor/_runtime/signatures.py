"""The signature of each variant of an operator, for `help`, `inspect.signature` and the stubs."""

import inspect
from inspect import Parameter, Signature
from typing import Any


def adapt_signature(variant: Any, signature: Signature, is_method: bool) -> Signature:
    """Return the definition's `signature` with the parameters that `variant` adds and removes."""
    parameters = list(signature.parameters.values())
    if is_method:
        parameters[0] = Parameter("self", parameters[0].kind)
    if variant.is_binary_operator:
        parameters = [
            Parameter("self", Parameter.POSITIONAL_ONLY),
            Parameter("other", Parameter.POSITIONAL_ONLY, annotation="Operand"),
        ]
    by_name = {parameter.name: parameter for parameter in parameters if not (is_method and parameter.name == "out")}
    extra_keywords = {"out": "Any"} if variant.out and not is_method else {}
    for torch_name, numpy_name in (("dim", "axis"), ("keepdim", "keepdims")):
        if torch_name in by_name and by_name[torch_name].default is not Parameter.empty:
            extra_keywords[numpy_name] = by_name[torch_name].annotation
    for name, annotation in extra_keywords.items():
        by_name.setdefault(name, Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=...))
    if variant.factory:
        variadic = next((parameter for parameter in parameters if parameter.kind is parameter.VAR_POSITIONAL), None)
        annotation = f"{variadic.annotation} | DType | DeviceLike" if variadic else "DType | Device | str"
        name = variadic.name if variadic else "trailing"
        by_name[name] = Parameter(name, Parameter.VAR_POSITIONAL, annotation=f"{annotation} | TensorOptions")
    return_annotation = "Self" if variant.in_place else signature.return_annotation
    return Signature(
        sorted(by_name.values(), key=lambda parameter: parameter.kind), return_annotation=return_annotation
    )


def get_signature(variant: Any, is_method: bool) -> Signature:
    return adapt_signature(variant, inspect.signature(variant.definition), is_method)
