"""The autocast mode: each thread's state, the casting policies, and the cache of cast weights."""

cimport cython

from ctensor._core cimport Storage, Tensor, get_geometry, get_version_counter, is_sparse
from ctensor._dtype cimport BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType, get_dtype
from ctensor._runtime.autograd_graph cimport get_grad_mode
from ctensor._runtime.differentiable_copy cimport clone_to_dtype
from ctensor._shape cimport Geometry, Index, have_same_sizes, have_same_strides
from ctensor._thread_state cimport (
    DEVICE_CPU, DEVICE_CUDA, MODE_AUTOCAST_CPU, DeviceType, Mode, exchange_mode, get_modes, get_thread_state,
    thread_objects,
)

from typing import Any

cdef dict DEVICE_TYPES = {"cpu": DEVICE_CPU, "cuda": DEVICE_CUDA}
cdef dict POLICIES = {
    "lower_precision": POLICY_LOWER_PRECISION, "float32": POLICY_FLOAT32,
    "float32_if_reflected": POLICY_FLOAT32_IF_REFLECTED, "promote": POLICY_PROMOTE, "composite": POLICY_COMPOSITE,
    "banned": POLICY_BANNED,
}


@cython.final
cdef class AutocastRule:
    """An operator's policy for each device type."""

    def __init__(self, policies: Any, definition: Any) -> None:
        if type(policies) is str:
            policies = dict.fromkeys(DEVICE_TYPES, policies)
        for device_type, policy in policies.items():
            if policy not in POLICIES:
                raise ValueError(f"an autocast policy must be one of {list(POLICIES)}, but got {policy!r}")
            self.policies[<int>parse_device_type(device_type)] = POLICIES[policy]
        code = definition.__code__
        names = code.co_varnames[:code.co_argcount + code.co_kwonlyargcount]
        self.has_dtype_parameter = "dtype" in names
        self.dtype_index = names.index("dtype") if "dtype" in names[:code.co_argcount] else -1


@cython.final
cdef class CachedCast:
    """A weight's cast, with the state in which it is valid."""
    cdef Tensor weight, result
    cdef Storage storage  # keeps the cache's key from being reused
    cdef Geometry geometry
    cdef Index version_sum


@cython.final
cdef class WeightCache:
    """One thread's cast weights. They live until the outermost autocast context exits."""
    cdef dict entries  # {id(storage): {id(weight): CachedCast}}
    cdef public bint enabled
    cdef public Py_ssize_t nesting_depth

    def __cinit__(self):
        self.entries, self.enabled = {}, True

    def clear(self) -> None:
        self.entries = {}


cpdef WeightCache get_weight_cache():
    """Return the current thread's cache."""
    cdef dict objects = thread_objects.__dict__
    if "weight_cache" not in objects:
        objects["weight_cache"] = WeightCache()
    return objects["weight_cache"]


cdef inline Mode get_autocast_mode(int device_type) noexcept:
    return <Mode>(MODE_AUTOCAST_CPU << device_type)


cdef DType get_lower_precision_dtype(int device_type):
    cdef int dtype_id = get_thread_state().autocast_dtype_ids[device_type]
    return get_dtype(dtype_id if dtype_id else BFLOAT16 if device_type == DEVICE_CPU else FLOAT16)


cdef unsigned int suspend_autocast(AutocastRule rule) noexcept:
    """Disable autocast, except where `rule`, which may be None, is composite. Return the modes that were cleared."""
    cdef unsigned int suspended_modes = 0
    cdef int device_type
    for device_type in range(DEVICE_CUDA + 1):
        mode = get_autocast_mode(device_type)
        if get_modes(mode) and (rule is None or rule.policies[device_type] != POLICY_COMPOSITE):
            exchange_mode(mode, False)
            suspended_modes |= mode
    return suspended_modes


cdef void resume_autocast(unsigned int suspended_modes) noexcept:
    cdef int device_type
    for device_type in range(DEVICE_CUDA + 1):
        if suspended_modes & get_autocast_mode(device_type):
            exchange_mode(get_autocast_mode(device_type), True)


cdef int evict_cached_casts(object argument) except -1:
    """Drop the casts of a weight if `argument` is its `.data`, whose writes do not change the weight's version."""
    if isinstance(argument, Tensor) and (<Tensor>argument).own_version is not None:
        get_weight_cache().entries.pop(id((<Tensor>argument).storage), None)
    return 0


cdef inline Index sum_versions(CachedCast entry) noexcept:
    return get_version_counter(entry.weight)[0] + get_version_counter(entry.result)[0]


cdef bint is_up_to_date(CachedCast entry) noexcept:
    cdef Tensor weight = entry.weight
    cdef Geometry* geometry = &entry.geometry
    return (entry.version_sum == sum_versions(entry) and geometry.offset == weight.offset
            and geometry.ndim == weight.ndim and have_same_sizes(weight.ndim, weight.sizes, geometry.sizes)
            and have_same_strides(weight.ndim, weight.sizes, weight.strides, geometry.strides))


cdef Tensor cast_weight(Tensor weight, DType dtype):
    """Return `weight` as `dtype`, from the cache unless either tensor has changed or the cast lacks its history."""
    cdef WeightCache cache = get_weight_cache()
    if not (cache.enabled and cache.nesting_depth > 0):
        return clone_to_dtype(weight, dtype)
    cdef dict entries = cache.entries.setdefault(id(weight.storage), {})
    cdef CachedCast entry = entries.get(id(weight))
    if (entry is None or entry.result.dtype is not dtype or entry.result.needs_grad != get_grad_mode()
            or not is_up_to_date(entry)):
        entry = CachedCast.__new__(CachedCast)
        entry.weight, entry.storage = weight, weight.storage
        get_geometry(weight, &entry.geometry)
        entry.result = clone_to_dtype(weight, dtype)
        entry.version_sum = sum_versions(entry)
        entries[id(weight)] = entry
    return entry.result


