"""`DataLoader.state_dict` and `load_state_dict`: a resumed run has the batches of an uninterrupted one."""

import itertools
import multiprocessing
import pickle
import random
import signal
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import ctensor as ct
from ctensor.utils import data
from ctensor.utils.data import DataLoader, IterableDataset, TensorDataset, sampler
from tests.data.resume_helpers import (
    PERSISTENT,
    SAMPLE_COUNT,
    WORKERS,
    AugmentedDataset,
    CountingDataset,
    EpochCountingStream,
    FrozenSampler,
    GlobalShuffleBatchSampler,
    GlobalShuffleSampler,
    IteratorSampler,
    IteratorStream,
    OwnGeneratorBatchSampler,
    ResettingSource,
    SkippingSource,
    StatelessStream,
    check_resume,
    create_generator,
    create_sampler,
    create_stream,
    create_tensors,
    round_trip,
    run_epochs,
    seed_all,
)
from tests.support.processes import make_environment

LENGTHS = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5]
ORDERS = {
    "sequential": lambda: {},
    "shuffle": lambda: {"shuffle": True},
    "unbatched": lambda: {"shuffle": True, "batch_size": None},
    "drop last": lambda: {"shuffle": True, "drop_last": True},
    "generator": lambda: {"shuffle": True, "generator": create_generator()},
    "global generator": lambda: {"sampler": data.RandomSampler(range(5), False, 13, ct.default_generator)},
    "permutations": lambda: {"sampler": data.RandomSampler(range(4), num_samples=14)},
    "replacement": lambda: {"sampler": data.RandomSampler(range(9), True, 13, ct.default_generator)},
    "subset": lambda: {"sampler": data.SubsetRandomSampler([9, 2, 4, 7, 1, 0, 3])},
    "weighted": lambda: {"sampler": data.WeightedRandomSampler([1, 2, 3, 4], 8, generator=create_generator())},
    "distributed": lambda: {"sampler": data.DistributedSampler(range(SAMPLE_COUNT), 2, 1)},
    "blocks": lambda: {"sampler": data.BlockShuffleSampler(range(SAMPLE_COUNT), 2, 4)},
    "lengths": lambda: {
        "batch_sampler": data.LengthGroupedBatchSampler(LENGTHS, max_elements=10, window_size=4),
        "batch_size": 1,
    },
    "list": lambda: {"sampler": [5, 3, 8, 1]},
    "frozen sampler": lambda: {"sampler": FrozenSampler()},
    "stateless sampler": lambda: {"sampler": GlobalShuffleSampler()},
    "stateless batch sampler": lambda: {"batch_sampler": GlobalShuffleBatchSampler(), "batch_size": 1},
    "sampler attributes": lambda: {"batch_sampler": OwnGeneratorBatchSampler(), "batch_size": 1},
    "resetting sampler": lambda: {"sampler": create_sampler(ResettingSource)},
    "skipping sampler": lambda: {"sampler": create_sampler(SkippingSource)},
    "stateful iterator": lambda: {"sampler": IteratorSampler()},
}
STREAMS = {
    "stateless": StatelessStream,
    "epoch counter": EpochCountingStream,
    "resetting": lambda: create_stream(ResettingSource),
    "skipping": lambda: create_stream(SkippingSource),
    "stateful iterator": IteratorStream,
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    "create_dataset, options",
    [(create_tensors, {}), (create_tensors, PERSISTENT), (AugmentedDataset, {}), (AugmentedDataset, {"device": "cpu"})],
    ids=["gather", "gather with queue", "samples", "samples fetched ahead"],
)
def test_resume_in_process_matches_uninterrupted_run(order, create_dataset, options, monkeypatch):
    monkeypatch.setattr(sampler, "CHUNK_SIZE", 4)

    def create_loader():
        loader_options = {"batch_size": 3} | ORDERS[order]() | options
        if loader_options["batch_size"] is None:
            loader_options["collate_fn"] = (
                None if options is PERSISTENT else lambda row: [ct.tensor([*map(float, row)])]
            )
        return DataLoader(create_dataset(), **loader_options)

    check_resume(create_loader)


