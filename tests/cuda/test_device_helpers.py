"""The device functions that kernel templates share, launched directly through the driver."""

import ctypes

import numpy as np
import pytest

import ctensor
from ctensor._spec.dtypes import DTYPES
from ctensor.cuda._driver import bindings
from ctensor.cuda._jit import codegen, compiler
from tests.support.reference import to_numpy

KERNELS = """
#include "collectives.cuh"
struct Args { void* out; const float* input; Index group_size; };

CT_INLINE void reduce_groups(const Args& args) {
    float* out = static_cast<float*>(args.out) + 3 * threadIdx.x;
    out[0] = group_all_reduce(args.input[threadIdx.x], Sum(), args.group_size);
    out[1] = group_all_reduce(args.input[threadIdx.x], Max(), args.group_size);
    out[2] = block_all_reduce(args.input[threadIdx.x], Sum());
}

CT_INLINE void convert_through_shared(const Args& args) {
    auto* tile = get_dynamic_shared<Vector<Element, 8>>() + 4096;  // beyond the default limit of 48 KiB
    tile[threadIdx.x] = load_vector<Element, 8>(args.input + 8 * threadIdx.x);
    __syncthreads();
    const int other = blockDim.x - 1 - threadIdx.x;
    store_vector(static_cast<float*>(args.out) + 8 * other, tile[other]);
}
"""
TEMPLATE = codegen.KernelTemplate(
    "collectives.cuh", "Element", "BLOCK_THREADS", generate_definitions=lambda values: [KERNELS]
)


def run_kernel(name, dtype_name, input, output_size, thread_count, group_size=0, shared_bytes=0):
    input, out = input.cuda(), ctensor.empty(output_size, device="cuda")
    context = ctensor.cuda.devices.get_context(None)
    source = TEMPLATE.generate_source(name, [[spec.name for spec in DTYPES].index(dtype_name), 1024])
    cubin = compiler.load_or_compile_cubin(source, context.capability, TEMPLATE.options)
    args = (ctypes.c_int64 * 3)(out.data_ptr(), input.data_ptr(), group_size)
    parameters = ctypes.c_void_p(ctypes.addressof(args))

    def launch_kernel():
        module = bindings.call_driver("cuModuleLoadData", cubin)
        function = bindings.call_driver("cuModuleGetFunction", module, f"{name}_kernel".encode())
        bindings.set_max_shared_bytes(int(function), shared_bytes)
        config = (1, 1, 1, thread_count, 1, 1, shared_bytes)
        bindings.call_driver("cuLaunchKernel", function, *config, 1, ctypes.addressof(parameters), 0)

    context.call_in_context(launch_kernel)
    return out.numpy()


@pytest.mark.parametrize(("thread_count", "group_size"), [(32, 1), (64, 8), (96, 32), (192, 96), (1024, 1024)])
def test_group_reduction_gives_every_thread_its_result(thread_count, group_size):
    values = np.random.default_rng(0).integers(-99, 99, thread_count).astype(np.float32)
    groups = values.reshape(-1, group_size)
    expected = [groups.sum(1).repeat(group_size), groups.max(1).repeat(group_size), values.sum().repeat(thread_count)]
    actual = run_kernel("reduce_groups", "float32", ctensor.tensor(values), (thread_count, 3), thread_count, group_size)
    np.testing.assert_array_equal(actual.T, expected)


@pytest.mark.parametrize("dtype_name", ["float16", "bfloat16"])
def test_vector_conversion_in_dynamic_shared_memory_rounds_as_cpu(dtype_name):
    bits = np.random.default_rng(0).integers(0, 2**32, 8192, np.uint32)
    bits[::2] &= 0xFFFFF000  # many of these are ties
    values = ctensor.tensor(bits.view(np.float32))
    actual = run_kernel("convert_through_shared", dtype_name, values, 8192, 1024, shared_bytes=2 * (32768 + 8192))
    np.testing.assert_array_equal(actual, to_numpy(values.to(getattr(ctensor, dtype_name)).float()))
