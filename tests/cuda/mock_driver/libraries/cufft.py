"""cuFFT's extensible plans for contiguous signals. The constants are those of cufft.h and library_types.h.

Where the manual leaves the result undefined, it is NaN: a complex-to-real transform overwrites its input, and gives NaN
for a signal whose spectrum is not Hermitian.
"""

import ctypes
import dataclasses
import itertools

import numpy as np

from . import DeviceArray, enqueue, export, get_current_device, has_free_memory, require

INVALID_PLAN, ALLOC_FAILED, INVALID_TYPE, INVALID_VALUE, EXEC_FAILED, INVALID_SIZE = 1, 2, 3, 4, 6, 8
INVALID_DEVICE, NO_WORKSPACE, NOT_SUPPORTED = 11, 13, 16
FORWARD, INVERSE = -1, 1
DTYPES = {0: np.dtype("f4"), 1: np.dtype("f8"), 4: np.dtype("c8"), 5: np.dtype("c16")}
PLAN_BYTES = 1 << 16  # of free memory that making a plan requires


@dataclasses.dataclass
class Plan:
    device_index: int
    allocates_workspace: bool = True
    stream: int = 0
    workspace: int = 0
    workspace_bytes: int = 0
    shape: tuple = ()  # the batch count, then the sizes
    dtypes: tuple = ()  # of the input, the output and the computation


plans = {}
_handles = itertools.count(1)


def get_plan(handle):
    require(handle in plans, INVALID_PLAN)
    require(plans[handle].device_index == get_current_device(), INVALID_DEVICE)
    return plans[handle]


@export("cufftCreate")
def create(handle_pointer):
    require(get_current_device() >= 0, INVALID_DEVICE)
    handle = ctypes.c_int.from_address(handle_pointer).value = next(_handles)
    plans[handle] = Plan(get_current_device())


@export("cufftDestroy")
def destroy(handle):
    get_plan(handle)
    del plans[handle]


@export("cufftSetAutoAllocation")
def set_auto_allocation(handle, allocates_workspace):
    require(not get_plan(handle).shape, INVALID_PLAN)
    plans[handle].allocates_workspace = bool(allocates_workspace)


@export("cufftSetStream", is_launch=True)
def set_stream(handle, stream):
    get_plan(handle).stream = stream


@export("cufftSetWorkArea", is_launch=True)
def set_work_area(handle, address):
    require(get_plan(handle).shape, INVALID_PLAN)
    plans[handle].workspace = address


# fmt: off
@export("cufftXtMakePlanMany")
def make_plan(handle, rank, sizes, input_embedding, _input_stride, _input_distance, input_type, output_embedding,
              _output_stride, _output_distance, output_type, batch_count, workspace_bytes_pointer, execution_type):
    # fmt: on
    plan = get_plan(handle)
    require(not plan.shape, INVALID_PLAN)
    require(not (input_embedding or output_embedding or plan.allocates_workspace), NOT_SUPPORTED)  # by the mock
    require(1 <= rank <= 3 and sizes and workspace_bytes_pointer, INVALID_VALUE)
    shape = batch_count, *(ctypes.c_longlong * rank).from_address(sizes)
    require(min(shape) >= 1, INVALID_SIZE)
    require({input_type, output_type, execution_type} <= DTYPES.keys(), INVALID_TYPE)
    dtypes = DTYPES[input_type], DTYPES[output_type], DTYPES[execution_type]
    require(dtypes[2].kind == "c" and dtypes[2] in dtypes[:2], INVALID_TYPE)
    require(len({np.finfo(dtype).bits for dtype in dtypes}) == 1, INVALID_TYPE)
    require(has_free_memory(PLAN_BYTES), ALLOC_FAILED)
    plan.shape, plan.dtypes = shape, dtypes
    plan.workspace_bytes = 0 if rank == 1 and shape[1] % 2 == 0 else 8 * shape[-1]
    ctypes.c_size_t.from_address(workspace_bytes_pointer).value = plan.workspace_bytes


def is_hermitian(spectrum, last_size):
    """Return, for each signal, whether the columns that hold their own mirror images are Hermitian."""
    columns = spectrum[..., [0, 0 if last_size % 2 else -1]]
    axes = tuple(range(1, spectrum.ndim - 1))
    mirrored = np.roll(np.flip(columns, axes), 1, axes) if axes else columns
    return (columns == mirrored.conj()).all(tuple(range(1, spectrum.ndim)))


@export("cufftXtExec", is_launch=True)
def execute(handle, input, output, direction):
    plan = get_plan(handle)
    require(plan.shape, INVALID_PLAN)
    input_dtype, output_dtype, complex_dtype = plan.dtypes
    is_real, sizes, axes = input_dtype != output_dtype, plan.shape[1:], tuple(range(1, len(plan.shape)))
    require(is_real or direction in (FORWARD, INVERSE), INVALID_VALUE)
    complex_shape = (*plan.shape[:-1], sizes[-1] // 2 + 1) if is_real else plan.shape
    input, output = (
        DeviceArray(address, dtype, complex_shape if dtype.kind == "c" else plan.shape, is_written=is_written)
        for address, dtype, is_written in [(input, input_dtype, output_dtype.kind == "f"), (output, output_dtype, True)]
    )
    for array in (input, output):
        require(array.is_valid(None if array.is_allocation_start() else complex_dtype.itemsize), INVALID_VALUE)
    # A real transform in place would need padded rows.
    require(not input.overlaps(output) or (input.address == output.address and not is_real), INVALID_VALUE)
    workspace = DeviceArray(plan.workspace, "u1", [plan.workspace_bytes], is_written=True)
    require(workspace.is_valid(complex_dtype.itemsize), NO_WORKSPACE)

    def compute(input, output, workspace):
        assert handle in plans, "the plan was destroyed before its work ran"
        workspace[:] = 0xFF
        if input_dtype.kind == "f":
            output[...] = np.fft.rfftn(input, sizes, axes)
        elif is_real:
            output[...] = np.fft.irfftn(input, sizes, axes, "forward")
            output[~is_hermitian(input, sizes[-1])] = input[...] = np.nan
        elif direction == FORWARD:
            output[...] = np.fft.fftn(input, sizes, axes)
        else:
            output[...] = np.fft.ifftn(input, sizes, axes, "forward")

    require(enqueue(plan.stream, "cufftXtExec", compute, input, output, workspace), EXEC_FAILED)
