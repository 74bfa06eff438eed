#include "python/allocator/guarded_heap.hpp"

#include <gmock/gmock.h>

#include <array>
#include <stdexcept>

namespace kvgate::allocator {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

struct GuardedHeapTest : testing::Test {
  void add(int block, std::optional<CaptureId> capture = {}, std::size_t bytes = 1) {
    heap.add(&memory.at(block), bytes, capture, [this, block] { released.push_back(block); });
  }
  void free(int block) { heap.free(&memory.at(block)); }

  std::array<char, GuardedHeap::max_waiting_blocks> memory{};
  std::vector<int> released;
  GuardedHeap heap;
};

TEST_F(GuardedHeapTest, ReleasesOnlyWhatIsFreedAndOnlyWhenDrained) {
  add(0);
  add(1);
  free(1);
  EXPECT_THAT(released, IsEmpty());
  heap.drain();
  heap.drain();
  EXPECT_THAT(released, ElementsAre(1));
}

TEST_F(GuardedHeapTest, KeepsWhatAGraphMayUse) {
  for (const int block : {0, 1, 2}) add(block, 10 + block), free(block);
  heap.drain();
  EXPECT_THAT(released, IsEmpty());
  heap.drain(2);
  EXPECT_THAT(released, ElementsAre(0));
}

TEST_F(GuardedHeapTest, AGraphsBlockThatOutlivesItIsReleasedOnceFreed) {
  add(0, 10);
  heap.drain(0);
  EXPECT_THAT(released, IsEmpty());
  free(0);
  heap.drain();
  EXPECT_THAT(released, ElementsAre(0));
}

TEST_F(GuardedHeapTest, IsCrowdedByManyBlocksOrByManyBytes) {
  for (int block = 0; block < std::ssize(memory); ++block) {
    EXPECT_FALSE(heap.crowded());
    add(block), free(block);
  }
  EXPECT_TRUE(heap.crowded());
  heap.drain();
  EXPECT_FALSE(heap.crowded());
  add(0, {}, GuardedHeap::max_waiting_bytes), free(0);
  EXPECT_TRUE(heap.crowded());
}

TEST_F(GuardedHeapTest, ReportsADamagedBlockOnce) {
  heap.add(memory.data(), 1, {}, [] { throw std::runtime_error("canary"); });
  add(1), free(0), free(1);
  EXPECT_THROW(heap.drain(), std::runtime_error);
  heap.drain();
  EXPECT_THAT(released, ElementsAre(1));
}

}  // namespace
}  // namespace kvgate::allocator
