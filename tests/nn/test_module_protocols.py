"""The parts of Module and its containers that subclasses and libraries rely on, compared with PyTorch."""

import abc
import copy
import io
import random
import sys
from collections import OrderedDict

import pytest

import ctensor
from ctensor import nn
from tests.support.reference import assert_both_raise, assert_matches_torch

# Attributes


def test_getattr_returns_only_members():
    def compute_results(library):
        layer = library.nn.BatchNorm1d(2, affine=False)
        layer.child = library.nn.ReLU()
        with pytest.raises(AttributeError, match="'BatchNorm1d' object has no attribute 'eps'"):
            layer.__getattr__("eps")
        members = [library.nn.Module.__getattr__(layer, name) for name in ("weight", "running_var")]
        return members, repr(layer.__getattr__("child")), {"child", "running_var", "eps"} <= set(dir(layer))

    assert_matches_torch(compute_results)


def test_getattr_override_receives_member_names():
    def compute_results(library):
        class DoubledLinear(library.nn.Linear):
            def __getattr__(self, name):
                value = super().__getattr__(name)
                return value * 2 if name == "weight" else value

        library.manual_seed(0)
        layer = library.nn.Linear(2, 2)
        doubled_layer = DoubledLinear(2, 2)
        doubled_layer.load_state_dict(layer.state_dict())
        return doubled_layer(library.ones(2))

    assert_matches_torch(compute_results)


def test_property_can_share_a_member_name():
    def compute_results(library):
        class PropertyModule(library.nn.Module):
            @property
            def weight(self):
                return self.__getattr__("weight") * 3

        layer = PropertyModule()
        layer.weight = library.nn.Parameter(library.ones(1))
        layer.train_step = layer.float = library.nn.ReLU()
        return layer.weight, layer.float() is layer, list(layer.state_dict().items()), list(layer._modules)

    assert_matches_torch(compute_results)


MEMBER_EDITS = [
    "setattr(m, name, parameter)", "setattr(m, name, child)", "setattr(m, name, tensor)", "setattr(m, name, None)",
    "delattr(m, name)", "m.register_buffer(name, tensor)", "m.register_buffer(name, tensor, False)",
    "m.register_parameter(name, parameter)", "m.add_module(name, child)", "m._parameters.pop(name, None)",
    "m._modules.clear()", "m._buffers.popitem()", "setattr(m, '_modules', OrderedDict(m._modules))",
    "setattr(m, '_parameters', {})", "name in m._parameters and m._parameters.update({name: tensor})",
    "hasattr(m, name) or m._modules.setdefault(name, child)", "m.double()", "m.__init__()",
]  # fmt: skip


@pytest.mark.parametrize("seed", range(40))
def test_random_member_edits_match_pytorch(seed):
    def compute_results(library):
        generator, module, history = random.Random(seed), library.nn.Module(), []
        for step in range(40):
            tensor, child = library.full((1,), float(step)), library.nn.Softmax(step)
            namespace = {"m": module, "name": generator.choice("abc"), "tensor": tensor, "child": child}
            try:
                eval(
                    generator.choice(MEMBER_EDITS), globals() | namespace | {"parameter": library.nn.Parameter(tensor)}
                )
            except (AttributeError, KeyError, TypeError) as error:
                history.append(type(error).__name__)
            attributes = [getattr(module, name, "missing") for name in "abc"]
            history.append([value.clone() if library.is_tensor(value) else repr(value) for value in attributes])
            history.append([list(module.state_dict()), list(module._modules), list(module._buffers)])
        return history

    assert_matches_torch(compute_results)


def test_replica_with_copied_instance_dict_has_its_own_parameters():
    def compute_gradients(library):
        library.manual_seed(0)
        layer = library.nn.Linear(2, 2)
        replica = layer.__new__(type(layer))
        replica.__dict__ = layer.__dict__.copy()
        replica._parameters = replica._parameters.copy()
        replica._parameters["weight"] = layer.weight * 2
        replica(library.ones(2)).sum().backward()
        return replica.weight, layer.weight, layer.weight.grad

    assert_matches_torch(compute_gradients)


def test_module_updated_from_another_instance_dict_converts_its_buffers():
    def compute_results(library):
        source, wrapper = library.nn.BatchNorm1d(2), library.nn.Module()
        vars(wrapper).update(vars(source))
        return wrapper.double().running_var, source.running_var

    assert_matches_torch(compute_results)


def test_setattr_calls_register_overrides():
    def compute_results(library):
        calls = []

        class Recorder(library.nn.Module):
            def register_parameter(self, name, param):
                calls.append(name)
                super().register_parameter(name, param)

            def register_buffer(self, name, tensor):
                calls.append(name)
                super().register_buffer(name, tensor)

        module = Recorder()
        module.register_buffer("total", None)
        module.weight, module.total = library.nn.Parameter(), library.ones(1)
        return calls

    assert_matches_torch(compute_results)


