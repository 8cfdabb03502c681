"""The mock driver runs correct programs and detects injected faults.

Each scenario runs in a subprocess, because a fault kills the process, and the test process may hold a real driver.
"""

import ctypes
import hashlib
import os
import struct
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from cuda.bindings import driver as cu
from cuda.bindings import nvrtc

from ctensor.cuda._driver.bindings import get_pointer_device_index
from tests.cuda import mock_driver
from tests.support.processes import run_python

SOURCE = """
struct alignas(16) Arguments { float *out; const float *in; long long count, step; };
struct alignas(16) Float4 { float values[4]; };
#define KERNEL(name) extern "C" __global__ void __launch_bounds__(256) name(const Arguments a)

KERNEL(increment) {
    long long i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < a.count) a.out[i] = a.in[i * a.step] + 1;
}
KERNEL(call_math) { a.out[threadIdx.x] = fma(rsqrt(a.in[threadIdx.x]), powf(2, 3), float(lgamma(double(a.count)))); }
KERNEL(copy_float4) { *(Float4 *)a.out = *(const Float4 *)a.in; }
KERNEL(dereference) { a.out[0] = **(float *const *)a.in; }

template <class T, bool use_barrier> __forceinline__ void sum_block(const Arguments &a) {
    __shared__ T partial[256];
    partial[threadIdx.x] = a.in[blockIdx.x * 256 + threadIdx.x];
    #pragma unroll
    for (int half = 128; half; half /= 2) {
        if (use_barrier) __syncthreads();
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    if (threadIdx.x == 0) atomicAdd(a.out, partial[0]);
}
KERNEL(sum) { sum_block<float, true>(a); }
KERNEL(sum_without_barrier) { sum_block<float, false>(a); }
KERNEL(shuffle) {
    const float value = a.in[threadIdx.x];
    float *out = a.out + 5 * threadIdx.x;
    out[0] = __shfl_xor_sync(~0u, value, 5), out[1] = __shfl_sync(~0u, value, 3, 8);
    out[2] = __shfl_up_sync(~0u, value, 2, 16), out[3] = __shfl_down_sync(~0u, value, 1);
    out[4] = __popc(__ballot_sync(~0u, threadIdx.x % 32 < 7));
}
KERNEL(vote) {
    float *out = a.out + 4 * threadIdx.x;
    const unsigned half_mask = threadIdx.x % 32 < 16 ? 0xffff : 0xffff0000;
    out[0] = __popc(__match_any_sync(half_mask, threadIdx.x % 32 / 5));
    out[1] = __reduce_add_sync(half_mask, threadIdx.x);
    out[2] = __syncthreads_count(threadIdx.x % 3 == 0);
    out[3] = __syncthreads_and(threadIdx.x != 40);
}
KERNEL(shuffle_divergently) {
    if (threadIdx.x % 2) __syncthreads();
    else a.out[0] = __shfl_xor_sync(~0u, 1.0f, 1);
}
KERNEL(reverse_in_shared) {
    extern __shared__ float tile[];
    const int thread_count = blockDim.x * blockDim.y * blockDim.z;
    const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    const int i = ((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x) * thread_count + thread;
    tile[thread] = a.in[i];
    __syncthreads();
    a.out[i] = tile[thread_count - 1 - thread];
}
KERNEL(diverge) {
    if (threadIdx.x % 2) __syncthreads();
    a.out[threadIdx.x] = 0;
    __syncthreads();
}
"""
LEGACY_STREAM = cu.CUstream(1)
Result = cu.CUresult
SCENARIOS = {}


def register_scenario(function=None, *, fatal_message=None):
    if function is None:
        return lambda function: register_scenario(function, fatal_message=fatal_message)
    SCENARIOS[function.__name__] = function, fatal_message


def check_result(result):
    status, *values = result
    assert status == 0, status
    return values[0] if len(values) == 1 else values


