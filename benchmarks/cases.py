"""The cases that compare.py times. `T` is the library under test."""

from typing import NamedTuple


class Case(NamedTuple):
    name: str
    setup: str
    statement: str
    numpy: str | None = None  # NumPy's statement where it differs; empty if NumPy has no equivalent
    ctensor_statement: str | None = None  # for an interface that PyTorch lacks

    def get_statement(self, library: str) -> str:
        statement = {"numpy": self.numpy, "ctensor": self.ctensor_statement}.get(library)
        return self.statement if statement is None else statement


def make_backward_case(name: str, setup: str, loss: str) -> Case:
    return Case(name, setup, f"w.grad = None; ({loss}).backward()", "")


SMALL_SETUP = "a, b = make_floats(3, 5), make_floats(3, 5)"
CACHED_SETUP = "a, b, row = make_floats(300, 700), make_floats(300, 700), make_floats(700)"
LARGE_SETUP = "a, b = make_floats(3000, 5000), make_floats(3000, 5000)"
TABLE_SETUP = "a = make_floats(6000, 600)"

FAMILIES = {
    "call": [
        Case("operator: a + b", SMALL_SETUP, "a + b"),
        Case("function: add(a, b)", SMALL_SETUP, "T.add(a, b)"),
        Case("method: a.add(b)", SMALL_SETUP, "a.add(b)", "a + b"),
        Case("out=", SMALL_SETUP + "; c = a + b", "T.add(a, b, out=c)"),
        Case("in place", SMALL_SETUP, "a.__iadd__(b)"),
        Case("scalar: a / 3", SMALL_SETUP, "a / 3"),
        Case("sin", SMALL_SETUP, "T.sin(a)"),
        Case("sum of an axis", SMALL_SETUP, "a.sum(0)"),
        Case("view", SMALL_SETUP, "a.view(5, 3)", "a.reshape(5, 3)"),
        Case("column", SMALL_SETUP, "a[:, 1]"),
        Case("ones", "", "T.ones((3, 5))"),
        Case("from a list", "v = [[1.5, 2.5], [3.5, 4.5]]", "T.tensor(v)", "np.array(v, 'f')"),
    ],
    "pointwise": [
        Case("multiply 210k", CACHED_SETUP, "a * b"),
        Case("multiply 15M", LARGE_SETUP, "a * b"),
        Case("subtract a row 210k", CACHED_SETUP, "a - row"),
        Case("every other column 210k", CACHED_SETUP, "a[:, ::2] * 3"),
        Case("sin 3k", "a = make_floats(3000)", "T.sin(a)"),
        Case("sin 210k", CACHED_SETUP, "T.sin(a)"),
        Case("exp 15M", LARGE_SETUP, "T.exp(a)"),
        Case("exp float64 210k", "a = make_floats(210_000, dtype='d')", "T.exp(a)"),
        Case("clip 210k", CACHED_SETUP, "a.clip(0.7, 1.2)"),
        Case("normalize pixels 6M", "a, m = make_integers(256, 2_000_000, 3, dtype='B'), make_floats(3)", "a * m"),
        Case("float16 add 3.6M", "a = make_floats(6000, 600, dtype='e')", "a + a"),
    ],
    "reduce": [
        Case("sum 3k", "a = make_floats(3000)", "a.sum()"),
        Case("sum 3.6M", TABLE_SETUP, "a.sum()"),
        Case("mean of columns", TABLE_SETUP, "a.mean(0)"),
        Case("sum of rows of 6", "a = make_floats(400_000, 6)", "a.sum(1)"),
        Case("argmin of rows", TABLE_SETUP, "a.argmin(1)"),
        Case("variance of rows", TABLE_SETUP, "a.var(1)", "a.var(1, ddof=1)"),
        Case("cumsum down columns", TABLE_SETUP, "a.cumsum(0)"),
        Case("log_softmax", TABLE_SETUP, "a.log_softmax(1)", ""),
    ],
    "move": [
        Case("transpose 15M", LARGE_SETUP, "a.T.contiguous()", "a.T.copy()"),
        Case("cat 30M", LARGE_SETUP, "T.concatenate([a, b])"),
        Case("stack 300 vectors", "v = [make_floats(100) for _ in range(300)]", "T.stack(v)", "np.array(v)"),
        Case("take rows", "a, i = make_floats(200_000, 40), make_integers(200_000, 5000)", "a[i]"),
        Case("take by mask", CACHED_SETUP + "; m = a < b", "a[m]"),
    ],
    "random": [
        Case("uniform 500k", "", "T.rand(500_000)", "rng.random(500_000, 'f')"),
        Case("normal 500k", "", "T.randn(500_000)", "rng.standard_normal(500_000, 'f')"),
        Case("integers 500k", "", "T.randint(77, (500_000,))", "rng.integers(77, size=500_000)"),
        Case("permutation 500k", "", "T.randperm(500_000)", "rng.permutation(500_000)"),
    ],
    "matmul": [
        Case("3 x 5 x 3", SMALL_SETUP, "a @ b.T"),
        Case("48 x 48", "a, b = make_floats(48, 48), make_floats(48, 48)", "a @ b"),
        Case("700 x 700", "a, b = make_floats(700, 700), make_floats(700, 700)", "a @ b"),
        Case("matrix by vector", TABLE_SETUP + "; v = make_floats(600)", "a @ v"),
        Case("5000 of 6 x 6", "a = make_floats(5000, 6, 6)", "a @ a"),
    ],
    "order": [
        Case("argsort 700k", "a = make_floats(700_000)", "a.argsort(stable=True)"),
        Case("sort rows of 60", "a = make_floats(5000, 60)", "a.sort(1)", "np.take_along_axis(a, a.argsort(1), 1)"),
        Case("top 5 of rows", TABLE_SETUP, "a.topk(5)", ""),
        Case("unique of 700k floats", "a = make_floats(700_000)", "T.unique(a)"),
        Case("bincount 700k", "a = make_integers(300, 700_000)", "T.bincount(a)"),
    ],
    "autograd": [
        make_backward_case("small expression", "w = make_floats(3, 5).requires_grad_()", "(w.sin() * w).mean()"),
        make_backward_case(
            "row by row", "w = make_floats(50, 8).requires_grad_()", "sum(row.exp().sum() for row in w)"
        ),
        make_backward_case(
            "two layers",
            "x, v, w = make_floats(64, 20), make_floats(30, 4), make_floats(20, 30).requires_grad_()",
            "((x @ w).tanh() @ v).log_softmax(1)[:, 0].mean()",
        ),
        make_backward_case("pointwise 3.6M", "w = make_floats(6000, 600).requires_grad_()", "(w.sigmoid() * w).sum()"),
    ],
}
