"""`Optimizer`: groups of parameters with their options, and each parameter's state."""

import copy
import functools
import inspect
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import ctensor
from ctensor._core import Tensor
from ctensor._ops.multi_tensor import clear_grads, collect_grads
from ctensor._ops.pointwise.composite import is_reduced_float
from ctensor._runtime.autograd_graph import swap_grad_mode
from ctensor._runtime.pytorch_objects import check_no_pytorch_objects
from ctensor.cuda.graphs import is_current_stream_capturing, suspend_capture
from ctensor.optim._hooks import OptimizerHooks, add_step_hooks
from ctensor.optim._hooks import register_optimizer_step_post_hook as register_optimizer_step_post_hook
from ctensor.optim._hooks import register_optimizer_step_pre_hook as register_optimizer_step_pre_hook

ParamGroup = dict[str, Any]
ParamsT = Iterable[Tensor] | Iterable[ParamGroup] | Iterable[tuple[str, Tensor]]
required = object()  # the default of an option that each parameter group must give


def check_options(options: ParamGroup) -> ParamGroup:
    """Validate and return `options`. `foreach` and `fused` select PyTorch implementations, and are only stored."""
    for name in ("lr", "eps", "momentum", "weight_decay", "alpha", "lr_decay", "momentum_decay"):
        if isinstance(value := options.get(name, 0), Tensor) and value.numel() != 1:
            raise ValueError(f"{name} must be a number or a tensor with one element, but got shape {list(value.shape)}")
        if not value >= 0:
            raise ValueError(f"{name} must be non-negative, but got {options[name]}")
    betas = options.get("betas", (0, 0))
    if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
        raise ValueError(f"betas must be two numbers in [0, 1), but got {betas}")
    return options


def check_dense_real_grad(optimizer: "Optimizer", grad: Tensor) -> None:
    if grad.is_sparse or grad.dtype.is_complex:
        raise RuntimeError(f"{type(optimizer).__name__} does not support sparse or complex gradients")


def make_step_capture_error(optimizer: "Optimizer", reason: str) -> RuntimeError:
    return RuntimeError(
        f"Attempting CUDA graph capture of step() for an instance of {type(optimizer).__name__}, but {reason}"
    )


def get_state_dtype(param: Tensor) -> ctensor.dtype:
    """Return float32 for reduced precision: in float16 a square underflows, and in bfloat16 0.999 rounds to 1."""
    return ctensor.float32 if is_reduced_float(param.dtype) else param.dtype


def set_scalar_state(state: dict[str, Any], key: str, value: Any) -> Any:
    """Store a number in a CPU tensor, which can be read without synchronizing. Return it as rounded.

    A tensor, which has the scalars of several parameters on their GPU, is stored as it is.
    """
    if isinstance(value, Tensor):
        state[key] = value
        return value
    if not isinstance(state.get(key), Tensor):
        dtype = ctensor.promote_types(ctensor.get_default_dtype(), ctensor.float32)
        state[key] = ctensor.empty((), dtype=dtype, device="cpu")
    return float(state[key].fill_(value))


