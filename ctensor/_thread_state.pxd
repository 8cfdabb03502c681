cdef enum DeviceType:
    DEVICE_CPU, DEVICE_CUDA, DEVICE_META, DEVICE_TYPE_COUNT

cdef enum:
    MAX_DEVICES = 128

cdef enum Mode:  # the bits of ThreadState.modes
    MODE_NO_GRAD = 1 << 0
    MODE_INFERENCE = 1 << 1
    MODE_SAVED_TENSOR_HOOKS = 1 << 2
    MODE_DEFAULT_DEVICE = 1 << 3  # inside `with device:`
    MODE_PROFILER = 1 << 4
    MODE_SUSPEND_TORCH_FUNCTION = 1 << 5
    MODE_AUTOCAST_CPU = 1 << 6  # shifted left by a DeviceType, it gives that type's bit
    MODE_AUTOCAST_CUDA = 1 << 7
    MODE_FUSION = 1 << 9  # inside a compiled function, or its backward pass

cdef struct ThreadState:
    # All zero in a new thread.
    unsigned int modes
    int device_index  # of the current CUDA device
    int capi_entry_count  # the depth of calls through the C API
    int autocast_dtype_ids[<int>DEVICE_TYPE_COUNT]  # 0 selects the device type's default
    unsigned char stream_slots[<int>MAX_DEVICES]  # the current stream of each CUDA device

cdef unsigned int active_modes  # the union of every thread's modes, which is cheaper to read than a thread's own
cdef object thread_objects  # a threading.local, for the Python objects that belong to a mode

cdef ThreadState* get_thread_state() noexcept nogil
cdef bint exchange_mode(Mode mode, bint enabled) noexcept

cdef inline unsigned int get_modes(unsigned int mask) noexcept:
    """Return those modes in `mask` that are set in this thread."""
    return get_thread_state().modes & mask if active_modes & mask else 0
