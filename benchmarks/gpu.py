"""Elementwise and row kernels on a GPU, beside eager PyTorch and Inductor, and as a share of a copy's bandwidth."""

import statistics
import sys

import torch
import torch.nn.functional as F

import actc.torch
from actc import nn

CASES = {
    "gelu": (nn.gelu, F.gelu),
    "mish": (nn.mish, F.mish),
    "softmax": (nn.softmax, lambda x: F.softmax(x, -1)),
    "layer_norm": (nn.layer_norm, lambda x: F.layer_norm(x, x.shape[-1:])),
    "rms_norm": (nn.rms_norm, lambda x: F.rms_norm(x, x.shape[-1:])),
}
ROUNDS, CALLS = 9, 10


def microseconds(function, x):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(CALLS):
        function(x)
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1000 / CALLS


def race(name, ours, theirs, x):
    contestants = {
        "actc": actc.torch.wrap(ours),
        "PyTorch": theirs,
        "Inductor": torch.compile(theirs),
        "copy": torch.clone,
    }
    torch.testing.assert_close(contestants["actc"](x), theirs(x), rtol=1e-2, atol=1e-2)
    rounds = [
        {who: microseconds(function, x) for who, function in contestants.items()} for _ in range(ROUNDS + 1)
    ]
    times = {who: statistics.median(each[who] for each in rounds[1:]) for who in contestants}
    ratio, share = min(times["PyTorch"], times["Inductor"]) / times["actc"], times["copy"] / times["actc"]
    print(
        f"{name}, {x.dtype}: {ratio:.2f}x the faster peer, {share:.0%} of a copy's bandwidth, {times['actc']:.0f} us"
    )


if __name__ == "__main__":
    if not torch.cuda.is_available():
        print("There is no GPU, so nothing is timed.")
        sys.exit()
    print(torch.cuda.get_device_name())
    for dtype in (torch.float32, torch.float16):
        for name, functions in CASES.items():
            torch._dynamo.reset()
            race(name, *functions, torch.randn(1 << 17, 1024, dtype=dtype, device="cuda"))
