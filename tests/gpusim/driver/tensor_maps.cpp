#include <cstring>

#include "driver/state.h"
#include "machine/tensor_map.h"

namespace gpusim {
namespace {

/// By CUtensorMapDataType, up to the types that a copy rounds.
constexpr std::array<uint64_t, 10> kElementBytes = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
constexpr unsigned kFloat32Type = 7;

void check_argument(const std::string& what, uint64_t value, uint64_t least, uint64_t most,
                    uint64_t multiple = 1) {
  const std::string claim = "cannot encode a tensor map: " + what + " is " + std::to_string(value);
  if (value < least || value > most)
    refuse(InvalidValue, claim + ", outside " + std::to_string(least) + " to " + std::to_string(most));
  if (value % multiple != 0) refuse(InvalidValue, claim + ", not a multiple of " + std::to_string(multiple));
}

}  // namespace

Result cuTensorMapEncodeTiled(void* map, unsigned type, unsigned rank, Pointer address,
                              const uint64_t* extents, const uint64_t* strides, const unsigned* box,
                              const unsigned* steps, unsigned interleave, unsigned swizzle,
                              unsigned l2_promotion, unsigned fill) {
  return serve([&](Driver& d) {
    if (d.device(d.current().device).model.capability < 90) refuse(NotSupported, "tensor maps need sm_90");
    if (!extents || !strides || !box || !steps) refuse(InvalidValue, "a tensor map needs all four arrays");
    check_argument("the map's own address", reinterpret_cast<uintptr_t>(map), 1, ~0ULL,
                   TensorMap::kAlignment);
    check_argument("the tensor's address", address, 0, (1ULL << 57) - 1, 16);
    check_argument("the rank", rank, 1, TensorMap::kMaxRank);
    check_argument("the swizzle", swizzle, 0, 3);
    check_argument("the L2 promotion", l2_promotion, 0, 3);
    if (type >= kElementBytes.size() || interleave != 0 || fill != 0)
      refuse(NotSupported, "this type, an interleaved layout or a fill of NaNs is not modelled");

    TensorMap result{.address = address, .strides = {kElementBytes[type]}};
    result.rank = rank;
    result.swizzle_bytes = 16 << swizzle;
    result.is_f32 = type == kFloat32Type;
    for (unsigned axis = 0; axis < rank; ++axis) {
      const std::string of_axis = " of axis " + std::to_string(axis);
      check_argument("the extent" + of_axis, result.extents[axis] = extents[axis], 1, 1ULL << 32);
      if (axis > 0)
        check_argument("the stride" + of_axis, result.strides[axis] = strides[axis - 1], 0, (1ULL << 40) - 1,
                       16);
      check_argument("the box" + of_axis, box[axis], 1, 256);
      result.box[axis] = box[axis];
      check_argument("the element stride" + of_axis, steps[axis], 1, 8);
      if (steps[axis] != 1) refuse(NotSupported, "element strides are not modelled");
    }
    const uint64_t row_bytes = box[0] * result.strides[0];
    check_argument("the box's row in bytes", row_bytes, 16, swizzle == 0 ? ~0U : result.swizzle_bytes, 16);
    if (swizzle != 0 && row_bytes != result.swizzle_bytes)
      refuse(NotSupported, "a box that is narrower than its swizzle is not modelled");
    std::memcpy(map, &result, sizeof(result));
  });
}

}  // namespace gpusim
