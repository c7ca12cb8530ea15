/* Memory for a kernel's stacks, which it asks for without the GIL. Fresh pages would cost a gradient as
   much as its work, so a few large blocks are kept. All are the C library's, and may go to its `free`. */
#ifdef __APPLE__
#include <malloc/malloc.h>
#define malloc_usable_size malloc_size
#else
#include <malloc.h>
#endif

enum { SPARE_BLOCKS = 16, SPARE_BYTES = 1 << 27 };
static _Atomic(void *) spare[SPARE_BLOCKS];
static atomic_size_t spare_bytes;

static void *take_spare(void) {
    for (int at = 0; at < SPARE_BLOCKS; at++) {
        void *block = atomic_exchange(spare + at, NULL);
        if (block) return atomic_fetch_sub(&spare_bytes, malloc_usable_size(block)), block;
    }
    return NULL;
}

static void *grow_stack(void *block, size_t size) {
    const size_t held = malloc_usable_size(block);
    void *other = held < LARGE && size >= LARGE ? take_spare() : NULL;
    if (other && held) memcpy(other, block, held);
    void *chosen = other ? other : block, *grown = size <= malloc_usable_size(chosen) ? chosen : realloc(chosen, size);
    if (other) free(grown ? block : other);
    return grown;
}

static void free_stack(void *block) {
    const size_t held = malloc_usable_size(block);
    if (held >= LARGE) {
        const int has_room = atomic_fetch_add(&spare_bytes, held) + held <= SPARE_BYTES;
        for (int at = 0; has_room && at < SPARE_BLOCKS; at++) {
            void *nothing = NULL;
            if (atomic_compare_exchange_strong(spare + at, &nothing, block)) return;
        }
        atomic_fetch_sub(&spare_bytes, held);
    }
    free(block);
}

const struct actc_runtime actc_this_runtime = {actc_is_interrupted, grow_stack, free_stack};
