"""No argument may crash the interpreter, or exceed the timeout."""

import contextlib
import inspect
import itertools
import random
import re

import numpy as np
import pytest

import ctensor
from ctensor._runtime import registry
from tests.support.fuzzing import run_fuzzer, run_fuzzer_in_subprocess

TENSOR_EXPRESSIONS = [
    "ones(2, 3)", "ones(3)", "ones(3, 3).t()", "tensor(2.5)", "tensor(1)", "empty(0)", "empty(2, 0, 3)", "arange(3)",
    "tensor([2**62, -2**63, -1])", "tensor([[0, 1], [5, -7]])", "tensor([True, False, True])", "tensor(True)",
    "ones(3, dtype=uint8)", "ones(2, 3, dtype=uint64)", "ones(3, dtype=half)", "ones(2, 2, dtype=bfloat16)",
    "ones(2, 3, dtype=cfloat)", "tensor([nan, inf, -inf])", "ones(3, requires_grad=True)", "ones([1] * 64)",
    "ones(2, 3, requires_grad=True) * 2", "ones(1).expand(2, 3)", "arange(6.0)[::-2]", "ones(2, 1, 2, 2)",
    "frombuffer(bytes(12), dtype=float32)", "empty(0, 2**62)", "Subclass([1.0, 2.0])", "eye(3)", "eye(3).double()",
    "full((2, 2), nan)", "empty(0, 0)", "ones(2, 3).to_sparse()", "eye(3).to_sparse(1)", "tensor(2.0).to_sparse()",
    "ones(3).to_sparse().requires_grad_()", "sparse_coo_tensor([[1, 0, 1]], [1, 2, 3])", "empty(0, 3).to_sparse()",
    "sparse_coo_tensor([[0], [5]], [1.0], (2**31, 2**31))",
]  # fmt: skip
INTEGER_EXPRESSIONS = [
    "0",
    "1",
    "-1",
    "2",
    "3",
    "-2",
    "64",
    "65",
    "2**62",
    "2**63 - 1",
    "-2**63",
    "2**63",
    "2**64",
    "10**400",
]
OTHER_EXPRESSIONS = [
    "None", "None", "True", "False", "0.5", "-1e308", "nan", "inf", "1j", "''", "'cpu'", "'cuda'", "b'abcd'", "...",
    "()", "[]", "(2, 3)", "(-1,)", "(0, 1)", "(1, 0)", "(2**62, 2**62)", "(0, 2**62, 4)", "[1] * 65", "(None,)",
    "[[1], [2, 3]]", "[None]", "{}", "object()", "slice(None, None, -2**63)", "slice(1, None)", "range(3)", "float32",
    "int64", "complex128", "uint16", "dtype.__new__(dtype)", "channels_last", "strided", "Tensor", "Subclass", "type",
    "Generator()", "np.ones(3)", "np.array([None])", "np.ones(3, '>i4')", "np.int64(2)", "UntypedStorage(8)",
    "UntypedStorage.__new__(UntypedStorage)", "ones(2).storage()", "[ones(2), ones(2)]", "(ones(2), None)",
    "(ones(2), arange(2))", "to_dlpack(ones(2))", "bytearray(8)", "sparse_coo", "TensorOptions(half)", "'fro'",
    "'mean'", "'ij,jk'", "utils.data.TensorDataset(ones(3))",
]  # fmt: skip
SHAPE_EXPRESSIONS = [
    "()",
    "(2, 3)",
    "(3,)",
    "(0, 1)",
    "(1, 0)",
    "(-1,)",
    "(1, 1)",
    "(2**62, 2**62)",
    "(0, 2**62)",
    "(-2**63, 1)",
]
VALUES_BY_ANNOTATION = {
    "Tensors|Sequence.*Tensor": [
        f"[{tensor}, {other}]" for tensor in TENSOR_EXPRESSIONS for other in (tensor, "ones(3)")
    ],
    "Tensor|Operand|Array": TENSOR_EXPRESSIONS,
    "Shape|Dims|Axes|Sequence|tuple": SHAPE_EXPRESSIONS + INTEGER_EXPRESSIONS,
    "Index|int": INTEGER_EXPRESSIONS + INTEGER_EXPRESSIONS[:6] * 3,
    "Number|float|double": ["0", "1", "-1", "2", "0.5", "1e308", "1e-320", "nan", "inf", "-inf", "2**63"],
    "bool": ["True", "False"],
    "DType": ["bool", "uint8", "int64", "uint64", "half", "float64", "complex64"],
}
OPTION_NAMES = ["out", "dtype", "device", "requires_grad", "memory_format", "layout", "size"]
CLASS_EXPRESSIONS = [
    "Tensor", "Subclass", "UntypedStorage", "TypedStorage", "Generator", "Size", "device", "dtype", "finfo", "iinfo",
    "FloatTensor", "layout", "no_grad", "type(add)", "type(Tensor.add)", "TensorOptions",
    "type(ones(1, requires_grad=True).sin().grad_fn)",
]  # fmt: skip
INSTANCE_EXPRESSIONS = [
    "UntypedStorage(8)", "ones(2).storage()", "Generator()", "device('cpu')", "float32", "Size([2, 3])",
    "TensorOptions()", "array_api.__array_namespace_info__()",
]  # fmt: skip
MODULE_NAMES = [
    "linalg", "fft", "sparse", "nn.functional", "nn.init", "nn.utils", "array_api", "array_api.linalg",
    "array_api.fft", "testing", "cuda", "utils.data", "utils.dlpack", "autograd",
]  # fmt: skip
# These functions are skipped because their arguments set a file size or a thread count, without a bound.
SKIPPED_FUNCTIONS = {"from_file", "set_num_threads"}
INHERITED_METHODS = {
    "__class__",
    "__setattr__",
    "__delattr__",
    "__getattribute__",
    "__init_subclass__",
    "__subclasshook__",
}


