#include "threads.hpp"

#include <algorithm>
#include <array>
#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <span>
#include <vector>

namespace emulator {

Place here;

namespace {

namespace context = boost::context;

constexpr unsigned kLanes = 32;
constexpr int kPoison = 0xff;

enum class State { ready, at_exchange, at_barrier, yielded, exited };

struct Copy {
  char* to;
  const void* from;  // Null for zeros.
  std::size_t bytes;
  int group;
};

struct Thread {
  context::fiber other;  // The thread's own while it waits, and the scheduler's while it runs.
  State state = State::ready;
  const char* instruction = nullptr;
  int barrier = 0;
  bool vote = false;
  std::vector<Copy> copies;
  int groups = 0;
};

// A lane may be an exchange ahead of those that still read the last.
struct Warp {
  std::array<std::array<Exchanged, kLanes>, 2> values;
  int turn = 0;
};

struct Barrier {
  int arrived = 0;
  int expected = 0;
  bool vote = false;
};

class Block {
 public:
  Block(const Grid& grid, Extent index, const std::function<void()>& body)
      : index_(index),
        threads_(grid.threads.x),
        warps_(grid.threads.x / kLanes),
        live_(static_cast<int>(grid.threads.x)),
        shared_(grid.shared_bytes / sizeof(Exchanged) + 1),
        shared_bytes_(grid.shared_bytes) {
    static context::pooled_fixedsize_stack stacks(64 << 10, 1024, 1024);
    std::memset(shared_.data(), kPoison, shared_bytes_);
    for (Thread& thread : threads_) {
      thread.other = context::fiber(std::allocator_arg, stacks, [&](context::fiber&& scheduler) {
        scheduler_ = std::move(scheduler);
        body();
        thread.state = State::exited;
        --live_;
        return std::move(scheduler_);
      });
    }
  }

  bool done() const { return live_ == 0; }

  // Gives every warp a turn.
  void step() {
    running = this;
    here.block = index_;
    backwards_ = !backwards_;
    bool moved = false;
    for (std::size_t i = 0; i < warps_.size(); ++i)
      moved |= run_warp(backwards_ ? warps_.size() - 1 - i : i);
    moved |= open_barriers();
    if (!moved) fail("a block's threads wait for each other at different barriers");
  }

  Thread& thread() { return threads_[here.thread.x]; }

  const Exchanged* exchange(const char* instruction, const Exchanged& own) {
    Warp& warp = warps_[here.thread.x / kLanes];
    auto& values = warp.values[warp.turn];
    values[here.thread.x % kLanes] = own;
    thread().instruction = instruction;
    wait(State::at_exchange);
    return values.data();
  }

  bool barrier(int id, int threads, bool vote) {
    Barrier& barrier = barriers_.at(id);
    barrier = {barrier.arrived + 1, threads, barrier.vote || vote};
    thread().barrier = id;
    wait(State::at_barrier);
    return thread().vote;
  }

  void wait(State state) {
    thread().state = state;
    context::fiber scheduler = std::move(scheduler_).resume();
    scheduler_ = std::move(scheduler);
  }

  std::span<char> shared() { return {reinterpret_cast<char*>(shared_.data()), shared_bytes_}; }

  static inline Block* running = nullptr;

 private:
  bool run_warp(std::size_t warp) {
    const std::span lanes(&threads_[warp * kLanes], kLanes);
    bool moved = false;
    while (true) {
      for (unsigned i = 0; i < kLanes; ++i) {
        const unsigned lane = backwards_ ? kLanes - 1 - i : i;
        Thread& thread = lanes[lane];
        if (thread.state != State::ready && thread.state != State::yielded) continue;
        here.thread.x = warp * kLanes + lane;
        thread.other = std::move(thread.other).resume();
        moved = true;
      }
      if (!std::ranges::all_of(lanes, [](auto& lane) { return lane.state == State::at_exchange; }))
        return moved;
      for (Thread& lane : lanes) {
        if (lane.instruction != lanes[0].instruction)
          fail(std::string("lanes wait at both ") + lane.instruction + " and " +
               lanes[0].instruction);
        lane.state = State::ready;
      }
      warps_[warp].turn ^= 1;
    }
  }

  bool open_barriers() {
    bool opened = false;
    for (int id = 0; id < std::ssize(barriers_); ++id) {
      Barrier& barrier = barriers_[id];
      if (barrier.arrived == 0 ||
          barrier.arrived < (barrier.expected > 0 ? barrier.expected : live_))
        continue;
      for (Thread& thread : threads_) {
        if (thread.state != State::at_barrier || thread.barrier != id) continue;
        thread.state = State::ready;
        thread.vote = barrier.vote;
      }
      barrier = {};
      opened = true;
    }
    return opened;
  }

  Extent index_;
  std::vector<Thread> threads_;
  std::vector<Warp> warps_;
  int live_;
  std::vector<Exchanged> shared_;
  std::size_t shared_bytes_;
  std::array<Barrier, 16> barriers_;
  context::fiber scheduler_;
  bool backwards_ = index_.x % 2 == index_.y % 2;
};

void finish(std::deque<Block>& blocks) {
  while (!std::ranges::all_of(blocks, &Block::done)) {
    for (Block& block : blocks) {
      if (!block.done()) block.step();
    }
  }
  blocks.clear();
}

}  // namespace

void run(const Grid& grid, const std::function<void()>& thread) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  here = {.thread = {0, 0, 0}, .threads = grid.threads, .blocks = grid.blocks};
  std::deque<Block> blocks;
  for (unsigned z = 0; z < grid.blocks.z; ++z) {
    for (unsigned y = 0; y < grid.blocks.y; ++y) {
      for (unsigned x = 0; x < grid.blocks.x; ++x) {
        blocks.emplace_back(grid, Extent(x, y, z), thread);
        if (!grid.cooperative) finish(blocks);
      }
    }
  }
  finish(blocks);
}

void fail(const std::string& why) {
  std::fprintf(stderr, "emulator: %s\n", why.c_str());
  std::abort();
}

const Exchanged* exchange_bytes(const char* instruction, const Exchanged& own) {
  return Block::running->exchange(instruction, own);
}

bool barrier(int id, int threads, bool vote) { return Block::running->barrier(id, threads, vote); }

void yield() { Block::running->wait(State::yielded); }

char* shared_memory() { return Block::running->shared().data(); }

char* shared_range(std::uint32_t address, std::size_t bytes) {
  if (address % bytes != 0 || address + bytes > Block::running->shared().size())
    fail("shared address " + std::to_string(address) + " is misaligned or out of range");
  return shared_memory() + address;
}

void start_copy(std::uint32_t to, const void* from, std::size_t bytes, bool valid) {
  if (valid && reinterpret_cast<std::uintptr_t>(from) % bytes != 0) fail("a copy is misaligned");
  Thread& thread = Block::running->thread();
  thread.copies.push_back({shared_range(to, bytes), valid ? from : nullptr, bytes, thread.groups});
  std::memset(thread.copies.back().to, kPoison, bytes);
}

void commit_copies() { ++Block::running->thread().groups; }

void land_copies(int pending_groups) {
  Thread& thread = Block::running->thread();
  std::erase_if(thread.copies, [&](const Copy& copy) {
    if (copy.group >= thread.groups - pending_groups) return false;
    if (copy.from == nullptr) {
      std::memset(copy.to, 0, copy.bytes);
    } else {
      std::memcpy(copy.to, copy.from, copy.bytes);
    }
    return true;
  });
}

}  // namespace emulator
