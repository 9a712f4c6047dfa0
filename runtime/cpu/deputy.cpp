#include "attnc/runtime/cpu/deputy.h"

#include <semaphore.h>
#include <unistd.h>

#include <thread>

namespace attnc::cpu {
namespace {

class Deputy {
 public:
  Deputy() {
    sem_init(&asked_, 0, 0);
    sem_init(&done_, 0, 0);
    std::thread([this] {
      while (TEMP_FAILURE_RETRY(sem_wait(&asked_)) == 0) {
        (*work_)();
        sem_post(&done_);
      }
    }).detach();
  }

  bool is_in_this_process() const { return process_ == getpid(); }

  void run(const std::function<void()>& work) {
    work_ = &work;
    sem_post(&asked_);
    TEMP_FAILURE_RETRY(sem_wait(&done_));
  }

 private:
  pid_t process_ = getpid();
  sem_t asked_;
  sem_t done_;
  const std::function<void()>* work_ = nullptr;
};

}  // namespace

void run_on_deputy(const std::function<void()>& work) {
  // Never destroyed: its thread ends with the process.
  static Deputy* deputy = nullptr;
  if (deputy == nullptr || !deputy->is_in_this_process()) deputy = new Deputy;
  deputy->run(work);
}

}  // namespace attnc::cpu
