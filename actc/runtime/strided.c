/* Runs an elementwise kernel, which takes contiguous data, over arrays with any strides. What is
   not contiguous goes through a buffer that stays in the cache, a block at a time. */
#include "actc_abi.h"

enum { BLOCK = 1024, MOST_AXES = 64, LONG_ROW = 64 };

struct operand { int64_t data, item_size, is_output, is_scalar, must_buffer, strides[MOST_AXES]; };
struct walk {
    int64_t entry, scratch, scratch_each, total, cost, status, rank, count, shape[MOST_AXES];
    struct operand operands[];
};

#define COPY_ITEMS(size) \
    for (int64_t k = 0; k < run; k++) memcpy(to + k * to_step, from + k * from_step, size)

static void copy_run(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t run, int64_t size) {
    if (to_step == size && from_step == size) memcpy(to, from, (size_t)(run * size));
    else if (size == 4) COPY_ITEMS(4);
    else if (size == 8) COPY_ITEMS(8);
    else if (size == 2) COPY_ITEMS(2);
    else COPY_ITEMS(1);
}

static char *locate(const struct walk *walk, const struct operand *operand, const int64_t *index) {
    char *place = (char *)operand->data;
    for (int64_t axis = 0; axis < walk->rank; axis++) place += index[axis] * operand->strides[axis];
    return place;
}

static void transfer(const struct walk *walk, const struct operand *operand, const int64_t *first, char *buffer, int64_t left) {
    const int64_t last = walk->rank - 1, size = operand->item_size, step = operand->strides[last];
    int64_t index[MOST_AXES];
    memcpy(index, first, (size_t)walk->rank * sizeof *index);
    while (left) {
        const int64_t in_row = walk->shape[last] - index[last], run = in_row < left ? in_row : left;
        char *place = locate(walk, operand, index);
        if (operand->is_output) copy_run(place, step, buffer, size, run, size);
        else copy_run(buffer, size, place, step, run, size);
        buffer += run * size, left -= run, index[last] += run;
        for (int64_t axis = last; axis && index[axis] == walk->shape[axis]; axis--) index[axis] = 0, index[axis - 1]++;
    }
}

static void walk_range(const void *frame, int64_t begin, int64_t end, int64_t worker) {
    struct walk *walk = (struct walk *)frame;
    char *scratch = (char *)walk->scratch + worker * walk->scratch_each;
    const int64_t last = walk->rank - 1;
    void *arrays[walk->count];
    for (int64_t index[MOST_AXES], run; begin < end; begin += run) {
        for (int64_t axis = last, rest = begin; axis >= 0; rest /= walk->shape[axis--]) index[axis] = rest % walk->shape[axis];
        const int64_t in_row = walk->shape[last] - index[last];
        run = end - begin < BLOCK ? end - begin : BLOCK;
        if (walk->shape[last] >= LONG_ROW && in_row < run) run = in_row;
        for (int64_t at = 0; at < walk->count; at++) {
            const struct operand *operand = walk->operands + at;
            const int contiguous = !operand->must_buffer && run <= in_row && operand->strides[last] == operand->item_size;
            arrays[at] = contiguous || operand->is_scalar ? locate(walk, operand, index) : scratch + at * BLOCK * 8;
            if (!contiguous && !operand->is_scalar && !operand->is_output) transfer(walk, operand, index, arrays[at], run);
        }
        const actc_status status = ((actc_entry *)walk->entry)(arrays, &run, scratch + walk->count * BLOCK * 8, NULL);
        if (status) walk->status = status;
        for (int64_t at = 0; at < walk->count; at++)
            if (walk->operands[at].is_output && arrays[at] == scratch + at * BLOCK * 8)
                transfer(walk, walk->operands + at, index, arrays[at], run);
    }
}

void actc_walk(struct walk *walk, int64_t workers) {
    struct actc_threads threads = threads_for_call();
    threads.workers = least(threads.workers, workers);
    if (threads.workers > 1) share(&threads, walk_range, walk, walk->total, walk->cost, BLOCK);
    else walk_range(walk, 0, walk->total, 0);
}
