// The arithmetic of the tensor cores.
//
// Their 16-bit operands are made of 8 x 8 blocks, one to a register: lane 4r + c holds columns 2c and 2c + 1
// of row r. So a register, read lane by lane, is its block in row-major order.

#pragma once

#include <span>

#include "instructions/reals.h"

namespace gpusim {

using Fragment = Lanes<uint32_t>;

/// 16 x 8, with two registers for each half of its rows: one for the even columns and one for the odd.
using Accumulator = std::array<Lanes<float>, 4>;

void require_whole_warp(const Warp& warp, Mask mask);

Fragment transposed(const Fragment& block);

/// Adds A B to `sums`. A's blocks go down and then across, and B's are stored transposed.
void multiply_add(Type type, std::span<const Fragment> a, std::span<const Fragment> b, Accumulator& sums);

/// An 8 x 16 block of an 8-bit type as two blocks of bf16: its even columns, and its odd ones.
std::array<Fragment, 2> split_fp8(Type type, const Fragment& block);

/// Takes the types of the result, A and B, and returns the last two. Only 8-bit types may differ.
std::array<Type, 2> decode_factor_types(Decoder& decoder);

}  // namespace gpusim
