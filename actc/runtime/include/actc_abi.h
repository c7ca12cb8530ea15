/* What every kernel, and all C that calls one, agrees on. */
#ifndef ACTC_ABI_H
#define ACTC_ABI_H

#include <stddef.h>
#include <stdint.h>

/* The arithmetic is IEEE 754's: the approximations rely on each rounding, and on NaN and infinity. */
#if defined(__FAST_MATH__)
#error "actc needs exact arithmetic, not fast-math: remove -ffast-math or -Ofast"
#elif defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "actc needs exact arithmetic, not fast-math: remove -ffinite-math-only"
#elif defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || defined(__NO_SIGNED_ZEROS__)
#error "actc needs exact arithmetic, not fast-math: remove -funsafe-math-optimizations, -fassociative-math, -freciprocal-math or -fno-signed-zeros"
#elif defined(__FLT_EVAL_METHOD__) && __FLT_EVAL_METHOD__ != 0 && __FLT_EVAL_METHOD__ != 16
#error "actc needs each result rounded to its own type: remove -mfpmath=387 or -ffp-eval-method"
#elif defined(__GCC_IEC_559) && __GCC_IEC_559 == 0 && defined(__x86_64__) && !defined(__STRICT_ANSI__)
#error "actc needs exact arithmetic, not fast-math: remove -funsafe-math-optimizations or -fsingle-precision-constant"
#elif defined(__clang__) && __clang_major__ >= 14 && defined(__x86_64__)
/* Clang has no macro for the parts of fast-math, but rejects this pragma under them. */
#pragma float_control(except, on, push) /* actc needs exact arithmetic: remove the fast-math flags */
#pragma float_control(pop)
#endif

/* Steps `begin` to `end` of a parallel loop. `worker` says whose scratch memory to use. */
typedef void actc_loops(const void *frame, int64_t begin, int64_t end, int64_t worker);

/* The threads that one call may use. A guest's call runs on its host's threads. */
struct actc_threads {
    void (*run)(const struct actc_threads *, actc_loops *, const void *frame, int64_t count, int64_t cost, int64_t grain);
    int64_t workers, is_guest;
};

/* 0 for success. Else the low half is the code of the check that failed. For a check of indices the
   high half is one that was out of range, or INT32_MIN if that does not fit. */
typedef int64_t actc_status;
#define ACTC_NO_MEMORY (1 << 30) /* These two codes are no check's. */
#define ACTC_INTERRUPTED (ACTC_NO_MEMORY + 1)
#define actc_code(status) ((int)((status) & INT32_MAX))
#define actc_bad_index(code, index) ((code) + ((index) == (int32_t)(index) ? (index) : INT32_MIN) * (INT64_C(1) << 32))

/* What a kernel with loops uses if it is given it. The last two are as `realloc` and `free`. */
struct actc_runtime { int (*is_interrupted)(void); void *(*grow)(void *, size_t); void (*release)(void *); };

/* A loaded kernel's two entry points, and the runtime's one for callers outside Python. */
typedef actc_status actc_entry(void *const *arrays, const int64_t *sizes, void *workspace, const struct actc_threads *);
typedef size_t actc_workspace_entry(const int64_t *sizes, int64_t workers);
typedef void actc_connect_entry(const struct actc_runtime *); /* Only a kernel with loops or stacks has it. */
typedef void actc_threads_entry(struct actc_threads *);

#endif
