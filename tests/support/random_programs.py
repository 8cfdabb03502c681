"""Seeded random programs, which must give the same results eagerly and compiled.

Every value is a small integer, so sums are exact in any order, and both runs take the same branches.
"""

import concurrent.futures
import copy
import math
import pickle
import random

import numpy as np

import ctensor
from ctensor.utils.checkpoint import checkpoint
from tests.support.reference import to_numpy

LIMIT = 6  # of the magnitude of a variable's elements
UNARY_FUNCTIONS = [
    lambda x: -x,
    lambda x: x.abs(),
    lambda x: x.relu(),
    lambda x: 2 - x,
    lambda x: x * x,
    lambda x: x.clone(),
    lambda x: x.contiguous(),
    lambda x: (x.detach().float().sin() * 4).round(),
    lambda x: x.detach() % 3,
    lambda x: x.where(x > 1, 0),
]
BINARY_FUNCTIONS = [
    lambda x, y: x + y,
    lambda x, y: x - y,
    lambda x, y: x * y,
    lambda x, y: x.maximum(y),
    lambda x, y: ctensor.where(x > y, x, -y),
    lambda x, y: ctensor.add(x, y, alpha=2),
    lambda x, y: (x < y) * y,
]
IN_PLACE_FUNCTIONS = [
    lambda x, y: x.copy_(y),
    lambda x, y: x.add_(y).clamp_(-LIMIT, LIMIT),
    lambda x, y: x.mul_(y).clamp_(-LIMIT, LIMIT),
    lambda x, y: x.neg_(),
    lambda x, y: x.detach().lt_(y.detach()),
    lambda x, y: x.fill_(1),
    lambda x, y: x.masked_fill_(y > 0, 2),
    lambda x, y: ctensor.neg(y.expand_as(x), out=x),
]


