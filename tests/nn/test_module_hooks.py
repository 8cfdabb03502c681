"""The backward, state dict, global and registration hooks of modules, compared with PyTorch."""

import collections
import contextlib
import copy
import gc
import weakref

import pytest

import ctensor
from ctensor import nn
from tests.support.modules import build_module
from tests.support.reference import assert_both_raise, assert_matches_torch

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def scale_grads(grads, factor):
    return tuple(None if grad is None else grad * factor for grad in grads)


def create_input(library, *shape):
    return library.arange(float(library.Size(shape).numel())).sin().view(shape).clone().requires_grad_()


@pytest.mark.parametrize("requires_grad", [(True, True), (True, False), (False, False)])
@pytest.mark.parametrize("uses_second_output", [True, False])
def test_full_backward_hooks_see_and_replace_gradients(requires_grad, uses_second_output):
    def compute_results(library):
        class Product(library.nn.Module):
            def forward(self, first, label, second, *, scale):
                return first * second * self.weight * scale, label, first + self.weight, second.detach()

        def record_and_scale(name, factor):
            def hook(module, *grads):
                calls.append((name, *grads))
                return scale_grads(grads[0], factor)

            return hook

        module, calls = Product(), []
        module.weight = library.nn.Parameter(library.tensor([2.0, 3.0]))
        module.register_full_backward_hook(record_and_scale("last", 2))
        module.register_full_backward_hook(record_and_scale("first", 3), prepend=True)
        module.register_full_backward_pre_hook(record_and_scale("pre", 5))
        module.register_full_backward_pre_hook(record_and_scale("removed", 7)).remove()
        first, second = (library.tensor([1.0, 4.0], requires_grad=flag) for flag in requires_grad)
        outputs = module(first, "label", second, scale=0.5)
        (outputs[0] + outputs[2] if uses_second_output else outputs[0]).sum().backward()
        return calls, first.grad, second.grad, module.weight.grad, outputs[3].requires_grad

    assert_matches_torch(compute_results)


@pytest.mark.parametrize("method_name", ["register_full_backward_hook", "register_backward_hook"])
def test_backward_hook_supports_second_derivative(method_name):
    def compute_results(library):
        module, calls, input = library.nn.Tanh(), [], create_input(library, 3)
        getattr(module, method_name)(lambda module, grads, _: calls.append(grads) or scale_grads(grads, 2))
        (grad,) = library.autograd.grad(module(input).square().sum(), input, create_graph=True)
        return grad, library.autograd.grad(grad.sum(), input), calls

    assert_matches_torch(compute_results)


def test_full_backward_hook_keeps_named_tuple_and_skips_no_grad():
    pair_class = collections.namedtuple("Pair", "first second")
    module, input = nn.Identity(), ctensor.ones(1, requires_grad=True)
    module.forward = lambda input: pair_class(input * 2, input)
    module.register_full_backward_hook(lambda *args: None)
    assert type(module(input)) is pair_class
    with ctensor.no_grad():
        assert module(input).second is input


@pytest.mark.parametrize(
    "expression, shape",
    [
        ("ReLU()", (2, 3)),
        ("Linear(3, 2)", (4, 3)),
        ("Linear(3, 2, bias=False)", (4, 3)),
        ("Sequential(Tanh(), Linear(3, 2))", (4, 3)),
        ("Conv2d(1, 2, 2)", (1, 1, 3, 3)),
    ],
)
def test_non_full_backward_hook_sees_and_replaces_last_operator_gradients(expression, shape):
    def compute_results(library):
        module, calls, input = build_module(library, expression), [], create_input(library, *shape)
        module.register_backward_hook(lambda module, *grads: calls.append(grads) or scale_grads(grads[0], 3))
        (module(input).square().sum() + input.sum()).backward()
        return calls, input.grad, [parameter.grad for parameter in module.parameters()]

    assert_matches_torch(compute_results)


@pytest.mark.parametrize(
    "statement",
    [
        "m.register_full_backward_hook(lambda *args: ())",
        "m.register_full_backward_pre_hook(lambda *args: (None, None))",
        "m.register_backward_hook(lambda *args: (None, None))",
        "m.register_backward_hook(lambda *args: (x[:1],))",
        "m.register_backward_hook(print); m.register_full_backward_hook(print)",
        "m.register_full_backward_hook(print); m.inplace = True",
        "m.register_forward_pre_hook(lambda *args: 1, with_kwargs=True)",
        "m.register_state_dict_post_hook(lambda *args: {}); m.state_dict()",
        "m.register_load_state_dict_post_hook(lambda *args: 1); m.load_state_dict({})",
    ],
)
def test_invalid_hook_raises(statement):
    def run_module(library):
        namespace = {"m": library.nn.ReLU(), "x": create_input(library, 3) * 1}
        exec(f"{statement}; m(x).sum().backward()", namespace)

    assert_both_raise(run_module)


