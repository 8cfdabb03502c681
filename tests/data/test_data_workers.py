"""DataLoader worker processes: seeding, the transfer of batches and errors, and the workers' lifetime."""

import contextlib
import errno
import gc
import itertools
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import textwrap
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.utils.data

import ctensor as ct
from ctensor.utils.data import DataLoader, IterableDataset, Subset, TensorDataset, get_worker_info, worker_process
from tests.support.processes import make_environment, wait_until

TIMEOUT_SECONDS = 60
START_METHODS = ["fork", "spawn", "forkserver"]
LARGE_NUMEL = 50_000  # large enough that a batch leases its shared memory instead of copying it


class FunctionDataset:
    def __init__(self, get_sample, sample_count):
        self.get_sample, self.sample_count = get_sample, sample_count

    def __getitem__(self, index):
        return self.get_sample(index)

    def __len__(self):
        return self.sample_count


def create_loader(get_sample, sample_count, batch_size=None, num_workers=2, **options):
    options = {"multiprocessing_context": "fork", "timeout": TIMEOUT_SECONDS} | options
    return DataLoader(FunctionDataset(get_sample, sample_count), batch_size, num_workers=num_workers, **options)


def create_large_sample(index):
    return ct.full((LARGE_NUMEL,), index)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def count_descriptors():
    return len(os.listdir("/proc/self/fd"))


def count_shared_mappings():
    return Path("/proc/self/maps").read_text().count("memfd:ctensor")


@contextlib.contextmanager
def start_script(directory, body, *arguments, definitions=""):
    """Run `body` as the main block of a script that does not import PyTorch, in a process group of its own."""
    header = "import os, signal, sys\nimport numpy as np\nimport ctensor as ct\n"
    header += "from ctensor.utils.data import *\n"
    main_block = textwrap.indent(textwrap.dedent(body), "    ")
    path = directory / "script.py"
    path.write_text(f"{header}{textwrap.dedent(definitions)}\nif __name__ == '__main__':\n{main_block}")
    environment = make_environment()
    command = [sys.executable, "-u", path, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment, process_group=0) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(autouse=True)
def check_no_worker_remains():
    initial_children = set(multiprocessing.active_children())
    yield
    if set(multiprocessing.active_children()) - initial_children:
        gc.collect()  # the traceback of a caught error can refer to the iterator
    assert not set(multiprocessing.active_children()) - initial_children


# Seeding and order


@pytest.mark.parametrize("persistent_workers", [False, True])
@pytest.mark.skip_asan  # PyTorch forks while its threads allocate
def test_workers_draw_the_random_numbers_of_pytorch_workers(persistent_workers):
    def run_epochs(library):
        def get_sample(index):
            worker_info = library.utils.data.get_worker_info()
            random_values = random.random(), np.random.random(), library.rand(()).item()
            return (
                index,
                *random_values,
                worker_info.id,
                worker_info.num_workers,
                worker_info.seed,
                library.get_num_threads(),
            )

        loader = library.utils.data.DataLoader(
            FunctionDataset(get_sample, 9), None, True, num_workers=2, persistent_workers=persistent_workers
        )
        return list(loader), next(iter(loader)), list(loader)

    assert run_epochs(ct) == run_epochs(torch)


@pytest.mark.parametrize("batch_size, drop_last", [(None, False), (2, False), (2, True)])
@pytest.mark.skip_asan  # PyTorch forks while its threads allocate
def test_workers_interleave_uneven_streams_as_pytorch_does(batch_size, drop_last):
    def run_epochs(library):
        class UnevenStream(library.utils.data.IterableDataset):
            def __iter__(self):
                worker_id = library.utils.data.get_worker_info().id
                return iter(range(100 * worker_id, 100 * worker_id + [9, 2][worker_id]))

        loader = library.utils.data.DataLoader(
            UnevenStream(), batch_size, num_workers=2, drop_last=drop_last, persistent_workers=True
        )
        return [np.asarray(batch).tolist() for batch in itertools.chain(loader, loader)]

    assert run_epochs(ct) == run_epochs(torch)


