"""SSE4.2, AVX2 and AVX-512."""

from __future__ import annotations

from actc.lowering.targets.table import Dots, Target, Template, either_sign, shuffles

_FLOATS = {"f32": "ps", "f64": "pd"}
_PREDICATES = {"less": "LT_OQ", "less_equal": "LE_OQ", "equal": "EQ_OQ", "not_equal": "NEQ_UQ"}
_DOTS = {f"dot_{kind}.i32": f"actc_dot_{kind}({{0}}, {{1}}, {{2}})" for kind in ("pairs", "us")}
_ROUNDINGS = {"rint": 8, "floor": 9, "ceil": 10, "trunc": 11}
_BINARY = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "larger": "max",
    "smaller": "min",
}


def _common(bits: int) -> dict[str, Template]:
    """What is spelt alike at every width."""
    mm, si = f"_mm{bits if bits > 128 else ''}", f"si{bits}"
    agnostic: dict[str, Template] = {}
    table: dict[str, Template] = {}
    for (name, p), width in zip(_FLOATS.items(), (32, 64), strict=True):
        table |= {f"{op}.{name}": f"{mm}_{word}_{p}({{0}}, {{1}})" for op, word in _BINARY.items()}
        rounder = "roundscale" if bits == 512 else "round"
        table |= {f"{op}.{name}": f"{mm}_{rounder}_{p}({{0}}, {mode})" for op, mode in _ROUNDINGS.items()}
        table[f"sqrt.{name}"] = f"{mm}_sqrt_{p}({{0}})"
        table[f"zip_low.{name}"] = f"{mm}_unpacklo_{p}({{0}}, {{1}})"
        table[f"zip_high.{name}"] = f"{mm}_unpackhi_{p}({{0}}, {{1}})"
        table[f"splat.{name}"] = f"{mm}_set1_{p}({{0}})"
        table[f"pack.{name}"] = f"{mm}_set_{p}({{1}})"
        table[f"load.{name}"] = f"{mm}_loadu_{p}({{0}})"
        table[f"store.{name}"] = f"{mm}_storeu_{p}({{0}}, {{1}})"
        if bits > 128:
            table[f"fma.{name}"] = f"{mm}_fmadd_{p}({{0}}, {{1}}, {{2}})"
        i, epi, x = f"i{width}", f"epi{width}", "x" if width == 64 and bits < 512 else ""
        agnostic |= {f"{op}.{i}": f"{mm}_{op}_{si}({{0}}, {{1}})" for op in ("and", "or", "xor")}
        agnostic |= {
            f"add.{i}": f"{mm}_add_{epi}({{0}}, {{1}})",
            f"subtract.{i}": f"{mm}_sub_{epi}({{0}}, {{1}})",
            f"not.{i}": f"{mm}_xor_{si}({{0}}, {mm}_set1_epi32(-1))",
            f"shift_left_by.{i}": f"{mm}_slli_{epi}({{0}}, {{1}})",
            f"splat.{i}": f"{mm}_set1_{epi}{x}((int{width}_t){{0}})",
            f"pack.{i}": f"{mm}_set_{epi}{x}({{1}})",
            f"load.{i}": f"{mm}_loadu_{si}((const __m{bits}i *)({{0}}))",
            f"store.{i}": f"{mm}_storeu_{si}((__m{bits}i *)({{0}}), {{1}})",
            f"bitcast.{name}.{i}": f"{mm}_cast{p}_{si}({{0}})",
            f"bitcast.{i}.{name}": f"{mm}_cast{si}_{p}({{0}})",
        }
        table[f"shift_right_by.u{i}"] = f"{mm}_srli_{epi}({{0}}, {{1}})"
    agnostic["multiply.i32"] = f"{mm}_mullo_epi32({{0}}, {{1}})"
    for name, epi in (("i32", "epi32"), ("ui32", "epu32")):
        table |= {f"{op}.{name}": f"{mm}_{_BINARY[op]}_{epi}({{0}}, {{1}})" for op in ("larger", "smaller")}
    for width in (8, 16):
        table[f"cast.i32.i{width}"] = f"{mm}_srai_epi32({mm}_slli_epi32({{0}}, {32 - width}), {32 - width})"
        table[f"cast.i32.ui{width}"] = f"{mm}_and_{si}({{0}}, {mm}_set1_epi32({(1 << width) - 1}))"
    return (
        either_sign(agnostic)
        | table
        | {
            "shift_right_by.i32": f"{mm}_srai_epi32({{0}}, {{1}})",
            "swap_2.f32": f"{mm}_shuffle_ps({{0}}, {{0}}, 0x4e)",
            "swap_1.f32": f"{mm}_shuffle_ps({{0}}, {{0}}, 0xb1)",
            "swap_1.f64": f"{mm}_shuffle_pd({{0}}, {{0}}, {0x55 >> (8 - bits // 64):#x})",
            "cast.i32.f32": f"{mm}_cvtepi32_ps({{0}})",
            "cast.f32.i32": f"{mm}_cvttps_epi32({{0}})",
        }
    )


