"""Wrappers that run a module on a GPU or in several processes."""

from ctensor.nn.parallel.data_parallel import DataParallel, data_parallel
from ctensor.nn.parallel.distributed import DistributedDataParallel

__all__ = ["DataParallel", "DistributedDataParallel", "data_parallel"]
