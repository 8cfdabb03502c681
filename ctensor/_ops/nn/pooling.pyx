"""Launch the pooling kernels, and record their gradients."""

cimport cython
from libc.stdint cimport INT32_MAX

from ctensor._backend cimport READ, WRITE, Kernel, OperandInfo, get_kernel
from ctensor._core cimport Tensor, allocate_contiguous
from ctensor._dtype cimport FLOAT64, INT32, INT64, DType, check_arithmetic_dtype, get_dtype
from ctensor._kernels.pooling cimport (
    ADAPTIVE, AXIS_COUNT, INDICES, POOLING_OPERAND_COUNT, SAMPLES, SOURCE, TARGET, PoolingAxis, PoolingParams,
    get_input_plane_size,
)
from ctensor._ops.nn.spatial_parameters cimport read_spatial_parameter
from ctensor._ops.tensor.memory_format cimport allocate_dense, make_dense_no_grad, suggests_channels_last
from ctensor._runtime.autograd_graph cimport Derivative, create_grad_node, set_history, should_record_grad
from ctensor._runtime.copy cimport clone_no_grad, make_contiguous_no_grad
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._shape cimport Geometry, Index, as_list, as_tuple, count_elements, have_same_sizes
from ctensor._typing cimport Integer

cdef Index MAX_INT32_PLANE_SIZE = INT32_MAX - 64  # the lanes of a vector may count past the end

cdef Kernel MAX = get_kernel("pooling.max"), MAX_BACKWARD = get_kernel("pooling.max_backward")
cdef Kernel AVERAGE = get_kernel("pooling.average"), AVERAGE_BACKWARD = get_kernel("pooling.average_backward")


@cython.final
@cython.freelist(16)
cdef class Windows:
    """The windows of one call, with the shapes of its input and its output."""

    cdef PoolingParams params
    cdef int ndim, spatial_ndim
    cdef Index sizes[2][2 + <int>AXIS_COUNT]  # of the input and of the output
    cdef readonly bint is_channels_last
    cdef Tensor samples  # of fractional pooling

    cdef inline PoolingAxis* get_axis(self, int dim) noexcept:
        return &self.params.axes[AXIS_COUNT - self.spatial_ndim + dim]

    cdef Tensor allocate(self, bint is_output, DType dtype, Tensor like):
        cdef Geometry geometry
        cdef int d
        geometry.ndim = self.ndim
        for d in range(self.ndim):
            geometry.sizes[d] = self.sizes[is_output][d]
        return allocate_dense(like, &geometry, dtype, self.is_channels_last)

    cdef Tensor make_operand(self, bint is_output, Tensor tensor):
        """Return `tensor`, or a copy, in the layout of the kernels. A hook may have replaced a saved tensor."""
        cdef const Index* sizes = &self.sizes[is_output][0]
        if tensor.ndim != self.ndim or not have_same_sizes(self.ndim, tensor.sizes, sizes):
            raise RuntimeError(f"an operand must have shape {as_list(self.ndim, sizes)}, but got {list(tensor.shape)}")
        return make_dense_no_grad(tensor, tensor.dtype, self.is_channels_last)


cdef Windows create_windows(Tensor input, int spatial_ndim, bint allows_channels_last):
    cdef Windows windows = Windows.__new__(Windows)
    cdef int d, leading_ndim = input.ndim - spatial_ndim
    if leading_ndim != 1 and leading_ndim != 2:
        raise RuntimeError(
            f"input must have {spatial_ndim + 1} or {spatial_ndim + 2} dimensions, but got shape {list(input.shape)}"
        )
    windows.ndim, windows.spatial_ndim = input.ndim, spatial_ndim
    if allows_channels_last and leading_ndim == 2:
        windows.is_channels_last = suggests_channels_last(input) or (
            input.ndim == 3 and not input.contiguous and input.numel > 0
            and 0 < input.strides[1] < input.strides[2] <= input.strides[0])
    windows.params.inner_count = input.sizes[1] if windows.is_channels_last else 1
    windows.params.outer_count = count_elements(leading_ndim - windows.is_channels_last, input.sizes)
    for d in range(input.ndim):
        windows.sizes[0][d] = windows.sizes[1][d] = input.sizes[d]
    for d in range(AXIS_COUNT):
        windows.params.axes[d] = PoolingAxis(1, 1, 1, 1, 0, 1)
    for d in range(spatial_ndim):
        windows.get_axis(d).input_size = input.sizes[leading_ndim + d]
        if input.sizes[leading_ndim + d] == 0:
            raise RuntimeError(f"input must have non-empty spatial dimensions, but got shape {list(input.shape)}")
    return windows


