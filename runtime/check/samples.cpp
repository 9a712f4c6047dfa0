#include "attnc/runtime/samples.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>
#include <thread>

#include "attnc/dsl/reference.h"

namespace attnc {
namespace {

/// SplitMix64, with draws that use exact arithmetic alone. The standard distributions differ between
/// libraries.
class Random {
 public:
  /// Each name has its own stream, so switching on one input leaves the others as they were.
  Random(uint64_t seed, std::string_view name) : state_(seed) {
    for (const char letter : name) state_ = bits() + static_cast<unsigned char>(letter);
  }

  uint64_t bits() {
    uint64_t x = state_ += kStep;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  void skip(uint64_t draws) { state_ += draws * kStep; }

  /// In [0, count), or 0 if that is empty.
  int64_t below(int64_t count) { return count > 0 ? static_cast<int64_t>(bits() % count) : 0; }
  double uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }

  /// Twelve uniform draws add up to a bell of variance 1.
  double normal() {
    double sum = -6;
    for (int n = 0; n < 12; ++n) sum += uniform();
    return sum;
  }

  void shuffle(std::vector<double>& values) {
    for (int64_t n = std::ssize(values); n > 1; --n) std::swap(values[n - 1], values[below(n)]);
  }

 private:
  static constexpr uint64_t kStep = 0x9e3779b97f4a7c15;

