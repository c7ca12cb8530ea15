/* Moves the elements below the pivot to the front, and counts them. Both sides keep their order,
   so the result is the same for any width of vector. With `or_equal`, the pivot's equals go too. */
static inline __attribute__((always_inline)) int64_t ${name}_split(
        $type *x, $type *spare, int64_t count, $type pivot, int or_equal) {
    int64_t at = 0, low = 0, high = 0;
$split_vectors
    for (; at < count; at++) {
        const $type value = x[at];
        const int is_low = or_equal ? value <= pivot : value < pivot;
        x[low] = spare[high] = value;
        low += is_low, high += !is_low;
    }
    __builtin_memcpy(x + low, spare, (size_t)high * sizeof *x);
    return low;
}

static inline __attribute__((always_inline)) $type ${name}_median($type a, $type b, $type c) {
    const $type low = a < b ? a : b, high = a < b ? b : a, above = low < c ? c : low;
    return high < above ? high : above;
}

/* Tukey's ninther, of elements at places that no usual pattern in the data follows. Where only a
   position near one end matters, the sample nearest that end leaves the least to do. */
static $type ${name}_pivot(const $type *x, int64_t count, int64_t only) {
    $type medians[3], least = x[count / 2], most = least;
    uint64_t state = (uint64_t)count;
    for (int group = 0; group < 3; group++) {
        $type samples[3];
        for (int at = 0; at < 3; at++) {
            state = state * 0x9e3779b97f4a7c15u + 0x7f4a7c15u;
            const $type sample = samples[at] = x[(state >> 48) * (uint64_t)count >> 16];
            if (only >= 0) least = sample < least ? sample : least, most = sample > most ? sample : most;
        }
        medians[group] = ${name}_median(samples[0], samples[1], samples[2]);
    }
    if (only >= 0 && only < count / 32) return least;
    if (only > count - count / 32) return most;
    return ${name}_median(medians[0], medians[1], medians[2]);
}

/* Quicksort. Unless `only` is negative, it leaves the long parts that do not hold that position. */
static void ${name}_parts($type *x, $type *spare, int64_t count, int64_t only) {
    while (count > $longest_network) {
        const $type pivot = ${name}_pivot(x, count, only);
        int64_t low = ${name}_split(x, spare, count, pivot, 0), start = low;
        if (low == 0) start = ${name}_split(x, spare, count, pivot, 1);
        if (only >= 0 && count > $always_sorted) {
            if (only < low) count = low;
            else if (only < start) return;
            else x += start, count -= start, only -= start;
        } else if (only = -1, low < count - start) {
            ${name}_parts(x, spare, low, only);
            x += start, count -= start;
        } else {
            ${name}_parts(x + start, spare, count - start, only);
            count = low;
        }
    }
    if (count > 1) ${name}_network(x, count);
}

/* Threads halve all the parts that there are so far, a few times, and then sort each. */
struct ${name}_job { $type *x, *spare; int64_t edges[$shared_parts + 1], step; };

static void ${name}_share(const void *frame, int64_t begin, int64_t end, int64_t worker) {
    struct ${name}_job *job = (struct ${name}_job *)frame;
    (void)worker;
    for (int64_t *edge = job->edges + begin * job->step; begin < end; begin++, edge += job->step) {
        $type *x = job->x + *edge, *spare = job->spare + *edge;
        const int64_t count = edge[job->step] - *edge;
        if (job->step == 1) ${name}_parts(x, spare, count, -1);
        else edge[job->step / 2] = *edge + (count ? ${name}_split(x, spare, count, ${name}_pivot(x, count, -1), 0) : 0);
    }
}

static void ${name}_plain($type *x, $type *spare, int64_t count, int64_t only, const struct actc_threads *threads) {
    if (threads && only < 0 && count >= $least_shared) {
        struct ${name}_job job = {x, spare, {[$shared_parts] = count}, $shared_parts};
        for (; job.step; job.step /= 2)
            threads->run(threads, ${name}_share, &job, $shared_parts / job.step, count * job.step, 1);
    } else {
        ${name}_parts(x, spare, count, only);
    }
}

/* Zeros are equal whatever their sign, and so are NaNs, which come last. Both keep their order. */
static void ${name}_around_ties($type *x, $type *spare, int64_t count, int64_t only, const struct actc_threads *threads) {
    enum { NEGATIVE, ZERO, POSITIVE, UNORDERED, KINDS };
    int64_t ends[KINDS + 1] = {0};
    for (int pass = 0; pass < 2; pass++) {
        for (int64_t at = 0; at < count; at++) {
            const int kind = UNORDERED - (x[at] < 0) - (x[at] <= 0) - !__builtin_isnan((double)x[at]);
            if (pass) spare[ends[kind]++] = x[at];
            else ends[kind + 1]++;
        }
        for (int kind = 0; kind < KINDS && !pass; kind++) ends[kind + 1] += ends[kind];
    }
    __builtin_memcpy(x, spare, (size_t)count * sizeof *x);
    for (int kind = NEGATIVE; kind <= POSITIVE; kind += POSITIVE) {
        const int64_t start = kind ? ends[kind - 1] : 0;
        if (only < 0 || (start <= only && only < ends[kind]))
            ${name}_plain(x + start, spare, ends[kind] - start, only < 0 ? only : only - start, threads);
    }
}

static void $name($type *x, $type *spare, int64_t count, int64_t only, const struct actc_threads *threads) {
    if (${name}_has_ties(x, count)) ${name}_around_ties(x, spare, count, only, threads);
    else ${name}_plain(x, spare, count, only, threads);
}
