cdef int accumulate_gradients(object tensors, object grad_tensors, object retain_graph, bint create_graph,
                              object inputs) except -1
