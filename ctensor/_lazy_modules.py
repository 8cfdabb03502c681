"""The modules and operators that load on first use, and the functions behind the hooks of the lower layers."""

import importlib

from ctensor._runtime import hooks, registry
from ctensor._runtime.lazy_loading import create_lazy_function, declare_operators

# `ctensor.dask` is not listed, because it requires an optional dependency and so an explicit import.
SUBMODULES = (
    "accelerator", "amp", "array_api", "backends", "compiler", "distributed", "distributions", "fft", "func", "hub",
    "library", "linalg", "masked", "multiprocessing", "nn", "optim", "overrides", "profiler", "random", "serialization",
    "special", "storage", "testing", "types", "utils", "version",
)  # fmt: skip
_AUTOCAST_NAMES = """
    autocast autocast_decrement_nesting autocast_increment_nesting clear_autocast_cache get_autocast_cpu_dtype
    get_autocast_dtype get_autocast_gpu_dtype is_autocast_cache_enabled is_autocast_cpu_enabled is_autocast_enabled
    set_autocast_cache_enabled set_autocast_cpu_dtype set_autocast_cpu_enabled set_autocast_dtype set_autocast_enabled
    set_autocast_gpu_dtype
"""
_DETERMINISM_NAMES = """
    are_deterministic_algorithms_enabled get_deterministic_debug_mode is_deterministic_algorithms_warn_only_enabled
    set_deterministic_debug_mode use_deterministic_algorithms
"""
# The top-level names that are not operators, and the modules that define them.
ATTRIBUTES = {
    **dict.fromkeys(_AUTOCAST_NAMES.split(), "ctensor.amp.autocast_mode"),
    **dict.fromkeys(_DETERMINISM_NAMES.split(), "ctensor._runtime.determinism"),
    **dict.fromkeys(
        ["get_num_interop_threads", "set_flush_denormal", "set_num_interop_threads"], "ctensor.cpu.devices"
    ),
    **dict.fromkeys(["pca_lowrank", "svd_lowrank"], "ctensor.linalg._low_rank"),
    **dict.fromkeys(["Event", "Stream", "get_device_module"], "ctensor.accelerator"),
    "compile": "ctensor.compiler",
    "ops": "ctensor.library",
    "vmap": "ctensor.func",
    "GradScaler": "ctensor.amp",
    "install_as_torch": "ctensor._compat.launcher",
}
IN_PLACE_FUNCTIONS = """
    abs_ acos_ acosh_ addmv_ arccos_ arccosh_ arcsin_ arcsinh_ arctan_ arctanh_ as_strided_ asin_ asinh_ atan_ atanh_
    ceil_ clamp_ clamp_max_ clamp_min_ clip_ cos_ cosh_ deg2rad_ detach_ erf_ erfc_ exp2_ exp_ expm1_ fix_ floor_ frac_
    gcd_ lcm_ log10_ log1p_ log2_ log_ logit_ nan_to_num_ neg_ negative_ rad2deg_ reciprocal_ relu_ resize_as_ round_
    rsqrt_ sigmoid_ sin_ sinc_ sinh_ sqrt_ square_ tan_ tanh_ trunc_ xlogy_
"""

