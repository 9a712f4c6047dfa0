// Loads, stores and atomics.

#include <cstring>

#include "instructions/elementwise.h"
#include "machine/access.h"

namespace gpusim {
namespace {

/// With one thread running at a time and no caches, these change nothing.
void ignore_hints(Decoder& d) {
  d.ignore({"weak", "cta", "gpu", "sys"});
  d.ignore({"nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "L2::64B", "L2::128B", "L2::256B"});
  d.ignore(
      {"L1::evict_normal", "L1::evict_first", "L1::evict_last", "L1::evict_unchanged", "L1::no_allocate"});
}

/// How an access takes part in the signals that go through global memory.
struct MemoryOrder {
  bool is_strong, acquires, releases;
};

MemoryOrder decode_memory_order(Decoder& d) {
  enum Name : uint8_t { Acquire, Release, Both };
  const std::optional<int> name = d.accept_one({"acquire", "release", "acq_rel", "relaxed", "volatile"});
  return {name.has_value(), name == Acquire || name == Both, name == Release || name == Both};
}

/// Runs an access between its fences, and lets other warps and blocks see it.
Action as_signal(Decoder& d, MemoryOrder order, Space space, Outcome outcome, Action access) {
  if (!order.is_strong || (space != Space::Global && space != Space::Generic)) return access;
  d.synchronizes(Reach::Grid);
  return [=](Warp& warp, Mask mask) {
    warp.outcome = outcome;
    if (order.releases) warp.block.order.release_to_grid(warp.index);
    access(warp, mask);
    if (order.acquires) warp.block.order.acquire_from_grid(warp.index);
  };
}

struct Vector {
  Type type;
  int count;
  MemoryOrder order;

  int bytes() const { return type.bytes() * count; }
};

Vector decode_vector(Decoder& d) {
  ignore_hints(d);
  const Vector vector{d.type(), 1 << (d.accept_one({"v2", "v4"}).value_or(-1) + 1), decode_memory_order(d)};
  if (vector.bytes() > 16) d.refuse("more than 16 bytes");
  return vector;
}

template <class T>
Action decode_load(Decoder& d, Vector vector) {
  std::vector<Destination> results;
  for (const Operand& item : d.list()) results.push_back(d.destination(item, vector.type));
  if (std::ssize(results) != vector.count) d.refuse("the wrong number of registers");
  const Address address = d.address(d.space());
  return as_signal(d, vector.order, address.space, Outcome::Polled, [=](Warp& warp, Mask mask) {
    Lanes<Chunk> chunks{};
    // A compiler may widen a load of the last few elements of an array to a whole vector.
    const int spare = vector.bytes() - sizeof(T);
    load(warp,
         {address.space, mask, vector.bytes(), get_addresses(warp, address), spare, vector.order.is_strong},
         chunks);
    for (int i = 0; i < vector.count; ++i) {
      const Lanes<T> values = make_lanes([&](int lane) { return element_of<T>(chunks[lane], i); });
      if (results[i].is_wide == (sizeof(T) == 8) && vector.type.kind != Type::Signed) {
        warp.set(results[i].row, mask, values);
      } else {
        set_bits(warp, results[i], mask,
                 extend(make_lanes([&](int lane) { return uint64_t{values[lane]}; }), vector.type));
      }
    }
  });
}

template <class T>
Action decode_store(Decoder& d, Vector vector) {
  const Address address = d.address(d.space());
  const std::vector<Row> rows = d.rows(vector.count, vector.type);
  return as_signal(d, vector.order, address.space, Outcome::Signalled, [=](Warp& warp, Mask mask) {
    Lanes<Chunk> chunks;
    for (int i = 0; i < vector.count; ++i) {
      const Lanes<T> values = warp.get<T>(rows[i]);
      for (int lane = 0; lane < kLanes; ++lane)
        std::memcpy(&chunks[lane][i * sizeof(T)], &values[lane], sizeof(T));
    }
    store(warp,
          {address.space, mask, vector.bytes(), get_addresses(warp, address), 0, vector.order.is_strong},
          chunks);
  });
}

/// The new value, from the old one and the operands.
template <class T>
using Combine = T (*)(T old, T a, T b);

template <class T>
Combine<T> decode_combine(Decoder& d) {
  if constexpr (std::is_floating_point_v<T>) {
    if (d.accept("add")) return [](T old, T a, T) { return old + a; };
  } else {
    if (d.accept("add")) return [](T old, T a, T) -> T { return std::make_unsigned_t<T>(old) + a; };
    if (d.accept("min")) return [](T old, T a, T) { return std::min(old, a); };
    if (d.accept("max")) return [](T old, T a, T) { return std::max(old, a); };
    if (d.accept("and")) return [](T old, T a, T) -> T { return old & a; };
    if (d.accept("or")) return [](T old, T a, T) -> T { return old | a; };
    if (d.accept("xor")) return [](T old, T a, T) -> T { return old ^ a; };
    if (d.accept("inc")) return [](T old, T a, T) -> T { return old >= a ? 0 : old + 1; };
    if (d.accept("exch")) return [](T, T a, T) { return a; };
    if (d.accept("cas")) return [](T old, T a, T b) { return old == a ? b : old; };
  }
  d.refuse();
}

template <class T>
Action decode_atomic(Decoder& d, Type type) {
  const Combine<T> combine = decode_combine<T>(d);
  const Row result = d.opcode() == "atom" ? d.output(type) : d.symbols().sink();
  const Address address = d.address(d.space());
  const Row a = d.input(type), b = d.has_operand() ? d.input(type) : a;
  MemoryOrder order = decode_memory_order(d);
  order.is_strong |= d.opcode() == "atom";
  // An update that changes nothing is a way to look for a signal.
  return as_signal(d, order, address.space, Outcome::Polled, [=](Warp& warp, Mask mask) {
    Lanes<T> old{};
    update(warp, {address.space, mask, sizeof(T), get_addresses(warp, address)},
           [&](int lane, uint8_t* bytes) {
             std::memcpy(&old[lane], bytes, sizeof(T));
             const T value = combine(old[lane], warp.get<T>(a, lane), warp.get<T>(b, lane));
             if (value != old[lane]) warp.outcome = Outcome::Signalled;
             std::memcpy(bytes, &value, sizeof(T));
           });
    warp.set(result, mask, old);
  });
}

}  // namespace

Action decode_memory(Decoder& d) {
  if (d.is_one_of({"ld", "ldu", "st"})) {
    const Vector vector = decode_vector(d);
    const auto typed = [&]<class T>(T) {
      return d.opcode() == "st" ? decode_store<T>(d, vector) : decode_load<T>(d, vector);
    };
    return vector.type.bytes() == 1 ? typed(uint8_t()) : with_bits_type(d, vector.type, typed);
  }
  if (d.is_one_of({"atom", "red"})) {
    ignore_hints(d);
    const Type type = d.type();
    const auto typed = [&]<class T>(T) { return decode_atomic<T>(d, type); };
    return type == kF32 ? typed(float()) : type == kF64 ? typed(double()) : with_integer_type(d, type, typed);
  }
  if (d.opcode() == "createpolicy") {
    d.ignore({"fractional", "L2::evict_last", "L2::evict_normal", "L2::evict_first", "L2::evict_unchanged"});
    d.output(d.type());
    if (d.has_operand()) d.next();
    return do_nothing;
  }
  if (d.opcode() == "prefetch") {
    d.ignore({"L1", "L2", "L2::evict_last", "L2::evict_normal", "tensormap"});
    d.address(d.space());
    return do_nothing;
  }
  return {};
}

}  // namespace gpusim
