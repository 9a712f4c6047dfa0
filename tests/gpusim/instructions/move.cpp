// Moves between registers, and conversions of addresses.

#include "instructions/elementwise.h"
#include "machine/access.h"

namespace gpusim {
namespace {

Type part_of(const Decoder& d, Type whole, size_t parts) {
  if (parts != 1 && parts != 2 && parts != 4) d.refuse("that many parts");
  return {Type::Bits, static_cast<int>(8 * whole.bytes() / parts)};
}

Action pack(Decoder& d, Type type, Destination result) {
  const size_t count = d.peek().items.size();
  const Type part = part_of(d, type, count);
  return [result, part, rows = d.rows(count, part)](Warp& warp, Mask mask) {
    Lanes<uint64_t> whole{};
    for (size_t i = 0; i < rows.size(); ++i) {
      const Lanes<uint64_t> bits = extend(get_bits(warp, rows[i], part.bits == 64), part);
      for (int lane = 0; lane < kLanes; ++lane) whole[lane] |= bits[lane] << i * part.bits;
    }
    set_bits(warp, result, mask, whole);
  };
}

Action unpack(Decoder& d, Type type) {
  const std::vector<Operand> items = d.list();
  const Type part = part_of(d, type, items.size());
  std::vector<Destination> results;
  for (const Operand& item : items) results.push_back(d.destination(item, part));
  return [results, type, part, source = d.input(type)](Warp& warp, Mask mask) {
    const Lanes<uint64_t> whole = get_bits(warp, source, type.bits == 64);
    for (size_t i = 0; i < results.size(); ++i) {
      set_bits(warp, results[i], mask, make_lanes([&](int lane) { return whole[lane] >> i * part.bits; }));
    }
  };
}

/// Copies the next operand, which may be a variable with an offset, and adds `shift`.
Action copy(Decoder& d, Type type, Destination result, uint64_t shift) {
  Operand source = d.next();
  if (source.kind == Operand::Name) shift += std::exchange(source.value, 0);
  const Address sum{Space::Generic, d.row(source, type), type.bytes() == 8, shift};
  if (shift != 0)
    return [=](Warp& warp, Mask mask) { set_bits(warp, result, mask, get_addresses(warp, sum)); };
  d.instruction().is_copy = d.instruction().registers.size() == 2;
  return [to = result.row, from = sum.base, is_wide = sum.is_wide](Warp& warp, Mask mask) {
    warp.set(to, mask, warp.registers[from].lanes);
    if (is_wide) warp.set(to + 1, mask, warp.registers[from + 1].lanes);
  };
}

Action move(Decoder& d) {
  const Type type = d.type();
  if (d.peek().kind == Operand::List) return unpack(d, type);
  const Destination result = d.destination(d.next(), type);
  return d.peek().kind == Operand::List ? pack(d, type, result) : copy(d, type, result, 0);
}

Action convert_address(Decoder& d) {
  const uint64_t window = window_of(d.space());
  const Type type = d.type();
  if (type.bits != 64) d.refuse("its type");
  const Destination result = d.destination(d.next(), type);
  return copy(d, type, result, d.accept("to") ? -window : window);
}

}  // namespace

Action decode_move(Decoder& d) {
  if (d.opcode() == "mov") return move(d);
  if (d.opcode() == "cvta") return convert_address(d);
  if (d.opcode() != "selp") return {};
  return with_bits_type(d, d.type(), [&]<class T>(T) {
    return elementwise(d, [](T a, T b, uint32_t predicate) { return predicate != 0 ? a : b; });
  });
}

}  // namespace gpusim
