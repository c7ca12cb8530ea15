/* Found before the compiler's own header when actc compiles a kernel. That one declares every
   x86 extension, which takes several times as long as compiling the kernel itself. */
#if !defined(__AVX2__) || defined(_MSC_VER)
#include_next <immintrin.h>
#else
#include <smmintrin.h>
#define _IMMINTRIN_H_INCLUDED /* GCC's guard */
#define __IMMINTRIN_H         /* Clang's */
#include <avxintrin.h>
#include <avx2intrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
#ifdef __AVX512F__
#include <avx512fintrin.h>
typedef unsigned int __mmask32; /* Older GCCs declare it in a header that kernels do not need. */
#include <avx512bwintrin.h>
#include <avx512dqintrin.h>
#endif
#endif
