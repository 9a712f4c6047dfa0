#include "attnc/codegen/emit/workspace.h"

#include <gtest/gtest.h>

#include <random>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/scalar.h"

namespace attnc {
namespace {

struct Span {
  double begin;
  double end;
};

/// Where each buffer lies at these sizes. The whole workspace has the empty name.
std::map<std::string, Span> spans_of(const WorkspaceLayout& layout, Symbols sizes) {
  std::map<std::string, Span> spans;
  for (const Region& region : layout.regions) {
    const double begin = evaluate(region.offset, sizes);
    spans[region.buffer] = {begin, sizes[region.end.name()] = begin + evaluate(region.bytes, sizes)};
  }
  spans[""] = {0, evaluate(layout.bytes, sizes)};
  return spans;
}

Buffer scratch(const std::string& name, const Expr& count, bool starts_zeroed = false) {
  return {.name = name,
          .role = Buffer::Role::Workspace,
          .dtype = DType::F32,
          .shape = {count},
          .starts_zeroed = starts_zeroed};
}

TEST(WorkspaceLayout, AChainOfKernelsNeedsRoomForTwoBuffers) {
  const Expr n = natural("n");
  const Program program{
      .buffers = {scratch("a", n), scratch("b", n), scratch("c", n), scratch("d", n), scratch("unused", n)}};
  const WorkspaceLayout layout =
      lay_out_workspace(program, {{"a"}, {"a", "b"}, {"b", "c"}, {"c", "d"}, {"d"}});
  EXPECT_EQ(spans_of(layout, {{"n", 320}}).at("").end, 2 * 320 * 4);
}

TEST(WorkspaceLayout, BuffersThatLiveTogetherNeverOverlapAndZeroedOnesComeFirst) {
  constexpr size_t kKernels = 6;
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    Program program;
    std::vector<NameSet> uses(kKernels);
    std::vector<std::pair<size_t, size_t>> lives;
    for (int n = 0; n < 7; ++n) {
      const std::string name = "buffer" + std::to_string(n);
      program.buffers.push_back(
          scratch(name, natural(random() % 2 == 0 ? "x" : "y") * (random() % 9), random() % 5 == 0));
      const auto& [first, last] = lives.emplace_back(std::minmax({random() % kKernels, random() % kKernels}));
      for (const size_t kernel : {first, last}) uses[kernel].insert(name);
    }
    const WorkspaceLayout layout = lay_out_workspace(program, uses);
    const Symbols sizes = {{"x", random() % 500}, {"y", random() % 500}};
    const auto spans = spans_of(layout, sizes);
    for (size_t n = 0; n < lives.size(); ++n) {
      const Buffer& buffer = program.buffers[n];
      const Span& own = spans.at(buffer.name);
      EXPECT_GE(own.end - own.begin, 4 * evaluate(buffer.shape[0], sizes));
      EXPECT_LE(own.end, spans.at("").end);
      EXPECT_EQ(static_cast<int64_t>(own.begin) % kWorkspaceAlignment, 0);
      if (buffer.starts_zeroed) {
        EXPECT_LE(own.end, evaluate(layout.zeroed_bytes, sizes));
        EXPECT_LE(*layout.zeroed_before, lives[n].first);
        lives[n].first = *layout.zeroed_before;
      }
      for (size_t other = 0; other < n; ++other) {
        const Span& theirs = spans.at(program.buffers[other].name);
        const bool meet = lives[n].first <= lives[other].second && lives[other].first <= lives[n].second;
        EXPECT_TRUE(!meet || own.end <= theirs.begin || theirs.end <= own.begin);
      }
    }
  }
}

}  // namespace
}  // namespace attnc