@pytest.mark.parametrize("options", [{}, {"device": "cpu"}, PERSISTENT], ids=["local", "fetched ahead", "workers"])
@pytest.mark.parametrize("stream", STREAMS)
def test_resume_of_iterable_dataset_matches_uninterrupted_run(stream, options):
    check_resume(lambda: DataLoader(STREAMS[stream](), 3, **options), stride=3 if options is PERSISTENT else 1)


def test_resume_of_iterable_dataset_in_new_workers_matches_uninterrupted_run():
    check_resume(lambda: DataLoader(StatelessStream(), 3, **WORKERS), stride=5)


@pytest.mark.parametrize(
    "create_dataset, order, options",
    [
        (AugmentedDataset, "shuffle", WORKERS | {"prefetch_factor": 1}),
        (AugmentedDataset, "generator", PERSISTENT | {"worker_init_fn": np.random.seed}),
        (AugmentedDataset, "stateless sampler", PERSISTENT | {"prefetch_factor": 1, "device": "cpu"}),
        (CountingDataset, "skipping sampler", PERSISTENT),
        (lambda: data.Subset(CountingDataset(), range(SAMPLE_COUNT)), "shuffle", {}),
    ],
)
def test_resume_restores_dataset_and_worker_state(create_dataset, order, options):
    check_resume(lambda: DataLoader(create_dataset(), 3, **ORDERS[order](), **options), stride=3)


def permute_samples(samples):
    return np.random.permutation(samples)


def test_resume_works_in_spawned_workers():
    options = {"num_workers": 1, "collate_fn": permute_samples}
    loader = DataLoader(range(24), 4, True, multiprocessing_context="fork", **options)
    iterator = iter(loader)
    next(iterator)
    state, expected = loader.state_dict(), str(list(iterator))
    loader = DataLoader(range(24), 4, True, multiprocessing_context="spawn", **options)
    loader.load_state_dict(state)
    assert str(list(loader)) == expected


def test_resume_accounts_for_abandoned_tasks_of_persistent_workers():
    loader = DataLoader(AugmentedDataset(), 2, True, **PERSISTENT)
    next(iter(loader))
    iterator = iter(loader)
    state, expected = loader.state_dict(), str(list(iterator))
    loader.load_state_dict(state)
    assert str(list(loader)) == expected


def test_resume_out_of_order_yields_each_remaining_batch_once():
    loader = DataLoader(list(range(40)), 2, True, in_order=False, **WORKERS)
    consumed = list(itertools.islice(loader, 7))
    loader.load_state_dict(loader.state_dict())
    assert sorted(ct.cat(consumed + list(loader)).tolist()) == list(range(40))


def test_resume_does_not_read_skipped_samples():
    read_indices = []
    loader = DataLoader(range(20), 4, True, collate_fn=read_indices.extend)
    list(itertools.islice(loader, 3))
    state, skipped_indices = loader.state_dict(), set(read_indices)
    read_indices.clear()
    loader.load_state_dict(state)
    list(loader)
    assert sorted(read_indices) == sorted(set(range(20)) - skipped_indices)


def test_resume_seeks_within_huge_block_shuffled_epoch():
    dataset = TensorDataset(ct.zeros(1).expand(10**15))
    loader = DataLoader(range(10**15), 4, sampler=data.BlockShuffleSampler(dataset, 10, 100))
    next(iter(loader))
    state = loader.state_dict()
    state["sampler"] |= {"task_count": 25 * 10**12, "chunk_index": 10**12, "chunk_start": 10**14}
    loader.load_state_dict(state)
    expected = next(loader.sampler.iterate_chunks(loader.sampler.create_generator(), 10**12))[:4]
    assert next(iter(loader)).tolist() == expected.tolist()


def test_state_follows_every_use_of_global_generators():
    """The draws include normal values, which each generator computes in pairs and caches."""
    draws = [lambda: ct.randn(()).item(), lambda: random.gauss(0, 1), np.random.randn, random.random, np.random.rand]
    loader, rng = DataLoader([0]), random.Random(0)
    for _ in range(100):
        rng.choice(draws)()
        state, draw = loader.state_dict(), rng.choice(draws)
        expected = draw()
        loader.load_state_dict(state)
        assert draw() == expected
        assert loader.state_dict() == loader.state_dict()
        loader.load_state_dict(state)
        loader.load_state_dict(loader.state_dict())
        assert draw() == expected


