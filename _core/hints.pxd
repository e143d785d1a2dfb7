cdef extern from "hints.h" nogil:
    void prefetch "vakra_prefetch"(const void* base, size_t offset)
    void prefer_huge_pages "vakra_prefer_huge_pages"(void* data, size_t size)
