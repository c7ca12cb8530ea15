"""One thread of an NVIDIA GPU: the scalar target, with CUDA's spelling where that differs.

Arithmetic on floats is spelt with the intrinsics that round to nearest. No compiler flag fuses or approximates those.
"""

from __future__ import annotations

from actc.lowering.targets.scalar import C_TYPES, SCALAR
from actc.lowering.targets.table import Target, Template

_ARITHMETIC = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div"}


def _floats(name: str, letter: str, suffix: str) -> dict[str, Template]:
    is_single = name == "f32"
    as_integer = "__float_as_int" if is_single else "__double_as_longlong"
    as_float = "__int_as_float((int){0})" if is_single else "__longlong_as_double((long long){0})"
    table: dict[str, Template] = {
        **{f"{op}.{name}": f"__{letter}{word}_rn({{0}}, {{1}})" for op, word in _ARITHMETIC.items()},
        **{f"{op}.{name}": f"{op}{suffix}({{0}})" for op in ("rint", "floor", "ceil", "trunc")},
        f"sqrt.{name}": f"__{letter}sqrt_rn({{0}})",
        f"fma.{name}": f"__fma{suffix}_rn({{0}}, {{1}}, {{2}})",
        f"by_sign.{name}": f"{as_integer}({{0}}) < 0 ? {{1}} : {{2}}",
    }
    for integer in (f"i{name[1:]}", f"ui{name[1:]}"):
        table[f"bitcast.{name}.{integer}"] = f"({C_TYPES[integer]}){as_integer}({{0}})"
        table[f"bitcast.{integer}.{name}"] = as_float
    return table


_HALVES: dict[str, Template] = {
    "cast.f16.f32": "actc_widen_half({0})",
    "cast.f32.f16": "actc_narrow_to_half({0})",
}
CUDA = Target("cuda", 1, C_TYPES, SCALAR.table | _floats("f32", "f", "f") | _floats("f64", "d", "") | _HALVES)
