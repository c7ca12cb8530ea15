/* Memory for large results and workspaces. A fresh block costs a page fault for every page, which
   can take longer than the kernel, so a few freed ones are kept. Callers hold the GIL. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { LARGE = 1 << 16, HUGE_PAGE = 1 << 21, KEPT_BLOCKS = 32, KEPT_BYTES = 1 << 28 };

struct block { void *start; size_t capacity; };
static void *kept[KEPT_BLOCKS];
static size_t kept_count, kept_bytes, blocks_made;

static struct block *block_of(void *data) { return (struct block *)data - 1; }

static void *unkeep(size_t at) {
    void *data = kept[at];
    memmove(kept + at, kept + at + 1, (--kept_count - at) * sizeof *kept);
    kept_bytes -= block_of(data)->capacity;
    return data;
}

static void *take(void *context, size_t size) {
    (void)context;
    for (size_t at = kept_count; at--;) {
        const size_t capacity = block_of(kept[at])->capacity;
        if (capacity >= size && capacity - size <= size / 4) return unkeep(at);
    }
    /* Arrays that start at the same place in a page slow each other's loads and stores. */
    const size_t lead = 1024 + 512 * (blocks_made++ % 5);
    const int huge = size >= 2 * HUGE_PAGE;
    void *start;
    if (size > (size_t)PTRDIFF_MAX || posix_memalign(&start, huge ? HUGE_PAGE : 4096, lead + size)) return NULL;
#ifdef MADV_HUGEPAGE
    if (huge) madvise(start, lead + size, MADV_HUGEPAGE);
#endif
    void *data = (char *)start + lead;
    *block_of(data) = (struct block){start, size};
    return data;
}

static void give_back(void *context, void *data, size_t size) {
    (void)context, (void)size;
    if (!data) return;
    const size_t capacity = block_of(data)->capacity;
    if (capacity > KEPT_BYTES) {
        free(block_of(data)->start);
        return;
    }
    while (kept_count == KEPT_BLOCKS || kept_bytes + capacity > KEPT_BYTES) free(block_of(unkeep(0))->start);
    kept[kept_count++] = data;
    kept_bytes += capacity;
}

static void *take_zeroed(void *context, size_t count, size_t size) {
    void *data = take(context, count * size);
    return data ? memset(data, 0, count * size) : NULL;
}

static void *resize(void *context, void *old, size_t size) {
    void *data = take(context, size);
    if (data && old) {
        memcpy(data, old, size < block_of(old)->capacity ? size : block_of(old)->capacity);
        give_back(context, old, 0);
    }
    return data;
}

/* NumPy's PyDataMem_Handler, version 1. */
static struct {
    char name[127];
    uint8_t version;
    void *context, *allocate, *allocate_zeroed, *reallocate, *release;
} memory_handler = {"actc", 1, NULL, (void *)take, (void *)take_zeroed, (void *)resize, (void *)give_back};
