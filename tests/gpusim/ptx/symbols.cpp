#include "ptx/symbols.h"

#include <ranges>

namespace gpusim {
namespace {

std::map<std::string, SpecialRegister> special_registers() {
  std::map<std::string, SpecialRegister> result = {
      {"%laneid", &Position::lane},
      {"%warpid", &Position::warp},
      {"%dynamic_smem_size", &Position::dynamic_shared_bytes},
      {"%lanemask_lt", [](const Position& position) { return (Mask{1} << position.lane) - 1; }},
      {"WARP_SZ", [](const Position&) { return kLanes; }}};
  for (const auto& entry : {std::pair{"%tid.", &Position::thread},
                            {"%ntid.", &Position::block_size},
                            {"%ctaid.", &Position::block},
                            {"%nctaid.", &Position::grid_size}}) {
    for (int axis = 0; axis < 3; ++axis) {
      result[std::string(entry.first) + "xyz"[axis]] = [=](const Position& position) {
        return (position.*entry.second)[axis];
      };
    }
  }
  return result;
}

/// Takes room at the end of a region of `size` bytes, and returns its offset.
uint64_t reserve(uint64_t& size, uint64_t bytes, uint64_t alignment) {
  const uint64_t offset = (size + alignment - 1) / alignment * alignment;
  size = offset + bytes;
  return offset;
}

}  // namespace

Symbols::Symbols(Kernel& kernel, const std::map<std::string, uint64_t>& globals)
    : kernel_(kernel),
      globals_(globals),
      sink_(new_rows(8)),
      carry_(new_rows(4)),
      dynamic_shared_(new_rows(8)) {}

void Symbols::push(const std::vector<Variable>& variables) {
  Level& level = scopes_.emplace_back();
  for (const Variable& variable : variables) {
    if (variable.numbered == 0) level.declared[variable.name] = &variable;
    for (int i = 0; i < variable.numbered; ++i) level.declared[variable.name + std::to_string(i)] = &variable;
  }
}

void Symbols::push_parameters(const std::vector<Variable>& parameters) {
  scopes_.emplace_back();
  for (const Variable& parameter : parameters) {
    const uint64_t offset = reserve(kernel_.parameter_bytes, parameter.bytes, parameter.alignment);
    kernel_.parameters.push_back({offset, parameter.bytes});
    bind(parameter.name, {Space::Param, literal(kFirstParameter + offset), 8});
  }
}

Symbols::Symbol Symbols::find(const std::string& name, int line) {
  for (Level& level : std::views::reverse(scopes_)) {
    if (const auto found = level.placed.find(name); found != level.placed.end()) return found->second;
    if (const auto found = level.declared.find(name); found != level.declared.end()) {
      return level.placed[name] = place(*found->second);
    }
  }
  static const auto specials = special_registers();
  if (!specials.contains(name)) throw PtxError(line, "'" + name + "' is undeclared, or not modelled");
  const Row row = new_rows(4);
  kernel_.special_registers.emplace_back(row, specials.at(name));
  return scopes_.front().placed[name] = {Space::Register, row, 4};
}

Row Symbols::literal(uint64_t value) {
  const auto [entry, is_new] = literals_.try_emplace(value);
  if (is_new) fill(entry->second = new_rows(8), value);
  return entry->second;
}

void Symbols::finish() { fill(dynamic_shared_, reserve(kernel_.static_shared_bytes, 0, dynamic_alignment_)); }

Row Symbols::new_rows(int bytes) {
  const Row first = kernel_.rows;
  kernel_.rows += bytes == 8 ? 2 : 1;
  return first;
}

void Symbols::fill(Row row, uint64_t value) {
  kernel_.literals.emplace_back(row, static_cast<uint32_t>(value));
  kernel_.literals.emplace_back(row + 1, value >> 32);
}

Symbols::Symbol Symbols::place(const Variable& variable) {
  const auto within = [&](uint64_t& size) {
    return literal(reserve(size, variable.bytes, variable.alignment));
  };
  switch (variable.space) {
    case Space::Register: return {Space::Register, new_rows(variable.bytes), variable.type.bytes()};
    case Space::Local:
    case Space::Param: return {Space::Local, within(kernel_.local_bytes), 8};
    case Space::Shared:
      if (!variable.is_extern) return {Space::Shared, within(kernel_.static_shared_bytes), 8};
      dynamic_alignment_ = std::max(dynamic_alignment_, variable.alignment);
      return {Space::Shared, dynamic_shared_, 8};
    default:
      if (!globals_.contains(variable.name)) throw PtxError(variable.line, variable.name + " has no memory");
      return {Space::Global, literal(globals_.at(variable.name)), 8};
  }
}

}  // namespace gpusim
