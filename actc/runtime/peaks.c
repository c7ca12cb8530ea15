/* Loops that do nothing but multiply and add, or nothing but read. peaks.py defines LANES and CHAINS. */
#include <stdint.h>

typedef float floats __attribute__((vector_size(4 * LANES), aligned(4)));

void actc_multiply_add(float *data, int64_t steps) {
    floats *registers = (floats *)data, factor = registers[CHAINS], sums[CHAINS];
    for (int at = 0; at < CHAINS; at++) sums[at] = registers[at];
    for (int64_t step = 0; step < steps; step++)
#pragma GCC unroll 16
        for (int at = 0; at < CHAINS; at++) sums[at] = sums[at] * factor + factor;
    for (int at = 0; at < CHAINS; at++) registers[at] = sums[at];
}

void actc_read(const float *data, int64_t count, int64_t passes) {
    const volatile floats *vectors = (const volatile floats *)data;
    for (int64_t pass = 0; pass < passes; pass++)
#pragma GCC unroll 8
        for (int64_t at = 0; at < count / LANES; at++) {
            floats read = vectors[at];
            (void)read;
        }
}
