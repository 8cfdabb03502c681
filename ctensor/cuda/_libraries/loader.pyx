"""Load NVIDIA's libraries through their own Python bindings, pool their handles and translate their errors."""

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer

from ctensor._shape cimport Index
from ctensor.cuda._driver.allocator cimport allocate_device_block

import functools
import importlib

from ctensor.cuda._driver import bindings

cdef enum:
    MAX_IDLE_HANDLES = 8  # per library and device

DATA_TYPE_NAMES = {
    "float16": "R_16F", "bfloat16": "R_16BF", "float32": "R_32F", "float64": "R_64F",
    "complex64": "C_32F", "complex128": "C_64F",
}


@functools.cache
def get_data_type(dtype: object) -> int:
    """Return the `cudaDataType` of a floating-point or complex `dtype`."""
    from nvmath import CudaDataType

    return int(CudaDataType[f"CUDA_{DATA_TYPE_NAMES[str(dtype).removeprefix('ctensor.')]}"])


def allocate_workspace(context: Context, nbytes: int) -> tuple[object, int]:
    """Return a block of the pool and its address. The block may be dropped as soon as its work is enqueued."""
    # The pool aligns to 256 bytes or more, as the libraries require. The size keeps the end aligned as well.
    cdef DeviceBlock block = allocate_device_block(context, (max(<Index>nbytes, 1) + 255) & ~255)
    return block, <size_t>block.data


cdef class Library:
    """One of NVIDIA's libraries, which is loaded on first use.

    The methods that a subclass may override have the conventions of `nvmath.bindings` as their default.

    Args:
        name: The name in error messages.
        module_name: The module of its Python bindings.
        shared_object_name: The name by which `cuda.pathfinder` finds it.
        install_hint: What to do if either is missing.
    """

    def __init__(self, name: str, module_name: str, shared_object_name: str, install_hint: str = bindings.INSTALL_HINT):
        self.name, self.module_name, self.shared_object_name = name, module_name, shared_object_name
        self.install_hint, self.idle_handles = install_hint, {}

    def load(self) -> object:
        """Return the module of the bindings. Raise AcceleratorError if it or the shared object is missing."""
        if self.loaded_bindings is None:
            from cuda import pathfinder

            try:
                pathfinder.load_nvidia_dynamic_lib(self.shared_object_name)
                self.loaded_bindings = importlib.import_module(self.module_name)
            except (ImportError, pathfinder.DynamicLibNotFoundError) as error:
                missing_name = error.name if isinstance(error, ImportError) else f"lib{self.shared_object_name}.so"
                message = f"this operator requires {self.name}, but {missing_name} was not found; {self.install_hint}"
                raise bindings.AcceleratorError(message) from error
        return self.loaded_bindings

    def create_handle(self) -> object:
        return self.load().create()

    def destroy_handle(self, handle: object) -> None:
        self.load().destroy(handle)

    def set_stream(self, handle: object, stream_address: int) -> None:
        self.load().set_stream(handle, stream_address)

    def bind_workspace(self, context: Context, handle: object) -> object:
        """Give `handle` a workspace for one scope, and return its owner."""
        return None

    def is_library_error(self, error: Exception) -> bool:
        return type(error).__module__.startswith("nvmath.")

    def translate_call(self, function: object, *args: object) -> object:
        try:
            return function(*args)
        except Exception as error:
            if isinstance(error, (bindings.AcceleratorError, bindings.OutOfMemoryError)):
                raise
            if not self.is_library_error(error):
                raise
            description = str(error)
        if "ALLOC_FAILED" in description or "ALLOCATION_FAILED" in description:
            raise bindings.OutOfMemoryError(f"CUDA out of memory: {self.name} failed with {description}")
        raise bindings.AcceleratorError(f"{self.name} failed with {description}")

    def call(self, context: Context, function: object, *args: object) -> object:
        """Call a function of the bindings. If the library fails to allocate, trim the pool and call it again."""
        return context.call_with_trim(self.translate_call, function, *args)

    def call_idempotent(self, context: Context, function: object, *args: object) -> object:
        """Call a function that is safe to repeat, such as a constructor, and trim and retry after any failure.

        A failure to load the library's kernels or to create its own streams has no distinct status.
        """
        def call_once() -> object:
            try:
                return self.translate_call(function, *args)
            except bindings.AcceleratorError as error:
                errors.append(error)
                if len(errors) > 1:
                    raise
                raise bindings.OutOfMemoryError(str(error)) from None

        errors = []
        return context.call_with_trim(call_once)

    def use(self, context: Context) -> LibraryScope:
        """Return a context manager for calls that take no handle, inside which raw pointers stay valid."""
        return LibraryScope(self, context, False)

    def use_handle(self, context: Context) -> LibraryScope:
        """Return a context manager like `use`, which gives a handle that is bound to the current stream.

        No other thread has that handle meanwhile. It serves any stream, so a stream capture finds one ready.
        """
        return LibraryScope(self, context, True)

    cdef void* get_function_pointer(self, str name) except NULL:
        """Return a function of the bindings' C layer, as a `cimport` would if nvmath were a build dependency."""
        self.load()
        package_name, _, leaf_name = self.module_name.rpartition(".")
        capsule = importlib.import_module(f"{package_name}.cy{leaf_name}").__pyx_capi__[name]
        return PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))

    cdef int check_status(self, int status) except -1:
        """Raise for a status that a function from `get_function_pointer` returned."""
        return self.translate_call(self.load().check_status, status) or 0

    cdef object acquire_handle(self, Context context):
        cdef list handles = self.idle_handles.get(context.device_index)
        if handles:
            return handles.pop()
        self.idle_handles.setdefault(context.device_index, [])
        with self.use(context):
            return self.call_idempotent(context, self.create_handle)

    cdef int release_handle(self, Context context, object handle) except -1:
        cdef list handles = self.idle_handles[context.device_index]
        if len(handles) < MAX_IDLE_HANDLES or context.captures:  # destroying a handle synchronizes the device
            handles.append(handle)
        else:
            with self.use(context):
                self.call(context, self.destroy_handle, handle)
        return 0


