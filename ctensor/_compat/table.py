"""The names that exist only when ctensor runs as `torch`. Each is written without its prefix "torch.".

A name is a true statement, a decorator that means nothing in eager execution, a placeholder that raises on use, or
another path to something real. Nothing that should do work is a no-op: that belongs in ctensor itself.
"""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any

from ctensor._compat.foreach import create_foreach_function
from ctensor._compat.placeholders import create_placeholder, decorate_as_identity
from ctensor._compat.sparse import create_sparse_tensor_type
from ctensor._runtime.lazy_loading import create_lazy_function

# True statements: functions that return False, functions that return another constant, and constants.
_FALSE_PREDICATES = """
    _dynamo.is_compiling _dynamo.utils.is_compile_supported backends.mkl.is_available backends.mkldnn.is_available
    jit.is_scripting jit.is_tracing mps.is_available
    mtia.is_available onnx.is_in_onnx_export utils._python_dispatch.is_traceable_wrapper_subclass xpu.is_available
    xpu.is_current_stream_capturing backends.openmp.is_available backends.opt_einsum.is_available
"""
_RESULTS = {
    "_C._get_tracing_state": None, "_C._log_api_usage_once": None, "_dynamo.reset": None, "cuda.ipc_collect": None,
    "_dynamo.graph_break": None, "_logging.set_logs": None, "mps.device_count": 0, "xpu.device_count": 0,
}  # fmt: skip
_CONSTANTS: dict[str, Any] = {
    # Sets of dispatch keys, which only a compiled extension could use.
    **{f"_C.DispatchKey.Autocast{device}": {f"Autocast{device}"} for device in ("CPU", "CUDA", "XPU")},
    # Settings of PyTorch's tracer and compiler. A program may assign any other name in these modules.
    "_dynamo.config.cache_size_limit": 0,
    "_inductor.config.triton.cudagraphs": False,
    "compiler.config.job_id": None,
    "_inductor.config.coordinate_descent_tuning": False,
    "backends.mkldnn.enabled": False,
    "fx.graph_module._USER_PRESERVED_ATTRIBUTES_KEY": "_user_preserved_attributes",
    "has_mps": False,
    "nn.attention.flex_attention._DEFAULT_SPARSE_BLOCK_SIZE": 128,
    "utils.model_zoo.tqdm": create_lazy_function("tqdm", "tqdm"),
    "version.rocm": None,
    "version.xpu": None,
}

# Compilers, and hints for them. The function runs eagerly, with the same result.
_IDENTITY_DECORATORS = """
    _dynamo.allow_in_graph _dynamo.assume_constant_result _dynamo.mark_static _dynamo.mark_static_address
    _dynamo.maybe_mark_dynamic compiler.nested_compile_region fx.wrap jit._overload jit._overload_method
    jit._script_if_tracing jit.export jit.ignore jit.interface jit.script jit.script_if_tracing jit.unused
    _dynamo.mark_dynamic onnx.register_custom_op_symbolic onnx.symbolic_helper.parse_args
"""

_PLACEHOLDERS = """
    _higher_order_ops.associative_scan.associative_scan utils.data.datapipes.iter.combinatorics.ShufflerIterDataPipe
    SymBool SymFloat SymInt _C.Graph _C.Value _custom_ops.get_ctx _subclasses.FakeTensor
    ao.quantization.DeQuantStub ao.quantization.QuantStub cuda.StreamContext
    distributed.algorithms.join.Join distributed.device_mesh.DeviceMesh distributed.device_mesh.init_device_mesh
    distributed._composable.fsdp.fully_shard distributed._functional_collectives.all_to_all_single_autograd
    distributed._functional_collectives.wait_tensor distributed.fsdp.CPUOffloadPolicy distributed.fsdp.FSDPModule
    distributed.fsdp.FullyShardedDataParallel distributed.fsdp.MixedPrecisionPolicy distributed.fsdp.fully_shard
    distributed.optim.ZeroRedundancyOptimizer distributed.tensor.DTensor distributed.tensor.distribute_tensor
    distributed.tensor._utils.compute_local_shape_and_global_offset distributed.tensor.placement_types._StridedShard
    export.ExportedProgram export.export fx.Graph fx.GraphModule fx.Node fx.Proxy fx.Tracer fx.symbolic_trace
    fx.graph_module._CodeOnlyModule fx.graph_module._copy_attr fx.node.Target hub.load
    jit.ScriptModule jit.annotations.BroadcastingList2 jit.load jit.save jit.trace library.Library
    nn.parallel.gather nn.parallel.parallel_apply nn.parallel.replicate nn.parallel.scatter
    utils.cpp_extension.load utils.cpp_extension.load_inline
    nn.attention.flex_attention.AuxRequest nn.attention.flex_attention.BlockMask
    nn.attention.flex_attention.create_block_mask nn.attention.flex_attention.flex_attention
    onnx.export onnx.symbolic_opset11.select
"""
_COMMUNICATION_HOOKS = """
    default_hooks.bf16_compress_hook default_hooks.bf16_compress_wrapper default_hooks.fp16_compress_hook
    default_hooks.fp16_compress_wrapper powerSGD_hook.batched_powerSGD_hook powerSGD_hook.powerSGD_hook
"""
_PLACEHOLDERS += " ".join(f"distributed.algorithms.ddp_comm_hooks.{name}" for name in _COMMUNICATION_HOOKS.split())

