"""Resuming a DataLoader whose dataset has its own generators, and the check of a replayed stream."""

import collections
import functools
import itertools
import os
import random

import numpy as np
import pytest

import ctensor as ct
from ctensor.utils.data import ConcatDataset, DataLoader, IterableDataset
from ctensor.utils.data.checksum import compute_checksum
from tests.data.resume_helpers import PERSISTENT, WORKERS, round_trip, run_epochs, seed_all

MODULE_GENERATOR = np.random.default_rng()


class RandomDataset:
    """Draws each sample from the generator that a subclass's `get_generator` returns."""

    def __len__(self):
        return 5

    def __getitem__(self, index):
        return [self.get_generator().random()]


class MissingAttribute(RandomDataset):
    def get_generator(self):
        if not hasattr(self, "rng"):
            self.rng = np.random.default_rng(7)
        return self.rng


class CachedProperty(RandomDataset):
    rng = functools.cached_property(lambda self: random.Random(7))

    def get_generator(self):
        return self.rng


class ClassLevelNone(RandomDataset):
    rng = None

    def get_generator(self):
        self.rng = self.rng or np.random.RandomState(7)
        return self.rng


class SeedAttribute(RandomDataset):
    def __init__(self):
        self.rng = 7

    def get_generator(self):
        self.rng = np.random.default_rng(self.rng)
        return self.rng


class DictOfGenerators(RandomDataset):
    def __init__(self):
        self.generators = {}

    def get_generator(self):
        return self.generators.setdefault("train", random.Random(7))


class CallableAttribute(RandomDataset):
    class Source(MissingAttribute):
        __call__ = MissingAttribute.get_generator

    def __init__(self):
        self.get_generator = self.Source()


class ClassAttribute(RandomDataset):
    rng = random.Random()

    def __init__(self):
        self.rng.seed(7)

    def get_generator(self):
        return self.rng


class ModuleGlobal(RandomDataset):
    def __init__(self):
        MODULE_GENERATOR.bit_generator.state = np.random.PCG64(7).state

    def get_generator(self):
        return MODULE_GENERATOR


class ProcessCheck(RandomDataset):
    pid = None

    def get_generator(self):
        if self.pid != os.getpid():
            self.pid, self.rng = os.getpid(), random.Random(7)
        return self.rng


class FlagAndResource(RandomDataset):
    is_open = False

    def get_generator(self):
        if not self.is_open:
            self.is_open, self.file, self.rng = True, object(), np.random.default_rng(7)
        assert self.file is not None
        return self.rng


class SeededOnce(RandomDataset):
    def __init__(self):
        self.rng, self.is_seeded, self.call_count = random.Random(0), False, 0

    def get_generator(self):
        self.call_count += 1
        if not self.is_seeded:
            self.rng.seed(7)
            self.is_seeded = True
        return self.rng


class GlobalSeededOnce(RandomDataset):
    def get_generator(self):
        if not hasattr(self, "is_seeded"):
            self.is_seeded = True
            np.random.seed(7)
        return np.random


class SeededEveryPass(RandomDataset):
    """Seeds again whenever its key changes, which the last sample of a pass causes."""

    def __init__(self):
        self.epoch, self.key = 0, None

    def __getitem__(self, index):
        if self.key != (os.getpid(), self.epoch):
            self.key, self.rng = (os.getpid(), self.epoch), random.Random(self.epoch)
        self.epoch += index == 4
        return [self.rng.random()]


class SeededInIter(SeededOnce, IterableDataset):
    def __iter__(self):
        return ([generator.random()] for generator in [self.get_generator()] * 5)


class FlagSampler(FlagAndResource):
    def __iter__(self):
        return iter(self.get_generator().permutation(5).tolist())


def make_stream_class(dataset_class):
    return type("Stream", (dataset_class, IterableDataset), {"__iter__": lambda self: (self[i] for i in range(5))})


def check_new_loaders_resume(create_loader):
    checkpoints = []
    expected = run_epochs(create_loader(), checkpoints=checkpoints)
    for state, epoch, batch_count in checkpoints:
        loader = create_loader()
        loader.load_state_dict(round_trip(state))
        assert run_epochs(loader, epoch) == expected[batch_count:]


DATASET_CLASSES = [
    MissingAttribute, CachedProperty, ClassLevelNone, SeedAttribute, DictOfGenerators, CallableAttribute,
    ClassAttribute, ModuleGlobal,
]  # fmt: skip


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("dataset_class", DATASET_CLASSES)
def test_resume_restores_generator_wherever_it_is_stored(dataset_class, is_stream):
    dataset_class = make_stream_class(dataset_class) if is_stream else dataset_class
    check_new_loaders_resume(lambda: DataLoader(dataset_class(), 2))


@pytest.mark.parametrize("dataset_class", [MissingAttribute, make_stream_class(SeedAttribute)])
def test_resume_restores_generator_that_worker_created(dataset_class):
    check_new_loaders_resume(lambda: DataLoader(dataset_class(), 3, **PERSISTENT | {"num_workers": 1}))


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize(
    "dataset_class", [ProcessCheck, FlagAndResource, SeededOnce, GlobalSeededOnce, SeededEveryPass]
)
def test_resume_restores_generator_that_flag_guards(dataset_class, is_stream):
    dataset_class = make_stream_class(dataset_class) if is_stream else dataset_class
    check_new_loaders_resume(lambda: DataLoader(dataset_class(), 2))


