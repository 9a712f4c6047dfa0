#include "machine/launch.h"

#include <cfenv>
#include <deque>

#include "machine/block_runner.h"

namespace gpusim {
namespace {

/// After so many rounds in which warps only look for signals, none is going to come.
constexpr int kPatience = 4096;

/// Keeps the caller's rounding mode and flush-to-zero setting out of a kernel, and the other way round.
class DefaultArithmetic {
 public:
  DefaultArithmetic() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultArithmetic() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

}  // namespace

std::vector<Counts> execute(const Launch& launch, GlobalMemory& memory) {
  const DefaultArithmetic arithmetic;
  const Kernel& kernel = *launch.kernel;
  std::vector<Counts> counts(kernel.code.size());
  GlobalRaces races(launch.seed != 0);
  Dice dice(launch.seed);
  // Blocks that exchange no signals cannot tell whether they overlap, and one at a time is the quickest.
  const uint64_t blocks = volume(launch.grid),
                 resident = kernel.reach == Reach::Grid ? launch.resident_blocks : 1;
  std::deque<BlockRunner> runners;
  while (runners.size() < std::min(blocks, resident))
    runners.emplace_back(launch, memory, races, dice, counts);

  uint64_t started = 0;
  for (int idle_rounds = 0; idle_rounds < kPatience; ++idle_rounds) {
    for (BlockRunner& runner : runners) {
      if (!runner.is_running() && started < blocks) runner.start(started++);
      if (runner.is_running() && runner.run_round()) idle_rounds = 0;
    }
    if (started == blocks && std::ranges::none_of(runners, &BlockRunner::is_running)) return counts;
  }
  std::string message = "deadlock in kernel " + kernel.name + ", where every resident warp waits:";
  for (const BlockRunner& runner : runners) message += runner.describe_waits();
  throw Fault(Fault::Other, 0, message);
}

}  // namespace gpusim
