"""DLPack's streams, with a made-up library whose tensors lie in the interpreter's memory."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import attnc
import numpy as np
import pytest

DRIVER = Path(attnc.__file__).parents[2] / "libgpusim.so"
CUDA = 2


class Header(ctypes.Structure):
    """The start of DLPack's description of a tensor."""

    _fields_ = (("data", ctypes.c_uint64), ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32))


def header_of(capsule):
    pointer = ctypes.pythonapi.PyCapsule_GetPointer
    pointer.restype, pointer.argtypes = ctypes.c_void_p, (ctypes.py_object, ctypes.c_char_p)
    return Header.from_address(pointer(capsule, b"dltensor"))


class Library:
    def __init__(self):
        self.driver, context = ctypes.CDLL(DRIVER), ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxPushCurrent_v2", context)
        self.reads_on, self.asked = None, []

    def call(self, name, *arguments):
        assert getattr(self.driver, name)(*arguments) == 0, name

    def new_stream(self):
        stream = ctypes.c_void_p()
        self.call("cuStreamCreate", ctypes.byref(stream), 1)
        return stream.value

    def from_dlpack(self, result):
        """Gives the first element."""
        assert result.__dlpack_device__() == (CUDA, 0)
        capsule, first = result.__dlpack__(stream=self.reads_on), ctypes.c_float()
        address = ctypes.c_uint64(header_of(capsule).data)
        self.call("cuMemcpyDtoH_v2", ctypes.byref(first), address, ctypes.c_size_t(4))
        return first.value


class OnGpu:
    def __init__(self, library, array):
        self.library, self.array, self.address = library, array, ctypes.c_uint64()
        size = ctypes.c_size_t(array.nbytes)
        library.call("cuMemAlloc_v2", ctypes.byref(self.address), size)
        library.call("cuMemcpyHtoD_v2", self.address, ctypes.c_void_p(array.ctypes.data), size)

    def __array_namespace__(self):
        return self.library

    def __dlpack_device__(self):
        return CUDA, 0

    def __dlpack__(self, stream):
        self.library.asked.append(stream)
        capsule = self.array.__dlpack__()
        header = header_of(capsule)
        header.data, header.device_type = self.address.value, CUDA
        return capsule


def exchange():
    library, kernel = Library(), attnc.compile("prelu")
    inputs = {"x": OnGpu(library, np.float32([-2])), "alpha": OnGpu(library, np.float32([3]))}
    own, other = library.new_stream(), library.new_stream()
    assert kernel(**inputs)["out"] == -6
    library.reads_on = other
    assert kernel(**inputs, stream=own)["out"] == -6
    assert library.asked == [1, 1, own, own]

    # The driver refuses a stream that is gone, which shows that the reader is made to wait.
    library.call("cuStreamDestroy_v2", ctypes.c_void_p(other))
    with pytest.raises(RuntimeError, match="cuStreamWaitEvent"):
        kernel(**inputs, stream=own)


@pytest.mark.skipif(not DRIVER.exists(), reason="the interpreter is not built")
def test_inputs_are_asked_for_on_the_calls_stream_and_a_results_reader_waits_for_it():
    subprocess.run(
        [sys.executable, __file__], check=True, env=os.environ | {"ATTNC_CUDA_DRIVER": str(DRIVER)}
    )


if __name__ == "__main__":
    exchange()
