"""Launch grid sampling and its first derivatives. The 16-bit dtypes are converted to float32."""

from ctensor._backend cimport READ, READ_WRITE, WRITE, Kernel, OperandInfo, get_kernel
from ctensor._core cimport Tensor, allocate_like, get_geometry
from ctensor._dtype cimport FLOATING, DType, check_arithmetic_dtype, get_dtype
from ctensor._kernels.grid_sample cimport (
    GRID_BICUBIC, GRID_GRID, GRID_GRID_GRAD, GRID_INPUT, GRID_NEAREST, GRID_OPERAND_COUNT, GRID_OUTPUT, GRID_REFLECTION,
    MAX_PIXEL_COUNT, MIN_VECTOR_CHANNELS, GridSampleParams,
)
from ctensor._ops.tensor.memory_format cimport allocate_dense, make_dense_no_grad, suggests_channels_last
from ctensor._runtime.copy cimport make_contiguous_no_grad
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._runtime.tensor_iterator cimport check_same_device, is_cpu_tensor
from ctensor._shape cimport Geometry, as_list, have_same_sizes

cdef Kernel FORWARD = get_kernel("grid_sample.forward"), INPUT_GRAD = get_kernel("grid_sample.input_grad")
cdef Kernel GRID_GRAD = get_kernel("grid_sample.grid_grad")


cdef int prepare_call(Tensor input, Tensor grid, tuple options, GridSampleParams* params, Geometry* output) except -1:
    """Check the operands, describe the call and the output's sizes, and return whether to use channels last."""
    cdef int d, ndim = input.ndim - 2
    params.mode, params.padding_mode, params.align_corners = options
    if not (0 <= params.mode <= GRID_BICUBIC and 0 <= params.padding_mode <= GRID_REFLECTION):
        raise RuntimeError(f"interpolation_mode and padding_mode must be 0, 1 or 2, but got {options[:2]}")
    if not (2 <= ndim <= 3 and grid.ndim == input.ndim and grid.sizes[0] == input.sizes[0]
            and grid.sizes[ndim + 1] == ndim):
        raise RuntimeError("input and grid must have shapes [N, C, H, W] and [N, *, *, 2], or [N, C, D, H, W] and "
                           f"[N, *, *, *, 3], but got {list(input.shape)} and {list(grid.shape)}")
    if ndim == 3 and params.mode == GRID_BICUBIC:
        raise RuntimeError(f"input must be 4-D for bicubic interpolation, but got shape {list(input.shape)}")
    if input.dtype is not grid.dtype or input.dtype.category != FLOATING:
        raise RuntimeError(f"input and grid must have one floating-point dtype, but got {input.dtype} and {grid.dtype}")
    check_arithmetic_dtype(input.dtype.id)
    check_same_device(input, grid)
    get_geometry(input, output)
    params.ndim, params.batch_size, params.channel_count = ndim, input.sizes[0], input.sizes[1]
    params.point_count = params.pixel_count = 1
    for d in range(ndim):
        if not 0 < input.sizes[2 + d] <= MAX_PIXEL_COUNT // params.pixel_count:
            raise RuntimeError(f"input must have from 1 to {MAX_PIXEL_COUNT} pixels in each channel, but got shape "
                               f"{list(input.shape)}")
        params.sizes[ndim - 1 - d], output.sizes[2 + d] = input.sizes[2 + d], grid.sizes[1 + d]
        params.pixel_count *= input.sizes[2 + d]
        params.point_count *= grid.sizes[1 + d]
    cdef bint is_channels_last = suggests_channels_last(input)
    # The best format for the CPU kernels depends on the channel count. A copy is faster unless they read few pixels.
    if is_cpu_tensor(input) and params.point_count > params.pixel_count // (2 if params.mode == GRID_NEAREST else 8):
        is_channels_last = params.channel_count >= MIN_VECTOR_CHANNELS or (
            is_channels_last and params.mode == GRID_NEAREST)
    params.channel_stride = 1 if is_channels_last else params.pixel_count
    params.pixel_stride = params.channel_count if is_channels_last else 1
    return is_channels_last


cdef int launch_sampling(Kernel kernel, Tensor input, Tensor grid, Tensor output, Tensor grid_grad,
                         GridSampleParams* params) except -1:
    cdef OperandInfo operands[<int>GRID_OPERAND_COUNT]
    set_operand(&operands[<int>GRID_INPUT], input, READ_WRITE if kernel is INPUT_GRAD else READ)
    set_operand(&operands[<int>GRID_GRID], grid, READ)
    set_operand(&operands[<int>GRID_OUTPUT], output, WRITE if kernel is FORWARD else READ)
    set_operand(&operands[<int>GRID_GRID_GRAD], grid_grad, WRITE)
    return launch(kernel, input.storage.backend, operands, GRID_OPERAND_COUNT, params) if output.numel else 0


def sample_grid(input: Tensor, grid: Tensor, options: tuple) -> Tensor:
    """Sample without recording history. `options` is (interpolation mode, padding mode, align_corners)."""
    cdef GridSampleParams params
    cdef Geometry geometry
    cdef bint is_channels_last = prepare_call(input, grid, options, &params, &geometry)
    cdef DType dtype = get_dtype(input.dtype.compute_id)
    cdef Tensor output = allocate_dense(input, &geometry, dtype, False)
    launch_sampling(FORWARD, make_dense_no_grad(input, dtype, is_channels_last), make_contiguous_no_grad(grid, dtype),
                    output, None, &params)
    return make_contiguous_no_grad(output, input.dtype)


def compute_sampling_gradients(grad: Tensor, input: Tensor, grid: Tensor, options: tuple,
                               needs_input_grad: tuple) -> tuple:
    """Return the gradients of `input` and `grid`, or None for either, without recording history."""
    cdef GridSampleParams params
    cdef Geometry geometry
    cdef Tensor input_grad = None, grid_grad = None
    cdef bint is_channels_last = prepare_call(input, grid, options, &params, &geometry)
    cdef DType dtype = get_dtype(input.dtype.compute_id)
    if grad.ndim != geometry.ndim or not have_same_sizes(grad.ndim, grad.sizes, geometry.sizes):
        raise RuntimeError(f"the gradient must have shape {as_list(geometry.ndim, geometry.sizes)}, but got "
                           f"{list(grad.shape)}")
    grad, grid = make_contiguous_no_grad(grad, dtype), make_contiguous_no_grad(grid, dtype)
    if needs_input_grad[1]:
        grid_grad = allocate_like(grid, dtype)
        if params.mode == GRID_NEAREST or grad.numel == 0:
            grid_grad.zero_()
        else:
            launch_sampling(GRID_GRAD, make_dense_no_grad(input, dtype, is_channels_last), grid, grad, grid_grad,
                            &params)
        grid_grad = make_contiguous_no_grad(grid_grad, input.dtype)
    if needs_input_grad[0]:
        get_geometry(input, &geometry)
        input_grad = allocate_dense(input, &geometry, dtype, is_channels_last).zero_()
        launch_sampling(INPUT_GRAD, input_grad, grid, grad, None, &params)
        input_grad = make_dense_no_grad(input_grad, input.dtype, suggests_channels_last(input))
    return input_grad, grid_grad
