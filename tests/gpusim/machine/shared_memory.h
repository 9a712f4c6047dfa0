#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "machine/ordering.h"

namespace gpusim {

/// A block's shared memory, which knows who last wrote and read each byte, and when.
///
/// A write and another access that are not ordered are a race, whichever of them the interpreter happens to
/// run first. The caller checks bounds.
class SharedMemory {
 public:
  /// What reads through the asynchronous proxy. Each is counted in its own half of a word.
  enum Borrower : uint32_t { Wgmma = 1, BulkStore = 1 << 16 };

  /// `interleaved_warps` is 0 if each warp runs only once between two barriers of the whole block.
  SharedMemory(size_t size, const Ordering& order, int interleaved_warps)
      : order_(order),
        data_(size),
        written_(size),
        read_(size),
        borrowers_(size / kChunk + 1),
        interleaved_warps_(interleaved_warps),
        warp_reads_(borrowers_.size() * interleaved_warps) {}

  size_t size() const { return data_.size(); }

  void start_block();

  /// The last `spare` bytes may be unwritten.
  template <int Size>
  const uint8_t* read(uint32_t address, uint32_t thread, int spare) {
    require_written<Size>(address, thread, spare);
    note_read<Size>(address, thread);
    return &data_[address];
  }

  /// Threads may race to write the same value.
  template <int Size>
  void write(uint32_t address, uint32_t thread, const uint8_t* value) {
    if (borrowers_[address / kChunk] != 0) fail_borrowed(address, thread);
    if (std::max(latest<Size>(&written_[address]), latest<Size>(&read_[address])) >=
        order_.last_block_barrier()) {
      check_write(address, Size, thread, value);
    }
    std::copy_n(value, Size, &data_[address]);
    std::fill_n(&written_[address], Size, order_.now() | thread);
  }

  /// An atomic read and write, which may race with others of its kind.
  uint8_t* update(uint32_t address, int size, uint32_t thread);

  /// Keeps everyone away from bytes that have just been written, until `land` says who has brought them.
  void hold_in_flight(uint32_t address, int size) { std::fill_n(&written_[address], size, kInFlight); }
  void land(uint32_t address, int size, uint32_t writer) {
    std::fill_n(&written_[address], size, order_.now() | writer);
  }

  /// Reads 16 bytes through the asynchronous proxy, which may go on doing so until it gives them back.
  const uint8_t* borrow(uint32_t address, uint32_t thread, Borrower borrower) {
    const Stamp* writers = &written_[address];
    if (!are_alike<kChunk>(writers) || !is_ordered(*writers, thread) ||
        !order_.is_fenced(*writers, warp_of(thread)))
      check_borrow(address, thread, borrower);
    borrowers_[address / kChunk] += borrower;
    return &data_[address];
  }
  void give_back(uint32_t address, uint32_t thread, Borrower borrower) {
    borrowers_[address / kChunk] -= borrower;
    note_read<kChunk>(address, thread);
  }

 private:
  static constexpr int kChunk = 16;
  static constexpr Stamp kUnwritten = ~Stamp{0};
  static constexpr Stamp kInFlight = kUnwritten - 1;

  /// The bytes of a chunk that a warp has read most recently.
  struct WarpRead {
    Stamp stamp = 0;
    uint32_t bytes = 0;
  };

  static uint32_t bytes_of(uint32_t address, int size) { return ((1U << size) - 1) << address % kChunk; }

  template <int Size>
  static Stamp latest(const Stamp* stamps) {
    Stamp result = 0;
    for (int i = 0; i < Size; ++i) result = std::max(result, stamps[i]);
    return result;
  }

  template <int Size>
  static bool are_alike(const Stamp* stamps) {
    Stamp differences = 0;
    for (int i = 0; i < Size; ++i) differences |= stamps[i] ^ stamps[0];
    return differences == 0;
  }

  /// One stamp for two accesses that may overlap. If each warp runs once between barriers, another warp's
  /// stamp is the one to keep: it conflicts with every write that is still to come. If not, `warp_reads_`
  /// has the rest.
  static Stamp joined(Stamp old, Stamp mine, Stamp barrier, Stamp warp_sync) {
    const Stamp within_warp = ((old < warp_sync) | ((old ^ mine) % kTick == 0)) ? mine : mine | kSeveralLanes;
    return old < barrier ? mine : warp_of(old ^ mine) != 0 ? old : within_warp;
  }

  Stamp last_warp_sync(uint32_t thread) const { return order_.clock(warp_of(thread)).known[warp_of(thread)]; }

  template <int Size>
  void require_written(uint32_t address, uint32_t thread, int spare) const {
    const Stamp* writers = &written_[address];
    if (latest<Size>(writers) < order_.last_block_barrier()) return;
    if (!are_alike<Size>(writers) || !is_ordered(*writers, thread)) check_read(address, Size, thread, spare);
  }

  template <int Size>
  void note_read(uint32_t address, uint32_t thread) {
    const Stamp mine = order_.now() | thread, barrier = order_.last_block_barrier(),
                warp_sync = last_warp_sync(thread);
    Stamp* readers = &read_[address];
    for (int i = 0; i < Size; ++i) readers[i] = joined(readers[i], mine, barrier, warp_sync);
    if (interleaved_warps_ == 0) return;
    WarpRead& last = warp_reads_[address / kChunk * interleaved_warps_ + warp_of(thread)];
    last = {mine, bytes_of(address, Size) | (time_of(last.stamp) == order_.now() ? last.bytes : 0)};
  }

  bool is_ordered(Stamp earlier, uint32_t thread) const {
    return earlier < kInFlight && order_.is_ordered(earlier, thread);
  }
  void check_read(uint32_t address, int size, uint32_t thread, int spare) const;
  void check_borrow(uint32_t address, uint32_t thread, Borrower borrower) const;
  void check_write(uint32_t address, int size, uint32_t thread, const uint8_t* value);
  void check_readers(const char* access, uint32_t address, int size, uint32_t thread) const;
  [[noreturn]] void fail_borrowed(uint32_t address, uint32_t thread) const;
  [[noreturn]] static void fail(const char* access, uint32_t address, uint32_t thread, Stamp other,
                                const char* other_access);

  const Ordering& order_;
  std::vector<uint8_t> data_;
  std::vector<Stamp> written_, read_;
  /// How many unfinished reads each chunk has.
  std::vector<uint32_t> borrowers_;
  int interleaved_warps_;
  /// For each chunk and each warp.
  std::vector<WarpRead> warp_reads_;
};

}  // namespace gpusim
