/* Of the ranges of a loop that threads share, the first that has failed, as it would have in order. */
struct actc_failure { int64_t begin; actc_status status; char lock; };

static void actc_run_range(actc_status (*steps)(const void *, int64_t, int64_t, int64_t), struct actc_failure *failure,
                           const void *frame, int64_t begin, int64_t end, int64_t worker) {
    if (__atomic_load_n(&failure->begin, __ATOMIC_RELAXED) < begin) return;
    const actc_status status = steps(frame, begin, end, worker);
    if (!status) return;
    while (__atomic_test_and_set(&failure->lock, __ATOMIC_ACQUIRE)) {}
    if (begin < failure->begin) failure->status = status, __atomic_store_n(&failure->begin, begin, __ATOMIC_RELAXED);
    __atomic_clear(&failure->lock, __ATOMIC_RELEASE);
}
