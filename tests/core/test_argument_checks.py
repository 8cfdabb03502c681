"""The argument checks and conversions that the registry applies to every operator."""

import numpy as np
import pytest

import ctensor
from tests.opinfo import CALLS
from tests.opinfo.calls import Sample, build_arguments, call_function, get_default_variant
from tests.support.reference import assert_matches_torch


def test_non_tensor_argument_does_not_raise_attribute_error():
    for call in (call for call in CALLS if get_default_variant(call) is call_function and call.name != "is_tensor"):
        args, kwargs = build_arguments(call, ctensor, "float32")
        for index in (index for index, arg in enumerate(call.args) if isinstance(arg, Sample | np.ndarray)):
            with pytest.raises((TypeError, ValueError, RuntimeError)):
                call_function(ctensor, call.name, (*args[:index], "text", *args[index + 1 :]), kwargs)


def test_type_error_names_argument():
    with pytest.raises(TypeError, match=r"trace\(\): 'input' must be a tensor, but got ndarray"):
        ctensor.trace(np.eye(2))
    with pytest.raises(TypeError, match=r"scatter\(\): 'index' must be a tensor, but got list"):
        ctensor.ones(2).scatter(0, index=[0], value=1)


def test_swapaxes_accepts_axis_keywords():
    assert_matches_torch(
        lambda _, x: (x.swapaxes(axis0=0, axis1=1), x.clone().swapaxes_(axis0=1, axis1=0)), np.eye(2, 3)
    )
