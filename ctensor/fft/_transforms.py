"""The discrete Fourier transforms."""

import operator
from typing import Any, NamedTuple

from ctensor._core import Tensor
from ctensor._ops.pointwise.composite import promote_to_floating
from ctensor._ops.shape.concatenate import cat
from ctensor._runtime.autograd_graph import Derivative
from ctensor._runtime.registry import register_namespace_op
from ctensor._shape import normalize_dim, parse_int_list
from ctensor._typing import Dims, Shape
from ctensor.fft._cpu_transform import transform_on_cpu
from ctensor.fft._kernel_transform import transform_with_kernel
from ctensor.fft._primitive import compute_signal_sizes

_INVERSE_NORM = {"backward": "forward", "forward": "backward", "ortho": "ortho"}
_INVERSE_ROUTINE = {"fft": "ifft", "ifft": "fft", "rfft": "irfft", "irfft": "rfft"}
_SIZES_DOC = "The signal is truncated or zero-padded to the sizes `s`."
_NORM_DOC = """`norm` selects the scaling:
"backward" (the default) divides the inverse transform by the signal size, "forward" divides the forward transform,
and "ortho" divides both by its square root."""


def _run_transform(input: Tensor, routine: str, sizes: list[int], dims: list[int], norm: str) -> Tensor:
    """Transform signals of `sizes` along `dims`, and record the gradient. A real signal is one-sided in `dims[-1]`."""
    transform = transform_on_cpu if input.is_cpu else transform_with_kernel
    if not input.requires_grad:
        return transform(input, routine, sizes, dims, norm)
    return _FFT.record(transform(input.detach(), routine, sizes, dims, norm), input, routine, sizes, dims, norm)


