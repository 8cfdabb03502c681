"""The collectives on tensors. `src` and `dst` are global ranks, and `group_src` and `group_dst` indices in `group`."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from ctensor._core import Tensor
from ctensor.distributed._buffers import HostBuffer, check_tensor, describe_tensor, view_as_bytes
from ctensor.distributed._groups import resolve_group, resolve_group_rank
from ctensor.distributed._mpi import DistError
from ctensor.distributed._process_group import ProcessGroup, Work
from ctensor.distributed._reduction import ReduceOp, ScaledSum, get_operator_name, reduce_in_place

_BROADCAST_CHUNK_BYTES = 1 << 30  # MPI 3 has 32-bit counts


def _check_tensor_list(name: str, tensors: Any, group: ProcessGroup, like: Tensor | None = None) -> None:
    """Raise unless `tensors` has one tensor for each rank, with the dtype and size of `like`."""
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"{name} must be a list of tensors, but got {type(tensors).__name__}")
    if len(tensors) != group.size():
        raise ValueError(f"{name} must have {group.size()} tensors, one for each rank, but got {len(tensors)}")
    for tensor in tensors:
        check_tensor(tensor)
        if like is not None:
            _check_size(f"each tensor of {name}", tensor, like, 1)


def _check_size(name: str, tensor: Tensor, like: Tensor, multiple: int) -> None:
    if tensor.dtype != like.dtype or tensor.numel() != like.numel() * multiple:
        raise RuntimeError(
            f"{name} must have {like.numel() * multiple} elements of {like.dtype}, but got shape {list(tensor.shape)} "
            f"of {tensor.dtype}"
        )


def _check_root_list(name: str, tensors: Any, group: ProcessGroup, root: int, like: Tensor) -> None:
    """Raise unless `tensors` is given on the member `root` and no other, with one tensor like `like` for each rank."""
    if (group.rank() == root) != bool(tensors):
        raise ValueError(
            f"{name} must be given on group rank {root} only, but got {len(tensors or ())} tensors on {group.rank()}"
        )
    if tensors:
        _check_tensor_list(name, tensors, group, like)


def _stage_input(tensors: Sequence[Tensor], output: HostBuffer | None = None) -> Any:
    """Return the bytes of `tensors`. MPI forbids that they overlap `output`."""
    array = view_as_bytes(HostBuffer(tensors, is_input=True, is_output=False).flat)
    return array.copy() if output is not None and np.may_share_memory(array, view_as_bytes(output.flat)) else array


def _stage_output(tensors: Sequence[Tensor]) -> HostBuffer:
    return HostBuffer(tensors, is_input=False, is_output=True)


def barrier(group: Any = None, async_op: bool = False, device_ids: Any = None) -> Work | None:
    """Wait until every rank of `group` has called this. `device_ids` has no effect."""
    return None if (group := resolve_group(group)) is None else group.run("barrier()", None, async_op)


def monitored_barrier(group: Any = None, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
    """Do what `barrier` does, but raise after `timeout`."""
    if (group := resolve_group(group)) is not None:
        group.run("barrier()", None, timeout=timeout.total_seconds() if timeout else None)


def broadcast_tensors(group: ProcessGroup, tensors: Sequence[Tensor], root: int, async_op: bool = False) -> Work | None:
    """Broadcast `tensors`, which have one dtype, as one message."""
    buffer = HostBuffer(tensors, is_input=group.rank() == root, is_output=group.rank() != root)

    def run_transfer() -> None:
        array = view_as_bytes(buffer.flat)
        for start in range(0, len(array), _BROADCAST_CHUNK_BYTES):
            group.wait_for_transfer(group.communicator.Ibcast(array[start : start + _BROADCAST_CHUNK_BYTES], root))
        buffer.store()

    return group.run(f"broadcast({', '.join(map(describe_tensor, tensors))}, src={root})", run_transfer, async_op)


def broadcast(
    tensor: Tensor, src: int | None = None, group: Any = None, async_op: bool = False, group_src: int | None = None
) -> Work | None:
    """Copy the `tensor` of rank `src` into that of every other rank."""
    if (group := resolve_group(group)) is None:
        return None
    return broadcast_tensors(group, [tensor], resolve_group_rank(group, "src", src, group_src), async_op)


def _reduce_tensor(group: ProcessGroup, tensor: Tensor, op: Any, root: int | None, async_op: bool) -> Work | None:
    is_output = root in (None, group.rank())
    buffer = HostBuffer([tensor], is_input=True, is_output=is_output, copy=not is_output)

    def run_transfer() -> None:
        reduce_in_place(group, buffer.flat, op, root)
        buffer.store()

    arguments = f"{describe_tensor(tensor)}, {get_operator_name(op, tensor.dtype)}"
    description = f"all_reduce({arguments})" if root is None else f"reduce({arguments}, dst={root})"
    return group.run(description, run_transfer, async_op)


def all_reduce(
    tensor: Tensor, op: ReduceOp | ScaledSum = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    """Replace `tensor` with its element-wise reduction over the ranks. Reduced precision computes in float32."""
    return None if (group := resolve_group(group)) is None else _reduce_tensor(group, tensor, op, None, async_op)


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp | ScaledSum = ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Do what `all_reduce` does, but change only the `tensor` of rank `dst`."""
    if (group := resolve_group(group)) is None:
        return None
    return _reduce_tensor(group, tensor, op, resolve_group_rank(group, "dst", dst, group_dst), async_op)


