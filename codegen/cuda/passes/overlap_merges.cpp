#include <algorithm>

#include "attnc/codegen/cuda/chores.h"
#include "attnc/codegen/cuda/passes/passes.h"

namespace attnc::cuda {
namespace {

constexpr int kFirstToOverlap = 90;

auto place_of(const TileKernel& kernel, const Program& program) {
  return std::ranges::find(program.kernels, kernel.name, &TileKernel::name);
}

/// Waits before the first statement that touches any buffer but an input.
void await_late(Block& block, const NameSet& written) {
  const auto is_touched_by = [&](const Statement& statement) {
    return overlap(reads_of(statement), written) || overlap(writes_of(statement), written);
  };
  const auto first = std::ranges::find_if(block, is_touched_by);
  If* branch = first != block.end() && first + 1 == block.end() ? first->as<If>() : nullptr;
  if (branch != nullptr && !overlap(names_in(branch->condition), written))
    return await_late(branch->body, written);
  block.insert(first, Sync{Sync::Kind::AwaitKernel});
}

}  // namespace

NameSet handed_over(const TileKernel& kernel, const Program& program, const Arch& arch) {
  const auto own = place_of(kernel, program);
  if (arch.capability < kFirstToOverlap || own == program.kernels.begin() || own == program.kernels.end())
    return {};
  const TileKernel& before = own[-1];
  // A block with roles fills its multiprocessor, so nothing runs beside it.
  if (before.stage != kernel.stage || before.strategy.has_roles || own->strategy.has_roles) return {};
  NameSet handed = writes_of(If{true, before.body});
  const NameSet read = reads_of(If{true, own->body});
  std::erase_if(
      handed, [&](const std::string& name) { return program.find(name) == nullptr || !read.contains(name); });
  return handed;
}

bool awaits_kernel(const BlockKernel& kernel) {
  return any_statement(If{true, kernel.body}, [](const Statement& statement) {
    return statement.is<Sync>() && statement.as<Sync>()->kind == Sync::Kind::AwaitKernel;
  });
}

void overlap_merges(BlockKernel& kernel, const Program& program) {
  const auto own = place_of(kernel, program);
  if (own != program.kernels.end() && own + 1 != program.kernels.end() &&
      !handed_over(own[1], program, kernel.arch).empty())
    kernel.body.insert(kernel.body.begin(), Sync{Sync::Kind::StartNext});
  if (handed_over(kernel, program, kernel.arch).empty()) return;
  // Some block must wait, or the launch could end before the one that it follows. Those of the chores always
  // do, which leaves the others free to look for their tasks first.
  if (!chores_of(program).is_host(kernel)) {
    kernel.body.insert(kernel.body.begin(), Sync{Sync::Kind::AwaitKernel});
    return;
  }
  NameSet written;
  for (const Buffer& buffer : program.buffers) {
    if (buffer.role != Buffer::Role::Input) written.insert(buffer.name);
  }
  await_late(kernel.body, written);
}

}  // namespace attnc::cuda
