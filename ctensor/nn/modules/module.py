"""`Module`, a tree of parameters, buffers and children, and the hooks that apply to every module."""

import textwrap
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import GetSetDescriptorType
from typing import Any, ClassVar, Self, TypeVar

from ctensor import compiler
from ctensor._core import Tensor
from ctensor._runtime.pytorch_objects import check_no_pytorch_objects
from ctensor.autograd.hooks import RemovableHandle, add_hook
from ctensor.nn._call import create_call_method
from ctensor.nn._conversion import ConvertibleModule
from ctensor.nn._hooks import Hook, HookMethods, LegacyHook, call_with_hooks, check_backward_hook_kind
from ctensor.nn._hooks import _WrappedHook as _WrappedHook
from ctensor.nn._instance_dict import get_attributes, intercept_dict_access
from ctensor.nn._members import MEMBER_DICT_NAMES, MemberDict, disable_cache, enable_cache, evict_members
from ctensor.nn._state_dict import EXTRA_STATE_KEY, IncompatibleKeys, StateDictMethods
from ctensor.nn.parameter import Buffer, Parameter

__all__ = [
    "Module", "register_module_backward_hook", "register_module_buffer_registration_hook",
    "register_module_forward_hook", "register_module_forward_pre_hook", "register_module_full_backward_hook",
    "register_module_full_backward_pre_hook", "register_module_module_registration_hook",
    "register_module_parameter_registration_hook",
]  # fmt: skip

_Hook = LegacyHook  # the name of `LegacyHook` in the pickles of ctensor 0.1
_IncompatibleKeys, _EXTRA_STATE_KEY_SUFFIX = IncompatibleKeys, EXTRA_STATE_KEY  # their names in PyTorch
_intercepted_classes: weakref.WeakSet[type] = weakref.WeakSet()
_HOOK_DICT_NAMES = (
    "_forward_pre_hooks", "_forward_pre_hooks_with_kwargs", "_forward_hooks", "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called", "_backward_pre_hooks", "_backward_hooks", "_state_dict_pre_hooks",
    "_state_dict_hooks", "_load_state_dict_pre_hooks", "_load_state_dict_post_hooks",
)  # fmt: skip

# Programs read and rebind these globals, so each use looks them up here. A global hook runs before a module's own.
_global_forward_pre_hooks: OrderedDict[int, Hook] = OrderedDict()
_global_forward_hooks: OrderedDict[int, Hook] = OrderedDict()
_global_forward_hooks_with_kwargs: OrderedDict[int, bool] = OrderedDict()
_global_forward_hooks_always_called: OrderedDict[int, bool] = OrderedDict()
_global_backward_pre_hooks: OrderedDict[int, Hook] = OrderedDict()
_global_backward_hooks: OrderedDict[int, Hook] = OrderedDict()
_global_is_full_backward_hook: bool | None = None
_global_parameter_registration_hooks: OrderedDict[int, Hook] = OrderedDict()
_global_buffer_registration_hooks: OrderedDict[int, Hook] = OrderedDict()
_global_module_registration_hooks: OrderedDict[int, Hook] = OrderedDict()


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    """Register `hook` for every module, as `Module.register_forward_pre_hook` does for one."""
    return add_hook(_global_forward_pre_hooks, hook)


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """Register `hook` for every module, as `Module.register_forward_hook` does for one."""
    options = (_global_forward_hooks_with_kwargs, with_kwargs), (_global_forward_hooks_always_called, always_call)
    return add_hook(_global_forward_hooks, hook, False, *options)


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    """Register `hook` for every module, as `Module.register_full_backward_pre_hook` does for one."""
    return add_hook(_global_backward_pre_hooks, hook)


def _add_global_backward_hook(hook: Hook, is_full: bool) -> RemovableHandle:
    global _global_is_full_backward_hook
    check_backward_hook_kind(is_full, _global_is_full_backward_hook if _global_backward_hooks else None)
    _global_is_full_backward_hook = is_full
    return add_hook(_global_backward_hooks, hook)


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    """Register `hook` for every module, as `Module.register_full_backward_hook` does for one."""
    return _add_global_backward_hook(hook, True)


def register_module_backward_hook(hook: Hook) -> RemovableHandle:
    """Register `hook` for every module, as `Module.register_backward_hook` does for one."""
    return _add_global_backward_hook(hook, False)


