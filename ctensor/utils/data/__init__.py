"""Datasets, samplers and the DataLoader."""

from ctensor.utils.data import distributed
from ctensor.utils.data.block_sampler import BlockShuffleSampler, LengthGroupedBatchSampler
from ctensor.utils.data.collate import default_collate, default_convert
from ctensor.utils.data.dataloader import DataLoader
from ctensor.utils.data.dataset import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    StackDataset,
    Subset,
    TensorDataset,
    random_split,
)
from ctensor.utils.data.distributed import DistributedSampler
from ctensor.utils.data.ragged import RaggedDataset
from ctensor.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from ctensor.utils.data.shards import open_shards
from ctensor.utils.data.workers import get_worker_info
from ctensor.utils.data.writers import NpyWriter, RaggedWriter

__all__ = [
    "BatchSampler",
    "BlockShuffleSampler",
    "ChainDataset",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "DistributedSampler",
    "IterableDataset",
    "LengthGroupedBatchSampler",
    "NpyWriter",
    "RaggedDataset",
    "RaggedWriter",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "StackDataset",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "default_collate",
    "default_convert",
    "distributed",
    "get_worker_info",
    "open_shards",
    "random_split",
]  # fmt: skip