class RandomProgram:
    """A sequence of steps over a list of variables. The seed and the values so far determine each step."""

    def __init__(self, seed, device, dtypes, sizes):
        self.rng, self.device, self.dtypes = random.Random(seed), device, dtypes
        self.shape = [self.rng.choice(sizes) for _ in range(self.rng.randint(1, 3))]
        self.array_rng = np.random.default_rng(seed)
        self.variables = [self.make_tensor(self.shape) for _ in range(3)]
        self.leaves = [self.make_tensor(self.shape).float().requires_grad_() for _ in range(self.rng.randrange(3))]
        self.variables += self.leaves
        self.arrays, self.observations = [], []

    def make_tensor(self, shape):
        values = self.array_rng.integers(-LIMIT, LIMIT + 1, shape)
        return ctensor.tensor(values, dtype=self.rng.choice(self.dtypes), device=self.device)

    def choose_variable(self):
        """Prefer recent variables, so that chains form."""
        return self.variables[-1 - min(int(self.rng.expovariate(0.4)), len(self.variables) - 1)]

    def choose_operand(self, like):
        """Return a view of a variable, or else a new tensor, that broadcasts to `like`."""
        other = self.choose_variable()
        if other.ndim > like.ndim:
            other = other[(0,) * (other.ndim - like.ndim)]
        other = other.permute(self.rng.sample(range(other.ndim), other.ndim)) if self.rng.random() < 0.3 else other
        for dim in range(-other.ndim, 0):
            size = like.size(dim) if other.size(dim) >= like.size(dim) else 1
            other = other.narrow(dim, self.rng.randint(0, other.size(dim) - size), size)
        return other if self.rng.random() < 0.9 else self.make_tensor(like.shape)

    def choose_view(self, x):
        if x.ndim == 0:
            return x[None]
        dim, other_dim = self.rng.randrange(x.ndim), self.rng.randrange(x.ndim)
        start, step = self.rng.randrange(x.size(dim)), self.rng.choice([1, 1, 2, -1])
        views = [
            lambda: x[(slice(None),) * dim + (slice(start // 2 if step > 0 else None, None, step),)],
            lambda: x.transpose(dim, other_dim),
            lambda: x.select(dim, start),
            lambda: x.reshape(-1),
            lambda: x.reshape(-1, math.gcd(x.numel(), 12)),
            lambda: x.unfold(dim, min(x.size(dim), 2), 1) if x.ndim < 4 else x,
            lambda: x.diagonal() if x.ndim > 1 else x.expand(2, -1),
            lambda: x.detach(),
        ]
        return self.rng.choice(views)()

    def assign(self, value):
        self.variables.append(value)
        while len(self.variables) > 3 and self.rng.random() < 0.5:
            del self.variables[self.rng.randrange(len(self.variables) - 1)]

    # Steps

    def apply_unary(self, x):
        self.assign(self.rng.choice(UNARY_FUNCTIONS)(x).clamp(-LIMIT, LIMIT))

    def apply_binary(self, x):
        self.assign(self.rng.choice(BINARY_FUNCTIONS)(x, self.choose_operand(x)).clamp(-LIMIT, LIMIT))

    def take_view(self, x):
        self.assign(self.choose_view(x))

    def convert(self, x):
        self.assign(x.to(self.rng.choice(self.dtypes)))

    def convert_and_restore(self, x):
        dtype = self.rng.choice([ctensor.bool, ctensor.uint8, ctensor.uint32, ctensor.complex64, ctensor.float8_e5m2])
        y = x.detach().abs().to(dtype)
        y = y if dtype.itemsize == 1 and dtype.is_floating_point else y * y + y
        y = y.sum(-1) if dtype.is_complex and self.rng.random() < 0.5 else y
        self.assign((y.conj().real if dtype.is_complex else y).to(x.dtype).clamp(-LIMIT, LIMIT))

    def reinterpret(self, x):
        y = x.detach().float().reshape(-1) + 0.0
        if self.rng.random() < 0.5:
            bits = y.view(self.rng.choice([ctensor.int32, ctensor.int16]))
            bits = bits.bitwise_and_(-2) if self.rng.random() < 0.5 else bits & -2
            self.assign(bits.view(y.dtype).view(x.shape))
        else:
            pairs = ctensor.view_as_complex(y[: len(y) & -2].view(-1, 2)) * 1j if len(y) > 1 else y * (1 + 0j)
            self.assign(ctensor.view_as_real(pairs) if self.rng.random() < 0.5 else pairs.imag)

    def permute_many_dims(self, x):
        shape = [2] * min((x.numel() & -x.numel()).bit_length() - 1, self.rng.randint(5, 9)) + [-1]
        y = (-x).reshape(shape)
        y = y.permute(self.rng.sample(range(y.ndim), y.ndim)).contiguous()
        self.assign(y.view(x.shape).maximum(x))

    def copy_without_operator(self, x):
        functions = [
            copy.deepcopy,
            lambda x: pickle.loads(pickle.dumps(x)),
            lambda x: x.new_tensor(x.tolist()) if x.numel() < 4096 else x,
            lambda x: x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride()),
        ]
        self.assign(self.rng.choice(functions)(x.detach()))

    def replace_memory(self, x):
        y = -x.detach()
        z = y.abs()
        functions = [
            lambda: y.set_(z),
            lambda: setattr(y, "data", z),
            lambda: ctensor.utils.swap_tensors(y, z),
            lambda: y.untyped_storage().resize_(y.untyped_storage().nbytes() + 64),
            lambda: y.untyped_storage().fill_(0),
        ]
        self.rng.choice(functions)()
        self.assign(y.neg_().minimum(z))

    def checkpoint(self, x):
        function = self.rng.choice(UNARY_FUNCTIONS[:5])
        y = checkpoint(lambda x: function(x).clamp(-LIMIT, LIMIT), x, use_reentrant=False)
        if y.requires_grad:
            y.register_hook(lambda grad: None if grad is None else -grad)
        self.assign(y)

    def restart(self, x):
        self.assign(self.make_tensor(self.shape))

    def reduce(self, x):
        dims = self.rng.sample(range(x.ndim), self.rng.randint(0, x.ndim))
        function = self.rng.choice([ctensor.sum, ctensor.sum, ctensor.amax, ctensor.amin])
        self.assign(function(x.float(), dims, self.rng.random() < 0.5).clamp(-LIMIT, LIMIT))

    def multiply(self, x):
        if x.ndim:
            product = x.float() @ self.make_tensor([x.size(-1), self.rng.choice(self.shape)]).float()
            self.assign((product + self.choose_operand(product)).clamp(-LIMIT, LIMIT))

    def concatenate(self, x):
        if x.numel() < 4096 and x.ndim < 4:
            self.assign(ctensor.stack([x, -x], self.rng.randint(0, x.ndim)))

    def apply_stencil(self, x):
        for _ in range(self.rng.randint(1, 4) if x.ndim and len(x) > 8 else 0):
            x = (x[:-2] * x[2:] + x[1:-1].abs() - 3).clamp(-LIMIT, LIMIT) if len(x) > 2 else x
        self.assign(x)

    def iterate(self, x):
        y = self.choose_operand(x)
        for _ in range(self.rng.choice([2, 20])):
            x, y = (y - x).clamp(-LIMIT, LIMIT), x.minimum(1 - y).clamp(-LIMIT, LIMIT)
        self.assign(x)

    def write(self, x):
        target = self.choose_view(x) if self.rng.random() < 0.6 else x
        if not has_internal_overlap(target):
            self.rng.choice(IN_PLACE_FUNCTIONS)(target, self.choose_operand(target))

    def update_with_optimizer(self, x):
        if x.is_floating_point() and not has_internal_overlap(x):
            parameter = x.detach().requires_grad_()
            parameter.grad = parameter.detach() * 2
            ctensor.optim.SGD([parameter], lr=1).step()

    def write_by_index(self, x):
        if x.ndim and not has_internal_overlap(x):
            x[[0, -1]] = 3

    def share_with_numpy(self, x):
        if not x.is_cpu or x.dtype is ctensor.bfloat16 or has_internal_overlap(x):
            return
        if self.rng.random() < 0.5:
            self.arrays.append(self.rng.choice([ctensor.Tensor.numpy, np.asarray])(x.detach()))
        else:
            self.arrays.append(np.array(x.detach()))
            self.assign(ctensor.from_numpy(self.arrays[-1]))

    def write_array(self, x):
        if self.arrays:
            array = self.rng.choice(self.arrays)
            np.negative(array, out=array)
            self.observations.append(array.copy())
            self.arrays = self.arrays[self.rng.randrange(2) :]

    def branch(self, x):
        condition = x.sum() > 0 if self.rng.random() < 0.5 else x[(-1,) * x.ndim].item() > 0
        self.assign((x - 1 if condition else x + 1).clamp(-LIMIT, LIMIT))

    def raise_error(self, x):
        failures = [lambda: x[..., None].expand(*x.shape, 2) + x.new_ones(3), lambda: x.long() // (x.long() * 0)]
        self.assign(self.rng.choice(failures if x.is_cpu else failures[:1])())

    def run_in_thread(self, x):
        step = self.rng.choice([self.apply_binary, self.reduce, self.write])
        with concurrent.futures.ThreadPoolExecutor(1) as executor:
            executor.submit(self.compile(step) if self.rng.random() < 0.5 else step, x).result()

    def differentiate(self, x):
        if x.requires_grad:
            x.backward(self.make_tensor(x.shape).to(x.dtype), retain_graph=True)

    def run_steps(self, step_count):
        weights = {
            self.apply_unary: 8, self.apply_binary: 12, self.take_view: 7, self.convert: 2, self.restart: 2,
            self.reduce: 2, self.multiply: 1, self.concatenate: 1, self.apply_stencil: 2, self.iterate: 0.5,
            self.write: 5, self.write_by_index: 1, self.share_with_numpy: 1, self.write_array: 2, self.branch: 1,
            self.raise_error: 0.5, self.run_in_thread: 1, self.differentiate: 0.5, self.convert_and_restore: 1,
            self.reinterpret: 1, self.permute_many_dims: 1, self.copy_without_operator: 1, self.replace_memory: 1,
            self.checkpoint: 1, self.update_with_optimizer: 1,
        }  # fmt: skip
        for index in range(step_count):
            step = self.rng.choices(list(weights), list(weights.values()))[0]
            try:
                step(self.choose_variable())
            except RuntimeError as error:
                self.observations.append(f"step {index}, {step.__name__}: {error}")

    def run(self, compile, step_count):
        """Return the observations, the variables and the gradients. `compile` wraps each of two calls."""
        self.compile = compile
        for _ in range(2):
            compile(self.run_steps)(step_count)
            self.run_steps(2)
        for variable in self.variables:
            try:
                self.differentiate(variable)
            except RuntimeError as error:
                self.observations.append(str(error))
        return [*self.observations, *self.variables], [leaf.grad for leaf in self.leaves]


def has_internal_overlap(tensor):
    """Return whether two elements share memory, in which case a write has no defined result."""
    offsets = sum(index * stride for index, stride in zip(np.indices(tensor.shape), tensor.stride(), strict=True))
    return np.bincount(np.ravel(offsets - np.min(offsets))).max() > 1


def check_random_program(seed, device="cpu", dtypes=(ctensor.float32,), sizes=(1, 2, 3, 6, 17, 72), step_count=20):
    (expected, expected_grads), (actual, actual_grads) = (
        RandomProgram(seed, device, dtypes, sizes).run(compile, step_count)
        for compile in (lambda function: function, ctensor.compile)
    )
    for actual_value, expected_value in zip(actual, expected, strict=True):
        if isinstance(expected_value, ctensor.Tensor):
            assert describe_tensor(actual_value) == describe_tensor(expected_value), f"seed {seed}"
            actual_value, expected_value = to_numpy(actual_value), to_numpy(expected_value)
        np.testing.assert_array_equal(actual_value, expected_value, f"seed {seed}")
    tolerance = 0.05 if ctensor.bfloat16 in dtypes else 1e-4
    for actual_grad, expected_grad in zip(actual_grads, expected_grads, strict=True):
        assert (actual_grad is None) == (expected_grad is None), f"seed {seed}"
        if expected_grad is not None:
            scale = expected_grad.abs().max().item()
            np.testing.assert_allclose(
                to_numpy(actual_grad), to_numpy(expected_grad), 0, tolerance * scale, err_msg=f"seed {seed}"
            )


def describe_tensor(tensor):
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.requires_grad, tensor._version