def _full_masks(bits: int) -> dict[str, Template]:
    """Comparisons and selects, where a mask is a register with all of a lane's bits set."""
    mm, si = f"_mm{bits if bits > 128 else ''}", f"si{bits}"
    invert = f"{mm}_xor_{si}(%s, {mm}_set1_epi32(-1))"
    table: dict[str, Template] = {}
    for (name, p), width in zip(_FLOATS.items(), (32, 64), strict=True):
        for op, predicate in _PREDICATES.items():
            compare = f"{mm}_cmp_{p}({{0}}, {{1}}, _CMP_{predicate})"
            if bits == 128:
                compare = f"_mm_cmp{predicate.split('_')[0].lower()}_{p}({{0}}, {{1}})"
            table[f"{op}.{name}"] = f"{mm}_cast{p}_{si}({compare})"
        unordered = (
            f"{mm}_cmp_{p}({{0}}, {{1}}, _CMP_UNORD_Q)" if bits > 128 else f"_mm_cmpunord_{p}({{0}}, {{1}})"
        )
        table[f"unordered.{name}"] = f"{mm}_cast{p}_{si}({unordered})"
        i, mask, floating = f"i{width}", f"m{width}", f"{mm}_cast{si}_{p}({{0}})"
        greater, equal = f"{mm}_cmpgt_epi{width}({{0}}, {{1}})", f"{mm}_cmpeq_epi{width}({{0}}, {{1}})"
        table |= either_sign(
            {
                f"equal.{i}": equal,
                f"not_equal.{i}": invert % equal,
                f"select.{i}": f"{mm}_blendv_epi8({{2}}, {{1}}, {{0}})",
                f"keep.{i}": f"{mm}_and_{si}({{0}}, {{1}})",
            }
        )
        table |= {f"{op}.{mask}": f"{mm}_{op}_{si}({{0}}, {{1}})" for op in ("and", "or", "xor")}
        table |= {
            f"less.{i}": greater.format("{1}", "{0}"),
            f"less_equal.{i}": invert % greater,
            f"select.{name}": f"{mm}_blendv_{p}({{2}}, {{1}}, {floating})",
            f"keep.{name}": f"{mm}_and_{p}({floating}, {{1}})",
            f"drop.{name}": f"{mm}_andnot_{p}({floating}, {{1}})",
            f"by_sign.{name}": f"{mm}_blendv_{p}({{2}}, {{1}}, {{0}})",
            f"not.{mask}": invert % "{0}",
            f"splat.{mask}": f"{mm}_set1_epi32(-({{0}}))",
            f"any.{mask}": f"{mm}_movemask_epi8({{0}})",
        }
    halves = f"{mm}_add_epi64({mm}_mul_epu32({mm}_srli_epi64({{0}}, 32), {{1}}), {mm}_mul_epu32({{0}}, {mm}_srli_epi64({{1}}, 32)))"
    table |= either_sign(
        {"multiply.i64": f"{mm}_add_epi64({mm}_mul_epu32({{0}}, {{1}}), {mm}_slli_epi64({halves}, 32))"}
    )
    table["larger.i64"] = f"{mm}_blendv_epi8({{1}}, {{0}}, {mm}_cmpgt_epi64({{0}}, {{1}}))"
    table["smaller.i64"] = f"{mm}_blendv_epi8({{0}}, {{1}}, {mm}_cmpgt_epi64({{0}}, {{1}}))"
    return table


