/* AVX-512 on a CPU without it: SIMDe, and the intrinsics that SIMDe 0.7 lacks or gets wrong. */
#ifndef EMULATED_IMMINTRIN_H
#define EMULATED_IMMINTRIN_H
#pragma GCC system_header
#include_next <immintrin.h>
#include <math.h>
#include <string.h>
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

typedef union { simde__m512 ps; simde__m512d pd; simde__m512i si; __m256 half_ps[2]; __m256i half_si[2];
                __m128i quarter_si[4];
                float f[16]; double d[8]; int32_t i[16]; uint32_t u[16]; int64_t l[8]; uint64_t ul[8]; uint16_t h[32]; uint8_t b[64]; } lanes;
#define __m512 simde__m512
#define __m512d simde__m512d
#define __m512i simde__m512i
#define MAP(x, out, count, statement) \
    __extension__({ lanes a = {0}, r = {0}; __typeof__(x) given = (x); memcpy(&a, &given, sizeof given); \
                    for (int k = 0; k < count; k++) statement; r.out; })

/* actc shuffles a register only with itself. */
#undef _mm512_shuffle_f32x4
#define _mm512_shuffle_f32x4(x, same, order) MAP(x, ps, 16, r.f[k] = a.f[(order >> k / 4 * 2 & 3) * 4 + k % 4])
#undef _mm512_shuffle_f64x2
#define _mm512_shuffle_f64x2(x, same, order) MAP(x, pd, 8, r.d[k] = a.d[(order >> k / 2 * 2 & 3) * 2 + k % 2])
#undef _mm512_shuffle_pd
#define _mm512_shuffle_pd(x, same, order) MAP(x, pd, 8, r.d[k] = a.d[k / 2 * 2 + (order >> k & 1)])
#undef _mm512_cvtps_pd
#define _mm512_cvtps_pd(x) MAP(x, pd, 8, r.d[k] = a.f[k])
#undef _mm512_cvtpd_ps
#define _mm512_cvtpd_ps(x) MAP(x, half_ps[0], 8, r.f[k] = (float)a.d[k])
#undef _mm512_cvtepi32_epi64
#define _mm512_cvtepi32_epi64(x) MAP(x, si, 8, r.l[k] = a.i[k])
#undef _mm512_cvtepi32_ps
#define _mm512_cvtepi32_ps(x) MAP(x, ps, 16, r.f[k] = (float)a.i[k])
#undef _mm512_cvttps_epi32
#define _mm512_cvttps_epi32(x) MAP(x, si, 16, r.i[k] = _mm_cvtt_ss2si(_mm_set_ss(a.f[k])))
#undef _mm512_cvtepu16_epi32
#define _mm512_cvtepu16_epi32(x) MAP(x, si, 16, r.i[k] = a.h[k])
#undef _mm512_cvtepu8_epi32
#define _mm512_cvtepu8_epi32(x) MAP(x, si, 16, r.i[k] = a.b[k])
#undef _mm512_cvtepi32_epi16
#define _mm512_cvtepi32_epi16(x) MAP(x, half_si[0], 16, r.h[k] = (uint16_t)a.i[k])
#undef _mm512_cvtph_ps
#define _mm512_cvtph_ps(x) MAP(x, ps, 16, r.f[k] = _cvtsh_ss(a.h[k]))
#undef _mm512_cvtps_ph
#define _mm512_cvtps_ph(x, mode) MAP(x, half_si[0], 16, r.h[k] = _cvtss_sh(a.f[k], mode))
#undef _mm512_extractf32x8_ps
#define _mm512_extractf32x8_ps(x, half) MAP(x, half_ps[half], 1, r = a)
#undef _mm512_insertf32x8
#define _mm512_insertf32x8(x, y, half) __extension__({ lanes both = {.ps = (x)}; both.half_ps[half] = (y); both.ps; })
#undef _mm512_srai_epi32
#define _mm512_srai_epi32(x, n) MAP(x, si, 16, r.i[k] = a.i[k] >> n)
#undef _mm512_madd_epi16
#define _mm512_madd_epi16(x, y) MAP(x, si, 2, r.half_si[k] = _mm256_madd_epi16(a.half_si[k], ((lanes){.si = (y)}).half_si[k]))
#undef _mm512_cmpgt_epi32_mask
#define _mm512_cmpgt_epi32_mask(x, y) ((__mmask16)MAP(x, u[0], 16, r.u[0] |= (uint32_t)(a.i[k] > ((lanes){.si = (y)}).i[k]) << k))
#undef _mm512_kunpackb
#define _mm512_kunpackb(high, low) ((__mmask16)((high) << 8 | ((low) & 0xff)))
#undef _mm512_roundscale_ps
#define _mm512_roundscale_ps(x, mode) MAP(x, ps, 16, r.f[k] = (mode == 8 ? rint : mode == 9 ? floor : mode == 10 ? ceil : trunc)(a.f[k]))
#undef _mm512_maskz_loadu_ps
#define _mm512_maskz_loadu_ps(mask, from) MAP(0, ps, 16, r.f[k] = (mask) >> k & 1 ? (from)[k] : 0)
#undef _mm512_mask_storeu_ps
#define _mm512_mask_storeu_ps(to, mask, x) (void)MAP(x, i[0], 16, if ((mask) >> k & 1) (to)[k] = a.f[k])
#undef _mm512_roundscale_pd
#define _mm512_roundscale_pd(x, mode) MAP(x, pd, 8, r.d[k] = (mode == 8 ? rint : mode == 9 ? floor : mode == 10 ? ceil : trunc)(a.d[k]))
#undef _mm512_maskz_loadu_pd
#define _mm512_maskz_loadu_pd(mask, from) MAP(0, pd, 8, r.d[k] = (mask) >> k & 1 ? (from)[k] : 0)
#undef _mm512_mask_storeu_pd
#define _mm512_mask_storeu_pd(to, mask, x) (void)MAP(x, i[0], 8, if ((mask) >> k & 1) (to)[k] = a.d[k])
#undef _mm512_cvtepi32_pd
#define _mm512_cvtepi32_pd(x) MAP(x, pd, 8, r.d[k] = a.i[k])
#undef _mm512_cvttpd_epi32
#define _mm512_cvttpd_epi32(x) MAP(x, half_si[0], 8, r.i[k] = _mm_cvttsd_si32(_mm_set_sd(a.d[k])))
#undef _mm512_cvtepi64_pd
#define _mm512_cvtepi64_pd(x) MAP(x, pd, 8, r.d[k] = (double)a.l[k])
#undef _mm512_cvttpd_epi64
#define _mm512_cvttpd_epi64(x) MAP(x, si, 8, r.l[k] = _mm_cvttsd_si64(_mm_set_sd(a.d[k])))
#undef _mm512_cvtepi64_epi32
#define _mm512_cvtepi64_epi32(x) MAP(x, half_si[0], 8, r.u[k] = (uint32_t)a.l[k])
#undef _mm512_cvtepu32_epi64
#define _mm512_cvtepu32_epi64(x) MAP(x, si, 8, r.l[k] = a.u[k])
#undef _mm512_cvtepi16_epi32
#define _mm512_cvtepi16_epi32(x) MAP(x, si, 16, r.i[k] = (int16_t)a.h[k])
#undef _mm512_cvtepi8_epi32
#define _mm512_cvtepi8_epi32(x) MAP(x, si, 16, r.i[k] = (int8_t)a.b[k])
#undef _mm512_cvtepi32_epi8
#define _mm512_cvtepi32_epi8(x) MAP(x, quarter_si[0], 16, r.b[k] = (uint8_t)a.i[k])
#undef _mm512_maskz_loadu_epi8
#define _mm512_maskz_loadu_epi8(mask, from) MAP(0, si, 16, r.b[k] = (mask) >> k & 1 ? (uint8_t)(from)[k] : 0)
#undef _mm512_maskz_loadu_epi16
#define _mm512_maskz_loadu_epi16(mask, from) MAP(0, si, 16, r.h[k] = (mask) >> k & 1 ? (uint16_t)(from)[k] : 0)
#undef _mm512_maskz_loadu_epi32
#define _mm512_maskz_loadu_epi32(mask, from) MAP(0, si, 16, r.u[k] = (mask) >> k & 1 ? (uint32_t)(from)[k] : 0)
#undef _mm512_maskz_loadu_epi64
#define _mm512_maskz_loadu_epi64(mask, from) MAP(0, si, 8, r.ul[k] = (mask) >> k & 1 ? (uint64_t)(from)[k] : 0)
#define GATHER(mask, offsets, from, out, field) MAP(offsets, out, 8, r.field[k] = (mask) >> k & 1 ? (from)[a.l[k]] : 0)
#undef _mm512_mask_i64gather_ps
#define _mm512_mask_i64gather_ps(zeros, mask, offsets, from, scale) GATHER(mask, offsets, from, half_ps[0], f)
#undef _mm512_mask_i64gather_pd
#define _mm512_mask_i64gather_pd(zeros, mask, offsets, from, scale) GATHER(mask, offsets, from, pd, d)
#define COMPRESS(mask, x, out, field, count) \
    __extension__({ int kept = 0; MAP(x, out, count, if ((mask) >> k & 1) r.field[kept++] = a.field[k]); })
