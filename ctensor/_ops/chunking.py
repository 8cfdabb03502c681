"""Split large tensors, so that the wide temporaries of a composite operator stay small and in the cache."""

from collections.abc import Callable, Iterator

from ctensor._core import Tensor
from ctensor._ops.creation.factories import empty_like
from ctensor._ops.shape.concatenate import cat
from ctensor._shape import normalize_dims
from ctensor._typing import Dims

CHUNK_SIZE = 1 << 17  # elements; a multiple of the 16 values that `normal_` transforms together
_MIN_SPLIT_SIZE = 64  # the minimum chunk length along a reduced dimension, to keep the partial results small


def should_split(tensor: Tensor) -> bool:
    """Return whether `tensor` is large enough to process in chunks, and on the CPU."""
    return tensor.numel() >= 2 * CHUNK_SIZE and tensor.is_cpu


def split_into_chunks(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Yield corresponding views of tensors of one shape, in row-major order.

    A chunk has fewer than 2 * CHUNK_SIZE elements. If all the tensors are contiguous, every chunk but the last has
    exactly CHUNK_SIZE, and the last has no fewer. CUDA tensors are not split, since small launches are inefficient.
    """
    numel = tensors[0].numel()
    if not should_split(tensors[0]):
        yield tensors
    elif all(tensor.is_contiguous() for tensor in tensors):
        boundaries = range(CHUNK_SIZE, numel - CHUNK_SIZE + 1, CHUNK_SIZE)
        for begin, end in zip([0, *boundaries], [*boundaries, numel], strict=True):
            yield tuple(tensor.view(-1)[begin:end] for tensor in tensors)
    elif rows_per_chunk := CHUNK_SIZE * len(tensors[0]) // numel:
        for begin in range(0, len(tensors[0]), rows_per_chunk):
            yield tuple(tensor[begin : begin + rows_per_chunk] for tensor in tensors)
    else:
        for rows in zip(*tensors, strict=True):
            yield from split_into_chunks(*rows)


def map_chunks(function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """Return the element-wise `function(*inputs)`, chunk by chunk unless an input broadcasts or requires grad."""
    first_input = inputs[0]
    if not should_split(first_input) or any(
        input.requires_grad or input.shape != first_input.shape for input in inputs
    ):
        return function(*inputs)
    result = empty_like(first_input, dtype=function(*(input.new_empty(0) for input in inputs)).dtype)
    for result_chunk, *chunks in split_into_chunks(result, *inputs):
        result_chunk.copy_(function(*chunks))
    return result


def reduce_chunks(reduce: Callable[[Tensor], Tensor], input: Tensor, dim: Dims | None, keepdim: bool) -> Tensor:
    """Reduce `input` over `dim`, or over every dimension, in chunks along its first long dimension.

    `reduce` keeps the reduced dimensions, and must be associative: it is applied to its own partial results too.
    """
    dims = (() if dim is None else normalize_dims(dim, input.ndim)) or tuple(range(input.ndim))
    length = next((size for size in input.shape if size >= 8 * _MIN_SPLIT_SIZE), max(input.shape))
    split_dim = input.shape.index(length)
    chunks = input.split(max(CHUNK_SIZE * length // input.numel(), _MIN_SPLIT_SIZE), split_dim)
    result = cat([reduce(chunk) for chunk in chunks], split_dim)
    result = reduce(result) if split_dim in dims else result
    return (result if keepdim else result.squeeze(dims)).clone()  # the result must not be a view
