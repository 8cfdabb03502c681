"""The datasets, samplers and checks that the tests of resuming a DataLoader share."""

import dataclasses
import io
import itertools
import random

import numpy as np

import ctensor as ct
from ctensor.utils.data import IterableDataset, TensorDataset, get_worker_info

SAMPLE_COUNT, EPOCH_COUNT = 11, 2
WORKERS = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
PERSISTENT = WORKERS | {"persistent_workers": True}


def seed_all(seed):
    ct.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def round_trip(state):
    buffer = io.BytesIO()
    ct.save(state, buffer)
    assert buffer.tell() < 100_000
    buffer.seek(0)
    return ct.load(buffer, weights_only=True)


def run_epochs(loader, first_epoch=0, checkpoints=None, draws_between_batches=True):
    """Return the batches with their epochs. Append `(state, epoch, batch count)` at every possible point."""
    batches = []

    def save_checkpoint(epoch):
        if checkpoints is not None:
            checkpoints.append((loader.state_dict(), epoch, len(batches)))

    save_checkpoint(first_epoch)
    for epoch in range(first_epoch, EPOCH_COUNT):
        for source in (loader.sampler, loader.batch_sampler):
            getattr(source, "set_epoch", int)(epoch)
        iterator = iter(loader)
        save_checkpoint(epoch)
        for batch in iterator:
            batches.append((epoch, ct.cat([item.flatten().double() for item in batch]).tolist()))
            if draws_between_batches:
                ct.rand(3, generator=loader.generator), ct.rand(1), random.random(), np.random.randn()
            save_checkpoint(epoch)
        save_checkpoint(epoch + 1)
    return batches


def check_resume(create_loader, stride=1, **options):
    seed_all(0)
    expected, checkpoints = run_epochs(create_loader(), **options), []
    assert {epoch for epoch, _ in expected} == set(range(EPOCH_COUNT))
    seed_all(0)
    assert run_epochs(create_loader(), checkpoints=checkpoints, **options) == expected
    for index, (state, epoch, batch_count) in enumerate(checkpoints):
        if stride > 1 and (index % stride != 2 if state["is_mid_epoch"] else epoch != 1):
            continue
        seed_all(1)
        loader = create_loader()
        loader.load_state_dict(round_trip(state) if index % 4 == 2 else state)
        later_checkpoints = [] if index == 2 else None
        assert run_epochs(loader, epoch, later_checkpoints, **options) == expected[batch_count:], index
        if index == 2:  # a second interruption
            for later_state, later_epoch, later_count in later_checkpoints[1:2]:
                loader.load_state_dict(later_state)
                assert run_epochs(loader, later_epoch, **options) == expected[batch_count + later_count :]


def create_tensors():
    return TensorDataset(ct.arange(SAMPLE_COUNT))


def create_generator():
    return ct.Generator().manual_seed(random.getrandbits(30))


class AugmentedDataset:
    def __init__(self):
        self.rng = np.random.default_rng(random.getrandbits(30))

    def __getitem__(self, index):
        return int(index), ct.rand(()), random.gauss(0, 1), np.random.randn(), self.rng.random()

    def __len__(self):
        return SAMPLE_COUNT


class CountingDataset:
    """A map-style dataset whose samples depend on the number of earlier reads."""

    read_count = 0

    def __getitem__(self, index):
        self.read_count += 1
        return index, self.read_count

    def __len__(self):
        return SAMPLE_COUNT

    def state_dict(self):
        return {"read_count": np.int64(self.read_count)}

    def load_state_dict(self, state):
        self.read_count = int(state["read_count"])


class GlobalShuffleSampler:
    def __iter__(self):
        indices = list(np.random.permutation(SAMPLE_COUNT))
        random.shuffle(indices)
        return iter([indices[index] for index in ct.randperm(SAMPLE_COUNT).tolist()])


@dataclasses.dataclass(frozen=True)
class FrozenSampler:
    epoch: int = 3

    def __iter__(self):
        return iter(range(self.epoch, SAMPLE_COUNT))


class OwnGeneratorBatchSampler:
    def __init__(self):
        self.rng, self.epoch = random.Random(random.random()), 0

    def __iter__(self):
        self.epoch += 1
        for _ in range(4):
            yield np.array(self.rng.sample(range(SAMPLE_COUNT), self.epoch))


class GlobalShuffleBatchSampler:
    def __iter__(self):
        yield from ct.randperm(SAMPLE_COUNT).split(4)


def get_worker_indices():
    worker_info = get_worker_info()
    return range(SAMPLE_COUNT) if worker_info is None else range(4) if worker_info.id else range(4, SAMPLE_COUNT)


class ResettingSource:
    """Saves its position, which it resets at the end of an epoch."""

    def __init__(self):
        self.rng, self.order, self.position = random.Random(5), None, 0

    def iterate_indices(self):
        self.order = self.order or self.rng.sample(get_worker_indices(), len(get_worker_indices()))
        while self.position < len(self.order):
            self.position += 1
            yield self.order[self.position - 1]
        self.order, self.position = None, 0

    def state_dict(self):
        return {"rng": self.rng.getstate(), "order": self.order, "position": self.position}

    def load_state_dict(self, state):
        self.rng.setstate(state["rng"])
        self.order, self.position = state["order"], state["position"]


class SkippingSource:
    """Saves its position, which stays at the end until the next epoch starts."""

    position = start = 0

    def iterate_indices(self):
        self.position, self.start = self.start, 0
        for index in get_worker_indices()[self.position :]:
            self.position += 1
            yield index

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = self.start = state["position"]


class StatefulIterator:
    def __init__(self, convert):
        self.convert, self.position = convert, 0

    def __next__(self):
        if self.position == len(get_worker_indices()):
            raise StopIteration
        self.position += 1
        return self.convert(get_worker_indices()[self.position - 1])

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


def augment_sample(index):
    return index, random.random()


def create_sampler(base):
    return type("Sampler", (base,), {"__iter__": base.iterate_indices})()


def create_stream(base):
    return type(
        "Stream", (base, IterableDataset), {"__iter__": lambda self: map(augment_sample, self.iterate_indices())}
    )()


class IteratorSampler:
    def __iter__(self):
        return StatefulIterator(int)


class IteratorStream(IterableDataset):
    def __iter__(self):
        return StatefulIterator(augment_sample)


class StatelessStream(IterableDataset):
    def __iter__(self):
        indices = get_worker_indices()
        return map(augment_sample, random.sample(indices, len(indices)))


class EpochCountingStream(IterableDataset):
    epoch = 0  # an instance has no such attribute before its first epoch

    def __iter__(self):
        self.epoch += 1
        return zip(get_worker_indices(), itertools.repeat(self.epoch))
