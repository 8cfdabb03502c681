from ctensor._backend cimport Block
from ctensor._shape cimport Index

cdef int run_transfer(Block target_block, char* target, Block source_block, char* source, Index nbytes,
                      bint blocking) except -1
