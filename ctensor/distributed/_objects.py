"""Communication of picklable objects. Unpickling can run code, so the ranks must trust each other."""

import pickle
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor.distributed._collectives import all_gather, all_gather_into_tensor, all_to_all_single, broadcast
from ctensor.distributed._groups import resolve_group, resolve_group_rank
from ctensor.distributed._point_to_point import recv, send
from ctensor.distributed._process_group import ProcessGroup


def _serialize_object(value: Any) -> Tensor:
    return ctensor.frombuffer(bytearray(pickle.dumps(value)), dtype=ctensor.uint8)


def _deserialize_object(data: Tensor) -> Any:
    return pickle.loads(data.numpy())


def _allocate_bytes(size: int) -> Tensor:
    return ctensor.empty(size, dtype=ctensor.uint8, device="cpu")


def _check_length(name: str, values: list[Any] | None, length: int) -> None:
    if values is None or len(values) != length:
        raise ValueError(f"{name} must have {length} elements, but got {values and len(values)}")


def _exchange_objects(group: ProcessGroup, outgoing: dict[int, Any]) -> list[Any]:
    """Send `outgoing[i]` to the member i, and return the objects received, in the order of their senders."""
    parts = [
        _serialize_object(outgoing[rank]) if rank in outgoing else _allocate_bytes(0) for rank in range(group.size())
    ]
    sizes = ctensor.tensor([len(part) for part in parts], device="cpu")
    all_to_all_single(received_sizes := ctensor.empty_like(sizes), sizes, group=group)
    data = _allocate_bytes(int(received_sizes.sum()))
    all_to_all_single(data, ctensor.cat(parts), received_sizes.tolist(), sizes.tolist(), group)
    return [_deserialize_object(part) for part in data.split(received_sizes.tolist()) if len(part)]


def all_gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    """Set `object_list[i]` to the `obj` of rank i."""
    if (group := resolve_group(group)) is None:
        return
    _check_length("object_list", object_list[: group.size()], group.size())
    data, sizes = _serialize_object(obj), ctensor.empty(group.size(), dtype=ctensor.int64, device="cpu")
    all_gather_into_tensor(sizes, ctensor.tensor([len(data)], device="cpu"), group)
    all_gather(parts := [_allocate_bytes(size) for size in sizes.tolist()], data, group)
    object_list[: group.size()] = map(_deserialize_object, parts)


def broadcast_object_list(
    object_list: list[Any], src: int | None = None, group: Any = None, device: Any = None, group_src: int | None = None
) -> None:
    """Replace the elements of `object_list` with those of rank `src`, by default 0."""
    if (group := resolve_group(group)) is None:
        return
    root = resolve_group_rank(group, "src", src, group_src, default=0)
    data = _serialize_object(list(object_list) if group.rank() == root else None)
    broadcast(size := ctensor.tensor(len(data), device="cpu"), group=group, group_src=root)
    broadcast(data := data if group.rank() == root else _allocate_bytes(int(size)), group=group, group_src=root)
    if group.rank() != root:
        _check_length("object_list", object_list, len(values := _deserialize_object(data)))
        object_list[:] = values


def gather_object(
    obj: Any,
    object_gather_list: list[Any] | None = None,
    dst: int | None = None,
    group: Any = None,
    group_dst: int | None = None,
) -> None:
    """Set `object_gather_list[i]` of rank `dst`, by default 0, to the `obj` of rank i."""
    if (group := resolve_group(group)) is None:
        return
    root = resolve_group_rank(group, "dst", dst, group_dst, default=0)
    if group.rank() == root:
        _check_length("object_gather_list", object_gather_list, group.size())
    if (values := _exchange_objects(group, {root: obj})) and object_gather_list is not None:
        object_gather_list[:] = values


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: list[Any] | None = None,
    src: int | None = None,
    group: Any = None,
    group_src: int | None = None,
) -> None:
    """Set `scatter_object_output_list[0]` of rank i to `scatter_object_input_list[i]` of rank `src`, by default 0."""
    if (group := resolve_group(group)) is None:
        return
    outgoing = {}
    if group.rank() == resolve_group_rank(group, "src", src, group_src, default=0):
        _check_length("scatter_object_input_list", scatter_object_input_list, group.size())
        outgoing = dict(enumerate(scatter_object_input_list or ()))
    (scatter_object_output_list[0],) = _exchange_objects(group, outgoing)


def send_object_list(
    object_list: list[Any], dst: int | None = None, group: Any = None, device: Any = None, group_dst: int | None = None
) -> None:
    """Send the elements of `object_list` to rank `dst`."""
    data = _serialize_object(list(object_list))
    for tensor in (ctensor.tensor(len(data), device="cpu"), data):
        send(tensor, dst, group, group_dst=group_dst)


def recv_object_list(
    object_list: list[Any], src: int | None = None, group: Any = None, device: Any = None, group_src: int | None = None
) -> int:
    """Replace the elements of `object_list` with those that rank `src`, by default any, sends. Return the sender."""
    if (sender := recv(size := ctensor.tensor(0, device="cpu"), src, group, group_src=group_src)) >= 0:
        recv(data := _allocate_bytes(int(size)), sender, group)
        _check_length("object_list", object_list, len(values := _deserialize_object(data)))
        object_list[:] = values
    return sender
