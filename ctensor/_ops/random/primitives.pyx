"""Random fills and factories that call a generator's engine. `distributions.py` composes the others from these."""

cimport cython
from cpython.object cimport PyObject
from libc.math cimport M_PI, log1p
from libc.stdint cimport uint64_t

from ctensor cimport _backend
from ctensor._backend cimport WRITE, Kernel, OperandInfo, RandomEngine, get_kernel
from ctensor._core cimport Tensor, allocate_like, get_geometry, make_alias
from ctensor._dtype cimport FLOAT32, FLOAT64, FLOATING, INT64, INTEGRAL, DType, check_arithmetic_dtype, get_dtype
from ctensor._kernels.random cimport RandomParams
from ctensor._ops.creation.factory_options cimport FactoryOptions, parse_factory_options
from ctensor._runtime.autograd_graph cimport Node, check_inplace, create_overwrite_node, finish_inplace, needs_grad
from ctensor._runtime.copy cimport allocate_as, clone_if_overlapping, clone_no_grad, copy_elements
from ctensor._runtime.generator cimport Generator
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._runtime.memory_overlap cimport check_no_internal_overlap, check_writable
from ctensor._runtime.pointwise cimport PointwiseOp, get_pointwise_op, run_pointwise
from ctensor._runtime.tensor_iterator cimport is_cpu_tensor, is_meta_tensor
from ctensor._runtime.type_promotion cimport have_same_shape
from ctensor._shape cimport Geometry, Index, as_list, is_dense, set_strides_like
from ctensor._typing cimport Integer, Number, Operand, Shape

import functools
import math
import threading
from operator import index
from typing import Any

from ctensor._layout import contiguous_format
from ctensor._ops.chunking import CHUNK_SIZE, split_into_chunks
from ctensor._ops.reduction.primitives import read_value_range
from ctensor._runtime.registry import op
from ctensor._spec.dtypes import BY_NAME
from ctensor.cuda import random as cuda_random

cdef Kernel UNIFORM = get_kernel("random.uniform"), NORMAL = get_kernel("random.normal")
cdef Kernel INTEGERS = get_kernel("random.integers"), PERMUTATION = get_kernel("random.permutation")
cdef PointwiseOp ADD = get_pointwise_op("_add"), MUL = get_pointwise_op("mul"), SUB_MUL = get_pointwise_op("_sub_mul")
cdef PointwiseOp EQUAL = get_pointwise_op("eq"), LESS = get_pointwise_op("lt"), WHERE = get_pointwise_op("_where")
cdef Index MAX_UNSPLIT_NUMEL = CHUNK_SIZE
cdef Generator cpu_generator = Generator()
cpu_generator.seed()
default_generator = cpu_generator
cdef dict thread_guards = {}
draw_guards = thread_guards  # by thread id: a function that runs before each draw of that thread, and may raise


cdef int launch_random(Kernel kernel, RandomEngine engine, Tensor out, Index offset, Index numel,
                       RandomParams* params) except -1:
    """Fill `numel` elements of the dense tensor `out`, from element `offset`."""
    cdef OperandInfo operand
    set_operand(&operand, out, WRITE)
    operand.byte_offset = (out.offset + offset) * out.dtype.itemsize
    params.engine, params.count = <PyObject*>engine, numel
    return launch(kernel, out.storage.backend, &operand, 1, params)


cdef RandomEngine get_engine(Tensor target, Generator generator):
    """Return the engine that fills `target`, or None on the meta device, which consumes no random numbers."""
    if is_meta_tensor(target):
        return None
    if thread_guards and (guard := thread_guards.get(threading.get_ident())):
        guard()
    backend = target.storage.backend
    if generator is None:
        if backend is _backend.cpu_backend:
            generator = cpu_generator
        else:
            generator = cuda_random.get_default_generator(backend.device.device_index)
    elif generator.backend is not backend:
        raise RuntimeError(f"generator must be on the tensor's device, {backend.device}, but got {generator.device}")
    return generator.engine


