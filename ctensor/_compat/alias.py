"""The `torch` package: ctensor's own modules, with the names of `table.py` added.

`torch.nn` is the module `ctensor.nn` itself, and so on. Only the top level is a separate module, with its own version.
"""

import importlib
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType, TracebackType
from typing import Any

import ctensor
from ctensor import _namespace
from ctensor._compat import launcher, table
from ctensor._compat.extensions import list_rejected_libraries, reject_libtorch_extensions
from ctensor._compat.loader_state import hide_state_methods
from ctensor._compat.placeholders import COVERAGE_HINT
from ctensor._io.torch_version import TorchVersion
from ctensor._runtime.registry import set_tensor_attribute
from ctensor.autograd.parameter import Parameter
from ctensor.cpu.thread_pool import get_default_thread_count

_extended_modules: set[ModuleType] = set()


def _get_ctensor_name(path: str) -> str | None:
    """Return the name of the ctensor module that serves as the module `path`, such as "torch.nn", or None."""
    if path in table.MODULES:
        return table.MODULES[path]
    name = f"ctensor{path.removeprefix('torch')}"
    if name in table.HIDDEN_MODULES or (path.count(".") == 1 and path.startswith("torch._")):
        return None
    try:
        return name if name in sys.modules or importlib.util.find_spec(name) else None
    except ModuleNotFoundError:  # its parent is not a ctensor package
        return None


def _extend_module(module: ModuleType, path: str) -> ModuleType:
    """Give `module`, and the submodules that it has imported, the table's names and a clear error for any other."""
    if module in _extended_modules:
        return module
    _extended_modules.add(module)
    if path == "torch.utils.data":
        hide_state_methods(module.DataLoader)
    get_own_attribute = vars(module).get("__getattr__")

    def get_attribute(name: str) -> Any:
        qualified_name = f"{path}.{name}"
        if qualified_name in table.NAMES:
            value = table.NAMES[qualified_name]()
        elif qualified_name in table.MODULE_PATHS:
            value = importlib.import_module(qualified_name)
        else:
            try:
                value = get_own_attribute(name) if get_own_attribute else object.__getattribute__(module, name)
            except AttributeError:
                raise AttributeError(f"ctensor does not provide {qualified_name}. {COVERAGE_HINT}") from None
            if isinstance(value, ModuleType):
                _extend_module(value, qualified_name)
        return vars(module).setdefault(name, value)

    vars(module)["__getattr__"] = get_attribute
    for child in [child for child in table.MODULE_PATHS if child.rpartition(".")[0] == path != "torch"]:
        vars(module).setdefault("__path__", [])
        if child not in table.MODULES and (name := _get_ctensor_name(child)):
            importlib.import_module(name)  # ctensor could otherwise bind it later, without the table's names
    for name, value in list(vars(module).items()):
        if (submodule := sys.modules.get(f"ctensor{path.removeprefix('torch')}.{name}")) is None:
            continue
        if value is submodule:
            _extend_module(submodule, f"{path}.{name}")
        else:  # a function hides its module, as `weight_norm` does, and importing the module would replace it
            sys.modules[f"{path}.{name}"] = _extend_module(submodule, f"{path}.{name}")
    return module


class _SubmoduleImporter:
    """The finder and loader of the modules `torch.*`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith("torch."):
            return None
        if (ctensor_name := _get_ctensor_name(name)) or name in table.MODULE_PATHS:
            return ModuleSpec(name, self, loader_state=ctensor_name)  # type: ignore[arg-type]
        if sys._getframe(2).f_globals["__name__"] == "importlib.util":  # a test for the module, not an import of it
            return None
        raise ModuleNotFoundError(f"ctensor does not provide the module {name}. {COVERAGE_HINT}", name=name)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        path, ctensor_name = module.__name__, module.__spec__.loader_state
        if ctensor_name and path in table.MODULES:  # one ctensor module serves several paths, each with its own names
            source = importlib.import_module(ctensor_name)
            vars(module).update({name: value for name, value in vars(source).items() if not name.startswith("__")})
        elif ctensor_name:
            module = sys.modules[path] = importlib.import_module(ctensor_name)
        _extend_module(module, path)


def _rename_tensor_classes() -> None:
    """Name the classes as PyTorch does, because wandb and tensorboardX recognize a tensor by its class's name."""
    set_tensor_attribute("__module__", "torch")
    Parameter.__module__ = "torch.nn.parameter"


def _add_exception_hint() -> None:
    """Point to the coverage table when a missing method, import or compiled library ends the program."""
    print_exception = sys.excepthook

    def print_with_hint(cls: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        is_method = isinstance(error, AttributeError) and isinstance(error.obj, ctensor.Tensor)
        is_import = type(error) is ImportError and (error.name or "").partition(".")[0] in ("torch", "ctensor")
        if is_method or is_import:
            error.add_note(f"`torch` is ctensor here, which does not provide this name. {COVERAGE_HINT}")
        if isinstance(error, RuntimeError) and (paths := list_rejected_libraries(error)):
            error.add_note(
                f"`torch` is ctensor here, which cannot load libraries that link to libtorch: {', '.join(paths)}. "
                f"Reinstalling does not help. {COVERAGE_HINT}"
            )
        print_exception(cls, error, traceback)

    sys.excepthook = print_with_hint


def initialize_torch_module() -> None:
    """Fill the module `torch`, which is being imported, and take over the imports of its submodules."""
    torch = sys.modules["torch"]
    vars(torch).update({name: value for name, value in vars(ctensor).items() if not name.startswith("_")})
    for name in table.HIDDEN_MODULES:
        vars(torch).pop(name.removeprefix("ctensor."), None)
    vars(torch).update(
        __all__=[name for name in ctensor.__all__ if f"ctensor.{name}" not in table.HIDDEN_MODULES],
        __dir__=ctensor.__dir__,
        __getattr__=ctensor.__getattr__,
        __version__=TorchVersion(importlib.metadata.version("torch")),
        torch=torch,
    )
    _namespace.name = "torch"
    _rename_tensor_classes()
    if os.environ.get("OMP_NUM_THREADS") != launcher.INITIAL_OMP_NUM_THREADS:
        ctensor.set_num_threads(get_default_thread_count())
    sys.meta_path.insert(0, _SubmoduleImporter())
    _extend_module(torch, "torch")
    importlib.import_module("ctensor._io.ipc.transport")  # as in PyTorch, multiprocessing now shares what it sends
    _add_exception_hint()
    reject_libtorch_extensions()
