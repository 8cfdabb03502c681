"""`unfold` and `fold`, each of which is the gradient of the other."""

cimport cython

from ctensor._backend cimport READ, WRITE, Kernel, OperandInfo, get_kernel
from ctensor._core cimport Tensor, allocate_tensor
from ctensor._dtype cimport BOOL, FLOAT32, check_arithmetic_dtype, get_dtype
from ctensor._kernels.fold cimport FoldParams
from ctensor._ops.nn.spatial_parameters cimport read_spatial_parameter
from ctensor._runtime.autograd_graph cimport Derivative, create_grad_node, get_grad_mode, set_history
from ctensor._runtime.copy cimport make_contiguous_no_grad
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._shape cimport Geometry, Index, as_list, count_elements, have_same_sizes, set_contiguous_strides
from ctensor._typing cimport Shape

from ctensor._runtime.registry import functions

cdef Kernel UNFOLD = get_kernel("fold.unfold"), FOLD = get_kernel("fold.fold")


@cython.final
@cython.freelist(8)
cdef class Windows:
    """The sliding windows of a batch of images."""

    cdef FoldParams params
    cdef bint is_batched
    cdef Index batch_size, channel_count


cdef int get_result_geometry(Windows windows, bint is_fold, Geometry* geometry) except -1:
    cdef const FoldParams* params = &windows.params
    cdef Index[3] row_factors = [windows.channel_count, params.kernel_size[0], params.kernel_size[1]]
    cdef Index* sizes = geometry.sizes + windows.is_batched
    geometry.ndim, geometry.sizes[0] = windows.is_batched + (3 if is_fold else 2), windows.batch_size
    if is_fold:
        sizes[0], sizes[1], sizes[2] = windows.channel_count, params.image_size[0], params.image_size[1]
    else:
        sizes[0], sizes[1] = count_elements(3, row_factors), count_elements(2, &params.window_counts[0])
    set_contiguous_strides(geometry)
    return 0


cdef Tensor fold_or_unfold(Tensor input, Windows windows, bint is_fold):
    """Return the images for the columns `input` if `is_fold`, and otherwise the columns for the images."""
    cdef OperandInfo operands[2]
    cdef FoldParams params = windows.params
    cdef Geometry geometry
    get_result_geometry(windows, not is_fold, &geometry)
    if input.ndim != geometry.ndim or not have_same_sizes(input.ndim, input.sizes, geometry.sizes):
        raise RuntimeError(
            f"input must have shape {as_list(geometry.ndim, geometry.sizes)} for {as_list(2, params.window_counts)} "
            f"sliding blocks of kernel_size={as_list(2, params.kernel_size)}, but got {list(input.shape)}"
        )
    if input.dtype.is_complex:
        return functions["complex"](*[fold_or_unfold(part, windows, is_fold) for part in (input.real, input.imag)])
    if input.dtype.id == BOOL:
        return fold_or_unfold(input.to(get_dtype(FLOAT32)), windows, is_fold).bool()
    if not input.dtype.is_floating_point:
        raise NotImplementedError(f"input must have a floating-point, complex or bool dtype, but got {input.dtype}")
    check_arithmetic_dtype(input.dtype.id)
    get_result_geometry(windows, is_fold, &geometry)
    cdef Tensor source = make_contiguous_no_grad(input, input.dtype)
    cdef Tensor result = allocate_tensor(
        get_dtype(input.dtype.compute_id) if is_fold else input.dtype, &geometry, input.storage.backend
    )
    if result.numel:
        params.plane_count = windows.batch_size * windows.channel_count
        set_operand(&operands[not is_fold], result, WRITE)
        set_operand(&operands[is_fold], source, READ)
        launch(FOLD if is_fold else UNFOLD, result.storage.backend, operands, 2, &params)
    result = make_contiguous_no_grad(result, input.dtype)
    if not get_grad_mode():
        return result
    return set_history(create_grad_node(FOLD_DERIVATIVE if is_fold else UNFOLD_DERIVATIVE, (input, windows)), result)


