# Written by tools/make_stubs.py. Do not edit.
import builtins
from collections.abc import Sequence
from math import e, inf, nan, pi
from typing import Any

from ctensor import (
    accelerator,
    amp,
    array_api,
    autograd,
    backends,
    compiler,
    cpu,
    cuda,
    distributed,
    distributions,
    fft,
    func,
    hub,
    include,
    library,
    linalg,
    masked,
    multiprocessing,
    nn,
    optim,
    overrides,
    profiler,
    random,
    return_types,
    serialization,
    sparse,
    special,
    storage,
    testing,
    types,
    utils,
    version,
)
from ctensor._core import Storage as UntypedStorage
from ctensor._core import Tensor
from ctensor._device import Device, get_default_device, set_default_device
from ctensor._device import Device as device
from ctensor._dtype import DType, can_cast, get_default_dtype, promote_types, set_default_dtype
from ctensor._dtype import DType as dtype
from ctensor._io.serialization import load, save
from ctensor._layout import (
    channels_last,
    channels_last_3d,
    contiguous_format,
    layout,
    memory_format,
    preserve_format,
    sparse_coo,
    strided,
)
from ctensor._ops.random.primitives import default_generator
from ctensor._ops.tensor.legacy_types import TensorType
from ctensor._ops.tensor.storage import TypedStorage
from ctensor._options import TensorOptions
from ctensor._runtime.autograd_graph import is_grad_enabled
from ctensor._runtime.generator import Generator
from ctensor._shape import Size
from ctensor._type_info import finfo, iinfo
from ctensor._typing import (
    DeviceLike,
    Dims,
    Index,
    Indices,
    Integer,
    Layout,
    MemoryFormat,
    Number,
    Operand,
    Shape,
    Tensors,
)
from ctensor.autograd.anomaly_mode import is_anomaly_check_nan_enabled, is_anomaly_enabled, set_anomaly_enabled
from ctensor.autograd.grad_mode import enable_grad, inference_mode, is_inference_mode_enabled, no_grad, set_grad_enabled
from ctensor.cpu import get_num_threads, set_num_threads
from ctensor.cuda import AcceleratorError, OutOfMemoryError
from ctensor.nn.functional._ctc import Lengths
from ctensor.nn.functional._pooling import Sizes

__all__ = [
    "AcceleratorError",
    "BFloat16Tensor",
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "ComplexDoubleTensor",
    "ComplexFloatTensor",
    "DoubleTensor",
    "Event",
    "Float8_e4m3fnTensor",
    "Float8_e5m2Tensor",
    "FloatTensor",
    "Generator",
    "GradScaler",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "OutOfMemoryError",
    "ShortTensor",
    "Size",
    "Stream",
    "Tensor",
    "TensorOptions",
    "TypedStorage",
    "UInt16Tensor",
    "UInt32Tensor",
    "UInt64Tensor",
    "UntypedStorage",
    "abs",
    "abs_",
    "absolute",
    "accelerator",
    "acos",
    "acos_",
    "acosh",
    "acosh_",
    "adaptive_avg_pool1d",
    "adaptive_max_pool1d",
    "add",
    "addbmm",
    "addcdiv",
    "addcmul",
    "addmm",
    "addmv",
    "addmv_",
    "addr",
    "adjoint",
    "affine_grid_generator",
    "alias_copy",
    "all",
    "allclose",
    "alpha_dropout",
    "alpha_dropout_",
    "amax",
    "amin",
    "aminmax",
    "amp",
    "angle",
    "any",
    "arange",
    "arccos",
    "arccos_",
    "arccosh",
    "arccosh_",
    "arcsin",
    "arcsin_",
    "arcsinh",
    "arcsinh_",
    "arctan",
    "arctan2",
    "arctan_",
    "arctanh",
    "arctanh_",
    "are_deterministic_algorithms_enabled",
    "argmax",
    "argmin",
    "argsort",
    "argwhere",
    "array_api",
    "as_strided",
    "as_strided_",
    "as_strided_copy",
    "as_tensor",
    "asarray",
    "asin",
    "asin_",
    "asinh",
    "asinh_",
    "atan",
    "atan2",
    "atan_",
    "atanh",
    "atanh_",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "autocast",
    "autocast_decrement_nesting",
    "autocast_increment_nesting",
    "autograd",
    "avg_pool1d",
    "backends",
    "baddbmm",
    "bartlett_window",
    "batch_norm",
    "bernoulli",
    "bfloat16",
    "bilinear",
    "binary_cross_entropy_with_logits",
    "bincount",
    "binomial",
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "blackman_window",
    "block_diag",
    "bmm",
    "bool",
    "broadcast_shapes",
    "broadcast_tensors",
    "broadcast_to",
    "bucketize",
    "can_cast",
    "cartesian_prod",
    "cat",
    "cdist",
    "cdouble",
    "ceil",
    "ceil_",
    "celu",
    "celu_",
    "cfloat",
    "chain_matmul",
    "channel_shuffle",
    "channels_last",
    "channels_last_3d",
    "cholesky",
    "cholesky_inverse",
    "cholesky_solve",
    "chunk",
    "clamp",
    "clamp_",
    "clamp_max",
    "clamp_max_",
    "clamp_min",
    "clamp_min_",
    "clear_autocast_cache",
    "clip",
    "clip_",
    "clone",
    "column_stack",
    "combinations",
    "compiler",
    "complex",
    "complex64",
    "complex128",
    "concat",
    "concatenate",
    "conj",
    "conj_physical",
    "constant_pad_nd",
    "contiguous_format",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convolution",
    "copysign",
    "corrcoef",
    "cos",
    "cos_",
    "cosh",
    "cosh_",
    "cosine_embedding_loss",
    "cosine_similarity",
    "count_nonzero",
    "cov",
    "cpu",
    "cross",
    "ctc_loss",
    "cuda",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "cumulative_trapezoid",
    "default_generator",
    "deg2rad",
    "deg2rad_",
    "det",
    "detach",
    "detach_",
    "detach_copy",
    "device",
    "diag",
    "diag_embed",
    "diagflat",
    "diagonal",
    "diagonal_copy",
    "diagonal_scatter",
    "diff",
    "digamma",
    "dist",
    "distributed",
    "distributions",
    "div",
    "divide",
    "dot",
    "double",
    "dropout",
    "dropout_",
    "dsplit",
    "dstack",
    "dtype",
    "e",
    "einsum",
    "embedding",
    "embedding_bag",
    "embedding_renorm_",
    "empty",
    "empty_like",
    "empty_strided",
    "enable_grad",
    "eq",
    "equal",
    "erf",
    "erf_",
    "erfc",
    "erfc_",
    "erfinv",
    "exp",
    "exp2",
    "exp2_",
    "exp_",
    "expand_copy",
    "expm1",
    "expm1_",
    "eye",
    "fake_quantize_per_channel_affine",
    "fake_quantize_per_tensor_affine",
    "feature_alpha_dropout",
    "feature_alpha_dropout_",
    "feature_dropout",
    "feature_dropout_",
    "fft",
    "fill",
    "fill_",
    "finfo",
    "fix",
    "fix_",
    "flatten",
    "flip",
    "fliplr",
    "flipud",
    "float",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "float32",
    "float64",
    "float_power",
    "floor",
    "floor_",
    "floor_divide",
    "fmax",
    "fmin",
    "fmod",
    "frac",
    "frac_",
    "frexp",
    "from_dlpack",
    "from_file",
    "from_numpy",
    "frombuffer",
    "full",
    "full_like",
    "func",
    "gather",
    "gcd",
    "gcd_",
    "ge",
    "geqrf",
    "ger",
    "get_autocast_cpu_dtype",
    "get_autocast_dtype",
    "get_autocast_gpu_dtype",
    "get_default_device",
    "get_default_dtype",
    "get_deterministic_debug_mode",
    "get_device",
    "get_device_module",
    "get_float32_matmul_precision",
    "get_include",
    "get_num_interop_threads",
    "get_num_threads",
    "get_rng_state",
    "gradient",
    "greater",
    "greater_equal",
    "grid_sampler",
    "grid_sampler_2d",
    "grid_sampler_3d",
    "group_norm",
    "gru",
    "gru_cell",
    "gt",
    "half",
    "hamming_window",
    "hann_window",
    "hardshrink",
    "heaviside",
    "hinge_embedding_loss",
    "histc",
    "histogram",
    "histogramdd",
    "hsplit",
    "hstack",
    "hub",
    "hypot",
    "i0",
    "igamma",
    "igammac",
    "iinfo",
    "imag",
    "include",
    "index_add",
    "index_copy",
    "index_fill",
    "index_put",
    "index_put_",
    "index_reduce",
    "index_select",
    "inf",
    "inference_mode",
    "initial_seed",
    "inner",
    "install_as_torch",
    "instance_norm",
    "int",
    "int8",
    "int16",
    "int32",
    "int64",
    "inverse",
    "is_anomaly_check_nan_enabled",
    "is_anomaly_enabled",
    "is_autocast_cache_enabled",
    "is_autocast_cpu_enabled",
    "is_autocast_enabled",
    "is_complex",
    "is_conj",
    "is_deterministic_algorithms_warn_only_enabled",
    "is_floating_point",
    "is_grad_enabled",
    "is_inference",
    "is_inference_mode_enabled",
    "is_neg",
    "is_nonzero",
    "is_same_size",
    "is_signed",
    "is_storage",
    "is_tensor",
    "isclose",
    "isfinite",
    "isin",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "isreal",
    "istft",
    "kaiser_window",
    "kl_div",
    "kron",
    "kthvalue",
    "layer_norm",
    "layout",
    "lcm",
    "lcm_",
    "ldexp",
    "le",
    "lerp",
    "less",
    "less_equal",
    "lgamma",
    "library",
    "linalg",
    "linspace",
    "load",
    "log",
    "log1p",
    "log1p_",
    "log2",
    "log2_",
    "log10",
    "log10_",
    "log_",
    "log_softmax",
    "logaddexp",
    "logaddexp2",
    "logcumsumexp",
    "logdet",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logit",
    "logit_",
    "logspace",
    "logsumexp",
    "long",
    "lstm",
    "lstm_cell",
    "lt",
    "lu",
    "lu_solve",
    "lu_unpack",
    "manual_seed",
    "margin_ranking_loss",
    "masked",
    "masked_fill",
    "masked_scatter",
    "masked_select",
    "matmul",
    "matrix_exp",
    "matrix_power",
    "max",
    "max_pool1d",
    "max_pool1d_with_indices",
    "max_pool2d",
    "max_pool3d",
    "maximum",
    "mean",
    "median",
    "memory_format",
    "meshgrid",
    "min",
    "minimum",
    "mm",
    "mode",
    "moveaxis",
    "movedim",
    "msort",
    "mul",
    "multinomial",
    "multiply",
    "multiprocessing",
    "mv",
    "mvlgamma",
    "nan",
    "nan_to_num",
    "nan_to_num_",
    "nanmean",
    "nanmedian",
    "nanquantile",
    "nansum",
    "narrow",
    "narrow_copy",
    "native_channel_shuffle",
    "native_dropout",
    "ne",
    "neg",
    "neg_",
    "negative",
    "negative_",
    "nelement",
    "newaxis",
    "nextafter",
    "nn",
    "no_grad",
    "nonzero",
    "nonzero_static",
    "norm",
    "normal",
    "not_equal",
    "numel",
    "ones",
    "ones_like",
    "ops",
    "optim",
    "orgqr",
    "ormqr",
    "outer",
    "overrides",
    "pairwise_distance",
    "pca_lowrank",
    "pdist",
    "permute",
    "permute_copy",
    "pi",
    "pinverse",
    "pixel_shuffle",
    "pixel_unshuffle",
    "poisson",
    "poisson_nll_loss",
    "polar",
    "polygamma",
    "positive",
    "pow",
    "prelu",
    "preserve_format",
    "prod",
    "profiler",
    "promote_types",
    "put",
    "qr",
    "quantile",
    "rad2deg",
    "rad2deg_",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "random",
    "randperm",
    "ravel",
    "real",
    "reciprocal",
    "reciprocal_",
    "relu",
    "relu_",
    "remainder",
    "renorm",
    "repeat_interleave",
    "reshape",
    "resize_as_",
    "resolve_conj",
    "resolve_neg",
    "result_type",
    "return_types",
    "rms_norm",
    "rnn_relu",
    "rnn_relu_cell",
    "rnn_tanh",
    "rnn_tanh_cell",
    "roll",
    "rot90",
    "round",
    "round_",
    "row_stack",
    "rrelu",
    "rrelu_",
    "rsqrt",
    "rsqrt_",
    "rsub",
    "save",
    "scalar_tensor",
    "scatter",
    "scatter_add",
    "scatter_reduce",
    "searchsorted",
    "seed",
    "select",
    "select_copy",
    "select_scatter",
    "selu",
    "selu_",
    "serialization",
    "set_anomaly_enabled",
    "set_autocast_cache_enabled",
    "set_autocast_cpu_dtype",
    "set_autocast_cpu_enabled",
    "set_autocast_dtype",
    "set_autocast_enabled",
    "set_autocast_gpu_dtype",
    "set_default_device",
    "set_default_dtype",
    "set_default_tensor_type",
    "set_deterministic_debug_mode",
    "set_float32_matmul_precision",
    "set_flush_denormal",
    "set_grad_enabled",
    "set_num_interop_threads",
    "set_num_threads",
    "set_printoptions",
    "set_rng_state",
    "sgn",
    "short",
    "sigmoid",
    "sigmoid_",
    "sign",
    "signbit",
    "sin",
    "sin_",
    "sinc",
    "sinc_",
    "sinh",
    "sinh_",
    "slice_copy",
    "slice_scatter",
    "slogdet",
    "softmax",
    "sort",
    "sparse",
    "sparse_coo",
    "sparse_coo_tensor",
    "special",
    "split",
    "split_copy",
    "split_with_sizes",
    "split_with_sizes_copy",
    "sqrt",
    "sqrt_",
    "square",
    "square_",
    "squeeze",
    "squeeze_copy",
    "stack",
    "std",
    "std_mean",
    "stft",
    "storage",
    "strided",
    "sub",
    "subtract",
    "sum",
    "svd",
    "svd_lowrank",
    "swapaxes",
    "swapdims",
    "t",
    "t_copy",
    "take",
    "take_along_dim",
    "tan",
    "tan_",
    "tanh",
    "tanh_",
    "tensor",
    "tensor_split",
    "tensordot",
    "testing",
    "threshold",
    "threshold_",
    "tile",
    "to_dlpack",
    "topk",
    "trace",
    "transpose",
    "transpose_copy",
    "trapezoid",
    "trapz",
    "triangular_solve",
    "tril",
    "tril_indices",
    "triplet_margin_loss",
    "triu",
    "triu_indices",
    "true_divide",
    "trunc",
    "trunc_",
    "typename",
    "types",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unbind",
    "unbind_copy",
    "unflatten",
    "unfold_copy",
    "unique",
    "unique_consecutive",
    "unravel_index",
    "unsafe_chunk",
    "unsafe_split",
    "unsqueeze",
    "unsqueeze_copy",
    "use_deterministic_algorithms",
    "utils",
    "vander",
    "var",
    "var_mean",
    "vdot",
    "version",
    "view_as_complex",
    "view_as_complex_copy",
    "view_as_real",
    "view_as_real_copy",
    "view_copy",
    "vmap",
    "vsplit",
    "vstack",
    "where",
    "xlogy",
    "xlogy_",
    "zero_",
    "zeros",
    "zeros_like",
]
from ctensor._compat.launcher import install_as_torch
from ctensor._runtime.determinism import (
    are_deterministic_algorithms_enabled,
    get_deterministic_debug_mode,
    is_deterministic_algorithms_warn_only_enabled,
    set_deterministic_debug_mode,
    use_deterministic_algorithms,
)
from ctensor.accelerator import Event, Stream, get_device_module
from ctensor.amp import GradScaler
from ctensor.amp.autocast_mode import (
    autocast,
    autocast_decrement_nesting,
    autocast_increment_nesting,
    clear_autocast_cache,
    get_autocast_cpu_dtype,
    get_autocast_dtype,
    get_autocast_gpu_dtype,
    is_autocast_cache_enabled,
    is_autocast_cpu_enabled,
    is_autocast_enabled,
    set_autocast_cache_enabled,
    set_autocast_cpu_dtype,
    set_autocast_cpu_enabled,
    set_autocast_dtype,
    set_autocast_enabled,
    set_autocast_gpu_dtype,
)
from ctensor.cpu.devices import get_num_interop_threads, set_flush_denormal, set_num_interop_threads
from ctensor.func import vmap
from ctensor.library import ops
from ctensor.linalg._low_rank import pca_lowrank, svd_lowrank