@op(method=False)
def manual_seed(seed: Any) -> Generator:
    """Seed the default generator of every device, and return the CPU generator."""
    generator = cpu_generator.manual_seed(int(seed))
    cuda_random.manual_seed_all(int(seed))
    return generator


@op(method=False)
def seed() -> int:
    """Seed the default generators from the system's entropy, and return the seed."""
    return manual_seed(cpu_generator.seed()).initial_seed()


@op(method=False)
def initial_seed() -> int:
    """Return the most recent seed of the default CPU generator."""
    return cpu_generator.initial_seed()


@op(method=False)
def get_rng_state() -> Tensor:
    """Return the state of the default CPU generator as a uint8 tensor."""
    return cpu_generator.get_state()


@op(method=False)
def set_rng_state(new_state: Tensor) -> None:
    """Restore the default CPU generator to `new_state`, a result of `get_rng_state`."""
    cpu_generator.set_state(new_state)


cdef list get_memory_order(Tensor tensor):
    """Return the dimensions in the order in which `empty_like(tensor)` stores them, outermost first."""
    cdef Geometry geometry
    cdef const Index* strides = tensor.strides
    get_geometry(tensor, &geometry)
    set_strides_like(&geometry, &strides, 1)
    return sorted(range(tensor.ndim), key=as_list(geometry.ndim, geometry.strides).__getitem__, reverse=True)


@cython.final
@cython.freelist(8)
cdef class RandomFill:
    """An in-place write of random values, in the memory order of `target`.

    `advance` sets `buffer` to a dense tensor of `dtype` for each chunk of `target`, and `chunk_operands` to the chunks
    of `operands`. The next step copies `buffer` to the target; the caller may replace it with another tensor first.
    """

    cdef Tensor buffer
    cdef Tensor target, chunk
    cdef DType dtype
    cdef tuple operands, chunk_operands
    cdef object chunks  # an iterator, or None if the whole target is one chunk
    cdef bint can_skip_buffer  # whether a dense target of `dtype` serves as its own buffer
    cdef RandomEngine engine
    cdef Node node
    cdef object owner_ref  # another thread may resize the target while this one waits for the engine

    @staticmethod
    cdef RandomFill create(Tensor target, DType dtype, Generator generator, tuple operands=()):
        cdef RandomFill self = RandomFill.__new__(RandomFill)
        check_arithmetic_dtype(target.dtype.id)
        self.engine = get_engine(target, generator)
        check_writable(target)
        check_no_internal_overlap(target)
        self.node = create_overwrite_node("random", target) if check_inplace(target, False) else None
        self.target, self.dtype, self.operands = target, dtype, operands
        return self

    cdef int select_first_chunk(self) except -1:
        cdef Geometry geometry
        cdef Tensor target = self.target
        get_geometry(target, &geometry)
        self.chunk, self.chunk_operands = target, self.operands
        if self.can_skip_buffer and target.dtype is self.dtype and (target.contiguous or is_dense(&geometry)):
            self.buffer = target
        elif target.numel <= MAX_UNSPLIT_NUMEL or not is_cpu_tensor(target):  # CUDA samples depend on the launch sizes
            self.buffer = allocate_as(target, self.dtype, None)
        else:
            order = get_memory_order(target)
            tensors = [target, *[clone_if_overlapping(target, operand) for operand in self.operands]]
            self.chunks = split_into_chunks(*[make_alias(tensor).permute(order) for tensor in tensors])
            self.select_next_chunk()
        return 0

    cdef int select_next_chunk(self) except -1:
        self.buffer = None  # frees the memory for the next buffer
        tensors = None if self.chunks is None else next(self.chunks, None)
        if tensors is not None:
            self.chunk, self.chunk_operands = tensors[0], tensors[1:]
            self.buffer = allocate_like(self.chunk, self.dtype)
        return 0

    cdef bint advance(self) except -1:
        """Store the current buffer and set up the next one. Finish the write and return False after the last."""
        if self.chunk is None:
            self.select_first_chunk()
        elif self.buffer is not None:
            if self.buffer is not self.chunk:
                copy_elements(self.chunk, self.buffer)
            self.owner_ref = None
            self.select_next_chunk()
            if self.buffer is None:
                finish_inplace(self.target, self.node)
        if self.buffer is self.target:
            self.owner_ref = self.buffer.storage.retain_memory()
        return self.buffer is not None

    cdef Tensor draw_uniform(self, double low=0, double high=1):
        """Fill `buffer` with uniform samples from [`low`, `high`), and return it."""
        cdef RandomParams params
        params.low, params.high = low, high
        launch_random(UNIFORM, self.engine, self.buffer, 0, self.buffer.numel, &params)
        return self.buffer


