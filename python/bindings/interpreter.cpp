#include "interpreter.h"

#include <cxxabi.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace attnc::python {
namespace {

/// The calls that are running without the GIL: in the process, and on this thread.
std::atomic<int> running_calls;
thread_local int own_calls;

template <typename Step>
auto sleeping_at_exit(const Step& step) {
  try {
    return step();
  } catch (const abi::__forced_unwind&) {
    running_calls -= own_calls;
    while (true) pause();
  }
}

/// A call may be waiting for a thread that sleeps for good, so the wait has a limit.
void wait_for_calls() {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 10s;
  while (running_calls > 0 && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(1ms);
}

}  // namespace

GilReleased::GilReleased() {
  ++running_calls;
  ++own_calls;
  state_ = PyEval_SaveThread();
}

GilReleased::~GilReleased() {
  --running_calls;
  --own_calls;
  sleeping_at_exit([this] { PyEval_RestoreThread(state_); });
}

GilHeld::GilHeld() : state_(sleeping_at_exit(PyGILState_Ensure)) {}

nb::object call_python(nb::handle function, nb::handle first, nb::handle second) {
  PyObject* const result = sleeping_at_exit(
      [&] { return PyObject_CallFunctionObjArgs(function.ptr(), first.ptr(), second.ptr(), nullptr); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

void check_signals() {
  const GilHeld python;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void wait_for_calls_at_exit() {
  Py_AtExit(wait_for_calls);
  pthread_atfork(nullptr, nullptr, [] { running_calls = own_calls; });
}

}  // namespace attnc::python
