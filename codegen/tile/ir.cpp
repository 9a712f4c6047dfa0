#include "attnc/codegen/tile/ir.h"

#include <algorithm>

namespace attnc {

Expr TileKernel::declare(const std::string& hint, const Exprs& axes, Type type) {
  const Expr element = Expr::make(Op::Read, type, axes, names.fresh(hint));
  return tiles.emplace_back(Tile{element, type == Type::Int ? DType::I64 : real}).element;
}

Expr TileKernel::declare_constant(const std::string& hint, const Exprs& axes, Type type) {
  return axes.empty() ? symbol(names.fresh(hint), type) : declare(hint, axes, type);
}

Tile* TileKernel::find(std::string_view tile_name) {
  const auto found = std::ranges::find(tiles, tile_name, &Tile::name);
  return found == tiles.end() ? nullptr : &*found;
}

const Tile* TileKernel::find(std::string_view tile_name) const {
  return const_cast<TileKernel*>(this)->find(tile_name);
}

bool TileKernel::is_tile(const Expr& e) const { return e.op() == Op::Read && find(e.name()) != nullptr; }

const Buffer* Program::find(std::string_view name) const {
  const auto found = std::ranges::find(buffers, name, &Buffer::name);
  return found == buffers.end() ? nullptr : &*found;
}

void Touched::add(const TileKernel& kernel, const Program& program) {
  for (const GridAxis& axis : kernel.grid) read.merge(names_in(axis.extent));
  read.merge(reads_of(If{true, kernel.body}));
  written.merge(writes_of(If{true, kernel.body}));
  for (NameSet* names : {&read, &written})
    std::erase_if(*names, [&](const std::string& name) { return program.find(name) == nullptr; });
}

bool Touched::must_follow(const Touched& earlier) const {
  return overlap(read, earlier.written) || overlap(written, earlier.written) ||
         overlap(written, earlier.read);
}

}  // namespace attnc