def test_global_hooks_run_before_module_hooks():
    def compute_results(library):
        namespace, module, calls = library.nn.modules.module, library.nn.Tanh(), []
        input = create_input(library, 2)
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, namespace, "_global_is_full_backward_hook", None)
            for kind in ("forward_pre", "forward", "full_backward_pre", "full_backward"):
                for label, register in [
                    ("module", getattr(module, f"register_{kind}_hook")),
                    ("global", getattr(namespace, f"register_module_{kind}_hook")),
                ]:
                    stack.enter_context(register(lambda _, *args, key=(kind, label): calls.append((key, args))))
            stack.enter_context(namespace.register_module_forward_hook(lambda *args: args[3] * 2, with_kwargs=True))
            module(input).sum().backward()
            output = library.nn.ReLU()(library.ones(1))
        return calls, output, module(input), input.grad

    assert_matches_torch(compute_results)


def test_rebinding_global_hook_dict_takes_effect(monkeypatch):
    monkeypatch.setattr(nn.modules.module, "_global_forward_hooks", {0: lambda module, args, output: output + 1})
    assert nn.Identity()(1) == 2


def test_registration_hooks_see_and_replace_new_members():
    def compute_results(library):
        namespace, calls = library.nn.modules.module, []
        replacements = {
            "parameter": library.nn.Parameter(library.ones(2, 2)),
            "buffer": library.zeros(2),
            "module": None,
        }
        with contextlib.ExitStack() as stack:
            for kind in replacements:
                register = getattr(namespace, f"register_module_{kind}_registration_hook")
                stack.enter_context(register(lambda _, name, value, k=kind: calls.append((k, name)) or replacements[k]))
            model = library.nn.Sequential(library.nn.Linear(1, 1, bias=False), library.nn.ReLU())
            model.total, model.child = library.nn.Buffer(library.ones(1)), library.nn.Tanh()
            del model.double()[1]
        return calls, list(model.state_dict().items())

    assert_matches_torch(compute_results)


def test_state_dict_hooks_run_in_pytorch_order():
    def compute_results(library):
        model, calls = build_module(library, "Sequential(Linear(1, 1), Linear(1, 1))"), []

        def rename_bias(module, state, prefix, metadata):
            state[f"{prefix}offset"], metadata["is_renamed"] = state.pop(f"{prefix}bias"), True

        def restore_bias(module, state, prefix, metadata, strict, missing_keys, unexpected_keys, error_msgs):
            calls.append((module is model[1], prefix, metadata["is_renamed"], model[0].weight.clone()))
            state[f"{prefix}bias"] = state.pop(f"{prefix}offset")

        def accept_keys(module, incompatible_keys):
            calls.append((repr(incompatible_keys), model[1].bias.clone()))
            incompatible_keys.unexpected_keys.clear()

        model[1].register_state_dict_pre_hook(lambda module, *args: calls.append(args))
        model[1].register_state_dict_post_hook(rename_bias)
        model._register_state_dict_hook(lambda module, state, *args: state.update(extra=library.ones(1)) or state)
        model[1].register_load_state_dict_pre_hook(restore_bias)
        model._register_load_state_dict_pre_hook(lambda state, prefix, *args: calls.append(list(state)))
        model.register_load_state_dict_post_hook(accept_keys)
        state = model.state_dict()
        state.update({key: value + 1 for key, value in state.items()})
        return repr(model.load_state_dict(state)), calls, list(model.parameters())

    assert_matches_torch(compute_results)


def test_load_pre_hook_follows_deepcopy_without_reference_cycle():
    module, seen_ids = nn.Module(), []
    module.handle = module.register_load_state_dict_pre_hook(lambda module, *args: seen_ids.append(id(module)))
    copied_module = copy.deepcopy(module)
    copied_module.load_state_dict({})
    copied_module.handle.remove()
    copied_module.load_state_dict({})
    module.load_state_dict({})
    assert seen_ids == [id(copied_module), id(module)]
    with contextlib.ExitStack() as stack:
        stack.callback(gc.enable)
        gc.disable()
        reference = weakref.ref(module)
        del module
        assert reference() is None


def test_removable_handle_deletes_its_key_from_every_dict():
    def compute_results(library):
        hooks, options = collections.OrderedDict(other=1), collections.OrderedDict()
        with library.utils.hooks.RemovableHandle(hooks, extra_dict=options) as handle:
            hooks[handle.id] = options[handle.id] = print
        return list(hooks), list(options), handle.hooks_dict_ref() is hooks

    assert_matches_torch(compute_results)


def test_call_uses_call_impl_overrides():
    def compute_results(library):
        class Offset(library.nn.Identity):
            def _call_impl(self, input):
                return super()._call_impl(input) + 1

        patched_module, compiled_module = library.nn.Identity(), library.nn.Identity()
        patched_module._call_impl, compiled_module._compiled_call_impl = abs, str
        return Offset()(1), patched_module(-3), compiled_module(4), copy.deepcopy(compiled_module)(5)

    assert_matches_torch(compute_results)