cdef Derivative UNFOLD_DERIVATIVE = Derivative(
    "Im2ColBackward0", "input windows", input=lambda grad, windows: fold_or_unfold(grad, windows, True)
)
cdef Derivative FOLD_DERIVATIVE = Derivative(
    "Col2ImBackward0", "input windows", input=lambda grad, windows: fold_or_unfold(grad, windows, False)
)


cdef Windows create_windows(Tensor input, int unbatched_ndim):
    if not 0 <= input.ndim - unbatched_ndim <= 1 or 0 in input.shape[-unbatched_ndim:]:
        raise RuntimeError(
            f"input must have {unbatched_ndim} (unbatched) or {unbatched_ndim + 1} (batched) dimensions, of which only "
            f"the batch may be empty, but got shape {list(input.shape)}"
        )
    cdef Windows windows = Windows.__new__(Windows)
    windows.is_batched = input.ndim > unbatched_ndim
    windows.batch_size = input.sizes[0] if windows.is_batched else 1
    return windows


cdef int count_windows(FoldParams* params, kernel_size, dilation, padding, stride) except -1:
    """Read the parameters, and set `params.window_counts` from them and from `params.image_size`."""
    cdef Index d, max_start
    read_spatial_parameter(kernel_size, "kernel_size", 2, 1, params.kernel_size)
    read_spatial_parameter(dilation, "dilation", 2, 1, params.dilation)
    read_spatial_parameter(padding, "padding", 2, 0, params.padding)
    read_spatial_parameter(stride, "stride", 2, 1, params.stride)
    for d in range(2):
        max_start = params.image_size[d] + 2 * params.padding[d] - (params.kernel_size[d] - 1) * params.dilation[d] - 1
        if max_start < 0:
            raise RuntimeError(
                f"kernel_size={as_list(2, params.kernel_size)} with dilation={as_list(2, params.dilation)} must fit "
                f"in the image, but got size {as_list(2, params.image_size)} with padding={as_list(2, params.padding)}"
            )
        params.window_counts[d] = max_start // params.stride[d] + 1
    return 0


def unfold(input: Tensor, kernel_size: Shape, dilation: Shape = 1, padding: Shape = 0, stride: Shape = 1) -> Tensor:
    """Return the sliding windows of `input`, of shape [N, C, H, W] or [C, H, W], as the columns of a matrix.

    The result has the shape [N, C * kernel_height * kernel_width, window_count]. The parameters are those of `conv2d`.
    """
    cdef Windows windows = create_windows(input, 3)
    cdef const Index* sizes = input.sizes + windows.is_batched
    windows.channel_count, windows.params.image_size[0], windows.params.image_size[1] = sizes[0], sizes[1], sizes[2]
    count_windows(&windows.params, kernel_size, dilation, padding, stride)
    return fold_or_unfold(input, windows, False)


def fold(input: Tensor, output_size: Shape, kernel_size: Shape, dilation: Shape = 1, padding: Shape = 0,
         stride: Shape = 1) -> Tensor:
    """Sum the columns of `input` into images of height and width `output_size`. This is the transpose of `unfold`."""
    cdef Windows windows = create_windows(input, 2)
    read_spatial_parameter(output_size, "output_size", 2, 0, windows.params.image_size)
    count_windows(&windows.params, kernel_size, dilation, padding, stride)
    cdef Index row_count = input.sizes[windows.is_batched], tap_count = count_elements(2, windows.params.kernel_size)
    if row_count % tap_count:
        raise RuntimeError(
            f"input.shape[-2] must be divisible by the product of kernel_size="
            f"{as_list(2, windows.params.kernel_size)}, but got shape {list(input.shape)}"
        )
    windows.channel_count = row_count // tap_count
    return fold_or_unfold(input, windows, True)