cdef inline bint is_whole_axis(const PoolingAxis* axis) noexcept:
    return axis.kernel_size == axis.input_size and axis.output_size == 1 and axis.padding == 0 and axis.dilation == 1


cdef Windows finish_windows(Windows windows):
    """Record the output's shape, then merge the last axis into the one before it while one window covers it."""
    cdef PoolingAxis* axes = windows.params.axes
    cdef Index size
    cdef int d
    for d in range(windows.spatial_ndim):
        windows.sizes[1][windows.ndim - windows.spatial_ndim + d] = windows.get_axis(d).output_size
    count_elements(windows.ndim, windows.sizes[1])
    for _ in range(windows.spatial_ndim - 1 if windows.samples is None else 0):
        size = axes[2].input_size
        if not is_whole_axis(&axes[2]) or (size > 1 and (axes[1].kernel_size == ADAPTIVE or axes[1].dilation > 1)):
            break
        if max(axes[1].kernel_size, axes[1].stride) > (<Index>1 << 60) // size:
            break
        axes[2] = PoolingAxis(axes[1].input_size * size, axes[1].output_size, axes[1].kernel_size * size,
                              axes[1].stride * size, axes[1].padding * size, axes[1].dilation)
        axes[1], axes[0] = axes[0], PoolingAxis(1, 1, 1, 1, 0, 1)
    return windows


def describe_sliding_windows(input: Tensor, int spatial_ndim, kernel_size: object, stride: object, padding: object,
                             dilation: object, bint ceil_mode) -> Windows:
    """Return the windows of `max_pool` and `avg_pool`. A `stride` that is None or empty means `kernel_size`."""
    cdef Windows windows = create_windows(input, spatial_ndim, True)
    cdef Index[AXIS_COUNT] kernel_sizes, strides, paddings, dilations
    cdef Index size, max_start, output_size
    cdef int d
    if input.sizes[input.ndim - spatial_ndim - 1] == 0:
        raise RuntimeError(f"input must have at least one channel, but got shape {list(input.shape)}")
    if stride is None or (isinstance(stride, (tuple, list)) and not stride):
        stride = kernel_size
    read_spatial_parameter(kernel_size, "kernel_size", spatial_ndim, 1, kernel_sizes)
    read_spatial_parameter(stride, "stride", spatial_ndim, 1, strides)
    read_spatial_parameter(padding, "padding", spatial_ndim, 0, paddings)
    read_spatial_parameter(dilation, "dilation", spatial_ndim, 1, dilations)
    for d in range(spatial_ndim):
        if paddings[d] > kernel_sizes[d] // 2:
            raise RuntimeError(f"padding must be at most half of kernel_size={kernel_size}, but got {padding}")
        size = windows.get_axis(d).input_size
        max_start = size + 2 * paddings[d] - (kernel_sizes[d] - 1) * dilations[d] - 1 + ceil_mode * (strides[d] - 1)
        if max_start < 0:
            raise RuntimeError(
                f"Output size is too small: input must fit a window of kernel_size={kernel_size} with "
                f"padding={padding} and dilation={dilation}, but got shape {list(input.shape)}"
            )
        output_size = max_start // strides[d] + 1
        if ceil_mode and (output_size - 1) * strides[d] >= size + paddings[d]:  # it would start in the padding
            output_size -= 1
        windows.get_axis(d)[0] = PoolingAxis(
            size, output_size, kernel_sizes[d], strides[d] if output_size > 1 else kernel_sizes[d], paddings[d],
            dilations[d] if kernel_sizes[d] > 1 else 1)
    return finish_windows(windows)


