#include <gtest/gtest.h>

#include "hopper/options.hpp"

namespace kvgate::kernels::hopper {
namespace {

Options options_from(const char* text) {
  const kvgate_host host{};
  const Setup setup({}, text, Host(host));
  const Options options(setup);
  setup.refuse_unread();
  return options;
}

TEST(HopperOptions, DefaultToOwnPrefixesAndAPersistentGrid) {
  EXPECT_FALSE(options_from("").shares_prefix);
  EXPECT_TRUE(options_from("").persistent);
}

TEST(HopperOptions, AreTakenTogether) {
  const auto options = options_from("schedule=grid,prefix=shared");
  EXPECT_TRUE(options.shares_prefix);
  EXPECT_FALSE(options.persistent);
}

TEST(HopperOptions, RefuseOtherValuesAndKeys) {
  for (const char* text : {"schedule=quick", "prefix=on", "prefixes=shared"})
    EXPECT_THROW(options_from(text), Refusal) << text;
}

}  // namespace
}  // namespace kvgate::kernels::hopper
