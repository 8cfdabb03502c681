"""Mocks of NVIDIA's libraries, which the real nvmath bindings load.

A module here defines functions of a library's C API in Python, with `export`. Such a function checks its arguments with
`require`, and passes its computation to `enqueue`, which runs it in stream order on arrays over device memory. A
library is built and imported only when something loads it.
"""

import importlib
import types

from cuda import pathfinder

from . import cudnn_api, shared_objects, work
from .shared_objects import LibraryError, export, require
from .work import DeviceArray, enqueue, get_current_device, has_free_memory, synchronize_device, synchronize_stream

__all__ = [
    "DeviceArray",
    "LibraryError",
    "enqueue",
    "export",
    "get_current_device",
    "has_free_memory",
    "install",
    "require",
    "synchronize_device",
    "synchronize_stream",
]

# By cuda.pathfinder's name of a library: its modules in nvmath.bindings, and the modules here that implement it.
LIBRARIES = {
    "cublas": (["cublas"], ["cublas", "cublas_solvers"]),
    "cusolver": (["cusolver", "cusolverDn"], ["cusolver"]),
    "cufft": (["cufft"], ["cufft"]),
    "cublasLt": (["cublasLt"], ["cublaslt"]),
    "cudnn": ([], ["cudnn"]),
}


def install(driver):
    """Make cuda.pathfinder return the mocks, in preference to real libraries that PyTorch may have loaded."""
    work.connect(driver)
    load_real_library = pathfinder.load_nvidia_dynamic_lib

    def load_library(name):
        if name not in LIBRARIES:
            return load_real_library(name)
        binding_names, module_names = LIBRARIES[name]
        if name == "cudnn":  # nvmath does not declare its functions
            shared_object = cudnn_api.load_shared_object()
        else:
            shared_object = shared_objects.load_shared_object(name, tuple(binding_names))
        for module_name in module_names:
            importlib.import_module(f"{__name__}.{module_name}")
        return types.SimpleNamespace(abs_path=shared_object._name, _handle_uint=shared_object._handle)

    pathfinder.load_nvidia_dynamic_lib = load_library