def _scale_mirrored_frequencies(spectrum: Tensor, n: int, dim: int, weight: float) -> Tensor:
    """Multiply by `weight` the frequencies of a one-sided spectrum that also represent their negatives."""
    weights = spectrum.new_ones(spectrum.shape[dim], *[1] * (spectrum.ndim - dim - 1), dtype=spectrum.dtype.to_real())
    weights[1 : (n + 1) // 2] = weight
    return spectrum * weights


def _fft_backward(
    grad: Tensor, input_shape: tuple[int, ...], routine: str, sizes: list[int], dims: list[int], norm: str
) -> Tensor:
    grad = _scale_mirrored_frequencies(grad, sizes[-1], dims[-1], 0.5) if routine == "rfft" else grad
    grad = _run_transform(grad, _INVERSE_ROUTINE[routine], sizes, dims, _INVERSE_NORM[norm])
    grad = _scale_mirrored_frequencies(grad, sizes[-1], dims[-1], 2) if routine == "irfft" else grad
    for dim in dims:
        if (padding := input_shape[dim] - grad.shape[dim]) < 0:
            grad = grad.narrow(dim, 0, input_shape[dim])
        elif padding:
            grad = cat([grad, grad.new_zeros(*grad.shape[:dim], padding, *grad.shape[dim + 1 :])], dim)
    return grad


_FFT = Derivative("fft", "input routine sizes dims norm", input=_fft_backward)


class _TransformSpec(NamedTuple):
    routine: str  # the transform of the last dimension: "fft", "ifft", "rfft" or "irfft"
    doc: str
    hermitian: bool = False  # whether to conjugate the input and the result, which reverses the direction


def _transform_dims(spec: _TransformSpec, input: Tensor, sizes: list[int], dims: list[int], norm: str | None) -> Tensor:
    """Transform along each of `dims`. A size of -1 selects the size of `input`."""
    routine, input, norm = spec.routine, promote_to_floating(input), "backward" if norm is None else norm
    if norm not in _INVERSE_NORM:
        raise RuntimeError(f"norm must be 'backward', 'forward' or 'ortho', but got {norm!r}")
    if not input.is_cpu and input.dtype.name == "float16" and routine == "irfft":  # the others would give complex32
        return _transform_dims(spec, input.float(), sizes, dims, norm).half()
    if input.itemsize < 4 or (routine == "rfft" and input.dtype.is_complex):
        allowed_dtypes = "float32 or float64" if routine == "rfft" else "float32, float64 or a complex dtype"
        raise RuntimeError(f"input must have {allowed_dtypes}, but got {input.dtype}")
    if not dims:
        if routine in ("rfft", "irfft"):
            raise RuntimeError("dim must contain at least one dimension, but got none")
        return input.to(input.dtype.to_complex(), copy=True)
    signal_sizes = compute_signal_sizes(input, sizes, dims, routine == "irfft")
    if spec.hermitian:
        input, norm = input.conj_physical(), _INVERSE_NORM[norm]
    result = _run_transform(input, routine, signal_sizes, dims, norm)
    return result.conj_physical() if spec.hermitian else result


def _parse_sizes_and_dims(input: Tensor, s: Shape | None, dim: Dims | None) -> tuple[list[int], list[int]]:
    sizes = None if s is None else list(parse_int_list(s))
    if dim is None:
        dims = list(range(input.ndim)) if sizes is None else list(range(input.ndim))[input.ndim - len(sizes) :]
    else:
        dims = [normalize_dim(d, input.ndim) for d in parse_int_list(dim)]
    if len(set(dims)) != len(dims) or (sizes is not None and len(sizes) != len(dims)):
        raise RuntimeError(f"dim must be distinct dimensions with one size each in s, but got dim={dims}, s={s}")
    return sizes or [-1] * len(dims), dims


def _define_transforms(name: str, spec: _TransformSpec) -> tuple[Any, ...]:
    def transform_1d(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        if n is not None and operator.index(n) < 1:
            raise RuntimeError(f"n must specify at least one point, but got {n}")
        return _transform_dims(spec, input, [-1 if n is None else n], [normalize_dim(dim, input.ndim)], norm)

    def transform_2d(input: Tensor, s: Shape | None = None, dim: Dims = (-2, -1), norm: str | None = None) -> Tensor:
        return _transform_dims(spec, input, *_parse_sizes_and_dims(input, s, dim), norm)

    def transform_nd(input: Tensor, s: Shape | None = None, dim: Dims | None = None, norm: str | None = None) -> Tensor:
        return _transform_dims(spec, input, *_parse_sizes_and_dims(input, s, dim), norm)

    transform_1d.__name__, transform_2d.__name__, transform_nd.__name__ = name, f"{name}2", f"{name}n"
    transform_1d.__doc__ = (
        f"{spec.doc}\n\nThe signal along `dim` is truncated or zero-padded to length `n`. {_NORM_DOC}"
    )
    transform_2d.__doc__ = f"Compute `{name}` over the two dimensions `dim`.\n\n{_SIZES_DOC} {_NORM_DOC}"
    transform_nd.__doc__ = f"Compute `{name}` over `dim`, or over all dimensions.\n\n{_SIZES_DOC} {_NORM_DOC}"
    register_1d = register_namespace_op("fft", autocast={"cpu": "float32"})
    register_nd = register_namespace_op("fft") if "hfft" in name else register_1d  # as in PyTorch
    return register_1d(transform_1d), register_nd(transform_2d), register_nd(transform_nd)


fft, fft2, fftn = _define_transforms("fft", _TransformSpec("fft", "Compute the discrete Fourier transform."))
ifft, ifft2, ifftn = _define_transforms("ifft", _TransformSpec("ifft", "Compute the inverse of `fft`."))
rfft, rfft2, rfftn = _define_transforms(
    "rfft", _TransformSpec("rfft", "Compute the one-sided Fourier transform of a real signal.")
)
irfft, irfft2, irfftn = _define_transforms("irfft", _TransformSpec("irfft", "Compute the inverse of `rfft`."))
hfft, hfft2, hfftn = _define_transforms(
    "hfft", _TransformSpec("irfft", "Compute the real Fourier transform of a one-sided Hermitian signal.", True)
)
ihfft, ihfft2, ihfftn = _define_transforms("ihfft", _TransformSpec("rfft", "Compute the inverse of `hfft`.", True))