def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: Any = None, async_op: bool = False) -> Work | None:
    """Copy the `tensor` of rank i into `tensor_list[i]` of every rank. The ranks' sizes may differ."""
    if (group := resolve_group(group)) is None:
        return None
    _check_tensor_list("tensor_list", tensor_list, group)
    output = _stage_output(tensor_list)
    source, byte_counts = _stage_input([tensor], output), [part.nbytes for part in tensor_list]
    _check_size("tensor", tensor, tensor_list[group.rank()], 1)

    def run_transfer() -> None:
        group.wait_for_transfer(group.communicator.Iallgatherv(source, [view_as_bytes(output.flat), byte_counts]))
        output.store()

    return group.run(f"all_gather({', '.join(map(describe_tensor, tensor_list))})", run_transfer, async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Any = None, async_op: bool = False
) -> Work | None:
    """Concatenate or stack the `input_tensor` of each rank along dimension 0 of `output_tensor`."""
    if (group := resolve_group(group)) is None:
        return None
    output = _stage_output([output_tensor])
    source = _stage_input([input_tensor], output)
    _check_size("output_tensor", output_tensor, input_tensor, group.size())

    def run_transfer() -> None:
        group.wait_for_transfer(group.communicator.Iallgather(source, view_as_bytes(output.flat)))
        output.store()

    return group.run(f"all_gather_into_tensor({describe_tensor(input_tensor)})", run_transfer, async_op)


def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Copy the `tensor` of rank i into `gather_list[i]` of rank `dst`, by default 0. Only that rank gives the list."""
    if (group := resolve_group(group)) is None:
        return None
    root = resolve_group_rank(group, "dst", dst, group_dst, default=0)
    check_tensor(tensor)
    _check_root_list("gather_list", gather_list, group, root, tensor)
    output = _stage_output(gather_list) if gather_list else None
    source = _stage_input([tensor], output)

    def run_transfer() -> None:
        group.wait_for_transfer(group.communicator.Igather(source, output and view_as_bytes(output.flat), root))
        if output is not None:
            output.store()

    return group.run(f"gather({describe_tensor(tensor)}, dst={root})", run_transfer, async_op)


def scatter(
    tensor: Tensor,
    scatter_list: list[Tensor] | None = None,
    src: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Copy `scatter_list[i]` of rank `src`, by default 0, into the `tensor` of rank i. Only `src` gives the list."""
    if (group := resolve_group(group)) is None:
        return None
    root = resolve_group_rank(group, "src", src, group_src, default=0)
    output = _stage_output([tensor])
    _check_root_list("scatter_list", scatter_list, group, root, tensor)
    source = _stage_input(scatter_list, output) if scatter_list else None

    def run_transfer() -> None:
        group.wait_for_transfer(group.communicator.Iscatter(source, view_as_bytes(output.flat), root))
        output.store()

    return group.run(f"scatter({describe_tensor(tensor)}, src={root})", run_transfer, async_op)


