"""Settings and observations for the tests of `compile`."""

import contextlib

import ctensor
from ctensor._fusion import fuser, schedule
from tests.opinfo.calls import map_tensors


@contextlib.contextmanager
def fuse_small_tensors(band_points=64):
    """Treat tensors of any size as large ones: defer them, and divide them into bands."""
    previous_settings = fuser.set_min_cpu_bytes(1), schedule.set_band_points(band_points)
    try:
        yield
    finally:
        fuser.set_min_cpu_bytes(previous_settings[0])
        schedule.set_band_points(previous_settings[1])


def clone_dense(tensor):
    return tensor.clone() if tensor.layout is ctensor.strided and tensor.is_contiguous() else tensor


def surround_with_copies(variant):
    """Give a call deferred inputs, and make its results the inputs of further operators."""

    def call_between_copies(library, name, args, kwargs):
        return map_tensors(clone_dense, variant(library, name, *map_tensors(clone_dense, (args, kwargs))))

    return call_between_copies


def list_kernels(function, *args):
    """Return the names of the kernels that `function(*args)` launches."""
    with ctensor.profiler.profile() as profile:
        function(*args)
    return [event.name for event in profile.events() if event.category == "kernel"]