class StatelessRandom(random.Random):
    def getstate(self):
        raise NotImplementedError


class InaccessibleSample:
    __dict__ = property(lambda self: pytest.fail("a sample was searched for generators"))


def create_linked_list():
    head = None
    for _ in range(sys.getrecursionlimit()):
        node = StatelessStream()
        node.next, head = head, node
    return head


ATTRIBUTE_VALUES = {
    "dead proxy": lambda: weakref.proxy(StatelessStream()),
    "computed module": type("Proxy", (), {"__module__": property(repr)}),
    "system random": random.SystemRandom,
    "stateless random": StatelessRandom,
    "linked list": create_linked_list,
    "samples": lambda: [InaccessibleSample()] * 100,
}


@pytest.mark.parametrize("name", ["other", "datasets", "transform"])
@pytest.mark.parametrize("kind", ATTRIBUTE_VALUES)
def test_loader_ignores_unrelated_dataset_attribute(kind, name):
    dataset = StatelessStream()
    setattr(dataset, name, ATTRIBUTE_VALUES[kind]())
    loader = DataLoader(dataset, None)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    assert len(list(loader)) == SAMPLE_COUNT - 1


def test_state_holds_no_permutation():
    loader = DataLoader(TensorDataset(ct.arange(300_000)), 8, True, num_workers=2)
    next(iter(loader))
    assert len(pickle.dumps(round_trip(loader.state_dict()))) < 20_000


def test_state_is_kept_until_the_next_epoch_and_cleared_by_empty_dict():
    loader = DataLoader(create_tensors(), 4)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    loader.load_state_dict(loader.state_dict())
    assert [len(list(copy)) for copy in [pickle.loads(pickle.dumps(loader))] * 2] == [2, 3]
    loader.load_state_dict({})
    assert len(list(loader)) == 3


def test_load_leaves_unused_global_generators_unchanged():
    loader = DataLoader(create_tensors(), 4, True, generator=create_generator())
    next(iter(loader))
    state = loader.state_dict()
    seed_all(3)
    expected = ct.get_rng_state().tolist(), random.getstate()
    loader.load_state_dict(state)
    list(loader)
    assert (ct.get_rng_state().tolist(), random.getstate()) == expected


def test_state_after_break_keeps_no_worker_or_generator_alive():
    closed = []

    class Stream(IterableDataset):
        def __iter__(self):
            try:
                yield from range(10)
            finally:
                closed.append(True)

    children = set(multiprocessing.active_children())
    for options in ({}, WORKERS | {"device": "cpu"}):
        loader = DataLoader(Stream(), 2, **options)
        next(iter(loader))
        assert closed and set(multiprocessing.active_children()) <= children
        assert loader.state_dict()["is_mid_epoch"]


def test_state_after_worker_death_repeats_lost_tasks():
    class CrashingDataset(CountingDataset):
        fatal_index = 6

        def __getitem__(self, index):
            return signal.raise_signal(signal.SIGKILL) if index == self.fatal_index else index

    loader, batches = DataLoader(CrashingDataset(), 2, **WORKERS), []
    iterator = iter(loader)
    with pytest.raises(RuntimeError, match="exited unexpectedly"):
        batches.extend(iterator)
    assert list(iterator) == []
    loader.dataset.fatal_index = None
    loader.load_state_dict(loader.state_dict())
    assert ct.cat(batches + list(loader)).tolist() == list(range(SAMPLE_COUNT))


def test_replay_skips_errors_that_the_saved_run_raised():
    class Stream(IterableDataset):
        def __iter__(self):
            return map((12).__floordiv__, [1, 0, 2, 3, 4])

    loader = DataLoader(Stream(), None)
    iterator = iter(loader)
    assert next(iterator) == 12
    with pytest.raises(ZeroDivisionError):
        next(iterator)
    loader.load_state_dict(loader.state_dict())
    assert list(loader) == [6, 4, 3]


