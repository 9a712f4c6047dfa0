#pragma once

#include <string>
#include <vector>

#pragma GCC visibility push(default)

namespace attnc {

/// A count, as the leading terms of a formula of the run-time dimensions, and as a number for one problem.
struct Amount {
  std::string formula;
  double value = 0;
};

/// What a kernel costs, as counted from its loops. Masks are not counted, so the work is an upper bound.
struct Cost {
  struct Buffer {
    std::string name;
    Amount bytes;
  };

  struct Stage {
    /// The tensors that it writes.
    std::vector<std::string> writes;
    /// Two for each term of a reduction, and one for each element that is stored.
    Amount flops;
    /// Those that it is the first to write, in the workspace.
    std::vector<Buffer> buffers;
    /// Its products of matrices, and those of them that use matrix instructions.
    int dots = 0;
    int matrix_dots = 0;
  };

  std::vector<Stage> stages;
  Amount flops;
  /// All the buffers together. Those that are not in use at the same time may share their space.
  Amount workspace;
  /// What costs far more than the maths suggests, and what to do about it.
  std::vector<std::string> warnings;
};

std::string to_string(const Cost& cost);

}  // namespace attnc

#pragma GCC visibility pop
