"""Launch the kernels of the Fourier transforms. Nothing here records a gradient."""

from ctensor._backend cimport READ, READ_WRITE, WRITE, Kernel, OperandInfo, get_kernel
from ctensor._core cimport Tensor
from ctensor._dtype cimport FLOATING
from ctensor._kernels.fft cimport FftParams
from ctensor._runtime.launch cimport launch, set_operand

import operator

cdef Kernel TRANSFORM = get_kernel("fft.transform"), CHECK_ENVELOPE = get_kernel("fft.check_envelope")

MAX_SIGNAL_NDIM = 3


def compute_signal_sizes(input: Tensor, sizes: list, dims: list, bint is_onesided) -> list:
    """Replace each size of -1 with that of the signal in `input`, which may be one-sided in the last of `dims`."""
    cdef list signal_sizes = []
    cdef Py_ssize_t k, size, input_size
    for k, dim in enumerate(dims):
        size, input_size = operator.index(sizes[k]), input.size(dim)
        if size == -1:
            size = 2 * (input_size - 1) if is_onesided and k == len(dims) - 1 else input_size
        if size < 1:
            raise RuntimeError(f"the signal must have at least one point, but got {size} in dimension {dim}")
        signal_sizes.append(size)
    return signal_sizes


def launch_transform(result: Tensor, source: Tensor, signal_ndim: int, is_inverse: bool) -> None:
    """Transform the last `signal_ndim` dimensions. The operands must be nonempty, and as `FftParams` describes them."""
    cdef OperandInfo operands[2]
    cdef FftParams params
    cdef Tensor signal = source if source.dtype.category == FLOATING else result
    cdef int d
    params.ndim, params.exponent_sign, params.batch_count = signal_ndim, 1 if is_inverse else -1, signal.numel
    for d in range(params.ndim):
        params.sizes[d] = signal.sizes[signal.ndim - params.ndim + d]
        params.batch_count //= params.sizes[d]
    set_operand(&operands[0], result, WRITE)
    set_operand(&operands[1], source, READ_WRITE if result.dtype.category == FLOATING else READ)
    launch(TRANSFORM, result.storage.backend, operands, 2, &params)


def check_window_envelope(is_too_small: Tensor) -> None:
    """Make a later call raise if the bool scalar `is_too_small`, on a device, is true."""
    cdef OperandInfo operand
    set_operand(&operand, is_too_small, READ)
    launch(CHECK_ENVELOPE, is_too_small.storage.backend, &operand, 1, NULL)
