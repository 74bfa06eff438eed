#include "harness/suites/inputs/trace.hpp"

#include <numeric>

#include "harness/suites/inputs/trace_rows.hpp"
#include "harness/suites/suite.hpp"
#include "tests/inputs/samples.hpp"

namespace kvgate::harness {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<Index> lengths_in(const Path& path) {
  std::vector<Index> all;
  read_requests(path, [&](const Request& request) { all.push_back(request.length()); });
  return all;
}

Pairs batch(const char* size, const char* len, const char* prefix = "0") {
  return {{"batch", size}, {"len", len}, {"prefix", prefix}};
}

using TraceFile = WithFiles;

TEST_F(TraceFile, ReadsAlikeHoweverItWasSaved) {
  for (const char* text :
       {"TIMESTAMP,ContextTokens,GeneratedTokens\nt,374,44\nt,1396,109\n",
        "\xef\xbb\xbf"
        "ContextTokens,GeneratedTokens\r\n374,44\r\n\r\n1396,109",
        "context_tokens;GENERATED TOKENS\r374;44\r;\r1396,00;109\r",
        "sep=|\nMy trace, 2 rows\n\n\"a|b\"| generatedtokens "
        "|contexttokens\n1|44|374.0\n2|109|1396\n",
        "Model\tRequest tokens\tResponse tokens\tTotal "
        "tokens\nm\t374\t44\t418\nm\t1396\t109\t1505\n",
        "prompt,length\n\"two\nlines, \"\"quoted\"\"\",396\nprompt,length\n5\" wide,\"1450\",\n",
        "{\"input_length\": 374, \"output_length\": 44, \"x\": {\"length\": 1}}\r\n\r\n"
        "{\"Output_Length\": 109, \"Input_Length\": 1396.0}\n",
        "# my lengths\n396\n\n1450 # long\n", "396, 1450\n",
        "id,length\n1,3.96E+02\n2,1450\nTotal,1846\n",
        "{\"a\\\"\": [], \"len\": 396}\n{\"t\":0.5,\"hash_ids\":[1,2],\"len\":1450}",
        "[\n 396,\n 1450\n]"}) {
    EXPECT_THAT(lengths_in(write("trace", text)), ElementsAre(396, 1450)) << text;
  }
}

TEST_F(TraceFile, MistakesNameTheLine) {
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"time,size\n1,2\n", "has no length column, such as ContextTokens"},
      {"", "has no requests"},
      {"length\n", "has no requests"},
      {"a,length\r\n1,2\r\n\r\n1,x\r\n", "line 4: length: expected 0 to 16777216 tokens"},
      {"a,length\n1,-5\n", "line 2: length: expected"},
      {"a,length\n1\n", "line 2: length: expected"},
      {"a;length\n1;1.000\n", "no thousands separator; got '1.000'"},
      {"a,length\n1,1,396\n", "line 2: 3 cells, but the header has 2"},
      {"a,length\n\"open,1\n", "a quoted cell is never closed"},
      {"length,input_length\n1,2\n", "both 'length' and 'input_length'"},
      {"374,44\n396,109\n", "line 2: several columns, and no header"},
      {"{\"input_length\": 1}\n{\"input_len", "line 2: expected one JSON object a line"},
      {"{\"length\": nan}", "line 1: length: expected a number of tokens"},
      {"{\"size\": 1}\n", "line 1: no length key"},
      {"{\"length\": \"9\"}\n", "line 1: length: expected a number of tokens"},
      {std::string(5 << 20, '1'), "line 1 is longer than the limit"}};
  for (const auto& mistake : mistakes) {
    EXPECT_THAT(refusal_of([&] { trace_batches(write("trace", mistake.first), {4}); }),
                HasSubstr(mistake.second));
  }
  EXPECT_THAT(refusal_of([&] { lengths_in(folder / "none"); }), HasSubstr("cannot read"));
  EXPECT_THAT(refusal_of([&] { lengths_in(folder); }), HasSubstr("cannot read"));
}

TEST_F(TraceFile, ReadsUtf16AndOneJsonArray) {
  EXPECT_THAT(lengths_in(write("trace", std::string("\xff\xfe\x37\0\n\0\x39\0", 8))),
              testing::ElementsAre(7, 9));
  EXPECT_THAT(lengths_in(write("trace", R"([{"length": 7}, {"length": 100.0}])")),
              testing::ElementsAre(7, 100));
}

TEST_F(TraceFile, SamplesTheWholeOfALongFile) {
  std::string text = "length\r\n";
  for (int length = 1; length <= 100000; ++length) text += std::to_string(length) + "\r\n";
  const auto all = lengths_in(write("trace", text));
  EXPECT_EQ(std::reduce(all.begin(), all.end()), 100000LL * 100001 / 2);

  const auto batches = trace_batches(folder / "trace", {256});
  ASSERT_EQ(batches.size(), 2U);
  EXPECT_EQ(batches[0], batch("1", "100000"));
  double sum = 0;
  for (const auto& length : split(batches[1][1].second, ':')) sum += std::stod(length);
  EXPECT_NEAR(sum / 256, 50000, 6000);
}

TEST_F(TraceFile, FindsTheSharedPrefix) {
  const auto path = write("trace", R"({"input_length": 1600, "hash_ids": [0, 1, 2, 3]}
    {"input_length": 1100, "hash_ids": [0, 7, 8]}
    {"input_length": 1500, "hash_ids": [0, 1, 2]})");
  const auto batches = trace_batches(path, {4});
  ASSERT_EQ(batches.size(), 3U);
  EXPECT_EQ(batches[1][2].second, "512");
  EXPECT_EQ(batches[2], batch("2", "1600:1500", "1024"));

  for (const auto& entry :
       load_suite("serving-speed", {.workload = {.batches = batches}}).entries) {
    // A recurrent step is the same at any length.
    if (!entry.c.has("len")) continue;
    EXPECT_THAT(entry.c.text("len"), HasSubstr("1600"));
  }
}

TEST_F(TraceFile, RealTracesGiveTheirLengths) {
  if (samples().empty()) GTEST_SKIP() << no_samples;
  const Path azure = samples() / "traces/azure2023_conv_first2000.csv";
  const Path mooncake = samples() / "traces/mooncake_conversation_first2000.jsonl";
  EXPECT_EQ(lengths_in(azure).size(), 2000U);
  EXPECT_EQ(lengths_in(azure).front(), 374 + 44 / 2);
  EXPECT_EQ(trace_batches(azure, {16}).front(), batch("1", "7954"));
  EXPECT_EQ(lengths_in(mooncake).size(), 2000U);
  EXPECT_EQ(lengths_in(mooncake).front(), 6758 + 500 / 2);
  const auto batches = trace_batches(mooncake, {16});
  ASSERT_EQ(batches.size(), 3U);
  EXPECT_EQ(batches[1][2].second, "512");
  EXPECT_GT(std::stoll(batches[2][2].second), 10000);
}

}  // namespace
}  // namespace kvgate::harness
