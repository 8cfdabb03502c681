"""Run NumPy's own code on views of tensors, and convert the selected results to tensors."""

cimport cython

from ctensor._core cimport Tensor, get_data_address, get_geometry, new_tensor, share_version
from ctensor._dtype cimport FLOATING
from ctensor._runtime.autograd_graph cimport check_inplace, finish_inplace, mark_view, should_record_grad
from ctensor._runtime.ndarray cimport is_ndarray, make_ndarray_view, wrap_or_copy_ndarray
from ctensor._runtime.tensor_iterator cimport is_cpu_tensor
from ctensor._shape cimport Geometry, Index, find_extent

from typing import Any

import numpy as np

from ctensor._spec.dtypes import BY_NAME

cdef tuple PLAIN_ARRAY_TYPES = (np.ndarray, np.memmap)  # other subclasses carry state that a tensor would lose
cdef tuple NONDIFFERENTIABLE_TYPES = (int, str, type, np.dtype, type(None))
cdef object numpy_scalar = np.generic
cdef dict dtype_support_cache = {}  # maps a NumPy scalar type to whether ctensor has that dtype


cdef bint is_supported_dtype(object dtype) except -1:
    if dtype.type not in dtype_support_cache:
        dtype_support_cache[dtype.type] = dtype.name in BY_NAME
    return dtype_support_cache[dtype.type]


cdef object rebuild_sequence(object sequence, list items):
    return sequence._make(items) if hasattr(sequence, "_make") else items if type(sequence) is list else tuple(items)


cdef inline bint is_sequence(object value) except -1:
    return type(value) is list or isinstance(value, tuple)


@cython.final
cdef class FallbackCall:
    """The state of one call into NumPy: its tensor arguments, and the ndarray views that replace them."""

    cdef str name
    cdef object cause  # the exception with which a handler rejected the call, or None
    cdef Tensor dispatch_tensor  # the tensor on which NumPy called the protocol method
    cdef list targets, tensors, arrays
    cdef bint requires_grad
    cdef bint returns_tensors

    cdef int raise_unsupported(self, object error_type, str limitation, str workaround) except -1:
        message = f"np.{self.name}(): with these arguments it runs in NumPy, {limitation}; use {workaround}"
        raise error_type(message) from self.cause

    cdef int raise_gradient_dropped(self) except -1:
        return self.raise_unsupported(
            RuntimeError, "which would drop the gradient of a tensor that requires grad", "detach()"
        )

    cdef bint is_target(self, object value) noexcept:
        for target in self.targets:
            if target is value:
                return True
        return False

    cdef object convert_argument(self, object value):
        if not isinstance(value, Tensor):
            if not is_sequence(value):
                return value
            tensor_count, items = len(self.tensors), [self.convert_argument(item) for item in value]
            return value if tensor_count == len(self.tensors) else rebuild_sequence(value, items)
        if not is_cpu_tensor(value):
            self.raise_unsupported(TypeError, f"which cannot read a tensor on {value.device}", "cpu()")
        array = make_ndarray_view(value)
        if self.returns_tensors and not self.is_target(value):
            array.setflags(False)  # a write would bypass the version counter; ndarray results stay writable
        self.requires_grad |= should_record_grad(value)
        self.tensors.append(value)
        self.arrays.append(array)
        return array

    cdef int check_target(self, object target) except -1:
        if isinstance(target, Tensor):
            if (<Tensor>target).storage.readonly:
                raise ValueError(f"np.{self.name}(): the tensor is read-only; clone() it to write")
            if check_inplace(target, self.requires_grad and (<Tensor>target).dtype.category >= FLOATING):
                self.raise_gradient_dropped()
        elif self.requires_grad and is_ndarray(target) and target.dtype.kind not in "biu":
            self.raise_gradient_dropped()
        return 0

    cdef object convert_results(self, object result, object selection):
        if type(selection) is tuple:
            return rebuild_sequence(result, [self.convert_results(item, flag) for item, flag in zip(result, selection)])
        if selection or (self.targets and self.is_target_view(result)):
            return self.convert_result_to_tensor(result)
        return result

    cdef bint is_target_view(self, object value) except -1:
        return any([array is value and self.is_target(tensor) for tensor, array in zip(self.tensors, self.arrays)])

    cdef object convert_result_to_tensor(self, object value):
        if is_sequence(value):
            return rebuild_sequence(value, [self.convert_result_to_tensor(item) for item in value])
        if self.is_target(value):
            return value
        for tensor, array in zip(self.tensors, self.arrays):
            if array is value:
                return tensor
        cdef bint is_numeric = type(value) in PLAIN_ARRAY_TYPES or isinstance(value, numpy_scalar)
        if self.requires_grad and not (
                value.dtype.kind in "biu" if is_numeric else isinstance(value, NONDIFFERENTIABLE_TYPES)):
            self.raise_gradient_dropped()
        if not (is_numeric and is_supported_dtype(value.dtype)):
            return value
        result = self.rebase_on_input_storage(wrap_or_copy_ndarray(value if is_ndarray(value) else np.array(value)))
        # Only a call with `like=` gets here with a CUDA tensor.
        return result if is_cpu_tensor(self.dispatch_tensor) else result.to(self.dispatch_tensor.device)

    cdef Tensor rebase_on_input_storage(self, Tensor result):
        """Move a view of a tensor argument onto that tensor's storage, so that they share a version counter."""
        cdef Geometry geometry
        cdef Index min_offset, end_offset, byte_offset, itemsize = result.dtype.itemsize
        cdef Tensor base, view
        get_geometry(result, &geometry)
        for base in self.tensors if result.numel else ():
            byte_offset = get_data_address(result) - base.storage.data
            if 0 <= byte_offset < base.storage.byte_count and byte_offset % itemsize == 0:
                geometry.offset = byte_offset // itemsize
                find_extent(&geometry, &min_offset, &end_offset)
                if min_offset >= 0 and end_offset * itemsize <= base.storage.byte_count:
                    view = new_tensor(base.storage, result.dtype, &geometry)
                    share_version(view, base)
                    return mark_view(view, base) if view.dtype is base.dtype else view
        return result


def run_in_numpy(dispatch_tensor: Tensor, name: str, function: Any, args: Any, kwargs: Any, targets: Any,
                 selection: Any, cause: Any) -> Any:
    """Call `function` with arrays in place of tensors. It may write to `targets` only.

    `selection` is whether the result is converted to tensors, or a tuple with that flag for each of its items.
    A result that is one of `targets` keeps its type.
    """
    cdef FallbackCall call = FallbackCall.__new__(FallbackCall)
    call.name, call.cause, call.dispatch_tensor = name, cause, dispatch_tensor
    call.targets, call.tensors, call.arrays = [target for target in targets if target is not None], [], []
    call.returns_tensors = selection is not False
    args = call.convert_argument(args)
    kwargs = {keyword: call.convert_argument(value) for keyword, value in kwargs.items()}
    for target in call.targets:
        call.check_target(target)
    try:
        return call.convert_results(function(*args, **kwargs), selection)
    finally:  # NumPy may fail after it has written
        for target in call.targets:
            if isinstance(target, Tensor):
                finish_inplace(target, None)
