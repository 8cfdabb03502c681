"""Load a pickle under a policy for its globals, and move its storages to their devices."""

import _compat_pickle
import contextlib
import functools
import io
import pickle
import re
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from ctensor import cuda
from ctensor._core import Tensor
from ctensor._device import Device
from ctensor._io import torch_names
from ctensor._io.allowlist import get_allowed_globals
from ctensor._io.equivalents import find_equivalent, get_attribute, is_torch_module
from ctensor._io.opcodes import GlobalUse, scan_pickle
from ctensor._io.placeholders import get_placeholder_class, is_unpickling
from ctensor._layout import sparse_coo

_BLOCKED_MODULES = ("os", "posix", "nt", "sys")  # as in PyTorch, even if the user allows them


class LoadOptions(NamedTuple):
    # Whether a global that is not known to be safe raises, is imported, or is replaced by InertObject.
    policy: Literal["restrict", "trust", "inspect"]
    map_location: Any = None
    pickle_module: Any = pickle
    pickle_load_args: Mapping[str, Any] = MappingProxyType({})
    read_nested_file: Any = None  # `serialization.read_file`, for a file that a trusted pickle contains

    def select_gpu(self, location: str = "cpu") -> Device | None:
        """Return the device to which `restore_location` would move a tensor, if that is known to be a usable GPU."""
        target = self.map_location.get(location) if isinstance(self.map_location, dict) else self.map_location
        target = location if target is None else target
        if not (type(target) is int or re.fullmatch(r"cuda(:\d+)?", str(target))):
            return None
        device = Device(target)
        return device if (device.index or 0) < cuda.device_count() else None

    def restore_location(self, value: Any, location: str = "cpu") -> Any:
        """Move a tensor to the device that `map_location` selects for its saved `location`."""
        map_location = self.map_location
        if not isinstance(value, Tensor):
            return value
        if callable(map_location):
            storage = map_location(value.untyped_storage(), location)
            if storage is not None:
                restored_tensor = value.new_empty(0, device=storage.device)
                return restored_tensor.set_(storage.untyped(), value.storage_offset(), value.shape, value.stride())
            map_location = None
        elif isinstance(map_location, dict):
            map_location = map_location.get(location)
        if map_location is not None:
            return value.to(Device(map_location))
        try:
            return value if location == "cpu" else value.to(Device(location))
        except RuntimeError as error:
            raise RuntimeError(
                f"the file was saved from {location!r}; map_location='cpu' loads it on the CPU ({error})"
            ) from error


class InertObject:
    """A placeholder for any class or function. It runs no code, and keeps the pickled arguments and state."""

    def __new__(cls, *args: Any, **kwargs: Any) -> "InertObject":
        self = super().__new__(cls)
        self.contents = dict(enumerate(args))
        return self

    contents: dict[Any, Any]

    def __setstate__(self, state: Any) -> None:
        self.contents.update(state if isinstance(state, dict) else {"state": state})

    def __setitem__(self, key: Any, value: Any) -> None:
        self.contents[key] = value

    def append(self, value: Any) -> None:
        self.contents[len(self.contents)] = value

    add = append

    def __call__(self, *args: Any) -> "InertObject":
        return InertObject(*args)


def _name_sparse_components(layout: Any, components: Any) -> dict[str, Any]:
    index_names = ["indices"] if layout is sparse_coo else ["compressed_indices", "plain_indices"]
    return dict(zip([*index_names, "values"], components, strict=False))


# `inspect` reads no data, so it lists the dense components of these tensors instead of rebuilding them.
_INSPECTION_FUNCTIONS = {
    "_rebuild_sparse_tensor": _name_sparse_components,
    "_rebuild_qtensor": lambda quantized, *args: torch_names.rebuild_tensor_v2(quantized.storage, *args[:3]),
    "_rebuild_nested_tensor": lambda values, *geometry: values,
}


def _normalize_name(module: str, name: str) -> tuple[str, str]:
    """Translate the Python 2 names that pickle protocols below 3 use."""
    return _compat_pickle.NAME_MAPPING.get((module, name), (_compat_pickle.IMPORT_MAPPING.get(module, module), name))


def _find_default_global(module: str, name: str, is_called: bool, options: LoadOptions) -> Any:
    """Return the object for a global that needs no permission, or None."""
    if (module, name) in torch_names.CLASSES:
        cls, checked_constructor = torch_names.CLASSES[module, name]
        return checked_constructor if is_called else cls
    if module == "torch._utils" and name in torch_names.DEVICE_TENSOR_FUNCTIONS:
        rebuild = functools.partial(torch_names.rebuild_device_tensor, options.restore_location)
        return torch_names.TorchGlobal(module, name, rebuild)
    if not is_called and torch_names.is_unsupported_constant(module, name):
        return get_placeholder_class(module, name)
    return torch_names.GLOBALS.get((module, name))


def _find_allowed_global(module: str, name: str) -> Any:
    """Return the object that the user has allowed for a global, or None."""
    allowed_globals = get_allowed_globals()
    if module in _BLOCKED_MODULES:
        return None
    if is_torch_module(module) and allowed_globals:
        equivalent = find_equivalent(module, name)
        if any(equivalent is value for value in allowed_globals.values()):
            return equivalent
    return allowed_globals.get(f"{module}.{name}")