class Optimizer(OptimizerHooks):
    """Hold the parameter groups and the state of an optimization algorithm.

    `params` has tensors, (name, tensor) pairs, or dicts with "params" and options that override `defaults`. A subclass
    defines `step`, or `_update_parameter` for one parameter.
    """

    _parameter_shaped_keys: ClassVar[tuple[str, ...]] = ()  # the entries of a state that have its parameter's shape
    _reduced_keys: ClassVar[tuple[str, ...]] = ()  # those that are reductions over some of its dimensions
    _scalar_keys: ClassVar[tuple[str, ...]] = ()  # the entries that are scalars on the CPU, like a step count
    _constructor_param_ids: set[int] | None = None  # while `__init__` runs, the ids of the parameters added so far

    def __init__(self, params: Iterable[Any], defaults: ParamGroup) -> None:
        if isinstance(params, Tensor):
            raise TypeError("params must be an iterable of tensors or of dicts, but got a tensor")
        if not (groups := list(params)):
            raise ValueError("params must not be empty, but got an empty parameter list")
        self._enable_hooks()
        self.defaults = defaults
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[ParamGroup] = []
        self._constructor_param_ids = set()  # collecting the ids again for each group would take quadratic time
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)
        del self._constructor_param_ids

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes to pickle. A subclass adds its own."""
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        """Restore attributes from a pickle or from `load_state_dict`, and upgrade those of older versions."""
        vars(self).update(state)
        self._enable_hooks()
        builtin_defaults = _get_builtin_defaults(type(self))
        if not hasattr(self, "defaults"):  # PyTorch 0.4 did not pickle them
            self.defaults = {}
        _add_missing_options(self.defaults, builtin_defaults)
        for group in getattr(self, "param_groups", ()):  # a subclass's `__getstate__` may omit them
            _add_missing_options(group, self.defaults)
        for key in self._scalar_keys:  # older versions of PyTorch saved Python numbers
            for param_state in self.state.values():
                if isinstance(param_state, dict) and not isinstance(param_state.get(key), Tensor | None):
                    set_scalar_state(param_state, key, param_state[key])

    def add_param_group(self, param_group: ParamGroup) -> None:
        """Add a group of parameters. Options that `param_group` lacks take their default values."""
        if not isinstance(param_group, dict):
            raise TypeError(f"param_group must be a dict, but got {type(param_group).__name__}")
        if isinstance(group_params := param_group["params"], set):
            raise TypeError("params must be an ordered collection, but got a set")
        items = [group_params] if isinstance(group_params, Tensor) else list(group_params)
        names = [item[0] for item in items if isinstance(item, tuple)]
        params = [item[1] if isinstance(item, tuple) else item for item in items]
        if len(names) not in (0, len(params)):
            raise ValueError(f"params must be all named or all unnamed, but got {len(names)} names for {len(params)}")
        for param in params:
            if not isinstance(param, Tensor):
                check_no_pytorch_objects(type(self).__name__, [param])
                raise TypeError(f"params must contain only tensors, but got {type(param).__name__}")
            if not (param.is_leaf or param.retains_grad or self.defaults.get("differentiable")):
                raise ValueError("params must contain only leaf tensors, but got a non-leaf tensor")
        if len(param_ids := set(map(id, params))) < len(params):
            warnings.warn("a parameter appears twice in one group, and so is updated twice per step", stacklevel=3)
        known_ids = (
            set(map(id, _list_params(self))) if self._constructor_param_ids is None else self._constructor_param_ids
        )
        if not param_ids.isdisjoint(known_ids):
            raise ValueError("some parameters appear in more than one parameter group")
        if missing := [name for name, value in self.defaults.items() if value is required and name not in param_group]:
            raise ValueError(f"a parameter group must give the required options {missing}")
        param_group.update({"params": params} | ({"param_names": names} if names else {}))
        _add_missing_options(param_group, self.defaults)
        self.param_groups.append(param_group)
        known_ids |= param_ids

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set the `grad` of every parameter to None, or fill it with zeros if `set_to_none` is False."""
        for group in self.param_groups:
            if set_to_none:
                clear_grads(group["params"])
            else:
                for grad in collect_grads(group["params"]):
                    grad.detach_().zero_()

    @add_step_hooks
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. `closure` first computes them, and returns the loss."""
        previous_mode = swap_grad_mode(True)
        try:
            loss = None if closure is None else closure()
            swap_grad_mode(False)
            self._prepare_capture()
            for group in self.param_groups:
                self._update_group(group)
        finally:
            swap_grad_mode(previous_mode)
        return loss

    def _prepare_capture(self) -> None:
        """In a CUDA graph capture, check that a replay repeats this step, and create the state that replays update."""
        if not is_current_stream_capturing():
            return
        for group in self.param_groups:
            params = [param for param in group["params"] if param.grad is not None]
            if any(not param.is_cuda or param.grad.is_sparse for param in params):
                raise make_step_capture_error(self, "a parameter is not on a GPU, or has a sparse gradient")
            self._check_capturable(group)
            for param in params:
                with suspend_capture(param.device):
                    self._initialize_state(param, group)

    def _check_capturable(self, group: ParamGroup) -> None:
        if "capturable" not in group:
            raise make_step_capture_error(self, "this optimizer does not support capture")
        if not group["capturable"] or group.get("differentiable"):
            raise make_step_capture_error(self, "param_groups' capturable is False, or differentiable is True")

    def _initialize_state(self, param: Tensor, group: ParamGroup) -> None:
        """Create the state of `param` on its device. If that were captured, each replay would reset the state."""

    def _update_group(self, group: ParamGroup) -> None:
        for param in group["params"]:
            if (grad := param.grad) is not None:
                self._update_parameter(param, -grad if group.get("maximize") else grad, group)

    def _update_parameter(self, param: Tensor, grad: Tensor, group: ParamGroup) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    @staticmethod
    def _group_tensors_by_device_and_dtype(
        tensorlistlist: Sequence[Sequence[Tensor | None]], with_indices: bool = False
    ) -> dict[tuple[ctensor.device, ctensor.dtype], tuple[list[list[Tensor | None]], list[int]]]:
        """Split parallel lists by the device and dtype of the first one's tensors, for other libraries' optimizers.

        Each value has the lists, of which an empty one stays empty, and their indices if `with_indices` is set.
        """
        lengths = [len(tensors) for tensors in tensorlistlist]
        if not lengths or not lengths[0] or not set(lengths) <= {0, lengths[0]}:
            raise RuntimeError(f"each list must be empty or as long as the nonempty first, but got lengths {lengths}")
        groups = defaultdict(list)
        for index, tensor in enumerate(tensorlistlist[0]):
            if tensor is None:
                raise RuntimeError(f"the first list must contain only tensors, but got None at index {index}")
            groups[tensor.device, tensor.dtype].append(index)
        return {
            key: ([[tensors[i] for i in indices if tensors] for tensors in tensorlistlist], indices * with_indices)
            for key, indices in groups.items()
        }

    def state_dict(self) -> dict[str, Any]:
        """Return the options and the state, with indices in place of parameters. The tensors are not copied."""
        self._run_hooks("state_dict_pre")
        indices = {id(param): index for index, param in enumerate(_list_params(self))}
        state_dict = {
            "state": {indices.get(id(key), key): state for key, state in self.state.items()},
            "param_groups": [
                group | {"params": [indices[id(p)] for p in group["params"]]} for group in self.param_groups
            ],
        }
        return self._transform_with_hooks("state_dict_post", state_dict)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Load the options, and copy the state to each parameter's device and dtype. An error changes nothing."""
        state_dict = self._transform_with_hooks("load_state_dict_pre", dict(state_dict))
        groups = copy.deepcopy(state_dict["param_groups"])
        saved_sizes, expected_sizes = (
            [len(group["params"]) for group in group_list] for group_list in (groups, self.param_groups)
        )
        if saved_sizes != expected_sizes:
            raise ValueError(f"state_dict must have parameter groups of sizes {expected_sizes}, but got {saved_sizes}")
        params = dict(zip([index for group in groups for index in group["params"]], _list_params(self), strict=True))
        mismatches = [
            f"{name} of parameter {index} must have shape {list(params[index].shape)}, but got {list(value.shape)}"
            for index in params
            for name, value in state_dict["state"].get(index, {}).items()
            if name in self._parameter_shaped_keys and value is not None and value.shape != params[index].shape
        ]
        if mismatches:
            raise ValueError("\n\t".join([f"state_dict does not match this {type(self).__name__}:", *mismatches]))
        state = {
            params.get(key, key): self._copy_state(value, params[key]) if key in params else copy.deepcopy(value)
            for key, value in state_dict["state"].items()
        }
        for current_group, group in zip(self.param_groups, groups, strict=True):
            group["params"] = current_group["params"]
            if "param_names" in current_group:
                group.setdefault("param_names", current_group["param_names"])
        self.__setstate__({"state": defaultdict(dict, state), "param_groups": groups})
        self._run_hooks("load_state_dict_post")

    def _copy_state(self, value: Any, param: Tensor, name: Any = None) -> Any:
        """Copy a parameter's state. Scalars stay on the CPU, and a built-in state is never in reduced precision."""
        if isinstance(value, dict):
            return {key: self._copy_state(item, param, key) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self._copy_state(item, param) for item in value)
        if isinstance(value, deque):
            return deque((self._copy_state(item, param) for item in value), value.maxlen)
        if not isinstance(value, Tensor):
            return value
        dtype = value.dtype
        if name != "step" and param.is_floating_point() and value.is_floating_point():
            is_builtin = name in self._parameter_shaped_keys + self._reduced_keys + self._scalar_keys
            dtype = get_state_dtype(param) if is_builtin else param.dtype
        return value.detach().to("cpu" if name in ("step", *self._scalar_keys) else param.device, dtype, copy=True)

    def __repr__(self) -> str:
        groups = (
            f"Parameter Group {i}\n" + "".join(f"    {name}: {group[name]}\n" for name in sorted({*group} - {"params"}))
            for i, group in enumerate(self.param_groups)
        )
        return f"{type(self).__name__} (\n" + "\n".join(groups) + ")"


def _add_missing_options(group: ParamGroup, defaults: ParamGroup) -> None:
    group.update({name: value for name, value in defaults.items() if name not in group})


def _get_builtin_defaults(cls: type) -> ParamGroup:
    """Return the default options of the `ctensor.optim` classes among `cls` and its bases."""
    return {
        name: value
        for base in reversed(cls.__mro__)
        if base.__module__.startswith("ctensor.optim.")
        for name, value in _list_default_arguments(base)
    }


@functools.cache
def _list_default_arguments(cls: type) -> list[tuple[str, Any]]:
    parameters = inspect.signature(cls).parameters.values()
    return [(parameter.name, parameter.default) for parameter in parameters if parameter.default is not parameter.empty]


def _list_params(optimizer: Optimizer) -> list[Tensor]:
    return [param for group in optimizer.param_groups for param in group["params"]]
