/* Memory whose size only the running kernel knows. It is freed however its scope is left. */
struct actc_stack { char *block, *bottom, *top, *end; };
#define ACTC_STACK(name) __attribute__((cleanup(actc_free_stack))) struct actc_stack name = {0, 0, 0, 0}

static inline __attribute__((always_inline)) void actc_free_stack(struct actc_stack *stack) {
    if (actc_runtime) actc_runtime->release(stack->block);
    else __builtin_free(stack->block);
}

/* By value, so that a stack's address stays unknown, and its fields may stay in registers. */
static __attribute__((noinline, cold)) struct actc_stack actc_grown(struct actc_stack old, int64_t count, int64_t size) {
    const int64_t used = old.top - old.bottom, lead = old.bottom - old.block;
    const int64_t wanted = count < INT64_C(1) << 54 ? 2 * used + count * size + 4096 : 0;
    char *block = 0;
    if (wanted && actc_runtime) {
        block = (char *)actc_runtime->grow(old.block, (size_t)wanted + 64);
    } else if (wanted && (block = (char *)__builtin_malloc((size_t)wanted + 64))) {
        if (used) __builtin_memcpy(block + lead, old.bottom, (size_t)used);
        __builtin_free(old.block);
    }
    if (!block) return __builtin_free(old.block), (struct actc_stack){0, 0, 0, 0};
    char *bottom = block + (used ? lead : (int64_t)(-(uintptr_t)block % 64));
    return (struct actc_stack){block, bottom, bottom + used, bottom + wanted};
}

static inline __attribute__((always_inline)) int actc_make_room(struct actc_stack *stack, int64_t count, int64_t size) {
    if (__builtin_expect(count < INT64_C(1) << 54 && count * size < stack->end - stack->top, 1)) return 1;
    *stack = actc_grown(*stack, count, size);
    return stack->block != 0;
}

static inline __attribute__((always_inline, unused)) void actc_push(struct actc_stack *stack, const void *from, size_t bytes) {
    __builtin_memcpy(stack->top, from, bytes);
    stack->top += bytes;
}

static inline __attribute__((always_inline, unused)) void actc_pop(struct actc_stack *stack, void *to, size_t bytes) {
    const size_t held = (size_t)(stack->top - stack->bottom);
    if (__builtin_expect(bytes && held >= bytes, 1)) {
        __builtin_memcpy(to, stack->top -= bytes, bytes);
    } else if (bytes) { /* Zeros lie under its bottom. */
        __builtin_memset(to, 0, bytes - held);
        if (held) __builtin_memcpy((char *)to + (bytes - held), stack->top = stack->bottom, held);
    }
}
