#include "harness/suites/inputs/flashinfer_bench.hpp"

#include <numeric>

#include "harness/cases/lengths.hpp"
#include "harness/suites/inputs/safetensors.hpp"
#include "tests/inputs/samples.hpp"

namespace kvgate::harness {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class FlashinferBench : public WithFiles {
 protected:
  const Path definition = write("definitions/gqa_paged/mine.json", R"({"op_type": "gqa_paged",
    "axes": {"num_qo_heads": {"value": 4}, "num_kv_heads": {"value": 2}, "head_dim": {"value": 64},
             "page_size": {"value": 8}},
    "inputs": {"k_cache": {"dtype": "float16"}}})");
  const Path workloads = write(
      "workloads/gqa_paged/mine.jsonl",
      R"({"definition": "mine", "workload": {"uuid": "0123456789", )"
      R"("axes": {"batch_size": 3, "num_kv_indices": 7}, "inputs": {)"
      R"("kv_indptr": {"type": "safetensors", "path": "./blob/a", "tensor_key": "starts"},)"
      R"("kv_last_page_len": {"type": "safetensors", "path": "./blob/a", "tensor_key": "last"},)"
      R"("sm_scale": {"type": "scalar", "value": 0.25}}}})"
      "\r\n\r\n");
  const std::string shape = ",heads=4,kv_heads=2,dim=64,page=8,kv=fp16,scale=0.25,table=csr";

  void write_blob(const std::vector<std::int32_t>& starts, const std::vector<std::int32_t>& last) {
    Safetensors file;
    file.tensors["starts"] = {KVGATE_I32, {std::ssize(starts)}, std::as_bytes(std::span(starts))};
    file.tensors["last"] = {KVGATE_I32, {std::ssize(last)}, std::as_bytes(std::span(last))};
    file.write(folder / "blob/a");
  }
};

TEST_F(FlashinferBench, LengthsComeFromTheBlob) {
  write_blob({0, 5, 5, 7}, {3, 1, 8});
  const auto suite = load_suite(workloads);
  ASSERT_EQ(suite.entries.size(), 1U);
  EXPECT_EQ(suite.entries[0].c.id(), "paged_attention/batch=3,len=35:0:16" + shape);
  EXPECT_TRUE(suite.notes.empty());
  write_blob({0, 5, 4, 7}, {3, 1, 8});
  EXPECT_THAT(refusal_of([&] { load_suite(workloads); }), HasSubstr("line 1: workload: kv_indptr"));
}

TEST_F(FlashinferBench, WithoutTheBlobLengthsAreEvenAndThatIsSaid) {
  const auto suite = load_suite(workloads);
  EXPECT_EQ(suite.entries.at(0).c.id(), "paged_attention/batch=3,len=16:16:24" + shape);
  EXPECT_THAT(suite.notes, ElementsAre(HasSubstr("1 of 1 workloads lack")));
  std::filesystem::remove(definition);
  EXPECT_THAT(refusal_of([&] { load_suite(workloads); }), HasSubstr("definition: no mine.json"));
}

TEST_F(FlashinferBench, ADefinitionAloneGivesItsShapeToTheServingSuite) {
  const auto suite = load_suite(definition);
  EXPECT_GT(suite.entries.size(), 10U);
  for (const auto& entry : suite.entries) {
    EXPECT_THAT(entry.c.id(), HasSubstr("heads=4,kv_heads=2,dim=64,page=8,kv=fp16"));
  }
  EXPECT_THAT(refusal_of([&] {
                load_suite(write("a.json", R"({"op_type": "gemm", "inputs": {}, "axes": {}})"));
              }),
              HasSubstr("op_type: unknown type 'gemm'"));
}

TEST_F(FlashinferBench, RealFilesGiveTheirShapes) {
  if (samples().empty()) GTEST_SKIP() << no_samples;
  const Path real = samples() / "flashinfer-bench";
  const std::map<std::string, std::vector<std::string>> shapes{
      {"gqa_paged_decode_h32_kv8_d128_ps1", {"paged_attention/page=1,table=csr"}},
      {"gqa_paged_decode_h32_kv8_d128_ps64", {"paged_attention/page=64,table=csr"}},
      {"mla_paged_decode_h16_ckv512_kpe64_ps1", {"mla_decode/page=1,table=csr"}},
      {"mla_paged_decode_h16_ckv512_kpe64_ps64", {"mla_decode/table=csr"}},
      {"dsa_sparse_attention_h16_ckv512_kpe64_topk2048_ps64", {"sparse_mla_decode/heads=16"}},
      {"dsa_topk_indexer_fp8_h64_d128_topk2048_ps64", {"paged_mqa_logits/", "topk/lookup=on"}}};
  for (const auto& [name, ids] : shapes) {
    EXPECT_EQ(ids_of(definition_layers(Field::read(real / (name + ".json")))), ids);
    EXPECT_FALSE(load_suite(real / (name + ".json")).entries.empty());
  }
  const auto gqa = load_suite(real / "gqa_paged_decode_h32_kv8_d128_ps1.jsonl").entries;
  ASSERT_EQ(gqa.size(), 48U);
  EXPECT_EQ(gqa.front().c.id(), "paged_attention/len=73,page=1,table=csr");
  const auto lengths = request_lengths(gqa.back().c);
  EXPECT_EQ(lengths.size(), 64U);
  EXPECT_EQ(std::reduce(lengths.begin(), lengths.end()), 54934);
  const auto mla = load_suite(real / "mla_paged_decode_h16_ckv512_kpe64_ps1.jsonl").entries;
  ASSERT_EQ(mla.size(), 47U);
  EXPECT_EQ(mla.front().c.id(), "mla_decode/len=8,page=1,table=csr");
}

}  // namespace
}  // namespace kvgate::harness