@pytest.mark.parametrize("value", ["nn.Parameter()", "nn.ReLU()"])
def test_setattr_before_init_raises(value):
    assert_both_raise(
        lambda library: setattr(object.__new__(library.nn.Module), "a", eval(value, {"nn": library.nn})), "init"
    )


def test_init_calls_next_base_class_on_request():
    def compute_results(library):
        class NamedMixin:
            def __init__(self, name):
                self.name = name

        class Model(library.nn.Module, NamedMixin):
            call_super_init = True

        with pytest.raises(TypeError):
            library.nn.Module("name")
        return Model("name").name

    assert_matches_torch(compute_results)


def test_forward_hook_with_always_call_runs_after_an_error():
    def compute_results(library):
        layer, calls = library.nn.Linear(2, 2), []
        layer.register_forward_hook(lambda *args: calls.append("ordinary"))
        handle = layer.register_forward_hook(lambda module, args, output: calls.append(output), always_call=True)
        with pytest.raises(RuntimeError):
            layer(library.ones(3))
        handle.remove()
        return calls, len(layer._forward_hooks_always_called)

    assert_matches_torch(compute_results)


def test_layer_subclass_hooks_match_pytorch():
    def compute_results(library):
        class AnyRankNorm(library.nn.BatchNorm1d):
            def _check_input_dim(self, input):
                pass

            def _get_name(self):
                return "Norm"

        clamp = library.nn.ReLU6()
        clamp.max_val = 4.0
        input, norm = library.arange(16.0).view(2, 2, 2, 2), AnyRankNorm(2)
        return norm(input), repr(norm), clamp(input), isinstance(clamp, library.nn.Hardtanh)

    assert_matches_torch(compute_results)


def test_parameter_keeps_tensor_subclass():
    def compute_gradients(library):
        class TensorSubclass(library.Tensor):
            pass

        module = library.nn.Module()
        module.weight = library.nn.Parameter(library.ones(2).as_subclass(TensorSubclass))
        output = module.weight * 2
        output.sum().backward()
        copied_weight = copy.deepcopy(module.weight) if library is ctensor else module.weight
        checks = [isinstance(value, library.nn.Parameter) for value in (module.weight, copied_weight, output)]
        return type(output).__name__, checks, module.weight.grad.tolist(), list(module.state_dict())

    assert_matches_torch(compute_gradients)


def test_tensor_subclass_can_have_a_metaclass():
    class AbstractTensor(ctensor.Tensor, metaclass=abc.ABCMeta):
        pass

    class Negate(ctensor.autograd.Function):
        @staticmethod
        def forward(ctx, input):
            return -input

    assert type(Negate.apply(ctensor.ones(1, requires_grad=True).as_subclass(AbstractTensor))) is AbstractTensor


# State dicts


def create_versioned_model(library, calls):
    class Scale(library.nn.Module):
        _version = 3

        def __init__(self):
            super().__init__()
            self.gain, self.label = library.nn.Parameter(library.ones(2)), "initial"

        def get_extra_state(self):
            return self.label

        def set_extra_state(self, state):
            self.label = state

        def _save_to_state_dict(self, destination, prefix, keep_vars):
            super()._save_to_state_dict(destination, prefix, keep_vars)
            destination[f"{prefix}checksum"] = self.gain.detach().sum()

        def _load_from_state_dict(self, state_dict, prefix, local_metadata, *args):
            calls.append((prefix, list(local_metadata.items()), list(state_dict)))
            if local_metadata.get("version", 1) < 3:
                state_dict[f"{prefix}gain"] = state_dict.pop(f"{prefix}gamma")
            state_dict.pop(f"{prefix}checksum", None)
            super()._load_from_state_dict(state_dict, prefix, local_metadata, *args)
            calls.append(self.gain.tolist())

    return library.nn.Sequential(library.nn.BatchNorm1d(2), Scale())


@pytest.mark.parametrize("assign", [False, True])
def test_load_state_dict_calls_overrides_with_saved_version(assign):
    def compute_results(library):
        model = create_versioned_model(library, calls := [])
        library.save(model.state_dict(), file := io.BytesIO())
        state = library.load(io.BytesIO(file.getvalue()))
        metadata = repr(state._metadata)
        state["1.gain"], state["1._extra_state"] = library.full((2,), 2.0), "loaded"
        model.load_state_dict(state, assign=assign)
        label = model[1].label
        old_state = {"0.weight": library.zeros(2), "1.gamma": library.full((2,), 3.0), "1.unknown": library.ones(1)}
        result = model.load_state_dict(old_state, strict=False, assign=assign)
        return metadata, calls, label, tuple(result), list(old_state), list(model.state_dict().items())

    assert_matches_torch(compute_results)


