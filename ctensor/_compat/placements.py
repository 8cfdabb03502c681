"""The descriptions of a `DTensor`'s layout, which libraries construct when they are imported."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shard:
    dim: int


@dataclass(frozen=True)
class Replicate:
    pass


@dataclass(frozen=True)
class Partial:
    reduce_op: str = "sum"
