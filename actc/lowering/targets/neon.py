"""Arm's Advanced SIMD, on AArch64."""

from __future__ import annotations

from actc.lowering.targets.scalar import C_TYPES
from actc.lowering.targets.table import Dots, Target, Template, either_sign, shuffles

_COMPARISONS = {"less": "clt", "less_equal": "cle", "equal": "ceq"}
_LOGIC = {"and": "and", "or": "orr", "xor": "eor"}
_UNARY = {"sqrt": "sqrt", "rint": "rndn", "floor": "rndm", "ceil": "rndp", "trunc": "rnd"}
_REGISTERS = {
    f"{letter}{bits}": f"{word}{bits}x{128 // bits}_t"
    for letter, word in (("f", "float"), ("i", "int"), ("m", "uint"))
    for bits in (32, 64)
}


def _width(bits: int) -> dict[str, Template]:
    f, i, m, s, u = (f"{letter}{bits}" for letter in "fimsu")
    invert = "vmvnq_u32(%s)" if bits == 32 else "veorq_u64(%s, vdupq_n_u64(UINT64_MAX))"
    table: dict[str, Template] = {}
    for name, t in ((f, f), (i, s)):
        table |= {f"{op}.{name}": f"v{word}q_{t}({{0}}, {{1}})" for op, word in _COMPARISONS.items()}
        table |= {
            # NEON's own maximum and minimum treat NaN and zeros differently from other targets'.
            f"larger.{name}": f"vbslq_{t}(vcltq_{t}({{1}}, {{0}}), {{0}}, {{1}})",
            f"smaller.{name}": f"vbslq_{t}(vcltq_{t}({{0}}, {{1}}), {{0}}, {{1}})",
        }
        c_type = f"int{bits}_t" if name == i else "float" if bits == 32 else "double"
        table |= either_sign(
            {
                f"equal.{name}": f"vceqq_{t}({{0}}, {{1}})",
                f"not_equal.{name}": invert % f"vceqq_{t}({{0}}, {{1}})",
                f"add.{name}": f"vaddq_{t}({{0}}, {{1}})",
                f"subtract.{name}": f"vsubq_{t}({{0}}, {{1}})",
                f"select.{name}": f"vbslq_{t}({{0}}, {{1}}, {{2}})",
                f"splat.{name}": f"vdupq_n_{t}(({c_type}){{0}})",
                f"pack.{name}": f"(({_REGISTERS[name]}){{{{{{0}}}}}})",
                f"load.{name}": f"vld1q_{t}((const {c_type} *)({{0}}))",
                f"store.{name}": f"vst1q_{t}(({c_type} *)({{0}}), {{1}})",
            }
        )
    table |= {f"{op}.{f}": f"v{word}q_{f}({{0}})" for op, word in _UNARY.items()}
    table |= {
        f"load_quads.{f}": f"vld1q_{f}({{0}})",
        f"zip_low.{f}": f"vzip1q_{f}({{0}}, {{1}})",
        f"zip_high.{f}": f"vzip2q_{f}({{0}}, {{1}})",
    }
    table |= {f"{op}.{m}": f"v{word}q_{u}({{0}}, {{1}})" for op, word in _LOGIC.items()}
    table |= either_sign({f"{op}.{i}": f"v{word}q_{s}({{0}}, {{1}})" for op, word in _LOGIC.items()})
    table |= either_sign(
        {
            f"shift_left_by.{i}": f"vshlq_n_{s}({{0}}, {{1}})",
            f"bitcast.{f}.{i}": f"vreinterpretq_{s}_{f}({{0}})",
            f"bitcast.{i}.{f}": f"vreinterpretq_{f}_{s}({{0}})",
        }
    )
    return table | {
        f"multiply.{f}": f"vmulq_{f}({{0}}, {{1}})",
        f"divide.{f}": f"vdivq_{f}({{0}}, {{1}})",
        f"fma.{f}": f"vfmaq_{f}({{2}}, {{0}}, {{1}})",
        f"by_sign.{f}": f"vbslq_{f}(vcltzq_{s}(vreinterpretq_{s}_{f}({{0}})), {{1}}, {{2}})",
        f"shift_right_by.{i}": f"vshrq_n_{s}({{0}}, {{1}})",
        f"shift_right_by.u{i}": f"vreinterpretq_{s}_{u}(vshrq_n_{u}(vreinterpretq_{u}_{s}({{0}}), {{1}}))",
        f"not.{m}": invert % "{0}",
        f"splat.{m}": f"vdupq_n_{u}(-(uint{bits}_t)({{0}}))",
        f"any.{m}": "vmaxvq_u32({0})" if bits == 32 else "vmaxvq_u32(vreinterpretq_u32_u64({0}))",
    }


_HALVES = ("vget_low_s16(vreinterpretq_s16_s32({%d}))", "vget_high_s16(vreinterpretq_s16_s32({%d}))")
_TABLE: dict[str, Template] = {
    **_width(32),
    **_width(64),
    **either_sign({"multiply.i32": "vmulq_s32({0}, {1})"}),
    "dot_pairs.i32": "vaddq_s32(vpaddq_s32({}, {}), {{2}})".format(
        *(f"vmull_s16({half % 0}, {half % 1})" for half in _HALVES)
    ),
    "cast.i32.f32": "vcvtq_f32_s32({0})",
    "cast.f32.f64": ("vcvt_f64_f32(vget_low_f32({0}))", "vcvt_high_f64_f32({0})"),
    "cast.f64.f32": "vcvt_high_f32_f64(vcvt_f32_f64({0}), {1})",
    "cast.i32.i64": ("vmovl_s32(vget_low_s32({0}))", "vmovl_high_s32({0})"),
    "cast.i64.i32": "vmovn_high_s64(vmovn_s64({0}), {1})",
    "cast.m32.m64": (
        "vreinterpretq_u64_u32(vzip1q_u32({0}, {0}))",
        "vreinterpretq_u64_u32(vzip2q_u32({0}, {0}))",
    ),
    "cast.m64.m32": "vmovn_high_u64(vmovn_u64({0}), {1})",
}


