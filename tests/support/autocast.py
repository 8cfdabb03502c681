"""Run a sample call under autocast, in either library."""

import itertools

from tests.opinfo.calls import build_arguments, get_default_variant, list_tensors, map_tensors
from tests.support.reference import get_dtype_name

# Which float32 arguments, by index, are first converted to the autocast dtype.
LOWERED_ARGUMENTS = {
    "none": lambda index: False,
    "all": lambda index: True,
    "first": lambda index: index == 0,
}


def get_result_dtypes(call, library, device_type, lowered, enabled, move=lambda tensor: tensor):
    """Return the names of the result's dtypes, or None if the call raises. `move` puts an argument on the device."""
    indices = itertools.count()

    def convert_argument(tensor):
        if tensor.dtype == library.float32 and LOWERED_ARGUMENTS[lowered](next(indices)):
            tensor = tensor.to(library.get_autocast_dtype(device_type))
        return move(tensor)

    args, kwargs = map_tensors(convert_argument, build_arguments(call, library, "float32"))
    library.set_autocast_enabled(device_type, enabled)  # unlike the context, this does not need a GPU
    try:
        result = get_default_variant(call)(library, call.name, args, kwargs)
    except (RuntimeError, TypeError, AttributeError, IndexError, ValueError):
        return None
    finally:
        library.set_autocast_enabled(device_type, False)
    return [get_dtype_name(output) for output in list_tensors(result)]