# Real objects, as "module:attribute".
_ASSERTIONS = "_assert _assert_async _check _check_tensor_all _check_tensor_all_with _check_with"
_FUNCTIONAL_NAMES = """
    Tensor atleast_1d atleast_2d atleast_3d block_diag broadcast_shapes broadcast_tensors cartesian_prod cdist einsum
    istft meshgrid norm split stft tensordot unique unique_consecutive unravel_index
"""
_REFERENCES = {
    **{f"functional.{name}": f"ctensor:{name}" for name in _FUNCTIONAL_NAMES.split()},
    **{name: f"ctensor._compat.assertions:{name}" for name in _ASSERTIONS.split()},
    "DisableTorchFunctionSubclass": "ctensor.overrides:disable_torch_function",
    "_C.DisableTorchFunction": "ctensor.overrides:disable_torch_function",
    "_C.DisableTorchFunctionSubclass": "ctensor.overrides:disable_torch_function",
    "_C.DispatchKeySet": "builtins:frozenset",
    "_dynamo.OptimizedModule": "ctensor.nn._optimized:OptimizedModule",
    "_dynamo.disable": "ctensor.compiler:disable",
    "_dynamo.eval_frame.OptimizedModule": "ctensor.nn._optimized:OptimizedModule",
    # A subscript with a batched 0-d tensor needs no conversion here.
    "_dynamo._trace_wrapped_higher_order_op.TransformGetItemToIndex": "contextlib:nullcontext",
    "_log_softmax_backward_data": "ctensor._compat.gradients:_log_softmax_backward_data",
    "_softmax_backward_data": "ctensor._compat.gradients:_softmax_backward_data",
    "amp.autocast_mode._cast": "ctensor.amp.custom_functions:_cast_tensors",
    "amp.autocast_mode.custom_bwd": "ctensor.amp:custom_bwd",
    "amp.autocast_mode.custom_fwd": "ctensor.amp:custom_fwd",
    **{
        f"distributed.{module}.{name}": f"ctensor._compat.placements:{name}"
        for module in ("tensor", "tensor.placement_types")
        for name in ("Partial", "Replicate", "Shard")
    },
    "distributed.distributed_c10d._get_default_group": "ctensor.distributed._groups:_get_default_group",
    "distributed.elastic.multiprocessing.errors.record": "ctensor._compat.placeholders:decorate_as_identity",
    "distributed.fsdp.fully_sharded_data_parallel.FullyShardedDataParallel": (
        "torch.distributed.fsdp:FullyShardedDataParallel"
    ),
    "functional.F": "torch.nn:functional",
    "_C._nn._parse_to": "ctensor._compat.conversion:_parse_to",
    "_tensor_str.printoptions": "ctensor._ops.tensor.printing:override_printoptions",
    "fx.node.Node": "torch.fx:Node",
    "fx.proxy.Proxy": "torch.fx:Proxy",
    "jit.Final": "typing:Final",
    "jit.annotate": "typing:cast",
    "jit.annotations.List": "typing:List",
    "legacy_contiguous_format": "ctensor:contiguous_format",
    "spmm": "ctensor:mm",
    "sym_float": "builtins:float",
    "sym_int": "builtins:int",
    "sym_max": "builtins:max",
    "sym_min": "builtins:min",
    "sym_not": "operator:not_",
    "torch_version.TorchVersion": "ctensor._io.torch_version:TorchVersion",
    "utils.data._utils.collate.default_collate": "ctensor.utils.data:default_collate",
    "utils.data._utils.collate.default_convert": "ctensor.utils.data:default_convert",
    "utils.model_zoo.load_url": "ctensor.hub:load_state_dict_from_url",
}

# The operators that have the functions `_foreach_<name>` and `_foreach_<name>_`.
_FOREACH_OPERATORS = """
    abs add addcdiv addcmul clamp_max clamp_min div exp lerp log maximum minimum mul neg pow reciprocal rsqrt sigmoid
    sign sqrt sub tanh
"""

# PyTorch's modules whose contents ctensor has in another module.
_MODULES = {
    "cpu.amp": "cpu.amp.autocast_mode cpu.amp.grad_scaler",
    "cuda.amp": "cuda.amp.autocast_mode cuda.amp.grad_scaler",
    "distributed": "distributed.distributed_c10d",
}

# ctensor's modules that PyTorch lacks.
HIDDEN_MODULES = {"ctensor.array_api", "ctensor.dask", "ctensor.include"}


def _create_constant_function(result: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: result


_FACTORIES: dict[str, Callable[[], Any]] = {
    **dict.fromkeys(_IDENTITY_DECORATORS.split(), lambda: decorate_as_identity),
    **{name: _create_constant_function(value) for name, value in _CONSTANTS.items()},
    **{
        f"_foreach_{name}": functools.partial(create_foreach_function, name)
        for name in (
            "copy_",
            "norm",
            "zero_",
            *(stem + end for stem in _FOREACH_OPERATORS.split() for end in ("", "_")),
        )
    },
    **{
        f"sparse.{name}Tensor": functools.partial(create_sparse_tensor_type, f"{name}Tensor")
        for name in ("Double", "Float", "Int", "Long")
    },
    **{name: functools.partial(create_placeholder, f"torch.{name}") for name in _PLACEHOLDERS.split()},
    **{name: functools.partial(pkgutil.resolve_name, reference) for name, reference in _REFERENCES.items()},
    **{
        name: functools.partial(_create_constant_function, result)
        for name, result in (dict.fromkeys(_FALSE_PREDICATES.split(), False) | _RESULTS).items()
    },
}
# By full name: the function that creates each value, the ctensor module behind a module, and every module implied.
NAMES = {f"torch.{name}": factory for name, factory in _FACTORIES.items()}
MODULES = {f"torch.{name}": f"ctensor.{source}" for source, names in _MODULES.items() for name in names.split()}
MODULE_PATHS = {
    *MODULES,
    *(name.rsplit(".", depth)[0] for name in (*NAMES, *MODULES) for depth in range(1, name.count("."))),
}