__version__: str
newaxis: None
BFloat16Tensor: TensorType
BoolTensor: TensorType
ByteTensor: TensorType
CharTensor: TensorType
ComplexDoubleTensor: TensorType
ComplexFloatTensor: TensorType
DoubleTensor: TensorType
Float8_e4m3fnTensor: TensorType
Float8_e5m2Tensor: TensorType
FloatTensor: TensorType
HalfTensor: TensorType
IntTensor: TensorType
LongTensor: TensorType
ShortTensor: TensorType
UInt16Tensor: TensorType
UInt32Tensor: TensorType
UInt64Tensor: TensorType

def abs(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the absolute value of each element."""

def abs_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `abs` in place."""

def absolute(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the absolute value of each element."""

def acos(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the inverse cosine of each element."""

def acos_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `acos` in place."""

def acosh(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the inverse hyperbolic cosine of each element."""

def acosh_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `acosh` in place."""

def adaptive_avg_pool1d(input: Tensor, output_size: builtins.int | Sequence[builtins.int | None]) -> Tensor:
    """Return the means of windows that divide the input evenly into `output_size`, where None keeps a size."""

def adaptive_max_pool1d(input: Tensor, output_size: Sizes) -> tuple[Tensor, Tensor]:
    """Return the maxima of windows that divide the last dimension evenly into `output_size`, and their indices."""

def add(input: Operand, other: Operand, *, alpha: Number = ..., out: Tensor | None = ...) -> Tensor:
    """Return `input + alpha * other`, with broadcasting and type promotion.

    Example:
        >>> ctensor.add(ctensor.tensor([1, 2]), ctensor.tensor([10, 20]), alpha=2)
        tensor([21, 42])"""

def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = ..., alpha: Number = ..., out: Any = ...
) -> Tensor:
    """Return `beta * input + alpha * bmm(batch1, batch2).sum(0)`."""

def addcdiv(
    input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = ..., out: Tensor | None = ...
) -> Tensor:
    """Return `input + value * tensor1 / tensor2`."""

def addcmul(
    input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = ..., out: Tensor | None = ...
) -> Tensor:
    """Return `input + value * tensor1 * tensor2`."""

def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = ..., alpha: Number = ..., out: Any = ...
) -> Tensor:
    """Return `beta * input + alpha * (mat1 @ mat2)`. A term whose scale is 0 does not propagate NaN."""

def addmv(
    input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = ..., alpha: Number = ..., out: Any = ...
) -> Tensor:
    """Return `beta * input + alpha * (mat @ vec)`. A term whose scale is 0 does not propagate NaN."""

def addmv_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `addmv` in place."""

def addr(
    input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = ..., alpha: Number = ..., out: Any = ...
) -> Tensor:
    """Return `beta * input + alpha * outer(vec1, vec2)`. If `beta` is 0, NaN in `input` does not propagate."""

def adjoint(input: Tensor) -> Tensor:
    """Return the conjugate transpose of the last two dimensions."""

def affine_grid_generator(theta: Tensor, size: Sequence[builtins.int], align_corners: builtins.bool) -> Tensor:
    """Compute `nn.functional.affine_grid`."""

def alias_copy(input: Tensor, *, out: Any = ...) -> Tensor:
    """Return a contiguous copy of `input`."""

def all(
    input: Tensor,
    dim: Dims | None = ...,
    keepdim: builtins.bool = ...,
    *,
    out: Any = ...,
    axis: Dims | None = ...,
    keepdims: builtins.bool = ...,
) -> Tensor:
    """Test whether all elements are nonzero, over `dim` or over the whole tensor."""

def allclose(
    input: Tensor, other: Tensor, rtol: builtins.float = ..., atol: builtins.float = ..., equal_nan: builtins.bool = ...
) -> builtins.bool:
    """Return whether `isclose` is true for all elements."""

def alpha_dropout(input: Tensor, p: builtins.float, train: builtins.bool) -> Tensor:
    """Apply `nn.functional.alpha_dropout`."""

def alpha_dropout_(input: Tensor, p: builtins.float, train: builtins.bool) -> Tensor:
    """Apply `nn.functional.alpha_dropout` in place."""

def amax(
    input: Tensor,
    dim: Dims | None = ...,
    keepdim: builtins.bool = ...,
    *,
    out: Any = ...,
    axis: Dims | None = ...,
    keepdims: builtins.bool = ...,
) -> Tensor:
    """Return the maximum over `dim`, or over all elements. NaN propagates."""

def amin(
    input: Tensor,
    dim: Dims | None = ...,
    keepdim: builtins.bool = ...,
    *,
    out: Any = ...,
    axis: Dims | None = ...,
    keepdims: builtins.bool = ...,
) -> Tensor:
    """Return the minimum over `dim`, or over all elements. NaN propagates."""

def aminmax(
    input: Tensor,
    *,
    dim: builtins.int | None = ...,
    keepdim: builtins.bool = ...,
    out: Any = ...,
    axis: builtins.int | None = ...,
    keepdims: builtins.bool = ...,
) -> Any:
    """Return the minimum and the maximum along `dim`, or of all elements."""

def angle(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the complex argument of each element, in radians."""

def any(
    input: Tensor,
    dim: Dims | None = ...,
    keepdim: builtins.bool = ...,
    *,
    out: Any = ...,
    axis: Dims | None = ...,
    keepdims: builtins.bool = ...,
) -> Tensor:
    """Test whether any element is nonzero, over `dim` or over the whole tensor."""

def arange(
    start: Operand | None = ...,
    end: Operand | None = ...,
    step: Operand = ...,
    *trailing: DType | Device | str | TensorOptions,
    out: Any = ...,
    **options: Any,
) -> Tensor:
    """Create a vector of the values in [`start`, `end`) with spacing `step`.

    A single argument is `end`, and `start` is then 0.

    Example:
        >>> ctensor.arange(1, 10, 3)
        tensor([1, 4, 7])"""

def arccos(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the inverse cosine of each element."""

def arccos_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `arccos` in place."""

def arccosh(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the inverse hyperbolic cosine of each element."""

def arccosh_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `arccosh` in place."""

def arcsin(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the inverse sine of each element."""

def arcsin_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `arcsin` in place."""

def arcsinh(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the inverse hyperbolic sine of each element."""

def arcsinh_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `arcsinh` in place."""

def arctan(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the inverse tangent of each element."""

def arctan2(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return the angle of the point (x=`other`, y=`input`), in radians."""

def arctan_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `arctan` in place."""

def arctanh(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the inverse hyperbolic tangent of each element."""

def arctanh_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `arctanh` in place."""

def argmax(
    input: Tensor,
    dim: Integer | None = ...,
    keepdim: builtins.bool = ...,
    *,
    out: Any = ...,
    axis: Integer | None = ...,
    keepdims: builtins.bool = ...,
) -> Tensor:
    """Return the index of the first maximum along `dim`, or in the flattened tensor.

    Example:
        >>> x = ctensor.tensor([[1, 5], [4, 2]])
        >>> x.argmax(dim=1)
        tensor([1, 0])"""

def argmin(
    input: Tensor,
    dim: Integer | None = ...,
    keepdim: builtins.bool = ...,
    *,
    out: Any = ...,
    axis: Integer | None = ...,
    keepdims: builtins.bool = ...,
) -> Tensor:
    """Return the index of the first minimum along `dim`, or in the flattened tensor.

    Example:
        >>> x = ctensor.tensor([[1, 5], [4, 2]])
        >>> x.argmin(dim=1)
        tensor([0, 1])"""

def argsort(
    input: Tensor,
    dim: Index = ...,
    descending: builtins.bool = ...,
    stable: Any = ...,
    *,
    out: Any = ...,
    axis: Index = ...,
) -> Tensor:
    """Return the indices that sort `input` along `dim`. The sort is always stable."""

def argwhere(input: Tensor) -> Tensor:
    """Return the indices of the nonzero elements, one element per row."""

def as_strided(input: Tensor, size: Shape, stride: Shape, storage_offset: Integer | None = ...) -> Tensor:
    """Return a view with the given `size`, `stride` and `storage_offset`, which must stay within the storage."""

def as_strided_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `as_strided` in place."""

def as_strided_copy(input: Tensor, *args: Any, out: Any = ..., **kwargs: Any) -> Any:
    """Return a contiguous copy of the result of `as_strided`."""

def as_tensor(
    data: Any,
    dtype: DType | None = ...,
    device: DeviceLike | None = ...,
    *trailing: DType | Device | str | TensorOptions,
    layout: Layout | None = ...,
    requires_grad: Any = ...,
) -> Tensor:
    """Convert `data` to a tensor, sharing its memory and autograd history where possible.

    Example:
        >>> array = np.zeros(2)
        >>> _ = ctensor.as_tensor(array).add_(1)
        >>> array
        array([1., 1.])"""

def asarray(
    obj: Any,
    *trailing: DType | Device | str | TensorOptions,
    dtype: DType | None = ...,
    device: DeviceLike | None = ...,
    layout: Layout | None = ...,
    copy: builtins.bool | None = ...,
    requires_grad: builtins.bool | None = ...,
) -> Tensor:
    """Convert `obj` to a tensor, sharing its memory if possible.

    `copy=True` always copies, and `copy=False` raises if a copy is needed. As in PyTorch, the bytes of a plain buffer
    are reinterpreted as `dtype`."""

def asin(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the inverse sine of each element."""

def asin_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `asin` in place."""

def asinh(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the inverse hyperbolic sine of each element."""

def asinh_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `asinh` in place."""

def atan(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the inverse tangent of each element."""

def atan2(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return the angle of the point (x=`other`, y=`input`), in radians."""

def atan_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `atan` in place."""

def atanh(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the inverse hyperbolic tangent of each element."""

def atanh_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `atanh` in place."""

def atleast_1d(*tensors: Tensor | Tensors) -> Any:
    """Return views of `tensors` with dimensions of size 1 added so that ndim is at least 1."""

def atleast_2d(*tensors: Tensor | Tensors) -> Any:
    """Return views of `tensors` with dimensions of size 1 added so that ndim is at least 2."""

def atleast_3d(*tensors: Tensor | Tensors) -> Any:
    """Return views of `tensors` with dimensions of size 1 added so that ndim is at least 3."""

def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    ceil_mode: builtins.bool = ...,
    count_include_pad: builtins.bool = ...,
    divisor_override: builtins.int | None = ...,
) -> Tensor:
    """Return the mean of each window.

    `stride` defaults to `kernel_size`, and `ceil_mode` adds a last window that extends past the padded input.
    `count_include_pad` counts the zeros of the padding, and `divisor_override` replaces the count."""

def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = ..., alpha: Number = ..., out: Any = ...
) -> Tensor:
    """Return `beta * input + alpha * bmm(batch1, batch2)`. A term whose scale is 0 does not propagate NaN."""

def bartlett_window(
    window_length: builtins.int,
    periodic: builtins.bool = ...,
    *trailing: DType | Device | str | TensorOptions,
    **options: Any,
) -> Tensor:
    """Return the Bartlett window, which rises linearly from 0 to 1 and falls back to 0.

    A `periodic` window is a symmetric window of `window_length + 1` points without its last point."""

def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: builtins.bool,
    momentum: builtins.float,
    eps: builtins.float,
    cudnn_enabled: builtins.bool,
) -> Tensor:
    """Standardize each channel of `input`, as `nn.functional.batch_norm` does."""

def bernoulli(input: Tensor, p: Number | None = ..., *, generator: Generator | None = ..., out: Any = ...) -> Tensor:
    """Sample 0 or 1 for each element, with the probability of 1 given by `input`, or by `p` if it is given."""

bfloat16: DType

def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = ...) -> Tensor:
    """Return `input1 @ weight[o] @ input2 + bias[o]` for each output feature `o`, along the last dimensions."""

def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = ...,
    pos_weight: Tensor | None = ...,
    reduction: builtins.int = ...,
) -> Tensor:
    """Return `nn.functional.binary_cross_entropy_with_logits`. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""

def bincount(input: Tensor, weights: Tensor | None = ..., minlength: builtins.int = ...) -> Tensor:
    """Count the occurrences of each non-negative integer in a vector, or sum their `weights`.

    The result has at least `minlength` elements."""

def binomial(count: Tensor, prob: Tensor, generator: Generator | None = ...) -> Tensor:
    """Sample the number of successes in `count` trials that each succeed with probability `prob`."""

def bitwise_and(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return the element-wise bitwise AND."""

def bitwise_left_shift(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return `input << other`, element-wise."""

def bitwise_not(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the bitwise NOT of each element."""

def bitwise_or(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return the element-wise bitwise OR."""

def bitwise_right_shift(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return `input >> other`, element-wise."""

def bitwise_xor(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return the element-wise bitwise XOR."""

def blackman_window(
    window_length: builtins.int,
    periodic: builtins.bool = ...,
    *trailing: DType | Device | str | TensorOptions,
    **options: Any,
) -> Tensor:
    """Return the Blackman window, `0.42 - 0.5 * cos(t) + 0.08 * cos(2 * t)` for t from 0 to 2 * pi.

    A `periodic` window is a symmetric window of `window_length + 1` points without its last point."""

def block_diag(*tensors: Tensor) -> Tensor:
    """Create a block-diagonal matrix from `tensors`. A vector is treated as one row."""

def bmm(input: Tensor, mat2: Tensor, *, out: Any = ...) -> Tensor:
    """Return the matrix products of two 3-D tensors with the same batch size."""

bool: DType

def broadcast_shapes(*shapes: Shape) -> Size:
    """Return the shape that `shapes` broadcast to."""

def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Return views of `tensors` expanded to their broadcast shape."""

def broadcast_to(input: Tensor, size: Shape) -> Tensor:
    """Return a view broadcast to `size`."""

def bucketize(
    input: Operand, boundaries: Tensor, *, out_int32: builtins.bool = ..., right: builtins.bool = ..., out: Any = ...
) -> Tensor:
    """Return the index of each element's bucket in the sorted 1-D `boundaries`, as `searchsorted` does."""

def cartesian_prod(*tensors: Tensor) -> Tensor:
    """Return the Cartesian product of vectors, one combination per row. A single vector is returned unchanged."""

def cat(tensors: Tensors, dim: Index = ..., *, out: Any = ..., axis: Index = ...) -> Tensor:
    """Concatenate `tensors` along the existing dimension `dim`. All other sizes must match.

    Example:
        >>> ctensor.cat([ctensor.tensor([1, 2]), ctensor.tensor([3])])
        tensor([1, 2, 3])"""

def cdist(input: Tensor, other: Tensor, p: builtins.float = ..., compute_mode: str = ...) -> Tensor:
    """Return the `p`-norm distance between each row of `input` and each row of `other`, broadcasting batches.

    `compute_mode` selects when Euclidean distances use a matmul: always, never, or by default above 25 rows."""

cdouble: DType

def ceil(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Round each element toward positive infinity."""

def ceil_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `ceil` in place."""

def celu(input: Tensor, alpha: builtins.float = ..., inplace: builtins.bool = ...) -> Tensor:
    """Return `input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere."""

def celu_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `celu` in place."""

cfloat: DType

def chain_matmul(*matrices: Tensor, out: Any = ...) -> Tensor:
    """Return the product of the matrices, as `linalg.multi_dot` does."""

def channel_shuffle(input: Tensor, groups: builtins.int) -> Tensor:
    """Divide dimension 1 into `groups` groups of consecutive channels, and interleave them."""

def cholesky(input: Tensor, upper: builtins.bool = ..., *, out: Any = ...) -> Tensor:
    """Return the lower triangular Cholesky factor of each matrix, or with `upper` its conjugate transpose."""

def cholesky_inverse(input: Tensor, upper: builtins.bool = ..., *, out: Any = ...) -> Tensor:
    """Return the inverse of each matrix whose Cholesky factor is `input`.

    `upper` says whether `input` is the upper or the lower triangular factor."""

def cholesky_solve(input: Tensor, input2: Tensor, upper: builtins.bool = ..., *, out: Any = ...) -> Tensor:
    """Solve `A @ X = input` for X, where `input2` is the Cholesky factor of A.

    `upper` says whether `input2` is the upper or the lower triangular factor."""

def chunk(input: Tensor, chunks: Index, dim: Index = ..., *, axis: Index = ...) -> tuple[Tensor, ...]:
    """Split `input` along `dim` into at most `chunks` views of equal size, except for a smaller last one."""

def clamp(input: Tensor, min: Operand | None = ..., max: Operand | None = ..., *, out: Tensor | None = ...) -> Tensor:
    """Limit each element to the range [`min`, `max`].

    Either bound may be None, a number or a tensor. Where `min > max`, the result is `max`.

    Example:
        >>> ctensor.tensor([-2, 1, 5]).clamp(0, 3)
        tensor([0, 1, 3])"""

def clamp_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `clamp` in place."""

def clamp_max(input: Tensor, max: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Replace the elements that are greater than `max` with `max`."""

def clamp_max_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `clamp_max` in place."""

def clamp_min(input: Tensor, min: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Replace the elements that are less than `min` with `min`."""

def clamp_min_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `clamp_min` in place."""

def clip(input: Tensor, min: Operand | None = ..., max: Operand | None = ..., *, out: Tensor | None = ...) -> Tensor:
    """Limit each element to the range [`min`, `max`].

    Either bound may be None, a number or a tensor. Where `min > max`, the result is `max`.

    Example:
        >>> ctensor.tensor([-2, 1, 5]).clamp(0, 3)
        tensor([0, 1, 3])"""

def clip_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `clip` in place."""

def clone(input: Tensor, *, memory_format: MemoryFormat | None = ...) -> Tensor:
    """Return a copy of `input`.

    By default the copy stores its dimensions in the same order as `input`; `memory_format` selects another order.

    Example:
        >>> x = ctensor.zeros(2)
        >>> x.clone().add_(1), x
        (tensor([1., 1.]), tensor([0., 0.]))"""

def column_stack(tensors: Tensors, *, out: Any = ...) -> Tensor:
    """Concatenate `tensors` along dimension 1, treating vectors as columns."""

def combinations(input: Tensor, r: builtins.int = ..., with_replacement: builtins.bool = ...) -> Tensor:
    """Return all combinations of `r` elements of a vector, as rows in the order of `itertools.combinations`."""

def complex(real: Tensor, imag: Tensor, *, out: Any = ...) -> Tensor:
    """Create a complex tensor from `real` and `imag`, which must be both float32 or both float64."""

complex128: DType
complex64: DType

def concat(tensors: Tensors, dim: Index = ..., *, out: Any = ..., axis: Index = ...) -> Tensor:
    """Concatenate `tensors` along the existing dimension `dim`. All other sizes must match.

    Example:
        >>> ctensor.cat([ctensor.tensor([1, 2]), ctensor.tensor([3])])
        tensor([1, 2, 3])"""

def concatenate(tensors: Tensors, dim: Index = ..., *, out: Any = ..., axis: Index = ...) -> Tensor:
    """Concatenate `tensors` along the existing dimension `dim`. All other sizes must match.

    Example:
        >>> ctensor.cat([ctensor.tensor([1, 2]), ctensor.tensor([3])])
        tensor([1, 2, 3])"""

def conj(input: Tensor) -> Tensor:
    """Return a view of the complex conjugate, or `input` itself if it is real."""

def conj_physical(input: Tensor, *, out: Any = ...) -> Tensor:
    """Return the complex conjugate as a copy, or `input` itself if it is real."""

def constant_pad_nd(input: Tensor, pad: Sequence[builtins.int], value: builtins.float = ...) -> Tensor:
    """Pad the trailing dimensions of `input` with `value`, as `nn.functional.pad` does."""

def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = ...,
    stride: Shape = ...,
    padding: Any = ...,
    dilation: Shape = ...,
    groups: Integer = ...,
) -> Tensor:
    """Cross-correlate `input`, of shape [N, C, L] or [C, L], with `weight`. `conv2d` describes the parameters."""

def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = ...,
    stride: Shape = ...,
    padding: Any = ...,
    dilation: Shape = ...,
    groups: Integer = ...,
) -> Tensor:
    """Cross-correlate `input`, of shape [N, C, H, W] or [C, H, W], with `weight`, and add `bias` to each channel.

    `weight` has the shape [out_channels, C / groups, kernel_height, kernel_width]. Each of the `groups` groups of
    output channels reads one group of input channels. `stride`, `padding` and `dilation` are an int, or one for each
    spatial dimension. `padding` adds zeros on both sides; it may also be "valid" for none, or "same" to keep the
    input's size. The result is channels last if `input` or `weight` is."""

def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = ...,
    stride: Shape = ...,
    padding: Any = ...,
    dilation: Shape = ...,
    groups: Integer = ...,
) -> Tensor:
    """Cross-correlate `input`, of shape [N, C, D, H, W] or [C, D, H, W], with `weight`, as `conv2d` does."""

def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = ...,
    stride: Shape = ...,
    padding: Shape = ...,
    output_padding: Shape = ...,
    groups: Integer = ...,
    dilation: Shape = ...,
) -> Tensor:
    """Apply the transpose of `conv1d` to `input`. `conv_transpose2d` describes the parameters."""

def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = ...,
    stride: Shape = ...,
    padding: Shape = ...,
    output_padding: Shape = ...,
    groups: Integer = ...,
    dilation: Shape = ...,
) -> Tensor:
    """Apply the transpose of `conv2d` to `input`, and add `bias` to each channel.

    `weight` has the shape [C, out_channels / groups, kernel_height, kernel_width]. Each spatial size of the result is
    `(size - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1`."""

def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = ...,
    stride: Shape = ...,
    padding: Shape = ...,
    output_padding: Shape = ...,
    groups: Integer = ...,
    dilation: Shape = ...,
) -> Tensor:
    """Apply the transpose of `conv3d` to `input`. `conv_transpose2d` describes the parameters."""

def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: Any,
    output_padding: Shape,
    groups: Integer,
) -> Tensor:
    """Apply a convolution, or its transpose, to a batched `input`, in as many dimensions as `weight` has."""

def copysign(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return the magnitude of `input` with the sign of `other`."""

def corrcoef(input: Tensor) -> Tensor:
    """Return the matrix of Pearson correlation coefficients between the rows of `input`."""

def cos(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the cosine of each element."""

def cos_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `cos` in place."""

def cosh(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the hyperbolic cosine of each element."""

def cosh_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `cosh` in place."""

def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: builtins.float = ..., reduction: builtins.int = ...
) -> Tensor:
    """Return `nn.functional.cosine_embedding_loss`. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""

def cosine_similarity(
    input: Tensor, other: Tensor, dim: builtins.int = ..., eps: builtins.float = ..., *, axis: builtins.int = ...
) -> Tensor:
    """Return the cosine similarity of `input` and `other` along `dim`, as `nn.functional.cosine_similarity` does."""

def count_nonzero(input: Tensor, dim: Dims | None = ..., *, axis: Dims | None = ...) -> Tensor:
    """Return the number of nonzero elements over `dim`, or over all elements."""

def cov(
    input: Tensor, *, correction: builtins.int = ..., fweights: Tensor | None = ..., aweights: Tensor | None = ...
) -> Tensor:
    """Return the covariance matrix, with variables as rows and observations as columns.

    `fweights` are integer frequencies and `aweights` relative weights of the observations. `correction` is subtracted
    from the sample size in the divisor."""

def cross(
    input: Tensor, other: Tensor, dim: Integer | None = ..., *, out: Any = ..., axis: Integer | None = ...
) -> Tensor:
    """Return the cross products of the vectors along `dim`, by default the first dimension of size 3."""

def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: builtins.int = ...,
    reduction: builtins.int = ...,
    zero_infinity: builtins.bool = ...,
) -> Tensor:
    """Return `nn.functional.ctc_loss`. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""

def cummax(input: Tensor, dim: Index, *, out: Any = ...) -> Any:
    """Return the cumulative maximum along `dim` and the index of its last occurrence. NaN propagates."""

def cummin(input: Tensor, dim: Index, *, out: Any = ...) -> Any:
    """Return the cumulative minimum along `dim` and the index of its last occurrence. NaN propagates."""

def cumprod(input: Tensor, dim: Index, *, dtype: DType | None = ..., out: Tensor | None = ...) -> Tensor:
    """Return the cumulative product along `dim`. `dtype` defaults to int64 for bool and integer input."""

def cumsum(input: Tensor, dim: Index, *, dtype: DType | None = ..., out: Tensor | None = ...) -> Tensor:
    """Return the cumulative sum along `dim`. `dtype` defaults to int64 for bool and integer input.

    Example:
        >>> ctensor.tensor([1, 2, 3]).cumsum(0)
        tensor([1, 3, 6])"""

def cumulative_trapezoid(
    y: Tensor,
    x: Tensor | None = ...,
    *,
    dx: builtins.float | None = ...,
    dim: builtins.int = ...,
    axis: builtins.int = ...,
) -> Tensor:
    """Return the cumulative integral of `y` along `dim` by the trapezoidal rule. See `trapezoid`."""

def deg2rad(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Convert angles from degrees to radians."""

def deg2rad_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `deg2rad` in place."""

def det(input: Tensor) -> Tensor:
    """Return the determinant of each square matrix."""

def detach(input: Tensor) -> Tensor:
    """Return a tensor that shares the memory of `input` and has no autograd history.

    It also shares the version counter, so `backward` detects a write through it to a saved tensor."""

def detach_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `detach` in place."""

def detach_copy(input: Tensor, *args: Any, out: Any = ..., **kwargs: Any) -> Any:
    """Return a contiguous copy of the result of `detach`."""

def diag(input: Tensor, diagonal: builtins.int = ..., *, out: Any = ...) -> Tensor:
    """Create a matrix with the vector `input` on a diagonal, or copy a diagonal of the matrix `input`.

    `diagonal` is 0 for the main diagonal, positive above it and negative below it."""

def diag_embed(input: Tensor, offset: builtins.int = ..., dim1: builtins.int = ..., dim2: builtins.int = ...) -> Tensor:
    """Create square matrices in `dim1` and `dim2` whose diagonal `offset` holds the last dimension of `input`."""

def diagflat(input: Tensor, offset: builtins.int = ...) -> Tensor:
    """Create a matrix with the flattened `input` on the diagonal `offset`."""

def diagonal(input: Tensor, offset: Index = ..., dim1: Index = ..., dim2: Index = ...) -> Tensor:
    """Return a view of a diagonal of `dim1` and `dim2`, as a new last dimension.

    `offset` is 0 for the main diagonal, positive above it and negative below it."""

def diagonal_copy(input: Tensor, *args: Any, out: Any = ..., **kwargs: Any) -> Any:
    """Return a contiguous copy of the result of `diagonal`."""

def diagonal_scatter(
    input: Tensor, src: Tensor, offset: builtins.int = ..., dim1: builtins.int = ..., dim2: builtins.int = ...
) -> Tensor:
    """Return a copy of `input` in which `diagonal(offset, dim1, dim2)` is replaced with `src`."""

def diff(
    input: Tensor,
    n: builtins.int = ...,
    dim: builtins.int = ...,
    prepend: Tensor | None = ...,
    append: Tensor | None = ...,
    *,
    out: Any = ...,
    axis: builtins.int = ...,
) -> Tensor:
    """Return the `n`th forward difference along `dim`, after concatenating `prepend` and `append` to `input`."""

def digamma(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the derivative of `lgamma` at each element."""

def dist(input: Tensor, other: Tensor, p: builtins.float = ...) -> Tensor:
    """Return the vector norm of order `p` of `input - other`."""

def div(input: Operand, other: Operand, *, rounding_mode: str | None = ..., out: Tensor | None = ...) -> Tensor:
    """Return `input / other`. With `rounding_mode` "trunc" or "floor", round it and preserve integer dtypes."""

def divide(input: Operand, other: Operand, *, rounding_mode: str | None = ..., out: Tensor | None = ...) -> Tensor:
    """Return `input / other`. With `rounding_mode` "trunc" or "floor", round it and preserve integer dtypes."""

def dot(input: Tensor, tensor: Tensor, *, out: Any = ...) -> Tensor:
    """Return the inner product of two vectors, without conjugation."""

double: DType

def dropout(input: Tensor, p: builtins.float, train: builtins.bool) -> Tensor:
    """Apply `nn.functional.dropout`."""

def dropout_(input: Tensor, p: builtins.float, train: builtins.bool) -> Tensor:
    """Apply `nn.functional.dropout` in place."""

def dsplit(
    input: Tensor, *args: Shape, sections: builtins.int | None = ..., indices: Shape | None = ...
) -> tuple[Tensor, ...]:
    """Split `input` along dimension 2 as `tensor_split` does. `sections` must divide the size."""

def dstack(tensors: Tensors, *, out: Any = ...) -> Tensor:
    """Concatenate `tensors` along dimension 2, after applying `atleast_3d` to each."""

def einsum(*args: Any) -> Tensor:
    """Sum products of the operands as specified in Einstein notation.

    Call it as `einsum("ij,jk->ik", a, b)`, or with lists of subscripts as `einsum(a, [0, 1], b, [1, 2])`.

    Example:
        >>> x = ctensor.tensor([[1, 2], [3, 4]])
        >>> ctensor.einsum("ij,ij->i", x, x)
        tensor([ 5, 25])"""

def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: builtins.int = ...,
    scale_grad_by_freq: builtins.bool = ...,
    sparse: builtins.bool = ...,
) -> Tensor:
    """Return `nn.functional.embedding(indices, weight)`. A negative `padding_idx` means none."""

def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: builtins.bool = ...,
    mode: builtins.int = ...,
    sparse: builtins.bool = ...,
    per_sample_weights: Tensor | None = ...,
    include_last_offset: builtins.bool = ...,
    padding_idx: builtins.int | None = ...,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return `nn.functional.embedding_bag`, the bag of each index, the size of each bag and the row of each maximum.

    `mode` is 0 (sum), 1 (mean) or 2 (max). Unless it is 2, the last result is empty. A skipped index has the bag -1."""

def embedding_renorm_(input: Tensor, indices: Tensor, max_norm: builtins.float, norm_type: builtins.float) -> Tensor:
    """Rescale in place each row of the matrix `input` at `indices` whose `norm_type`-norm exceeds `max_norm`."""

def empty(
    size: Shape | None = ...,
    /,
    *sizes: Shape | DType | DeviceLike | TensorOptions,
    dtype: Any = ...,
    out: Any = ...,
    **options: Any,
) -> Tensor:
    """Create a tensor of uninitialized values, with the shape given as integers or as one sequence.

    Example:
        >>> ctensor.empty(2, 3).shape
        ctensor.Size([2, 3])"""

def empty_like(input: Tensor, *trailing: DType | Device | str | TensorOptions, **options: Any) -> Tensor:
    """Create a tensor of uninitialized values with the shape and, by default, the options of `input`."""

def empty_strided(
    size: Shape, stride: Shape, *trailing: DType | Device | str | TensorOptions, **options: Any
) -> Tensor:
    """Create an uninitialized tensor with the given `size` and `stride`, in elements."""

def eq(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return `input == other`, element-wise."""

def equal(input: Tensor, other: Tensor) -> builtins.bool:
    """Return whether `input` and `other` have the same shape and equal elements."""

def erf(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the error function of each element."""

def erf_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `erf` in place."""

def erfc(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return `1 - erf(input)`, accurate for large `input`."""

def erfc_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `erfc` in place."""

def erfinv(input: Tensor, *, out: Any = ...) -> Tensor:
    """Return the inverse error function of each element."""

def exp(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return `e ** input`, element-wise."""

def exp2(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return `2 ** input`, element-wise."""

def exp2_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `exp2` in place."""

def exp_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `exp` in place."""

def expand_copy(input: Tensor, *args: Any, out: Any = ..., **kwargs: Any) -> Any:
    """Return a contiguous copy of the result of `expand`."""

def expm1(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return `exp(input) - 1`, accurate near zero."""

def expm1_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `expm1` in place."""

def eye(
    n: Index, m: Integer | None = ..., *trailing: DType | Device | str | TensorOptions, out: Any = ..., **options: Any
) -> Tensor:
    """Create an `n` by `m` matrix with ones on the diagonal and zeros elsewhere. `m` defaults to `n`."""

def fake_quantize_per_channel_affine(
    input: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    axis: builtins.int,
    quant_min: builtins.int,
    quant_max: builtins.int,
) -> Tensor:
    """Apply `fake_quantize_per_tensor_affine` with one `scale` and `zero_point` for each index along `axis`."""

def fake_quantize_per_tensor_affine(
    input: Tensor,
    scale: builtins.float | Tensor,
    zero_point: builtins.int | Tensor,
    quant_min: builtins.int,
    quant_max: builtins.int,
) -> Tensor:
    """Round each element to `(q - zero_point) * scale`, for an integer q in [`quant_min`, `quant_max`].

    The gradient passes unchanged, except where q was clamped."""

def feature_alpha_dropout(input: Tensor, p: builtins.float, train: builtins.bool) -> Tensor:
    """Apply `nn.functional.feature_alpha_dropout`."""

def feature_alpha_dropout_(input: Tensor, p: builtins.float, train: builtins.bool) -> Tensor:
    """Apply `nn.functional.feature_alpha_dropout` in place."""

def feature_dropout(input: Tensor, p: builtins.float, train: builtins.bool) -> Tensor:
    """Apply `nn.functional.dropout2d`."""

def feature_dropout_(input: Tensor, p: builtins.float, train: builtins.bool) -> Tensor:
    """Apply `nn.functional.dropout2d` in place."""

def fill(input: Tensor, value: Operand) -> Tensor:
    """Return a tensor like `input` with every element set to `value`."""

def fill_(input: Tensor, value: Operand) -> Tensor:
    """Set every element to `value`, a scalar or a 0-d tensor."""

def fix(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Round each element toward zero."""

def fix_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `fix` in place."""

def flatten(input: Tensor, start_dim: Index = ..., end_dim: Index = ...) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim`, inclusive, into one.

    Example:
        >>> ctensor.zeros(2, 3, 4).flatten(1).shape
        ctensor.Size([2, 12])"""

def flip(input: Tensor, *positional_dims: Dims, dims: Dims | None = ...) -> Tensor:
    """Return a copy with the order of elements reversed along `dims`."""

def fliplr(input: Tensor) -> Tensor:
    """Return a copy with dimension 1 (the columns) reversed."""

def flipud(input: Tensor) -> Tensor:
    """Return a copy with dimension 0 (the rows) reversed."""

float: DType
float16: DType
float32: DType
float64: DType
float8_e4m3fn: DType
float8_e5m2: DType

def float_power(
    input: Tensor | builtins.float, exponent: Tensor | builtins.float, *, out: Tensor | None = ...
) -> Tensor:
    """Raise `input` to the power `exponent`, in float64 or complex128."""

def floor(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Round each element toward negative infinity."""

def floor_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `floor` in place."""

def floor_divide(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return `input / other`, rounded toward negative infinity."""

def fmax(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return the element-wise maximum of `input` and `other`, ignoring NaN unless both are NaN."""

def fmin(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return the element-wise minimum of `input` and `other`, ignoring NaN unless both are NaN."""

def fmod(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return the remainder of `input / other`, with the sign of `input`."""

def frac(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the fractional part, `input - trunc(input)`."""

def frac_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `frac` in place."""

def frexp(input: Tensor, *, out: Any = ...) -> Any:
    """Decompose `input` into mantissas of magnitude in [0.5, 1) and int32 exponents. `ldexp` is the inverse."""

def from_dlpack(ext_tensor: Any, *, device: DeviceLike | None = ..., copy: Any = ...) -> Tensor:
    """Return a tensor that shares the memory of a DLPack producer or capsule.

    The tensor is read-only if that memory is. `copy=True` always copies, `copy=False` raises instead of copying,
    and None copies only if the memory cannot be shared on `device`.

    Example:
        >>> ctensor.from_dlpack(np.arange(3))
        tensor([0, 1, 2])"""

def from_file(
    filename: Any,
    shared: builtins.bool = ...,
    size: Integer | None = ...,
    *trailing: DType | Device | str | TensorOptions,
    offset: Index = ...,
    shape: Shape | None = ...,
    readonly: builtins.bool = ...,
    **options: Any,
) -> Tensor:
    """Return a tensor that memory-maps a file, starting at byte `offset`. Pages are read on first access.

    The result has `size` elements, or the given `shape`, in which one size may be -1. If both are None, it
    extends to the end of the file. With `shared=True`, writes update the file, which is created or extended
    as needed. Otherwise writes are private to the process. With `readonly=True`, writes raise. If `device`
    is a GPU, the result is a copy.

    Example:
        >>> np.arange(6, dtype=np.int32).tofile("values.bin")
        >>> ctensor.from_file("values.bin", dtype=ctensor.int32, shape=(-1, 3)).tolist()
        [[0, 1, 2], [3, 4, 5]]"""

def from_numpy(ndarray: Any) -> Tensor:
    """Return a tensor that shares the memory of `ndarray`.

    The tensor is read-only if the array is.

    Example:
        >>> array = np.zeros(3)
        >>> ctensor.from_numpy(array)[0] = 5
        >>> array
        array([5., 0., 0.])"""

def frombuffer(
    buffer: Any, *, dtype: DType, count: Index = ..., offset: Index = ..., requires_grad: builtins.bool = ...
) -> Tensor:
    """Return a 1-D tensor that shares the memory of a contiguous buffer.

    The tensor starts at byte `offset` and has `count` elements; a negative `count` selects the rest of the buffer.
    It is read-only if the buffer is."""

def full(
    size: Shape, fill_value: Operand, *trailing: DType | Device | str | TensorOptions, out: Any = ..., **options: Any
) -> Tensor:
    """Create a tensor of shape `size` filled with `fill_value`, whose type determines the default dtype.

    Example:
        >>> ctensor.full((3,), 7)
        tensor([7, 7, 7])"""

def full_like(
    input: Tensor, fill_value: Operand, *trailing: DType | Device | str | TensorOptions, **options: Any
) -> Tensor:
    """Create a tensor filled with `fill_value`, with the shape and, by default, the options of `input`."""

def gather(input: Tensor, dim: Index, index: Tensor, *, sparse_grad: builtins.bool = ..., out: Any = ...) -> Tensor:
    """Read the elements of `input` along `dim` at `index`, into a tensor with the shape of `index`.

    For a matrix and `dim=1`, `result[i][j] = input[i][index[i][j]]`. `sparse_grad` must be false.

    Example:
        >>> ctensor.tensor([[1, 2], [3, 4]]).gather(1, ctensor.tensor([[1], [0]])).tolist()
        [[2], [3]]"""

def gcd(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return the element-wise greatest common divisor."""

def gcd_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `gcd` in place."""

def ge(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return `input >= other`, element-wise."""

def geqrf(input: Tensor, *, out: Any = ...) -> Any:
    """Return the QR decomposition in LAPACK's packed form: R and the reflections' vectors in `a`, and their scales."""

def ger(input: Tensor, vec2: Tensor, *, out: Any = ...) -> Tensor:
    """Return the outer product of the vectors `input` and `vec2`."""

def get_device(input: Tensor) -> builtins.int:
    """Return the CUDA device index, or -1 for a CPU tensor."""

def get_float32_matmul_precision() -> str:
    """Return the minimum precision of float32 matrix multiplication."""

def get_include() -> str:
    """Return the compiler include directory for `<ctensor/ctensor.hpp>` and `ctensor.capi`."""

def get_rng_state() -> Tensor:
    """Return the state of the default CPU generator as a uint8 tensor."""

def gradient(
    input: Tensor,
    *,
    spacing: Any = ...,
    dim: Dims | None = ...,
    edge_order: builtins.int = ...,
    axis: Dims | None = ...,
) -> tuple[Tensor, ...]:
    """Estimate the derivative along each of `dim` by central differences.

    `spacing` holds the sample distance or the coordinates for each dimension. `edge_order`, 1 or 2, is the order of
    the one-sided differences at the boundaries."""

def greater(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return `input > other`, element-wise."""

def greater_equal(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return `input >= other`, element-wise."""

def grid_sampler(
    input: Tensor,
    grid: Tensor,
    interpolation_mode: builtins.int,
    padding_mode: builtins.int,
    align_corners: builtins.bool,
) -> Tensor:
    """Compute `nn.functional.grid_sample`, with each mode given as its index in that function's list."""

def grid_sampler_2d(
    input: Tensor,
    grid: Tensor,
    interpolation_mode: builtins.int,
    padding_mode: builtins.int,
    align_corners: builtins.bool,
) -> Tensor:
    """Compute `nn.functional.grid_sample`, with each mode given as its index in that function's list."""

def grid_sampler_3d(
    input: Tensor,
    grid: Tensor,
    interpolation_mode: builtins.int,
    padding_mode: builtins.int,
    align_corners: builtins.bool,
) -> Tensor:
    """Compute `nn.functional.grid_sample`, with each mode given as its index in that function's list."""

def group_norm(
    input: Tensor,
    num_groups: builtins.int,
    weight: Tensor | None = ...,
    bias: Tensor | None = ...,
    eps: builtins.float = ...,
    cudnn_enabled: builtins.bool = ...,
) -> Tensor:
    """Standardize each of `num_groups` groups of a sample's channels, as `nn.functional.group_norm` does."""

def gru(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """Run a GRU over sequences, and return the output and the final states.

    The arguments are `(input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first)`, or
    for a packed batch `(data, batch_sizes, hx, params, has_biases, num_layers, dropout, train, bidirectional)`.
    `params` lists the weights in the order of the module's parameters."""

def gru_cell(
    input: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = ..., b_hh: Tensor | None = ...
) -> Any:
    """Run one time step of a GRU on `input`, of shape [batch, features], and return the new `hx`."""

def gt(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return `input > other`, element-wise."""

half: DType

def hamming_window(
    window_length: builtins.int,
    periodic: builtins.bool = ...,
    alpha: builtins.float = ...,
    beta: builtins.float = ...,
    *trailing: DType | Device | str | TensorOptions,
    **options: Any,
) -> Tensor:
    """Return the Hamming window, `alpha - beta * cos(t)` for t from 0 to 2 * pi.

    A `periodic` window is a symmetric window of `window_length + 1` points without its last point."""

def hann_window(
    window_length: builtins.int,
    periodic: builtins.bool = ...,
    *trailing: DType | Device | str | TensorOptions,
    **options: Any,
) -> Tensor:
    """Return the Hann window, `(1 - cos(t)) / 2` for t from 0 to 2 * pi.

    A `periodic` window is a symmetric window of `window_length + 1` points without its last point."""

def hardshrink(input: Tensor, lambd: builtins.float = ..., *, out: Any = ...) -> Tensor:
    """Zero the elements whose magnitude is at most `lambd`."""

def heaviside(input: Tensor, values: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return 0 where `input` is negative, 1 where it is positive, and `values` where it is zero."""

def hinge_embedding_loss(
    input: Tensor, target: Tensor, margin: builtins.float = ..., reduction: builtins.int = ...
) -> Tensor:
    """Return `nn.functional.hinge_embedding_loss`. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""

def histc(
    input: Tensor, bins: builtins.int = ..., min: builtins.float = ..., max: builtins.float = ..., *, out: Any = ...
) -> Tensor:
    """Count the elements in `bins` equal-width bins over [`min`, `max`], or over the data range if `min == max`."""

def histogram(
    input: Tensor,
    bins: builtins.int | Tensor = ...,
    *,
    range: tuple[builtins.float, builtins.float] | list[builtins.float] | None = ...,
    weight: Tensor | None = ...,
    density: builtins.bool = ...,
    out: Any = ...,
) -> Any:
    """Return the count, or the sum of `weight`, in each bin, and the bin edges.

    `bins` is a tensor of edges, or the number of equal-width bins in `range`. `density` normalizes the integral to 1."""

def histogramdd(
    input: Tensor,
    bins: builtins.int | Sequence[builtins.int | Tensor],
    range: Sequence[builtins.float] | None = ...,
    weight: Tensor | None = ...,
    density: builtins.bool = ...,
) -> Any:
    """Return the `histogram` of points whose coordinates are in the last dimension, and the edges for each coordinate.

    `bins` has an item for each coordinate, or is one number for all. `range` has two limits for each coordinate."""

def hsplit(
    input: Tensor, *args: Shape, sections: builtins.int | None = ..., indices: Shape | None = ...
) -> tuple[Tensor, ...]:
    """Split `input` along dimension 1 as `tensor_split` does. `sections` must divide the size."""

def hstack(tensors: Tensors, *, out: Any = ...) -> Tensor:
    """Concatenate `tensors` along dimension 1, or along dimension 0 if they are vectors."""

def hypot(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return `sqrt(input ** 2 + other ** 2)`, without intermediate overflow."""

def i0(input: Tensor, *, out: Any = ...) -> Tensor:
    """Return the modified Bessel function of the first kind and order 0 of each element."""

def igamma(input: Tensor, other: Tensor, *, out: Any = ...) -> Tensor:
    """Return the regularized lower incomplete gamma function: the CDF of Gamma(`input`, 1) at `other`."""

def igammac(input: Tensor, other: Tensor, *, out: Any = ...) -> Tensor:
    """Return `1 - igamma(input, other)`, accurate where that is small."""

def imag(input: Tensor) -> Tensor:
    """Return a view of the imaginary part of a complex tensor."""

def index_add(
    input: Tensor, dim: builtins.int, index: Tensor, source: Tensor, *, alpha: Number = ..., out: Any = ...
) -> Tensor:
    """Copy `input`, then add `alpha` times slice `i` of `source` to slice `index[i]` along `dim`."""

def index_copy(input: Tensor, dim: builtins.int, index: Tensor, source: Tensor, *, out: Any = ...) -> Tensor:
    """Copy `input`, then write slice `i` of `source` to slice `index[i]` along `dim`."""

def index_fill(input: Tensor, dim: builtins.int, index: Tensor, value: Operand, *, out: Any = ...) -> Tensor:
    """Copy `input`, then fill the slices at `index` along `dim` with `value`."""

def index_put(input: Tensor, indices: Indices, values: Operand, accumulate: builtins.bool = ...) -> Tensor:
    """Return a copy of `input` with `index_put_` applied."""

def index_put_(input: Tensor, indices: Indices, values: Operand, accumulate: builtins.bool = ...) -> Tensor:
    """Assign `input[indices] = values`. With `accumulate`, add instead, once for each occurrence of an index."""

def index_reduce(
    input: Tensor,
    dim: builtins.int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: builtins.bool = ...,
    out: Any = ...,
) -> Tensor:
    """Reduce slice `i` of `source` into slice `index[i]` along `dim` of a copy of `input`.

    `reduce` is "prod", "mean", "amax" or "amin". See `scatter_reduce` for `include_self`."""

def index_select(input: Tensor, dim: Index, index: Operand, *, out: Any = ...) -> Tensor:
    """Return a copy of the slices along `dim` that the vector `index` lists. Indices must be non-negative.

    Example:
        >>> ctensor.tensor([10, 20, 30]).index_select(0, ctensor.tensor([2, 0]))
        tensor([30, 10])"""

def initial_seed() -> builtins.int:
    """Return the most recent seed of the default CPU generator."""

def inner(input: Tensor, other: Tensor, *, out: Any = ...) -> Tensor:
    """Contract the last dimensions of `input` and `other`, without conjugation. A 0-d operand scales the other."""

def instance_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: builtins.bool,
    momentum: builtins.float,
    eps: builtins.float,
    cudnn_enabled: builtins.bool,
) -> Tensor:
    """Standardize each channel of each sample of `input`, as `nn.functional.instance_norm` does."""

int: DType
int16: DType
int32: DType
int64: DType
int8: DType

def inverse(input: Tensor, *, out: Any = ...) -> Tensor:
    """Return the inverse of each square matrix."""

def is_complex(input: Tensor) -> builtins.bool:
    """Return whether the dtype is complex."""

def is_conj(input: Tensor) -> builtins.bool:
    """Return whether `input` is a conjugate view."""

def is_floating_point(input: Tensor) -> builtins.bool:
    """Return whether the dtype is a real floating-point dtype."""

def is_inference(input: Tensor) -> builtins.bool:
    """Return False, because ctensor has no tensors of this kind."""

def is_neg(input: Tensor) -> builtins.bool:
    """Return whether `input` is the imaginary part of a conjugate view."""

def is_nonzero(input: Tensor) -> builtins.bool:
    """Return whether the value of a one-element tensor is nonzero."""

def is_same_size(input: Tensor, other: Tensor) -> builtins.bool:
    """Return whether `input` and `other` have the same shape."""

def is_signed(input: Tensor) -> builtins.bool:
    """Return whether the dtype can represent negative values."""

def is_storage(obj: object) -> builtins.bool:
    """Return whether `obj` is a typed or untyped storage."""

def is_tensor(obj: object) -> builtins.bool:
    """Return whether `obj` is a tensor."""

def isclose(
    input: Tensor, other: Tensor, rtol: builtins.float = ..., atol: builtins.float = ..., equal_nan: builtins.bool = ...
) -> Tensor:
    """Test `abs(input - other) <= atol + rtol * abs(other)` element-wise. With `equal_nan`, NaN equals NaN."""

def isfinite(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Test whether each element is neither NaN nor infinite."""

def isin(
    elements: Tensor | Number | None = ...,
    test_elements: Tensor | Number | None = ...,
    *,
    assume_unique: builtins.bool = ...,
    invert: builtins.bool = ...,
    element: Number | None = ...,
    test_element: Number | None = ...,
    out: Any = ...,
) -> Tensor:
    """Test whether each of `elements` occurs in `test_elements`.

    `invert` negates the result, and `assume_unique` is ignored. `element` and `test_element` are keywords for scalars."""

def isinf(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Test each element for positive or negative infinity."""

def isnan(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Test each element for NaN."""

def isneginf(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Test each element for negative infinity."""

def isposinf(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Test each element for positive infinity."""

def isreal(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Test whether the imaginary part of each element is 0."""

def istft(
    input: Tensor,
    n_fft: builtins.int,
    hop_length: builtins.int | None = ...,
    win_length: builtins.int | None = ...,
    window: Tensor | None = ...,
    center: builtins.bool = ...,
    normalized: builtins.bool = ...,
    onesided: builtins.bool | None = ...,
    length: builtins.int | None = ...,
    return_complex: builtins.bool = ...,
) -> Tensor:
    """Return the least-squares inverse of `stft`, whose parameters these are.

    `input` is complex, of shape [..., frequencies, frames]. The signal is truncated or zero-padded to `length` samples,
    and is real unless `return_complex` is True. Every sample must lie under a nonzero part of some frame's window."""

def kaiser_window(
    window_length: builtins.int,
    periodic: builtins.bool = ...,
    beta: builtins.float = ...,
    *trailing: DType | Device | str | TensorOptions,
    **options: Any,
) -> Tensor:
    """Return the Kaiser window, `i0(beta * sqrt(1 - x ** 2)) / i0(beta)` for x from -1 to 1.

    A `periodic` window is a symmetric window of `window_length + 1` points without its last point."""

def kl_div(input: Tensor, target: Tensor, reduction: builtins.int = ..., *, log_target: builtins.bool = ...) -> Tensor:
    """Return `nn.functional.kl_div`. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""

def kron(input: Tensor, other: Tensor, *, out: Any = ...) -> Tensor:
    """Return the Kronecker product: the block tensor that holds `other` times each element of `input`."""

def kthvalue(
    input: Tensor,
    k: Index,
    dim: Index = ...,
    keepdim: builtins.bool = ...,
    *,
    out: Any = ...,
    axis: Index = ...,
    keepdims: builtins.bool = ...,
) -> Any:
    """Return the `k`th smallest value along `dim` and its index. `k` starts at 1."""

def layer_norm(
    input: Tensor,
    normalized_shape: Shape,
    weight: Tensor | None = ...,
    bias: Tensor | None = ...,
    eps: builtins.float = ...,
) -> Tensor:
    """Normalize the trailing dimensions to zero mean and unit variance, as `nn.functional.layer_norm` does."""

def lcm(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return the element-wise least common multiple."""

def lcm_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `lcm` in place."""

def ldexp(input: Tensor, other: Tensor, *, out: Any = ...) -> Tensor:
    """Return `input * 2 ** other`."""

def le(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return `input <= other`, element-wise."""

def lerp(input: Tensor, end: Tensor, weight: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return the linear interpolation `input + weight * (end - input)`, exact for weights 0 and 1."""

def less(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return `input < other`, element-wise."""

def less_equal(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return `input <= other`, element-wise."""

def lgamma(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return `log(abs(gamma(input)))`, element-wise."""

def linspace(
    start: Operand,
    end: Operand,
    steps: Index,
    *trailing: DType | Device | str | TensorOptions,
    out: Any = ...,
    **options: Any,
) -> Tensor:
    """Create a vector of `steps` evenly spaced values from `start` to `end`, inclusive.

    Example:
        >>> ctensor.linspace(0, 1, 3)
        tensor([0.0000, 0.5000, 1.0000])"""

def log(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the natural logarithm of each element."""

def log10(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the base-10 logarithm of each element."""

def log10_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `log10` in place."""

def log1p(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return `log(1 + input)`, accurate near zero."""

def log1p_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `log1p` in place."""

def log2(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the base-2 logarithm of each element."""

def log2_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `log2` in place."""

def log_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `log` in place."""

def log_softmax(input: Tensor, dim: Index, dtype: DType | None = ..., *, out: Any = ...) -> Tensor:
    """Return `log(softmax(input, dim))`, computed without intermediate underflow."""

def logaddexp(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return `log(exp(input) + exp(other))`, without intermediate overflow."""

def logaddexp2(input: Tensor, other: Tensor, *, out: Any = ...) -> Tensor:
    """Return `log2(2 ** input + 2 ** other)`, without intermediate overflow."""

def logcumsumexp(input: Tensor, dim: builtins.int, *, out: Any = ...) -> Tensor:
    """Return `log(cumsum(exp(input), dim))`, without intermediate overflow."""

def logdet(input: Tensor) -> Tensor:
    """Return the natural logarithm of each determinant, which is NaN where a real determinant is negative."""

def logical_and(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return the element-wise logical AND. Nonzero elements are true."""

def logical_not(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the element-wise logical NOT. Nonzero elements are true."""

def logical_or(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return the element-wise logical OR. Nonzero elements are true."""

def logical_xor(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return the element-wise logical XOR. Nonzero elements are true."""

def logit(input: Tensor, eps: builtins.float | None = ..., *, out: Any = ...) -> Tensor:
    """Return `log(input / (1 - input))`. If `eps` is passed, clamp `input` to [eps, 1 - eps] first."""

def logit_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `logit` in place."""

def logspace(
    start: Operand,
    end: Operand,
    steps: Index,
    base: builtins.float = ...,
    *trailing: DType | Device | str | TensorOptions,
    out: Any = ...,
    **options: Any,
) -> Tensor:
    """Create a vector of `base` raised to `steps` evenly spaced exponents from `start` to `end`, inclusive."""

def logsumexp(
    input: Tensor, dim: Dims, keepdim: builtins.bool = ..., *, out: Any = ..., keepdims: builtins.bool = ...
) -> Tensor:
    """Return `log(sum(exp(input)))` over `dim`, computed without intermediate overflow."""

long: DType

def lstm(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """Run an LSTM over sequences, and return the output and the final states.

    The arguments are `(input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first)`, or
    for a packed batch `(data, batch_sizes, hx, params, has_biases, num_layers, dropout, train, bidirectional)`.
    `params` lists the weights in the order of the module's parameters."""

def lstm_cell(
    input: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = ..., b_hh: Tensor | None = ...
) -> Any:
    """Run one time step of an LSTM on `input`, of shape [batch, features], and return the new `hx`."""

def lt(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return `input < other`, element-wise."""

def lu(
    input: Tensor, pivot: builtins.bool = ..., get_infos: builtins.bool = ..., *, out: Any = ...
) -> tuple[Tensor, ...]:
    """Return the packed factors and the pivots of `linalg.lu_factor_ex`, and with `get_infos` its status too."""

def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor, *, out: Any = ...) -> Tensor:
    """Solve `A @ X = input` for X, given the results of `linalg.lu_factor(A)`."""

def lu_unpack(
    LU_data: Tensor,
    LU_pivots: Tensor,
    unpack_data: builtins.bool = ...,
    unpack_pivots: builtins.bool = ...,
    *,
    out: Any = ...,
) -> Any:
    """Convert the results of `linalg.lu_factor` to the matrices P, L and U. Those that are not unpacked are empty."""

def manual_seed(seed: Any) -> Generator:
    """Seed the default generator of every device, and return the CPU generator."""

def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: builtins.float = ..., reduction: builtins.int = ...
) -> Tensor:
    """Return `nn.functional.margin_ranking_loss`. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""

def masked_fill(input: Tensor, mask: Operand, value: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Replace the elements where `mask` is true with `value`.

    `value` is converted to the dtype of `input`. The out-of-place result is contiguous.

    Example:
        >>> x = ctensor.tensor([1, 2, 3])
        >>> x.masked_fill(x > 1, 0)
        tensor([1, 0, 0])"""

def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Return a copy of `input`, broadcast with `mask`, with `masked_scatter_` applied."""

def masked_select(input: Tensor, mask: Tensor, *, out: Any = ...) -> Tensor:
    """Return a vector of the elements of `input` where `mask` is true, after broadcasting both."""

def matmul(input: Operand, other: Operand, *, out: Any = ...) -> Tensor:
    """Return the matrix product of `input` and `other`, broadcasting the batch dimensions.

    A 1-D `input` is treated as a row and a 1-D `other` as a column; that dimension is removed from the result.

    Example:
        >>> ctensor.tensor([[1, 2], [3, 4]]) @ ctensor.tensor([1, 1])
        tensor([3, 7])"""

def matrix_exp(input: Tensor) -> Tensor:
    """Return the exponential of each square matrix."""

def matrix_power(input: Tensor, n: builtins.int, *, out: Any = ...) -> Tensor:
    """Raise each square matrix to the integer power `n`."""

def max(
    input: Tensor,
    dim: Any = ...,
    keepdim: builtins.bool = ...,
    *,
    other: Tensor | None = ...,
    out: Any = ...,
    axis: Any = ...,
    keepdims: builtins.bool = ...,
) -> Any:
    """Return the maximum of all elements, or its values and indices along `dim`.

    With a second tensor `other`, return the element-wise `maximum`. NaN propagates.

    Example:
        >>> values, indices = ctensor.tensor([[1, 5], [4, 2]]).max(dim=1)
        >>> values
        tensor([5, 4])"""

def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    dilation: Sizes = ...,
    ceil_mode: builtins.bool = ...,
    return_indices: builtins.bool = ...,
) -> Any:
    """Return the maximum of each window. NaN propagates.

    `stride` defaults to `kernel_size`, and `ceil_mode` adds a last window that extends past the padded input.
    With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
    flattened spatial dimensions."""

def max_pool1d_with_indices(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    dilation: Sizes = ...,
    ceil_mode: builtins.bool = ...,
    return_indices: builtins.bool = ...,
) -> Any:
    """Return the maximum of each window. NaN propagates.

    `stride` defaults to `kernel_size`, and `ceil_mode` adds a last window that extends past the padded input.
    With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
    flattened spatial dimensions."""

def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    dilation: Sizes = ...,
    ceil_mode: builtins.bool = ...,
    return_indices: builtins.bool = ...,
) -> Any:
    """Return the maximum of each window. NaN propagates.

    `stride` defaults to `kernel_size`, and `ceil_mode` adds a last window that extends past the padded input.
    With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
    flattened spatial dimensions."""

def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    dilation: Sizes = ...,
    ceil_mode: builtins.bool = ...,
    return_indices: builtins.bool = ...,
) -> Any:
    """Return the maximum of each window. NaN propagates.

    `stride` defaults to `kernel_size`, and `ceil_mode` adds a last window that extends past the padded input.
    With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
    flattened spatial dimensions."""

def maximum(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return the element-wise maximum of `input` and `other`. NaN propagates."""

def mean(
    input: Tensor,
    dim: Dims | None = ...,
    keepdim: builtins.bool = ...,
    *,
    dtype: DType | None = ...,
    out: Tensor | None = ...,
    axis: Dims | None = ...,
    keepdims: builtins.bool = ...,
) -> Tensor:
    """Return the arithmetic mean over `dim`, or over all elements.

    Integer input requires a floating-point `dtype`. `keepdim` retains the reduced dimensions with size 1.

    Example:
        >>> ctensor.tensor([[1.0, 3.0], [5.0, 7.0]]).mean(dim=1)
        tensor([2., 6.])"""

def median(
    input: Tensor,
    dim: builtins.int | None = ...,
    keepdim: builtins.bool = ...,
    *,
    out: Any = ...,
    axis: builtins.int | None = ...,
    keepdims: builtins.bool = ...,
) -> Any:
    """Return the median, or with `dim` the values and indices along it. NaN propagates.

    The median of an even number of elements is the lower of the two middle values."""

def meshgrid(*tensors: Tensor | Tensors, indexing: str | None = ...) -> tuple[Tensor, ...]:
    """Return coordinate grids, as views that expand each vector along its own dimension.

    `indexing="xy"` swaps the first two dimensions; the default is "ij"."""

def min(
    input: Tensor,
    dim: Any = ...,
    keepdim: builtins.bool = ...,
    *,
    other: Tensor | None = ...,
    out: Any = ...,
    axis: Any = ...,
    keepdims: builtins.bool = ...,
) -> Any:
    """Return the minimum of all elements, or its values and indices along `dim`.

    With a second tensor `other`, return the element-wise `minimum`. NaN propagates.

    Example:
        >>> values, indices = ctensor.tensor([[1, 5], [4, 2]]).min(dim=1)
        >>> values
        tensor([1, 2])"""

def minimum(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return the element-wise minimum of `input` and `other`. NaN propagates."""

def mm(input: Tensor, mat2: Tensor, *, out: Any = ...) -> Tensor:
    """Return the product of two matrices, without broadcasting."""

def mode(
    input: Tensor,
    dim: builtins.int = ...,
    keepdim: builtins.bool = ...,
    *,
    out: Any = ...,
    axis: builtins.int = ...,
    keepdims: builtins.bool = ...,
) -> Any:
    """Return the most frequent value along `dim`, the smallest if there are ties, and its last index."""

def moveaxis(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    """Return a view with the dimensions `source` moved to `destination`. The others keep their order."""

def movedim(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    """Return a view with the dimensions `source` moved to `destination`. The others keep their order."""

def msort(input: Tensor, *, out: Any = ...) -> Tensor:
    """Return the values of `input`, sorted along dimension 0."""

def mul(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return `input * other`, element-wise."""

def multinomial(
    input: Tensor,
    num_samples: builtins.int,
    replacement: builtins.bool = ...,
    *,
    generator: Generator | None = ...,
    out: Any = ...,
) -> Tensor:
    """Sample `num_samples` indices from a vector of weights, or from each row of a matrix of weights.

    The weights need not sum to 1. Without `replacement`, an index occurs at most once in each row."""

def multiply(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return `input * other`, element-wise."""

def mv(input: Tensor, vec: Tensor, *, out: Any = ...) -> Tensor:
    """Return the product of a matrix and a vector."""

def mvlgamma(input: Tensor, p: builtins.int, *, out: Any = ...) -> Tensor:
    """Return the logarithm of the multivariate gamma function of dimension `p`, defined for `input > (p - 1) / 2`."""

def nan_to_num(
    input: Tensor,
    nan: builtins.float | None = ...,
    posinf: builtins.float | None = ...,
    neginf: builtins.float | None = ...,
    *,
    out: Any = ...,
) -> Tensor:
    """Replace NaN with `nan`, and the infinities with `posinf` and `neginf`.

    The defaults are 0 and the maximum and minimum finite values of the dtype."""

def nan_to_num_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `nan_to_num` in place."""

def nanmean(
    input: Tensor,
    dim: Dims | None = ...,
    keepdim: builtins.bool = ...,
    *,
    dtype: DType | None = ...,
    out: Any = ...,
    axis: Dims | None = ...,
    keepdims: builtins.bool = ...,
) -> Tensor:
    """Return the mean of the non-NaN elements over `dim`, or over all elements."""

def nanmedian(
    input: Tensor,
    dim: builtins.int | None = ...,
    keepdim: builtins.bool = ...,
    *,
    out: Any = ...,
    axis: builtins.int | None = ...,
    keepdims: builtins.bool = ...,
) -> Any:
    """Return the median, or with `dim` the values and indices along it. NaN is ignored.

    The median of an even number of elements is the lower of the two middle values."""

def nanquantile(
    input: Tensor,
    q: builtins.float | Tensor,
    dim: builtins.int | None = ...,
    keepdim: builtins.bool = ...,
    *,
    interpolation: str = ...,
    out: Any = ...,
    axis: builtins.int | None = ...,
    keepdims: builtins.bool = ...,
) -> Tensor:
    """Return the quantiles `q` along `dim`, or of all elements. NaN is ignored.

    `interpolation` is 'linear', 'lower', 'higher', 'midpoint' or 'nearest'."""

def nansum(
    input: Tensor,
    dim: Dims | None = ...,
    keepdim: builtins.bool = ...,
    *,
    dtype: DType | None = ...,
    out: Any = ...,
    axis: Dims | None = ...,
    keepdims: builtins.bool = ...,
) -> Tensor:
    """Return the sum over `dim`, or over all elements, treating NaN as 0."""

def narrow(input: Tensor, dim: Index, start: Index, length: Index) -> Tensor:
    """Return a view of the indices [`start`, `start + length`) along `dim`."""

def narrow_copy(
    input: Tensor, dim: builtins.int, start: builtins.int, length: builtins.int, *, out: Any = ...
) -> Tensor:
    """Return a contiguous copy of `input.narrow(dim, start, length)`."""

def native_channel_shuffle(input: Tensor, groups: builtins.int) -> Tensor:
    """Divide dimension 1 into `groups` groups of consecutive channels, and interleave them."""

def native_dropout(input: Tensor, p: builtins.float, train: builtins.bool | None) -> tuple[Tensor, Tensor]:
    """Return `dropout`, and the bool mask of the elements that it keeps. A `train` of None means True."""

def ne(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return `input != other`, element-wise."""

def neg(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Negate each element."""

def neg_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `neg` in place."""

def negative(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Negate each element."""

def negative_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `negative` in place."""

def nelement(input: Tensor) -> builtins.int:
    """Return the number of elements."""

def nextafter(input: Tensor, other: Tensor, *, out: Any = ...) -> Tensor:
    """Return the next floating-point value after `input` in the direction of `other`."""

def nonzero(input: Tensor, *, as_tuple: builtins.bool = ..., out: Any = ...) -> Any:
    """Return the indices of the nonzero elements: one row each, or with `as_tuple` one vector per dimension."""

def nonzero_static(input: Tensor, *, size: builtins.int, fill_value: builtins.int = ..., out: Any = ...) -> Tensor:
    """Return the first `size` rows of `nonzero(input)`. If there are fewer, the others hold `fill_value`."""

def norm(
    input: Tensor,
    p: builtins.float | str | None = ...,
    dim: Dims | None = ...,
    keepdim: builtins.bool = ...,
    dtype: DType | None = ...,
    *,
    out: Any = ...,
    axis: Dims | None = ...,
    keepdims: builtins.bool = ...,
) -> Tensor:
    """Return the vector norm of order `p` over `dim`, or over all elements.

    `p="fro"` is the Frobenius norm, and `p="nuc"` the sum of the singular values."""

def normal(
    mean: builtins.float | Tensor = ...,
    std: builtins.float | Tensor = ...,
    size: Shape | None = ...,
    *trailing: DType | Device | str | TensorOptions,
    generator: Generator | None = ...,
    out: Any = ...,
    **options: Any,
) -> Tensor:
    """Sample from normal distributions with the given `mean` and standard deviation `std`.

    If either is a tensor, the result has their broadcast shape. If both are scalars, `size` gives the shape."""

def not_equal(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return `input != other`, element-wise."""

def numel(input: Tensor) -> builtins.int:
    """Return the number of elements."""

def ones(
    size: Shape | None = ...,
    /,
    *sizes: Shape | DType | DeviceLike | TensorOptions,
    dtype: Any = ...,
    out: Any = ...,
    **options: Any,
) -> Tensor:
    """Create a tensor of ones, with the shape given as integers or as one sequence.

    Example:
        >>> ctensor.ones(3)
        tensor([1., 1., 1.])"""

def ones_like(input: Tensor, *trailing: DType | Device | str | TensorOptions, **options: Any) -> Tensor:
    """Create a tensor of ones with the shape and, by default, the options of `input`."""

def orgqr(input: Tensor, input2: Tensor, *, out: Any = ...) -> Tensor:
    """Return `linalg.householder_product(input, input2)`."""

def ormqr(
    input: Tensor,
    input2: Tensor,
    input3: Tensor,
    left: builtins.bool = ...,
    transpose: builtins.bool = ...,
    *,
    out: Any = ...,
) -> Tensor:
    """Return `Q @ input3`, or `input3 @ Q` if `left` is False, for the square Q of `input, input2 = geqrf(A)`.

    With `transpose`, `Q.mH` replaces Q."""

def outer(input: Tensor, vec2: Tensor, *, out: Any = ...) -> Tensor:
    """Return the outer product of the vectors `input` and `vec2`."""

def pairwise_distance(
    input: Tensor,
    other: Tensor,
    p: builtins.float = ...,
    eps: builtins.float = ...,
    keepdim: builtins.bool = ...,
    *,
    keepdims: builtins.bool = ...,
) -> Tensor:
    """Return the `p`-norm of `input - other + eps` along the last dimension."""

def pdist(input: Tensor, p: builtins.float = ...) -> Tensor:
    """Return the `p`-norm distance between each pair of rows `i < j` of the matrix `input`, ordered by `i`."""

def permute(input: Tensor, *order: Dims, dims: Dims | None = ...) -> Tensor:
    """Return a view whose dimension `i` is dimension `dims[i]` of `input`.

    Example:
        >>> ctensor.zeros(2, 3, 4).permute(2, 0, 1).shape
        ctensor.Size([4, 2, 3])"""

def permute_copy(input: Tensor, *args: Any, out: Any = ..., **kwargs: Any) -> Any:
    """Return a contiguous copy of the result of `permute`."""

def pinverse(input: Tensor, rcond: builtins.float = ...) -> Tensor:
    """Return the Moore-Penrose pseudoinverse of each matrix.

    Singular values up to `rcond` times the largest are treated as zero."""

def pixel_shuffle(input: Tensor, upscale_factor: builtins.int) -> Tensor:
    """Rearrange shape [..., C * r * r, H, W] to [..., C, H * r, W * r], where r is `upscale_factor`."""

def pixel_unshuffle(input: Tensor, downscale_factor: builtins.int) -> Tensor:
    """Rearrange shape [..., C, H * r, W * r] to [..., C * r * r, H, W], where r is `downscale_factor`."""

def poisson(input: Tensor, generator: Generator | None = ...) -> Tensor:
    """Sample from Poisson distributions with the rates `input`. The result has the dtype of `input`."""

def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: builtins.bool,
    full: builtins.bool,
    eps: builtins.float,
    reduction: builtins.int,
) -> Tensor:
    """Return `nn.functional.poisson_nll_loss`. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""

def polar(abs: Tensor, angle: Tensor, *, out: Any = ...) -> Tensor:
    """Construct a complex tensor from the magnitudes `abs` and the angles `angle`, in radians."""

def polygamma(n: builtins.int, input: Tensor, *, out: Any = ...) -> Tensor:
    """Return the `n`th derivative of `digamma` at each element."""

def positive(input: Tensor) -> Tensor:
    """Return `input` itself."""

def pow(input: Operand, exponent: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Raise `input` to the power `exponent`, element-wise."""

def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """Return `leaky_relu` with the slopes in `weight`: one for all elements, or one per channel (dimension 1)."""

def prod(
    input: Tensor,
    dim: Dims | None = ...,
    keepdim: builtins.bool = ...,
    *,
    dtype: DType | None = ...,
    out: Tensor | None = ...,
    axis: Dims | None = ...,
    keepdims: builtins.bool = ...,
) -> Tensor:
    """Return the product over `dim`, or over all elements. `dtype` defaults to int64 for bool and integer input."""

def put(input: Tensor, index: Tensor, source: Tensor, accumulate: builtins.bool = ...) -> Tensor:
    """Return a copy of `input` with `source` written, or with `accumulate` added, at the flat indices `index`."""

def qr(input: Tensor, some: builtins.bool = ..., *, out: Any = ...) -> Any:
    """Return `linalg.qr(input)`, reduced if `some` is True and complete otherwise."""

def quantile(
    input: Tensor,
    q: builtins.float | Tensor,
    dim: builtins.int | None = ...,
    keepdim: builtins.bool = ...,
    *,
    interpolation: str = ...,
    out: Any = ...,
    axis: builtins.int | None = ...,
    keepdims: builtins.bool = ...,
) -> Tensor:
    """Return the quantiles `q` along `dim`, or of all elements. NaN propagates.

    `interpolation` is 'linear', 'lower', 'higher', 'midpoint' or 'nearest'."""

def rad2deg(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Convert angles from radians to degrees."""

def rad2deg_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `rad2deg` in place."""

def rand(
    *size: Shape | DType | DeviceLike | TensorOptions, generator: Generator | None = ..., out: Any = ..., **options: Any
) -> Tensor:
    """Create a tensor of uniform samples from [0, 1).

    Example:
        >>> ctensor.rand(2, 3).shape
        ctensor.Size([2, 3])"""

def rand_like(
    input: Tensor, *trailing: DType | Device | str | TensorOptions, generator: Generator | None = ..., **options: Any
) -> Tensor:
    """Create uniform samples from [0, 1), with the shape and, by default, the options of `input`."""

def randint(
    *arguments: Any | DType | DeviceLike | TensorOptions,
    low: Integer | None = ...,
    high: Integer | None = ...,
    size: Shape | None = ...,
    generator: Generator | None = ...,
    out: Any = ...,
    **options: Any,
) -> Tensor:
    """Create a tensor of uniform random integers in [`low`, `high`).

    The signature is `randint(low=0, high, size)`.

    Example:
        >>> rolls = ctensor.randint(1, 7, (100,))
        >>> bool(((rolls >= 1) & (rolls <= 6)).all())
        True"""

def randint_like(
    input: Tensor,
    *bounds: Any | DType | DeviceLike | TensorOptions,
    low: Integer | None = ...,
    high: Integer | None = ...,
    generator: Generator | None = ...,
    **options: Any,
) -> Tensor:
    """Create random integers in [`low`, `high`), with the shape and, by default, the options of `input`."""

def randn(
    *size: Shape | DType | DeviceLike | TensorOptions, generator: Generator | None = ..., out: Any = ..., **options: Any
) -> Tensor:
    """Create a tensor of standard normal samples.

    Example:
        >>> ctensor.randn(2, 3).shape
        ctensor.Size([2, 3])"""

def randn_like(
    input: Tensor, *trailing: DType | Device | str | TensorOptions, generator: Generator | None = ..., **options: Any
) -> Tensor:
    """Create standard normal samples, with the shape and, by default, the options of `input`."""

def randperm(
    n: Index,
    *trailing: DType | Device | str | TensorOptions,
    generator: Generator | None = ...,
    out: Any = ...,
    **options: Any,
) -> Tensor:
    """Create a random permutation of the integers in [0, `n`)."""

def ravel(input: Tensor) -> Tensor:
    """Return the elements as a contiguous vector."""

def real(input: Tensor) -> Tensor:
    """Return a view of the real part. A real tensor is returned unchanged."""

def reciprocal(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return `1 / input`, element-wise."""

def reciprocal_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `reciprocal` in place."""

def relu(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return `max(input, 0)`, element-wise."""

def relu_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `relu` in place."""

def remainder(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return the remainder of `input / other`, with the sign of `other`."""

def renorm(input: Tensor, p: builtins.float, dim: builtins.int, maxnorm: builtins.float, *, out: Any = ...) -> Tensor:
    """Rescale each slice along `dim` whose `p`-norm exceeds `maxnorm`, so that its norm is `maxnorm`."""

def repeat_interleave(
    input: Tensor | None = ...,
    repeats: Integer | Tensor | None = ...,
    dim: Integer | None = ...,
    *,
    output_size: Integer | None = ...,
    axis: Integer | None = ...,
) -> Tensor:
    """Repeat each slice along `dim`, or each element of the flattened tensor, `repeats` times consecutively.

    `repeats` is one count, or a vector with a count for each slice. Given only a tensor of counts, return each index
    `i` repeated `counts[i]` times. `output_size`, if given, must equal the sum of the counts."""

def reshape(input: Tensor, *sizes: Shape, shape: Shape | None = ...) -> Tensor:
    """Return the elements in a new shape, as a view if possible and otherwise as a copy.

    One size may be -1 to infer it.

    Example:
        >>> ctensor.arange(6).reshape(3, 2).tolist()
        [[0, 1], [2, 3], [4, 5]]"""

def resize_as_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `resize_as` in place."""

def resolve_conj(input: Tensor) -> Tensor:
    """Return a copy of a conjugate view, and any other `input` itself."""

def resolve_neg(input: Tensor) -> Tensor:
    """Return a copy of the imaginary part of a conjugate view, and any other `input` itself."""

def result_type(tensor: Operand, other: Operand) -> DType:
    """Return the dtype of an arithmetic operation on `tensor` and `other`."""

def rms_norm(
    input: Tensor, normalized_shape: Shape, weight: Tensor | None = ..., eps: builtins.float | None = ...
) -> Tensor:
    """Divide the trailing dimensions by their root mean square, as `nn.functional.rms_norm` does."""

def rnn_relu(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """Run an Elman network with ReLU over sequences, and return the output and the final states.

    The arguments are `(input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first)`, or
    for a packed batch `(data, batch_sizes, hx, params, has_biases, num_layers, dropout, train, bidirectional)`.
    `params` lists the weights in the order of the module's parameters."""

def rnn_relu_cell(
    input: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = ..., b_hh: Tensor | None = ...
) -> Any:
    """Run one time step of an Elman cell with ReLU on `input`, of shape [batch, features], and return the new `hx`."""

def rnn_tanh(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """Run an Elman network with tanh over sequences, and return the output and the final states.

    The arguments are `(input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first)`, or
    for a packed batch `(data, batch_sizes, hx, params, has_biases, num_layers, dropout, train, bidirectional)`.
    `params` lists the weights in the order of the module's parameters."""

def rnn_tanh_cell(
    input: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = ..., b_hh: Tensor | None = ...
) -> Any:
    """Run one time step of an Elman cell with tanh on `input`, of shape [batch, features], and return the new `hx`."""

def roll(input: Tensor, shifts: Dims, dims: Dims | None = ...) -> Tensor:
    """Return a copy shifted cyclically by `shifts` along `dims`. Without `dims`, shift the flattened tensor."""

def rot90(input: Tensor, k: Integer = ..., dims: Dims = ...) -> Tensor:
    """Return a copy rotated by `k` times 90 degrees, from the first of `dims` toward the second."""

def round(input: Tensor, decimals: Index = ..., *, out: Tensor | None = ...) -> Tensor:
    """Round each element to `decimals` decimal places, with ties to even."""

def round_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `round` in place."""

def row_stack(tensors: Tensors, *, out: Any = ...) -> Tensor:
    """Concatenate `tensors` along dimension 0, treating vectors as rows."""

def rrelu(
    input: Tensor,
    lower: builtins.float = ...,
    upper: builtins.float = ...,
    training: builtins.bool = ...,
    generator: Generator | None = ...,
) -> Tensor:
    """Apply `nn.functional.rrelu`."""

def rrelu_(
    input: Tensor,
    lower: builtins.float = ...,
    upper: builtins.float = ...,
    training: builtins.bool = ...,
    generator: Generator | None = ...,
) -> Tensor:
    """Apply `nn.functional.rrelu` in place."""

def rsqrt(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return `1 / sqrt(input)`, element-wise."""

def rsqrt_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `rsqrt` in place."""

def rsub(input: Operand, other: Operand, *, alpha: Number = ...) -> Tensor:
    """Return `other - alpha * input`."""

def scalar_tensor(s: Number, *trailing: DType | Device | str | TensorOptions, **options: Any) -> Tensor:
    """Return a 0-d tensor with the value `s`. Without `dtype`, it has the default dtype whatever the type of `s`."""

def scatter(
    input: Tensor,
    dim: builtins.int,
    index: Tensor,
    src: Operand | None = ...,
    *,
    value: Number | None = ...,
    reduce: str | None = ...,
    out: Any = ...,
) -> Tensor:
    """Copy `input`, then write `src`, or the scalar `value`, at `index` along `dim`.

    For a matrix and `dim=1`, `input[i][index[i][j]] = src[i][j]`. With `reduce` set to "add" or "multiply", combine
    with the existing element instead."""

def scatter_add(input: Tensor, dim: builtins.int, index: Tensor, src: Tensor, *, out: Any = ...) -> Tensor:
    """Copy `input`, then add `src` at `index` along `dim`, once for each occurrence of an index."""

def scatter_reduce(
    input: Tensor,
    dim: builtins.int,
    index: Tensor,
    src: Tensor,
    reduce: str,
    *,
    include_self: builtins.bool = ...,
    out: Any = ...,
) -> Tensor:
    """Reduce `src` into a copy of `input` at `index` along `dim`.

    `reduce` is "sum", "prod", "mean", "amax" or "amin". If `include_self` is false, the indexed elements of `input`
    are excluded from the reduction."""

def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: builtins.bool = ...,
    right: builtins.bool = ...,
    side: str | None = ...,
    sorter: Tensor | None = ...,
    out: Any = ...,
) -> Tensor:
    """Return the index at which to insert each element of `input` into the last dimension of `sorted_sequence`.

    The index precedes equal elements, or follows them with `right=True` or `side="right"`. `sorter` holds the indices
    that sort an unsorted sequence. `out_int32` selects int32 indices."""

def seed() -> builtins.int:
    """Seed the default generators from the system's entropy, and return the seed."""

def select(input: Tensor, dim: Index, index: Index) -> Tensor:
    """Return a view of the slice at `index` along `dim`, with that dimension removed."""

def select_copy(input: Tensor, *args: Any, out: Any = ..., **kwargs: Any) -> Any:
    """Return a contiguous copy of the result of `select`."""

def select_scatter(input: Tensor, src: Tensor, dim: builtins.int, index: builtins.int) -> Tensor:
    """Return a copy of `input` in which `select(dim, index)` is replaced with `src`."""

def selu(input: Tensor, inplace: builtins.bool = ...) -> Tensor:
    """Return `1.0507 * elu(input, 1.6733)`, which preserves zero mean and unit variance."""

def selu_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `selu` in place."""

def set_default_tensor_type(t: TensorType | str) -> None:
    """Set the default dtype and device to those of the legacy tensor type `t`."""

def set_float32_matmul_precision(precision: str) -> None:
    """Set the minimum precision of float32 matrix multiplication to "highest", "high" or "medium".

    With "high" or "medium", a GPU may round the operands to TF32, which has 10 bits of mantissa. The CPU always
    computes in float32. `backends.cuda.matmul.allow_tf32` is the same setting."""

def set_printoptions(
    precision: builtins.int | None = ...,
    threshold: builtins.float | None = ...,
    edgeitems: builtins.int | None = ...,
    linewidth: builtins.int | None = ...,
    profile: str | None = ...,
    sci_mode: builtins.bool | None = ...,
) -> None:
    """Set the options for printing tensors.

    `precision` is the number of decimal digits, and `linewidth` the number of characters per line. A tensor with more
    than `threshold` elements shows only `edgeitems` items at each end of a dimension. `sci_mode` forces or disables
    scientific notation. `profile` ("default", "short" or "full") is applied before the other arguments."""

def set_rng_state(new_state: Tensor) -> None:
    """Restore the default CPU generator to `new_state`, a result of `get_rng_state`."""

def sgn(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return `input / abs(input)`, or 0 where `input` is 0."""

short: DType

def sigmoid(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the logistic function `1 / (1 + exp(-input))`."""

def sigmoid_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `sigmoid` in place."""

def sign(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the sign of each element: -1, 0 or 1."""

def signbit(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Test whether the sign bit of each element is set, as in -0.0."""

def sin(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the sine of each element."""

def sin_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `sin` in place."""

def sinc(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return `sin(pi * input) / (pi * input)`, or 1 where `input` is 0."""

def sinc_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `sinc` in place."""

def sinh(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the hyperbolic sine of each element."""

def sinh_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `sinh` in place."""

def slice_copy(
    input: Tensor,
    dim: builtins.int = ...,
    start: builtins.int | None = ...,
    end: builtins.int | None = ...,
    step: builtins.int = ...,
    *,
    out: Any = ...,
    axis: builtins.int = ...,
) -> Tensor:
    """Return a contiguous copy of the slice `start:end:step` along `dim`."""

def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: builtins.int = ...,
    start: builtins.int | None = ...,
    end: builtins.int | None = ...,
    step: builtins.int = ...,
    *,
    out: Any = ...,
    axis: builtins.int = ...,
) -> Tensor:
    """Return a copy of `input` in which the slice `start:end:step` along `dim` is replaced with `src`."""

def slogdet(input: Tensor, *, out: Any = ...) -> Any:
    """Return the sign of each determinant and the natural logarithm of its absolute value."""

def softmax(input: Tensor, dim: Index, dtype: DType | None = ..., *, out: Any = ...) -> Tensor:
    """Return `exp(input)`, normalized to sum to 1 along `dim`. If `dtype` is passed, cast `input` to it first.

    Example:
        >>> ctensor.tensor([1.0, 2.0]).softmax(dim=0)
        tensor([0.2689, 0.7311])"""

def sort(
    input: Tensor,
    dim: Index = ...,
    descending: builtins.bool = ...,
    stable: Any = ...,
    *,
    out: Any = ...,
    axis: Index = ...,
) -> Any:
    """Sort along `dim`, and return the values and their original indices.

    The sort is stable whatever `stable` is. NaN compares greater than every other value.

    Example:
        >>> values, indices = ctensor.tensor([30, 10, 20]).sort()
        >>> values, indices
        (tensor([10, 20, 30]), tensor([1, 2, 0]))"""

def sparse_coo_tensor(
    indices: Any = ...,
    values: Any = ...,
    size: Shape | None = ...,
    *trailing: DType | Device | str | TensorOptions,
    dtype: DType | None = ...,
    device: DeviceLike | None = ...,
    layout: Layout | None = ...,
    requires_grad: builtins.bool = ...,
    check_invariants: builtins.bool | None = ...,
    is_coalesced: builtins.bool | None = ...,
) -> Tensor:
    """Create a sparse tensor with `values[k]` at `indices[:, k]`, or with no entries if only a size is passed.

    Duplicate entries are summed. `size` defaults to the smallest that contains the indices. `values` is shared if
    possible, and `indices` is copied. The indices and `is_coalesced` are validated regardless of `check_invariants`."""

def split(
    input: Tensor,
    split_size_or_sections: Shape | None = ...,
    dim: Index = ...,
    *,
    split_size: Shape | None = ...,
    axis: Index = ...,
) -> tuple[Tensor, ...]:
    """Split `input` along `dim` into views of one size, or of each size in a list.

    With one size, the last view is smaller if that size does not divide the dimension.

    Example:
        >>> ctensor.arange(5).split(2)
        (tensor([0, 1]), tensor([2, 3]), tensor([4]))"""

def split_copy(input: Tensor, *args: Any, out: Any = ..., **kwargs: Any) -> Any:
    """Return a contiguous copy of the result of `split`."""

def split_with_sizes(
    input: Tensor, split_sizes: Shape, dim: builtins.int = ..., *, axis: builtins.int = ...
) -> tuple[Tensor, ...]:
    """Split `input` along `dim` into views with the sizes `split_sizes`."""

def split_with_sizes_copy(input: Tensor, *args: Any, out: Any = ..., **kwargs: Any) -> Any:
    """Return a contiguous copy of the result of `split_with_sizes`."""

def sqrt(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the square root of each element."""

def sqrt_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `sqrt` in place."""

def square(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the square of each element."""

def square_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `square` in place."""

def squeeze(input: Tensor, *dims: Dims, dim: Dims | None = ..., axis: Dims | None = ...) -> Tensor:
    """Return a view without the dimensions of size 1: all of them, or those listed in `dim`.

    Example:
        >>> ctensor.zeros(1, 3, 1).squeeze(0).shape
        ctensor.Size([3, 1])"""

def squeeze_copy(input: Tensor, *args: Any, out: Any = ..., **kwargs: Any) -> Any:
    """Return a contiguous copy of the result of `squeeze`."""

def stack(tensors: Tensors, dim: Index = ..., *, out: Any = ..., axis: Index = ...) -> Tensor:
    """Concatenate `tensors`, which must have the same shape, along a new dimension `dim`.

    Example:
        >>> ctensor.stack([ctensor.zeros(3), ctensor.ones(3)], dim=1).shape
        ctensor.Size([3, 2])"""

def std(
    input: Tensor,
    dim: Dims | None = ...,
    unbiased: Any = ...,
    keepdim: builtins.bool = ...,
    *,
    correction: Any = ...,
    out: Any = ...,
    axis: Dims | None = ...,
    keepdims: builtins.bool = ...,
) -> Tensor:
    """Return the standard deviation over `dim`, or over all elements.

    The variance has the divisor n - `correction`, which defaults to 1. `unbiased=False` means `correction=0`."""

def std_mean(
    input: Tensor,
    dim: Dims | None = ...,
    unbiased: Any = ...,
    keepdim: builtins.bool = ...,
    *,
    correction: Any = ...,
    axis: Dims | None = ...,
    keepdims: builtins.bool = ...,
) -> tuple[Tensor, Tensor]:
    """Return the tuple of `std` and `mean` over `dim`, or over all elements."""

def stft(
    input: Tensor,
    n_fft: builtins.int,
    hop_length: builtins.int | None = ...,
    win_length: builtins.int | None = ...,
    window: Tensor | None = ...,
    center: builtins.bool = ...,
    pad_mode: str = ...,
    normalized: builtins.bool = ...,
    onesided: builtins.bool | None = ...,
    return_complex: builtins.bool | None = ...,
) -> Tensor:
    """Return the short-time Fourier transform, of shape [..., frequencies, frames].

    Frames of `n_fft` samples start every `hop_length` (default `n_fft // 4`) samples, and are multiplied by `window`,
    zero-padded from `win_length`. `center` pads the signal by `n_fft // 2` at both ends with `pad_mode`. `normalized`
    divides by `sqrt(n_fft)`. `onesided`, the default for real input, omits the negative frequencies. With
    `return_complex=False`, a last dimension of size 2 holds the real and imaginary parts."""

def sub(input: Operand, other: Operand, *, alpha: Number = ..., out: Tensor | None = ...) -> Tensor:
    """Return `input - alpha * other`, with broadcasting and type promotion."""

def subtract(input: Operand, other: Operand, *, alpha: Number = ..., out: Tensor | None = ...) -> Tensor:
    """Return `input - alpha * other`, with broadcasting and type promotion."""

def sum(
    input: Tensor,
    dim: Dims | None = ...,
    keepdim: builtins.bool = ...,
    *,
    dtype: DType | None = ...,
    out: Tensor | None = ...,
    axis: Dims | None = ...,
    keepdims: builtins.bool = ...,
) -> Tensor:
    """Return the sum over `dim`, or over all elements.

    `keepdim` retains the reduced dimensions with size 1. `dtype` defaults to int64 for bool and integer input.

    Example:
        >>> ctensor.tensor([[1, 2], [3, 4]]).sum(dim=0)
        tensor([4, 6])"""

def svd(input: Tensor, some: builtins.bool = ..., compute_uv: builtins.bool = ..., *, out: Any = ...) -> Any:
    """Return the singular value decomposition (U, S, V) of each matrix.

    Unlike `linalg.svd`, it returns V and not its conjugate transpose. `some` selects the reduced decomposition.
    With `compute_uv=False`, U and V are square matrices of zeros."""

def swapaxes(input: Tensor, dim0: Index, dim1: Index) -> Tensor:
    """Return a view with dimensions `dim0` and `dim1` swapped.

    Example:
        >>> ctensor.zeros(2, 3, 4).transpose(0, 2).shape
        ctensor.Size([4, 3, 2])"""

def swapdims(input: Tensor, dim0: Index, dim1: Index) -> Tensor:
    """Return a view with dimensions `dim0` and `dim1` swapped.

    Example:
        >>> ctensor.zeros(2, 3, 4).transpose(0, 2).shape
        ctensor.Size([4, 3, 2])"""

def t(input: Tensor) -> Tensor:
    """Return a transposed view of a matrix. A 0-d or 1-d tensor keeps its shape."""

def t_copy(input: Tensor, *args: Any, out: Any = ..., **kwargs: Any) -> Any:
    """Return a contiguous copy of the result of `t`."""

def take(input: Tensor, index: Tensor, *, out: Any = ...) -> Tensor:
    """Return the elements of the flattened `input` at `index`, in the shape of `index`."""

def take_along_dim(
    input: Tensor, indices: Tensor, dim: builtins.int | None = ..., *, out: Any = ..., axis: builtins.int | None = ...
) -> Tensor:
    """Gather `input` at `indices` along `dim`, broadcasting the other dimensions.

    Indices may be negative. If `dim` is None, both tensors are flattened."""

def tan(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the tangent of each element."""

def tan_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `tan` in place."""

def tanh(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the hyperbolic tangent of each element."""

def tanh_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `tanh` in place."""

def tensor(data: Any, *trailing: DType | Device | str | TensorOptions, **options: Any) -> Tensor:
    """Create a tensor from a copy of `data`: a scalar, nested sequences, an array or a tensor.

    The dtype is inferred from `data` unless it is given.

    Example:
        >>> ctensor.tensor([1, 2.5])
        tensor([1.0000, 2.5000])"""

def tensor_split(
    input: Tensor,
    tensor_indices_or_sections: Shape | Tensor | None = ...,
    dim: builtins.int = ...,
    *,
    sections: builtins.int | None = ...,
    indices: Shape | None = ...,
    axis: builtins.int = ...,
) -> tuple[Tensor, ...]:
    """Split `input` along `dim` into views: a number of nearly equal `sections`, or at the given `indices`."""

def tensordot(input: Tensor, b: Tensor, dims: Any = ..., *, out: Any = ...) -> Tensor:
    """Contract the last `dims` dimensions of `input` with the first `dims` of `b`.

    `dims` may instead be a pair of lists, which name the contracted dimensions of `input` and of `b`."""

def threshold(
    input: Tensor, threshold: builtins.float, value: builtins.float, inplace: builtins.bool = ..., *, out: Any = ...
) -> Tensor:
    """Replace the elements that are at most `threshold` with `value`."""

def threshold_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `threshold` in place."""

def tile(input: Tensor, *counts: Shape, dims: Shape | None = ...) -> Tensor:
    """Tile `input` `dims[d]` times along each dimension `d`. Missing leading counts are 1."""

def to_dlpack(tensor: Tensor) -> Any:
    """Return an unversioned DLPack capsule, which can be consumed once.

    The capsule shares the tensor's memory, unless the tensor is read-only or has negative strides."""

def topk(
    input: Tensor,
    k: Index,
    dim: Index = ...,
    largest: builtins.bool = ...,
    sorted: builtins.bool = ...,
    *,
    out: Any = ...,
    axis: Index = ...,
) -> Any:
    """Return the `k` largest values along `dim` and their indices.

    With `largest=False`, return the smallest. The values are sorted whatever `sorted` is.

    Example:
        >>> values, indices = ctensor.tensor([3, 9, 1, 7]).topk(2)
        >>> values, indices
        (tensor([9, 7]), tensor([1, 3]))"""

def trace(input: Tensor) -> Tensor:
    """Return the sum of the main diagonal of a matrix."""

def transpose(input: Tensor, dim0: Index, dim1: Index) -> Tensor:
    """Return a view with dimensions `dim0` and `dim1` swapped.

    Example:
        >>> ctensor.zeros(2, 3, 4).transpose(0, 2).shape
        ctensor.Size([4, 3, 2])"""

def transpose_copy(input: Tensor, *args: Any, out: Any = ..., **kwargs: Any) -> Any:
    """Return a contiguous copy of the result of `transpose`."""

def trapezoid(
    y: Tensor,
    x: Tensor | None = ...,
    *,
    dx: builtins.float | None = ...,
    dim: builtins.int = ...,
    axis: builtins.int = ...,
) -> Tensor:
    """Integrate `y` along `dim` by the trapezoidal rule, with sample points `x` or uniform spacing `dx`."""

def trapz(
    y: Tensor,
    x: Tensor | None = ...,
    *,
    dx: builtins.float | None = ...,
    dim: builtins.int = ...,
    axis: builtins.int = ...,
) -> Tensor:
    """Integrate `y` along `dim` by the trapezoidal rule, with sample points `x` or uniform spacing `dx`."""

def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: builtins.bool = ...,
    transpose: builtins.bool = ...,
    unitriangular: builtins.bool = ...,
    *,
    out: Any = ...,
) -> Any:
    """Solve `A @ X = input`, or `A.mT @ X = input` with `transpose`, for a triangular `A`. Return X and a copy of A."""

def tril(input: Tensor, diagonal: Index = ..., *, out: Tensor | None = ...) -> Tensor:
    """Keep the elements of each matrix on and below a diagonal, and set the others to zero.

    `diagonal` is 0 for the main diagonal, positive above it and negative below it."""

def tril_indices(
    row: Integer, col: Integer, offset: Integer = ..., *trailing: DType | Device | str | TensorOptions, **options: Any
) -> Tensor:
    """Return the indices that `tril` keeps in a `row` by `col` matrix, with shape [2, n]."""

def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: builtins.float = ...,
    p: builtins.float = ...,
    eps: builtins.float = ...,
    swap: builtins.bool = ...,
    reduction: builtins.int = ...,
) -> Tensor:
    """Return `nn.functional.triplet_margin_loss`. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""

def triu(input: Tensor, diagonal: Index = ..., *, out: Tensor | None = ...) -> Tensor:
    """Keep the elements of each matrix on and above a diagonal, and set the others to zero.

    `diagonal` is 0 for the main diagonal, positive above it and negative below it."""

def triu_indices(
    row: Integer, col: Integer, offset: Integer = ..., *trailing: DType | Device | str | TensorOptions, **options: Any
) -> Tensor:
    """Return the indices that `triu` keeps in a `row` by `col` matrix, with shape [2, n]."""

def true_divide(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return `input / other`. Integer operands are promoted to the default dtype."""

def trunc(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Round each element toward zero."""

def trunc_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `trunc` in place."""

def typename(obj: object) -> str:
    """Return `obj.type()` for a tensor, the qualified name of a class or a function, or else that of `type(obj)`."""

uint16: DType
uint32: DType
uint64: DType
uint8: DType

def unbind(input: Tensor, dim: Index = ..., *, axis: Index = ...) -> tuple[Tensor, ...]:
    """Return a view of each slice along `dim`, with that dimension removed."""

def unbind_copy(input: Tensor, *args: Any, out: Any = ..., **kwargs: Any) -> Any:
    """Return a contiguous copy of the result of `unbind`."""

def unflatten(input: Tensor, dim: Index, sizes: Shape) -> Tensor:
    """Return a view with dimension `dim` split into `sizes`, one of which may be -1 to infer it."""

def unfold_copy(input: Tensor, *args: Any, out: Any = ..., **kwargs: Any) -> Any:
    """Return a contiguous copy of the result of `unfold`."""

def unique(
    input: Tensor,
    sorted: builtins.bool = ...,
    return_inverse: builtins.bool = ...,
    return_counts: builtins.bool = ...,
    dim: builtins.int | None = ...,
    *,
    axis: builtins.int | None = ...,
) -> Any:
    """Return the sorted unique elements, or the unique slices along `dim`.

    `return_inverse` adds the index of each input element in the result, and `return_counts` the number of occurrences
    of each unique element. The result is sorted whatever `sorted` is.

    Example:
        >>> ctensor.tensor([3, 1, 3, 2]).unique(return_counts=True)
        (tensor([1, 2, 3]), tensor([1, 1, 2]))"""

def unique_consecutive(
    input: Tensor,
    return_inverse: builtins.bool = ...,
    return_counts: builtins.bool = ...,
    dim: builtins.int | None = ...,
    *,
    axis: builtins.int | None = ...,
) -> Any:
    """Collapse each run of equal consecutive elements, or slices along `dim`. See `unique` for the options."""

def unravel_index(indices: Tensor, shape: Shape) -> tuple[Tensor, ...]:
    """Convert flat `indices` into a tensor of `shape` to one coordinate tensor per dimension."""

def unsafe_chunk(
    input: Tensor, chunks: builtins.int, dim: builtins.int = ..., *, axis: builtins.int = ...
) -> tuple[Tensor, ...]:
    """Return `chunk(input, chunks, dim)`. Unlike in PyTorch, autograd tracks writes to the views."""

def unsafe_split(
    input: Tensor, split_size: builtins.int, dim: builtins.int = ..., *, axis: builtins.int = ...
) -> tuple[Tensor, ...]:
    """Return `split(input, split_size, dim)`. Unlike in PyTorch, autograd tracks writes to the views."""

def unsqueeze(input: Tensor, dim: Index) -> Tensor:
    """Return a view with a dimension of size 1 inserted at `dim`.

    Example:
        >>> ctensor.zeros(3).unsqueeze(0).shape
        ctensor.Size([1, 3])"""

def unsqueeze_copy(input: Tensor, *args: Any, out: Any = ..., **kwargs: Any) -> Any:
    """Return a contiguous copy of the result of `unsqueeze`."""

def vander(input: Tensor, N: builtins.int | None = ..., increasing: builtins.bool = ...) -> Tensor:
    """Return the Vandermonde matrix: `N` columns of powers of a vector, descending to 0 unless `increasing`."""

def var(
    input: Tensor,
    dim: Dims | None = ...,
    unbiased: Any = ...,
    keepdim: builtins.bool = ...,
    *,
    correction: Any = ...,
    out: Any = ...,
    axis: Dims | None = ...,
    keepdims: builtins.bool = ...,
) -> Tensor:
    """Return the variance over `dim`, or over all elements.

    The divisor is n - `correction`, which defaults to 1. `unbiased=False` is equivalent to `correction=0`."""

def var_mean(
    input: Tensor,
    dim: Dims | None = ...,
    unbiased: Any = ...,
    keepdim: builtins.bool = ...,
    *,
    correction: Any = ...,
    axis: Dims | None = ...,
    keepdims: builtins.bool = ...,
) -> tuple[Tensor, Tensor]:
    """Return the tuple of `var` and `mean` over `dim`, or over all elements."""

def vdot(input: Tensor, other: Tensor, *, out: Any = ...) -> Tensor:
    """Return the inner product of two vectors, with `input` conjugated."""

def view_as_complex(input: Tensor) -> Tensor:
    """Return a complex view of a real tensor whose last dimension holds (real, imaginary) pairs."""

def view_as_complex_copy(input: Tensor, *args: Any, out: Any = ..., **kwargs: Any) -> Any:
    """Return a contiguous copy of the result of `view_as_complex`."""

def view_as_real(input: Tensor) -> Tensor:
    """Return a real view of a complex tensor, with a new last dimension of (real, imaginary) pairs."""

def view_as_real_copy(input: Tensor, *args: Any, out: Any = ..., **kwargs: Any) -> Any:
    """Return a contiguous copy of the result of `view_as_real`."""

def view_copy(input: Tensor, size: Any, *, out: Any = ...) -> Tensor:
    """Return a contiguous copy of `input`, viewed with the shape or the dtype `size`."""

def vsplit(
    input: Tensor, *args: Shape, sections: builtins.int | None = ..., indices: Shape | None = ...
) -> tuple[Tensor, ...]:
    """Split `input` along dimension 0 as `tensor_split` does. `sections` must divide the size."""

def vstack(tensors: Tensors, *, out: Any = ...) -> Tensor:
    """Concatenate `tensors` along dimension 0, treating vectors as rows."""

def where(
    condition: Tensor, input: Operand | None = ..., other: Operand | None = ..., *, out: Tensor | None = ...
) -> Any:
    """Select `input` where `condition` is true and `other` elsewhere.

    With only `condition`, return `condition.nonzero(as_tuple=True)`.

    Example:
        >>> x = ctensor.tensor([-1, 2, -3])
        >>> ctensor.where(x > 0, x, 0)
        tensor([0, 2, 0])"""

def xlogy(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return `input * log(other)`, or 0 where `input` is 0."""

def xlogy_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `xlogy` in place."""

def zero_(input: Tensor) -> Tensor:
    """Set every element to zero."""

def zeros(
    size: Shape | None = ...,
    /,
    *sizes: Shape | DType | DeviceLike | TensorOptions,
    dtype: Any = ...,
    out: Any = ...,
    **options: Any,
) -> Tensor:
    """Create a tensor of zeros, with the shape given as integers or as one sequence.

    Example:
        >>> ctensor.zeros(3)
        tensor([0., 0., 0.])"""

def zeros_like(input: Tensor, *trailing: DType | Device | str | TensorOptions, **options: Any) -> Tensor:
    """Create a tensor of zeros with the shape and, by default, the options of `input`."""
