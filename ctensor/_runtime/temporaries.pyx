"""Find the tensors that no code can read again, so that a result may overwrite them.

In `a + b + c`, the only reference to `a + b` is on the interpreter's stack, and is dropped after the second addition.
A reference count of 1 does not prove that: C code may pass its only reference as a borrowed one, and use the
tensor again. So the return addresses, up to the interpreter's, must also equal those of a known Python expression.
"""

from cpython.ref cimport _Py_REFCNT
from libc.string cimport strcmp

from ctensor cimport _backend
from ctensor._core cimport NOT_IN_GRAPH, Storage, allocate_heap_storage, allocate_like, get_geometry, new_tensor
from ctensor._cpython cimport TypeSlots
from ctensor._dtype cimport INT64, get_dtype
from ctensor._shape cimport Geometry, is_dense

cdef extern from "<unwind.h>":
    """
    struct CallStack { int depth; void* addresses[10]; };
    static _Unwind_Reason_Code append_return_address(_Unwind_Context* context, void* argument) {
        CallStack* stack = static_cast<CallStack*>(argument);
        stack->addresses[stack->depth++] = reinterpret_cast<void*>(_Unwind_GetIP(context));
        return stack->depth < int(sizeof stack->addresses / sizeof(void*)) ? _URC_NO_REASON : _URC_END_OF_STACK;
    }
    // From Python 3.14 the stack can also borrow a variable's reference, without counting it.
    #if PY_VERSION_HEX >= 0x030E0000
    #define is_owned_reference PyUnstable_Object_IsUniqueReferencedTemporary
    #else
    #define is_owned_reference(value) 1
    #endif
    """
    cppclass CallStack:
        int depth
        void* addresses[10]

    void append_return_address()
    int unwind_stack "_Unwind_Backtrace"(void (*visit)() noexcept, CallStack* stack)
    bint is_owned_reference(PyObject* value)

cdef extern from "<dlfcn.h>":
    ctypedef struct Dl_info:
        const char* dli_sname

    bint dladdr(const void* address, Dl_info* info)

cdef extern from "Python.h":
    ctypedef struct PyThreadState:
        pass

    PyThreadState* PyThreadState_Get()
    void PyThreadState_EnterTracing(PyThreadState* state)
    void PyThreadState_LeaveTracing(PyThreadState* state)

cdef dict BINARY_SYMBOLS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**", "and": "&",
    "or": "|", "xor": "^",
}
# Each expression has its own call stack, and is listed with the method of Tensor that it calls. Unary operators are
# absent: they are tail calls, so a proxy object that forwards one has the same stack.
cdef list PROBE_EXPRESSIONS = [
    ("neg", "create_probe().neg()"), ("add", "other.add(create_probe())"), ("add", "add(create_probe(), other)"),
    ("add", "add(other, create_probe())"),
    *[(f"__{prefix}{name}__", f"{left} {symbol} {right}") for name, symbol in BINARY_SYMBOLS.items()
      for prefix, left, right in [("", "create_probe()", "other"), ("", "other", "create_probe()"),
                                  ("", "create_probe()", "2"), ("r", "2", "create_probe()")]],
]
cdef int WARM_UP_COUNT = 3  # from the last of these calls, the interpreter uses its specialized instructions
cdef set known_stacks = None  # the return addresses of each expression, up to the interpreter's, as bytes
cdef Storage probe_storage = None  # the storage of the temporaries in PROBE_EXPRESSIONS


class _ProbeResult(BaseException):
    """Abort a probe's operator. The argument is its return addresses."""


cdef bint is_exclusive(PyObject* value) noexcept:
    """Return whether `value` is a tensor that spans a writable storage, and the caller has the only reference to it.

    The caller must own that reference. The argument is a pointer because passing an object may add another.
    """
    cdef Geometry geometry
    if _Py_REFCNT(value) != 1 or type(<object>value) is not Tensor:
        return False
    cdef Tensor tensor = <Tensor>value
    cdef bint is_view = tensor.base is not None and tensor.base.storage is tensor.storage
    if (
        _Py_REFCNT(<PyObject*>tensor.storage) != 1 + is_view or is_view and _Py_REFCNT(<PyObject*>tensor.base) != 1
        or tensor.storage.is_external or tensor.storage.readonly or tensor.untracked_view
        or tensor.storage.conjugates is not None or tensor.needs_grad and tensor.grad_node is None
        or tensor.numel * tensor.dtype.itemsize != tensor.storage.byte_count
    ):
        return False
    # An export to NumPy or DLPack refers to the storage's owner. Any other type of owner has another object's memory.
    if tensor.storage.owner is not None:
        if tensor.storage.owner is not tensor.storage.block and type(tensor.storage.owner) is not Storage:
            return False
        if _Py_REFCNT(<PyObject*>tensor.storage.owner) != 1 + (tensor.storage.owner is tensor.storage.block):
            return False
    if tensor.contiguous:
        return True
    get_geometry(tensor, &geometry)
    return is_dense(&geometry)


