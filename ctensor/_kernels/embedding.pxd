from ctensor._shape cimport Index

cdef struct EmbeddingParams:
    # `indices` has `index_count` contiguous int64 values. On a GPU, those outside [0, row_count) are skipped.
    # embedding.forward(out, weight, indices): copy rows of `weight`, which are contiguous, to the contiguous `out`.
    # embedding.backward(grad_weight, grad, indices, bag_ids, scales): add the sum of the rows of `grad` that have each
    # index to that row of `grad_weight`. Both are contiguous, and have the same compute dtype. The optional `bag_ids`
    # gives each index its row of `grad`, or -1 for none, and the optional `scales` a factor in the compute dtype.
    # embedding.bag_dot(out, grad, indices, bag_ids, weight): for each index, write the dot product of its rows of
    # `grad` and `weight`, in their compute dtype, or 0 if it has no row.
    Index index_count, row_count, row_length
    Index row_stride  # of `weight`, in bytes
    Index padding_index  # a row that gets no gradient, or -1
    bint scale_by_frequency  # add the mean instead of the sum

cdef enum BagMode:
    BAG_SUM, BAG_MEAN, BAG_MAX

cdef struct EmbeddingBagParams:
    # embedding.bag(out, sizes, bag_ids, argmax, weight, indices, offsets, scales): reduce the rows at the indices from
    # each offset to the next, or to the end, apart from `padding_index`, and count them in `sizes`. An empty bag gives
    # zeros. The optional `bag_ids` receives the bag of each such index, and `argmax` the row of each maximum. The
    # kernel checks `offsets`. The operands other than `weight` are contiguous.
    EmbeddingParams table
    BagMode mode
    Index bag_count, offset_count
