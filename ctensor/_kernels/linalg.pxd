"""The dense matrix routines of a GPU, most of which are calls of cuSOLVER or cuBLAS under LAPACK's names.

Each operand is a contiguous batch, and `strides[0]` is the size of one item in bytes. Matrices are column-major and
have no padding. `cuda/_libraries/cusolver.py` gives the operands and the options of the library's routines. The others:

linalg.compute_row_order(order, pivots; row_count, pivot_count)
    Write the int64 index of the row that LAPACK's 1-based int32 swaps move to each position.
linalg.apply_reflections(matrices, reflections, scales; row_count, column_count, reflection_count)
    Multiply `matrices` from the left by the product of the reflections that geqrf has packed.
"""

from cpython.object cimport PyObject

from ctensor._shape cimport Index

cdef struct LinalgParams:
    Index batch_size
    int operand_count
    PyObject* name  # borrowed; the kernel's name within the family
    PyObject* options  # borrowed; a dict of sizes and flags
