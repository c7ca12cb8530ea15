/* Runs CUDA kernels on the host. Each thread of a block is a coroutine, which runs until it must wait.

   So a thread sees another's store only across a barrier, or by luck; and the threads run first to last and
   last to first in turn, so that luck does not hold. A barrier that some threads never reach ends the process. */
#pragma once
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#include "cuda_runtime_api.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

struct dim3 {
    unsigned x;
    dim3(unsigned x = 1) : x(x) {}
};
static dim3 blockIdx, threadIdx;

namespace emulated {
enum { WARP = 32, MOST_THREADS = 1024, STACK = 1 << 16 };
struct Meeting { unsigned arrived, round; };

static ucontext_t scheduler, contexts[MOST_THREADS];
static Meeting block, warps[MOST_THREADS / WARP];
static uint64_t offered[MOST_THREADS], events;
static unsigned threads, turn;
static bool has_ended[MOST_THREADS];
static void (*body)(const void *);
static const void *closure;

static void wait_for(Meeting &meeting, unsigned count) {
    const unsigned round = meeting.round;
    events++;
    if (++meeting.arrived == count) meeting.arrived = 0, meeting.round++;
    do swapcontext(contexts + threadIdx.x, &scheduler);
    while (meeting.round == round);
}

static void run_thread() { body(closure), has_ended[threadIdx.x] = true, events++; }

static void run_block() {
    static char stacks[MOST_THREADS][STACK];
    for (unsigned at = 0; at < threads; at++) {
        getcontext(contexts + at);
        contexts[at].uc_stack = {stacks[at], 0, STACK}, contexts[at].uc_link = &scheduler, has_ended[at] = false;
        makecontext(contexts + at, run_thread, 0);
    }
    const bool is_backwards = turn++ % 2;
    for (unsigned running = threads, idle = 0; running;) {
        const uint64_t before = events;
        for (unsigned count = 0; count < threads; count++) {
            threadIdx.x = is_backwards ? threads - 1 - count : count;
            if (has_ended[threadIdx.x]) continue;
            swapcontext(&scheduler, contexts + threadIdx.x);
            running -= has_ended[threadIdx.x];
        }
        idle = events == before ? idle + 1 : 0;
        if (idle > 1) fputs("some threads wait at a barrier that others never reach\n", stderr), abort();
    }
}

template <typename Call> static bool launch(unsigned blocks, unsigned count, Call call) {
    if (!blocks || !count || count > MOST_THREADS || count % WARP) return false;
    threads = count, closure = &call, body = [](const void *closure) { (*(const Call *)closure)(); };
    for (unsigned at = 0; at < blocks; at++) blockIdx.x = blocks - 1 - at, run_block();
    return true;
}

template <typename To, typename From> static To bits(From from) {
    To to = {};
    memcpy(&to, &from, sizeof from < sizeof to ? sizeof from : sizeof to);
    return to;
}
} // namespace emulated

static inline void __syncthreads() { emulated::wait_for(emulated::block, emulated::threads); }
static inline void __syncwarp() { emulated::wait_for(emulated::warps[threadIdx.x / emulated::WARP], emulated::WARP); }

template <typename T> static T __shfl_xor_sync(unsigned, T x, int distance) {
    emulated::offered[threadIdx.x] = emulated::bits<uint64_t>(x);
    __syncwarp();
    x = emulated::bits<T>(emulated::offered[threadIdx.x ^ distance]);
    __syncwarp();
    return x;
}

static inline float flushed(float x) { return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x; }
static inline void atomicAdd(float *to, float x) { *to = flushed(flushed(*to) + flushed(x)); }
template <typename T> static void atomicAdd(T *to, T x) { *to += x; }
template <typename T> static T atomicCAS(T *to, T expected, T wanted) {
    const T old = *to;
    if (old == expected) *to = wanted;
    return old;
}

#define ROUNDED(name, symbol) \
    static inline float __f##name##_rn(float a, float b) { return a symbol b; } \
    static inline double __d##name##_rn(double a, double b) { return a symbol b; }
ROUNDED(add, +) ROUNDED(sub, -) ROUNDED(mul, *) ROUNDED(div, /)
#define __fsqrt_rn sqrtf
#define __dsqrt_rn sqrt
#define __fmaf_rn fmaf
#define __fma_rn fma
#define __float_as_int emulated::bits<int, float>
#define __int_as_float emulated::bits<float, int>
#define __double_as_longlong emulated::bits<long long, double>
#define __longlong_as_double emulated::bits<double, long long>
static inline float actc_widen_half(uint16_t x) { return emulated::bits<_Float16>(x); }
static inline uint16_t actc_narrow_to_half(float x) { return emulated::bits<uint16_t>((_Float16)x); }

enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration };
enum cudaMemcpyKind { cudaMemcpyDeviceToHost };
struct cudaLaunchConfig_t { dim3 gridDim, blockDim; cudaStream_t stream; };

template <typename Kernel, typename... Arguments>
static cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, Kernel kernel, Arguments... arguments) {
    return emulated::launch(config->gridDim.x, config->blockDim.x, [=] { kernel(arguments...); }) ? cudaSuccess : cudaErrorInvalidConfiguration;
}
static inline cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind, cudaStream_t) { return memcpy(to, from, bytes), cudaSuccess; }
static inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
template <typename T> static cudaError_t cudaGetSymbolAddress(void **address, const T &symbol) { return *address = (void *)&symbol, cudaSuccess; }

/* As the driver launches: `parameters` points at each argument, all of which are pointers or sizes. */
template <typename... Parameters, size_t... places>
static int emulated_launch(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, void **parameters, std::index_sequence<places...>) {
    return emulated::launch(blocks, threads, [=] { kernel(*(Parameters *)parameters[places]...); });
}
template <typename... Parameters> static int emulated_launch(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, void **parameters) {
    return emulated_launch(kernel, blocks, threads, parameters, std::index_sequence_for<Parameters...>());
}
