"""Register the thread pool with threadpoolctl if the program imports that package, before or after ctensor."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ctensor.cpu import thread_pool


def register_controller(threadpoolctl: Any) -> None:
    if not hasattr(threadpoolctl, "register"):  # before version 3.2
        return

    class ThreadPoolController(threadpoolctl.LibController):
        user_api = "openmp"  # a limit that applies to PyTorch's pool applies to this one
        internal_api = "ctensor"
        filename_prefixes = ("thread_pool",)
        check_symbols = ("ctensor_thread_pool",)

        def get_num_threads(self) -> int:
            return thread_pool.get_num_threads()

        def set_num_threads(self, num_threads: int) -> None:
            thread_pool.set_num_threads(max(num_threads, 1))  # as libgomp does

        def get_version(self) -> None:
            return None

    threadpoolctl.register(ThreadPoolController)


class RegisteringLoader:
    """A proxy for the loader of threadpoolctl, which registers the controller once the module has run."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        register_controller(module)


class ThreadpoolctlFinder:
    """An entry of `sys.meta_path` that wraps the loader that the later entries find for threadpoolctl."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "threadpoolctl":
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                spec.loader = spec.loader and RegisteringLoader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


def register_on_import() -> None:
    """Register the controller now if threadpoolctl is imported, and otherwise when it is."""
    if "threadpoolctl" in sys.modules:
        register_controller(sys.modules["threadpoolctl"])
    else:
        sys.meta_path.insert(0, ThreadpoolctlFinder())
