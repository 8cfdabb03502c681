"""Transfer of an exception, with its type and traceback, from a DataLoader worker to the main process."""

import contextlib
import pickle
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple


class _Message(str):
    """A message that KeyError, which shows the `repr` of its argument, prints on several lines."""

    def __repr__(self) -> str:
        return str(self)


def _create_without_init(cls: type[Exception], args: tuple[Any, ...], attributes: dict[str, Any]) -> Exception:
    error = cls.__new__(cls)
    error.args = args
    vars(error).update(attributes)
    return error


class _Reduction:
    """An object that is pickled as the given result of `__reduce__`."""

    def __init__(self, reduce_value: Any) -> None:
        self._reduce_value = reduce_value

    def __reduce__(self) -> Any:
        return self._reduce_value


def _iterate_representations(error: Exception) -> Iterator[Any]:
    """Yield objects that may unpickle as `error`, the most faithful first."""
    # `error.__reduce__()` comes first, because the reducers that tblib registers lose built-in exceptions' fields.
    with contextlib.suppress(Exception):
        yield _Reduction(error.__reduce__())
    yield error
    for cls in type(error).__mro__:
        if issubclass(cls, Exception):  # without calling the constructor, which may take other arguments than `args`
            yield _Reduction((_create_without_init, (cls, error.args, vars(error))))
            yield _Reduction((_create_without_init, (cls, (), {})))


class EncodedError(NamedTuple):
    """An exception's pickle, and a message that has the worker's traceback."""

    payload: bytes
    message: str

    def decode(self) -> Exception:
        """Return the exception. As in PyTorch, its text has the traceback, unless its class formats the text itself."""
        try:
            error = pickle.loads(self.payload)
        except Exception:  # the class may exist only in the worker
            return RuntimeError(self.message)
        if len(original_args := error.args) <= 1:
            error.args = (_Message(self.message),)
            with contextlib.suppress(Exception):
                if self.message in str(error):
                    return error
            error.args = original_args
        error.add_note(self.message)
        return error


def encode_error(error: Exception, worker_id: int) -> EncodedError:
    """Encode `error`, or if pickle cannot restore it, an instance of its class or of the nearest base that it can."""
    traceback_text = "".join(traceback.format_exception(error))
    message = f"Caught {type(error).__name__} in DataLoader worker process {worker_id}.\nOriginal {traceback_text}"
    for representation in _iterate_representations(error):
        with contextlib.suppress(Exception):
            payload = pickle.dumps(representation)
            str(pickle.loads(payload))
            break
    return EncodedError(payload, message)