def _with_integer_shuffles(table: dict[str, Template]) -> dict[str, Template]:
    """Integers change lanes as the floats of their width do."""
    added: dict[str, Template] = {}
    for key, template in table.items():
        op, _, floats = key.partition(".")
        if not op.startswith(("swap_", "zip_", "load_quads")):
            continue
        integers = floats.replace("f", "i")
        as_floats, as_integers = (
            str(table[f"bitcast.{a}.{b}"]) for a, b in ((integers, floats), (floats, integers))
        )
        if op == "load_quads":
            operands = [f"(const {'float' if floats == 'f32' else 'double'} *)({{0}})", "{1}"]
        else:
            operands = [as_floats.format("{0}"), as_floats.format("{1}")]
        added[f"{op}.{integers}"] = as_integers.format(str(template).format(*operands))
    return table | added


def _registers(bits: int) -> dict[str, str]:
    return {"f32": f"__m{bits}", "f64": f"__m{bits}d"} | dict.fromkeys(
        ("i32", "i64", "m32", "m64"), f"__m{bits}i"
    )


def _widen(convert: str, *halves: str) -> tuple[str, str]:
    return f"{convert}({halves[0]})", f"{convert}({halves[1]})"


def _sse4() -> Target:
    integers = ("{0}", "_mm_srli_si128({0}, 8)")
    floats = ("{0}", "_mm_movehl_ps({0}, {0})")
    narrow = "_mm_castps_si128(_mm_shuffle_ps(_mm_castsi128_ps({0}), _mm_castsi128_ps({1}), 0x88))"
    table: dict[str, Template] = {
        "cast.f32.f64": _widen("_mm_cvtps_pd", *floats),
        "cast.f64.f32": "_mm_movelh_ps(_mm_cvtpd_ps({0}), _mm_cvtpd_ps({1}))",
        "cast.i32.i64": _widen("_mm_cvtepi32_epi64", *integers),
        "cast.m32.m64": _widen("_mm_cvtepi32_epi64", *integers),
        "cast.i64.i32": narrow,
        "cast.m64.m32": narrow,
        "load_quads.f32": "_mm_loadu_ps({0})",
        "load_quads.f64": "_mm_loadu_pd({0})",
        "dot_pairs.i32": "_mm_add_epi32(_mm_madd_epi16({0}, {1}), {2})",
        "fma.f32": "actc_fma({0}, {1}, {2})",
    }
    fma = """\
/* The product is exact in double precision, but the sum is rounded twice. */
static inline __m128 actc_fma(__m128 a, __m128 b, __m128 c) {
    const __m128d low = _mm_mul_pd(_mm_cvtps_pd(a), _mm_cvtps_pd(b));
    const __m128d high = _mm_mul_pd(_mm_cvtps_pd(_mm_movehl_ps(a, a)), _mm_cvtps_pd(_mm_movehl_ps(b, b)));
    return _mm_movelh_ps(_mm_cvtpd_ps(_mm_add_pd(low, _mm_cvtps_pd(c))),
                         _mm_cvtpd_ps(_mm_add_pd(high, _mm_cvtps_pd(_mm_movehl_ps(c, c)))));
}"""
    table = _with_integer_shuffles(_common(128) | _full_masks(128) | table)
    return Target(
        "sse4",
        4,
        _registers(128),
        table,
        {"actc_fma": fma} | shuffles(16),
        "nmmintrin.h",
        ("sse4.2",),
        ("SSE42",),
    )


