"""Plain C, with no undefined behaviour: integers wrap, and casts out of range give x86's answer."""

from __future__ import annotations

from actc.lowering.targets.table import Target, Template

C_TYPES = {
    "i1": "uint8_t",
    "f16": "uint16_t",
    "bf16": "uint16_t",
    "f32": "float",
    "f64": "double",
    **{f"{u}i{bits}": f"{u}int{bits}_t" for u in ("", "u") for bits in (8, 16, 32, 64)},
}
_COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="}
_ARITHMETIC = {"add": "+", "subtract": "-", "multiply": "*"}
_LOGIC = {"and": "&", "or": "|", "xor": "^"}

_table: dict[str, Template] = {"not.i1": "!{0}"}
_helpers: dict[str, str] = {}


def _helper(name: str, result: str, parameters: str, body: str) -> str:
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    _helpers[f"actc_{name}"] = f"static inline {result} actc_{name}({parameters}) {{\n{lines}}}"
    return f"actc_{name}({', '.join(f'{{{at}}}' for at in range(parameters.count(',') + 1))})"


def _define_float(name: str, suffix: str) -> None:
    type, bits = C_TYPES[name], name[1:]
    for op, symbol in (_ARITHMETIC | {"divide": "/"}).items():
        _table[f"{op}.{name}"] = f"{{0}} {symbol} {{1}}"
    for op in ("sqrt", "rint", "floor", "ceil", "trunc"):
        _table[f"{op}.{name}"] = f"__builtin_{op}{suffix}({{0}})"
    _table[f"fma.{name}"] = f"__builtin_fma{suffix}({{0}}, {{1}}, {{2}})"
    _table[f"by_sign.{name}"] = "__builtin_signbit({0}) ? {1} : {2}"
    for source, to in ((type, f"uint{bits}_t"), (f"uint{bits}_t", type)):
        call = _helper(
            f"as_{to}", to, f"{source} x", f"{to} y;\n__builtin_memcpy(&y, &x, sizeof y);\nreturn y;"
        )
        for integer in (f"i{bits}", f"ui{bits}"):
            _table[f"bitcast.{name}.{integer}" if source == type else f"bitcast.{integer}.{name}"] = call
    for width in (32, 64):
        body = f"return x >= -0x1p{width - 1} && x < 0x1p{width - 1} ? (int{width}_t)x : INT{width}_MIN;"
        if width == 64:  # One instruction does just that.
            on_x86 = "return __builtin_ia32_cvttsd2si64((double __attribute__((vector_size(16)))){x, 0});"
            body = f"#if defined(__x86_64__) && !defined(__CUDACC__)\n{on_x86}\n#else\n{body}\n#endif"
        _table[f"cast.{name}.i{width}"] = _helper(f"to_int{width}", f"int{width}_t", "double x", body)
    body = "return x >= 0x1p63 && x < 0x1p64 ? (uint64_t)x : (uint64_t)actc_to_int64(x);"
    _table[f"cast.{name}.ui64"] = _helper("to_uint64", "uint64_t", "double x", body)


def _define_integer(name: str, bits: int) -> None:
    type, unsigned, signed = C_TYPES[name], f"uint{bits}_t", name[0] == "i"
    for op, symbol in _ARITHMETIC.items():
        wrapped = f"({type})(({unsigned}){{0}} {symbol} ({unsigned}){{1}})"
        _table[f"{op}.{name}"] = wrapped if signed else f"{{0}} {symbol} {{1}}"
    _table[f"not.{name}"] = "~{0}"
    _table[f"shift_left.{name}"] = (
        f"({unsigned}){{1}} < {bits} ? ({type})(({unsigned}){{0}} << ({{1}} & {bits - 1})) : 0"
    )
    beyond = f"({type}){{0}} >> {bits - 1}" if signed else "0"
    _table[f"shift_right.{name}"] = (
        f"({unsigned}){{1}} < {bits} ? ({type}){{0}} >> ({{1}} & {bits - 1}) : {beyond}"
    )
    _table[f"shift_left_by.{name}"] = f"({type})(({unsigned}){{0}} << {{1}})"
    _table[f"shift_right_by.{name}"] = f"({type}){{0}} >> {{1}}"
    body = "return b == 0 ? 0 : a / b;"
    if signed:
        body = f"if (b == 0 || b == -1) return b ? ({type})-({unsigned})a : 0;\nreturn a / b - (a % b != 0 && (a < 0) != (b < 0));"
    _table[f"floor_divide.{name}"] = _helper(f"floor_divide_{name}", type, f"{type} a, {type} b", body)


for _name, _type in C_TYPES.items():
    _table |= {f"{op}.{_name}": f"{{0}} {symbol} {{1}}" for op, symbol in (_COMPARISONS | _LOGIC).items()}
    _table[f"select.{_name}"] = "{0} ? {1} : {2}"
    _table[f"larger.{_name}"] = "{0} > {1} ? {0} : {1}"
    _table[f"smaller.{_name}"] = "{0} < {1} ? {0} : {1}"
    _table |= {
        f"{op}.{source}.{_name}": f"({_type}){{0}}" for source in C_TYPES for op in ("cast", "bitcast")
    }
_define_float("f32", "f")
_define_float("f64", "")
for _bits in (32, 64):
    _define_integer(f"i{_bits}", _bits)
    _define_integer(f"ui{_bits}", _bits)
_table["dot_pairs.i32"] = (
    "(int32_t)((int64_t)(int16_t){0} * (int16_t){1} + (int64_t)({0} >> 16) * ({1} >> 16) + {2})"
)
for _signs in ("ss", "us", "uu"):
    _left, _right = ("int8_t" if sign == "s" else "uint8_t" for sign in _signs)
    _table[f"dot_{_signs}.i32"] = _helper(
        f"dot_bytes_{_signs}",
        "int32_t",
        "uint32_t a, uint32_t b, uint32_t total",
        f"for (int at = 0; at < 32; at += 8) total += (uint32_t)(({_left})(a >> at) * ({_right})(b >> at));\n"
        "return (int32_t)total;",
    )
_table["cast.f16.f32"] = _helper(
    "from_half",
    "float",
    "uint16_t x",
    "const uint32_t size = (uint32_t)(x & 0x7fff) << 13;\n"
    "const uint32_t bits = size >= 0x0f800000 ? size | 0x7f800000\n"
    "    : actc_as_uint32_t(actc_as_float(size) * 0x1p112f);\n"
    "return actc_as_float(bits | (uint32_t)(x & 0x8000) << 16);",
)
_table["cast.f32.f16"] = _helper(
    "to_half",
    "uint16_t",
    "float x",
    "const uint32_t size = actc_as_uint32_t(x) & 0x7fffffff, sign = actc_as_uint32_t(x) >> 16 & 0x8000;\n"
    "if (size >= 0x47800000) return (uint16_t)(sign | (size > 0x7f800000 ? 0x7e00 : 0x7c00));\n"
    "/* Beside 0.5, a float's last place is that of the subnormal halves. */\n"
    "if (size < 0x38800000) return (uint16_t)(sign | actc_as_uint32_t(actc_as_float(size) + 0.5f));\n"
    "return (uint16_t)(sign | (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13);",
)

SCALAR = Target("scalar", 1, C_TYPES, _table, _helpers)
