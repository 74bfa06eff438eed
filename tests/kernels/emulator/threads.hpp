// Runs a grid on the host, with a fiber for each thread. A warp runs until all its lanes wait at a
// barrier, and the order of warps and lanes keeps turning round, so a missing barrier shows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>

namespace emulator {

struct Extent {
  constexpr Extent(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}

  unsigned x, y, z;
};

struct Grid {
  Extent blocks;
  Extent threads;
  std::size_t shared_bytes;
  bool cooperative;  // Otherwise the blocks run one after another.
};

// Of the thread that is running.
struct Place {
  Extent thread, block, threads, blocks;
};
extern Place here;

void run(const Grid& grid, const std::function<void()>& thread);

// Ends the process, as a GPU's trap ends the context.
[[noreturn]] void fail(const std::string& why);

// Each lane gives a value, and gets those of all 32. All must be at the same `instruction`.
inline constexpr std::size_t kMostExchangedBytes = 48;
struct alignas(16) Exchanged {
  unsigned char bytes[kMostExchangedBytes];
};
const Exchanged* exchange_bytes(const char* instruction, const Exchanged& own);

template <class T>
class Lanes {
 public:
  Lanes(const char* instruction, const T& own) {
    static_assert(sizeof(T) <= kMostExchangedBytes);
    Exchanged bytes;
    std::memcpy(&bytes, &own, sizeof own);
    all_ = exchange_bytes(instruction, bytes);
  }
  const T& operator[](unsigned lane) const { return reinterpret_cast<const T&>(all_[lane % 32]); }

 private:
  const Exchanged* all_;
};

// Waits for `threads` threads, or with 0 for all that have not exited. True if any of them voted
// so.
bool barrier(int id, int threads, bool vote = false);

// Lets other blocks run.
void yield();

// The block's dynamic shared memory starts as NaNs. Its addresses count from 0.
char* shared_memory();
char* shared_range(std::uint32_t address,
                   std::size_t bytes);  // Fails unless aligned and within it.

// An asynchronous copy spoils its destination at once, and lands only when it is waited for.
void start_copy(std::uint32_t to, const void* from, std::size_t bytes, bool valid);
void commit_copies();
void land_copies(int pending_groups);

}  // namespace emulator
