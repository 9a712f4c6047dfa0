#pragma once

#include <cstdint>
#include <numbers>
#include <numeric>

namespace attnc {

/// Visits each of [0, count) once: the first, the last, and then so that any few are spread evenly.
class Scatter {
 public:
  explicit Scatter(int64_t count) : count_(count), stride_(static_cast<int64_t>(count / std::numbers::phi)) {
    while (count > 2 && std::gcd(stride_, count - 1) != 1) ++stride_;
  }

  bool done() const { return taken_ == count_; }
  bool has_both_ends() const { return taken_ >= 2; }

  int64_t next() {
    if (++taken_ <= 2) return taken_ == 1 ? 0 : count_ - 1;
    return last_ = (last_ + stride_) % (count_ - 1);
  }

 private:
  int64_t count_;
  int64_t stride_;
  int64_t taken_ = 0;
  int64_t last_ = 0;
};

}  // namespace attnc
