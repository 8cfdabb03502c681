from ctensor._backend cimport RandomEngine
from ctensor._core cimport Tensor
from ctensor._runtime.generator cimport Generator

cdef RandomEngine get_engine(Tensor target, Generator generator)