declare_operators("ctensor._ops.creation.matrices", functions="combinations vander")
declare_operators("ctensor._ops.creation.scalars", functions="scalar_tensor")
declare_operators(
    "ctensor._ops.creation.window_functions",
    functions="bartlett_window blackman_window hamming_window hann_window kaiser_window",
)
declare_operators("ctensor._ops.deferred_check", methods="_defer_check")
declare_operators("ctensor._ops.indexing.compaction", methods="_find_coordinates _scatter_masked_ _select_masked")
declare_operators(
    "ctensor._ops.indexing.slice_scatter",
    operators="""diagonal_scatter narrow_copy nonzero_static put select_scatter slice_scatter split_with_sizes
    unsafe_chunk unsafe_split""",
    methods="put_",
)
declare_operators(
    "ctensor._ops.matmul.precision", functions="get_float32_matmul_precision set_float32_matmul_precision"
)
declare_operators("ctensor._ops.pointwise.apply", methods="apply_ map_")
declare_operators(
    "ctensor._ops.pointwise.fake_quantization",
    functions="fake_quantize_per_channel_affine fake_quantize_per_tensor_affine",
)
declare_operators(
    "ctensor._ops.pointwise.special",
    operators="erfinv frexp i0 igamma igammac ldexp mvlgamma polygamma",
    methods="erfinv_ i0_ igamma_ igammac_ ldexp_ mvlgamma_ polygamma_",
)
declare_operators(
    "ctensor._ops.random.samplers",
    functions="_dirichlet_grad _sample_dirichlet _standard_gamma _standard_gamma_grad binomial poisson",
    methods="_sample_category",
)
declare_operators("ctensor._ops.reduction.calculus", operators="logcumsumexp", functions="gradient")
declare_operators("ctensor._ops.reduction.renorm", operators="renorm", methods="renorm_")
declare_operators(
    "ctensor._ops.shape.view_copies",
    functions="""
        alias_copy as_strided_copy detach_copy diagonal_copy expand_copy permute_copy select_copy slice_copy split_copy
        split_with_sizes_copy squeeze_copy t_copy transpose_copy unbind_copy unfold_copy unsqueeze_copy
        view_as_complex_copy view_as_real_copy view_copy
    """,
)
declare_operators("ctensor._ops.sorting.histogram", operators="histogram msort", functions="histogramdd")
declare_operators("ctensor._ops.tensor.in_place_functions", functions=IN_PLACE_FUNCTIONS)
declare_operators(
    "ctensor._ops.tensor.introspection",
    operators="is_inference is_same_size",
    functions="typename",
    methods="is_mkldnn is_mps is_nested is_quantized is_sparse_csr is_xla is_xpu",
)
declare_operators("ctensor.fft._stft", operators="istft stft")
declare_operators("ctensor.linalg._householder", operators="geqrf orgqr ormqr")
declare_operators(
    "ctensor.linalg._toplevel",
    operators="cholesky_inverse cholesky_solve det inverse logdet matrix_exp matrix_power pinverse slogdet",
    functions="lu_unpack",
)
declare_operators("ctensor.array_api._tensor_methods", methods="__array_namespace__ to_device")
declare_operators(
    "ctensor.nn.functional._toplevel",
    operators="hardshrink prelu",
    functions="""
        alpha_dropout alpha_dropout_ bilinear binary_cross_entropy_with_logits celu celu_ cosine_embedding_loss
        cosine_similarity ctc_loss dropout dropout_ embedding embedding_bag embedding_renorm_ feature_alpha_dropout
        feature_alpha_dropout_ feature_dropout feature_dropout_ hinge_embedding_loss kl_div layer_norm
        margin_ranking_loss native_dropout pairwise_distance pdist poisson_nll_loss rms_norm rrelu rrelu_ selu selu_
        threshold threshold_ triplet_margin_loss
    """,
)
declare_operators(
    "ctensor.nn.functional._convolution",
    functions="conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution",
)
declare_operators("ctensor.nn.functional._norms", functions="batch_norm group_norm instance_norm")
declare_operators(
    "ctensor.nn.functional._pooling",
    functions="""
        adaptive_avg_pool1d adaptive_max_pool1d avg_pool1d max_pool1d max_pool1d_with_indices max_pool2d max_pool3d
    """,
)
declare_operators(
    "ctensor.nn.functional._recurrent",
    functions="gru gru_cell lstm lstm_cell rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell",
)
declare_operators(
    "ctensor.nn.functional._vision",
    functions="""affine_grid_generator channel_shuffle constant_pad_nd grid_sampler grid_sampler_2d grid_sampler_3d
    native_channel_shuffle pixel_shuffle pixel_unshuffle""",
)
declare_operators(
    "ctensor._compat.linalg", operators="cholesky lu lu_solve qr svd triangular_solve", functions="chain_matmul"
)
declare_operators("ctensor._compat.ranges", functions="range")

hooks.from_dlpack = registry.functions["from_dlpack"]
hooks.get_nn_module_class = lambda: importlib.import_module("ctensor.nn").Module
hooks.get_optimized_module_class = lambda: importlib.import_module("ctensor.nn._optimized").OptimizedModule
hooks.get_public_namespace = lambda: importlib.import_module("ctensor")
hooks.get_make_graphed_callables = lambda: importlib.import_module("ctensor.nn._graphed").make_graphed_callables
hooks.import_numpy_handlers = lambda: [
    importlib.import_module(f"ctensor._interop.numpy.{name}") for name in ("array_functions", "ufuncs")
]
hooks.matrix_norm = create_lazy_function("ctensor.linalg", "matrix_norm")
hooks.sparse_coo_tensor = registry.functions["sparse_coo_tensor"]
