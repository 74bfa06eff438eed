// The references on inputs whose answers can be written down.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "references/attention.hpp"
#include "references/gain.hpp"
#include "references/mqa_logits.hpp"
#include "references/quantise.hpp"
#include "references/topk.hpp"

namespace kvgate::ref {
namespace {

constexpr double close = 1e-12;

// Key j has the score `step` * j and the value j.
Attention ramp(Index keys, double step) {
  return {.queries = {{.q = {2}, .position = keys - 1}},
          .keys = keys,
          .v_dim = 1,
          .load_key = [step](Index key, std::span<double> row) { row[0] = step * key; },
          .load_value = [](Index key, std::span<double> row) { row[0] = key; },
          .scale = 0.5};
}

AttentionRow answer(const Attention& attention, const Arithmetic& arithmetic = {}) {
  return attend(attention, arithmetic).front();
}

TEST(Attention, AveragesEqualScores) {
  const AttentionRow row = answer(ramp(5001, 0));
  EXPECT_NEAR(row.out[0], 2500, 1e-9);
  EXPECT_NEAR(row.lse, std::log(5001), close);
}

TEST(Attention, SumsAGeometricSeries) {
  const AttentionRow row = answer(ramp(3000, -std::log(2)));
  EXPECT_NEAR(row.out[0], 1, close);
  EXPECT_NEAR(row.lse, std::log(2), close);
}

TEST(Attention, GivesTheSameSeriesUnderAlibi) {
  Attention attention = ramp(100, 0);
  attention.queries[0].slope = std::log(2);
  EXPECT_NEAR(answer(attention).out[0], 98, close);
}

TEST(Attention, SeesAWindowThatEndsAtTheQuery) {
  Attention attention = ramp(100, 0);
  attention.queries[0].position = 50;
  attention.horizon.window = 3;
  EXPECT_NEAR(answer(attention).out[0], 49, close);
  EXPECT_EQ(answer(attention).keys, 3);
}

TEST(Attention, FollowsATreeAmongTheNewTokens) {
  Attention attention = ramp(5, 0);
  attention.queries[0].position = 3;
  attention.queries[0].tree = {0, 0, 1};
  EXPECT_NEAR(answer(attention).out[0], (0 + 1 + 4) / 3.0, close);
}

TEST(Attention, CapsScores) {
  Attention attention = ramp(2, 1000);
  attention.softcap = std::log(3);
  EXPECT_NEAR(answer(attention).out[0], 0.75, close);
}

TEST(Attention, AddsTheSinkToTheDenominatorOnly) {
  Attention attention = ramp(3, 0);
  attention.queries[0].sink = std::log(9);
  EXPECT_NEAR(answer(attention).out[0], 0.25, close);
  EXPECT_NEAR(answer(attention).lse, std::log(12), close);
  EXPECT_NEAR(answer(attention, {.sink_in_lse = false}).lse, std::log(3), close);
}

TEST(Attention, IsExactlyZeroWithoutKeys) {
  const AttentionRow row = answer(ramp(0, 1));
  EXPECT_EQ(row.out[0], 0);
  EXPECT_EQ(row.bound[0], 0);
  EXPECT_EQ(row.lse, -infinity);
}

TEST(Attention, TiltIsTheDerivativeByTheLogarithmOfTheScale) {
  Attention attention = ramp(20, 0.3);
  attention.softcap = 4;
  attention.queries[0].sink = 3;
  const AttentionRow row = answer(attention);
  attention.scale *= 1 + 1e-7;
  EXPECT_NEAR((answer(attention).out[0] - row.out[0]) / 1e-7, row.tilt[0], 1e-5);
}

TEST(MqaLogits, WeighsEachHeadAfterTheRelu) {
  const MqaLogits query{.q = {1, 2, -1, 0},
                        .weights = {3, -5},
                        .load_key =
                            [](Index key, std::span<double> row) {
                              std::ranges::fill(row, key == 0 ? 1 : -1);
                              return 0.5;
                            },
                        .exact = true};
  const LogitsRun run = mqa_logits(query, 0, 2, {.output = Format::fp32});
  EXPECT_EQ(run.logits, (std::vector{4.5, -2.5}));
  EXPECT_EQ(run.bound, (std::vector{0.0, 0.0}));
}

TEST(Gain, SeparatesTheOutputFromTheScale) {
  std::vector<double> expected(512);
  std::vector<double> tilt(512);
  std::vector<double> got(512);
  for (std::size_t i = 0; i < got.size(); ++i) {
    expected[i] = std::sin(i);
    tilt[i] = std::sin(i) + std::cos(3 * i);
    got[i] = 1.01 * expected[i] - 0.03 * tilt[i];
  }
  const std::vector rows(8, gain_row(got, expected, tilt));
  EXPECT_NEAR(fit_gain(rows)->output.value, 0.01, close);
  EXPECT_NEAR(fit_gain(rows)->scale.value, -0.03, close);
  EXPECT_FALSE(fit_gain(std::span(rows).first(7)));
}

TEST(TopK, TiesZerosAndRanksNanLast) {
  const std::vector<float> scores{NAN, -0.0F, 3, 0.0F, -INFINITY};
  EXPECT_EQ(top_k(scores, 2).rank, rank_of(-0.0F));
  EXPECT_EQ(top_k(scores, 3).above, 1);
  EXPECT_EQ(top_k(scores, 4).rank, rank_of(-INFINITY));
  EXPECT_EQ(top_k(scores, 9).count, 5);
}

TEST(Quantise, AllowsEitherNeighbourOnlyAtAnInexactTie) {
  EXPECT_EQ(stored_values(Format::e4m3, 17 * 0.25, 0.25).high, 16);
  EXPECT_EQ(stored_values(Format::e4m3, 17 * 3, 3).low, 16);
  EXPECT_EQ(stored_values(Format::e4m3, 17 * 3, 3).high, 18);
  EXPECT_EQ(stored_values(Format::e4m3, -1e6, 3).low, -448);
  const std::vector given{-900.0, 1.0, 900.0};
  EXPECT_EQ((ScaledGroup{given, Format::e4m3, Format::ue8m0, {}}.scales().low), 4);
  EXPECT_EQ((ScaledGroup{given, Format::int4, Format::fp16, {.top = -8}}.scales().low), 112.5);
}

}  // namespace
}  // namespace kvgate::ref
