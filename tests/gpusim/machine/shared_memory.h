#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "machine/lanes.h"

namespace gpusim {

/// A block's shared memory, which knows who last wrote and read each byte, and when.
///
/// Two accesses are ordered if one thread makes both, if a barrier lies between them, or if one warp makes
/// both and synchronises between them. A write and another access that are not ordered are a race, whichever
/// of them the interpreter happens to run first. The caller checks bounds.
class SharedMemory {
 public:
  /// Added to a thread's index when it reads on behalf of its whole warp.
  static constexpr uint32_t kSeveralLanes = 1 << 10;

  explicit SharedMemory(size_t size)
      : data_(size), written_(size), read_(size), borrowers_(size / kChunk + 1) {}

  size_t size() const { return data_.size(); }

  void start_block();
  void sync_block();
  void sync_warp(int warp) { warp_syncs_[warp] = tick(); }

  /// The last `spare` bytes may be unwritten.
  template <int Size>
  const uint8_t* read(uint32_t address, uint32_t thread, int spare) {
    if (latest<Size>(&written_[address]) >= barrier_) check_read(address, Size, thread, spare);
    note_read<Size>(address, thread);
    return &data_[address];
  }

  /// Threads may race to write the same value.
  template <int Size>
  void write(uint32_t address, uint32_t thread, const uint8_t* value) {
    if (borrowers_[address / kChunk] != 0) fail_borrowed(address, thread);
    if (std::max(latest<Size>(&written_[address]), latest<Size>(&read_[address])) >= barrier_) {
      check_write(address, Size, thread, value);
    }
    std::copy_n(value, Size, &data_[address]);
    std::fill_n(&written_[address], Size, now_ | thread);
  }

  /// An atomic read and write, which may race with others of its kind.
  uint8_t* update(uint32_t address, int size, uint32_t thread);

  /// Keeps everyone away from bytes that have just been written, until `land` says that they have arrived.
  void hold_in_flight(uint32_t address, int size) { std::fill_n(&written_[address], size, kInFlight); }
  void land(uint32_t address, int size, uint32_t thread) {
    std::fill_n(&written_[address], size, now_ | thread);
  }

  /// A wgmma reads 16 bytes through the asynchronous proxy, and may go on doing so until it gives them back.
  const uint8_t* borrow(uint32_t address, int warp);
  void give_back(uint32_t address, int warp);
  /// Shows that proxy the writes that are ordered before these lanes.
  void fence_proxy(int warp, Mask lanes);

 private:
  static constexpr int kChunk = 16;

  /// A time in the upper 20 bits, then two flags and a thread. So later stamps are greater.
  using Stamp = uint32_t;
  static constexpr Stamp kAtomic = 1 << 11;
  static constexpr Stamp kTick = 1 << 12;
  static constexpr Stamp kUnwritten = ~Stamp{0};
  static constexpr Stamp kInFlight = kUnwritten - 1;

  static uint32_t whole(int warp) { return warp * kLanes | kSeveralLanes; }
  static uint32_t warp_of(Stamp stamp) { return stamp / 32 % 32; }

  template <int Size>
  static Stamp latest(const Stamp* stamps) {
    Stamp result = 0;
    for (int i = 0; i < Size; ++i) result = std::max(result, stamps[i]);
    return result;
  }

  /// One stamp for two accesses that may overlap. Between barriers each warp runs once, so another warp's
  /// stamp is the one to keep: it conflicts with every write that is still to come.
  static Stamp joined(Stamp old, Stamp mine, Stamp barrier, Stamp warp_sync) {
    const Stamp within_warp = ((old < warp_sync) | ((old ^ mine) % kTick == 0)) ? mine : mine | kSeveralLanes;
    return old < barrier ? mine : warp_of(old ^ mine) != 0 ? old : within_warp;
  }

  template <int Size>
  void note_read(uint32_t address, uint32_t thread) {
    const Stamp mine = now_ | thread, barrier = barrier_, warp_sync = warp_syncs_[warp_of(mine)];
    Stamp* readers = &read_[address];
    for (int i = 0; i < Size; ++i) readers[i] = joined(readers[i], mine, barrier, warp_sync);
  }

  Stamp tick();
  bool is_ordered(Stamp earlier, uint32_t thread) const;
  void check_read(uint32_t address, int size, uint32_t thread, int spare) const;
  void check_write(uint32_t address, int size, uint32_t thread, const uint8_t* value) const;
  [[noreturn]] static void fail_borrowed(uint32_t address, uint32_t thread);
  [[noreturn]] static void fail(const char* access, uint32_t address, uint32_t thread, Stamp other,
                                const char* other_access);

  std::vector<uint8_t> data_;
  std::vector<Stamp> written_, read_;
  Stamp now_ = 0, barrier_ = 0;
  std::array<Stamp, 32> warp_syncs_{};
  /// How many unfinished reads each chunk has.
  std::vector<uint32_t> borrowers_;
  /// When each thread last fenced its own writes. Other warps can rely only on fences before a barrier.
  std::array<Stamp, 1024> own_fences_{}, published_fences_{};
  /// For each warp, the time before which everyone's writes are fenced.
  std::array<Stamp, 32> fenced_{};
};

}  // namespace gpusim
