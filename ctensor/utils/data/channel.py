"""The connection between the main process and one DataLoader worker."""

import array
import collections
import os
import pickle
import socket
import struct
from typing import Any

from ctensor._io.mmap import MemoryMap

_LENGTH_PREFIX = struct.Struct("Q")
_RECEIVE_BYTES = 64 << 10


class Channel:
    """Pickled messages and shared memory over a Unix stream socket, with one system call for a small message.

    The main process uses a non-blocking socket, so that a worker that has stopped reading cannot block it.
    """

    def __init__(self, connection: socket.socket, *, is_blocking: bool) -> None:
        connection.setblocking(is_blocking)
        self.connection = connection
        self.is_readable = self.is_writable = True
        self.messages: collections.deque[Any] = collections.deque()
        self.mappings: collections.deque[MemoryMap] = collections.deque()  # one per received descriptor, in order
        self.unsent_bytes = bytearray()
        self._unparsed_bytes = bytearray()

    def send(self, message: Any, descriptor: int | None = None) -> None:
        """Queue `message`, and flush. Only a blocking channel can attach the `descriptor` of a memory file."""
        payload = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self.unsent_bytes += _LENGTH_PREFIX.pack(len(payload)) + payload
        self.flush(descriptor)

    def flush(self, descriptor: int | None = None) -> None:
        """Write as many of the queued bytes as the socket accepts. If the peer is gone, clear `is_writable`."""
        ancillary_data = (
            [] if descriptor is None else [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [descriptor]))]
        )
        try:
            while self.unsent_bytes:
                sent_bytes = self.connection.sendmsg([self.unsent_bytes], ancillary_data, socket.MSG_NOSIGNAL)
                del self.unsent_bytes[:sent_bytes]
                ancillary_data = []
        except BlockingIOError:
            pass
        except ConnectionError:
            self.unsent_bytes.clear()
            self.is_writable = False

    def receive(self) -> None:
        """Read once, and append the complete messages to `messages`. At end of file, clear `is_readable`."""
        try:
            data, descriptors, flags, _ = socket.recv_fds(self.connection, _RECEIVE_BYTES, 1)
        except ConnectionResetError:
            data, descriptors, flags = b"", [], 0
        if flags & socket.MSG_CTRUNC:
            raise RuntimeError("Too many open files: cannot receive a DataLoader worker's memory; raise `ulimit -n`")
        for descriptor in descriptors:
            try:
                self.mappings.append(MemoryMap(descriptor, 0, os.fstat(descriptor).st_size, True))
            finally:
                os.close(descriptor)
        self.is_readable = bool(data)
        buffer = self._unparsed_bytes
        buffer += data
        while len(buffer) >= _LENGTH_PREFIX.size:
            end = _LENGTH_PREFIX.size + _LENGTH_PREFIX.unpack_from(buffer)[0]
            if len(buffer) < end:
                break
            self.messages.append(pickle.loads(buffer[_LENGTH_PREFIX.size : end]))
            del buffer[:end]

    def close(self) -> None:
        self.connection.close()
        self.messages.clear()
        self.mappings.clear()
