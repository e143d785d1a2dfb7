/* Hints to the processor and the kernel. Each is a no-op where it is not available. */

#ifndef VAKRA_HINTS_H
#define VAKRA_HINTS_H

#include <stddef.h>
#include <stdint.h>

#if defined(__linux__)
#include <sys/mman.h>
#endif
#if defined(_MSC_VER) && defined(_M_X64)
#include <xmmintrin.h>
#endif

/* Never faults, so `offset` may lie past the end of the array. */
static inline void vakra_prefetch(const void *base, size_t offset) {
    const char *address = (const char *)((uintptr_t)base + offset);
#if defined(__GNUC__)
    __builtin_prefetch(address);
#elif defined(_MSC_VER) && defined(_M_X64)
    _mm_prefetch(address, _MM_HINT_T0);
#else
    (void)address;
#endif
}

/* Huge pages spare a large array most of its page faults and TLB misses. numpy asks for them too. */
static inline void vakra_prefer_huge_pages(void *data, size_t size) {
#if defined(MADV_HUGEPAGE)
    if (size >= (size_t)4 << 20) {
        /* From the page's start: advice on part of a mapping would split it, and realloc would copy. */
        size_t lead = (uintptr_t)data % 4096;
        madvise((void *)((uintptr_t)data - lead), size + lead, MADV_HUGEPAGE);
    }
#else
    (void)data;
    (void)size;
#endif
}

#endif
