#pragma once

#include "bindings.h"

/// Leaving and entering the interpreter, in ways that survive its exit.
///
/// Once Python has begun to exit, it ends any other thread that asks for the GIL, by unwinding that thread's
/// stack. C++ frames that hold Python's objects cannot be unwound then, and the process would abort. So
/// wherever these functions take the GIL, such a thread sleeps until the process is gone.
namespace attnc::python {

/// Lets other threads run Python for as long as it lives.
class GilReleased {
 public:
  GilReleased();
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  ~GilReleased();

 private:
  PyThreadState* state_;
};

/// Holds the GIL for as long as it lives, on any thread.
class GilHeld {
 public:
  GilHeld();
  GilHeld(const GilHeld&) = delete;
  GilHeld& operator=(const GilHeld&) = delete;
  ~GilHeld() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

template <typename Action>
auto without_gil(const Action& action) {
  const GilReleased others_run;
  return action();
}

/// Calls a Python function, which may give up the GIL and take it back.
nb::object call_python(nb::handle function, nb::handle first, nb::handle second = {});

/// Runs Python's signal handlers from code that lacks the GIL, so that Ctrl-C throws here.
void check_signals();

/// Makes the process wait at exit for the calls that daemon threads are in, since those use C++'s statics.
void wait_for_calls_at_exit();

}  // namespace attnc::python
