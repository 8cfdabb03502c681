"""Convert between the three forms of a batch of sequences: a list, a padded tensor and a PackedSequence."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import ctensor
from ctensor._core import Tensor
from ctensor._ops.nn.sequence_batches import compute_conjugate_partition, compute_row_indices, pad_sequences

__all__ = [
    "PackedSequence", "invert_permutation", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence",
    "pad_sequence", "unpack_sequence", "unpad_sequence",
]  # fmt: skip


class PackedSequence_(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


def _define_conversion(dtype: ctensor.dtype) -> Any:
    def convert(self: "PackedSequence") -> "PackedSequence":
        return self.to(dtype)

    convert.__doc__ = f"Return the batch with `data` converted to {dtype}."
    return convert


class PackedSequence(PackedSequence_):
    """A batch of sequences without padding, which `pack_padded_sequence` and `pack_sequence` create.

    `data` has the rows of step 0, then those of step 1, and so on, with the longest sequence first. `batch_sizes` is
    the row count of each step, and stays on the CPU. `sorted_indices` maps that order to the original one, and
    `unsorted_indices` is its inverse. Both are None if the sequences were already sorted.
    """

    def __new__(
        cls,
        data: Any,
        batch_sizes: Tensor | None = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if batch_sizes is None:
            if not isinstance(data, list | tuple) or len(data) != 2:
                raise AssertionError(f"without batch_sizes, data must be a pair, but got {type(data).__name__}")
            data, batch_sizes = data
        elif not batch_sizes.is_cpu:
            raise ValueError(f"batch_sizes must be on the CPU, but got {batch_sizes.device}")
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def _replace_data(self, data: Tensor, convert_indices: Any) -> Self:
        return type(self)(data, self.batch_sizes, *[x if x is None else convert_indices(x) for x in self[2:]])

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Return the batch with `data.to(*args, **kwargs)`, and the indices on the same device."""
        data = self.data.to(*args, **kwargs)
        non_blocking = kwargs.get("non_blocking", False)
        return self if data is self.data else self._replace_data(data, lambda x: x.to(data.device, None, non_blocking))

    def cuda(self, *args: Any, **kwargs: Any) -> Self:
        """Return the batch on a GPU. The arguments are those of `Tensor.cuda`."""
        return self.to(
            self.data.new_empty(0).cuda(*args, **kwargs).device, non_blocking=bool(kwargs.get("non_blocking"))
        )

    def cpu(self, *args: Any, **kwargs: Any) -> Self:
        """Return the batch on the CPU. The arguments are those of `to`."""
        return self.to(*args, **kwargs).to("cpu")

    def pin_memory(self) -> Self:
        """Return the batch with `data` and the indices in page-locked memory."""
        return self._replace_data(self.data.pin_memory(), Tensor.pin_memory)

    def is_pinned(self) -> bool:
        """Return whether `data` is in page-locked memory."""
        return self.data.is_pinned()

    @property
    def is_cuda(self) -> bool:
        """Return whether `data` is on a GPU."""
        return self.data.is_cuda

    double, float, half = map(_define_conversion, (ctensor.float64, ctensor.float32, ctensor.float16))
    long, int, short = map(_define_conversion, (ctensor.int64, ctensor.int32, ctensor.int16))
    char, byte = map(_define_conversion, (ctensor.int8, ctensor.uint8))


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """Return the permutation that undoes `permutation`, or None for None."""
    if permutation is None:
        return None
    indices = ctensor.arange(permutation.numel(), device=permutation.device)
    return indices.scatter(0, permutation, indices)


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Pack the first `lengths[i]` steps of each sequence of `input`, which is [steps, batch, ...] unless `batch_first`.

    `lengths` is on the CPU. With `enforce_sorted` it must not increase; otherwise the result records the order.
    """
    if input.ndim < 2 or input.numel() == 0:
        raise RuntimeError(f"input must have 2 or more dimensions and must not be empty, but got {list(input.shape)}")
    input = input.transpose(0, 1) if batch_first else input
    step_count, batch_size = input.shape[:2]
    lengths = lengths.long() if isinstance(lengths, Tensor) else ctensor.as_tensor(lengths, ctensor.int64, "cpu")
    lengths, order = (lengths, None) if enforce_sorted else lengths.sort(descending=True)
    batch_sizes = compute_conjugate_partition(lengths, "lengths", step_count)
    if len(lengths) != batch_size:
        raise RuntimeError(f"len(lengths) must be equal to batch_size={batch_size}, but got {len(lengths)}")
    if input.stride(0) < input.stride(1):  # flatten in memory order, which is usually a view
        rows, indices = input.transpose(0, 1).flatten(0, 1), compute_row_indices(batch_sizes, order, 1, step_count)
    else:
        rows, indices = input.flatten(0, 1), compute_row_indices(batch_sizes, order, batch_size, 1)
    data = rows.index_select(0, indices.to(input.device))
    return PackedSequence(data, batch_sizes, order if order is None else order.to(input.device))


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """Return the padded batch, in the original order, and its lengths. This undoes `pack_padded_sequence`.

    The batch has `total_length` steps, or by default as many as its longest sequence.
    """
    data, batch_sizes, _, unsorted_indices = sequence
    step_count = len(batch_sizes) if total_length is None else total_length
    if step_count < len(batch_sizes):
        raise ValueError(f"total_length must be at least the longest length, {len(batch_sizes)}, but got {step_count}")
    lengths, order = compute_conjugate_partition(batch_sizes, "batch_sizes", len(data)), None
    if unsorted_indices is not None:
        unsorted_indices = unsorted_indices.cpu()
        lengths, order = lengths[unsorted_indices], invert_permutation(unsorted_indices)
    is_batch_major = batch_first and order is not None  # PyTorch's strides
    shape = (len(lengths), step_count) if is_batch_major else (step_count, len(lengths))
    indices = compute_row_indices(batch_sizes, order, *((1, step_count) if is_batch_major else (len(lengths), 1)))
    if len(indices) != len(data):
        raise RuntimeError(f"batch_sizes must sum to the {len(data)} rows of data, but got {len(indices)}")
    rows = data.new_full((shape[0] * shape[1], *data.shape[1:]), padding_value)
    padded = rows.index_put_((indices.to(data.device),), data).unflatten(0, shape)
    return padded.transpose(0, 1) if batch_first and not is_batch_major else padded, lengths


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Pad `sequences` to the longest length, and stack them as [steps, batch, ...], or the reverse if `batch_first`.

    `padding_side` is "right" or "left".

    Example:
        >>> sequences = [ctensor.tensor([1, 2, 3]), ctensor.tensor([4])]
        >>> ctensor.nn.utils.rnn.pad_sequence(sequences, batch_first=True).tolist()
        [[1, 2, 3], [4, 0, 0]]
    """
    if not isinstance(sequences, Iterable):
        raise RuntimeError(f"sequences must be an iterable of tensors, but got {type(sequences).__name__}")
    if padding_side not in ("left", "right"):
        raise RuntimeError(f"padding_side must be 'left' or 'right', but got {padding_side!r}")
    if not (sequences := tuple(sequences)):
        raise RuntimeError("sequences must not be empty, but got an empty list of sequences")
    return pad_sequences(sequences, batch_first, padding_value, padding_side == "left")


def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    """Return a copy of the first `lengths[i]` steps of each sequence. This undoes `pad_sequence`."""
    padded_sequences = padded_sequences if batch_first else padded_sequences.transpose(0, 1)
    if len(lengths) != len(padded_sequences):
        raise ValueError(f"lengths must have {len(padded_sequences)} elements, but got {len(lengths)}")
    counts = (lengths.ceil() if lengths.is_floating_point() else lengths).long().clamp(min=0).tolist()
    return [
        padded_sequences[i, :count].clone(memory_format=ctensor.contiguous_format) for i, count in enumerate(counts)
    ]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack `sequences`, which with `enforce_sorted` must be in order of decreasing length."""
    lengths = [sequence.size(0) for sequence in sequences]
    return pack_padded_sequence(pad_sequence(sequences, True), lengths, True, enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Return the sequences in their original order. This undoes `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences, batch_first=True), batch_first=True)
