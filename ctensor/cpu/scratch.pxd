"""Scratch memory that a worker allocates without the GIL."""

from ctensor._shape cimport Index

cdef extern from "<cstdlib>" nogil:
    """
    struct ScratchBuffer {
        char* data = nullptr;
        Py_ssize_t nbytes = 0;
        ScratchBuffer() = default;
        ScratchBuffer(const ScratchBuffer&) = delete;
        ~ScratchBuffer() { release(); }
        void release() { free(data), data = nullptr, nbytes = 0; }
        bool reserve(Py_ssize_t count) {
            if (data && count <= nbytes) return true;
            release();
            count = count ? (count + 63) & -64 : 64;
            data = static_cast<char*>(aligned_alloc(64, count));
            nbytes = data ? count : 0;
            return data;
        }
    };
    """
    cppclass ScratchBuffer:  # aligned to a cache line, and freed when it goes out of scope
        char* data
        Index nbytes
        void release()
        bint reserve(Index nbytes)  # returns False if memory is exhausted; growing discards the contents
