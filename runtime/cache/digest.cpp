// SHA-256 is spelled out here so that a build without LLVM needs no other library for it.
#include "attnc/runtime/cache/digest.h"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

namespace attnc {
namespace {

using Word = std::uint32_t;
using Sha256 = std::array<Word, 8>;
constexpr size_t kBlockBytes = 64;
constexpr size_t kRounds = 64;

/// The standard's constants: the first 32 bits after the point in a root of each of the first primes.
template <size_t Count>
std::array<Word, Count> roots_of_primes(double power) {
  std::array<Word, Count> words{};
  for (size_t number = 2, found = 0; found < Count; ++number) {
    size_t factor = 2;
    while (number % factor != 0) ++factor;
    if (factor < number) continue;
    const double root = std::pow(static_cast<double>(number), power);
    words[found++] = static_cast<Word>((root - std::floor(root)) * 0x1p32);
  }
  return words;
}

std::array<Word, kRounds> expand(std::string_view block) {
  std::array<Word, kRounds> words{};
  for (size_t i = 0; i < kBlockBytes; ++i) {
    words[i / 4] = words[i / 4] << 8 | static_cast<unsigned char>(block[i]);
  }
  for (size_t i = kBlockBytes / 4; i < kRounds; ++i) {
    const Word far = words[i - 15];
    const Word near = words[i - 2];
    words[i] = words[i - 16] + (std::rotr(far, 7) ^ std::rotr(far, 18) ^ far >> 3) + words[i - 7] +
               (std::rotr(near, 17) ^ std::rotr(near, 19) ^ near >> 10);
  }
  return words;
}

void absorb_block(Sha256& state, std::string_view block) {
  static const auto constants = roots_of_primes<kRounds>(1.0 / 3);
  const auto words = expand(block);
  Sha256 next = state;
  for (size_t round = 0; round < kRounds; ++round) {
    const auto [a, b, c, d, e, f, g, h] = next;
    const Word choice = (e & f) ^ (~e & g);
    const Word majority = (a & b) ^ (a & c) ^ (b & c);
    const Word low = h + (std::rotr(e, 6) ^ std::rotr(e, 11) ^ std::rotr(e, 25)) + choice + constants[round] +
                     words[round];
    const Word high = (std::rotr(a, 2) ^ std::rotr(a, 13) ^ std::rotr(a, 22)) + majority;
    next = {low + high, a, b, c, d + low, e, f, g};
  }
  for (size_t i = 0; i < state.size(); ++i) state[i] += next[i];
}

/// Appends a one bit, zeros, and the length in bits, to make whole blocks.
std::string padded(std::string_view bytes) {
  const std::uint64_t bits = bytes.size() * 8;
  std::string message = std::string(bytes) + '\x80';
  while ((message.size() + sizeof bits) % kBlockBytes != 0) message += '\0';
  for (int shift = 56; shift >= 0; shift -= 8) message += static_cast<char>(bits >> shift);
  return message;
}

}  // namespace

std::string digest(std::string_view bytes) {
  Sha256 state = roots_of_primes<8>(0.5);
  const std::string message = padded(bytes);
  for (size_t start = 0; start < message.size(); start += kBlockBytes) {
    absorb_block(state, std::string_view(message).substr(start, kBlockBytes));
  }
  std::string text;
  for (const Word word : state) text += fmt::format("{:08x}", word);
  return text;
}

}  // namespace attnc
