"""Measure the memory that a call allocates on the CPU."""

import ctensor


def measure_reserved_bytes(function, *args):
    """Return the increase in reserved bytes during `function(*args)`, including cached blocks of freed temporaries."""
    ctensor.cpu.empty_cache()
    initial_bytes = ctensor.cpu.memory_reserved()
    _result = function(*args)
    return ctensor.cpu.memory_reserved() - initial_bytes
