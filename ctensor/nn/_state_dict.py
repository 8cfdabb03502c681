"""Save the state dict of a tree of modules, and load one into it."""

import functools
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, NamedTuple

import ctensor
from ctensor._core import Tensor
from ctensor._runtime.pytorch_objects import check_no_pytorch_objects
from ctensor._runtime.saved_tensor import have_same_geometry
from ctensor.autograd.hooks import RemovableHandle, add_hook
from ctensor.nn._hooks import Hook, _WrappedHook
from ctensor.nn.parameter import Parameter, is_lazy

EXTRA_STATE_KEY = "_extra_state"


class IncompatibleKeys(NamedTuple):
    """The keys that `load_state_dict` found missing from the state dict, and those that the module lacks."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not (self.missing_keys or self.unexpected_keys):
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


class StateDictMethods:
    """The methods of `Module` that save and load its state, and that register the hooks of both."""

    _version = 1  # the version of the class's state dict entries, which `_load_from_state_dict` receives
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]
    _state_dict_pre_hooks: OrderedDict[int, Hook]
    _state_dict_hooks: OrderedDict[int, Hook]
    _load_state_dict_pre_hooks: OrderedDict[int, Hook]
    _load_state_dict_post_hooks: OrderedDict[int, Hook]

    def get_extra_state(self) -> Any:
        """Return an object to store in the state dict. Override this together with `set_extra_state`."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        """Restore the object that `get_extra_state` returned."""
        raise NotImplementedError(f"{type(self).__name__} does not define set_extra_state")

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:
        """Return the parameters and persistent buffers, by dotted path. They share the module's memory."""
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        local_metadata = {"version": self._version}
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]] = local_metadata
        for hook in list(self._state_dict_pre_hooks.values()) if self._state_dict_pre_hooks else ():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in list(self._state_dict_hooks.values()) if self._state_dict_hooks else ():
            if (result := hook(self, destination, prefix, local_metadata)) is not None:
                if getattr(hook, "_from_public_api", False):
                    raise RuntimeError(f"a state_dict post-hook must return None, but got {type(result).__name__}")
                destination = result
        return destination

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """Add this module's own entries to `destination`. Subclasses may override this."""
        for name, tensor in get_persistent_tensors(self).items():
            destination[prefix + name] = tensor if keep_vars or is_lazy(tensor) else tensor.detach()
        if type(self).get_extra_state is not StateDictMethods.get_extra_state:
            destination[prefix + EXTRA_STATE_KEY] = self.get_extra_state()

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy the values of `state_dict` into the parameters and buffers, or with `assign` replace those tensors.

        With `strict`, missing and unexpected keys raise an error. An error is raised before the first change, unless a
        module has a load hook or overrides `_load_from_state_dict` or `set_extra_state`. Then the entries that match
        are loaded.
        """
        return IncompatibleKeys(*StateDictLoader(state_dict, assign).load(self, strict))

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own entries, and append to the three lists.

        A subclass may override this to edit `state_dict` first. `local_metadata.get("version")` is the `_version`
        of the class that saved it.
        """
        for hook in list(self._load_state_dict_pre_hooks.values()):
            hook(state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        local_missing_keys, local_unexpected_keys, messages = load_module(self, state_dict, prefix, local_metadata)
        error_msgs.extend(messages)
        if strict:
            missing_keys.extend(local_missing_keys)
            unexpected_keys.extend(local_unexpected_keys)

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Register `hook(module, prefix, keep_vars)` to run before `state_dict` reads this module."""
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Register `hook(module, state_dict, prefix, local_metadata)` to edit the state dict in place."""
        marked_hook: Any = hook if isinstance(hook, FunctionType) else functools.partial(hook)
        marked_hook._from_public_api = True  # a method does not accept attributes
        return add_hook(self._state_dict_hooks, marked_hook)

    def _register_state_dict_hook(self, hook: Hook) -> RemovableHandle:
        """Register a state dict post-hook that may return a replacement for the state dict."""
        return add_hook(self._state_dict_hooks, hook)

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Register `hook` to run before this module loads, with the module and `_load_from_state_dict`'s arguments."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def _register_load_state_dict_pre_hook(self, hook: Hook, with_module: bool = False) -> RemovableHandle:
        return add_hook(self._load_state_dict_pre_hooks, _WrappedHook(hook, self if with_module else None))

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Register `hook(module, incompatible_keys)` to run after this module loads. It may edit the two key lists."""
        return add_hook(self._load_state_dict_post_hooks, hook)


def is_overridden(module: StateDictMethods, method_name: str) -> bool:
    """Return whether code outside `ctensor.nn` defines the method `method_name` of `module`."""
    return not (getattr(getattr(module, method_name), "__module__", None) or "").startswith("ctensor.nn.")


def get_persistent_tensors(module: StateDictMethods) -> dict[str, Tensor]:
    """Return the parameters and persistent buffers of `module`, without those of its submodules."""
    tensors = {name: tensor for name, tensor in module._parameters.items() if tensor is not None}
    for name, tensor in module._buffers.items():
        if tensor is not None and name not in module._non_persistent_buffers_set:
            tensors[name] = tensor
    return tensors


class TensorWriter:
    """Write loaded values into modules. While `is_deferring`, the writes wait for `flush`."""

    def __init__(self, is_deferring: bool) -> None:
        self.is_deferring = is_deferring
        self._pending_writes: list[Callable[[], Any]] = []
        # Maps id(tensor) to the replaced tensor and its replacement.
        self._replacements: dict[int, tuple[Tensor, Tensor]] = {}
        self._missing_tensors: list[tuple[StateDictMethods, str, Tensor]] = []

    def write(self, module: StateDictMethods, name: str, target: Tensor, value: Tensor, assign: bool) -> None:
        """Copy `value` into `target`, the member `name` of `module`, or with `assign` replace the member."""
        if assign:
            self._pending_writes.append(functools.partial(self._assign_member, module, name, target, value))
        else:
            self._pending_writes.append(functools.partial(target.copy_, value))
        if not self.is_deferring:
            self.flush()

    def _assign_member(self, module: StateDictMethods, name: str, target: Tensor, value: Tensor) -> None:
        if id(target) in self._replacements and _is_equal(self._replacements[id(target)][1], value):
            value = self._replacements[id(target)][1]
        elif isinstance(target, Parameter):
            value = value if isinstance(value, Parameter) else Parameter(value, requires_grad=False)
            value.requires_grad_(target.requires_grad)
        self._replacements[id(target)] = target, value
        setattr(module, name, value)

    def add_missing(self, module: StateDictMethods, name: str, target: Tensor) -> None:
        """Record a member that has no entry in the state dict, for `restore_ties`."""
        self._missing_tensors.append((module, name, target))

    def flush(self) -> None:
        """Run the pending writes, and stop deferring."""
        writes, self._pending_writes, self.is_deferring = self._pending_writes, [], False
        with ctensor.no_grad():
            for write in writes:
                write()

    def restore_ties(self) -> None:
        """Replace each missing member that was tied to a replaced one."""
        for module, name, target in self._missing_tensors:
            if id(target) in self._replacements:
                setattr(module, name, self._replacements[id(target)][1])


def _is_equal(tensor: Tensor, other: Tensor) -> bool:
    if tensor.is_sparse or other.is_sparse or (tensor.dtype, tensor.device) != (other.dtype, other.device):
        return False
    return have_same_geometry(tensor, other) or (not tensor.is_meta and tensor.equal(other))


class _LocalMetadata(dict[str, Any]):
    """A module's entry in `state_dict._metadata`. It also carries the writer through `_load_from_state_dict`."""

    writer: TensorWriter


def _describe_mismatch(key: str, target: Tensor, value: Any, assign: bool) -> str | None:
    """Return the reason why `value` cannot be loaded into `target`, or None if it can."""
    if not isinstance(value, Tensor):
        check_no_pytorch_objects("load_state_dict", [value])
        return f"{key} must be a tensor, but got {type(value).__name__}"
    if is_lazy(value):
        return f"{key} is uninitialized in the checkpoint, but not in the model"
    if is_lazy(target):
        return None if assign else f"{key} is uninitialized in the model; pass assign=True to replace it"
    if value.shape != target.shape:
        return f"size mismatch for {key}: the checkpoint has {list(value.shape)}, and the model {list(target.shape)}"
    if value.layout is not target.layout and (isinstance(target, Parameter) or not assign):
        return f"layout mismatch for {key}: the checkpoint has {value.layout}, and the model {target.layout}"
    if assign and target.requires_grad and not (value.is_floating_point() or value.is_complex()):
        return f"{key} requires grad, so it must have a floating-point or complex dtype, but got {value.dtype}"
    if value.is_meta and not (target.is_meta or assign):
        return f"{key} is on the meta device in the checkpoint, so it has no values to copy"
    if assign or target.is_sparse:
        return None
    if target.readonly:
        return f"{key} is read-only in the model; pass assign=True to replace it"
    if any(size > 1 and not stride for size, stride in zip(target.shape, target.stride(), strict=True)):
        return f"{key} is an expanded tensor in the model; pass assign=True to replace it"
    return None


def load_module(
    module: StateDictMethods, state_dict: Mapping[str, Any], prefix: str, local_metadata: Mapping[str, Any]
) -> tuple[list[str], list[str], list[str]]:
    """Load the entries of `module` itself. Return the missing keys, the unexpected keys and the error messages."""
    writer = local_metadata.writer if isinstance(local_metadata, _LocalMetadata) else TensorWriter(is_deferring=False)
    assign = local_metadata.get("assign_to_params_buffers", False)
    missing_keys, error_messages = [], []
    targets = get_persistent_tensors(module)
    for name, target in targets.items():
        if (key := prefix + name) not in state_dict:
            missing_keys.append(key)
            writer.add_missing(module, name, target)
            continue
        if is_lazy(value := state_dict[key]) and is_lazy(target):
            continue
        if isinstance(value, Tensor) and target.ndim == 0 and value.size() == (1,):
            value = value[0]  # PyTorch had no 0-d tensors before 0.4
        if (message := _describe_mismatch(key, target, value, assign)) is None:
            if target.is_meta and not (value.is_meta or assign):
                warnings.warn(
                    f"{key} is on the meta device, so loading into it has no effect; pass assign=True", stacklevel=2
                )
            writer.write(module, name, target, value, assign)
        else:
            error_messages.append(message)

    expected_names = set(targets)
    if is_overridden(module, "set_extra_state"):
        expected_names.add(EXTRA_STATE_KEY)
        if (key := prefix + EXTRA_STATE_KEY) in state_dict:
            module.set_extra_state(state_dict[key])
        else:
            missing_keys.append(key)

    def is_expected(key: str) -> bool:
        name, separator, _ = key.removeprefix(prefix).partition(".")
        return name in (module._modules if separator else expected_names)

    return missing_keys, [key for key in state_dict if key.startswith(prefix) and not is_expected(key)], error_messages


class StateDictLoader:
    """One call of `load_state_dict`. No tensor changes until every entry is validated, where that is possible."""

    def __init__(self, state_dict: Mapping[str, Any], assign: bool) -> None:
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"state_dict must be a mapping, but got {type(state_dict).__name__}")
        for key in state_dict:
            if not isinstance(key, str):
                raise TypeError(f"the keys of state_dict must be strings, but got {key!r}")
        self._entries = OrderedDict(state_dict)  # a copy, since `_load_from_state_dict` may edit it
        self._metadata = getattr(state_dict, "_metadata", None) or {}
        if self._metadata:
            vars(self._entries)["_metadata"] = self._metadata
        self._assign, self._writer = assign, TensorWriter(is_deferring=True)
        self._missing_keys: list[str] = []
        self._unexpected_keys: list[str] = []
        self._error_messages: list[str] = []

    def load(self, root: StateDictMethods, strict: bool) -> tuple[list[str], list[str]]:
        """Load `root` and its submodules. Return the missing keys and the unexpected keys."""
        self._load_subtree(root, self._entries, "")
        messages = [
            f"{label} key(s) in state_dict: {', '.join(map(repr, keys))}"
            for label, keys in (("Missing", self._missing_keys), ("Unexpected", self._unexpected_keys))
            if strict and keys
        ] + self._error_messages
        if messages:
            if self._writer.is_deferring:
                messages.append("No parameter or buffer was changed.")
            raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(root).__name__}:", *messages]))
        self._writer.flush()
        self._writer.restore_ties()
        return self._missing_keys, self._unexpected_keys

    def _load_subtree(self, module: StateDictMethods, entries: dict[str, Any], prefix: str) -> None:
        if (
            module._load_state_dict_pre_hooks
            or is_overridden(module, "_load_from_state_dict")
            or is_overridden(module, "set_extra_state")
        ):
            self._writer.flush()  # a hook or an override may read the values that were loaded before it
        local_metadata = _LocalMetadata(self._metadata.get(prefix[:-1], {}))
        local_metadata.writer = self._writer
        if self._assign:
            local_metadata["assign_to_params_buffers"] = True
        module._load_from_state_dict(
            entries, prefix, local_metadata, True, self._missing_keys, self._unexpected_keys, self._error_messages
        )
        # Filtering all entries once per child would be quadratic in the length of a ModuleList.
        keys_by_child = defaultdict(list)
        for key in entries if module._modules else ():
            keys_by_child[key.removeprefix(prefix).partition(".")[0]].append(key)
        for name, child in module._modules.items():
            if child is not None:
                child_prefix, keys = f"{prefix}{name}.", keys_by_child[name.partition(".")[0]]
                self._load_subtree(
                    child, {key: entries[key] for key in keys if key.startswith(child_prefix)}, child_prefix
                )
        for hook in list(module._load_state_dict_post_hooks.values()):
            self._writer.flush()
            if (result := hook(module, IncompatibleKeys(self._missing_keys, self._unexpected_keys))) is not None:
                raise AssertionError(f"a load_state_dict post-hook must return None, but got {type(result).__name__}")
