"""Module's attribute cache must never return a member that the member dicts no longer hold."""

import abc
import copy
import inspect
import pickle

import cloudpickle
import pytest

from ctensor import nn
from ctensor.nn._instance_dict import get_attributes
from tests.support.reference import assert_matches_torch

# Each statement edits `layer`, whose weight is 1. The weight of `other` is 2, and `parameter` is 3.
EDITS = [
    "vars(layer)['_parameters'] = {'weight': parameter}",
    "vars(layer).update(vars(other)); layer._parameters['weight'] = parameter",
    "vars(layer).update(vars(other)); other.weight = parameter",
    "vars(layer).update(vars(other)); other.double()",
    "vars(layer).update(copy.deepcopy(vars(other))); layer._parameters['weight'] = parameter",
    "layer.__dict__ = other.__dict__; other.weight = parameter",
    "layer.__dict__ = other.__dict__.copy(); other._buffers['scale'] = parameter",
    "vars(layer)['weight'] = other.weight; layer.weight = parameter",
    "object.__setattr__(layer, 'weight', other.weight); layer.weight = parameter",
    "vars(layer)['weight'] = layer.weight; del layer._parameters['weight']",
    "layer._parameters['scale'] = parameter",
    "layer._parameters['weight'] = layer._buffers['weight'] = None; layer._buffers['weight'] = parameter",
    "layer._parameters = other._parameters; other.weight = parameter",
    "layer._parameters = type(layer._parameters)(other._parameters)",
    "del layer._parameters",
    "layer.__class__ = type('Subclass', (type(layer),), {'__getattr__': lambda self, name: parameter})",
]


class Mixin:
    pass


@pytest.mark.parametrize("mixins", [(), (Mixin,), (abc.ABC,)], ids=["plain", "mixin", "abc"])
@pytest.mark.parametrize("edit", EDITS)
def test_member_lookup_follows_direct_edit(edit, mixins):
    def compute_results(library):
        cls = type("Layer", (*mixins, library.nn.Module), {})
        layer, other = cls(), cls()
        for value, module in enumerate([layer, other], 1):
            module.weight = library.nn.Parameter(library.tensor(float(value)))
            module.register_buffer("scale", library.tensor(-float(value)))
        parameter = library.nn.Parameter(library.tensor(3.0))
        exec(edit, {"copy": copy, "layer": layer, "other": other, "parameter": parameter})
        return [getattr(layer, name, None) for name in ("weight", "scale")]

    assert_matches_torch(compute_results)


def test_instance_dict_omits_members():
    layer = nn.Sequential(nn.BatchNorm1d(2))[0]
    assert vars(layer).keys().isdisjoint({"weight", "running_mean"})
    layer.child = nn.ReLU()
    assert "child" not in layer.__dict__
    assert inspect.getattr_static(layer, "eps") == layer.eps


def test_custom_dict_property_is_preserved():
    class Proxy(nn.ReLU):
        __dict__ = property(lambda self: {"custom": True})

    assert vars(Proxy()) == {"custom": True}


def test_local_module_class_pickles_by_value():
    class Layer(nn.Linear):
        pass

    layer = Layer(2, 2)
    assert pickle.loads(cloudpickle.dumps(layer)).weight.equal(layer.weight)


def test_member_cache_stays_enabled_in_ordinary_use():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.ParameterDict({"a": nn.Parameter()}))
    model.load_state_dict(model.double().eval().state_dict(), assign=True)
    assert "Linear" in repr(model)
    for root in (model, copy.deepcopy(model)):
        for module in root.modules():
            assert {*module._parameters, *module._buffers, *module._modules} <= get_attributes(module).keys()
