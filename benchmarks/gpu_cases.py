"""The cases of `gpu.py`, by family. `T` is the library, and the `make_` functions return the same values in each."""

from typing import NamedTuple


class Case(NamedTuple):
    setup: str
    statement: str  # an expression
    cupy_statement: str = ""  # empty if CuPy has no equivalent
    is_random: bool = False  # the values differ between libraries
    reads_values: bool = False  # the host's work depends on the values, so a no-op driver cannot run it


class Family(NamedTuple):
    target: float  # for the geometric mean of the ratios
    cases: dict[str, Case]


def create_shared_case(setup: str, statement: str, **fields: bool) -> Case:
    """Return a case that CuPy spells as PyTorch does."""
    return Case(setup, statement, statement, **fields)


def create_shared_cases(setup: str, *statements: str) -> dict[str, Case]:
    return {statement: create_shared_case(setup, statement) for statement in statements}


def create_gradient_case(setup: str, statement: str) -> Case:
    """Return a case that computes `statement` and its gradient with respect to `x`."""
    setup += f"\nx.requires_grad_(); result = {statement}; grad = make_floats(*result.shape).to(result.dtype)"
    return Case(setup, f"T.autograd.grad({statement}, x, grad)[0]")


def create_compiled_case(setup: str, function: str, arguments: str) -> Case:
    return Case(f"{setup}\ncompiled = T.compile({function})", f"compiled({arguments})")


def create_program_case(builder: str) -> Case:
    return Case(f"run_step = {builder}", "run_step()")


SMALL = "x, y, m, i = make_floats(300), make_floats(300), make_floats(24, 24), make_indices(300, 40)"
LARGE = "x, y = make_floats(10_000, 3072), make_floats(10_000, 3072)"
TOKENS = "x, w = make_halves(12_000, 1024), make_halves(1024)"
HEADS = "x = make_halves(4, 16, 2048, 64)"
IMAGES = "x, w = make_halves(48, 128, 28, 28), make_halves(128, 128, 3, 3)"
SQUARE = "x = make_floats(1500, 1500) + T.eye(1500, dtype=T.float32, **on_gpu) * 1500"
SMALL_SQUARES = "x = make_floats(20_000, 6, 6) + T.eye(6, dtype=T.float32, **on_gpu) * 6"
CAUSAL_ATTENTION = "F.scaled_dot_product_attention(x, x, x, is_causal=True)"
CHAIN = "lambda x, y: ((x * y + 1).tanh() - 0.5 * x).relu() / (y + 2)"
DECODING = "create_gpt_decoding_step(T, GPTShape(), 'bfloat16')"

