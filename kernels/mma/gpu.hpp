// What the kernels take into account of a GPU.
#pragma once

namespace kvgate::kernels::mma {

struct Gpu {
  // The current GPU. Throws Unsupported if it is older than sm_80.
  static Gpu current();

  // The same GPU with at most this much of it to use; 0 sets no limit. Throws Unsupported if that
  // leaves a block less than kLeastSharedBytes.
  Gpu limited(int most_multiprocessors, int most_shared_bytes) const;

  // How many blocks with this much shared memory fit in a multiprocessor.
  int blocks_that_fit(int block_shared_bytes) const;

  // How many multiprocessors a kernel that is bound by memory should use. The last few add no
  // bandwidth, and without them the usual batches divide evenly.
  int streaming_multiprocessors() const;

  float microseconds(float cycles) const { return cycles / cycles_per_us; }

  int multiprocessors;
  int shared_bytes;  // The most that one block can have.
  float cycles_per_us;
  float bytes_per_us;  // What memory gives a kernel that reads shuffled pages.
  float mma_cycles;    // For which one 16x8x16 product holds a quarter of a multiprocessor.
};

// What consumer cards give a block. Every kernel fits in it.
inline constexpr int kLeastSharedBytes = 99 * 1024;

}  // namespace kvgate::kernels::mma
