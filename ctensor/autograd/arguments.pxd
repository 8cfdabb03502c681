cdef list parse_grad_tensors(object tensors, str name, str function_name)
cdef list make_root_grads(list outputs, object supplied_grads, str function_name)