def _reduce_parts(
    group: ProcessGroup, output: Tensor, inputs: Sequence[Tensor], sizes: list[int], op: Any, async_op: bool
) -> Work | None:
    """Reduce part i of `inputs`, which has `sizes[i]` elements, into the `output` of rank i."""
    source, destination = HostBuffer(inputs, is_input=True, is_output=False, copy=True), _stage_output([output])

    def run_transfer() -> None:
        parts = source.flat.split(sizes)
        for root, part in enumerate(parts):
            reduce_in_place(group, part, op, root)
        view_as_bytes(destination.flat)[:] = view_as_bytes(parts[group.rank()])
        destination.store()

    arguments = f"{get_operator_name(op, output.dtype)}, {', '.join(map(describe_tensor, inputs))}"
    return group.run(f"reduce_scatter({arguments})", run_transfer, async_op)


def reduce_scatter(
    output: Tensor,
    input_list: list[Tensor],
    op: ReduceOp | ScaledSum = ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """Reduce `input_list[i]` over the ranks into the `output` of rank i."""
    if (group := resolve_group(group)) is None:
        return None
    _check_tensor_list("input_list", input_list, group)
    _check_size("output", output, input_list[group.rank()], 1)
    return _reduce_parts(group, output, input_list, [part.numel() for part in input_list], op, async_op)


def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: ReduceOp | ScaledSum = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    """Do what `reduce_scatter` does, with the equal parts of `input` along dimension 0."""
    if (group := resolve_group(group)) is None:
        return None
    _check_size("input", input, output, group.size())
    return _reduce_parts(group, output, [input], [output.numel()] * group.size(), op, async_op)


def _exchange_parts(
    group: ProcessGroup,
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    output_bytes: list[int],
    input_bytes: list[int],
    async_op: bool,
) -> Work | None:
    output = _stage_output(outputs)
    source = _stage_input(inputs, output)
    if outputs[0].dtype != inputs[0].dtype:
        raise ValueError(f"the output must have the input's dtype {inputs[0].dtype}, but got {outputs[0].dtype}")

    def run_transfer() -> None:
        counts = np.empty((group.size(), 2, group.size()), np.int64)
        group.wait_for_transfer(group.communicator.Iallgather(np.array([input_bytes, output_bytes], np.int64), counts))
        for sender, receiver in np.argwhere(counts[:, 0] != counts[:, 1].T):
            raise DistError(
                f"all_to_all: rank {receiver} must receive the {counts[sender, 0, receiver]} bytes that rank {sender} "
                f"sends, but its output has {counts[receiver, 1, sender]}"
            )
        destination = [view_as_bytes(output.flat), output_bytes]
        group.wait_for_transfer(group.communicator.Ialltoallv([source, input_bytes], destination))
        output.store()

    return group.run(f"all_to_all({inputs[0].dtype.name})", run_transfer, async_op)


def all_to_all(
    output_tensor_list: list[Tensor], input_tensor_list: list[Tensor], group: Any = None, async_op: bool = False
) -> Work | None:
    """Copy `input_tensor_list[j]` of rank i into `output_tensor_list[i]` of rank j."""
    if (group := resolve_group(group)) is None:
        return None
    _check_tensor_list("output_tensor_list", output_tensor_list, group)
    _check_tensor_list("input_tensor_list", input_tensor_list, group)
    output_bytes, input_bytes = ([part.nbytes for part in parts] for parts in (output_tensor_list, input_tensor_list))
    return _exchange_parts(group, output_tensor_list, input_tensor_list, output_bytes, input_bytes, async_op)


def _compute_split_bytes(name: str, tensor: Tensor, split_sizes: Sequence[int] | None, rank_count: int) -> list[int]:
    check_tensor(tensor)
    sizes = [int(size) for size in (() if split_sizes is None else split_sizes)]
    sizes = sizes or [len(tensor) // rank_count] * rank_count
    if len(sizes) != rank_count or sum(sizes) != len(tensor) or min(sizes) < 0:
        raise RuntimeError(f"{name} must divide {len(tensor)} rows among {rank_count} ranks, but got {sizes}")
    return [size * (tensor.nbytes // max(len(tensor), 1)) for size in sizes]


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """Do what `all_to_all` does, with the parts of `output` and `input` along dimension 0, by default equal ones."""
    if (group := resolve_group(group)) is None:
        return None
    output_bytes = _compute_split_bytes("output_split_sizes", output, output_split_sizes, group.size())
    input_bytes = _compute_split_bytes("input_split_sizes", input, input_split_sizes, group.size())
    return _exchange_parts(group, [output], [input], output_bytes, input_bytes, async_op)