class Subclass(ctensor.Tensor):
    pass


NAMESPACE = {name: getattr(ctensor, name) for name in ctensor.__all__} | {"np": np, "Subclass": Subclass}


def get_parameters(function):
    with contextlib.suppress(TypeError, ValueError):
        return list(inspect.signature(function).parameters.values())
    return []


def get_keywords(function):
    return [parameter.name for parameter in get_parameters(function)] + OPTION_NAMES


def make_typed_call(rng, path, parameters):
    """Return a call whose arguments mostly have the annotated types, so that they pass the first checks."""
    arguments, shared_tensor = [], rng.choice(TENSOR_EXPRESSIONS)
    for parameter in parameters:
        if parameter.default is not parameter.empty and rng.random() < 0.6:
            continue
        candidate_lists = [
            candidates
            for annotation_pattern, candidates in VALUES_BY_ANNOTATION.items()
            if re.search(annotation_pattern, str(parameter.annotation))
        ]
        candidates = rng.choice(
            candidate_lists
            if candidate_lists and rng.random() < 0.95
            else [OTHER_EXPRESSIONS, INTEGER_EXPRESSIONS, TENSOR_EXPRESSIONS]
        )
        value = shared_tensor if candidates is TENSOR_EXPRESSIONS and rng.random() < 0.5 else rng.choice(candidates)
        is_keyword = parameter.kind is parameter.KEYWORD_ONLY or parameter.default is not parameter.empty
        if parameter.kind is not parameter.VAR_KEYWORD:
            arguments.append(f"{parameter.name}={value}" if is_keyword else value)
    return f"{path}({', '.join(arguments)})"


def iterate_public_functions():
    yield from (name for name in registry.functions if name in NAMESPACE and name not in SKIPPED_FUNCTIONS)
    yield from ["promote_types", "can_cast", "set_default_dtype", "set_default_device"]
    yield from (f"Tensor.{name}" for name in registry.methods if callable(getattr(ctensor.Tensor, name)))
    for path in MODULE_NAMES:
        module = eval(path, NAMESPACE)
        for name in getattr(module, "__all__", dir(module)):
            member = getattr(module, name)
            if callable(member) and not name.startswith("_") and "ctensor" in getattr(member, "__module__", "ctensor"):
                yield f"{path}.{name}"