def test_workers_do_not_share_dataset_state():
    call_count = np.zeros(1)

    def get_sample(index):
        call_count[0] += 1
        return call_count.item()

    loader = create_loader(get_sample, 6)
    assert list(loader) == list(loader) == [1, 1, 2, 2, 3, 3]
    assert (call_count.item(), get_worker_info()) == (0, None)


def test_in_order_false_yields_batches_past_a_blocked_worker():
    release_event = multiprocessing.Event()
    iterator = iter(
        create_loader(lambda index: index if index else release_event.wait(TIMEOUT_SECONDS) * 0, 8, in_order=False)
    )
    assert list(itertools.islice(iterator, 6)) == [1, 3, 4, 5, 6, 7]
    release_event.set()
    assert list(iterator) == [0, 2]


@pytest.mark.parametrize("prefetch_factor", [1, 3])
def test_prefetch_factor_bounds_the_tasks_in_flight(prefetch_factor):
    sampler = itertools.count()
    iterator = iter(create_loader(int, 0, sampler=sampler, prefetch_factor=prefetch_factor))
    assert (next(iterator), next(sampler)) == (0, 2 * prefetch_factor + 1)


@pytest.mark.parametrize("start_method", START_METHODS)
def test_start_method_preserves_batches_and_tensor_semantics(start_method, tmp_path):
    definitions = """
        class WindowDataset(Dataset):
            def __init__(self):
                self.tokens, self.access_counts = ct.arange(200_000), ct.zeros(4).share_memory_()
                self.windows = self.tokens.unfold(0, 100_000, 1)  # 80 GB, if it were sent element by element

            def __len__(self):
                return 4

            def __getitem__(self, index):
                self.access_counts[index] += 1
                return self.windows[index], get_worker_info().seed, np.random.random()

        def increment_token(worker_id):
            get_worker_info().dataset.tokens[10] += 1000
    """
    body = """
        dataset = WindowDataset()
        ct.manual_seed(0)
        loader = DataLoader(dataset, 2, num_workers=2, worker_init_fn=increment_token,
                            multiprocessing_context=sys.argv[1])
        windows, seeds, draws = map(ct.cat, zip(*loader))
        print([windows[:, 7].tolist(), windows[0, 10].item(), dataset.tokens[10].item(),
               dataset.access_counts.tolist()])
        print([seeds.tolist(), draws.tolist()])
    """
    reference_dataset = FunctionDataset(lambda index: (torch.utils.data.get_worker_info().seed, np.random.random()), 4)
    batches = torch.utils.data.DataLoader(reference_dataset, 2, num_workers=2)
    expected = [torch.cat(field).tolist() for field in zip(*batches, strict=True)]
    with start_script(tmp_path, body, start_method, definitions=definitions) as process:
        lines = process.communicate(timeout=TIMEOUT_SECONDS)[0].splitlines()
    assert lines == [str([[7, 8, 9, 1010], 1010, 10, [1.0] * 4]), str(expected)]


def test_spawn_reports_unpicklable_dataset():
    with pytest.raises((AttributeError, pickle.PicklingError), match="lambda"):
        iter(create_loader(lambda index: index, 1, multiprocessing_context="spawn"))


# Datasets of tensors


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize(
    "create_dataset", [ct.Tensor.detach, TensorDataset, lambda rows: Subset(TensorDataset(rows), [0, 1])]
)
def test_tensor_dataset_starts_no_process_and_yields_copies(create_dataset, batch_size, monkeypatch):
    monkeypatch.delattr(multiprocessing.process.BaseProcess, "start")
    rows = ct.ones(2, 3)
    batches = [batch[0].add_(1) for batch in DataLoader(create_dataset(rows), batch_size, num_workers=2)]
    assert batches[0].eq(2).all()
    assert rows.eq(1).all()