_BYTES = "actc_load_bytes({0})"
_NARROW: dict[str, Template] = {
    "load.ui16": "vreinterpretq_s32_u32(vmovl_u16(vld1_u16({0})))",
    "load.i16": "vmovl_s16(vld1_s16({0}))",
    "load.ui8": f"vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8({_BYTES}))))",
    "load.i8": f"vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u8({_BYTES}))))",
    **dict.fromkeys(("store.ui16", "store.i16"), "vst1_s16((int16_t *)({0}), vmovn_s32({1}))"),
    **dict.fromkeys(("store.ui8", "store.i8"), "actc_store_bytes({0}, {1})"),
    "load_halves.f32": "vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16({0})))",
    "cast.f16.f32": "vcvt_f32_f16(vreinterpret_f16_s16(vmovn_s32({0})))",
    "cast.f32.f16": "vreinterpretq_s32_u32(vmovl_u16(vreinterpret_u16_f16(vcvt_f16_f32({0}))))",
}
_BYTE_HELPERS = {
    "actc_load_bytes": """\
static inline uint8x8_t actc_load_bytes(const void *from) {
    uint32_t four;
    __builtin_memcpy(&four, from, sizeof four);
    return vreinterpret_u8_u32(vdup_n_u32(four));
}""",
    "actc_store_bytes": """\
static inline void actc_store_bytes(void *to, int32x4_t x) {
    const int32_t four = vget_lane_s32(vreinterpret_s32_s8(vmovn_s16(vcombine_s16(vmovn_s32(x), vdup_n_s16(0)))), 0);
    __builtin_memcpy(to, &four, sizeof four);
}""",
}
_MASKABLE = ("f32", "f64", *(f"{u}i{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))


def _masked_helpers(name: str) -> dict[str, str]:
    """There are no instructions for these. But all registers of a row are whole, except perhaps its last."""
    bits, table = 64 if name.endswith("64") else 32, _TABLE | _NARROW
    type, vector, mask = C_TYPES[name], _REGISTERS[f"{name.lstrip('u')[0]}{bits}"], _REGISTERS[f"m{bits}"]
    is_whole = "vminvq_u32(on)" if bits == 32 else "vminvq_u32(vreinterpretq_u32_u64(on))"
    load, store = str(table[f"load.{name}"]).format("p"), str(table[f"store.{name}"]).format("p", "x")
    loads = "".join(f"    if (on[{lane}]) x[{lane}] = p[{lane}];\n" for lane in range(128 // bits))
    stores = "".join(f"    if (on[{lane}]) p[{lane}] = ({type})x[{lane}];\n" for lane in range(128 // bits))
    return {
        f"actc_load_masked_{name}": (
            f"static inline {vector} actc_load_masked_{name}(const {type} *p, {mask} on) {{\n"
            f"    if ({is_whole}) return {load};\n    {vector} x = {{0}};\n{loads}    return x;\n}}"
        ),
        f"actc_store_masked_{name}": (
            f"static inline void actc_store_masked_{name}({type} *p, {mask} on, {vector} x) {{\n"
            f"    if ({is_whole}) {{\n        {store};\n        return;\n    }}\n{stores}}}"
        ),
    }


_MASKED: dict[str, Template] = {
    **{f"load_masked.{name}": f"actc_load_masked_{name}({{0}}, {{1}})" for name in _MASKABLE},
    **{f"store_masked.{name}": f"actc_store_masked_{name}({{0}}, {{1}}, {{2}})" for name in _MASKABLE},
}
_MASKED_HELPERS = {helper: text for name in _MASKABLE for helper, text in _masked_helpers(name).items()}


def _dot(sign: str) -> str:
    """For `s` or `u`."""
    return f"""\
static inline int32x4_t actc_dot_{sign}{sign}(int32x4_t left, int32x4_t right, int32x4_t total) {{
    const {"u" * (sign == "u")}int8x16_t a = vreinterpretq_{sign}8_s32(left), b = vreinterpretq_{sign}8_s32(right);
    typedef {"u" * (sign == "u")}int32x4_t sums;
#ifdef __ARM_FEATURE_DOTPROD
    return (int32x4_t)vdotq_{sign}32((sums)total, a, b);
#else
    const sums low = vpaddlq_{sign}16(vmull_{sign}8(vget_low_{sign}8(a), vget_low_{sign}8(b)));
    return vaddq_s32(total, (int32x4_t)vpaddq_{sign}32(low, vpaddlq_{sign}16(vmull_high_{sign}8(a, b))));
#endif
}}"""


NEON = Target(
    "neon",
    4,
    _REGISTERS,
    _TABLE
    | _NARROW
    | _MASKED
    | {f"dot_{sign}{sign}.i32": f"actc_dot_{sign}{sign}({{0}}, {{1}}, {{2}})" for sign in "su"},
    shuffles(16) | _BYTE_HELPERS | _MASKED_HELPERS | {f"actc_dot_{sign}{sign}": _dot(sign) for sign in "su"},
    header="arm_neon.h",
    features=("ASIMD",),
    register_count=32,
    dots=Dots("alike", "asimddp", "-march=armv8.2-a+dotprod"),
)