def describe_adaptive_windows(input: Tensor, int spatial_ndim, output_size: object) -> Windows:
    """Return the windows of adaptive pooling. None in `output_size` means the size of `input`."""
    cdef Windows windows = create_windows(input, spatial_ndim, True)
    cdef Index[AXIS_COUNT] output_sizes
    cdef Index size, kernel_size
    cdef int d
    if isinstance(output_size, (tuple, list)):
        if len(output_size) != spatial_ndim:
            raise RuntimeError(f"output_size must be an int or a sequence of {spatial_ndim}, but got {output_size}")
        output_size = [
            windows.get_axis(d).input_size if output_size[d] is None else output_size[d] for d in range(spatial_ndim)
        ]
    read_spatial_parameter(output_size, "output_size", spatial_ndim, 0, output_sizes)
    for d in range(spatial_ndim):
        size = windows.get_axis(d).input_size
        kernel_size = size // output_sizes[d] if output_sizes[d] and size % output_sizes[d] == 0 else ADAPTIVE
        windows.get_axis(d)[0] = PoolingAxis(size, output_sizes[d], kernel_size, max(kernel_size, 1), 0, 1)
    return finish_windows(windows)


def describe_fractional_windows(input: Tensor, int spatial_ndim, kernel_size: object, output_size: object,
                                Tensor samples) -> Windows:
    """Return the windows of fractional pooling. `samples`, which None draws, is [batch, channels, `spatial_ndim`]."""
    cdef Windows windows = create_windows(input, spatial_ndim, False)
    cdef Index[AXIS_COUNT] kernel_sizes, output_sizes
    cdef int d, channel_dim = input.ndim - spatial_ndim - 1
    cdef Index[3] sample_sizes = [input.sizes[0] if channel_dim else 1, input.sizes[channel_dim], spatial_ndim]
    cdef PoolingAxis* axis
    read_spatial_parameter(kernel_size, "kernel_size", spatial_ndim, 1, kernel_sizes)
    read_spatial_parameter(output_size, "output_size", spatial_ndim, 0, output_sizes)
    for d in range(spatial_ndim):
        axis = windows.get_axis(d)
        axis.kernel_size, axis.output_size = kernel_sizes[d], output_sizes[d]
        if axis.kernel_size > axis.input_size - max(axis.output_size - 1, 0):
            raise RuntimeError(
                "output_size + kernel_size - 1 must be at most the size of input, "
                f"{list(input.shape[-spatial_ndim:])}, but got kernel_size={as_tuple(spatial_ndim, kernel_sizes)} and "
                f"output_size={as_tuple(spatial_ndim, output_sizes)}"
            )
    if samples is None:
        windows.samples = allocate_contiguous(input, input.dtype, 3, sample_sizes).uniform_()
    elif (samples.dtype is input.dtype and samples.ndim == 3 and samples.sizes[0] >= sample_sizes[0]
          and have_same_sizes(2, samples.sizes + 1, &sample_sizes[1])):
        windows.samples = clone_no_grad(samples, samples.dtype)  # the backward pass reads them too
    else:
        raise RuntimeError(
            f"_random_samples must have dtype {input.dtype} and shape {as_list(3, sample_sizes)}, but got "
            f"{samples.dtype} and {list(samples.shape)}"
        )
    windows.params.sample_count = windows.spatial_ndim
    return finish_windows(windows)


