#include "attnc/runtime/cpu/executable.h"

#include <omp.h>

#include <exception>
#include <optional>
#include <utility>

#include "attnc/dsl/tensor.h"
#include "attnc/runtime/call/forks.h"
#include "attnc/runtime/cpu/deputy.h"
#include "attnc/runtime/cpu/jit.h"

namespace attnc::cpu {
namespace {

/// A larger workspace is not kept between calls, so the system must clear its pages for each.
constexpr int64_t kMostKeptBytes = int64_t{256} << 20;

using Body = void (*)(void*, int64_t);

void openmp_for(void* user, int64_t count, Body body, void* closure) {
  // OpenMP keeps a team for each thread, and would wait for ever for one that a fork has left behind.
  if (count > 1 && came_through_fork()) return run_on_deputy([=] { openmp_for(user, count, body, closure); });
#pragma omp parallel for num_threads(static_cast<int>(count)) schedule(static, 1)
  for (int64_t index = 0; index < count; ++index) body(closure, index);
}

/// The host's pool. An exception from it waits here, since it cannot unwind through generated code.
struct HostPool {
  const ParallelFor& parallel_for;
  std::exception_ptr failure;

  static void run(void* user, int64_t count, Body body, void* closure) {
    HostPool& pool = *static_cast<HostPool*>(user);
    try {
      if (!pool.failure) pool.parallel_for(count, [=](int64_t index) { body(closure, index); });
    } catch (...) {
      pool.failure = std::current_exception();
    }
  }
};

/// The calling thread's workspace. It is taken out while in use, since a pool that steals work may start
/// another call on this same thread.
class Loan {
 public:
  explicit Loan(int64_t bytes) : memory_(std::exchange(kept(), std::nullopt)) {
    if (!memory_ || memory_->size() < bytes) memory_ = Tensor::empty(DType::I8, {bytes});
    data_ = memory_->data();
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    if (memory_ && memory_->size() <= kMostKeptBytes) kept() = std::move(memory_);
  }

  void* data() const { return data_; }

 private:
  static std::optional<Tensor>& kept() {
    thread_local std::optional<Tensor> memory;
    return memory;
  }

  std::optional<Tensor> memory_;
  void* data_;
};

template <typename Function>
void look_up(Function& function, const Module& module, std::string_view entry, std::string_view suffix) {
  function = reinterpret_cast<Function>(module.symbol(std::string(entry).append(suffix)));
}

class LinkedKernel final : public Executable {
 public:
  LinkedKernel(const std::string& source, std::string_view entry, int64_t splits)
      : module_(load_source(source)), splits_(splits) {
    look_up(run_, *module_, entry, "");
    look_up(workspace_size_, *module_, entry, "_workspace_size");
    look_up(error_, *module_, entry, "_error");
  }

  void load(Device /*device*/) const override {}

  size_t workspace_size(const PackedCall& packed, const Settings& settings, const Call& call) const override {
    const attnc_context context = context_for(settings, call);
    return workspace_size_(packed.words.data(), &context);
  }

  int run(const PackedCall& packed, const Settings& settings, Device /*device*/,
          const Call& call) const override {
    const void* const args = packed.words.data();
    attnc_context context = context_for(settings, call);
    HostPool pool{settings.parallel_for ? settings.parallel_for : call.parallel_for};
    if (pool.parallel_for) {
      context.parallel_for = HostPool::run;
      context.user = &pool;
    }
    std::optional<Loan> loan;
    const bool borrows = call.workspace.empty();
    context.workspace_bytes = borrows ? workspace_size_(args, &context) : call.workspace.size();
    context.workspace =
        borrows ? loan.emplace(static_cast<int64_t>(context.workspace_bytes)).data() : call.workspace.data();
    const int status = run_(args, &context);
    if (pool.failure) std::rethrow_exception(pool.failure);
    return status;
  }

  std::string explain(int status) const override { return error_(status); }

 private:
  attnc_context context_for(const Settings& settings, const Call& call) const {
    const int threads = settings.threads > 0 ? settings.threads : call.threads;
    return {
        .threads = threads > 0 ? threads : default_threads(), .splits = splits_, .parallel_for = openmp_for};
  }

  std::shared_ptr<const Module> module_;
  int (*run_)(const void*, const attnc_context*);
  size_t (*workspace_size_)(const void*, const attnc_context*);
  const char* (*error_)(int);
  int64_t splits_;
};

}  // namespace

std::unique_ptr<const Executable> make_executable(const std::string& source, std::string_view entry,
                                                  int64_t splits) {
  return std::make_unique<LinkedKernel>(source, entry, splits);
}

int default_threads() { return omp_get_max_threads(); }

void require_compiler() {}

}  // namespace attnc::cpu

#ifdef ATTNC_SANITIZE
/// LLVM's OpenMP runtime loses a block of its own whenever a team outgrows it.
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() {
  return "leak:libomp.so";
}
#endif
