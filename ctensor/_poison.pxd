# AddressSanitizer treats memory in ctensor's own caches as always valid, unless it is poisoned explicitly.
# In an ordinary build, these do nothing.

cdef extern from * nogil:
    """
    #ifdef __SANITIZE_ADDRESS__
    #include <sanitizer/asan_interface.h>
    #define CT_SANITIZED 1
    #else
    #define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
    #define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)0)
    #define CT_SANITIZED 0
    #endif
    """
    const bint SANITIZED "CT_SANITIZED"
    void poison "ASAN_POISON_MEMORY_REGION"(const void* start, size_t size)
    void unpoison "ASAN_UNPOISON_MEMORY_REGION"(const void* start, size_t size)
