"""Text formatting of tensors, in PyTorch's format."""

import contextlib
import math
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, NamedTuple

from ctensor._core import Tensor
from ctensor._dtype import get_default_dtype
from ctensor._runtime.registry import op, register_tensor_attribute


class _PrintOptions(NamedTuple):
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_PROFILES = {
    "default": _PrintOptions(),
    "short": _PrintOptions(precision=2, edgeitems=2),
    "full": _PrintOptions(threshold=math.inf),
}
_options = _PrintOptions()


@op(method=False)
def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Set the options for printing tensors.

    `precision` is the number of decimal digits, and `linewidth` the number of characters per line. A tensor with more
    than `threshold` elements shows only `edgeitems` items at each end of a dimension. `sci_mode` forces or disables
    scientific notation. `profile` ("default", "short" or "full") is applied before the other arguments.
    """
    global _options
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"profile must be one of {list(_PROFILES)}, but got {profile!r}")
    arguments: dict[str, Any] = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "linewidth": linewidth,
    }
    overrides = {name: value for name, value in arguments.items() if value is not None}
    for name, value in overrides.items():
        allows_real = name in ("threshold", "linewidth")
        if not isinstance(value, Real if allows_real else Integral):
            raise TypeError(f"{name} must be {'a real number' if allows_real else 'an integer'}, but got {value!r}")
        if value < 0 and name in ("precision", "edgeitems"):
            raise ValueError(f"{name} must not be negative, but got {value}")
    _options = (_PROFILES[profile] if profile else _options)._replace(**overrides, sci_mode=sci_mode)


@contextlib.contextmanager
def override_printoptions(**options: Any) -> Iterator[None]:
    """Apply `set_printoptions(**options)` inside the `with` block only."""
    global _options
    previous_options = _options
    set_printoptions(**options)
    try:
        yield
    finally:
        _options = previous_options


class _RealFormatter:
    """Format real numbers with a common notation and width, determined by the finite nonzero values."""

    def __init__(self, values: list[Any]) -> None:
        self.is_floating = isinstance(values[0], float)
        significant_values = (
            [value for value in values if value and math.isfinite(value)] if self.is_floating else values
        )
        self.is_integer_valued = self.is_floating and all(value.is_integer() for value in significant_values)
        self.is_scientific = bool(_options.sci_mode and significant_values)
        if self.is_floating and significant_values and _options.sci_mode is None:
            min_magnitude, max_magnitude = min(map(abs, significant_values)), max(map(abs, significant_values))
            self.is_scientific = max_magnitude / min_magnitude > 1000 or max_magnitude > 1e8 or min_magnitude < 1e-4
        self.width = max((len(self.format_unpadded(value)) for value in significant_values), default=1)

    def format_unpadded(self, value: Any) -> str:
        if not self.is_floating:
            return str(value)
        if self.is_scientific:
            return f"{value:.{_options.precision}e}"
        return f"{value:#.0f}" if self.is_integer_valued else f"{value:.{_options.precision}f}"

    def __call__(self, value: Any) -> str:
        return self.format_unpadded(value).rjust(self.width)


class _ComplexFormatter:
    def __init__(self, values: list[complex]) -> None:
        self.real, self.imag = (
            _RealFormatter([value.real for value in values]),
            _RealFormatter([value.imag for value in values]),
        )
        self.width = self.real.width + self.imag.width + 1

    def __call__(self, value: complex) -> str:
        imag = self.imag.format_unpadded(value.imag)
        return f"{self.real(value.real)}{'' if imag.startswith('-') else '+'}{imag}j"


def _summarize_tensor(input: Tensor) -> tuple[Tensor, list[bool]]:
    """Return the elements to print, and for each dimension whether its middle is omitted."""
    edge_count = max(_options.edgeitems, 1)
    summarized_dims = [input.numel() > _options.threshold and size > 2 * _options.edgeitems for size in input.shape]
    if not any(summarized_dims):
        return input, summarized_dims
    # One view holds both ends of every dimension, so a huge tensor is never copied.
    sizes, strides = [], []
    for size, stride, is_summarized in zip(input.shape, input.stride(), summarized_dims, strict=True):
        if is_summarized or size > 1:  # dropping size-1 dimensions keeps the view within the dimension limit
            sizes += [2, edge_count] if is_summarized else [size]
            strides += [(size - edge_count) * stride, stride] if is_summarized else [stride]
    shape = [
        2 * edge_count if is_summarized else size
        for size, is_summarized in zip(input.shape, summarized_dims, strict=True)
    ]
    return input.as_strided(sizes, strides).reshape(shape), summarized_dims


def _insert_ellipsis(items: list[str], ellipsis: str) -> list[str]:
    return [*items[: _options.edgeitems], ellipsis, *items[len(items) - _options.edgeitems :]]


def _format_nested(
    values: Any, summarized_dims: list[bool], formatter: _RealFormatter | _ComplexFormatter, indent: int
) -> str:
    if not summarized_dims:
        return formatter(values)
    items = [_format_nested(value, summarized_dims[1:], formatter, indent + 1) for value in values]
    if summarized_dims[0]:
        items = _insert_ellipsis(items, " ..." if len(summarized_dims) == 1 and _options.edgeitems else "...")
    if len(summarized_dims) == 1:
        items_per_line = int(max(min((_options.linewidth - indent) / (formatter.width + 2), len(items)), 1))
        items = [", ".join(items[start : start + items_per_line]) for start in range(0, len(items), items_per_line)]
    return "[" + ("," + "\n" * max(len(summarized_dims) - 1, 1) + " " * (indent + 1)).join(items) + "]"


def _generate_suffixes(input: Tensor) -> Iterator[str]:
    default_dtype = get_default_dtype()
    if not input.is_cpu:
        yield f"device='{input.device}'"
    hides_size = _options.edgeitems == 0 if input.numel() else input.ndim != 1
    if hides_size or input.is_sparse or input.is_meta:
        yield f"size={tuple(input.shape)}"
    if input.is_sparse:
        yield f"nnz={input._nnz()}"
    shows_values = (input.numel() or input.is_sparse) and not input.is_meta
    is_dtype_implied = shows_values and (
        input.dtype is default_dtype.to_complex() or input.dtype.name in ("int64", "bool")
    )
    if input.dtype is not default_dtype and not is_dtype_implied:
        yield f"dtype={input.dtype}"
    if input.is_sparse:
        yield f"layout={input.layout}"
    if input.grad_fn is not None:
        yield f"grad_fn=<{input.grad_fn.name()}>"
    elif input.requires_grad:
        yield "requires_grad=True"


def _format_dense(input: Tensor, indent: int) -> str:
    if input.is_meta:
        return "..."
    if not input.numel():
        return "[]"
    summary, summarized_dims = _summarize_tensor(input.as_subclass(Tensor).detach())
    summary = summary.cpu()
    formatter = (_ComplexFormatter if input.dtype.is_complex else _RealFormatter)(summary.reshape(-1).tolist())
    return _format_nested(summary.tolist(), summarized_dims, formatter, indent)


def _format_sparse(input: Tensor, indent: int) -> str:
    lines = []
    for prefix, component in (("indices=tensor(", input._indices()), ("values=tensor(", input._values())):
        size_suffix = "" if component.numel() else f", size={tuple(component.shape)}"
        lines.append(f"{prefix}{_format_dense(component, indent + len(prefix))}{size_suffix})")
    return (",\n" + " " * indent).join(lines)


@op("__repr__", function=False)
def format_repr(input: Tensor) -> str:
    """Return the values as text, followed by the metadata that they do not imply."""
    text = "tensor(" if type(input) is Tensor or input.is_sparse else f"{type(input).__name__}("
    indent = len(text)
    text += (_format_sparse if input.is_sparse else _format_dense)(input, indent)
    column = _options.linewidth if input.is_sparse else len(text) - text.rfind("\n") + 1
    for suffix in _generate_suffixes(input):
        needs_line_break = column + len(suffix) + 2 > _options.linewidth
        text += (",\n" + " " * indent if needs_line_break else ", ") + suffix
        column = (indent if needs_line_break else column + 2) + len(suffix)
    return text + ")"


@register_tensor_attribute("__format__")
def format_tensor(input: Tensor, format_spec: str) -> str:
    return (
        format(input.item(), format_spec)
        if input.ndim == 0 and type(input) is Tensor and not input.is_meta
        else object.__format__(input, format_spec)
    )