@pytest.mark.parametrize("options", [WORKERS, PERSISTENT], ids=["workers", "persistent workers"])
@pytest.mark.parametrize("dataset_class", [ProcessCheck, make_stream_class(SeededOnce)])
def test_resume_restores_generator_that_flag_guards_in_worker(dataset_class, options):
    check_new_loaders_resume(lambda: DataLoader(dataset_class(), 3, **options | {"num_workers": 1}))


@pytest.mark.parametrize(
    "create_loader",
    [
        lambda: DataLoader(SeededInIter(), 2),
        lambda: DataLoader(ConcatDataset([FlagAndResource(), SeededOnce(), ProcessCheck()]), 2),
        lambda: DataLoader([[index] for index in range(5)], 2, sampler=FlagSampler()),
    ],
    ids=["in __iter__", "in a later part", "in the sampler"],
)
def test_resume_restores_generator_that_flag_guards_elsewhere(create_loader):
    check_new_loaders_resume(create_loader)


def test_resume_rejects_flag_in_later_part_of_stream():
    loader, resumed = (DataLoader(ListStream([[0.0]]) + make_stream_class(FlagAndResource)()) for _ in range(2))
    list(loader)
    resumed.load_state_dict(loader.state_dict())
    with pytest.raises(RuntimeError, match=r"datasets\[1\] replaces its generator when it sets is_open"):
        list(resumed)


def test_resume_continues_generator_that_set_epoch_seeds_again():
    dataset = SeedAttribute()
    loader = DataLoader(dataset)
    batches = iter(loader)
    next(batches)
    state, expected = loader.state_dict(), str(list(batches))
    loader.load_state_dict(state)
    dataset.rng = np.random.default_rng(7)
    assert str(list(loader)) == expected


def test_load_rejects_lazily_created_list_of_generators():
    class LazyList(RandomDataset):
        def get_generator(self):
            return vars(self).setdefault("generators", [random.Random(7)])[0]

    loader = DataLoader(LazyList())
    next(iter(loader))
    with pytest.raises(RuntimeError, match=r"dataset\.generators is created on first use"):
        DataLoader(LazyList()).load_state_dict(loader.state_dict())


class ListStream(IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(self.samples)


@pytest.mark.parametrize("options", [{}, WORKERS | {"num_workers": 1}], ids=["no workers", "worker"])
@pytest.mark.parametrize("changed_index", [2, 45, 99])
def test_resume_rejects_stream_that_differs_in_one_later_sample(changed_index, options):
    samples = list(range(120))
    loader = DataLoader(ListStream(samples), 2, **options)
    for _ in itertools.islice(loader, 50):
        ct.rand(1)
    loader.load_state_dict(round_trip(loader.state_dict()))
    samples[changed_index] = -1
    with pytest.raises(RuntimeError, match="ListStream yields a different order"):
        list(loader)


class ShuffleBufferStream(IterableDataset):
    def __iter__(self):
        buffer = list(range(20))
        for sample in range(20, 200):
            yield buffer.pop(random.randrange(20))
            buffer.append(sample)


class NoiseStream(IterableDataset):
    def __iter__(self):
        return (random.random() for _ in range(200))


def interrupt_loop_that_draws(loader):
    """Load the state after 37 batches, and return the remaining batches."""
    seed_all(0)
    batches = iter(loader)
    for _ in itertools.islice(batches, 37):
        random.random()
    state, remaining = loader.state_dict(), str(list(batches))
    loader.load_state_dict(state)
    return remaining


def test_resume_rejects_shuffle_buffer_that_shares_generator_with_loop():
    loader = DataLoader(ShuffleBufferStream(), 4)
    interrupt_loop_that_draws(loader)
    with pytest.raises(RuntimeError, match="ShuffleBufferStream yields a different order"):
        iter(loader)


def test_resume_accepts_independent_samples_that_share_generator_with_loop():
    loader = DataLoader(NoiseStream(), 4)
    expected = interrupt_loop_that_draws(loader)
    assert str(list(loader)) == expected


@pytest.mark.parametrize(
    "convert",
    [
        ct.tensor, np.array, str, bytes, tuple, lambda values: ct.tensor(values).bfloat16().flip(0),
        lambda values: collections.UserDict(x=[[np.float32(value) for value in values]]),
    ],
)  # fmt: skip
def test_checksum_depends_on_values_and_order(convert):
    checksums = [compute_checksum(convert(values)) for values in ([1, 2, 3], [1, 2, 3], [1, 3, 2], [1, 2, 4], [])]
    assert checksums[0] == checksums[1]
    assert len(set(checksums)) == 4


def test_checksum_ignores_layout_and_nan_identity():
    matrix = ct.arange(2000.0).view(40, 50)
    assert compute_checksum(matrix.T) == compute_checksum(matrix.T.contiguous()) != compute_checksum(matrix)
    assert compute_checksum([float("nan"), object()]) == compute_checksum([float("nan"), object()])