@pytest.mark.parametrize("options", [WORKERS, {"device": "cpu"}])
def test_error_in_dataset_state_is_raised_only_by_state_dict(options):
    class BrokenDataset(CountingDataset):
        def state_dict(self):
            raise RuntimeError("no state available")

    loader = DataLoader(BrokenDataset(), 2, **options)
    iterator = iter(loader)
    next(iterator)
    with pytest.raises(RuntimeError, match="no state available"):
        assert loader.state_dict() == loader.state_dict()
    assert len(list(iterator)) == 5


@pytest.mark.parametrize(
    "options, message",
    [
        ({"batch_size": 3}, "batch_size=3, but got batch_size=2"),
        ({"dataset": list(range(9))}, r"len\(dataset\)=9, but got len\(dataset\)=8"),
        ({"drop_last": True}, "drop_last=True"),
        ({"sampler": None}, "sampler='SequentialSampler', but got sampler='DistributedSampler'"),
        ({"sampler": data.DistributedSampler(range(8), 2, 1)}, "sampler.rank=1, but got sampler.rank=0"),
        ({"num_workers": 1}, "num_workers=1, but got num_workers=0"),
        ({"generator": ct.Generator()}, "has_generator=True"),
        ({"dataset": StatelessStream(), "sampler": None}, "sampler=None"),
    ],
)
def test_load_rejects_state_of_different_loader(options, message):
    defaults = {"dataset": list(range(8)), "batch_size": 2, "sampler": data.DistributedSampler(range(8), 2, 0)}
    loader = DataLoader(**defaults)
    next(iter(loader))
    with pytest.raises(ValueError, match=message):
        DataLoader(**defaults | options).load_state_dict(loader.state_dict())


@pytest.mark.parametrize(
    "state, error, message",
    [([1], TypeError, "mapping"), ({"_num_yielded": 1}, ValueError, "lacks"), ({"version": 9}, ValueError, "version")],
)
def test_load_rejects_foreign_state(state, error, message):
    with pytest.raises(error, match=message):
        DataLoader([1]).load_state_dict(state)


def test_resume_reports_sampler_that_cannot_be_replayed():
    class Sampler:
        def __iter__(self):
            return iter(indices)

    indices = [0, 1, 2, 3]
    loader = DataLoader(range(4), sampler=Sampler())
    list(itertools.islice(loader, 3))
    loader.load_state_dict(loader.state_dict())
    for indices in ([1, 0, 2, 3], [0, 1, 3, 2], [0, 1]):
        with pytest.raises(RuntimeError, match="different order" if len(indices) == 4 else "must yield the 3 items"):
            iter(loader)


def test_loader_pickled_by_earlier_version_resumes():
    with (Path(__file__).parents[1] / "io/fixtures/0.1.1-loaders.pickle").open("rb") as file:
        loaders = pickle.load(file)
    for loader in loaders.values() if isinstance(loaders, dict) else loaders:
        iterator = iter(loader)
        next(iterator)
        state, expected = loader.state_dict(), str(list(iterator))
        loader.load_state_dict(state)
        assert str(list(loader)) == expected


TRAINING_SCRIPT = """
import os, random, signal, sys
import ctensor as ct

class Samples:
    def __getitem__(self, index):
        return ct.full((4,), index / 50) + ct.randn(4) * random.random(), ct.tensor([index % 3.0])

    def __len__(self):
        return 50

path, num_workers, kill_step = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
ct.manual_seed(0)
random.seed(0)
model = ct.nn.Sequential(ct.nn.Linear(4, 8), ct.nn.Dropout(0.3), ct.nn.Linear(8, 1))
optimizer = ct.optim.Adam(model.parameters())
context = "fork" if num_workers else None
loader = ct.utils.data.DataLoader(Samples(), 4, True, num_workers=num_workers, multiprocessing_context=context)
components, epoch, step = [model, optimizer, loader], 0, 0
if os.path.exists(path):
    states, epoch, step = ct.load(path)
    for component, state in zip(components, states):
        component.load_state_dict(state)
for epoch in range(epoch, 3):
    for inputs, targets in loader:
        optimizer.zero_grad()
        ct.nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
        step += 1
        if step % 6 == 0:
            ct.save(([component.state_dict() for component in components], epoch, step), path)
        if step == kill_step:
            signal.raise_signal(signal.SIGKILL)
print(step, [parameter.tolist() for parameter in model.parameters()])
"""


