"""What actc-opt makes of bytes that are not UTF-8, and of maps that may leave their arrays."""

import itertools
import random

import pytest

from actc import reader
from actc.tools import opt

TEXT = "// größe\nfunc.func @f(%x: f32) -> f32 {\n  func.return %x : f32\n}\n"


@pytest.mark.parametrize(
    "data, words",
    [
        (TEXT.encode() + b"\0", "5:1: error: the file has a NUL byte"),
        *((TEXT.encode(encoding), "UTF-16") for encoding in ("utf-16", "utf-16-le", "utf-16-be")),
        (TEXT.encode("latin-1"), None),
    ],
)
def test_encodings(data, words, tmp_path, capsys):
    (tmp_path / "in.mlir").write_bytes(data)
    status, printed = opt.main([str(tmp_path / "in.mlir")]), capsys.readouterr()
    assert status == 1 and words in printed.err if words else status == 0 and "@f" in printed.out


def test_bounds_agree_with_brute_force():
    chooser, rejected = random.Random(0), 0
    for _ in range(300):
        a, b, c, d, e = (chooser.randint(-2, 3) for _ in range(5))
        rows, columns, size, divisor = (chooser.randint(1, 7) for _ in range(4))
        index = f"{a} * i0 + {b} * floordiv(i0 + i1, {divisor}) + {c + 2}".replace("+ -", "- ")
        condition = f"{d} * i1 + {e + 2} >= i0"
        text = f"""func.func @f(%x: !arr.array<f32[{size}]>) {{
          %y = arr.gather %x map([{index}] if {condition}) : !arr.array<f32[{rows}, {columns}]>
          func.return
        }}"""
        leaves = any(
            d * j + e + 2 >= i and not 0 <= a * i + b * ((i + j) // divisor) + c + 2 < size
            for i, j in itertools.product(range(rows), range(columns))
        )
        if leaves:
            with pytest.raises(reader.Diagnostic, match="out of bounds"):
                reader.parse(text)
        else:
            reader.parse(text)
        rejected += leaves
    assert 50 < rejected < 250
