#include "attnc/runtime/tune/likeness.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "attnc/io/messages.h"
#include "attnc/runtime/cpu/executable.h"
#include "attnc/runtime/cpu/host.h"

namespace attnc {
namespace {

/// The parts of "AMD EPYC 7B13, 16 threads, avx2" or "NVIDIA H200, 132 multiprocessors, sm_90a".
struct DeviceName {
  std::string model;
  /// 0 if the name gives none.
  int cores = 0;
  std::string code;

  explicit DeviceName(const std::string& name) : model(name) {
    const size_t last = name.rfind(", ");
    if (last == std::string::npos || last == 0) return;
    code = name.substr(last + 2);
    const size_t middle = name.rfind(", ", last - 1);
    model = name.substr(0, std::min(middle, last));
    if (middle != std::string::npos) cores = std::atoi(name.substr(middle + 2, 6).c_str());
  }

  bool is_gpu() const { return code.starts_with("sm_"); }
  std::string target() const { return (is_gpu() ? "cuda:" : "cpu:") + printable(code); }
  /// Extensions such as avx512_bf16 leave the vectors and the registers as they are.
  std::string family() const { return is_gpu() ? code : code.substr(0, code.find('_')); }
  /// Clouds run one processor at several clock speeds, which its name may end with.
  std::string model_at_any_speed() const {
    const std::string start = model.substr(0, model.find('@'));
    return start.substr(0, start.find_last_not_of(' ') + 1);
  }
};

/// A split count that fills one device fills the other well enough.
bool have_like_cores(const DeviceName& tuned_on, const DeviceName& here) {
  if (tuned_on.cores == 0 || here.cores == 0) return true;
  // A result for the whole machine also serves calls with fewer threads, which so get the same bits.
  if (!here.is_gpu() && tuned_on.cores == host_cpu().hardware_threads) return true;
  const auto [fewer, more] = std::minmax(tuned_on.cores, here.cores);
  return 2 * more <= 3 * fewer;
}

}  // namespace

std::string device_of(const Target& target, const Settings& settings) {
  if (target.isa() == nullptr) return target.model;
  const int threads = settings.threads > 0 ? settings.threads : cpu::default_threads();
  return fmt::format("{}, {} threads, {}", host_cpu().model, std::min(threads, host_cpu().hardware_threads),
                     target.isa()->name);
}

std::string why_unlike(const std::string& tuned_on, const std::string& here, bool any_card) {
  const DeviceName there(tuned_on);
  const DeviceName ours(here);
  if (there.code.empty())
    return fmt::format("tuned on '{}', which is no device that attnc names", printable(tuned_on));
  if (there.family() != ours.family())
    return fmt::format("tuned for the target {}, not {}", there.target(), ours.target());
  if (!ours.is_gpu() && there.model_at_any_speed() != ours.model_at_any_speed())
    return fmt::format("tuned on the processor '{}', not '{}'", printable(there.model), ours.model);
  if (have_like_cores(there, ours) || (ours.is_gpu() && any_card)) return "";
  return fmt::format("tuned with {} {}{}, not {}", there.cores, ours.is_gpu() ? "multiprocessor" : "thread",
                     there.cores == 1 ? "" : "s", ours.cores);
}

std::optional<int> buckets_between(const TuningKey& a, const TuningKey& b) {
  if (a.algorithm != b.algorithm || a.bucket.size() != b.bucket.size()) return std::nullopt;
  const auto doublings = [](int64_t bound) {
    return static_cast<int>(std::bit_width(static_cast<uint64_t>(bound)));
  };
  int steps = 0;
  for (const auto& [dim, bound] : a.bucket) {
    if (!b.bucket.contains(dim)) return std::nullopt;
    steps += std::abs(doublings(bound) - doublings(b.bucket.at(dim)));
  }
  return steps;
}

std::string why_unreadable(const TuningRecord& record) try {
  Schedule::parse(record.schedule);
  return "";
} catch (const UserError&) {
  return "with a schedule that this attnc cannot read";
}

std::string why_unused_here(const TuningRecord& record) {
  const DeviceName there(record.key.device);
  std::string here;
  try {
    here = device_of(resolve_target(there.is_gpu() ? "cuda" : "cpu"), {});
  } catch (const Error&) {
    return fmt::format("tuned for {}, and no GPU is at hand, so only 'attnc gen' has a use for them",
                       there.target());
  }
  const std::string unlike = record.key.device == here ? "" : why_unlike(record.key.device, here);
  return unlike.empty() ? why_unreadable(record) : unlike;
}

}  // namespace attnc
