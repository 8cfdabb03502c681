"""The shuffles of pixels and channels. Each is one strided copy, and its derivative is the inverse shuffle."""

from cpython.number cimport PyNumber_Index

from ctensor._core cimport Tensor, get_geometry, new_tensor
from ctensor._ops.tensor.memory_format cimport allocate_dense, suggests_channels_last
from ctensor._runtime.autograd_graph cimport Derivative, create_grad_node, set_history, should_record_grad
from ctensor._runtime.copy cimport copy_elements
from ctensor._shape cimport Geometry, Index, append_dim, multiply_with_overflow


cdef int split_dim(Geometry* geometry, int dim, Index inner_size) except -1:
    """Split `dim` into an outer part, which stays there, and an inner part, which becomes the last dimension."""
    append_dim(geometry, inner_size, geometry.strides[dim])
    geometry.sizes[dim] //= inner_size
    geometry.strides[dim] *= inner_size
    return 0


cdef Tensor split_pixel_blocks(Tensor tensor, Index factor, bint has_blocks_in_channels):
    """View `tensor` with shape [..., C, H, W, factor, factor]."""
    cdef Geometry geometry
    cdef int ndim = tensor.ndim
    get_geometry(tensor, &geometry)
    if has_blocks_in_channels:
        split_dim(&geometry, ndim - 3, factor * factor)
        split_dim(&geometry, ndim, factor)
    else:
        split_dim(&geometry, ndim - 2, factor)
        split_dim(&geometry, ndim - 1, factor)
    return new_tensor(tensor.storage, tensor.dtype, &geometry)


def shuffle_pixels(input: Tensor, factor: object, is_inverse: bool) -> Tensor:
    """Move blocks of `factor` by `factor` pixels out of the channels, or into them if `is_inverse`."""
    cdef Index side = PyNumber_Index(factor), area
    cdef Geometry geometry
    name = "downscale_factor" if is_inverse else "upscale_factor"
    if input.ndim < 3:
        raise RuntimeError(f"input must have at least 3 dimensions, but got shape {list(input.shape)}")
    if not 0 < side < 1 << 31:
        raise RuntimeError(f"{name} must be positive and below 2**31, but got {side}")
    get_geometry(input, &geometry)
    cdef Index* sizes = geometry.sizes + input.ndim - 3
    cdef bint has_overflow
    area = side * side
    if is_inverse:
        if sizes[1] % side or sizes[2] % side:
            raise RuntimeError(f"the height and the width must be divisible by {name}={side}, but got input shape "
                               f"{list(input.shape)}")
        sizes[1], sizes[2] = sizes[1] // side, sizes[2] // side
        has_overflow = multiply_with_overflow(sizes[0], area, &sizes[0])
    else:
        if sizes[0] % area:
            raise RuntimeError(f"the channel count must be divisible by the square of {name}={side}, but got input "
                               f"shape {list(input.shape)}")
        sizes[0] //= area
        has_overflow = (multiply_with_overflow(sizes[1], side, &sizes[1])
                        or multiply_with_overflow(sizes[2], side, &sizes[2]))
    if has_overflow:
        raise RuntimeError(f"{name} must give sizes below 2**63, but got {side} for input shape {list(input.shape)}")
    cdef bint is_channels_last = input.ndim == 4 and suggests_channels_last(input)
    cdef Tensor result = allocate_dense(input, &geometry, input.dtype, is_channels_last)
    copy_elements(split_pixel_blocks(result, side, is_inverse), split_pixel_blocks(input, side, not is_inverse))
    if not should_record_grad(input):
        return result
    return set_history(create_grad_node(PIXEL_SHUFFLE, (input, side, is_inverse)), result)


def shuffle_channels(input: Tensor, groups: object) -> Tensor:
    """Transpose dimension 1, viewed as a matrix with `groups` rows."""
    cdef Index group_count = PyNumber_Index(groups)
    cdef Geometry source, target
    if input.ndim < 3:
        raise RuntimeError(f"input must have at least 3 dimensions, but got shape {list(input.shape)}")
    if group_count <= 0 or input.sizes[1] % group_count:
        raise RuntimeError(f"groups must be positive and divide the {input.sizes[1]} channels, but got {group_count}")
    cdef Index group_size = max(input.sizes[1] // group_count, 1)
    get_geometry(input, &target)
    cdef Tensor result = allocate_dense(input, &target, input.dtype, suggests_channels_last(input))
    get_geometry(input, &source)
    append_dim(&source, group_count, group_size * source.strides[1])
    source.sizes[1] //= group_count
    split_dim(&target, 1, group_count)
    copy_elements(new_tensor(result.storage, input.dtype, &target), new_tensor(input.storage, input.dtype, &source))
    if not should_record_grad(input):
        return result
    return set_history(create_grad_node(CHANNEL_SHUFFLE, (input, group_size)), result)


def pixel_shuffle_backward(grad: Tensor, factor: int, is_inverse: bool) -> Tensor:
    return shuffle_pixels(grad, factor, not is_inverse)


def channel_shuffle_backward(grad: Tensor, group_size: int) -> Tensor:
    return shuffle_channels(grad, group_size)


cdef Derivative PIXEL_SHUFFLE = Derivative("pixel_shuffle", "input factor is_inverse", input=pixel_shuffle_backward)
cdef Derivative CHANNEL_SHUFFLE = Derivative("channel_shuffle", "input group_size", input=channel_shuffle_backward)