#undef _mm512_maskz_compress_ps
#define _mm512_maskz_compress_ps(mask, x) COMPRESS(mask, x, ps, f, 16)
#undef _mm512_maskz_compress_pd
#define _mm512_maskz_compress_pd(mask, x) COMPRESS(mask, x, pd, d, 8)
#undef _mm512_maskz_compress_epi32
#define _mm512_maskz_compress_epi32(mask, x) COMPRESS(mask, x, si, i, 16)
#undef _mm512_maskz_compress_epi64
#define _mm512_maskz_compress_epi64(mask, x) COMPRESS(mask, x, si, l, 8)
#define STORE(to, mask, x, field, count) (void)MAP(x, i[0], count, if ((mask) >> k & 1) (to)[k] = a.field[k])
#undef _mm512_mask_cvtepi32_storeu_epi8
#define _mm512_mask_cvtepi32_storeu_epi8(to, mask, x) STORE(to, mask, x, i, 16)
#undef _mm512_mask_cvtepi32_storeu_epi16
#define _mm512_mask_cvtepi32_storeu_epi16(to, mask, x) STORE(to, mask, x, i, 16)
#undef _mm512_mask_storeu_epi32
#define _mm512_mask_storeu_epi32(to, mask, x) STORE(to, mask, x, i, 16)
#undef _mm512_mask_storeu_epi64
#define _mm512_mask_storeu_epi64(to, mask, x) STORE(to, mask, x, l, 8)
#endif
