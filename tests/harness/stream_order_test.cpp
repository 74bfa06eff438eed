#include "harness/launch/stream_order.hpp"

#include <gtest/gtest.h>

#include <array>

#include "harness/launch/timing/timing.hpp"

namespace kvgate::harness {
namespace {

class Order : public testing::Test {
 protected:
  void upload() { order.copy(side, memory.data(), memory.data() + 8, 8); }
  void hand_over(Stream from, Stream to) {
    order.record(from, &event);
    order.wait(to, &event);
  }

  std::array<std::byte, 16> memory{};
  std::array<int, 3> handles{};
  Stream call = handles.data();
  Stream side = &handles[1];
  Stream third = &handles[2];
  int event = 0;
  StreamOrder order{[](const void*) { return StreamOrder::Place{"lengths", 0}; }};
};

TEST_F(Order, ACopyOnAnotherStreamMustBeAwaited) {
  upload();
  EXPECT_THROW(order.end_call(call, 0), Failure);
}

TEST_F(Order, AnEventRecordedBeforeTheCopyDoesNotOrderIt) {
  hand_over(side, call);
  upload();
  EXPECT_THROW(order.end_call(call, 0), Failure);
}

TEST_F(Order, OrderPassesThroughAThirdStream) {
  upload();
  hand_over(side, third);
  hand_over(third, call);
  EXPECT_NO_THROW(order.end_call(call, 0));
}

TEST_F(Order, ATargetIsRewrittenOnlyAfterTheCallThatUsesIt) {
  upload();
  order.synchronize(side);
  order.end_call(call, 0);
  EXPECT_THROW(upload(), Failure);
  hand_over(call, side);
  EXPECT_NO_THROW(upload());
}

TEST(TimeRatio, CountsEachWorkerAsOneObservation) {
  const Timing subject{{{10, 10, 10}, {10, 10, 10}, {10, 10, 10}}};
  const auto ratio = time_ratio({{{9, 9, 9}, {11, 11, 11}, {12, 12, 12}}}, subject);
  EXPECT_DOUBLE_EQ(ratio.value, 1.1);
  // The logs' deviation is 0.1475, and t is 4.30 at two degrees of freedom.
  EXPECT_NEAR(ratio.high / ratio.value, 1.442, 0.002);
}

}  // namespace
}  // namespace kvgate::harness
