"""Samplers with one parameter for each element, and their reparameterization gradients. Loaded on first use."""

from cpython.object cimport PyObject

from ctensor._backend cimport READ, READ_WRITE, WRITE, Kernel, OperandInfo, RandomEngine, get_kernel
from ctensor._core cimport Tensor
from ctensor._dtype cimport FLOAT64, INT64, DType, check_arithmetic_dtype, get_dtype
from ctensor._kernels.categorical cimport CategoricalParams
from ctensor._kernels.sampling cimport SamplingParams
from ctensor._ops.random.primitives cimport get_engine
from ctensor._runtime.copy cimport clone_no_grad, make_contiguous_no_grad
from ctensor._runtime.generator cimport Generator
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._runtime.tensor_iterator cimport check_same_device

from ctensor._layout import contiguous_format
from ctensor._ops.shape.split_stack import broadcast_tensors
from ctensor._ops.validation import check_condition
from ctensor._runtime.autograd_graph import Derivative
from ctensor._runtime.registry import op
from ctensor._spec.pointwise_spec import zero_backward
from ctensor._type_info import finfo

cdef Kernel GAMMA = get_kernel("sampling.gamma"), POISSON = get_kernel("sampling.poisson")
cdef Kernel BINOMIAL = get_kernel("sampling.binomial"), CATEGORICAL = get_kernel("categorical.sample")


def _dirichlet_backward(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    """Differentiate each component as a beta sample, while the other components keep their proportions."""
    derivative = result._beta_sample_derivative(input, input.sum(-1, keepdim=True))
    return derivative * (grad - (grad * result).sum(-1, keepdim=True))


GAMMA_DERIVATIVE = Derivative(
    "standard_gamma", "input", input=lambda grad, input, result: grad * input._gamma_sample_derivative(result)
)
DIRICHLET_DERIVATIVE = Derivative("sample_dirichlet", "input", input=_dirichlet_backward)
POISSON_DERIVATIVE = Derivative("poisson", "input", input=zero_backward)
BINOMIAL_DERIVATIVE = Derivative("binomial", "count prob", count=zero_backward, prob=zero_backward)


cdef DType get_compute_dtype(str name, Tensor parameter):
    if not parameter.dtype.is_floating_point:
        raise NotImplementedError(f"{name} must have a floating-point dtype, but got {parameter.dtype}")
    check_arithmetic_dtype(parameter.dtype.id)
    return get_dtype(parameter.dtype.compute_id)


cdef Tensor draw_samples(Kernel kernel, DType dtype, Generator generator, Tensor parameter, Tensor probabilities=None):
    """Return contiguous samples of `dtype`. `probabilities` has the shape and the device of `parameter`."""
    cdef Tensor values = clone_no_grad(parameter, dtype, contiguous_format)
    cdef RandomEngine engine = get_engine(values, generator)
    cdef SamplingParams params = SamplingParams(<PyObject*>engine, values.numel)
    cdef OperandInfo operands[2]
    if probabilities is not None:
        probabilities = make_contiguous_no_grad(probabilities, dtype)
    set_operand(&operands[0], values, READ_WRITE)
    set_operand(&operands[1], probabilities, READ)
    if values.numel:
        launch(kernel, values.storage.backend, operands, 2, &params)
    return values


@op(method=False)
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Sample from Poisson distributions with the rates `input`. The result has the dtype of `input`."""
    cdef DType dtype = get_compute_dtype("input", input)
    check_condition(input >= 0, "poisson", "input must contain non-negative Poisson rates", lambda: input.min().item())
    return POISSON_DERIVATIVE.record(draw_samples(POISSON, dtype, generator, input).to(input.dtype), input)


@op(method=False)
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """Sample the number of successes in `count` trials that each succeed with probability `prob`."""
    if not (count.dtype.is_floating_point and prob.dtype.is_floating_point):
        raise ValueError(f"count and prob must have a floating-point dtype, but got {count.dtype} and {prob.dtype}")
    if prob.dtype is not count.dtype:
        raise RuntimeError(f"prob must have the dtype of count, {count.dtype}, but got {prob.dtype}")
    check_same_device(count, prob)
    if count.shape != prob.shape:
        count, prob = broadcast_tensors(count, prob)
    samples = draw_samples(BINOMIAL, get_compute_dtype("count", count), generator, count, prob)
    return BINOMIAL_DERIVATIVE.record(samples.to(count.dtype), count, prob)


@op("_standard_gamma", method=False)
def sample_standard_gamma(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Sample from gamma distributions with the concentrations `input` and rate 1. No sample is 0 or subnormal."""
    samples = draw_samples(GAMMA, get_compute_dtype("input", input), generator, input).to(input.dtype)
    return GAMMA_DERIVATIVE.record(samples.clamp_min_(finfo(input.dtype).tiny), input)


@op("_sample_dirichlet", method=False)
def sample_dirichlet(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Sample from Dirichlet distributions with the concentrations in the last dimension. No component is 0 or 1."""
    get_compute_dtype("input", input)
    cdef DType float64 = get_dtype(FLOAT64)  # small concentrations give gamma samples that underflow in float32
    weights = draw_samples(GAMMA, float64, generator, input).clamp_min_(finfo(float64).tiny)
    samples, limits = weights.div_(weights.sum(-1, keepdim=True)).to(input.dtype), finfo(input.dtype)
    return DIRICHLET_DERIVATIVE.record(samples.clamp_(limits.tiny, 1 - limits.eps / 2), input)


@op(method=False)
def _standard_gamma_grad(input: Tensor, output: Tensor) -> Tensor:
    """Return the derivative of the gamma samples `output` with respect to their concentrations `input`."""
    return input._gamma_sample_derivative(output)


@op(method=False)
def _dirichlet_grad(x: Tensor, alpha: Tensor, total: Tensor) -> Tensor:
    """Return the derivative of the Beta(alpha, total - alpha) samples `x` with respect to `alpha`, over `1 - x`."""
    return x._beta_sample_derivative(alpha, total)


@op(function=False)
def _sample_category(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Return a column with one index for each row of a GPU's matrix of weights, which has at most 2**20 columns."""
    cdef Tensor weights = make_contiguous_no_grad(input, input.dtype)
    cdef CategoricalParams params = CategoricalParams(weights.sizes[0], weights.sizes[1])
    cdef Tensor uniforms = weights.new_empty(params.row_count, 2, dtype=get_dtype(FLOAT64))
    cdef Tensor samples = weights.new_empty(params.row_count, 1, dtype=get_dtype(INT64))
    cdef OperandInfo operands[3]
    uniforms.uniform_(generator=generator)
    set_operand(&operands[0], samples, WRITE)
    set_operand(&operands[1], weights, READ)
    set_operand(&operands[2], uniforms, READ)
    if params.row_count:
        launch(CATEGORICAL, weights.storage.backend, operands, 3, &params)
    return samples
