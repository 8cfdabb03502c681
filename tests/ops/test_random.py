"""For a given seed, the samples and the generator state match those of PyTorch on the CPU."""

import copy
import pickle
import random
import threading

import numpy as np
import pytest
import torch

import ctensor
from tests.support.reference import (
    COMPLEX_DTYPES,
    FLOAT_DTYPES,
    INTEGER_DTYPES,
    assert_both_raise,
    assert_matches_torch,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LAYOUTS = [
    *(f"ones({size}, dtype=d)" for size in ["()", 0, 5, 15, 16, 37, 48, 2100]),
    "ones(5, 7, dtype=d).t()",
    "ones(5, 14, dtype=d)[:, ::2].t()",
    "ones(2, 3, 4, dtype=d).permute(1, 2, 0)[1:]",
]
REAL_DTYPES = ["bool", *INTEGER_DTYPES, *FLOAT_DTYPES]
DTYPES_BY_FILL = {
    "uniform_()": FLOAT_DTYPES + COMPLEX_DTYPES,
    "uniform_(-3, 7.1)": FLOAT_DTYPES + COMPLEX_DTYPES,
    "normal_()": FLOAT_DTYPES + COMPLEX_DTYPES,
    "normal_(2, 3)": FLOAT_DTYPES + COMPLEX_DTYPES,
    "random_()": REAL_DTYPES,
    "random_(2)": REAL_DTYPES,
    "random_(3, 100)": REAL_DTYPES[1:],
    "random_(3, None)": REAL_DTYPES[1:],
    "random_(-(2**28), 2**28)": ["int32", "int64", "bfloat16", "float32", "float64"],
    "bernoulli_(0.3)": REAL_DTYPES,
    "bernoulli_(full(x.shape, 0.4))": REAL_DTYPES,
    "bernoulli_(full(x.shape[-1:], 0.4, dtype=float64))": ["bool", "float32"],
    "exponential_(2)": FLOAT_DTYPES,
    "cauchy_(1, 2)": FLOAT_DTYPES,
    "geometric_(0.2)": REAL_DTYPES[1:],
    "log_normal_(0, 0.5)": FLOAT_DTYPES,
}


def assert_same_samples(code, dtype="float32", seed=1):
    """Compare the result, then the generator state through further samples. The first randn caches a sample."""

    def compute_results(library):
        library.manual_seed(seed)
        return (
            library.randn(1),
            eval(code, vars(library) | {"d": getattr(library, dtype), "np": np}),
            library.randn(3),
            library.randint(2**20, (2,)),
        )

    return assert_matches_torch(compute_results)[1]


@pytest.mark.parametrize(
    ("fill", "dtype"), [(fill, dtype) for fill, dtypes in DTYPES_BY_FILL.items() for dtype in dtypes]
)
def test_random_fill_matches_pytorch(fill, dtype):
    for seed, layout in enumerate(LAYOUTS):
        assert_same_samples(f"(x := {layout}).{fill}", dtype, seed)


@pytest.mark.parametrize(
    "code",
    [
        "rand(2, 3)", "randn(100_003)", "rand_like(ones(4, 5).t())", "randn_like(ones(4, 5).t())",
        "randn(3, out=ones(3))",
        "randint(5, (9,))", "randint(np.int64(2), tensor(9), size=(9,))", "randint(low=1, high=5, size=(9,))",
        "randint(2**28 - 1, (9,))", "randint(2**28, (9,), dtype=int32)", "randint(-(2**63), 2**63 - 1, (9,))",
        "randint(2, (9,), dtype=bool)", "randint_like(ones(9), 2, 5)", "arange(9).random_(-(2**63), None)",
        "ones(9).random_(**{'from': 3, 'to': 9})", "ones(9).random_(to=9)", "ones(9).uniform_(**{'from': 3, 'to': 9})",
        "randperm(0)", "randperm(1)", "randperm(5000)", "randperm(9, dtype=float16)", "normal(1, 2, (20,))",
        "normal(arange(20.0), 2)", "normal(1, arange(3.0))", "normal(ones(3), ones(2, 3))", "normal(ones(5, 4).t())",
        "normal(ones(3), ones(3).double())", "bernoulli(rand(4, 3).t())", "bernoulli(ones(4, 3).t(), 0.5)",
        "multinomial(rand(9), 1)", "multinomial(rand(3, 9), 4)", "multinomial(rand(3, 9), 20, True)",
        "multinomial(rand(9, 3).t().double(), 9)", "multinomial(tensor([0.0, 1, 0, 2, 0]), 50, True)",
    ],
)  # fmt: skip
def test_random_function_matches_pytorch(code):
    assert_same_samples(code)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_randint_matches_pytorch_beyond_float_precision(dtype):
    rng = random.Random(0)
    for _ in range(40):
        low, high = sorted(rng.sample(range(-60_000, 60_000, 2999), 2))
        scale = 10_001 if dtype == "float32" else 1
        assert_same_samples(f"randint({low * scale}, {high * scale}, (50,), dtype=d).double()", dtype)


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
def test_random_covers_full_range_of_unsigned_dtypes(dtype):
    samples = ctensor.empty(500, dtype=getattr(ctensor, dtype)).random_().tolist()
    assert min(samples) < 0.1 * np.iinfo(dtype).max < 0.9 * np.iinfo(dtype).max < max(samples)


@pytest.mark.parametrize("code", ["bernoulli(p)", "normal(p, 1)", "normal(0, p)"])
def test_sample_gradient_is_zero(code):
    assert_same_samples(f"autograd.grad([p := full((3,), 0.5, requires_grad=True), {code}][1].sum(), p)")


@pytest.mark.parametrize("seed", [0, 2**32 + 5, 2**64 - 1, -1])
def test_manual_seed_matches_pytorch(seed):
    assert_same_samples("initial_seed(), rand(3)", seed=seed)
    assert_matches_torch(
        lambda library: (
            library.Generator().initial_seed(),
            library.rand(3, generator=library.Generator().manual_seed(seed)),
        )
    )


@pytest.mark.parametrize("word_count", [0, 1, 619, 620, 621, 624, 2000])
@pytest.mark.parametrize(("source", "target"), [(torch, ctensor), (ctensor, torch)])
def test_rng_state_is_interchangeable_with_pytorch(source, target, word_count):
    source.manual_seed(7)
    source.rand(word_count), source.randn(min(word_count, 1))
    target.set_rng_state(target.tensor(source.get_rng_state().numpy()))
    assert target.initial_seed() == 7
    assert_matches_torch(lambda library: (library.randn(3), library.rand(700)))


@pytest.mark.parametrize("thread_count", [1, 2, 3, 7])
@pytest.mark.parametrize("length", [32_767, 32_768, 50_001, 200_003])
def test_long_fills_match_pytorch_for_any_thread_count(thread_count, length):
    def draw_samples(library):
        library.manual_seed(length)
        return [
            library.rand(5),
            library.rand(length),
            library.rand(length, dtype=library.float64),
            library.randint(-3, 1000, [length]),
            library.randint(2**40, [length]),
            library.randint(100, [length], dtype=library.uint8),
            library.randn(length).isfinite(),  # its last bits differ, but it must consume the same words
            library.rand(700),
        ]

    ctensor.set_num_threads(thread_count)
    for actual, expected in zip(draw_samples(ctensor), draw_samples(torch), strict=True):
        np.testing.assert_array_equal(actual.numpy(), expected.numpy())


def test_generators_are_independent_and_can_be_copied():
    generator = ctensor.Generator()
    assert generator.seed() == generator.initial_seed()
    ctensor.randn(1, generator=generator)
    copies = [generator.clone_state(), copy.deepcopy(generator), pickle.loads(pickle.dumps(generator))]
    assert len({tuple(ctensor.randn(3, generator=instance).tolist()) for instance in [generator, *copies]}) == 1
    assert_matches_torch(lambda library: library.rand(3))


@pytest.mark.parametrize(("name", "size"), [("rand", 200_000), ("randn", 200_003)])
def test_threads_consume_disjoint_parts_of_one_random_sequence(name, size):
    chunks = []
    ctensor_factory, torch_factory = getattr(ctensor, name), getattr(torch, name)
    threads = [threading.Thread(target=lambda: chunks.append(ctensor_factory(size).numpy())) for _ in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    actual, expected = (
        sorted(chunk_list, key=lambda chunk: chunk[0])
        for chunk_list in (chunks, [torch_factory(size).numpy() for _ in range(4)])
    )
    np.testing.assert_allclose(actual, expected, rtol=0, atol=0 if name == "rand" else 1e-5)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("sample_count", [1, 2])
def test_multinomial_is_unbiased_for_extreme_weights(dtype, sample_count):
    limits = ctensor.finfo(dtype := getattr(ctensor, dtype))
    for weight in (limits.max, limits.tiny * limits.eps):
        samples = ctensor.tensor([0, weight, weight], dtype=dtype).expand(4000, 3).multinomial(sample_count, True)
        assert samples.min() == 1 and abs(samples.double().mean() - 1.5) < 0.04


def test_multinomial_never_selects_zero_float16_weight():
    ctensor.manual_seed(28807)
    assert not ctensor.empty(1000, dtype=ctensor.float16).exponential_().all()
    ctensor.manual_seed(28807)
    assert (ctensor.arange(1000) == 999).half().multinomial(1) == 999


@pytest.mark.parametrize(
    "code",
    [
        "randn(2, dtype=int64)", "rand(2, generator=3)", "ones(2).uniform_(2, 1)", "ones(2).normal_(0, -1)",
        "randint(3, 3, (2,))", "randint(5.0, (2,))", "randint(300, (2,), dtype=uint8)", "ones(2).random_(2.5)",
        "ones(2).random_(1, 2, 3)", "randperm(-1)", "randperm(257, dtype=uint8)", "bernoulli(tensor(2.0))",
        "ones(3).bernoulli_(nan)", "ones(3).bernoulli_(ones(2, 3))", "normal(0, -ones(2))", "ones(2).exponential_(0)",
        "ones(2).geometric_(1)", "multinomial(ones(3), 4)", "multinomial(zeros(3), 1)", "multinomial(-ones(3), 1)",
        "randint(low=5, size=(2,))", "ones(2).uniform_(0.2, **{'from': 0.5})", "multinomial(ones(3), 1.0)",
        "manual_seed(2**64)", "set_rng_state(ones(5056))", "set_rng_state(zeros(5056, dtype=uint8))",
    ],
)  # fmt: skip
def test_invalid_arguments_raise_without_advancing_generator(code):
    initial_state = ctensor.get_rng_state().tolist()
    assert_both_raise(lambda library: eval(code, dict(vars(library))))
    assert ctensor.get_rng_state().tolist() == initial_state
