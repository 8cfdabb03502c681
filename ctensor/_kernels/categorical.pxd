from ctensor._shape cimport Index

cdef struct CategoricalParams:
    # categorical.sample(samples, weights, uniforms), only on a GPU: write an int64 index for each contiguous row of
    # `weights`, chosen by two float64 `uniforms`. A row that is not a distribution is a deferred error.
    Index row_count  # at most 2**30
    Index category_count  # at most 2**20
