"""Stands in for `cuda.bindings.driver`. Its modules are source, which g++ builds against emulation/."""

import ctypes
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

HEADERS = Path(__file__).parent / "emulation"
COMPILER = ["g++", "-std=c++17", "-O0", "-ffp-contract=off", "-fno-strict-aliasing", "-I", str(HEADERS)]
SUCCESS, INVALID_VALUE, INVALID_CONTEXT = 0, 1, 201


def build(source):
    with tempfile.TemporaryDirectory() as folder:
        command = [
            *COMPILER,
            "-shared",
            "-fPIC",
            "-include",
            "cuda_runtime.h",
            "-xc++",
            "-",
            "-o",
            f"{folder}/built.so",
        ]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(f"{folder}/built.so")


class Driver:
    CUdevice_attribute = SimpleNamespace(
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR=9, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR=0
    )

    def __init__(self):
        self.contexts, self.streams, self.sources = [], [], []

    def cuInit(self, flags):
        return (SUCCESS,)

    def cuDeviceGet(self, number):
        return SUCCESS, number

    def cuDeviceGetAttribute(self, attribute, device):
        return SUCCESS, attribute

    def cuDevicePrimaryCtxRetain(self, device):
        return SUCCESS, "context"

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)
        return (SUCCESS,)

    def cuCtxPopCurrent(self):
        return SUCCESS, self.contexts.pop()

    def cuModuleLoadData(self, image):
        self.sources.append(source := image.decode())
        launchers = (
            f'extern "C" int launch_{name}(unsigned blocks, unsigned threads, void **parameters) '
            f"{{ return emulated_launch({name}, blocks, threads, parameters); }}\n"
            for name in re.findall(r"__global__ .* (actc_kernel\d+)\(", source)
        )
        return SUCCESS if self.contexts else INVALID_CONTEXT, build(source + "".join(launchers))

    def cuModuleGetFunction(self, module, name):
        return SUCCESS, getattr(module, f"launch_{name.decode()}")

    def cuLaunchKernel(
        self, function, blocks, grid_y, grid_z, threads, y, z, shared, stream, parameters, extra
    ):
        self.streams.append(stream)
        if not self.contexts:
            return (INVALID_CONTEXT,)
        return (SUCCESS if function(blocks, threads, ctypes.c_void_p(parameters)) else INVALID_VALUE,)

    def cuMemcpyDtoHAsync(self, to, source, count, stream):
        ctypes.memmove(to, source, count)
        return (SUCCESS,)

    def cuStreamSynchronize(self, stream):
        return (SUCCESS,)
