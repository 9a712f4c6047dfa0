#include "attnc/codegen/emit/workspace.h"

#include <algorithm>
#include <tuple>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"
#include "attnc/dsl/scalar.h"

namespace attnc {
namespace {

/// What each dimension is taken to be, where sizes have to be compared.
constexpr double kTypicalExtent = 1024;

/// A buffer, the kernels that it lives through, and its place at the typical sizes.
struct Tenant {
  const Buffer* buffer;
  size_t first;
  size_t last;
  Expr bytes;
  double typical_bytes;
  double typical_offset = 0;

  bool meets(const Tenant& other) const { return first <= other.last && other.first <= last; }
};

Expr aligned_bytes(const Buffer& buffer) {
  Expr bytes = static_cast<int64_t>(size_of(buffer.dtype));
  for (const Expr& extent : buffer.shape) bytes = bytes * max(extent, 0);
  return simplify((bytes + kWorkspaceAlignment - 1) / kWorkspaceAlignment * kWorkspaceAlignment);
}

double typical_value(const Expr& e) {
  Symbols symbols;
  for (const Expr& name : collect(e, [](const Expr& node) { return node.op() == Op::Symbol; }))
    symbols[name.name()] = kTypicalExtent;
  return std::max(evaluate(e, symbols), 1.0);
}

std::vector<Tenant> tenants_of(const Program& program, const std::vector<NameSet>& uses) {
  std::vector<Tenant> tenants;
  for (const Buffer& buffer : program.buffers) {
    std::vector<size_t> users;
    for (size_t n = 0; buffer.role == Buffer::Role::Workspace && n < uses.size(); ++n) {
      if (uses[n].contains(buffer.name)) users.push_back(n);
    }
    if (users.empty()) continue;
    const Expr bytes = aligned_bytes(buffer);
    tenants.push_back({&buffer, users.front(), users.back(), bytes, typical_value(bytes)});
  }
  return tenants;
}

/// Puts each buffer into the lowest gap that it fits at the typical sizes, the zeroed ones first and then the
/// largest, and sorts them from the bottom up.
void stack_by_size(std::vector<Tenant>& tenants) {
  std::ranges::sort(tenants, {}, [](const Tenant& tenant) {
    return std::tuple(!tenant.buffer->starts_zeroed, -tenant.typical_bytes, tenant.buffer);
  });
  for (auto next = tenants.begin(); next != tenants.end(); ++next) {
    std::ranges::sort(tenants.begin(), next, {}, &Tenant::typical_offset);
    double& offset = next->typical_offset;
    for (auto placed = tenants.begin(); placed != next; ++placed) {
      if (placed->meets(*next) && placed->typical_offset < offset + next->typical_bytes)
        offset = std::max(offset, placed->typical_offset + placed->typical_bytes);
    }
  }
  std::ranges::sort(tenants, {}, [](const Tenant& tenant) {
    return std::tuple(!tenant.buffer->starts_zeroed, tenant.typical_offset, tenant.buffer);
  });
}

/// The highest end among some of the regions. One that a later one of them rests on cannot be it.
Expr highest_end(const std::vector<size_t>& some, const std::vector<Tenant>& tenants,
                 const std::vector<Region>& regions) {
  Expr highest;
  for (const size_t n : some) {
    const auto rests_on_it = [&](size_t other) { return other > n && tenants[other].meets(tenants[n]); };
    if (std::ranges::any_of(some, rests_on_it)) continue;
    highest = highest.defined() ? max(highest, regions[n].end) : regions[n].end;
  }
  return highest.defined() ? highest : 0;
}

}  // namespace

WorkspaceLayout lay_out_workspace(const Program& program, const std::vector<NameSet>& uses) {
  std::vector<Tenant> tenants = tenants_of(program, uses);
  WorkspaceLayout layout;
  for (const Tenant& tenant : tenants) {
    if (!tenant.buffer->starts_zeroed) continue;
    layout.zeroed_before = std::min(tenant.first, layout.zeroed_before.value_or(tenant.first));
    layout.zeroed_bytes = simplify(layout.zeroed_bytes + tenant.bytes);
  }
  // One clearing serves them all, so they all live from then on, and lie end to end.
  for (Tenant& tenant : tenants) {
    if (tenant.buffer->starts_zeroed) tenant.first = *layout.zeroed_before;
  }
  stack_by_size(tenants);

  Names names = program.names;
  std::vector<size_t> placed;
  for (const Tenant& tenant : tenants) {
    std::vector<size_t> below = placed;
    std::erase_if(below, [&](size_t n) { return !tenants[n].meets(tenant); });
    const std::string& name = tenant.buffer->name;
    placed.push_back(layout.regions.size());
    layout.regions.push_back({name, highest_end(below, tenants, layout.regions), tenant.bytes,
                              natural(names.fresh(name + "_end"))});
  }
  layout.bytes = highest_end(placed, tenants, layout.regions);
  return layout;
}

}  // namespace attnc