FAMILIES = {
    "small calls": Family(2.5, {
        **create_shared_cases(SMALL, "x + y", "x * 2.0", "m.T + m", "x.sum()", "m @ m", "x[i]"),
        "zeros": create_shared_case("", "T.zeros(100, dtype=T.float32, **on_gpu)"),
        "item": create_shared_case(SMALL, "x[7].item()", reads_values=True),
        "gradient": create_gradient_case(SMALL, "(x * y).sigmoid()"),
    }),
    "pointwise": Family(1.1, {
        **create_shared_cases(LARGE, "x + y", "T.exp(x)", "x * y[0]", "x - y[:, :1]"),
        "sliced": create_shared_case(LARGE, "x[1:, 1:] + y[:-1, :-1]"),
        "transposed": create_shared_case("x = make_floats(5000, 5000)", "x + x.T"),
        "bfloat16 bias": Case(TOKENS, "x + w"),
        "to bfloat16": Case(LARGE, "x.bfloat16()"),
        "randn": Case("", "T.randn(30_000_000, device='cuda')", is_random=True),
    }),
    "reductions": Family(1.2, {
        **create_shared_cases(LARGE, "x.sum()", "x.sum(0)", "x.sum(1)", "x.argmax(1)"),
        "short rows": create_shared_case(LARGE, "x.reshape(-1, 12).sum(1)"),
        "variance": Case(IMAGES, "x.var((0, 2, 3))"),
        "cumsum": create_shared_case(LARGE, "x.reshape(-1).cumsum(0)"),
        "cumsum of rows": create_shared_case(LARGE, "x.cumsum(1)"),
    }),
    "copies": Family(1.5, {
        "transpose": Case(LARGE, "x.T.contiguous()", "x.T.copy()"),
        "channels last": Case(IMAGES, "x.contiguous(memory_format=T.channels_last)"),
        "cat": create_shared_case(LARGE, "T.concatenate([x, y], 1)"),
        "gather rows": create_shared_case(f"{LARGE}; i = make_indices(10_000, 6000)", "x[i]"),
        "mask": create_shared_case(f"{LARGE}; mask = y > 0.7", "x[mask]", reads_values=True),
        "colliding index_add": Case(f"{LARGE}; i = make_indices(50, 10_000)", "y[:50].index_add(0, i, x)"),
    }),
    "sorting": Family(1.2, {
        "sort": Case("x = make_floats(10_000_000)", "x.sort().values", "T.sort(x)"),
        "sort rows": Case("x = make_floats(20_000, 300)", "x.sort().values"),
        "topk": Case("x = make_floats(32, 128_256)", "x.topk(40).values"),
        "median": Case("x = make_floats(5_000_000)", "x.median()"),
        "unique": create_shared_case("i = make_indices(60_000, 5_000_000)", "T.unique(i)", reads_values=True),
        "bincount": create_shared_case("i = make_indices(1000, 10_000_000)", "T.bincount(i)", reads_values=True),
    }),
    "layers": Family(1.3, {
        "softmax gradient": create_gradient_case(TOKENS, "x.softmax(-1)"),
        "layer_norm gradient": create_gradient_case(TOKENS, "F.layer_norm(x, (1024,), w, w)"),
        "cross_entropy gradient": create_gradient_case(
            "x, i = make_floats(3000, 32_000), make_indices(32_000, 3000)", "F.cross_entropy(x, i)"
        ),
        "embedding gradient": create_gradient_case(f"{TOKENS}; i = make_indices(12_000, 8, 2048)", "F.embedding(i, x)"),
        "attention": Case(HEADS, CAUSAL_ATTENTION),
        "attention gradient": create_gradient_case(HEADS, CAUSAL_ATTENTION),
        "attention of one query": Case(HEADS, "F.scaled_dot_product_attention(x[:, :, :1], x, x)"),
        "conv2d": Case(IMAGES, "F.conv2d(x, w, padding=1)"),
        "conv2d gradient": create_gradient_case(IMAGES, "F.conv2d(x, w, padding=1)"),
    }),
    "libraries": Family(1.0, {
        "float32 matmul": create_shared_case(LARGE, "x.T @ y"),
        "linear": Case(f"{TOKENS}; w, b = make_halves(4096, 1024), make_halves(4096)", "F.linear(x, w, b)"),
        "linear of one row": Case(TOKENS, "F.linear(w[None], x)"),
        "solve": create_shared_case(SQUARE, "T.linalg.solve(x, x[:, :16])", reads_values=True),
        "cholesky": create_shared_case(f"{SQUARE}; x = x + x.T", "T.linalg.cholesky(x)", reads_values=True),
        "batched inverse": create_shared_case(SMALL_SQUARES, "T.linalg.inv(x)", reads_values=True),
        "rfft": create_shared_case(LARGE, "T.fft.rfft(x)"),
    }),
    "transfers": Family(2.5, {
        "upload 200 MB": create_shared_case("array = np.ones(50_000_000, 'f')", "upload(array)"),
        "upload 2 MB": create_shared_case("array = np.ones(500_000, 'f')", "upload(array)"),
        "upload a mapped file": create_shared_case(
            "np.ones(50_000_000, 'f').tofile(path)", "upload(np.memmap(path, 'f', 'c'))"
        ),
        "download 200 MB": Case("x = make_floats(50_000_000)", "x.cpu()", "x.get()", reads_values=True),
        "load 300 MB": Case("T.save([T.ones(1_500_000) for _ in range(50)], path)", "T.load(path, 'cuda')[3]"),
    }),
    "programs": Family(1.5, {
        "GPT-2 step, bfloat16": create_program_case("create_gpt_training_step(T, GPTShape(), 8, 'bfloat16')"),
        "GPT-2 step, autocast": create_program_case("create_gpt_training_step(T, GPTShape(), 8, 'autocast')"),
        "GPT-2 token": create_program_case(DECODING),
        "CNN step, autocast": create_program_case("create_cnn_training_step(T, 64, 128, 'autocast')"),
    }),
    "compiled": Family(1.2, {
        "small chain": create_compiled_case(SMALL, CHAIN, "x, y"),
        "chain": create_compiled_case(LARGE, CHAIN, "x, y"),
        "transposed chain": create_compiled_case(f"{LARGE}; y = y.T.contiguous().T", CHAIN, "x, y"),
        "option prices": create_compiled_case(f"{LARGE}; x += 1; y += 1; z = x + y", "price_options", "x, y, z"),
        "heat stencil": create_compiled_case(LARGE, "diffuse_heat", "x"),
        "squared error": create_compiled_case(LARGE, "lambda x, y: ((x - y) ** 2).mean()", "x, y"),
        "column sums": create_compiled_case(LARGE, "lambda x, y: (x * y.exp()).sum(0)", "x, y"),
        "RMS norm": create_compiled_case(TOKENS, "normalize_rms", "x, w"),
        "RMS norm gradient": create_gradient_case(f"{TOKENS}; compiled = T.compile(normalize_rms)", "compiled(x, w)"),
        "GPT-2 step, autocast": create_program_case(
            "create_gpt_training_step(T, GPTShape(), 8, 'autocast', is_compiled=True)"
        ),
    }),
    "graphs": Family(1.0, {
        "GPT-2 token": create_program_case(f"capture_step(T, {DECODING})"),
        "small GPT step": create_program_case(
            "capture_step(T, create_gpt_training_step(T, GPTShape(96, 128, 128, 4, 4), 16, 'float32', True))"
        ),
    }),
}  # fmt: skip
