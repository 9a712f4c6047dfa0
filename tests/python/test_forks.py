"""A forked child has only one of its parent's threads. Each script ends by an alarm if the child hangs."""

import os
import subprocess
import sys


def childs_status(script, cache):
    script += "\nprint(os.waitstatus_to_exitcode(os.wait()[1]))"
    environment = os.environ | {"ATTNC_CACHE_DIR": str(cache)}
    return int(subprocess.check_output([sys.executable, "-c", script], env=environment, timeout=300))


def test_a_child_that_is_forked_during_a_compilation_can_call_that_kernel(tmp_path):
    script = """
import attnc, numpy, os, signal, threading, time
x = numpy.ones((1, 2, 200, 40), numpy.float32)
call = lambda: attnc.compile("sdpa", causal=True)(q=x, k=x, v=x)["out"]
thread = threading.Thread(target=call)
thread.start()
clock = time.pthread_getcpuclockid(thread.ident)
while thread.is_alive() and time.clock_gettime(clock) < 0.1:
    time.sleep(0.005)
if os.fork() == 0:
    signal.alarm(100)
    os._exit(int(call().mean().round()) + 6)
"""
    assert childs_status(script, tmp_path) == 7


def test_a_child_can_load_attnc_after_its_parent_has_used_openmp(tmp_path):
    script = """
import ctypes, numpy, os, signal
nothing = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
ctypes.CDLL("libgomp.so.1").GOMP_parallel(nothing, None, 2, 0)
if os.fork() == 0:
    import attnc
    signal.alarm(100)
    x = numpy.ones((1, 4, 256, 16), numpy.float32)
    os._exit(int(attnc.compile("sdpa", threads=2)(q=x, k=x, v=x)["out"].mean().round()) + 6)
"""
    assert childs_status(script, tmp_path) == 7
