"""The compiler flags that break IEEE 754 arithmetic, in a kernel or in the whole process."""

from __future__ import annotations

import re

_SPELLINGS = (
    # GCC's and Clang's.
    "-Ofast",
    "-ffast-math",
    "-funsafe-math-optimizations",
    "-ffinite-math-only",
    "-fassociative-math",
    "-freciprocal-math",
    "-fno-signed-zeros",
    "-fsingle-precision-constant",
    "-mfpmath=(?:387|both|sse[+,]387)",
    # Clang's own, and what its driver turns them into.
    "-ffp-model=(?:fast|aggressive)",
    "-fno-honor-(?:nans|infinities)",
    "-fapprox-func",
    "-fdenormal-fp-math(?:-f32)?=(?:ieee,)?(?:preserve-sign|positive-zero)",
    "-ffp-eval-method=(?:double|extended)",
    "-menable-(?:no-nans|no-infs|unsafe-fp-math)",
    "-mreassociate",
    # These link in code that changes the processor's mode as the library loads.
    "-mdaz-ftz",
    "-mpc(?:32|64)",
    r"crtfastmath\.o",
)
_FLAG = re.compile(rf"(?<![\w-])(?:{'|'.join(_SPELLINGS)})(?![\w/-])")


def flags_in(command_lines: str) -> list[str]:
    return list(dict.fromkeys(_FLAG.findall(command_lines)))