def _dots(bits: int) -> dict[str, str]:
    register, mm = f"__m{bits}i", f"_mm{bits}"
    extension, vnni, prefix, any_register = (
        ("__AVX512BW__", "__AVX512VNNI__", "", "v")
        if bits == 512
        else ("__AVX2__", "__AVXVNNI__", "%{vex%} ", "x")
    )
    factors = f'"{any_register}"(left), "{any_register}"(right)'
    pairs = f"""\
/* As intrinsics, GCC computes all of a microkernel's products first, and spills its sums. */
static inline {register} actc_dot_pairs({register} left, {register} right, {register} total) {{
#if defined({vnni})
    __asm__("{prefix}vpdpwssd %2, %1, %0" : "+{any_register}"(total) : {factors});
#elif defined({extension})
    {register} products;
    __asm__("vpmaddwd %3, %2, %1\\n\\tvpaddd %1, %0, %0"
            : "+{any_register}"(total), "=&{any_register}"(products) : {factors});
#else
    total = {mm}_add_epi32({mm}_madd_epi16(left, right), total);
#endif
    return total;
}}"""
    quads = f"""\
static inline {register} actc_dot_us({register} left, {register} right, {register} total) {{
#if defined({vnni})
    __asm__("{prefix}vpdpbusd %2, %1, %0" : "+{any_register}"(total) : {factors});
    return total;
#else
    const {register} even = {mm}_srai_epi16({mm}_slli_epi16(right, 8), 8);
    total = actc_dot_pairs({mm}_and_si{bits}(left, {mm}_set1_epi16(255)), even, total);
    return actc_dot_pairs({mm}_srli_epi16(left, 8), {mm}_srai_epi16(right, 8), total);
#endif
}}"""
    return {"actc_dot_pairs": pairs, "actc_dot_us": quads}