def _check_use(use: GlobalUse, is_default: bool) -> None:
    """Reject the operations through which an allowed global could run other code or alter the process."""
    if use.is_modified:
        operation = "modifies the global"
    elif use.is_result_called:
        operation = "calls the result of"
    elif use.is_result_subscripted and is_default and use.module != "collections":
        operation = "assigns an item of the result of"
    else:
        return
    raise pickle.UnpicklingError(f"the pickle {operation} {use.module}.{use.name}, which requires weights_only=False")


def _find_untrusted_global(module: str, name: str, use: GlobalUse, options: LoadOptions) -> Any:
    module, name = _normalize_name(module, name)
    if options.policy == "inspect" and module == "torch._utils" and name in _INSPECTION_FUNCTIONS:
        _check_use(use, is_default=True)
        return torch_names.TorchGlobal(module, name, _INSPECTION_FUNCTIONS[name])
    if (value := _find_default_global(module, name, use.is_called, options)) is not None:
        _check_use(use, is_default=True)
        return value
    if options.policy == "inspect":
        return type(name, (InertObject,), {})
    if (value := _find_allowed_global(module, name)) is not None:
        _check_use(use, is_default=False)
        return value
    alternative = "" if module in _BLOCKED_MODULES else ", or allow it with ctensor.serialization.safe_globals"
    raise pickle.UnpicklingError(
        f"weights only load failed: the pickle names {module}.{name}, which could run any code; pass "
        f"weights_only=False only if you trust the file{alternative}"
    )


def _find_trusted_global(module: str, name: str, import_global: Callable[[str, str], Any], options: LoadOptions) -> Any:
    if not is_torch_module(module):
        value = import_global(module, name)
        return get_attribute if value is getattr else value
    if (module, name) == ("torch.storage", "_load_from_bytes"):  # a storage in a pickle that torch.save did not write
        return lambda data: options.read_nested_file(io.BytesIO(data), "copy", options)
    needs_constructor = name == "device" or module == "torch.return_types"  # these classes reject PyTorch's arguments
    value = _find_default_global(module, name, needs_constructor, options)
    value = find_equivalent(module, name) if value is None else value
    return get_placeholder_class(module, name) if value is None else value


def list_unsafe_globals(data: bytes) -> list[str]:
    """Return the full names of the pickle's globals that `weights_only=True` rejects."""
    options = LoadOptions("restrict")
    uses = {(*_normalize_name(use.module, use.name), use.is_called) for use in _list_global_uses(data, False)}
    return sorted(
        {
            f"{module}.{name}"
            for module, name, is_called in uses
            if _find_default_global(module, name, is_called, options) is None
            and _find_allowed_global(module, name) is None
        }
    )


def _list_global_uses(data: bytes, checks_limits: bool) -> list[GlobalUse]:
    try:
        return scan_pickle(data, checks_limits)[1]
    except EOFError:
        raise pickle.UnpicklingError(f"the pickle is truncated: it does not end within {len(data)} bytes") from None


@functools.lru_cache(maxsize=8)
def _get_unpickler_class(base_class: Any) -> Any:
    class Unpickler(base_class):
        def find_class(self, module: str, name: str) -> Any:
            return self.find_global(module, name, super().find_class)

        def persistent_load(self, persistent_id: Any) -> Any:
            return self.load_persistent_id(persistent_id)

    return Unpickler


def _run_unpickler(
    data: bytes, options: LoadOptions, find_global: Callable[..., Any], load_persistent_id: Callable[[Any], Any] | None
) -> Any:
    def reject_persistent_id(persistent_id: Any) -> None:
        raise pickle.UnpicklingError("the pickle has an unexpected persistent id")

    cls = _get_unpickler_class(options.pickle_module.Unpickler)
    unpickler = cls(io.BufferedReader(io.BytesIO(data)), **{"encoding": "utf-8", **options.pickle_load_args})
    unpickler.find_global, unpickler.load_persistent_id = find_global, load_persistent_id or reject_persistent_id
    with contextlib.ExitStack() as stack:
        stack.callback(is_unpickling.reset, is_unpickling.set(True))
        try:
            return unpickler.load()
        except UnicodeDecodeError as error:
            raise ValueError(
                f"cannot decode a string ({error}); for a Python 2 file, pass encoding='latin1'"
            ) from error


def unpickle(data: bytes, options: LoadOptions, load_persistent_id: Callable[[Any], Any] | None = None) -> Any:
    """Load a pickle. Unless the policy is "trust", call only the globals that are allowed."""
    if options.policy == "trust":
        find_global = functools.partial(_find_trusted_global, options=options)
        return _run_unpickler(data, options, find_global, load_persistent_id)
    uses = iter(_list_global_uses(data, True))
    return _run_unpickler(
        data, options, lambda module, name, _: _find_untrusted_global(module, name, next(uses), options),
        load_persistent_id,
    )  # fmt: skip


def visit_persistent_ids(data: bytes, options: LoadOptions, visit: Callable[[Any], Any]) -> None:
    """Call `visit` with each persistent id of a pickle. Import nothing, and build no tensor."""

    def find_global(module: str, name: str, import_global: Any) -> Any:
        is_storage = name.endswith("Storage") and (module, name) in torch_names.GLOBALS
        return torch_names.GLOBALS[module, name] if is_storage else type(name, (InertObject,), {})

    if options.policy != "trust":
        _list_global_uses(data, True)
    _run_unpickler(data, options._replace(pickle_module=pickle), find_global, visit)
