"""Pass the finished blocks of a kernel's result to its epilogue, in runs that are as long as possible."""

from ctensor._shape cimport ceil_div
from ctensor.cpu.thread_pool cimport parallel_for

cdef enum:
    CHUNK_LENGTH = 4096
    ELEMENT_COST = 4

cdef struct EpilogueJob:
    const Epilogue* epilogue
    Index numel


cdef void apply_epilogue_to_block(const BoundEpilogue* bound, const char* data, int ndim, const Index* sizes,
                                  const Index* strides) noexcept nogil:
    cdef Index[MAX_BLOCK_DIMS + 1] counts, steps, indices  # in elements, after a dimension 0 that is contiguous
    cdef int order[MAX_BLOCK_DIMS]
    cdef int d, position, last = 0, count = 0
    if bound.epilogue == NULL:
        return
    for d in range(ndim):
        if sizes[d] <= 0:
            return
        if sizes[d] > 1:
            position = count
            while position and strides[order[position - 1]] > strides[d]:
                order[position] = order[position - 1]
                position -= 1
            order[position], count = d, count + 1
    counts[0], steps[0], counts[1], steps[1] = 1, 1, 1, 0
    for d in order[:count]:
        if strides[d] == counts[last] * steps[last] * bound.itemsize:
            counts[last] *= sizes[d]
        else:
            last += 1
            counts[last], steps[last], indices[last] = sizes[d], strides[d] // bound.itemsize, 0
    cdef Index start = (data - bound.result) // bound.itemsize
    while True:
        bound.epilogue.apply(bound.epilogue.context, start, counts[0], counts[1], steps[1] if last else counts[0])
        for d in range(2, last + 1):
            indices[d], start = indices[d] + 1, start + steps[d]
            if indices[d] < counts[d]:
                break
            indices[d], start = 0, start - counts[d] * steps[d]
        else:
            return


cdef void apply_to_chunks(void* context, Index begin, Index end) noexcept nogil:
    cdef const EpilogueJob* job = <EpilogueJob*>context
    cdef Index length = min(end * CHUNK_LENGTH, job.numel) - begin * CHUNK_LENGTH
    job.epilogue.apply(job.epilogue.context, begin * CHUNK_LENGTH, length, 1, length)


cdef void apply_epilogue_to_result(const Epilogue* epilogue, Index numel) noexcept:
    cdef EpilogueJob job = EpilogueJob(epilogue, numel)
    if epilogue != NULL:
        parallel_for(apply_to_chunks, &job, ceil_div(numel, CHUNK_LENGTH), ELEMENT_COST * min(numel, CHUNK_LENGTH))