@pytest.mark.parametrize("num_workers", [0, 2])
def test_killed_training_resumes_to_same_weights(num_workers, tmp_path):
    def run_training(name, kill_step):
        command = [sys.executable, "-c", TRAINING_SCRIPT, tmp_path / name, str(num_workers), str(kill_step)]
        return subprocess.run(command, capture_output=True, text=True, env=make_environment(), timeout=120)

    expected = run_training("uninterrupted.pt", 0)
    assert expected.stdout.startswith("39 "), expected.stderr
    assert run_training("killed.pt", 20).returncode == -signal.SIGKILL
    assert ct.load(tmp_path / "killed.pt")[1:] == (1, 18)
    assert run_training("killed.pt", 0).stdout == expected.stdout


class StatefulPassCounter(IterableDataset):
    pass_count = 0

    def __iter__(self):
        self.pass_count += 1
        return iter(range(self.pass_count, self.pass_count + 3))

    def state_dict(self):
        return {"pass_count": self.pass_count}

    def load_state_dict(self, state):
        self.pass_count = state["pass_count"]


@pytest.mark.parametrize("options", [{}, PERSISTENT])
@pytest.mark.parametrize("is_mid_epoch", [False, True])
def test_resume_rejects_chain_of_stateful_datasets(options, is_mid_epoch):
    loader, resumed = (DataLoader(data.ChainDataset([StatefulPassCounter()]), **options) for _ in range(2))
    list(loader)
    if is_mid_epoch:
        batches = iter(loader)
        next(batches)
    state = loader.state_dict()
    with pytest.raises(RuntimeError, match=r"does not save the states of .*datasets\[0\]"):
        resumed.load_state_dict(state)
        list(resumed)


class LazyGeneratorDataset:
    def __init__(self, create_generator):
        self.create_generator, self.rng = create_generator, None

    def __len__(self):
        return 5

    def __getitem__(self, index):
        if self.rng is None:
            self.rng = self.create_generator(7)
        return [ct.rand(1, generator=self.rng) if isinstance(self.rng, ct.Generator) else self.rng.random()]


class LazyGeneratorStream(LazyGeneratorDataset, IterableDataset):
    def __iter__(self):
        return (self[index] for index in range(len(self)))


@pytest.mark.parametrize("dataset_class", [LazyGeneratorDataset, LazyGeneratorStream])
@pytest.mark.parametrize(
    ("create_generator", "options"),
    [
        (np.random.default_rng, {}),
        (np.random.default_rng, WORKERS),
        (np.random.default_rng, PERSISTENT),
        (np.random.RandomState, {}),
        (random.Random, {}),
        (lambda seed: ct.Generator().manual_seed(seed), {}),
    ],
)
def test_resume_restores_lazily_created_generator(dataset_class, create_generator, options):
    checkpoints = []
    expected = run_epochs(DataLoader(dataset_class(create_generator), 3, **options), checkpoints=checkpoints)
    for state, epoch, batch_count in checkpoints:
        resumed = DataLoader(dataset_class(create_generator), 3, **options)
        resumed.load_state_dict(round_trip(state))
        assert run_epochs(resumed, epoch) == expected[batch_count:]


class UnseededStream(IterableDataset):
    def __init__(self, convert):
        self.convert = convert

    def __iter__(self):
        return map(self.convert, np.random.default_rng().random((6, 2)))


@pytest.mark.parametrize("options", [{}, WORKERS], ids=["no workers", "workers"])
@pytest.mark.parametrize("convert", [ct.tensor, str, lambda row: {"x": [row]}, lambda row: int(row[0] * 2**50)])
def test_resume_rejects_stream_that_is_not_reproducible(convert, options):
    loader, resumed = (DataLoader(UnseededStream(convert), 2, **options) for _ in range(2))
    batches = iter(loader)
    next(batches), next(batches)
    resumed.load_state_dict(round_trip(loader.state_dict()))
    with pytest.raises(RuntimeError, match="UnseededStream yields a different order"):
        list(resumed)