cdef RandomFill start_engine_fill(Tensor target, DType dtype, Generator generator):
    """Start a fill whose buffers the engine writes in one pass, so that the target itself may be the buffer."""
    cdef RandomFill fill = RandomFill.create(target, dtype, generator)
    fill.can_skip_buffer = True
    return fill


cdef int check_real_floating(Tensor input) except -1:
    if not input.dtype.is_floating_point:
        raise NotImplementedError(f"input must have a floating-point dtype, but got {input.dtype}")
    return 0


@op(function=False)
def uniform_(input: Tensor, low: float = 0, /, to: float = 1, *, generator: Generator | None = None,
             **bounds: float) -> Tensor:
    """Fill the tensor with uniform samples from [`low`, `to`). The keyword for `low` is `from`."""
    if "from" in bounds and not low:
        low = bounds.pop("from")
    if bounds:
        raise TypeError(f"got an unexpected or repeated argument '{[*bounds][0]}'")
    if input.dtype.is_complex:
        uniform_(input._as_real(), low, to, generator=generator)
        return input
    check_real_floating(input)
    cdef DType sample_dtype = get_dtype(input.dtype.compute_id)
    if not (input.dtype.lowest <= low <= to <= input.dtype.highest and to - low <= input.dtype.highest):
        raise RuntimeError(
            f"from and to must be an ordered range that {input.dtype} can represent, but got [{low}, {to})"
        )
    cdef RandomFill fill = start_engine_fill(input, sample_dtype, generator)
    while fill.advance():
        fill.draw_uniform(low, to)
        if sample_dtype is not input.dtype:  # rounding may produce the excluded bound `to`
            values = clone_no_grad(fill.buffer, input.dtype)
            fill.buffer = run_pointwise(WHERE, values, low, run_pointwise(EQUAL, None, values, to), values)
    return input