def iterate_call_templates():
    """Yield call templates, in which T is a tensor and A the arguments, each with the keywords to try."""
    for path in iterate_public_functions():
        for first_argument in ("", "{T}, "):
            yield f"{path}({first_argument}{{A}})", get_keywords(eval(path, NAMESPACE))
    for name in sorted(set(dir(ctensor.Tensor)) - INHERITED_METHODS):
        member = getattr(ctensor.Tensor, name)
        if callable(member):
            yield f"({{T}}).{name}({{A}})", get_keywords(member)
            yield f"Tensor.{name}({{A}})", get_keywords(member)
        elif inspect.isdatadescriptor(member):
            yield f"({{T}}).{name}", []
            yield f"(t := {{T}}, setattr(t, '{name}', {{V}}))[0]", []
            yield f"(t := {{T}}, delattr(t, '{name}'))[0]", []
    for class_expression in CLASS_EXPRESSIONS:
        yield f"{class_expression}({{A}})", OPTION_NAMES
        yield f"{class_expression}.__new__({class_expression}, {{A}})", OPTION_NAMES
        for name in sorted(set(dir(eval(class_expression, NAMESPACE))) - set(dir(ctensor.Tensor)) | {"__repr__"}):
            yield f"{class_expression}.__new__({class_expression}).{name}({{A}})", []
    for instance in INSTANCE_EXPRESSIONS:
        for name in sorted(set(dir(eval(instance, NAMESPACE))) - INHERITED_METHODS):
            yield f"{instance}.{name}({{A}})", []


def make_untyped_call(rng, template, keywords):
    def choose_value():
        return rng.choice(
            rng.choice([TENSOR_EXPRESSIONS, INTEGER_EXPRESSIONS, INTEGER_EXPRESSIONS[:6], OTHER_EXPRESSIONS])
        )

    arguments = [choose_value() for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 3, 4]))]
    if keywords and rng.random() < 0.3:
        arguments.append(f"{rng.choice(keywords)}={choose_value()}")
    return template.format(T=rng.choice(TENSOR_EXPRESSIONS), V=choose_value(), A=", ".join(arguments))


def generate_calls(seed):
    rng = random.Random(seed)
    call_builders = [(make_untyped_call, *target) for target in iterate_call_templates()]
    call_builders += [
        (make_typed_call, path, get_parameters(eval(path, NAMESPACE))) for path in iterate_public_functions()
    ] * 2
    for build_call, *arguments in itertools.cycle(call_builders):
        call = build_call(rng, *arguments)
        if not (re.search(r"2\*\*[36]", call) and re.search("unbind|unstack|split|chunk", call)):
            yield call  # the excluded calls return so many tensors that they only exhaust memory


def run_call(call):
    """Make the call and use its result."""
    try:
        result = eval(call, NAMESPACE)
        if isinstance(result, ctensor.Tensor) and result.numel() < 1000:
            result.clone()
            if result.requires_grad:
                result.sum().abs().backward()
    except SystemError:
        raise
    except Exception:
        return "raised"
    finally:
        ctensor.set_default_dtype(ctensor.float32)
        ctensor.set_printoptions(profile="default")
        ctensor.set_default_device(None)
        ctensor.set_grad_enabled(True)
    return "succeeded"


def test_invalid_arguments_raise_without_crashing():
    outcomes = run_fuzzer_in_subprocess(__file__, 80_000)
    assert 3000 < outcomes["succeeded"] < outcomes["raised"]


def test_size_rejects_out_of_range_index():
    with pytest.raises(IndexError):
        ctensor.Size([2])[5]


def test_integer_parameter_rejects_float():
    for call in (lambda x: x.argmax(1.5), lambda x: x.as_strided((1,), (1,), 1.5), lambda x: x.size(0.5)):
        with pytest.raises(TypeError):
            call(ctensor.ones(2, 2))


def test_reflected_operator_accepts_keywords():
    assert ctensor.tensor([1]).__rsub__(ctensor.tensor([5]), alpha=2).tolist() == [3]


if __name__ == "__main__":
    run_fuzzer(generate_calls, run_call)
