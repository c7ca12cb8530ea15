/* Memory for large results and workspaces. A fresh block costs a page fault for every page, which
   can take longer than the kernel, so freed ones are kept. Callers hold the GIL.

   A training step of a host's frees all that it took, and the next takes the same again. So there is
   also room for as much as guests' calls have had in use at once, less what they have in use now. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { LARGE = 1 << 16, HUGE_PAGE = 1 << 21, KEPT_BLOCKS = 32, KEPT_BYTES = 1 << 28, MOST_BLOCKS = 4096 };

struct block { void *start; size_t capacity; int is_guests; };
struct amount { size_t blocks, bytes; };

static struct { void *data; size_t capacity; } kept[MOST_BLOCKS]; /* The oldest comes first. */
static struct amount in_store, with_guests, most_with_guests;
static size_t blocks_made;

static struct block *block_of(void *data) { return (struct block *)data - 1; }

static void *unkeep(size_t at) {
    void *data = kept[at].data;
    in_store.bytes -= kept[at].capacity;
    memmove(kept + at, kept + at + 1, (--in_store.blocks - at) * sizeof *kept);
    return data;
}

static size_t byte_limit(void) { return KEPT_BYTES + most_with_guests.bytes - with_guests.bytes; }

static void free_the_excess(void) {
    const size_t block_limit = (size_t)least(KEPT_BLOCKS + most_with_guests.blocks - with_guests.blocks, MOST_BLOCKS - 1);
    while (in_store.blocks > block_limit || in_store.bytes > byte_limit()) free(block_of(unkeep(0))->start);
}

static void *kept_block(size_t size) {
    size_t best = in_store.blocks;
    for (size_t at = in_store.blocks; at--;) {
        const size_t capacity = kept[at].capacity;
        if (capacity == size) return unkeep(at);
        if (capacity > size && capacity - size <= size / 4 && (best == in_store.blocks || capacity < kept[best].capacity)) best = at;
    }
    return best < in_store.blocks ? unkeep(best) : NULL;
}

static void *fresh_block(size_t size) {
    /* Arrays that start at the same place in a page slow each other's loads and stores. */
    const size_t lead = 1024 + 512 * (blocks_made++ % 5);
    const int huge = size >= 2 * HUGE_PAGE;
    void *start;
    if (size > (size_t)PTRDIFF_MAX || posix_memalign(&start, huge ? HUGE_PAGE : 4096, lead + size)) return NULL;
#ifdef MADV_HUGEPAGE
    if (huge) madvise(start, lead + size, MADV_HUGEPAGE);
#endif
    void *data = (char *)start + lead;
    *block_of(data) = (struct block){start, size, 0};
    return data;
}

static void *take(void *context, size_t size) {
    (void)context;
    void *data = kept_block(size);
    if (!data && !(data = fresh_block(size))) return NULL;
    if ((block_of(data)->is_guests = settings->host != 0)) {
        with_guests.blocks++, with_guests.bytes += block_of(data)->capacity;
        if (with_guests.blocks > most_with_guests.blocks) most_with_guests.blocks = with_guests.blocks;
        if (with_guests.bytes > most_with_guests.bytes) most_with_guests.bytes = with_guests.bytes;
        free_the_excess();
    }
    return data;
}

static void give_back(void *context, void *data, size_t size) {
    (void)context, (void)size;
    if (!data) return;
    const size_t capacity = block_of(data)->capacity;
    if (block_of(data)->is_guests) with_guests.blocks--, with_guests.bytes -= capacity;
    if (capacity > byte_limit()) {
        free(block_of(data)->start);
        return;
    }
    kept[in_store.blocks].data = data, kept[in_store.blocks++].capacity = capacity;
    in_store.bytes += capacity;
    free_the_excess();
}

void actc_forget_guests(void) { most_with_guests = with_guests, free_the_excess(); }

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