@op(function=False)
def normal_(input: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill the tensor with normal samples with the given `mean` and standard deviation `std`."""
    if not std >= 0:
        raise RuntimeError(f"std must not be negative, but got {std}")
    if input.dtype.is_complex:
        normal_(input._as_real(), mean, std / math.sqrt(2), generator=generator)
        return input
    check_real_floating(input)
    cdef DType sample_dtype = get_dtype(input.dtype.compute_id)
    cdef RandomFill fill = start_engine_fill(input, sample_dtype, generator)
    cdef Index numel, tail_count
    cdef RandomParams params
    params.mean, params.std, params.use_blocks = mean, std, input.contiguous and input.numel >= 16
    while fill.advance():
        numel = fill.buffer.numel
        tail_count = numel % 16 if params.use_blocks and sample_dtype is not input.dtype else 0
        launch_random(NORMAL, fill.engine, fill.buffer, 0, numel - tail_count, &params)
        if tail_count:  # for 16-bit floats, PyTorch skips the partial block and resamples the last 16 values
            launch_random(NORMAL, fill.engine, fill.buffer, numel - 16, 16, &params)
    return input


# The following fills transform float64 samples, consuming the generator in the same order as PyTorch.

cdef inline Tensor apply_in_place(PointwiseOp pointwise_op, Tensor values, object b=None, object c=None):
    return run_pointwise(pointwise_op, values, values, b, c)


cdef int check_probability(object p) except -1:
    if not 0 <= p <= 1:
        raise RuntimeError(f"p must be in [0, 1], but got {p}")
    return 0


cdef Tensor fill_bernoulli(Tensor input, object p, Generator generator):
    cdef Tensor probabilities = make_alias(p) if isinstance(p, Tensor) else None
    cdef RandomFill fill
    if probabilities is None:
        check_probability(p)
        fill = RandomFill.create(input, get_dtype(FLOAT64), generator)
    else:
        operands = (probabilities if have_same_shape(probabilities, input) else probabilities.expand_as(input),)
        if input.numel and is_cpu_tensor(probabilities):
            for bound in read_value_range(probabilities):
                check_probability(bound)
        elif input.numel and probabilities.is_cuda:
            ((probabilities >= 0) & (probabilities <= 1))._defer_check("bernoulli", "p must be in [0, 1]")
        dtype = get_dtype(FLOAT64 if probabilities.dtype.id == FLOAT64 else FLOAT32)
        fill = RandomFill.create(input, dtype, generator, operands)
    while fill.advance():
        fill.buffer = run_pointwise(LESS, None, fill.draw_uniform(), fill.chunk_operands[0] if fill.operands else p)
    return input


@op(function=False)
def bernoulli_(input: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill the tensor with samples that are 1 with probability `p` and 0 otherwise."""
    return fill_bernoulli(input, p, generator)


@op(out=True)
def bernoulli(input: Tensor, p: Number | None = None, *, generator: Generator | None = None) -> Tensor:
    """Sample 0 or 1 for each element, with the probability of 1 given by `input`, or by `p` if it is given."""
    # As in PyTorch, the sample stays in the graph, with a gradient of zero.
    result = input.clone(memory_format=contiguous_format) if needs_grad(input) else allocate_like(input, input.dtype)
    return fill_bernoulli(result, input if p is None else p, generator)


@op(function=False)
def exponential_(input: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill the tensor with samples from the exponential distribution with rate `lambd`."""
    if not lambd > 0:
        raise RuntimeError(f"lambd must be positive, but got {lambd}")
    check_real_floating(input)
    cdef RandomFill fill = RandomFill.create(input, get_dtype(FLOAT64), generator)
    while fill.advance():
        apply_in_place(MUL, fill.draw_uniform().neg_().log1p_(), -1 / lambd)
    return input


@op(function=False)
def cauchy_(input: Tensor, median: float = 0, sigma: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill the tensor with samples from the Cauchy distribution with location `median` and scale `sigma`."""
    if not sigma > 0:
        raise RuntimeError(f"sigma must be positive, but got {sigma}")
    check_real_floating(input)
    cdef RandomFill fill = RandomFill.create(input, get_dtype(FLOAT64), generator)
    while fill.advance():
        samples = apply_in_place(SUB_MUL, fill.draw_uniform(), 0.5, M_PI).tan_()
        apply_in_place(ADD, apply_in_place(MUL, samples, sigma), median)
    return input


@op(function=False)
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill the tensor with the number of trials up to the first success, for success probability `p`."""
    if not 0 < p < 1:
        raise RuntimeError(f"p must be in (0, 1), but got {p}")
    cdef RandomFill fill = RandomFill.create(input, get_dtype(FLOAT64), generator)
    while fill.advance():
        fill.draw_uniform().log_().div_(log1p(-p)).ceil_()
    return input


@op(function=False)
def log_normal_(input: Tensor, mean: float = 1, std: float = 2, *, generator: Generator | None = None) -> Tensor:
    """Fill the tensor with log-normal samples. `mean` and `std` describe the underlying normal distribution."""
    if not (std > 0 and input.dtype.is_floating_point):
        raise RuntimeError(f"std must be positive and input floating-point, but got {std} and {input.dtype}")
    cdef RandomFill fill = RandomFill.create(input, get_dtype(FLOAT64), generator)
    cdef RandomParams params
    params.mean, params.std, params.use_blocks = mean, std, False  # PyTorch draws these samples one at a time
    while fill.advance():
        launch_random(NORMAL, fill.engine, fill.buffer, 0, fill.buffer.numel, &params)
        fill.buffer.exp_()
    return input


cdef object round_to_precision(object value, int significand_bits):
    """Round the integer `value` to `significand_bits` significant bits, with ties to even."""
    shift = max(abs(value).bit_length() - significand_bits, 0)
    return (value + (1 << shift >> 1) - 1 + (value >> shift & 1)) >> shift << shift if shift else value


cdef object adjust_exclusive_end(object end, int significand_bits):
    """Lower the exclusive bound `end`, as PyTorch does, so that no sample rounds up to it."""
    last_value = round_to_precision(end - 1, significand_bits)
    if last_value < end:
        return end
    return last_value - (1 << abs(end - 1).bit_length() - significand_bits)


@functools.lru_cache
def _compute_integer_range(dtype: DType, low: object, to: object) -> tuple:
    """Return the `first`, `span` and `use_word_pairs` of RandomParams, for bounds that are ints or None."""
    spec = BY_NAME[dtype.name]
    if dtype.is_complex:
        raise NotImplementedError(f"input must have a real dtype, but got {dtype}")
    lowest, highest = spec.finite_range
    is_full_range = low is None and to is None
    low = 0 if low is None else low
    to = to if to is not None else (2 << spec.mantissa_bits if spec.kind == "f" else highest) + 1
    if low < max(lowest, -2**63) or to - 1 > min(highest, 2**64 - 1 if spec.kind == "u" else 2**63 - 1):
        raise RuntimeError(f"the range [{low}, {to}) is out of bounds for {dtype}")
    first_value, end_value = low, to
    if spec.kind == "f":
        significand_bits = spec.mantissa_bits + 1
        end_value = adjust_exclusive_end(to, significand_bits)
        if round_to_precision(low + 1, significand_bits) < low:
            first_value = round_to_precision(low + 1, significand_bits)
            first_value += 1 << abs(low + 1).bit_length() - significand_bits
    if first_value >= end_value:
        raise RuntimeError(f"from must be less than to in {dtype}, but got from={low} and to={to}")
    span = (end_value - first_value) % 2**64  # 0 means the full 64-bit range, where samples are used unchanged
    uses_word_pairs = spec.itemsize == 8 if is_full_range else end_value - first_value >= 2**28
    return first_value % 2**64 if span else 0, span, uses_word_pairs


cdef Tensor fill_random_integers(Tensor input, object low, object to, Generator generator):
    """Fill `input` with integers in [`low`, `to`). The default range is 0 to the dtype's largest exact integer."""
    cdef RandomParams params
    first, params.span, params.use_word_pairs = _compute_integer_range(
        input.dtype, None if low is None else index(low), None if to is None else index(to)
    )
    params.first = <uint64_t>first
    cdef bint is_wide_integer = input.dtype.category == INTEGRAL and input.dtype.itemsize == 8
    cdef RandomFill fill = start_engine_fill(input, input.dtype if is_wide_integer else get_dtype(INT64), generator)
    while fill.advance():
        launch_random(INTEGERS, fill.engine, fill.buffer, 0, fill.buffer.numel, &params)
    return input


@op(function=False)
def random_(input: Tensor, *bounds: Any, generator: Generator | None = None, **keyword_bounds: Any) -> Tensor:
    """Fill the tensor with uniform random integers in [`from`, `to`).

    The signature is `random_(from=0, to=None)`, and a single argument is `to`. Without `to`, the range extends
    through the largest integer up to which the dtype is exact.
    """
    if "from" in keyword_bounds and not bounds:
        all_bounds = [keyword_bounds.pop("from"), keyword_bounds.pop("to", None)]
    else:
        all_bounds = list(bounds)
    all_bounds += [keyword_bounds.pop("to")] if "to" in keyword_bounds else []
    if keyword_bounds or len(all_bounds) > 2:
        raise TypeError(f"the bounds must be (to) or (from, to), but got {(*all_bounds, *keyword_bounds)}")
    low, to = [None] * (2 - len(all_bounds)) + all_bounds
    return fill_random_integers(input, low, to, generator)


def _register_random_factories(name: str, fill: object, contents: str) -> object:
    """Register the factories `name` and `<name>_like`, and return the first."""

    def create_from_size(*size: Shape, generator: Generator | None = None, **options: Any) -> Tensor:
        cdef FactoryOptions factory_options = parse_factory_options(options, None, size)
        result = fill(factory_options.empty(factory_options.size, FLOATING), generator=generator)
        return factory_options.apply_requires_grad(result)

    def create_like(input: Tensor, *, generator: Generator | None = None, **options: Any) -> Tensor:
        cdef FactoryOptions factory_options = parse_factory_options(options, input)
        return factory_options.apply_requires_grad(fill(factory_options.empty_like(input), generator=generator))

    create_from_size.__doc__ = (
        f"Create a tensor of {contents}.\n\n"
        f"Example:\n    >>> ctensor.{name}(2, 3).shape\n    ctensor.Size([2, 3])\n"
    )
    create_like.__doc__ = f"Create {contents}, with the shape and, by default, the options of `input`."
    op(f"{name}_like", method=False, factory=True)(create_like)
    return op(name, method=False, factory=True, out=True)(create_from_size)


rand = _register_random_factories("rand", uniform_, "uniform samples from [0, 1)")
randn = _register_random_factories("randn", normal_, "standard normal samples")


cdef tuple parse_bounds(tuple bounds, object low, object high):
    all_bounds = [bound for bound in (low, *bounds, high) if bound is not None]
    if len(all_bounds) != 2 and (len(all_bounds) != 1 or low is not None):
        raise TypeError(
            f"the bounds must be (high) or (low, high), but got {'only low' if len(all_bounds) == 1 else all_bounds}"
        )
    return tuple(all_bounds) if len(all_bounds) == 2 else (0, all_bounds[0])


@op(method=False, factory=True, out=True)
def randint(*arguments: Any, low: Integer | None = None, high: Integer | None = None, size: Shape | None = None,
            generator: Generator | None = None, **options: Any) -> Tensor:
    """Create a tensor of uniform random integers in [`low`, `high`).

    The signature is `randint(low=0, high, size)`.

    Example:
        >>> rolls = ctensor.randint(1, 7, (100,))
        >>> bool(((rolls >= 1) & (rolls <= 6)).all())
        True
    """
    cdef FactoryOptions factory_options = parse_factory_options(options)
    if size is None:
        if not arguments or not isinstance(arguments[-1], (tuple, list)):
            raise TypeError(f"size must be given as a tuple after the bounds, but got the arguments {arguments}")
        arguments, size = arguments[:-1], arguments[-1]
    result = random_(factory_options.empty(size, INTEGRAL), *parse_bounds(arguments, low, high), generator=generator)
    return factory_options.apply_requires_grad(result)


@op(method=False, factory=True)
def randint_like(input: Tensor, *bounds: Any, low: Integer | None = None, high: Integer | None = None,
                 generator: Generator | None = None, **options: Any) -> Tensor:
    """Create random integers in [`low`, `high`), with the shape and, by default, the options of `input`."""
    cdef FactoryOptions factory_options = parse_factory_options(options, input)
    result = random_(factory_options.empty_like(input), *parse_bounds(bounds, low, high), generator=generator)
    return factory_options.apply_requires_grad(result)


@op(method=False, factory=True, out=True)
def randperm(n: Index, *, generator: Generator | None = None, **options: Any) -> Tensor:
    """Create a random permutation of the integers in [0, `n`)."""
    cdef FactoryOptions factory_options = parse_factory_options(options)
    cdef DType dtype = factory_options.resolve_dtype(INTEGRAL)
    spec = BY_NAME[dtype.name]
    if not 0 <= n <= (2 << spec.mantissa_bits if dtype.category >= FLOATING else spec.finite_range[1]) + 1:
        raise RuntimeError(f"n must be non-negative, and n - 1 exactly representable in {dtype}, but got {n}")
    factory_options.dtype = get_dtype(INT64)
    cdef Tensor permutation = factory_options.empty(n, INTEGRAL)
    cdef RandomParams params
    launch_random(PERMUTATION, get_engine(permutation, generator), permutation, 0, n, &params)
    factory_options.dtype = dtype
    result = permutation if permutation.dtype is dtype else factory_options.empty_like(permutation).copy_(permutation)
    return factory_options.apply_requires_grad(result)