def compile_cubin():
    path = Path(os.environ["CTENSOR_CACHE_DIR"], hashlib.sha256(SOURCE.encode()).hexdigest() + ".cubin")
    if not path.exists():
        function = check_result(nvrtc.nvrtcCreateProgram(SOURCE.encode(), b"test.cu", 0, [], []))
        check_result(nvrtc.nvrtcCompileProgram(function, 3, [b"-std=c++17", b"-default-device", b"-arch=sm_90"]))
        image = bytearray(check_result(nvrtc.nvrtcGetCUBINSize(function)))
        check_result(nvrtc.nvrtcGetCUBIN(function, image))
        path.with_suffix(".cu").write_text(SOURCE)
        path.write_bytes(image + b"a trailer")
    return path.read_bytes()


class Device:
    """A device with a pool and the test module. The constructor leaves its context current."""

    def __init__(self, device_index):
        self.context = check_result(cu.cuDevicePrimaryCtxRetain(device_index))
        check_result(cu.cuCtxSetCurrent(self.context))
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = device_index
        self.pool = check_result(cu.cuMemPoolCreate(properties))
        self.module = check_result(cu.cuModuleLoadData(compile_cubin()))

    def allocate(self, numel, stream=LEGACY_STREAM):
        return int(check_result(cu.cuMemAllocFromPoolAsync(4 * numel, self.pool, stream)))

    def upload(self, values, dtype=np.float32):
        values = np.ascontiguousarray(values, dtype)
        pointer = self.allocate(-(-values.nbytes // 4))
        check_result(cu.cuMemcpyHtoD(pointer, values.ctypes.data, values.nbytes))
        return pointer

    def try_launch(
        self, name, out, source, numel=1, step=1, *, stream=LEGACY_STREAM, blocks=1, threads=256, shared_bytes=0
    ):
        function = check_result(cu.cuModuleGetFunction(self.module, name.encode()))
        arguments = ctypes.create_string_buffer(struct.pack("QQqq", out, source, numel, step))
        parameters = (ctypes.c_void_p * 1)(ctypes.addressof(arguments))
        grid, block = (sizes if isinstance(sizes, tuple) else (sizes, 1, 1) for sizes in (blocks, threads))
        return cu.cuLaunchKernel(function, *grid, *block, shared_bytes, stream, ctypes.addressof(parameters), 0)[0]

    def launch(self, *arguments, **options):
        assert self.try_launch(*arguments, **options) == Result.CUDA_SUCCESS


def download_values(pointer, numel, dtype=np.float32):
    values = np.zeros(numel, dtype)
    check_result(cu.cuMemcpyDtoH(values.ctypes.data, pointer, values.nbytes))
    return values.tolist()


def create_stream(blocking=False):
    return check_result(cu.cuStreamCreateWithPriority(int(not blocking), 0))


def wait_stream(stream, other_stream):
    event = check_result(cu.cuEventCreate(0))
    check_result(cu.cuEventRecord(event, other_stream))
    check_result(cu.cuStreamWaitEvent(stream, event, 0))
    check_result(cu.cuEventDestroy(event))


def allocate_pinned(numel):
    address = check_result(cu.cuMemHostAlloc(4 * numel, cu.CU_MEMHOSTALLOC_PORTABLE))
    return np.ctypeslib.as_array((ctypes.c_float * numel).from_address(address))


@register_scenario
def kernels_compute_correct_results(gpu):
    source, out = gpu.upload(range(1024)), gpu.allocate(1024)
    assert np.isnan(download_values(out, 1024)).all()
    gpu.launch("increment", out, source + 4 * 1023, 1024, -1, blocks=4)
    assert (mock_driver.get_pending_count(), mock_driver.get_launch_count()) == (1, 1)
    assert download_values(out, 1024) == list(range(1024, 0, -1))
    gpu.launch("call_math", out, source + 4 * 16, 3, threads=1)
    assert download_values(out, 1) == pytest.approx([2 + np.log(2)])
    gpu.launch("copy_float4", out, source + 16)
    assert download_values(out, 4) == [4, 5, 6, 7]
    assert mock_driver.get_pending_count() == 0


@register_scenario
def shuffles_and_three_dimensional_grids_give_correct_results(gpu):
    source, out, lanes = gpu.upload(range(1440)), gpu.allocate(1440), np.arange(96)
    gpu.launch("shuffle", out, source, threads=96)
    expected = [lanes ^ 5, lanes // 8 * 8 + 3, lanes - 2 * (lanes % 16 >= 2), lanes + (lanes % 32 < 31), [7] * 96]
    assert download_values(out, 480) == np.transpose(expected).ravel().tolist()
    sync_count = mock_driver.get_host_sync_count()
    gpu.launch("reverse_in_shared", out, source, blocks=(2, 3, 4), threads=(5, 4, 3), shared_bytes=240)
    assert mock_driver.get_host_sync_count() == sync_count
    assert download_values(out, 1440) == np.arange(1440).reshape(24, 60)[:, ::-1].ravel().tolist()
    assert mock_driver.get_host_sync_count() > sync_count


@register_scenario
def votes_cover_only_their_mask_or_block(gpu):
    out, threads = gpu.allocate(256), np.arange(64)
    gpu.launch("vote", out, out, threads=64)
    groups = threads // 16 * 10 + threads % 32 // 5
    expected = [np.bincount(groups)[groups], threads // 16 * 256 + 120, [22] * 64, [0] * 64]
    assert download_values(out, 256) == np.transpose(expected).ravel().tolist()


@register_scenario
def missing_barrier_corrupts_sum(gpu):
    source, correct_sum, incorrect_sum = gpu.upload(range(1024)), gpu.upload([0]), gpu.upload([0])
    gpu.launch("sum", correct_sum, source, blocks=4)
    gpu.launch("sum_without_barrier", incorrect_sum, source, blocks=4)
    assert download_values(correct_sum, 1) == [sum(range(1024))]
    assert np.isnan(download_values(incorrect_sum, 1))


@register_scenario
def download_completes_only_on_synchronize(gpu):
    for host_array in (allocate_pinned(1), np.zeros(1, np.float32)):
        check_result(cu.cuMemcpyDtoHAsync(host_array.ctypes.data, gpu.upload([7]), 4, LEGACY_STREAM))
        assert host_array[0] != 7
        check_result(cu.cuStreamSynchronize(LEGACY_STREAM))
        assert host_array[0] == 7


@register_scenario
def upload_reads_only_pinned_source_asynchronously(gpu):
    for host_array, expected in ((allocate_pinned(1), 2), (np.zeros(1, np.float32), 1)):
        target = gpu.allocate(1)
        host_array[0] = 1
        check_result(cu.cuMemcpyHtoDAsync(target, host_array.ctypes.data, 4, LEGACY_STREAM))
        host_array[0] = 2
        assert download_values(target, 1) == [expected]


@register_scenario
def missing_wait_gives_stale_values(gpu):
    for blocking, should_wait, expected in ((False, False, 1), (False, True, 2), (True, False, 2)):
        value, stream = gpu.upload([1]), create_stream(blocking)
        gpu.launch("increment", value, value, stream=stream)
        if should_wait:
            wait_stream(LEGACY_STREAM, stream)
        assert download_values(value, 1) == [expected]


@register_scenario
def stream_order_decides_race(gpu):
    older_stream, newer_stream = create_stream(), create_stream()
    for newest_first, expected in ((False, 6), (True, 1)):
        mock_driver.set_newest_first(newest_first)
        value, out = gpu.upload([5]), gpu.upload([0])
        gpu.launch("increment", out, value, stream=older_stream)
        check_result(cu.cuMemsetD8Async(value, 0, 4, newer_stream))
        check_result(cu.cuCtxSynchronize())
        assert download_values(out, 1) == [expected]


@register_scenario
def polling_completes_work(gpu):
    start_event, end_event, value = (
        check_result(cu.cuEventCreate(0)),
        check_result(cu.cuEventCreate(0)),
        gpu.upload([0]),
    )
    assert cu.cuEventElapsedTime(start_event, end_event)[0] == Result.CUDA_ERROR_INVALID_HANDLE
    for query, handle in ((cu.cuEventQuery, end_event), (cu.cuStreamQuery, LEGACY_STREAM)):
        check_result(cu.cuEventRecord(start_event, LEGACY_STREAM))
        gpu.launch("increment", value, value)
        check_result(cu.cuEventRecord(end_event, LEGACY_STREAM))
        assert cu.cuEventElapsedTime(start_event, end_event)[0] == query(handle)[0] == Result.CUDA_ERROR_NOT_READY
        assert any(query(handle)[0] == Result.CUDA_SUCCESS for _ in range(100))
        assert check_result(cu.cuEventElapsedTime(start_event, end_event)) > 0


@register_scenario
def memory_is_usable_across_synchronized_streams(gpu):
    stream, out, source = create_stream(), gpu.upload([0]), gpu.allocate(1)
    wait_stream(stream, LEGACY_STREAM)
    check_result(cu.cuMemsetD8Async(source, 0, 4, stream))
    gpu.launch("increment", out, source, stream=stream)
    wait_stream(LEGACY_STREAM, stream)
    check_result(cu.cuMemFreeAsync(source, LEGACY_STREAM))
    assert mock_driver.count_live_allocations() == 1
    assert download_values(out, 1) == [1]


@register_scenario
def pool_reports_out_of_memory_and_trims(gpu):
    mock_driver.set_capacity(0, 4000)
    threshold_attribute = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    reserved_attribute = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT
    check_result(cu.cuMemPoolSetAttribute(gpu.pool, threshold_attribute, cu.cuuint64_t(2**64 - 1)))
    address = gpu.allocate(750)
    assert cu.cuMemAllocFromPoolAsync(3000, gpu.pool, LEGACY_STREAM)[0] == Result.CUDA_ERROR_OUT_OF_MEMORY
    check_result(cu.cuMemFreeAsync(address, LEGACY_STREAM))
    check_result(cu.cuMemFreeAsync(gpu.allocate(750), LEGACY_STREAM))
    check_result(cu.cuMemPoolTrimTo(gpu.pool, 0))
    check_result(cu.cuCtxSynchronize())
    assert int(check_result(cu.cuMemPoolGetAttribute(gpu.pool, reserved_attribute))) == 3000
    check_result(cu.cuMemPoolTrimTo(gpu.pool, 0))
    assert check_result(cu.cuMemGetInfo()) == [4000, 4000]


@register_scenario
def invalid_calls_return_errors(gpu):
    value, host_array = gpu.upload([0]), np.zeros(2, np.float32)
    invalid_value_status = Result.CUDA_ERROR_INVALID_VALUE
    assert gpu.try_launch("increment", value, value, blocks=0) == invalid_value_status
    assert gpu.try_launch("increment", value, value, threads=257) == invalid_value_status
    assert gpu.try_launch("increment", value, value, blocks=(1, 65536, 1)) == invalid_value_status
    assert gpu.try_launch("sum", value, value, shared_bytes=(47 << 10) + 1) == invalid_value_status  # 1 KiB is static
    assert cu.cuMemcpyDtoHAsync(host_array.ctypes.data, value, 8, LEGACY_STREAM)[0] == invalid_value_status
    check_result(cu.cuMemFreeAsync(value, LEGACY_STREAM))
    assert cu.cuMemFreeAsync(value, LEGACY_STREAM)[0] == invalid_value_status
    assert cu.cuModuleGetFunction(gpu.module, b"absent")[0] == Result.CUDA_ERROR_NOT_FOUND
    assert cu.cuModuleLoadData(b"not a cubin")[0] == Result.CUDA_ERROR_INVALID_IMAGE
    assert check_result(cu.cuGetErrorName(invalid_value_status)) == b"CUDA_ERROR_INVALID_VALUE"


@register_scenario
def contexts_are_isolated(gpu):
    source, stream, event = gpu.upload([3]), create_stream(), check_result(cu.cuEventCreate(0))
    other_gpu = Device(1)
    target = other_gpu.allocate(1)
    assert gpu.try_launch("increment", target, target) == Result.CUDA_ERROR_INVALID_HANDLE
    assert other_gpu.try_launch("increment", target, target, stream=stream) == Result.CUDA_ERROR_INVALID_HANDLE
    assert cu.cuEventRecord(event, LEGACY_STREAM)[0] == Result.CUDA_ERROR_INVALID_HANDLE
    check_result(cu.cuMemcpyPeerAsync(target, other_gpu.context, source, gpu.context, 4, LEGACY_STREAM))
    assert download_values(target, 1) == [3]
    assert get_pointer_device_index(int(target)) == 1
    check_result(cu.cuCtxPushCurrent(gpu.context))
    assert download_values(source, 1) == [3]
    check_result(cu.cuCtxPopCurrent())
    assert int(check_result(cu.cuCtxGetCurrent())) == int(other_gpu.context)


@register_scenario
def each_thread_has_its_own_context(gpu):
    source, total, statuses = gpu.upload([1] * 256), gpu.upload([0]), []

    def run_worker():
        statuses.append(cu.cuStreamSynchronize(LEGACY_STREAM)[0])
        check_result(cu.cuCtxSetCurrent(gpu.context))
        for _ in range(50):
            gpu.launch("sum", total, source)
            check_result(cu.cuStreamSynchronize(LEGACY_STREAM))

    threads = [threading.Thread(target=run_worker) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert statuses == [Result.CUDA_ERROR_INVALID_CONTEXT] * 4
    assert download_values(total, 1) == [4 * 50 * 256]


@register_scenario
def forked_child_is_not_initialized(gpu):
    if not (child_pid := os.fork()):
        os._exit({cu.cuInit(0)[0], cu.cuMemAlloc(4)[0]} != {Result.CUDA_ERROR_NOT_INITIALIZED})
    assert os.waitpid(child_pid, 0)[1] == 0


@register_scenario
def idle_mode_skips_work(gpu):
    value = gpu.upload([1])
    mock_driver.set_idle(True)
    unbacked_address = gpu.allocate(1)
    gpu.launch("increment", value, unbacked_address)
    mock_driver.set_idle(False)
    check_result(cu.cuMemFreeAsync(unbacked_address, LEGACY_STREAM))
    assert (download_values(value, 1), mock_driver.get_launch_count(), mock_driver.count_live_allocations()) == (
        [1],
        0,
        1,
    )


@register_scenario
def cublas_gemm_matches_numpy(gpu):
    from cuda.pathfinder import load_nvidia_dynamic_lib
    from ml_dtypes import bfloat16

    cublas = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    handle, pointer, int64 = ctypes.c_void_p(), ctypes.c_void_p, ctypes.c_int64
    assert cublas.cublasCreate_v2(ctypes.byref(handle)) == cublas.cublasSetStream_v2(handle, pointer(1)) == 0
    for dtype, data_type, scale_dtype, compute_type in [
        (np.float16, 2, np.float32, 68),
        (bfloat16, 14, np.float32, 68),
        (np.float32, 0, np.float32, 68),
        (np.float64, 1, np.float64, 70),
        (np.complex64, 4, np.complex64, 68),
        (np.complex128, 5, np.complex128, 70),
    ]:
        unit = 1 + 1j if np.dtype(dtype).kind == "c" else 1
        left, right = np.arange(16).reshape(2, 2, 4) % 5 * unit, np.arange(12).reshape(3, 4) % 7
        out, alpha, beta = (
            gpu.allocate(3 * np.dtype(dtype).itemsize),
            np.array(2, scale_dtype),
            np.array(0, scale_dtype),
        )
        # In column-major terms: each of two adjoint 4 x 2 matrices, times the same 4 x 3 matrix.
        arguments = [
            *(handle, 2, 0, int64(2), int64(3), int64(4), pointer(alpha.ctypes.data)),
            *(pointer(gpu.upload(left, dtype)), data_type, int64(4), int64(8)),
            *(pointer(gpu.upload(right, dtype)), data_type, int64(4), int64(0)),
            *(pointer(beta.ctypes.data), pointer(out), data_type, int64(2), int64(6), int64(2)),
        ]
        assert cublas.cublasGemmStridedBatchedEx_64(*arguments, compute_type, -1) == 0
        assert download_values(out, 12, dtype) == (2 * right @ left.conj().swapaxes(1, 2)).ravel().tolist()
        assert cublas.cublasGemmStridedBatchedEx_64(*arguments, 70 if compute_type == 68 else 68, -1) == 15
        arguments[9] = int64(3)  # a leading dimension below the number of rows
        assert cublas.cublasGemmStridedBatchedEx_64(*arguments, compute_type, -1) == 7


@register_scenario(fatal_message="kernel increment: overrun")
def overrun_is_fatal(gpu):
    gpu.launch("increment", gpu.allocate(5), gpu.allocate(6), 6)


@register_scenario(fatal_message="write before the start")
def underrun_is_fatal(gpu):
    values = gpu.upload([1, 2])
    gpu.launch("increment", values - 4, values)


@register_scenario(fatal_message="host access to device memory")
def host_read_is_fatal(gpu):
    ctypes.string_at(gpu.upload([1]), 4)


@register_scenario(fatal_message="use after free")
def use_after_free_is_fatal(gpu):
    value = gpu.allocate(1)
    check_result(cu.cuMemFreeAsync(value, LEGACY_STREAM))
    gpu.launch("increment", value, value)


@register_scenario(fatal_message="use after free: the free is not ordered")
def unordered_free_is_fatal(gpu):
    value, stream = gpu.upload([1]), create_stream()
    gpu.launch("increment", value, value, stream=stream)
    check_result(cu.cuMemFreeAsync(value, LEGACY_STREAM))
    check_result(cu.cuStreamSynchronize(stream))


@register_scenario(fatal_message="use before allocation")
def use_before_allocation_is_fatal(gpu):
    value = gpu.allocate(1)
    gpu.launch("increment", value, value, stream=create_stream())


@register_scenario(fatal_message="another device's memory")
def cross_device_access_is_fatal(gpu):
    value = gpu.upload([1])
    Device(1).launch("increment", value, value)


@register_scenario(fatal_message="no argument points into")
def indirect_pointer_access_is_fatal(gpu):
    gpu.launch("dereference", gpu.allocate(1), gpu.upload([gpu.allocate(1)], np.uint64))


@register_scenario(fatal_message="misaligned")
def misaligned_access_is_fatal(gpu):
    gpu.launch("copy_float4", gpu.allocate(4), gpu.allocate(8) + 4)


@register_scenario(fatal_message="divergent barrier")
def divergent_barrier_is_fatal(gpu):
    gpu.launch("diverge", gpu.allocate(256), 0)


@register_scenario(fatal_message="divergent shuffle")
def divergent_shuffle_is_fatal(gpu):
    gpu.launch("shuffle_divergently", gpu.allocate(1), 0)


@register_scenario(fatal_message="kernel reverse_in_shared: access")
def dynamic_shared_overrun_is_fatal(gpu):
    gpu.launch("reverse_in_shared", gpu.allocate(256), gpu.allocate(256), shared_bytes=1008)


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario_has_expected_outcome(name, cache_directory):
    process = run_python("-m", __name__, name, CTENSOR_CACHE_DIR=str(cache_directory))
    if fatal_message := SCENARIOS[name][1]:
        assert process.returncode < 0, process.stderr
        assert fatal_message in process.stderr
    else:
        assert process.returncode == 0, process.stderr


if __name__ == "__main__":
    mock_driver.install()
    check_result(cu.cuInit(0))
    SCENARIOS[sys.argv[1]][0](Device(0))
    check_result(cu.cuCtxSynchronize())