def test_load_state_dict_requires_batch_count_only_from_version_2():
    def compute_results(library):
        layer = library.nn.BatchNorm1d(2)
        layer.num_batches_tracked += 5
        state = layer.state_dict()
        del state["num_batches_tracked"]
        results = [tuple(layer.load_state_dict(value, strict=False)) for value in (state, dict(state))]
        return results, layer.num_batches_tracked

    assert_matches_torch(compute_results)


@pytest.mark.parametrize("assign", [False, True])
def test_load_state_dict_accepts_one_element_vector_for_scalar(assign):
    def compute_results(library):
        module = library.nn.ParameterList([library.tensor(1.0)])
        with pytest.raises(RuntimeError, match="size mismatch"):
            module.load_state_dict({"0": library.ones(2)}, assign=assign)
        module.load_state_dict({"0": library.tensor([2.0])}, assign=assign)
        return module[0]

    assert_matches_torch(compute_results)


def test_load_state_dict_reports_keys_in_pytorch_order():
    def compute_results(library):
        model = library.nn.ModuleDict({"a": library.nn.Linear(1, 1, bias=False), "ab": library.nn.Linear(1, 1)})
        model["removed"] = None
        keys = ["_extra_state", "ab.extra", "a.bias", "a", "removed.weight", "other.weight", "a.weight.data"]
        return tuple(model.load_state_dict(dict.fromkeys(keys, library.ones(1)), strict=False))

    assert_matches_torch(compute_results)


def test_load_state_dict_rejects_non_string_key():
    with pytest.raises(TypeError, match="must be strings, but got 0"):
        nn.Module().load_state_dict({0: ctensor.ones(1)})


@pytest.mark.parametrize(
    "values, expected", [({"0": 2, "1": 2}, [2, 2]), ({"0": 2, "1": 3}, [2, 3]), ({"0": 2}, [2, 2]), ({"1": 3}, [3, 3])]
)
def test_load_state_dict_with_assign_unties_only_different_values(values, expected):
    weights = nn.ParameterList([nn.Parameter(ctensor.ones(1))] * 2)
    state = {key: ctensor.full((1,), float(value)) for key, value in values.items()}
    weights.load_state_dict(state, strict=False, assign=True)
    assert [weight.item() for weight in weights] == expected
    assert (weights[0] is weights[1]) == (expected[0] == expected[1])


def test_state_dict_accepts_positional_arguments():
    layer = nn.Linear(1, 1, bias=False)
    assert layer.state_dict({}, "layer.", True)["layer.weight"] is layer.weight


# Containers

RECORDED_METHODS = (
    "append", "extend", "insert", "update", "keys", "values", "items", "add_module", "__iadd__", "__setitem__",
    "__getitem__", "__delitem__",
)  # fmt: skip
SEQUENCE_CALLS = "c.append(new()); c.extend([new()]); c += cls(*args); c[0] = new(); c[1:]; list(c); repr(c)"
MAPPING_CALLS = "c.update({'c': new()}); c.pop('a'); list(c); list(c.values()); len(c); 'c' in c; repr(c); c.clear()"


@pytest.mark.parametrize(
    "name, arguments, calls",
    [
        ("Sequential", "new(), new()", SEQUENCE_CALLS + "; c.pop(0); c.insert(0, new())"),
        ("ModuleList", "[new(), new()],", SEQUENCE_CALLS + "; c.pop(0); c.pop(-1); c.insert(0, new())"),
        ("ParameterList", "[new(), new()],", SEQUENCE_CALLS),
        ("ModuleDict", "{'b': new(), 'a': new()},", MAPPING_CALLS),
        ("ParameterDict", "{'b': new(), 'a': new()},", MAPPING_CALLS),
    ],
)
def test_container_calls_the_same_overrides_as_pytorch(name, arguments, calls):
    def compute_results(library):
        base_class, recorded_calls = getattr(library.nn, name), []

        def create_recorder(method_name):
            def record_call(self, *args):
                recorded_calls.append(method_name)
                return getattr(base_class, method_name)(self, *args)

            return record_call

        cls = type(
            "Recorder",
            (base_class,),
            {key: create_recorder(key) for key in RECORDED_METHODS if hasattr(base_class, key)},
        )
        cls()
        assert recorded_calls == []
        namespace = {"cls": cls, "new": library.nn.Parameter if name.startswith("Parameter") else library.nn.ReLU}
        exec(f"args = {arguments}; c = cls(*args); {calls}", namespace)
        return recorded_calls, len(namespace["c"])

    assert_matches_torch(compute_results)


