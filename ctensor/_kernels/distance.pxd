from ctensor._shape cimport Index

cdef struct PdistParams:
    # distance.pdist(distances, points): write the p-norm of the difference of each pair of rows i < j, ordered by i.
    # distance.pdist_backward(grad_points, points, distances, grad): write the gradient, for p > 0.
    # The operands are contiguous, and all float32 or all float64. There are at least two points and one feature.
    Index point_count, feature_count
    double p

cdef struct CdistParams:
    # distance.cdist(distances, points, others), only on the CPU: for each batch, write the matrix of the distances from
    # each of its points to each of its others. The operands are as above, and not empty. p is 1 or infinite.
    PdistParams points
    Index batch_count, other_count
