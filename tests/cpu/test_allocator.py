"""The CPU allocator and its cache."""

import gc

import numpy as np
import pytest

import ctensor
from ctensor.cpu import empty_cache, memory_allocated, memory_reserved

MIB = 1 << 20


@pytest.fixture(autouse=True)
def empty_cpu_cache():
    gc.collect()
    empty_cache()
    yield
    empty_cache()


def allocate_bytes(nbytes):
    return ctensor.empty(nbytes, dtype=ctensor.uint8)


def get_cached_bytes():
    return memory_reserved() - memory_allocated()


@pytest.mark.parametrize("nbytes", [257, 319, 321, 1000, 4097, 2 * MIB - 1, 2 * MIB, 5 * MIB + 1])
def test_allocator_aligns_counts_and_reuses_blocks(nbytes):
    initial_bytes = memory_allocated()
    x = allocate_bytes(nbytes).fill_(1)
    address, block_bytes = x.data_ptr(), memory_allocated() - initial_bytes
    assert address % 64 == 0
    assert nbytes <= block_bytes <= nbytes * 9 // 8 + 64
    del x
    assert (memory_allocated(), get_cached_bytes()) == (initial_bytes, block_bytes)
    assert allocate_bytes(nbytes).data_ptr() == address


def test_allocator_returns_disjoint_blocks():
    rng, live_tensors = np.random.default_rng(0), {}
    for _ in range(600):
        slot = int(rng.integers(40))
        if slot in live_tensors:
            assert (live_tensors.pop(slot).numpy() == slot).all()
        live_tensors[slot] = allocate_bytes(int(2 ** rng.uniform(0, 22))).fill_(slot)


def test_cache_is_bounded_for_increasing_block_sizes():
    initial_bytes = memory_allocated()
    for size in range(4, 100, 3):
        allocate_bytes(size * MIB)
    assert get_cached_bytes() <= 1.5 * 100 * MIB + initial_bytes / 4


def test_cache_is_limited_to_one_gibibyte():
    blocks = [allocate_bytes(100 * MIB) for _ in range(13)]  # never written, so they use only address space
    blocks.clear()
    assert get_cached_bytes() <= 1024 * MIB


def test_empty_cache_preserves_live_tensors():
    live_tensor = ctensor.ones(MIB)
    allocate_bytes(4 * MIB)
    assert get_cached_bytes() >= 4 * MIB
    empty_cache()
    assert get_cached_bytes() == 0
    assert live_tensor.sum().item() == MIB


@pytest.mark.parametrize("nbytes", [1 << 60, (1 << 63) - 1])
def test_failed_allocation_leaves_state_unchanged(nbytes):
    x = allocate_bytes(3).fill_(7)
    initial_bytes = memory_allocated()
    for allocate in (allocate_bytes, x.resize_, lambda size: x[:1].expand(size) + 1):
        with pytest.raises(RuntimeError, match=f"not enough memory to allocate {nbytes} bytes"):
            allocate(nbytes)
    gc.collect()
    assert (x.tolist(), memory_allocated()) == ([7, 7, 7], initial_bytes)


def test_operators_do_not_leak_memory():
    x = ctensor.ones(300, 300, requires_grad=True)
    initial_bytes = memory_allocated()
    ctensor.autograd.grad((x.T.half().sin().float() @ x).softmax(0).var() + x.sum() + x.max(0).values.sum(), x)
    assert memory_allocated() == initial_bytes


@pytest.mark.parametrize("nbytes", [0, 1, 63, 256])
def test_small_storage_uses_inline_buffer(nbytes):
    initial_bytes, small_tensor = memory_allocated(), allocate_bytes(nbytes).fill_(7)
    exported_array = small_tensor.numpy()
    assert (memory_allocated(), small_tensor.data_ptr() % 64) == (initial_bytes, 0)
    small_tensor.resize_(1000).fill_(1)
    del small_tensor
    new_tensors = [allocate_bytes(nbytes).fill_(2) for _ in range(10)]
    assert exported_array.tolist() == [7] * nbytes
    assert {tensor.untyped_storage().nbytes() for tensor in new_tensors} == {nbytes}
