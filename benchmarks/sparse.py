"""Time sparse-by-dense products beside PyTorch and SciPy, in COO and CSR.

A ratio is the fastest peer's time over ctensor's.

The peers' CSR matrices are converted beforehand. ctensor indexes its entries in its first product, whose time is
reported separately. Each library runs in a process of its own, so that one's idle threads do not slow another.
"""

import importlib
import multiprocessing
import timeit
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import scipy.sparse

MATRICES = [(2_000, 20_000), (20_000, 1_000_000), (1_000_000, 1_000_000)]  # size and nnz
WIDTHS = [1, 4, 16, 64]
CASES = [(*matrix, coalesced, width) for matrix in MATRICES for coalesced in (True, False) for width in WIDTHS]
CASE_SECONDS = 0.1


def measure_min_seconds(call: Callable[[], Any]) -> float:
    first_seconds = timeit.timeit(call, number=1)
    return min(
        first_seconds, *timeit.repeat(call, number=1, repeat=min(max(int(CASE_SECONDS / first_seconds), 2), 200))
    )


def measure_case(name: str, size: int, nnz: int, coalesced: bool, width: int) -> dict[str, float]:
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(1)
    keys = rng.choice(size * size, nnz, replace=False)
    indices, values = np.stack(np.divmod(np.sort(keys) if coalesced else keys, size)), rng.random(nnz, "f")
    dense = rng.random((size, width) if width > 1 else size, "f")
    if name == "scipy":
        coo = scipy.sparse.coo_array((values, tuple(indices.astype("i"))), (size, size))
        csr = coo.tocsr()
    else:
        library = importlib.import_module(name)
        coo = library.sparse_coo_tensor(indices, values, (size, size), is_coalesced=coalesced)
        dense = library.tensor(dense)
        if name == "ctensor":
            return {
                "first": timeit.timeit(lambda: coo @ dense, number=1),
                name: measure_min_seconds(lambda: coo @ dense),
            }
        csr = coo.to_sparse_csr()
    return {
        f"{name} coo": measure_min_seconds(lambda: coo @ dense),
        f"{name} csr": measure_min_seconds(lambda: csr @ dense),
    }


def main() -> None:
    rows: list[dict[str, float]] = [{} for _ in CASES]
    for name in ("torch", "scipy", "ctensor"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            for row, case in zip(rows, CASES, strict=True):
                row |= pool.submit(measure_case, name, *case).result()
    print(*(f"{title:>9}" for title in ("size", "nnz", "coalesced", "width", *rows[0], "ratio")), " (ms)")
    for row, case in zip(rows, CASES, strict=True):
        ratio = min(seconds for name, seconds in row.items() if " " in name) / row["ctensor"]
        print(*(f"{value!s:>9}" for value in case), *(f"{1e3 * s:9.3f}" for s in row.values()), f"{ratio:8.2f}x")


if __name__ == "__main__":
    main()
