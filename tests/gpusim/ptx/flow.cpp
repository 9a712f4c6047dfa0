#include <algorithm>

#include "ptx/kernel.h"

namespace gpusim {
namespace {

using Flow = Instruction::Flow;
using Blocks = std::vector<int>;

struct BasicBlock {
  size_t begin, end;
  Blocks successors;
};

bool leaves_block(const Instruction& instruction) {
  return instruction.flow == Flow::Branch || instruction.flow == Flow::Exit;
}

std::vector<BasicBlock> basic_blocks(const std::vector<Instruction>& code) {
  std::vector<bool> starts(code.size() + 1);
  for (size_t i = 0; i < code.size(); ++i) {
    if (leaves_block(code[i])) starts[i + 1] = true;
    if (code[i].flow == Flow::Branch) starts[code[i].target] = true;
  }
  std::vector<BasicBlock> blocks;
  Blocks block_of;
  for (size_t i = 0; i < code.size(); ++i) {
    if (i == 0 || starts[i]) blocks.push_back({i, i});
    ++blocks.back().end;
    block_of.push_back(blocks.size() - 1);
  }
  for (BasicBlock& block : blocks) {
    const Instruction& last = code[block.end - 1];
    if (last.flow == Flow::Branch) block.successors.push_back(block_of[last.target]);
    if (!leaves_block(last) || last.guard != kNoRow) block.successors.push_back(block_of[block.end]);
  }
  return blocks;
}

/// The strongly connected components of a region of the graph, by Tarjan's algorithm. Each comes before those
/// that it leads to, and starts with the block through which it was entered.
std::vector<Blocks> components(const std::vector<BasicBlock>& blocks, const Blocks& region) {
  constexpr int kUnseen = -1, kClosed = 1 << 30;
  std::vector<int> depth(blocks.size(), kClosed);
  for (const int block : region) depth[block] = kUnseen;
  std::vector<Blocks> result;
  Blocks stack;
  const auto visit = [&](const auto& self, int block) -> int {
    if (depth[block] != kUnseen) return depth[block];
    const int own = depth[block] = stack.size();
    stack.push_back(block);
    int lowest = own;
    for (const int next : blocks[block].successors) lowest = std::min(lowest, self(self, next));
    if (lowest < own) return lowest;
    result.emplace_back(stack.begin() + own, stack.end());
    stack.resize(own);
    for (const int member : result.back()) depth[member] = kClosed;
    return kClosed;
  };
  for (const int block : region) visit(visit, block);
  std::ranges::reverse(result);
  return result;
}

struct Ranker {
  std::vector<Instruction>& code;
  std::vector<BasicBlock> blocks;
  uint32_t next_rank = 0;
  int loops = 0;

  void rank(const Blocks& region, int outer_loop) {
    for (const Blocks& component : components(blocks, region)) {
      const BasicBlock& head = blocks[component[0]];
      const bool is_loop = component.size() > 1 || std::ranges::count(head.successors, component[0]) > 0;
      const int loop = outer_loop == 0 && is_loop ? ++loops : outer_loop;
      for (size_t i = head.begin; i < head.end; ++i) {
        code[i].rank = next_rank++;
        code[i].loop = loop;
      }
      // Without its head, a loop falls apart into its body and its inner loops.
      if (component.size() > 1) rank({component.begin() + 1, component.end()}, loop);
    }
  }
};

}  // namespace

void rank_instructions(std::vector<Instruction>& code) {
  Ranker ranker{code, basic_blocks(code)};
  Blocks all;
  for (size_t i = 0; i < ranker.blocks.size(); ++i) all.push_back(i);
  ranker.rank(all, 0);
}

}  // namespace gpusim
