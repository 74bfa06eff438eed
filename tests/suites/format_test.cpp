// The format of suite files, as docs/suites.md gives it.
#include "harness/suites/suite.hpp"
#include "tests/suites/files.hpp"

namespace kvgate::harness {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class SuiteFormat : public WithFiles {
 protected:
  Suite load(const std::string& groups, const SuiteContext& context = {}) const {
    return load_suite(write("mine.json", R"({"groups": [)" + groups + "]}"), context);
  }

  // The ids, less the operator, of an mla_decode group with these further keys.
  std::vector<std::string> ids(const std::string& keys, const SuiteContext& context = {}) const {
    std::vector<std::string> all;
    for (const auto& entry : load(R"({"operator": "mla_decode", )" + keys + "}", context).entries) {
      all.push_back(entry.c.id().substr(std::string("mla_decode/").size()));
    }
    return all;
  }
};

TEST_F(SuiteFormat, AProductLeavesOutWhatIsInvalidExcludedOrTooLarge) {
  EXPECT_THAT(ids(R"("cover": "all", "axes": {"kv": ["bf16", "fp8"], "q": ["auto", "fp8"]})"),
              ElementsAre("", "kv=fp8", "kv=fp8,q=fp8"));
  EXPECT_THAT(ids(R"("cover": "all", "axes": {"page": [1, 2], "splits": [1, 2]},
                     "exclude": [{"page": 1, "splits": [2, 3]}])"),
              ElementsAre("page=1,splits=1", "page=2,splits=1", "page=2,splits=2"));
  EXPECT_THAT(ids(R"("max_bytes": 1e6, "axes": {"len": [10, 1000]})"), ElementsAre("len=10"));
  EXPECT_THAT(ids(R"("max_flops": 1e6, "axes": {"len": [10, 1000]})"), ElementsAre("len=10"));
}

TEST_F(SuiteFormat, BundlesVaryTogetherAndLeaveTheRestAtItsDefault) {
  EXPECT_THAT(ids(R"("cover": "all", "axes": {"size": [{"batch": 2, "len": 5}, {"len": 7}]})"),
              ElementsAre("batch=2,len=5", "len=7"));
  EXPECT_THAT(ids(R"("cover": "all", "axes": {"model": "$models:Kimi*"})"),
              ElementsAre("heads=64,scale=0.130861", "heads=64,scale=0.14468"));
}

TEST_F(SuiteFormat, TheCpuGetsItsShare) {
  const std::string keys = R"("cover": "all", "on_cpu": 0.5, "axes": {"page": [1, 2, 3, 4]})";
  EXPECT_THAT(ids(keys, {.device = KVGATE_CPU}), ElementsAre("page=1", "page=3"));
  EXPECT_EQ(ids(keys).size(), 4U);
}

TEST_F(SuiteFormat, LikeStartsFromAnEarlierGroup) {
  const auto suite = load(R"(
    {"name": "a", "operator": "mla_decode", "checks": "guard", "axes": {"page": 1, "len": 9, "batch": 2}},
    {"name": "b", "like": "a", "axes": {"page": 2, "len": null}})");
  ASSERT_EQ(suite.entries.size(), 2U);
  EXPECT_EQ(suite.entries[1].name, "b");
  EXPECT_EQ(suite.entries[1].c.id(), "mla_decode/batch=2,page=2");
  EXPECT_THAT(suite.entries[1].checks, ElementsAre("guard"));
}

TEST_F(SuiteFormat, ACaseGivenTwiceGetsTheChecksOfBoth) {
  const auto suite = load(R"(
    {"case": "mla_decode/len=1", "checks": ["guard"]}, {"case": "mla_decode/len=1", "checks": ["values"]},
    {"case": "mla_decode/len=2", "checks": ["guard"]}, {"case": "mla_decode/len=2"})");
  ASSERT_EQ(suite.entries.size(), 2U);
  EXPECT_THAT(suite.entries[0].checks, ElementsAre("guard", "values"));
  EXPECT_TRUE(suite.entries[1].checks.empty());
}

TEST_F(SuiteFormat, TheHashFollowsIncludesButNotSpacing) {
  const auto top = write("top.json", R"({"include": ["parts/one.json", "parts/one.json"]})");
  write("parts/one.json", R"({"groups": [{"case": "mla_decode/len=1"}]})");
  const auto hash = load_suite(top).hash;
  write("parts/one.json",
        "\xef\xbb\xbf{\r\n// note\r\n\"groups\":[{\"case\":\"mla_decode/len=1\"}]}");
  EXPECT_EQ(load_suite(top).hash, hash);
  write("parts/one.json", R"({"groups": [{"case": "mla_decode/len=2"}]})");
  EXPECT_NE(load_suite(top).hash, hash);
  write("parts/one.json", R"({"include": "../top.json"})");
  EXPECT_THAT(refusal_of([&] { load_suite(top); }), HasSubstr("'../top.json' includes itself"));
}

TEST_F(SuiteFormat, MistakesNameThePlaceAndSuggest) {
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {R"("axis": {})", "mine.json: groups[0]: unknown key 'axis'; did you mean 'axes'?"},
      {R"("axes": {"pgae": [1]})", "axes.pgae[0]: unknown axis 'pgae'; did you mean 'page'?"},
      {R"("axes": {"kv": ["bf16", "fp9"]})", "axes.kv[1]: kv: unknown value 'fp9'; did you mean"},
      {R"("axes": {"page": []})", "axes.page: expected at least one value"},
      {R"("axes": {"page": [[1]]})", "axes.page[0]: expected a string or a number, got [1]"},
      {R"("axes": {"len": 1, "b": {"len": 2}})", "both 'len' and 'b' set the axis 'len'"},
      {R"("axes": {"m": "$model"})", "did you mean '$models'?"},
      {R"("axes": {"m": "$models:GLM5"})", "did you mean 'GLM-5'?"},
      {R"("axes": {"q": "fp8"})", "has no case. Of its first, mla_decode/q=fp8: q=fp8 needs"},
      {R"("exclude": [{"pages": 1}])", "exclude[0].pages: unknown axis"},
      {R"("checks": ["gaurd"])", "checks[0]: unknown check 'gaurd'; did you mean 'guard'?"},
      {R"("cover": 4)", "groups[0].cover: expected 1, 2, 3 or \"all\", got 4"},
      {R"("on_cpu": 2)", "on_cpu: expected a number from 0 to 1, got 2"},
      {R"("cases": 1.5)", "cases: expected an integer of at least 0, got 1.5"},
      {R"("cases": 1e9)", "at least 1000000000 cases, and the limit is 200000"},
      {R"("axes": {)", "mine.json: parse error at line 1"}};
  for (const auto& mistake : mistakes) {
    EXPECT_THAT(refusal_of([&] { ids(mistake.first); }), HasSubstr(mistake.second));
  }
  EXPECT_THAT(refusal_of([&] { load(R"({"operator": "mla"})"); }), HasSubstr("groups[0].operator"));
  EXPECT_THAT(refusal_of([&] { load(""); }), HasSubstr("needs `groups` or `include`"));
  EXPECT_THAT(refusal_of([] { load_suite("gaet"); }), HasSubstr("did you mean 'gate'?"));
}

TEST_F(SuiteFormat, AHugeProductIsRefusedBeforeItIsExpanded) {
  std::string values = "[1";
  for (int value = 2; value <= 200; ++value) values += "," + std::to_string(value);
  const auto keys = fmt::format(
      R"("cover": "all", "axes": {{"batch": {0}], "len": {0}], "page": {0}], "heads": {0}]}})",
      values);
  EXPECT_THAT(refusal_of([&] { ids(keys); }), HasSubstr("1600000000 cases, and the limit is"));
}

}  // namespace
}  // namespace kvgate::harness