@pytest.mark.parametrize("name", ["Sequential", "ModuleList"])
def test_random_sequence_edits_match_list(name):
    generator, container, expected = random.Random(0), getattr(nn, name)(), []
    for _ in range(300):
        index, module = generator.randint(-len(expected), len(expected)), nn.ReLU()
        edits = [("append", module), ("insert", index, module)]
        if index < len(expected):
            edits += [("__setitem__", index, module), ("pop", index), ("__delitem__", slice(index, None, 7))]
        method_name, *args = generator.choice(edits)
        for sequence in (container, expected):
            getattr(sequence, method_name)(*args)
        assert [container[index] for index in range(len(container))] == list(container) == expected
        assert [getattr(container, str(index)) for index in range(len(expected))] == expected
        assert not hasattr(container, str(len(expected)))


def test_sequential_index_follows_named_members():
    def compute_results(library):
        model = library.nn.Sequential(OrderedDict(first=library.nn.ReLU(), second=library.nn.Tanh()))
        representations = [repr(model[-1])]
        model.third = library.nn.GELU()
        representations.append(repr(model[-1]))
        del model.first
        representations.append(repr(model[0]))
        model._modules = OrderedDict(reversed(model._modules.items()))
        return representations, repr(model[0]), repr(model.second)

    assert_matches_torch(compute_results)


def test_sequential_append_to_slice_keeps_every_module():
    model = nn.Sequential(nn.ReLU(), nn.Tanh(), nn.GELU())[1:].append(nn.ELU()).append(nn.SiLU())
    assert [type(module) for module in model] == [nn.Tanh, nn.GELU, nn.ELU, nn.SiLU]


def test_parameter_containers_hold_any_object():
    def compute_results(library):
        items = [library.ones(1), "text", None, library.nn.Linear(1, 1)]
        weights, parameter_dict = (
            library.nn.ParameterList(items),
            library.nn.ParameterDict(zip("abcd", items, strict=True)),
        )
        weights.scale = library.nn.Parameter()  # an attribute is not an item
        type_names = [type(value).__name__ for value in (*weights, *parameter_dict.values())]
        return type_names, list(weights.state_dict()), list(parameter_dict.state_dict())

    assert_matches_torch(compute_results)


def test_parameter_list_append_that_raises_changes_nothing():
    weights = nn.ParameterList()
    with pytest.raises(RuntimeError, match="require grad"):
        weights.append(ctensor.arange(2))
    assert len(weights) == 0


def count_bytecodes(function):
    """Return the number of Python instructions that `function` executes."""
    instruction_count = 0

    def count_instruction(frame, event, arg):
        nonlocal instruction_count
        frame.f_trace_opcodes = True
        instruction_count += 1
        return count_instruction

    previous_trace_function = sys.gettrace()
    sys.settrace(count_instruction)
    try:
        function()
    finally:
        sys.settrace(previous_trace_function)
    return instruction_count


def create_container(name, item_count):
    items = [nn.Parameter() if name.startswith("Parameter") else nn.Linear(1, 1) for _ in range(item_count)]
    if name.endswith("Dict"):
        return getattr(nn, name)({f"key{index}": item for index, item in enumerate(items)})
    return getattr(nn, name)().extend(items)


@pytest.mark.parametrize("name", ["Sequential", "ModuleList", "ParameterList", "ModuleDict", "ParameterDict"])
def test_container_item_cost_is_independent_of_length(name):
    def measure_cost(item_count):
        container, key = create_container(name, item_count), "key1" if name.endswith("Dict") else -1

        def access_items():
            container[key] = container[key]
            next(iter(container))
            len(container)
            container.update({"new": container[key]}) if name.endswith("Dict") else container.append(container[key])

        return count_bytecodes(access_items)

    assert measure_cost(200) <= measure_cost(5) * 1.2


def test_load_state_dict_cost_is_linear_in_module_count():
    def measure_cost(item_count):
        model = create_container("ModuleList", item_count)
        return count_bytecodes(lambda: model.load_state_dict(model.state_dict()))

    assert measure_cost(200) <= 11 * measure_cost(20)


@pytest.mark.parametrize("name", ["bfloat16", "double", "float", "half", "type"])
def test_apply_receives_function_named_after_the_conversion(name):
    descriptions = []

    class Metric(ctensor.nn.Module):
        def _apply(self, fn):
            descriptions.append(str(fn))

    getattr(ctensor.nn.Sequential(Metric()), name)(*[ctensor.float64] * (name == "type"))
    assert [f"Module.{name}" in description for description in descriptions] == [True]
