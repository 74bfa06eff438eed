// The main function of kvgate::gtest_main and of kvgate-gtest.
#include <cstdio>
#include <kvgate/gtest.hpp>

int main(int argc, char** argv) {
  kvgate::serve_if_worker();
  testing::InitGoogleTest(&argc, argv);
  try {
    kvgate::register_tests(kvgate::client::parse_flags(&argc, argv, {"gate"}));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
  return RUN_ALL_TESTS();
}
