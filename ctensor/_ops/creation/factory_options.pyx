"""Parsing of the keyword arguments common to all factories."""

cimport cython

from ctensor cimport _backend
from ctensor._backend cimport get_backend, get_current_cuda_backend
from ctensor._core cimport allocate_pinned, allocate_tensor
from ctensor._device cimport as_device, resolve_default_device
from ctensor._dtype cimport get_default_dtype_id, get_dtype
from ctensor._runtime.autograd_graph cimport set_requires_grad
from ctensor._runtime.copy cimport allocate_as
from ctensor._shape cimport get_varargs_or_keyword, read_int_list, set_memory_format_strides

from ctensor._layout import sparse_coo, strided


@cython.final
@cython.freelist(8)
cdef class FactoryOptions:
    cdef DType resolve_dtype(self, int category):
        return get_dtype(get_default_dtype_id(category)) if self.dtype is None else self.dtype

    cdef Tensor allocate(self, DType dtype, Geometry* geometry):
        if self.pinning_backend is not None:
            return allocate_pinned(dtype, geometry, self.pinning_backend)
        return allocate_tensor(dtype, geometry, self.backend)

    cdef Tensor empty(self, object size, int category):
        """Allocate an uninitialized tensor, by default of the default dtype of `category`."""
        cdef Geometry geometry
        geometry.ndim = read_int_list(size, geometry.sizes)
        set_memory_format_strides(&geometry, self.memory_format)
        return self.allocate(self.resolve_dtype(category), &geometry)

    cdef Tensor empty_like(self, Tensor like):
        other_backend = None if self.backend is like.storage.backend else self.backend
        return allocate_as(like, like.dtype if self.dtype is None else self.dtype, self.memory_format, other_backend,
                           self.pinning_backend)

    cdef Tensor apply_requires_grad(self, Tensor tensor):
        if self.requires_grad:
            set_requires_grad(tensor, True)
        return tensor


cdef FactoryOptions parse_factory_options(dict kwargs, Tensor like=None, tuple sizes=None):
    """Parse `kwargs`. `like` supplies the default dtype and device; `sizes` is the *args alternative to size=."""
    cdef FactoryOptions options = FactoryOptions.__new__(FactoryOptions)
    device = None
    for name, value in kwargs.items():
        if name == "dtype":
            if value is not None and type(value) is not DType:
                raise TypeError(f"dtype must be a ctensor.dtype, but got {value!r}")
            options.dtype = value
        elif name == "device":
            device = value
        elif name == "requires_grad":
            if value is not None and type(value) is not bool:
                raise TypeError(f"requires_grad must be a bool, but got {value!r}")
            options.requires_grad = value
        elif name == "memory_format":
            options.memory_format = value
        elif name == "size" and sizes is not None:
            options.size = value
        elif name == "layout":
            if value is sparse_coo:
                raise NotImplementedError("layout must be strided, but got sparse_coo; use to_sparse() on the result")
            if value is not None and value is not strided:
                raise TypeError(f"layout must be a ctensor.layout, but got {value!r}")
        elif name == "pin_memory":
            options.pinning_backend = get_current_cuda_backend() if value else None
        else:
            raise TypeError(f"got an unexpected keyword argument '{name}'")
    if sizes is not None:
        options.size = get_varargs_or_keyword(sizes, options.size, "size")
    if device is not None:
        options.backend, options.has_device = get_backend(as_device(device)), True
    else:
        options.backend = get_backend(resolve_default_device()) if like is None else like.storage.backend
    if options.pinning_backend is not None and options.backend is not _backend.cpu_backend:
        raise RuntimeError(f"device must be the CPU with pin_memory=True, but got {options.backend.device}")
    if options.dtype is None and like is not None:
        options.dtype = like.dtype
    return options
