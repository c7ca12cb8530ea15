"""Which of a user's names may stand in C, and what becomes of the others."""

from __future__ import annotations

import re
from collections.abc import Iterable

_RESERVED = frozenset(
    """alignas alignof and asm auto bool break case catch char class const constexpr continue default
    delete do double else enum explicit export extern false float for friend goto if inline int long
    mutable namespace new not nullptr operator or private protected public register restrict return
    short signed sizeof static struct switch template this throw true try typedef typeid typename
    typeof union unsigned using virtual void volatile while xor bitand bitor compl concept requires
    decltype noexcept linux unix errno main I begin end worker frame threads workspace workers""".split()
)
TAKEN_IN_CPP = frozenset(
    """and_eq co_await co_return co_yield const_cast consteval constinit dynamic_cast not_eq or_eq
    reinterpret_cast static_assert static_cast std thread_local xor_eq""".split()
)
"""C can still call a function with one of these names."""
_MACROS = frozenset("complex imaginary noreturn math_errhandling stdin stdout stderr".split())
"""Of standard headers that a caller may include first."""
SYSTEM_HEADERS = frozenset(
    """assert complex ctype endian features fenv inttypes limits locale math memory pthread sched setjmp
    stdarg stdatomic stdbool stddef stdint stdio stdlib string strings unistd wchar""".split()
)
"""Those that other headers include, or that most programs do."""
_CUDA_FUNCTIONS = re.compile(
    r"(r?norm([34]d)?|rsqrt|rcbrt|rhypot|normcdf(inv)?|erf(c?inv|cx)|(sin|cos|sincos)pi|cyl_bessel_i[01]|fdivide)f?"
    r"|(u|ll|ull)?(min|max)|make_.*[1-4]|(u?(char|short|int|long|longlong)|float|double)[1-4]|dim3|cuda[A-Z].*"
)


def is_declared_by_cuda(name: str) -> bool:
    """Whether nvcc's own headers have the name, beyond those of the C library."""
    return bool(_CUDA_FUNCTIONS.fullmatch(name))


def is_free_name(name: str) -> bool:
    """Whether a name can be in C and C++, beside the headers' names and actc's own."""
    plain = re.fullmatch(r"[a-z][a-zA-Z0-9_]*|[A-Z][a-z0-9_]*", name, re.ASCII)
    return bool(plain) and name not in _RESERVED and not re.fullmatch(r"actc_.*|[vi]\d[\d_]*|.*_t", name)


def c_names(wanted: Iterable[str]) -> list[str]:
    """A distinct name for each, as near to it as C allows."""
    names: dict[str, None] = {}
    for name in wanted:
        is_free = is_free_name(name) and name not in TAKEN_IN_CPP | _MACROS
        name = name if is_free else f"arg_{re.sub(r'[^A-Za-z0-9]', '_', name)}_"
        while name in names:
            name += "_"
        names[name] = None
    return list(names)