cdef inline bint is_eligible(object value, int device_type) noexcept:
    return (isinstance(value, Tensor) and (<Tensor>value).dtype.is_floating_point
            and (<Tensor>value).dtype.id != FLOAT64 and (<Tensor>value).storage.backend.device_type == device_type)


cdef inline bint is_sequence(object value) noexcept:
    return isinstance(value, list) or isinstance(value, tuple)


cdef unsigned int collect_dtype_mask(object values, int device_type, bint is_nested=False) except? 0:
    """Return a bit for each dtype of the eligible tensors in `values` and in its lists and tuples."""
    cdef unsigned int dtype_mask = 0
    for value in values:
        if is_eligible(value, device_type):
            dtype_mask |= 1 << (<Tensor>value).dtype.id
        elif is_sequence(value) and not is_nested:
            dtype_mask |= collect_dtype_mask(value, device_type, True)
    return dtype_mask


cdef object cast_value(object value, int device_type, DType dtype):
    """Return `value` with its eligible tensors converted to `dtype`."""
    if is_sequence(value) and collect_dtype_mask(value, device_type, True):
        return [item if is_sequence(item) else cast_value(item, device_type, dtype) for item in value]
    if not is_eligible(value, device_type) or (<Tensor>value).dtype is dtype:
        return value
    cdef Tensor tensor = <Tensor>value
    if is_sparse(tensor):
        return tensor.to(dtype)
    if tensor.dtype.id == FLOAT32 and tensor.needs_grad and tensor.grad_node is None and tensor.base is None:
        return cast_weight(tensor, dtype)
    return clone_to_dtype(tensor, dtype)


cdef int cast_arguments(AutocastRule rule, unsigned int modes, bint reflected, list args, dict kwargs) except -1:
    """Apply `rule` to `args` and `kwargs` in place, for the device types that are enabled in `modes`."""
    cdef bint has_positional_dtype = 0 <= rule.dtype_index < len(args)
    cdef unsigned int dtype_mask
    cdef int device_type
    cdef AutocastPolicy policy
    explicit_dtype = args[rule.dtype_index] if has_positional_dtype else kwargs.get("dtype")
    if explicit_dtype is not None:
        return 0
    for device_type in range(DEVICE_CUDA + 1):
        policy = rule.policies[device_type]
        if (not modes & get_autocast_mode(device_type) or policy == POLICY_NONE or policy == POLICY_COMPOSITE
                or (policy == POLICY_FLOAT32_IF_REFLECTED and not reflected)):
            continue
        dtype_mask = collect_dtype_mask(args, device_type) | collect_dtype_mask(kwargs.values(), device_type)
        if policy == POLICY_BANNED and dtype_mask:
            raise RuntimeError(
                "this function is unsafe to autocast, because its gradient overflows in reduced precision; use the "
                "variant that takes logits, or call it under autocast(enabled=False)"
            )
        dtype = get_lower_precision_dtype(device_type) if policy == POLICY_LOWER_PRECISION else get_dtype(FLOAT32)
        if not dtype_mask & (dtype_mask - 1 if policy == POLICY_PROMOTE else ~(1u << dtype.id)):
            continue
        if has_positional_dtype:  # the kernel converts as it reads, which saves a copy
            args[rule.dtype_index] = dtype
        elif rule.has_dtype_parameter:
            kwargs["dtype"] = dtype
        else:
            args[:] = [cast_value(value, device_type, dtype) for value in args]
            for name in kwargs:
                kwargs[name] = cast_value(kwargs[name], device_type, dtype)
    return 0


cdef DeviceType parse_device_type(object device_type) except *:
    if not isinstance(device_type, str):
        raise TypeError(f"device_type must be a str, but got {type(device_type).__name__}")
    if not is_autocast_available(device_type):
        raise RuntimeError(f"device_type must be 'cpu' or 'cuda' for autocast, but got {device_type!r}")
    return DEVICE_TYPES[device_type.partition(":")[0]]


def is_autocast_available(device_type: str) -> bool:
    """Return whether `autocast` supports `device_type`."""
    return device_type.partition(":")[0] in DEVICE_TYPES


def is_autocast_enabled(device_type: Any = "cuda") -> bool:
    """Return whether the current thread has autocast enabled for `device_type`."""
    return get_modes(get_autocast_mode(parse_device_type(device_type))) != 0


def set_autocast_mode(device_type: Any, enabled: Any) -> None:
    """Enable or disable autocast for `device_type` in the current thread."""
    if not isinstance(enabled, bool):
        raise TypeError(f"enabled must be a bool, but got {type(enabled).__name__}")
    exchange_mode(get_autocast_mode(parse_device_type(device_type)), enabled)


def get_autocast_dtype(device_type: Any) -> DType:
    """Return the lower-precision dtype of `device_type` in the current thread."""
    return get_lower_precision_dtype(parse_device_type(device_type))


def set_autocast_dtype(device_type: Any, dtype: Any) -> None:
    """Set the lower-precision dtype of `device_type` in the current thread."""
    if not isinstance(dtype, DType) or not (<DType>dtype).is_floating_point:
        raise TypeError(f"dtype must be a floating-point dtype, but got {dtype!r}")
    get_thread_state().autocast_dtype_ids[<int>parse_device_type(device_type)] = (<DType>dtype).id
