"""The default generator of each GPU. Seeding initializes no GPU, and succeeds when there is none."""

import os

from ctensor._core import Tensor
from ctensor._device import Device, get_current_device_index
from ctensor._runtime.generator import Generator, normalize_seed
from ctensor._typing import DeviceLike
from ctensor.cuda.devices import device_count, resolve_device_index

_generators: dict[int, Generator] = {}
# The seeds of generators that do not exist yet, by device index. The key None is the fallback.
_seeds: dict[int | None, int] = {None: int.from_bytes(os.urandom(8))}


def get_default_generator(device_index: int) -> Generator:
    if device_index not in _generators:
        generator = Generator(Device("cuda", device_index)).manual_seed(_seeds.get(device_index, _seeds[None]))
        _generators.setdefault(device_index, generator)
    return _generators[device_index]


def get_default_generator_states() -> tuple[dict[int | None, int], dict[int, Tensor]]:
    """Return the state of every GPU's default generator, without creating any."""
    return dict(_seeds), {index: generator.get_state() for index, generator in list(_generators.items())}


def set_default_generator_states(states: tuple[dict[int | None, int], dict[int, Tensor]]) -> None:
    """Restore a result of `get_default_generator_states`. A generator that was created since returns to its seed."""
    global _seeds
    _seeds, generator_states = dict(states[0]), states[1]
    for index, generator in list(_generators.items()):
        if index in generator_states:
            generator.set_state(generator_states[index])
        else:
            generator.manual_seed(_seeds.get(index, _seeds[None]))


def manual_seed(seed: int) -> None:
    """Seed the default generator of the current GPU."""
    _seeds[get_current_device_index()] = normalize_seed(seed)
    if get_current_device_index() in _generators:
        _generators[get_current_device_index()].manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    """Seed the default generators of all GPUs."""
    global _seeds
    _seeds = {None: normalize_seed(seed)}
    for generator in _generators.values():
        generator.manual_seed(seed)


def seed() -> None:
    """Seed the default generator of the current GPU from the system's entropy."""
    manual_seed(int.from_bytes(os.urandom(8)))


def seed_all() -> None:
    """Seed the default generators of all GPUs with one number from the system's entropy."""
    manual_seed_all(int.from_bytes(os.urandom(8)))


def initial_seed() -> int:
    """Return the most recent seed of the current GPU's default generator."""
    return get_default_generator(resolve_device_index(None)).initial_seed()


def get_rng_state(device: DeviceLike = "cuda") -> Tensor:
    """Return the state of the default generator of `device`, as a uint8 tensor."""
    return get_default_generator(resolve_device_index(device)).get_state()


def set_rng_state(new_state: Tensor, device: DeviceLike = "cuda") -> None:
    """Restore the default generator of `device` to `new_state`, a result of `get_rng_state`."""
    get_default_generator(resolve_device_index(device)).set_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    """Return the states of the default generators of all GPUs, in device order."""
    return [get_rng_state(device_index) for device_index in range(device_count())]


def set_rng_state_all(new_states: list[Tensor]) -> None:
    """Restore the default generators of all GPUs to `new_states`, a result of `get_rng_state_all`."""
    for device_index, state in enumerate(new_states):
        set_rng_state(state, device_index)