cdef bint is_reusable(PyObject* value) noexcept:
    """Return whether `value` is an exclusive tensor in pageable memory, with no gradient, weak reference or fusion."""
    return (may_be_temporary(value) and is_exclusive(value) and is_owned_reference(value)
            and not (<Tensor>value).needs_grad and (<Tensor>value).own_version is None
            and ((<Tensor>value).base is None or not (<Tensor>value).base.needs_grad)
            and (<Tensor>value).storage.block is None and (<Tensor>value).storage.fusion_state == NOT_IN_GRAPH
            and not has_weak_references(value) and not has_weak_references(<PyObject*>(<Tensor>value).base))


cdef inline bint has_weak_references(PyObject* tensor) noexcept:
    cdef char* list_address = <char*>tensor + (<TypeSlots*>Tensor).tp_weaklistoffset
    return <object>tensor is not None and (<PyObject**>list_address)[0] != NULL


cdef inline bint is_probe(PyObject* value) noexcept:
    return type(<object>value) is Tensor and (<Tensor>value).storage is probe_storage


cdef int find_temporaries(PyObject* const* args, Py_ssize_t arg_count, object method_type) except -1:
    """Return a bit for each of at most two arguments whose memory the interpreter frees when the operator returns.

    Only `call_operator` may call this, because its frame is part of the known stacks. `method_type` is the type of
    Tensor's own methods.
    """
    cdef CallStack stack
    cdef int depth, temporary_mask = is_reusable(args[0]) | (arg_count == 2 and is_reusable(args[1])) << 1
    cdef bint has_probe = is_probe(args[0]) or is_probe(args[arg_count - 1])
    if not (temporary_mask or has_probe):
        return 0
    stack.depth = 0
    unwind_stack(append_return_address, &stack)
    # The first address is in this function, and the compiler may duplicate the call for a probe.
    cdef bytes addresses = (<char*>stack.addresses)[:stack.depth * sizeof(void*)][sizeof(void*):]
    if has_probe:
        raise _ProbeResult(addresses)
    if known_stacks is None:
        record_known_stacks(method_type)
        return 0  # other threads have run since the arguments were checked
    for depth in range(1, stack.depth):
        if addresses[:depth * sizeof(void*)] in known_stacks:
            return temporary_mask
    return 0


cdef bytes truncate_at_interpreter(bytes addresses):
    """Return `addresses` up to the first that is in the bytecode interpreter, or no bytes if none is."""
    cdef Dl_info info
    cdef size_t i
    for i in range(len(addresses) // sizeof(void*)):
        if (dladdr((<void**><char*>addresses)[i], &info) and info.dli_sname != NULL
                and strcmp(info.dli_sname, "_PyEval_EvalFrameDefault") == 0):
            return addresses[:(i + 1) * sizeof(void*)]
    return b""


def _create_probe() -> Tensor:
    cdef Geometry geometry
    geometry.ndim = geometry.offset = 0
    return new_tensor(probe_storage, get_dtype(INT64), &geometry)


cdef int record_known_stacks(object method_type) except -1:
    """Evaluate PROBE_EXPRESSIONS, except those whose method the program has replaced with another type of object."""
    global known_stacks, probe_storage
    probe_storage, known_stacks = allocate_heap_storage(MIN_TEMPORARY_BYTES, _backend.cpu_backend), set()
    namespace = {"create_probe": _create_probe, "other": allocate_like(_create_probe(), get_dtype(INT64)),
                 "add": Tensor.add}
    lambdas = [f"lambda: {expression}" for name, expression in PROBE_EXPRESSIONS
               if type(vars(Tensor).get(name)) is method_type]
    stacks = set()
    PyThreadState_EnterTracing(PyThreadState_Get())  # hides the probes from debuggers and profilers
    try:
        for function in eval(f"[{', '.join(lambdas)}]", namespace):
            for _ in range(WARM_UP_COUNT):
                try:
                    function()
                except _ProbeResult as result:
                    stacks.add(result.args[0])
    finally:
        PyThreadState_LeaveTracing(PyThreadState_Get())
    known_stacks, probe_storage = {truncate_at_interpreter(addresses) for addresses in stacks}, None
    return 0
