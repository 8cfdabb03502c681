from ctensor._backend cimport RandomEngine
from ctensor._shape cimport Index
from ctensor.cpu.kernel_table cimport MT19937State
from ctensor.cpu.thread_pool cimport TaskFunction

cdef struct EngineState:
    MT19937State mt19937  # first, so that the pointer which `run_with_engine` sets also addresses this struct
    double cached_normal  # the second value of a Box-Muller pair
    bint has_cached_normal

cdef int run_with_engine(RandomEngine engine, TaskFunction function, void* task, MT19937State** state,
                         Index cost) except -1