def register_module_parameter_registration_hook(hook: Hook) -> RemovableHandle:
    """Register `hook(module, name, param)` to see each new parameter. A result other than None replaces it."""
    return add_hook(_global_parameter_registration_hooks, hook)


def register_module_buffer_registration_hook(hook: Hook) -> RemovableHandle:
    """Register `hook(module, name, buffer)` to see each new buffer. A result other than None replaces it."""
    return add_hook(_global_buffer_registration_hooks, hook)


def register_module_module_registration_hook(hook: Hook) -> RemovableHandle:
    """Register `hook(module, name, submodule)` to see each new submodule. A result other than None replaces it."""
    return add_hook(_global_module_registration_hooks, hook)


def _forward_unimplemented(self: "Module", *args: Any, **kwargs: Any) -> Any:
    """Compute the module's output. Subclasses define this; call the module itself so that its hooks run."""
    raise NotImplementedError(f"{type(self).__name__} does not define forward")


def _addindent(s_: str, numSpaces: int) -> str:
    """Indent the lines of `s_` after the first by `numSpaces` spaces."""
    first_line, separator, other_lines = s_.partition("\n")
    return first_line + separator + textwrap.indent(other_lines, " " * numSpaces)


def _join_path(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Module(HookMethods, StateDictMethods, ConvertibleModule):
    """Hold the parameters, buffers and submodules of a layer or a model, and run its `forward` when called.

    A subclass calls `super().__init__()`, assigns its members as attributes, and defines `forward`. Instances have
    PyTorch's attributes, so that its pickles and its subclasses work. `_members.py` describes the attribute cache.

    Example:
        >>> model = ctensor.nn.Module()
        >>> model.head = ctensor.nn.Linear(3, 2)
        >>> [name for name, _ in model.named_parameters()]
        ['head.weight', 'head.bias']
    """

    training: bool
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]

    call_super_init = False  # whether `__init__` passes its arguments on to the next base class
    dump_patches = False
    T_destination = TypeVar("T_destination", bound=dict[str, Any])  # subclasses annotate `state_dict` with it
    _attribute_defaults: ClassVar[Mapping[str, Any]] = {}  # the values of attributes that older pickles lack

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            raise TypeError(f"{type(self).__name__}.__init__() takes no arguments, but got {len(args) + len(kwargs)}")
        if "_modules" in (attributes := get_attributes(self)):  # a second call discards the members
            disable_cache(self)
        _set_base_attributes(attributes)
        _install_member_dicts(self)
        if self.call_super_init:
            super().__init__(*args, **kwargs)

    _on_dict_access = disable_cache

    # Calling

    forward: Callable[..., Any] = _forward_unimplemented
    _compiled_call_impl: Callable[..., Any] | None = None  # if set, it is called in place of `_call_impl`

    def _call_impl(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call `forward` and the hooks. Subclasses may override this."""
        global_hook_dicts = (
            _global_forward_hooks, _global_forward_hooks_with_kwargs, _global_forward_hooks_always_called,
        )  # fmt: skip
        has_backward_hooks = bool(
            self._backward_hooks or self._backward_pre_hooks or _global_backward_hooks or _global_backward_pre_hooks
        )
        return call_with_hooks(self, args, kwargs, _global_forward_pre_hooks, global_hook_dicts, has_backward_hooks)

    __call__: Callable[..., Any] = create_call_method(globals(), _call_impl)
    _wrapped_call_impl = __call__

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Make calls of this module run as under `ctensor.compile`, which takes the same arguments."""
        self._compiled_call_impl = compiler.compile(self._call_impl, *args, **kwargs)

    def _get_backward_pre_hooks(self) -> list[Hook]:
        return [*_global_backward_pre_hooks.values(), *self._backward_pre_hooks.values()]

    def _get_backward_hooks(self) -> tuple[list[Hook], list[Hook]]:
        """Return the full backward hooks and the other backward hooks, including the global ones."""
        full_hooks: list[Hook] = []
        other_hooks: list[Hook] = []
        if _global_backward_hooks:
            (full_hooks if _global_is_full_backward_hook else other_hooks).extend(_global_backward_hooks.values())
        if self._backward_hooks:
            (full_hooks if self._is_full_backward_hook else other_hooks).extend(self._backward_hooks.values())
        return full_hooks, other_hooks

    # Member registration

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add or replace the parameter `name`."""
        _check_member_name(self, "_parameters", name)
        if isinstance(param, Parameter) and not param.is_leaf:
            raise ValueError(f"parameter '{name}' must be a leaf tensor, but got a non-leaf")
        _register_member(
            self, "_parameters", name, param, {} if param is None else _global_parameter_registration_hooks
        )

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module but is not trained. If `persistent`, it is in the state dict."""
        _check_member_name(self, "_buffers", name)
        _register_member(self, "_buffers", name, tensor, _global_buffer_registration_hooks)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: "Module | None") -> None:
        """Add or replace the submodule `name`."""
        _check_member_name(self, "_modules", name)
        _register_member(self, "_modules", name, module, _global_module_registration_hooks)

    def register_module(self, name: str, module: "Module | None") -> None:
        """Call `add_module`."""
        self.add_module(name, module)

    def __getattr__(self, name: str) -> Any:
        """Return the parameter, buffer or submodule `name`."""
        attributes = get_attributes(self)
        if "_kinds" in attributes and _upgrade_legacy_layout(self) and name in attributes:
            return attributes[name]
        for dict_name in MEMBER_DICT_NAMES:
            if name in attributes.get(dict_name, ()):
                return attributes[dict_name][name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'", name=name, obj=self)

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = get_attributes(self)
        if "_kinds" in attributes:
            _upgrade_legacy_layout(self)
        if (isinstance(value, Tensor) and isinstance(value, Parameter)) or name in attributes.get("_parameters", ()):
            _release_name(self, name, "_parameters")
            self.register_parameter(name, value)
        elif isinstance(value, Module) or name in attributes.get("_modules", ()):
            _release_name(self, name, "_modules")
            _register_member(self, "_modules", name, value, _global_module_registration_hooks)
        elif (is_marked := isinstance(value, Tensor) and isinstance(value, Buffer)) or name in attributes.get(
            "_buffers", ()
        ):
            if value.persistent if is_marked else name not in self._non_persistent_buffers_set:
                self.register_buffer(name, value)  # an override may lack the parameter `persistent`
            else:
                self.register_buffer(name, value, False)
        elif name == "__class__":
            was_caching = disable_cache(self)
            super().__setattr__(name, value)
            if was_caching and _prepare_cache(type(self)):
                enable_cache(self)
        else:
            # A PyTorch module or parameter would be neither registered nor trained.
            check_no_pytorch_objects("Module.__setattr__", [(value,)])
            if name in MEMBER_DICT_NAMES:
                disable_cache(self)
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        _upgrade_legacy_layout(self)
        for dict_name in MEMBER_DICT_NAMES:
            if name in get_attributes(self).get(dict_name, ()):
                delete_member(self, dict_name, name)
                return
        if name in MEMBER_DICT_NAMES:
            disable_cache(self)
        super().__delattr__(name)

    def __dir__(self) -> list[str]:
        names = {*dir(type(self)), *get_attributes(self), *self._parameters, *self._buffers, *self._modules}
        return [name for name in names if not name[:1].isdigit()]

    # Pickling and copying

    def __getstate__(self) -> dict[str, Any]:
        """Return a copy of the instance dict, in which members appear only in the three member dicts."""
        _upgrade_legacy_layout(self)
        state = get_attributes(self).copy()
        state.pop("_compiled_call_impl", None)
        evict_members(state, *MEMBER_DICT_NAMES)
        return state | {name: dict(state[name]) for name in MEMBER_DICT_NAMES if name in state}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        """Restore `state`, which any version of ctensor or PyTorch may have pickled."""
        disable_cache(self)
        attributes = get_attributes(self)
        attributes.update(state)
        defaults: dict[str, Any] = {name: {} for name in MEMBER_DICT_NAMES}
        _set_base_attributes(defaults)
        for name, value in defaults.items():
            attributes.setdefault(name, value)
        # A shallow copy gets its own set, as it gets its own member dicts.
        attributes["_non_persistent_buffers_set"] = set(attributes["_non_persistent_buffers_set"])
        # ctensor 0.1 stored members only as attributes.
        for name, member_kind in attributes.pop("_kinds", {}).items():
            attributes[f"_{member_kind.removeprefix('unsaved ')}s"][name] = attributes.pop(name, None)
            if member_kind == "unsaved buffer":
                self._non_persistent_buffers_set.add(name)
        all_members = {dict_name: attributes[dict_name] for dict_name in MEMBER_DICT_NAMES}
        _install_member_dicts(self)
        for dict_name, members in all_members.items():
            attributes[dict_name].update(members)
        self._add_missing_attributes()

    def _add_missing_attributes(self) -> None:
        """Set the attributes that the class has gained since an instance was pickled."""
        for name, value in self._attribute_defaults.items():
            if not hasattr(self, name):
                setattr(self, name, value)

    def _replicate_for_data_parallel(self) -> Self:
        """Return a shallow copy without parameters."""
        replica = self.__new__(type(self))
        Module.__setstate__(replica, Module.__getstate__(self) | {"_is_replica": True})
        replica._parameters.clear()
        return replica

    # Traversal

    def _named_members(
        self,
        get_members_fn: Callable[[Any], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        """Yield the dotted path and the value of each item other than None that `get_members_fn(module)` lists."""
        visited_members = {}  # keeps each member alive, so that its id is not reused
        modules = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate) if recurse else [(prefix, self)]
        for path, module in modules:
            for name, member in get_members_fn(module):
                if member is not None and id(member) not in visited_members:
                    if remove_duplicate:
                        visited_members[id(member)] = member
                    yield _join_path(path, name), member

    def named_modules(
        self, memo: set["Module"] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, "Module"]]:
        """Yield the dotted path and the module for this module and its descendants, parents first.

        Modules in `memo` are skipped. `prefix` starts each path. `remove_duplicate` yields a shared module only once.
        """
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _join_path(prefix, name), remove_duplicate)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Yield the dotted path and the value of each parameter, including those of submodules if `recurse`."""
        return self._named_members(
            lambda module: module._parameters.items(), prefix=prefix, recurse=recurse, remove_duplicate=remove_duplicate
        )

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the dotted path and the value of each buffer, including those of submodules if `recurse`."""
        return self._named_members(
            lambda module: module._buffers.items(), prefix=prefix, recurse=recurse, remove_duplicate=remove_duplicate
        )

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        """Yield the name and the module for each direct submodule."""
        visited_children = {}  # keeps each child alive, so that its id is not reused
        for name, child in self._modules.items():
            if child is not None and id(child) not in visited_children:
                visited_children[id(child)] = child
                yield name, child

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Yield each parameter once, even if it is tied, including those of submodules if `recurse`."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Yield each buffer once, including those of submodules if `recurse`."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def children(self) -> Iterator["Module"]:
        """Yield each direct submodule once."""
        return (child for _, child in self.named_children())

    def modules(self, remove_duplicate: bool = True) -> Iterator["Module"]:
        """Yield this module and each of its descendants. `remove_duplicate` yields a shared module only once."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def get_submodule(self, target: str) -> "Module":
        """Return the module at the dotted path `target`."""
        return _get_typed_attribute(self, target, Module) if target else self

    def set_submodule(self, target: str, module: "Module", strict: bool = False) -> None:
        """Put `module` at the dotted path `target`. With `strict`, a submodule must already be there."""
        if not target:
            raise ValueError("target must be the path of a submodule, but got an empty string")
        if not isinstance(module, Module):
            raise ValueError(f"module must be a Module, but got {type(module).__name__}")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            _get_typed_attribute(parent, name, Module)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """Return the parameter at the dotted path `target`."""
        return _get_typed_attribute(self, target, Parameter)

    def get_buffer(self, target: str) -> Tensor:
        """Return the buffer at the dotted path `target`."""
        path, _, name = target.rpartition(".")
        if name not in (owner := self.get_submodule(path))._buffers:
            raise AttributeError(f"{type(owner).__name__} has no buffer '{name}'")
        return getattr(owner, name)

    def apply(self, fn: Callable[["Module"], Any]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Training

    def train(self, mode: bool = True) -> Self:
        """Set training mode, which affects dropout and batch normalization, on this module and its descendants."""
        if not isinstance(mode, bool):
            raise ValueError(f"mode must be a bool, but got {type(mode).__name__}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Set evaluation mode, as `train(False)` does."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad` on every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set the `grad` of every parameter to None, or fill it with zeros if `set_to_none` is False."""
        for parameter in self.parameters():
            parameter.grad = None if set_to_none or parameter.grad is None else parameter.grad.detach_().zero_()

    # Printing

    def extra_repr(self) -> str:
        """Return the module's own options, which `repr` prints before the submodules."""
        return ""

    def _get_name(self) -> str:
        return type(self).__name__

    def _format_children(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        extra_lines, child_lines = self.extra_repr().splitlines(), self._format_children()
        if len(extra_lines) <= 1 and not child_lines:
            return f"{self._get_name()}({''.join(extra_lines)})"
        body = textwrap.indent("\n".join(extra_lines + child_lines), "  ")
        return f"{self._get_name()}(\n{body}\n)"


# These helpers are not methods, so that they cannot collide with the attribute names of a subclass.


def _set_base_attributes(attributes: dict[str, Any]) -> None:
    """Store the initial attributes of a module, other than its member dicts."""
    attributes["training"], attributes["_is_full_backward_hook"] = True, None
    attributes["_non_persistent_buffers_set"] = set()
    for name in _HOOK_DICT_NAMES:
        attributes[name] = OrderedDict()


def _prepare_cache(cls: Any) -> bool:
    """Intercept access to the `__dict__` of instances of `cls`, and return whether they can cache their members."""
    # Each class needs its own interception, since a mixin defines `__dict__` too. A custom `__dict__` is preserved.
    if cls not in _intercepted_classes and all(
        isinstance(vars(base).get("__dict__"), GetSetDescriptorType | None) for base in cls.__mro__
    ):
        intercept_dict_access(cls)
        _intercepted_classes.add(cls)
    # An overriding `__getattr__` must see every access to a member.
    return cls in _intercepted_classes and cls.__getattr__ is Module.__getattr__


def _install_member_dicts(module: Module) -> None:
    """Give `module` empty MemberDicts."""
    attributes = get_attributes(module)
    owner = module if _prepare_cache(type(module)) else None
    for dict_name in MEMBER_DICT_NAMES:
        attributes[dict_name] = MemberDict(owner=owner)


def _upgrade_legacy_layout(module: Module) -> bool:
    """Convert ctensor 0.1 attributes that a subclass's `__setstate__` restored. Return whether there were any."""
    attributes = get_attributes(module)
    if is_legacy := "_parameters" not in attributes and "_kinds" in attributes and "_forward_hooks" in attributes:
        Module.__setstate__(module, {})
    return is_legacy


def _get_member_dict(module: Module, dict_name: str) -> dict[str, Any]:
    if dict_name not in get_attributes(module) and not _upgrade_legacy_layout(module):
        raise AttributeError(f"cannot assign {dict_name[1:]} before Module.__init__() call")
    return get_attributes(module)[dict_name]


def _check_member_name(module: Module, dict_name: str, name: str) -> None:
    members = _get_member_dict(module, dict_name)
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, but got {type(name).__name__}")
    if not name or "." in name:
        raise KeyError(f"name must be nonempty and must not contain '.', but got {name!r}")
    if name not in members and hasattr(module, name):
        raise KeyError(f"attribute '{name}' already exists")


def _register_member(module: Module, dict_name: str, name: str, value: Any, hooks: Mapping[int, Hook]) -> None:
    """Check the type of `value`, pass it through the registration `hooks`, and store it in the member dict."""
    check_no_pytorch_objects(type(module).__name__, [value])
    members = _get_member_dict(module, dict_name)
    cls = Module if dict_name == "_modules" else Parameter if dict_name == "_parameters" else Tensor
    if value is not None and not isinstance(value, cls):
        raise TypeError(f"{dict_name[1:-1]} '{name}' must be a {cls.__name__} or None, but got {type(value).__name__}")
    for hook in list(hooks.values()) if hooks else ():
        if (replacement := hook(module, name, value)) is not None:
            value = replacement
    members[name] = value


def delete_member(module: Module, dict_name: str, name: str) -> None:
    """Remove `name` from the member dict `dict_name`."""
    del _get_member_dict(module, dict_name)[name]
    module._non_persistent_buffers_set.discard(name)


def _release_name(module: Module, name: str, dict_name: str) -> None:
    """Remove whatever holds the attribute `name`, unless that is an entry of the member dict `dict_name`."""
    members, attributes = _get_member_dict(module, dict_name), get_attributes(module)
    for other_dict_name in MEMBER_DICT_NAMES:
        if other_dict_name != dict_name and name in attributes[other_dict_name]:
            delete_member(module, other_dict_name, name)
    if name not in members or attributes.get(name) is not members[name]:
        attributes.pop(name, None)


def _get_typed_attribute(root: Module, target: str, cls: type) -> Any:
    path, _, name = target.rpartition(".")
    owner = root.get_submodule(path)
    if not isinstance(value := getattr(owner, name), cls):
        raise AttributeError(f"{type(owner).__name__}.{name} must be a {cls.__name__}, but got {type(value).__name__}")
    return value