cdef Tensor run_kernel(Kernel kernel, Windows windows, Tensor source, Tensor indices=None):
    cdef OperandInfo operands[<int>POOLING_OPERAND_COUNT]
    cdef bint is_forward = kernel is MAX or kernel is AVERAGE
    if not source.dtype.is_floating_point:
        raise NotImplementedError(f"input must have a floating-point dtype, but got {source.dtype}")
    check_arithmetic_dtype(source.dtype.id)
    cdef Tensor target = windows.allocate(is_forward, source.dtype, source)
    if target.numel == 0 or source.numel == 0:
        return target.zero_()
    source = windows.make_operand(not is_forward, source)
    cdef Tensor samples = None if windows.samples is None else make_contiguous_no_grad(windows.samples, source.dtype)
    set_operand(&operands[<int>TARGET], target, WRITE)
    set_operand(&operands[<int>SOURCE], source, READ)
    set_operand(&operands[<int>INDICES], indices, WRITE if is_forward else READ)
    set_operand(&operands[<int>SAMPLES], samples, READ)
    launch(kernel, source.storage.backend, operands, POOLING_OPERAND_COUNT, &windows.params)
    return target


def _max_pool_backward(grad: Tensor, indices: Tensor, windows: Windows) -> Tensor:
    if indices.dtype.id != INT64 and (indices.dtype.id != INT32 or grad.dtype.id == FLOAT64):
        indices = indices.long()
    cdef Tensor result = run_kernel(MAX_BACKWARD, windows, grad, windows.make_operand(True, indices))
    if not should_record_grad(grad):
        return result
    return set_history(create_grad_node(MAX_POOL_BACKWARD, (grad, indices, windows)), result)


def _max_pool_double_backward(grad: Tensor, indices: Tensor, windows: Windows) -> Tensor:
    cdef int first_dim = windows.ndim - windows.spatial_ndim
    values = grad.flatten(first_dim).gather(-1, indices.flatten(first_dim).long().clamp_min(0))
    return values.reshape(indices.shape).where(indices >= 0, 0)


def _average_pool_backward(grad: Tensor, windows: Windows) -> Tensor:
    cdef Tensor result = run_kernel(AVERAGE_BACKWARD, windows, grad)
    if not should_record_grad(grad):
        return result
    return set_history(create_grad_node(AVERAGE_POOL_BACKWARD, (grad, windows)), result)


def _average_windows(grad: Tensor, windows: Windows) -> Tensor:
    cdef Tensor result = run_kernel(AVERAGE, windows, grad)
    if not should_record_grad(grad):
        return result
    return set_history(create_grad_node(AVERAGE_POOL, (grad, windows)), result)


cdef Derivative MAX_POOL = Derivative("max_pool", "input indices windows", input=_max_pool_backward)
cdef Derivative MAX_POOL_BACKWARD = Derivative(
    "max_pool_backward", "input indices windows", input=_max_pool_double_backward
)
cdef Derivative AVERAGE_POOL = Derivative("avg_pool", "input windows", input=_average_pool_backward)
cdef Derivative AVERAGE_POOL_BACKWARD = Derivative(
    "avg_pool_backward", "input windows", input=_average_windows
)


def pool_maxima(input: Tensor, windows: Windows, bint return_indices) -> tuple[Tensor, Tensor | None]:
    """Return the maximum of each window, and its index if `return_indices`."""
    cdef bint records_grad = should_record_grad(input)
    cdef bint is_float64 = input.dtype.id == FLOAT64
    cdef Tensor indices = None
    # A kernel's indices have the size of its compute dtype.
    if (get_input_plane_size(&windows.params) > MAX_INT32_PLANE_SIZE and input.dtype.is_floating_point
            and not is_float64 and (return_indices or records_grad or windows.samples is not None)):
        values, indices = pool_maxima(input.double(), windows, return_indices)
        return values.to(input.dtype), indices
    if return_indices or records_grad:
        indices = windows.allocate(True, get_dtype(INT64 if return_indices or is_float64 else INT32), input)
    cdef Tensor result = run_kernel(MAX, windows, input, indices)
    if records_grad:
        set_history(create_grad_node(MAX_POOL, (input, indices, windows)), result)
    return result, indices if return_indices else None


def pool_averages(input: Tensor, windows: Windows, bint count_include_pad, divisor: Integer) -> Tensor:
    """Return the sum of each window over `divisor` or, if that is 0, over its element count."""
    windows.params.count_include_pad, windows.params.divisor = count_include_pad, divisor
    return _average_windows(input, windows)
