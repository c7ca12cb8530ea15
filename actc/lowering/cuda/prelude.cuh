/* What actc's kernels use besides CUDA's own functions. */
#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;
#define INT32_MIN (-2147483647 - 1)
#define INT64_MIN (-9223372036854775807ll - 1)
/* Constant expressions, since they may stand in a table. */
#define __builtin_inff() (1.0f / 0.0f)
#define __builtin_inf() (1.0 / 0.0)
#define __builtin_nanf(payload) (0.0f / 0.0f)
#define __builtin_nan(payload) (0.0 / 0.0)
#else
#include <stddef.h>
#include <stdint.h>
#endif
#ifdef __CUDACC__
#pragma nv_diag_suppress 177, 550 /* Unused names. */
#endif

#define ACTC_DEVICE static __device__ __forceinline__

#ifdef __CUDACC__
ACTC_DEVICE float actc_widen_half(uint16_t x) {
    float y;
    asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x));
    return y;
}

ACTC_DEVICE uint16_t actc_narrow_to_half(float x) {
    uint16_t y;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x));
    return y;
}
#endif

/* Neighbours, which move up to 16 bytes at a time if all are on and their address allows it. */
template <typename T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) actc_neighbours { T at[N]; };

template <int N, typename T> ACTC_DEVICE actc_neighbours<T, N> actc_load(const T *from, int64_t on) {
    if (on >= N && (uint64_t)from % alignof(actc_neighbours<T, N>) == 0) return *(const actc_neighbours<T, N> *)from;
    actc_neighbours<T, N> some;
#pragma unroll
    for (int lane = 0; lane < N; lane++) some.at[lane] = lane < on ? from[lane] : (T)0;
    return some;
}

template <int N, typename T> ACTC_DEVICE void actc_store(T *to, int64_t on, actc_neighbours<T, N> some) {
    if (on >= N && (uint64_t)to % alignof(actc_neighbours<T, N>) == 0) {
        *(actc_neighbours<T, N> *)to = some;
        return;
    }
#pragma unroll
    for (int lane = 0; lane < N; lane++)
        if (lane < on) to[lane] = some.at[lane];
}

template <bool is_wide> struct actc_word { typedef unsigned type; };
template <> struct actc_word<true> { typedef unsigned long long type; };

/* `*to = change(*to)`, atomically. An element under 4 bytes changes as part of the word around it. */
template <typename T, typename Change> ACTC_DEVICE void actc_atomic(T *to, Change change) {
    typedef typename actc_word<sizeof(T) == 8>::type Word;
    const int offset = (int)((uint64_t)to % sizeof(Word));
    Word *word = (Word *)((char *)to - offset), seen = *(volatile Word *)word, expected;
    do {
        Word wanted = expected = seen;
        T value;
        memcpy(&value, (char *)&wanted + offset, sizeof value);
        value = change(value);
        memcpy((char *)&wanted + offset, &value, sizeof value);
        seen = wanted == expected ? expected : atomicCAS(word, expected, wanted);
    } while (seen != expected);
}

/* The instruction for floats flushes subnormals to zero, so what is nearly so small takes the longer way. */
ACTC_DEVICE void actc_atomic_add(float *to, float x) {
    if (x > -0x1p-100f && x < 0x1p-100f) actc_atomic(to, [=](float old) { return __fadd_rn(old, x); });
    else atomicAdd(to, x);
}
ACTC_DEVICE void actc_atomic_add(double *to, double x) { atomicAdd(to, x); }
ACTC_DEVICE void actc_atomic_add(int32_t *to, int32_t x) { atomicAdd(to, x); }
ACTC_DEVICE void actc_atomic_add(int64_t *to, int64_t x) { atomicAdd((unsigned long long *)to, (unsigned long long)x); }
