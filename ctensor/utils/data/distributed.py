"""Partitioning of an epoch among processes."""

from collections.abc import Iterator, Sized

import ctensor
from ctensor._core import Tensor
from ctensor._ops.creation.ranges import arange
from ctensor._ops.random.primitives import randperm
from ctensor._runtime.generator import Generator
from ctensor._runtime.job import read_launcher_variables
from ctensor.utils.data.sampler import ChunkSampler, count_batches


def resolve_replica(owner: str, num_replicas: int | None, rank: int | None) -> tuple[int, int]:
    """Return `num_replicas` and `rank`, with the value of the process group or the launcher for None."""
    if num_replicas is None or rank is None:
        variables = read_launcher_variables()
        if ctensor.distributed.is_initialized():
            variables = {"WORLD_SIZE": ctensor.distributed.get_world_size(), "RANK": ctensor.distributed.get_rank()}
        for name, value, variable in (("num_replicas", num_replicas, "WORLD_SIZE"), ("rank", rank, "RANK")):
            if value is None and variable not in variables:
                raise RuntimeError(f"{owner}: {name} must be given without a process group or the variable {variable}")
        num_replicas = variables["WORLD_SIZE"] if num_replicas is None else num_replicas
        rank = variables["RANK"] if rank is None else rank
    if not 0 <= rank < num_replicas:
        raise ValueError(f"{owner}: rank must be in [0, {num_replicas}), but got {rank}")
    return num_replicas, rank


class DistributedSampler(ChunkSampler[int]):
    """Yield one process's partition of the indices. Call `set_epoch` before each epoch to reshuffle.

    `num_replicas` and `rank` default to those of the process group, or else of the launcher. `seed` must
    be the same in every process. Without `drop_last`, some samples repeat so that the partitions have equal sizes.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas, self.rank = resolve_replica("DistributedSampler", num_replicas, rank)
        self.dataset, self.shuffle, self.seed, self.drop_last, self.epoch = dataset, shuffle, seed, drop_last, 0
        self.num_samples = count_batches(len(dataset), self.num_replicas, drop_last)
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch, which is added to `seed` for the shuffle."""
        self.epoch = epoch

    def create_generator(self) -> Generator:
        return Generator().manual_seed(self.seed + self.epoch)

    def iterate_chunks(self, generator: Generator | None, first_index: int) -> Iterator[Tensor]:
        sample_count = len(self.dataset)
        rank_indices = (arange(self.num_samples, device="cpu") * self.num_replicas + self.rank) % sample_count
        yield randperm(sample_count, generator=generator, device="cpu")[rank_indices] if self.shuffle else rank_indices

    def __len__(self) -> int:
        return self.num_samples