cdef class LibraryScope:
    """Make a device's context current, and keep other threads from freeing the operands of the current launch."""

    def __cinit__(self, library: Library, context: Context, needs_handle: bool):
        self.library, self.context, self.needs_handle = library, context, needs_handle

    def __enter__(self) -> object:
        self.previous_context = self.context.push_current()
        self.context.begin_blocking()
        try:
            self.library.load()
            if self.needs_handle:
                self.handle = self.library.acquire_handle(self.context)
                stream_address = <size_t>self.context.get_current_stream_handle()
                self.library.translate_call(self.library.set_stream, self.handle, stream_address)
                self.workspace = self.library.bind_workspace(self.context, self.handle)
        except BaseException:
            self.__exit__()
            raise
        return self.handle

    def __exit__(self, *exception_info: object) -> None:
        try:
            if self.handle is not None:
                self.library.release_handle(self.context, self.handle)
        finally:
            self.handle = self.workspace = None
            self.context.end_blocking()
            self.context.pop_current(self.previous_context, 0)


cdef DeviceBlock allocate_cublas_workspace(Context context):
    """Return a workspace for one call, or None on the default stream, where a handle's own workspace serves.

    Streams that share a handle's own workspace get results that vary between runs, and a graph cannot use it.
    """
    return allocate_device_block(context, get_cublas_workspace_bytes(context)) if context.get_current_slot() else None


class CublasLibrary(Library):
    def create_handle(self) -> int:
        cublas = self.load()
        handle = cublas.create()
        cublas.set_math_mode(handle, cublas.Math.DISALLOW_REDUCED_PRECISION_REDUCTION)
        return handle

    def bind_workspace(self, context: Context, handle: int) -> object:
        cdef DeviceBlock block = allocate_cublas_workspace(context)
        if block is not None:  # the next `set_stream` restores the handle's own workspace
            nbytes = get_cublas_workspace_bytes(context)
            self.translate_call(self.load().set_workspace, handle, <size_t>block.data, nbytes)
        return block


CUBLAS = CublasLibrary("cuBLAS", "nvmath.bindings.cublas", "cublas")
CUBLASLT = Library("cuBLASLt", "nvmath.bindings.cublasLt", "cublasLt")
CUFFT = Library("cuFFT", "nvmath.bindings.cufft", "cufft")
CUSOLVER = Library("cuSOLVER", "nvmath.bindings.cusolverDn", "cusolver")
