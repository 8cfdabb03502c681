"""Stacking, splitting, reversing, repeating, diagonals and triangles."""

import numpy as np

from tests.opinfo.calls import Sample, call

CALLS = [
    *(call(name, Sample(3, 4)) for name in ("H", "mH", "adjoint", "fliplr", "flipud", "trace", "diag", "diagflat")),
    *(
        call(f"atleast_{ndim}d", *args)
        for ndim in (1, 2, 3)
        for args in ([Sample()], [Sample(2), Sample(2, 3)], [[Sample(1, 2, 3)]])
    ),
    call("broadcast_shapes", (3, 1), (2, 1, 4), ()).replace(transform=tuple, derivatives=0),
    call("broadcast_tensors", Sample(3, 1), Sample(2, 1, 4), Sample()),
    *(call(name, [Sample(3), Sample(3)]) for name in ("hstack", "vstack", "row_stack", "dstack", "column_stack")),
    *(call(name, [Sample(3, 2, 2), Sample(3, 2, 2)]) for name in ("hstack", "vstack", "dstack", "column_stack")),
    call("tensor_split", Sample(2, 7), 3, 1),
    call("tensor_split", Sample(7), [5, 2, -1, 9]),
    *(
        call(name, Sample(4, 6, 2), indices_or_sections)
        for name in ("vsplit", "hsplit", "dsplit")
        for indices_or_sections in (2, [1, 3])
    ),
    call("flip", Sample(2, 3, 4), (0, -1)),
    call("flip", Sample(), (0,)),
    call("roll", Sample(3, 4), 5),
    call("roll", Sample(3, 4), (-1, 4, 2), (0, 1, 1)),
    *(call("rot90", Sample(2, 3, 4), k, (2, 0)) for k in (-1, 0, 1, 2)),
    call("repeat", Sample(2, 3), 2, 1, 3),
    call("repeat", Sample(1, 3), (0, 2)),
    call("tile", Sample(2, 3), (2,)),
    call("repeat_interleave", Sample(2, 3), 2),
    call("repeat_interleave", Sample(2, 3), np.array([2, 0, 3]), -1, output_size=5),
    call("repeat_interleave", np.array([0, 3, 0, 1, 0])),
    *(call("meshgrid", Sample(2), Sample(3), Sample(), indexing=indexing) for indexing in ("ij", "xy")),
    call("cartesian_prod", Sample(2), Sample(3), Sample(2)),
    call("diag", Sample(3), -2),
    call("diag_embed", Sample(2, 3), 1, 2, 0),
    call("fill_diagonal_", Sample(7, 3), 1, True).replace(derivatives=0),
    call("fill_diagonal_", Sample(3, 3, 3), 1).replace(derivatives=0),
    *(call(name, Sample(2, 3, 5), diagonal) for name in ("tril", "triu") for diagonal in (-9, -1, 0, 2)),
    *(call(name, 3, 5, offset) for name in ("tril_indices", "triu_indices") for offset in (-1, 0, 7)),
    call("block_diag", Sample(2, 3), Sample(), Sample(2), Sample(0, 1)),
]
