"""DataLoader with pinned memory, with `device="cuda"`, and with workers that are forked after CUDA has started."""

import dataclasses
import itertools

import pytest

import ctensor
from ctensor.utils.data import DataLoader, RaggedDataset, StackDataset, TensorDataset
from tests.cuda import mock_driver
from tests.cuda.support import delay_stream, requires_mock_driver, requires_two_gpus


@pytest.mark.parametrize("numel", [3, 100_000])
def test_loader_pins_batches_from_forked_workers(numel):
    ctensor.rand(1, device="cuda")  # creates a GPU generator, which seeding in the workers must not use
    samples = [{"values": ctensor.full((numel,), index)} for index in range(12)]
    loader = DataLoader(samples, 2, num_workers=2, pin_memory=True, multiprocessing_context="fork")
    batches = [batch["values"] for batch in loader]
    assert all(batch.is_pinned() for batch in batches)
    assert ctensor.cat([batch.cuda(non_blocking=True) for batch in batches])[:, -1].tolist() == list(range(12))


def test_loader_with_workers_reads_gpu_tensors_in_process():
    batches = [batch for (batch,) in DataLoader(TensorDataset(ctensor.arange(4, device="cuda")), 2, num_workers=2)]
    assert [(batch.is_cuda, batch.tolist()) for batch in batches] == [(True, [0, 1]), (True, [2, 3])]


def create_dataset(row_count=200):
    values = ctensor.arange(row_count * 300, dtype=ctensor.int32)
    offsets = ctensor.arange(row_count + 1) ** 2
    return StackDataset(row=TensorDataset(values.view(row_count, 300)), record=RaggedDataset(values, offsets))


def list_tensors(batch):
    return [*batch["row"], *batch["record"]]


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "worker_init_fn": int, "multiprocessing_context": "fork"}])
def test_device_loader_never_overwrites_a_buffer_in_flight(options, stream_order):
    """There are more batches than cached pinned buffers, and nothing waits for the GPU until the end."""
    expected = [[item.tolist() for item in list_tensors(batch)] for batch in DataLoader(create_dataset(), 2)]
    with ctensor.cuda.Stream():
        delay_stream()
        loader = DataLoader(create_dataset(), 2, device="cuda", **options)
        results = [[item.clone() for item in list_tensors(batch)] for batch in loader]
    assert all(item.is_cuda for result in results for item in result)
    assert [[item.tolist() for item in result] for result in results] == expected


@requires_mock_driver
def test_device_loader_uploads_ahead_from_reused_buffers_without_waiting(empty_cuda_cache):
    initial_count, sync_count = mock_driver.count_pinned_allocations(), mock_driver.get_host_sync_count()
    iterator = iter(DataLoader(TensorDataset(ctensor.arange(4000).view(100, 40)), 2, device="cuda"))
    (batch,) = next(iterator)
    assert mock_driver.get_host_sync_count() == sync_count
    assert mock_driver.count_pinned_allocations() == initial_count + 2
    assert batch[0, 0].item() == 0 and mock_driver.get_pending_count() > 0  # the next upload has not been awaited
    for index, (batch,) in enumerate(iterator, 1):
        assert batch[0, 0].item() == 80 * index and mock_driver.get_pending_count() > 0
        if index == 40:
            break
    assert mock_driver.count_pinned_allocations() <= initial_count + 4


@dataclasses.dataclass(frozen=True)
class Batch:
    names: tuple
    packed: ctensor.nn.utils.rnn.PackedSequence
    fields: dict


def test_device_loader_moves_nested_batches(stream_order):
    def collate(rows):
        packed = ctensor.nn.utils.rnn.pack_sequence(rows)
        return Batch(("a", 1), packed, {"first": (rows[0][::2],), "on_gpu": rows[1].cuda() + 1})

    (batch,) = DataLoader([ctensor.arange(3), ctensor.arange(2)], 2, collate_fn=collate, device="cuda")
    assert batch.names == ("a", 1) and not batch.packed.batch_sizes.is_cuda
    tensors = [batch.packed.data, *batch.fields["first"], batch.fields["on_gpu"]]
    assert [(item.is_cuda, item.tolist()) for item in tensors] == [
        (True, [0, 0, 1, 1, 2]),
        (True, [0, 2]),
        (True, [1, 2]),
    ]


def test_device_loader_raises_each_error_at_its_batch():
    iterator = iter(DataLoader([1, 0, 2], None, collate_fn=lambda value: ctensor.tensor(4 // value), device="cuda"))
    assert len(iterator) == 3 and next(iterator).item() == 4
    with pytest.raises(ZeroDivisionError):
        next(iterator)
    assert [batch.item() for batch in iterator] == [2]


@pytest.mark.parametrize("device", ["cuda", None])
def test_device_loader_state_excludes_the_batch_in_flight(device):
    loader = DataLoader(TensorDataset(ctensor.arange(20)), 3, True, device="cuda")
    iterator = iter(loader)
    list(itertools.islice(iterator, 2))
    state = loader.state_dict()
    expected = [batch.tolist() for batches in (iterator, loader) for (batch,) in batches]
    loader = DataLoader(loader.dataset, 3, True, device=device)
    loader.load_state_dict(state)
    assert [batch.tolist() for _ in range(2) for (batch,) in loader] == expected


@requires_two_gpus
def test_device_loader_uploads_to_other_gpu():
    batches = [batch for (batch,) in DataLoader(TensorDataset(ctensor.arange(4)), 2, device="cuda:1")]
    assert [(batch.device.index, batch.tolist()) for batch in batches] == [(1, [0, 1]), (1, [2, 3])]
    assert ctensor.cuda.current_device() == 0


def test_loader_gathers_into_pinned_memory():
    (batch,) = DataLoader(create_dataset(4), 4, pin_memory=True)
    assert all(item.is_pinned() for item in list_tensors(batch))