def test_tensor_dataset_runs_user_functions_in_workers():
    def negate_rows(worker_id):
        get_worker_info().dataset.tensors[0].neg_()

    dataset = TensorDataset(ct.arange(4))
    assert next(iter(DataLoader(dataset, 4, num_workers=1, worker_init_fn=negate_rows)))[0].tolist() == [0, -1, -2, -3]
    assert list(DataLoader(dataset, 2, num_workers=2, collate_fn=lambda batch: get_worker_info().id)) == [0, 1]


# Transfer of batches


@pytest.mark.parametrize("collate_fn", [None, ct.utils.data.default_collate.__call__], ids=["in_slot", "copied"])
def test_batches_of_random_sizes_stay_intact_while_retained(collate_fn):
    generator = np.random.default_rng(0)
    sizes = (2 ** generator.uniform(0, 18, (80, 2))).astype(int)

    def get_sample(index):
        first_size, second_size = sizes[index // 2].tolist()
        return ct.arange(first_size) + index, np.arange(second_size, dtype=">i2" if index // 2 % 2 else "f4") - index

    retained_batches = {}
    for index, batch in enumerate(create_loader(get_sample, 160, 2, collate_fn=collate_fn)):
        retained_batches[index] = batch
        for retained_index in generator.permutation(list(retained_batches))[generator.integers(1, 30) :].tolist():
            expected = zip(get_sample(2 * retained_index), get_sample(2 * retained_index + 1), strict=True)
            for field, rows in zip(retained_batches.pop(retained_index), expected, strict=True):
                assert np.array_equal(field.numpy(), np.array([np.asarray(row) for row in rows]))
    assert index == 79


@pytest.mark.parametrize(
    "create_alias", [lambda batch: batch[-3:], ct.Tensor.numpy, ct.Tensor.detach, np.from_dlpack, memoryview]
)
def test_views_and_exports_protect_their_batch(create_alias):
    aliases = [create_alias(batch) for batch in create_loader(create_large_sample, 20, num_workers=1)]
    assert [int(view[-1]) for view in aliases] == list(range(20))


def test_retained_batches_hold_bounded_descriptors_and_mappings():
    descriptor_count, mapping_count = count_descriptors(), count_shared_mappings()
    retained_batches = list(create_loader(lambda index: ct.full((2100 if index % 20 else LARGE_NUMEL,), index), 10_000))
    assert count_descriptors() <= descriptor_count
    assert count_shared_mappings() <= mapping_count + 8
    assert all(batch[0] == batch[-1] == index for index, batch in enumerate(retained_batches))
    del retained_batches
    assert count_shared_mappings() <= mapping_count


def test_batches_retained_from_many_epochs_hold_bounded_mappings():
    mapping_count, loader = count_shared_mappings(), create_loader(create_large_sample, 8)
    retained_batches = [batch for _ in range(10) for batch in loader]
    assert count_shared_mappings() <= mapping_count + 64
    assert [batch[-1].item() for batch in retained_batches] == list(range(8)) * 10


def test_ring_is_reused_across_abandoned_epochs():
    loader = create_loader(create_large_sample, 40, num_workers=1, persistent_workers=True)
    addresses = {batch.data_ptr() for _ in range(10) for batch in itertools.islice(loader, 10)}
    assert len(addresses) <= 8


def test_batch_inherited_by_a_fork_is_not_overwritten():
    iterator = iter(create_loader(create_large_sample, 20, num_workers=1, sampler=range(1, 21)))
    batches, release_event = [next(iterator)], multiprocessing.Event()
    forked_iterator = iter(
        create_loader(lambda index: release_event.wait(TIMEOUT_SECONDS) and batches[0].max().item(), 1, num_workers=1)
    )
    batches.clear()
    assert [batch[0].item() for batch in iterator] == list(range(2, 21))
    release_event.set()
    assert list(forked_iterator) == [1]


@pytest.mark.parametrize("size", [2, 300])
def test_nested_batch_keeps_types_strides_and_writability(size):
    def create_batch(samples):
        array = np.arange(size * size).reshape(size, size)
        image = ct.arange(size * size * 3).view(1, size, size, 3).permute(0, 3, 1, 2).bfloat16()
        return {
            "tensors": [image, image[..., ::2], ct.ones(0, 3), ct.nn.Parameter(ct.ones(size, size)), ct.tensor(1j)],
            "arrays": [array.T, array[::2], np.frombuffer(array.tobytes()), np.array(["a"] * size), np.array([None])],
            "expanded": ct.arange(size + 1)[1:].expand(2**40, size),
            "sparse": ct.tensor(array).to_sparse(),
            "shared": ct.ones(3).share_memory_(),
            "text": ["word" * size * 40, b"bytes"],
        }

    (actual,), expected = create_loader(int, 1, collate_fn=create_batch), create_batch(None)
    for tensor, expected_tensor in zip(actual["tensors"], expected["tensors"], strict=True):
        assert (type(tensor), tensor.dtype) == (type(expected_tensor), expected_tensor.dtype)
        assert tensor.equal(expected_tensor)
        assert tensor.requires_grad == expected_tensor.requires_grad
    for array, expected_array in zip(actual["arrays"], expected["arrays"], strict=True):
        assert (type(array), array.flags.writeable, array.tolist()) == (np.ndarray, True, expected_array.tolist())
    assert actual["tensors"][0].stride() == expected["tensors"][0].stride()
    assert actual["expanded"][-1].tolist() == list(range(1, size + 1))
    assert actual["sparse"].to_dense().equal(expected["sparse"].to_dense())
    assert (actual["shared"].tolist(), actual["text"]) == ([1, 1, 1], expected["text"])
    assert actual["tensors"][0].resize_(size * size * 4)[1] == 1


def test_large_samples_that_differ_are_collated_as_without_workers():
    sample = ct.ones(LARGE_NUMEL)
    samples = [sample, sample.double() / 3, sample, sample[:1], sample, None]
    iterator = iter(create_loader(samples.__getitem__, 6, 2))
    assert next(iterator).equal(ct.stack(samples[:2]))
    with pytest.raises(RuntimeError, match="sizes must match"):
        next(iterator)
    with pytest.raises(TypeError, match="NoneType"):
        next(iterator)


def test_large_tasks_and_responses_do_not_deadlock():
    tasks = [bytes([index]) * 1_000_000 for index in range(4)] + [b"x" * 15_000] * 100
    assert list(create_loader(bytes, 0, sampler=tasks, prefetch_factor=40)) == tasks


def test_workers_fork_after_the_thread_pool_has_started():
    def get_sample(index):
        ct.set_num_threads(2)
        return ct.ones(1_000_000).sum().item()

    expected = get_sample(0)
    assert list(zip(create_loader(get_sample, 3), create_loader(get_sample, 3), strict=True)) == [(expected,) * 2] * 3


# Errors


class RecordError(ValueError):
    def __init__(self, path, line):
        super().__init__(f"bad record at {path}:{line}")
        self.line = line


def create_local_error():
    return type("LocalError", (LookupError,), {})("bad record")


def create_error_with_lock():
    error = RecordError("bad record", 1)
    error.lock = threading.Lock()
    return error


@pytest.mark.parametrize(
    "create_error, expected_type, expected_attributes",
    [
        (lambda: KeyError("bad record"), KeyError, {}),
        (lambda: RecordError("file", 3), RecordError, {"line": 3}),
        (lambda: OSError(errno.ENOENT, "bad record", "file"), FileNotFoundError, {"filename": "file"}),
        (lambda: UnicodeDecodeError("ascii", b"ab", 1, 2, "bad record"), UnicodeDecodeError, {"start": 1}),
        (create_local_error, LookupError, {}),
        (create_error_with_lock, RecordError, {}),
    ],
)
def test_worker_error_keeps_its_type_and_traceback(create_error, expected_type, expected_attributes):
    def read_record(index):
        if index == 1:
            raise create_error()
        return index

    iterator = iter(create_loader(read_record, 4))
    assert next(iterator) == 0
    pattern = r"(?s)in DataLoader worker process 1.\n.*in read_record.*bad rec"
    with pytest.raises(expected_type, match=pattern) as error_info:
        next(iterator)
    assert error_info.type is expected_type
    assert {name: getattr(error_info.value, name) for name in expected_attributes} == expected_attributes
    assert list(iterator) == [2, 3]


@pytest.mark.parametrize(
    "get_sample, message",
    [(lambda index: threading.Lock(), "cannot pickle"), (lambda index: ct.ones(1, requires_grad=True) * 2, "non-leaf")],
)
def test_batch_that_cannot_be_sent_raises(get_sample, message):
    with pytest.raises((TypeError, RuntimeError), match=message):
        list(create_loader(get_sample, 1))


@pytest.mark.parametrize(
    "terminate_worker, message",
    [
        (lambda: os._exit(3), "exit code 3"),
        (lambda: sys.exit(0), "exit code 0"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "signal 9 .SIGKILL"),
        (lambda: os._exit(4) if os.fork() else (time.sleep(3), os._exit(0)), "exit code 4"),
    ],
    ids=["exit", "system_exit", "signal", "socket_inherited"],
)
def test_dead_worker_raises_with_its_exit_status(terminate_worker, message):
    should_terminate = [True]
    loader = create_loader(
        lambda index: terminate_worker() if index == 3 and should_terminate else index, 8, persistent_workers=True
    )
    with pytest.raises(RuntimeError, match=rf"worker 1 \(pid \d+\) exited unexpectedly.*{message}"):
        list(loader)
    should_terminate.clear()
    assert list(loader) == list(range(8))


def test_timeout_raises_and_keeps_the_batch_pending():
    release_event = multiprocessing.Event()
    iterator = iter(create_loader(lambda index: release_event.wait(TIMEOUT_SECONDS), 1, timeout=0.01))
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"timed out after 0\.01 seconds"):
            next(iterator)
    release_event.set()
    batches = []

    def try_next_batch():
        with contextlib.suppress(RuntimeError):
            batches.extend(iterator)
        return batches

    wait_until(try_next_batch)
    assert batches == [True]


def test_interrupted_communication_raises_instead_of_hanging(monkeypatch):
    def raise_interrupt(channel):
        raise KeyboardInterrupt

    loader = create_loader(int, 4, persistent_workers=True)
    iterator = iter(loader)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(worker_process.Channel, "receive", raise_interrupt)
        next(iterator)
    with pytest.raises(RuntimeError, match="interrupted"):
        next(iterator)
    assert list(loader) == [0, 1, 2, 3]


# Lifetime


def test_break_stops_blocked_workers(monkeypatch):
    monkeypatch.setattr(worker_process, "_EXIT_TIMEOUT", 0.05)
    for pid in create_loader(lambda index: time.sleep(10 * TIMEOUT_SECONDS) if index else os.getpid(), 8):
        assert is_running(pid)
        break
    assert not is_running(pid)


def test_idle_workers_exit_normally_while_other_workers_exist(monkeypatch):
    monkeypatch.setattr(worker_process, "_EXIT_TIMEOUT", TIMEOUT_SECONDS)
    first_iterator = iter(create_loader(int, 2))
    processes = multiprocessing.active_children()
    second_iterator = iter(create_loader(int, 2))
    assert list(first_iterator) == [0, 1]
    assert [process.exitcode for process in processes] == [0, 0]
    assert list(second_iterator) == [0, 1]


def test_workers_outlive_the_thread_that_started_them():
    iterators = []
    thread = threading.Thread(target=lambda: iterators.append(iter(create_loader(int, 20))))
    thread.start()
    thread.join()
    assert list(iterators.pop()) == list(range(20))


def test_persistent_workers_keep_their_state_until_the_loader_is_freed():
    class EpochCounter(IterableDataset):
        epoch = init_count = 0

        def __iter__(self):
            self.epoch += 1
            return iter([(self.epoch, self.init_count, os.getpid())] * 3)

    def count_init(worker_id):
        get_worker_info().dataset.init_count += 1

    loader = DataLoader(EpochCounter(), None, num_workers=1, worker_init_fn=count_init, persistent_workers=True)
    epochs = [list(loader), [next(iter(loader))], list(loader)]
    pid = epochs[0][0][2]
    assert epochs == [[[epoch, 1, pid]] * length for epoch, length in ((1, 3), (2, 1), (3, 3))]
    del loader
    assert not is_running(pid)


def test_persistent_workers_restart_when_an_option_is_assigned():
    loader = create_loader(lambda index: get_worker_info().id, 4, num_workers=1, persistent_workers=True)
    assert list(loader) == [0, 0, 0, 0]
    loader.num_workers = 2
    assert list(loader) == [0, 1, 0, 1]
    loader.collate_fn = str
    assert list(loader) == ["0", "1", "0", "1"]


def test_persistent_loader_is_picklable_and_collectable():
    dataset = FunctionDataset(int, 3)
    dataset.loader = DataLoader(dataset, None, num_workers=1, persistent_workers=True, multiprocessing_context="fork")
    assert list(dataset.loader) == list(pickle.loads(pickle.dumps(dataset.loader))) == [0, 1, 2]
    dataset_ref = weakref.ref(dataset)
    del dataset
    gc.collect()
    assert dataset_ref() is None


def test_forked_child_starts_its_own_persistent_workers():
    def run_child():
        with pytest.raises(RuntimeError, match="process that created it"):
            next(iterator)
        assert list(loader) == list(range(6))

    loader = create_loader(int, 6, persistent_workers=True)
    iterator = iter(loader)
    child_process = multiprocessing.get_context("fork").Process(target=run_child)
    child_process.start()
    child_process.join(TIMEOUT_SECONDS)
    assert (child_process.exitcode, list(iterator)) == (0, list(range(6)))


BLOCKED_DATASET = """
    class BlockedDataset(IterableDataset):
        def __iter__(self):
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            yield os.getpid(), ct.ones(100_000)
            sum(range(10**12))  # holds the GIL, and never runs a signal handler
"""
BLOCKED_LOOP = """
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
    iterator = iter(DataLoader(BlockedDataset(), None, num_workers=2, multiprocessing_context=sys.argv[1]))
    try:
        print(next(iterator)[0], next(iterator)[0])
        next(iterator)
    except KeyboardInterrupt:
        print("interrupted")
"""


@pytest.mark.parametrize("start_method", START_METHODS)
def test_killed_parent_leaves_no_worker_or_shared_memory(start_method, tmp_path):
    with start_script(tmp_path, BLOCKED_LOOP, start_method, definitions=BLOCKED_DATASET) as process:
        first_pid, second_pid = process.stdout.readline().split()
        assert "/dev/shm" not in Path(f"/proc/{first_pid}/maps").read_text()
        process.kill()
        wait_until(lambda: not is_running(first_pid) and not is_running(second_pid))


def test_ctrl_c_and_exit_do_not_wait_for_blocked_workers(tmp_path):
    with start_script(tmp_path, BLOCKED_LOOP, "fork", definitions=BLOCKED_DATASET) as process:
        pids = process.stdout.readline().split()
        os.killpg(process.pid, signal.SIGINT)
        assert (process.communicate(timeout=TIMEOUT_SECONDS)[0], process.returncode) == ("interrupted\n", 0)
    assert [is_running(pid) for pid in pids] == [False, False]
