"""Generator, the public interface to a backend's random engine."""

cimport cython

from ctensor cimport _backend
from ctensor._core cimport Tensor, allocate_tensor
from ctensor._device cimport Device, as_device
from ctensor._dtype cimport UINT8, get_dtype
from ctensor._shape cimport Geometry
from ctensor._typing cimport DeviceLike

import operator
import os

DEFAULT_SEED = 67280421310721


def normalize_seed(seed: object) -> int:
    if not hasattr(seed, "__index__"):
        raise RuntimeError(f"manual_seed(): seed must be an integer, but got {seed!r}")
    seed = operator.index(seed)
    if not -2**63 <= seed < 2**64:
        raise ValueError(f"manual_seed(): seed must fit in 64 bits, but got {seed}")
    return seed % 2**64


cdef int check_graphsafe_support(Generator generator) except -1:
    if generator.device.type != "cuda":
        raise NotImplementedError(f"generator must be on a GPU to share its state, but got {generator.device}")
    return 0


@cython.final
cdef class Generator:
    """Generate random numbers on one device. On the CPU, a given seed produces the same numbers as in PyTorch."""

    def __cinit__(self, device: DeviceLike | None = None):
        self.backend = _backend.cpu_backend if device is None else _backend.get_backend(as_device(device))
        self.engine = self.backend.create_random_engine()
        self.engine.set_seed(DEFAULT_SEED)

    @property
    def device(self) -> Device:
        """Return the device on which the numbers are generated."""
        return self.backend.device

    def manual_seed(self, seed: object) -> Generator:
        """Seed the generator and return it. On the CPU, as in PyTorch, only the low 32 bits of `seed` are used."""
        self.engine.set_seed(normalize_seed(seed))
        return self

    def seed(self) -> int:
        """Seed the generator from the operating system's entropy source, and return the seed."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        """Return the most recently set seed."""
        return self.engine.seed

    def get_state(self) -> Tensor:
        """Return the state as a uint8 tensor. PyTorch's `set_state` accepts the state of a CPU generator."""
        cdef Geometry geometry
        state = self.engine.get_state()
        geometry.ndim, geometry.sizes[0], geometry.strides[0] = 1, len(state), 1
        result = allocate_tensor(get_dtype(UINT8), &geometry, _backend.cpu_backend)
        memoryview(result)[:] = state
        return result

    def set_state(self, new_state: Tensor) -> Generator:
        """Restore `new_state`, which `get_state` returned, and return the generator."""
        size = len(self.engine.get_state())
        if new_state.dtype.id != UINT8 or new_state.numel != size:
            raise (RuntimeError if new_state.dtype.id == UINT8 else TypeError)(
                f"set_state(): new_state must hold {size} uint8 values, but got {new_state.numel} of {new_state.dtype}"
            )
        self.engine.set_state(bytes(memoryview(new_state.cpu())))
        return self

    def clone_state(self) -> Generator:
        """Return a new generator with a copy of this generator's state."""
        return Generator(self.device).set_state(self.get_state())

    def graphsafe_get_state(self) -> Generator:
        """Return a generator that shares this GPU generator's state. Unlike `get_state`, this is legal in a capture."""
        check_graphsafe_support(self)
        cdef Generator state = Generator()
        state.backend, state.engine = self.backend, self.engine
        return state

    def graphsafe_set_state(self, state: Generator) -> Generator:
        """Share the state of the generator `state` from now on, and return this generator."""
        check_graphsafe_support(self)
        if state.backend is not self.backend:
            raise RuntimeError(f"state must be a generator on {self.device}, but got one on {state.device}")
        self.engine = state.engine
        return self

    def __reduce__(self):
        return Generator, (self.device,), self.get_state()

    def __setstate__(self, state: object) -> None:
        self.set_state(state[2] if isinstance(state, tuple) else state)  # PyTorch pickles (seed, offset, state)
