"""Messages between two ranks."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple

from ctensor._core import Tensor
from ctensor.distributed import _mpi
from ctensor.distributed._buffers import HostBuffer, view_as_bytes
from ctensor.distributed._groups import resolve_group, resolve_group_rank
from ctensor.distributed._process_group import ProcessGroup, Work


class _Message(Work):
    """A send or a receive, which is not ordered with the group's collectives. `peer` is None for any sender."""

    def __init__(self, group: ProcessGroup, tensor: Tensor, peer: int | None, tag: int, is_send: bool) -> None:
        group.check_process()
        self._group, self._is_send, self._status = group, is_send, _mpi.MPI.Status()
        self._peers = [] if peer is None else [group.global_ranks[peer]]
        self._buffer = HostBuffer([tensor], is_input=is_send, is_output=not is_send)
        start = group.communicator.Isend if is_send else group.communicator.Irecv
        self._request = start(view_as_bytes(self._buffer.flat), _mpi.MPI.ANY_SOURCE if peer is None else peer, tag)
        if is_send:
            _pending_messages.difference_update(
                [old for old in _pending_messages if old._is_send and old._is_request_complete()]
            )
        _pending_messages.add(self)

    def _is_request_complete(self) -> bool:
        return bool(self._request.Get_status())

    def is_completed(self) -> bool:
        return self._is_request_complete() and self.wait()

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not self._request:
            return True
        seconds = timeout.total_seconds() if timeout else self._group.timeout
        expected_bytes, name = self._buffer.flat.nbytes, "send" if self._is_send else "recv"
        size_error = f"recv: the message must have the {expected_bytes} bytes of tensor, but got"
        try:
            _mpi.wait_for_request(self._request, name, seconds, self._peers, self._status)
        except _mpi.MPI.Exception as error:
            if error.Get_error_class() != _mpi.MPI.ERR_TRUNCATE:
                raise
            raise RuntimeError(f"{size_error} more") from None
        finally:
            _pending_messages.discard(self)
        if not self._is_send and self._status.Get_count() != expected_bytes:
            raise RuntimeError(f"{size_error} {self._status.Get_count()}")
        self._buffer.store()
        return True

    def __del__(self) -> None:
        if getattr(self, "_request", None) and not _mpi.MPI.Is_finalized():
            self._request.Test()  # releases a completed request


def _complete_sends() -> None:
    for message in list(_pending_messages):
        if message._is_send:
            message.wait()


_pending_messages: set[_Message] = set()  # keeps each buffer alive if the program drops the handle
_mpi.exit_callbacks.append(_complete_sends)


def isend(
    tensor: Tensor, dst: int | None = None, group: Any = None, tag: int = 0, group_dst: int | None = None
) -> Work | None:
    """Start to send `tensor` to rank `dst`."""
    if (group := resolve_group(group)) is None:
        return None
    return _Message(group, tensor, resolve_group_rank(group, "dst", dst, group_dst), tag, is_send=True)


def irecv(
    tensor: Tensor, src: int | None = None, group: Any = None, tag: int = 0, group_src: int | None = None
) -> Work | None:
    """Start to receive the message with `tag` from rank `src`, by default any rank, into `tensor`."""
    if (group := resolve_group(group)) is None:
        return None
    peer = None if src is None and group_src is None else resolve_group_rank(group, "src", src, group_src)
    return _Message(group, tensor, peer, tag, is_send=False)


def send(tensor: Tensor, dst: int | None = None, group: Any = None, tag: int = 0, group_dst: int | None = None) -> None:
    """Send `tensor` to rank `dst`."""
    if (work := isend(tensor, dst, group, tag, group_dst)) is not None:
        work.wait()


def recv(tensor: Tensor, src: int | None = None, group: Any = None, tag: int = 0, group_src: int | None = None) -> int:
    """Receive into `tensor` from rank `src`, by default any rank, and return the sender's global rank."""
    if not isinstance(work := irecv(tensor, src, group, tag, group_src), _Message):
        return -1
    work.wait()
    return int(work._group.global_ranks[work._status.Get_source()])


class P2POp(NamedTuple):
    """A call of `op`, which is `isend` or `irecv`, for `batch_isend_irecv`."""

    op: Callable[..., Work | None]
    tensor: Tensor
    peer: int | None = None
    group: Any = None
    tag: int = 0
    group_peer: int | None = None


def batch_isend_irecv(p2p_op_list: list[P2POp]) -> list[Work]:
    """Start each operation, and return their handles."""
    return [work for op, *arguments in p2p_op_list if (work := op(*arguments)) is not None]