  uint64_t state_;
};

std::vector<double> draw_lengths(int64_t count, int64_t most, Sampling sampling, Random& random) {
  std::vector<double> lengths(count, most);
  if (sampling == Sampling::Full || most == 0) return lengths;
  // The extremes come only in company, since a check of nothing but an empty row would prove little.
  for (double& length : lengths) length = 1 + random.below(most);
  if (count >= 2) lengths[0] = most;
  if (count >= 3) lengths[1] = 0;
  random.shuffle(lengths);
  return lengths;
}

std::vector<double> draw_offsets(int64_t count, int64_t total, Sampling sampling, Random& random) {
  std::vector<double> offsets(count);
  const int64_t runs = count - 1;
  if (runs < 1) return offsets;
  if (sampling == Sampling::Full) {
    for (int64_t n = 0; n <= runs; ++n) {
      const int64_t start = total / runs * n + total % runs * n / runs;
      offsets[n] = static_cast<double>(start);
    }
    return offsets;
  }
  const int64_t end = total - random.below(total / 4 + 1);
  for (int64_t n = 1; n < runs; ++n) offsets[n] = random.below(end + 1);
  offsets[runs] = end;
  // Equal neighbours make an empty run.
  if (runs >= 3) offsets[1] = offsets[random.below(count)];
  std::ranges::sort(offsets);
  return offsets;
}

std::vector<double> draw_indices(int64_t count, int64_t extent, Sampling sampling, Random& random) {
  std::vector<double> indices(count);
  for (int64_t n = 0; n < count && extent > 0; ++n) {
    indices[n] = sampling == Sampling::Full ? n % extent : random.below(extent);
  }
  random.shuffle(indices);
  return indices;
}

/// Distinct positions. For checks, some are left out.
std::vector<double> draw_slots(int64_t count, int64_t extent, Sampling sampling, Random& random) {
  std::vector<double> slots = draw_indices(extent, extent, Sampling::Full, random);
  slots.resize(count, -1);
  for (double& slot : slots) {
    if (sampling == Sampling::Varied && random.below(8) == 0) slot = -1;
  }
  return slots;
}

/// A value with no domain.
double draw_free(DType dtype, double spread, Random& random) {
  if (is_float(dtype)) return spread * random.normal();
  if (dtype == DType::Bool) return random.below(8) != 0;
  // Wider integers tend to be labels, which only matter if they repeat.
  return dtype == DType::I8 ? random.below(256) - 128 : random.below(8);
}

/// A value from `low` to `high`, either of which may be infinite.
double draw_between(double low, double high, DType dtype, double spread, Random& random) {
  constexpr int kAttempts = 16;
  double stored = 0;
  // Rounding to the type can step over a limit.
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    double value = draw_free(dtype, spread, random);
    if (std::isfinite(low) && std::isfinite(high)) {
      value = is_float(dtype) ? std::lerp(low, high, random.uniform())
                              : std::floor(std::lerp(low, high + 1, random.uniform()));
    } else if (std::isfinite(low) || std::isfinite(high)) {
      value = std::isfinite(low) ? low + std::abs(value) : high - std::abs(value);
    }
    encode(dtype, value, &stored);
    stored = decode(dtype, &stored);
    if (stored >= low && stored <= high) break;
  }
  return stored;
}

constexpr int64_t kPoolSize = 1 << 16;

/// Fills the elements from `begin` to `end` with random picks from the first kPoolSize. A draw serves four.
template <size_t Bytes>
void pick_from_pool(std::byte* data, int64_t begin, int64_t end, Random random) {
  random.skip((begin - kPoolSize) / 4);
  uint64_t picks = 0;
  for (int64_t n = begin; n < end; ++n, picks /= kPoolSize) {
    if (n % 4 == 0) picks = random.bits();
    std::memcpy(data + n * Bytes, data + picks % kPoolSize * Bytes, Bytes);
  }
}

/// Fills all the elements after the pool. A large tensor is shared out among threads, which changes no bit.
template <size_t Bytes>
void repeat_pool(std::byte* data, int64_t count, const Random& random) {
  constexpr int64_t kLeastShare = 1 << 22;
  const int64_t threads = std::max(std::thread::hardware_concurrency(), 1U);
  const int64_t share = (count / threads / kLeastShare + 1) * kLeastShare;
  std::vector<std::jthread> helpers;
  for (int64_t begin = share; begin < count; begin += share)
    helpers.emplace_back(pick_from_pool<Bytes>, data, begin, std::min(begin + share, count), random);
  pick_from_pool<Bytes>(data, kPoolSize, std::min(share, count), random);
}

/// Drawing and rounding cost tens of times more than copying, so a large tensor reuses a pool of draws.
void fill(const Tensor& tensor, Random& random, const std::function<double()>& draw) {
  auto* data = static_cast<std::byte*>(tensor.data());
  const size_t bytes = size_of(tensor.dtype());
  const int64_t count = tensor.size();
  for (int64_t n = 0; n < std::min(count, kPoolSize); ++n) encode(tensor.dtype(), draw(), data + n * bytes);
  switch (bytes) {
    case 1: return repeat_pool<1>(data, count, random);
    case 2: return repeat_pool<2>(data, count, random);
    case 4: return repeat_pool<4>(data, count, random);
    default: return repeat_pool<8>(data, count, random);
  }
}

/// `spread` is the standard deviation of floats that no domain confines.
Tensor draw_input(const Problem& problem, const InputDecl& input, Sampling sampling, uint64_t seed,
                  double spread) {
  Random random(seed, input.name);
  Tensor tensor = Tensor::empty(input.dtype, problem.shape_of(input.shape));
  const int64_t count = tensor.size();
  const auto limit = [&](const Expr& e) { return evaluate(e, problem.symbols); };
  const auto holding = [&](const std::vector<double>& values) {
    return Tensor::of(input.dtype, tensor.shape(), values);
  };
  const Domain& domain = input.domain.kind == Domain::Kind::Any ? input.examples : input.domain;
  const auto most = [&] { return static_cast<int64_t>(limit(domain.high)); };
  switch (domain.kind) {
    case Domain::Kind::Length: return holding(draw_lengths(count, most(), sampling, random));
    case Domain::Kind::Offsets: return holding(draw_offsets(count, most(), sampling, random));
    case Domain::Kind::Index: return holding(draw_indices(count, most() + 1, sampling, random));
    case Domain::Kind::Slots: return holding(draw_slots(count, most() + 1, sampling, random));
    case Domain::Kind::Any:
      fill(tensor, random, [&] { return draw_free(input.dtype, spread, random); });
      break;
    case Domain::Kind::Range:
      fill(tensor, random, [&, low = limit(domain.low), high = limit(domain.high)] {
        return draw_between(low, high, input.dtype, spread, random);
      });
      break;
  }
  return tensor;
}

/// The mean magnitude of `e` at random positions of its axes.
double typical_size(const Expr& e, Reference& reference) {
  constexpr int kProbes = 256;
  Random random(0, "");
  double sum = 0;
  int count = 0;
  for (int probe = 0; probe < kProbes; ++probe) {
    Point point;
    const auto place = [&](const Expr& axis) {
      const auto extent = static_cast<int64_t>(reference.value(axis.extent(), point));
      point[axis] = random.below(extent);
      return extent > 0;
    };
    if (!std::ranges::all_of(e.free_axes(), place)) continue;
    sum += std::abs(reference.value(e, point));
    ++count;
  }
  return sum / std::max(count, 1);
}

/// The factors by which to shrink some inputs.
using Spreads = std::map<std::string, double>;

Exprs nodes_of(const Algorithm& algorithm, Op op) {
  Exprs found;
  for (const FuncDecl& func : algorithm.funcs) {
    visit(func.value, [&](const Expr& e) {
      if (e.op() == op) add_unique(found, e);
      return true;
    });
  }
  return found;
}

/// Shrinks each float input that multiplies integers, until the products are near 1.
Spreads tame_multipliers(const Algorithm& algorithm, Reference& reference) {
  Spreads spreads;
  const auto tame = [&](const Expr& read, const Expr& factor) {
    if (read.op() != Op::Read || factor.op() != Op::ToReal || algorithm.find_input(read.name()) == nullptr)
      return;
    double& spread = spreads.try_emplace(read.name(), 1).first->second;
    spread = std::min(spread, 0.5 / std::max(typical_size(factor, reference), 0.5));
  };
  for (const Expr& product : nodes_of(algorithm, Op::Mul)) {
    tame(product[0], product[1]);
    tame(product[1], product[0]);
  }
  return spreads;
}

/// Adds the float inputs that `e` reads inside a sum, directly or through funcs.
void find_summed_inputs(const Algorithm& algorithm, const Expr& e, bool in_sum,
                        std::set<std::string>& found) {
  for (const Expr& part : collect(e, [](const Expr& x) { return x.op() == Op::Sum || x.op() == Op::Read; })) {
    if (part.op() == Op::Sum) {
      find_summed_inputs(algorithm, part[1], true, found);
    } else if (const FuncDecl* func = algorithm.find_func(part.name())) {
      // A scan reads itself.
      if (func->placement != Placement::Scan) find_summed_inputs(algorithm, func->value, in_sum, found);
    } else if (in_sum && part.type() == Type::Real) {
      found.insert(part.name());
    }
  }
}

/// Shrinks the operands of scores that are large, as with `scale=1` or projections, until those are near 2.
Spreads tame_scores(const Algorithm& algorithm, Reference& reference) {
  Spreads spreads;
  for (const Expr& softmax : nodes_of(algorithm, Op::Softmax)) {
    const double excess = typical_size(softmax[1], reference) / 2;
    if (!std::isfinite(excess) || excess < 2) continue;
    std::set<std::string> operands;
    find_summed_inputs(algorithm, softmax[1], false, operands);
    // A power of two keeps the maths library's last bits out of the data.
    const double halvings =
        std::round(std::log2(excess) / static_cast<double>(std::max<size_t>(operands.size(), 1)));
    for (const std::string& name : operands) spreads[name] = std::ldexp(1.0, -static_cast<int>(halvings));
  }
  return spreads;
}

}  // namespace

Tensors sample_inputs(const Problem& problem, Sampling sampling, uint64_t seed) {
  const Algorithm& algorithm = problem.algorithm;
  Tensors inputs;
  for (const InputDecl& input : algorithm.inputs) {
    inputs.emplace(input.name, draw_input(problem, input, sampling, seed, 1));
  }
  Spreads spreads;
  for (const auto tame : {tame_multipliers, tame_scores}) {
    Reference reference(algorithm, problem.symbols, inputs);
    for (const auto& [name, factor] : tame(algorithm, reference)) {
      const double spread = spreads.try_emplace(name, 1).first->second *= factor;
      inputs.at(name) = draw_input(problem, *algorithm.find_input(name), sampling, seed, spread);
    }
  }
  return inputs;
}

}  // namespace attnc