def _compress(bits: int) -> str:
    """AVX2 has no instruction for it, so a table holds the permutation for each mask."""
    count, halves = 256 // bits, bits // 32
    chosen = ([half for half in range(8) if mask >> half // halves & 1] for mask in range(1 << count))
    orders = [hex(int.from_bytes(bytes(order), "little")) for order in chosen]
    rows = "".join(f"        {', '.join(orders[at : at + 8])},\n" for at in range(0, len(orders), 8))
    return f"""\
static inline __m256i actc_compress{bits}(unsigned lanes, __m256i x) {{
    static const uint64_t orders[] = {{
{rows}    }};
    return _mm256_permutevar8x32_epi32(x, _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(orders + lanes))));
}}"""


_STORE_FIRST = """\
/* For a constant number of bytes, this leaves at most three plain stores. */
static inline void actc_store_first(void *start, int bytes, __m256i x) {
    char *to = (char *)start;
    __m128i part = _mm256_castsi256_si128(x);
    if (bytes & 16) _mm_storeu_si128((__m128i *)to, part), to += 16, part = _mm256_extracti128_si256(x, 1);
    if (bytes & 8) _mm_storel_epi64((__m128i *)to, part), to += 8, part = _mm_srli_si128(part, 8);
    const int32_t last = _mm_cvtsi128_si32(part);
    if (bytes & 4) __builtin_memcpy(to, &last, 4);
}"""


def _avx2() -> Target:
    integers = ("_mm256_castsi256_si128({0})", "_mm256_extracti128_si256({0}, 1)")
    floats = ("_mm256_castps256_ps128({0})", "_mm256_extractf128_ps({0}, 1)")
    in_order = "_mm256_permute4x64_pd(_mm256_castps_pd(_mm256_shuffle_ps(%s, %s, %s)), 0xd8)"
    narrow = f"_mm256_castpd_si256({in_order})" % (
        "_mm256_castsi256_ps({0})",
        "_mm256_castsi256_ps({1})",
        "0x88",
    )
    halves = f"_mm_packus_epi32({integers[0]}, {integers[1]})".replace("{0}", "%s")
    load128, load64 = "_mm_loadu_si128((const __m128i *)({0}))", "_mm_loadl_epi64((const __m128i *)({0}))"
    gather = "_mm256_mask_i64gather_ps(_mm_setzero_ps(), {0}, {%d}, _mm_castsi128_ps(%s), 4)"
    low, high = (gather % (2 + at, half.format("{1}")) for at, half in enumerate(integers))
    table: dict[str, Template] = {
        "cast.f32.f64": _widen("_mm256_cvtps_pd", *floats),
        "cast.i32.f64": _widen("_mm256_cvtepi32_pd", *integers),
        "cast.f64.f32": "_mm256_set_m128(_mm256_cvtpd_ps({1}), _mm256_cvtpd_ps({0}))",
        "cast.f64.i32": "_mm256_set_m128i(_mm256_cvttpd_epi32({1}), _mm256_cvttpd_epi32({0}))",
        "cast.i32.i64": _widen("_mm256_cvtepi32_epi64", *integers),
        "cast.ui32.i64": _widen("_mm256_cvtepu32_epi64", *integers),
        "cast.m32.m64": _widen("_mm256_cvtepi32_epi64", *integers),
        "cast.i64.i32": narrow,
        "cast.m64.m32": narrow,
        "cast.f16.f32": f"_mm256_cvtph_ps({halves % ('{0}', '{0}')})",
        "load_halves.f32": "_mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)({0})))",
        "cast.f32.f16": "_mm256_cvtepu16_epi32(_mm256_cvtps_ph({0}, 8))",
        "load.ui16": f"_mm256_cvtepu16_epi32({load128})",
        "load.i16": f"_mm256_cvtepi16_epi32({load128})",
        "load.ui8": f"_mm256_cvtepu8_epi32({load64})",
        "load.i8": f"_mm256_cvtepi8_epi32({load64})",
        "store.ui16": f"_mm_storeu_si128((__m128i *)({{0}}), {halves % ('{1}', '{1}')})",
        "store.ui8": f"_mm_storel_epi64((__m128i *)({{0}}), _mm_packus_epi16({halves % ('{1}', '{1}')}, _mm_setzero_si128()))",
        "load_quads.f64": "_mm256_set_m128d(_mm_loadu_pd({0} + {1}), _mm_loadu_pd({0}))",
        "load_quads.f32": "_mm256_set_m128(_mm_loadu_ps({0} + {1}), _mm_loadu_ps({0}))",
        "swap_4.f32": "_mm256_permute2f128_ps({0}, {0}, 1)",
        "swap_2.f64": "_mm256_permute2f128_pd({0}, {0}, 1)",
        "gather.f32": f"_mm256_set_m128({high}, {low})",
        "gather.f64": "_mm256_mask_i64gather_pd(_mm256_setzero_pd(), {0}, {2}, _mm256_castsi256_pd({1}), 8)",
        **_DOTS,
        "load_masked.i32": "_mm256_maskload_epi32({0}, {1})",
        "load_masked.i64": "_mm256_maskload_epi64((const long long *)({0}), {1})",
    }
    helpers = _dots(256) | {"actc_store_first": _STORE_FIRST}
    for bits, p in ((32, "ps"), (64, "pd")):
        helpers[f"actc_compress{bits}"] = _compress(bits)
        as_floats, as_integers = f"_mm256_castsi256_{p}", f"_mm256_cast{p}_si256"
        pointer = f"({'float' if bits == 32 else 'double'} *)({{0}})"
        table |= {
            f"bits.m{bits}": f"(unsigned)_mm256_movemask_{p}({as_floats}({{0}}))",
            f"compress.i{bits}": f"actc_compress{bits}({{0}}, {{1}})",
            f"compress.f{bits}": f"{as_floats}(actc_compress{bits}({{0}}, {as_integers}({{1}})))",
            f"store_first.i{bits}": f"actc_store_first({{0}}, {{1}} * {bits // 8}, {{2}})",
            f"store_first.f{bits}": f"actc_store_first({{0}}, {{1}} * {bits // 8}, {as_integers}({{2}}))",
            f"store_masked.i{bits}": f"actc_store_{p}({pointer}, {{1}}, {as_floats}({{2}}))",
        }
    for name, p in _FLOATS.items():
        table[f"load_masked.{name}"] = f"_mm256_maskload_{p}({{0}}, {{1}})"
        table[f"store_masked.{name}"] = f"actc_store_{p}({{0}}, {{1}}, {{2}})"
        helpers[f"actc_store_{p}"] = f"""\
/* A masked store takes tens of cycles on some processors, so it is the last resort. */
static inline void actc_store_{p}({"float" if p == "ps" else "double"} *to, __m256i mask, {_registers(256)[name]} x) {{
    const int bytes = _mm256_movemask_epi8(mask);
    if (bytes == -1) _mm256_storeu_{p}(to, x);
    else if (bytes == 0xffff) _mm_storeu_{p}(to, _mm256_cast{p}256_{p}128(x));
    else if (bytes) _mm256_maskstore_{p}(to, mask, x);
}}"""
    table = _with_integer_shuffles(_common(256) | _full_masks(256) | table)
    return Target(
        "avx2",
        8,
        _registers(256),
        table,
        helpers | shuffles(32),
        "immintrin.h",
        ("avx2", "fma", "f16c"),
        ("AVX2", "FMA3", "F16C"),
        dots=Dots("mixed", "avx_vnni", "-mavxvnni"),
    )


_WIDE_MASK = """\
/* Where it converts a mask itself, GCC 12 may spill two bytes and reload eight. */
static inline __mmask64 actc_wide_mask(__mmask16 mask) {
    __mmask64 wide = mask;
#if defined(__AVX512BW__)
    __asm__("kmovw %1, %0" : "=k"(wide) : "k"(mask));
#endif
    return wide;
}"""


def _avx512() -> Target:
    integers = ("_mm512_castsi512_si256({0})", "_mm512_extracti64x4_epi64({0}, 1)")
    floats = ("_mm512_castps512_ps256({0})", "_mm512_extractf32x8_ps({0}, 1)")
    load256 = "_mm256_loadu_si256((const __m256i *)({0}))"
    load128 = "_mm_loadu_si128((const __m128i *)({0}))"
    join = "_mm512_inserti64x4(_mm512_castsi256_si512(%s), %s, 1)"
    gather = "_mm512_mask_i64gather_ps(_mm256_setzero_ps(), (__mmask8)(%s), %s, {0}, 4)"
    low, high = gather % ("{1}", "{2}"), gather % ("{1} >> 8", "{3}")
    table: dict[str, Template] = {
        **_DOTS,
        "gather.f32": f"_mm512_insertf32x8(_mm512_castps256_ps512({low}), {high}, 1)",
        "gather.f64": "_mm512_mask_i64gather_pd(_mm512_setzero_pd(), {1}, {2}, {0}, 8)",
        "cast.i32.f64": _widen("_mm512_cvtepi32_pd", *integers),
        "cast.f64.i32": join % ("_mm512_cvttpd_epi32({0})", "_mm512_cvttpd_epi32({1})"),
        "cast.i64.i32": join % ("_mm512_cvtepi64_epi32({0})", "_mm512_cvtepi64_epi32({1})"),
        "cast.ui32.i64": _widen("_mm512_cvtepu32_epi64", *integers),
        "cast.i64.f64": "_mm512_cvtepi64_pd({0})",
        "cast.f64.i64": "_mm512_cvttpd_epi64({0})",
        "swap_8.f32": "_mm512_shuffle_f32x4({0}, {0}, 0x4e)",
        "swap_4.f32": "_mm512_shuffle_f32x4({0}, {0}, 0xb1)",
        "swap_4.f64": "_mm512_shuffle_f64x2({0}, {0}, 0x4e)",
        "swap_2.f64": "_mm512_shuffle_f64x2({0}, {0}, 0xb1)",
        "cast.f32.f64": _widen("_mm512_cvtps_pd", *floats),
        "cast.f64.f32": "_mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps({0})), _mm512_cvtpd_ps({1}), 1)",
        "cast.i32.i64": _widen("_mm512_cvtepi32_epi64", *integers),
        "cast.m32.m64": ("(__mmask8){0}", "(__mmask8)({0} >> 8)"),
        # Not `low | high << 8`: GCC 12 may spill a widened mask's byte, and reload two bytes.
        "cast.m64.m32": "_mm512_kunpackb({1}, {0})",
        "cast.f16.f32": "_mm512_cvtph_ps(_mm512_cvtepi32_epi16({0}))",
        "load_halves.f32": "_mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)({0})))",
        "cast.f32.f16": "_mm512_cvtepu16_epi32(_mm512_cvtps_ph({0}, 8))",
        "larger.i64": "_mm512_max_epi64({0}, {1})",
        "smaller.i64": "_mm512_min_epi64({0}, {1})",
        "multiply.i64": "_mm512_mullo_epi64({0}, {1})",
    }
    for bits, load, narrow in ((8, load128, "128"), (16, load256, "256")):
        masked = f"_mm512_castsi512_si{narrow}(_mm512_maskz_loadu_epi{bits}(actc_wide_mask({{1}}), {{0}}))"
        store = f"_mm{'256' * (bits == 16)}_storeu_si{narrow}((__m{narrow}i *)({{0}}), _mm512_cvtepi32_epi{bits}({{1}}))"
        for name, sign in ((f"i{bits}", "i"), (f"ui{bits}", "u")):
            table[f"load.{name}"] = f"_mm512_cvtep{sign}{bits}_epi32({load})"
            table[f"load_masked.{name}"] = f"_mm512_cvtep{sign}{bits}_epi32({masked})"
            table[f"store.{name}"] = store
            table[f"store_masked.{name}"] = f"_mm512_mask_cvtepi32_storeu_epi{bits}({{0}}, {{1}}, {{2}})"
    for (name, p), width in zip(_FLOATS.items(), (32, 64), strict=True):
        quads = "_mm512_castps128_ps512(_mm_loadu_ps((const float *)({0})))"
        for at in (1, 2, 3):
            quads = f"_mm512_insertf32x4({quads}, _mm_loadu_ps((const float *)({{0}} + {at} * {{1}})), {at})"
        table[f"load_quads.{name}"] = quads if p == "ps" else f"_mm512_castps_pd({quads})"
        i, mask, type = f"i{width}", f"m{width}", f"__mmask{512 // width}"
        table |= {
            f"{op}.{name}": f"_mm512_cmp_{p}_mask({{0}}, {{1}}, _CMP_{c})" for op, c in _PREDICATES.items()
        }
        table |= {
            f"{op}.{mask}": f"({type})({{0}} {c} {{1}})"
            for op, c in {"and": "&", "or": "|", "xor": "^"}.items()
        }
        equal, greater = (f"_mm512_cmp{c}_epi{width}_mask({{0}}, {{1}})" for c in ("eq", "gt"))
        table |= either_sign(
            {
                f"equal.{i}": equal,
                f"not_equal.{i}": f"({type})~{equal}",
                f"select.{i}": f"_mm512_mask_blend_epi{width}({{0}}, {{2}}, {{1}})",
                f"load_masked.{i}": f"_mm512_maskz_loadu_epi{width}({{1}}, {{0}})",
                f"store_masked.{i}": f"_mm512_mask_storeu_epi{width}({{0}}, {{1}}, {{2}})",
            }
        )
        table |= {
            f"unordered.{name}": f"_mm512_cmp_{p}_mask({{0}}, {{1}}, _CMP_UNORD_Q)",
            f"less.{i}": greater.format("{1}", "{0}"),
            f"less_equal.{i}": f"({type})~{greater}",
            f"select.{name}": f"_mm512_mask_blend_{p}({{0}}, {{2}}, {{1}})",
            f"by_sign.{name}": f"_mm512_mask_blend_{p}(_mm512_movepi{width}_mask(_mm512_cast{p}_si512({{0}})), {{2}}, {{1}})",
            f"not.{mask}": f"({type})~{{0}}",
            f"splat.{mask}": f"({type})-({{0}})",
            f"any.{mask}": "{0}",
            f"bits.{mask}": "({0})",
            f"compress.{name}": f"_mm512_maskz_compress_{p}(({type})({{0}}), {{1}})",
            f"compress.{i}": f"_mm512_maskz_compress_epi{width}(({type})({{0}}), {{1}})",
            f"load_masked.{name}": f"_mm512_maskz_loadu_{p}({{1}}, {{0}})",
            f"store_masked.{name}": f"_mm512_mask_storeu_{p}({{0}}, {{1}}, {{2}})",
        }
    registers = _registers(512) | {"m32": "__mmask16", "m64": "__mmask8"}
    extensions = ("avx512f", "avx512dq", "avx512bw", "avx2", "fma", "f16c")
    return Target(
        "avx512",
        16,
        registers,
        _with_integer_shuffles(_common(512) | table),
        _dots(512) | shuffles(64) | {"actc_wide_mask": _WIDE_MASK},
        "immintrin.h",
        extensions,
        ("AVX512F", "AVX512DQ", "AVX512BW"),
        register_count=32,
        dots=Dots("mixed", "avx512_vnni", "-mavx512vnni"),
    )


SSE4, AVX2, AVX512 = _sse4(), _avx2(), _avx512()
