#include "harness/suites/inputs/model/model.hpp"

#include <set>

#include "harness/suites/suite.hpp"
#include "tests/inputs/samples.hpp"

namespace kvgate::harness {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class ModelConfig : public WithFiles {
 protected:
  Workload read(const std::string& keys, Index ranks = 1) const {
    return read_model(write("config.json", "{" + keys + "}"), ranks);
  }
  std::vector<std::string> shapes(const std::string& keys, Index ranks = 1) const {
    auto ids = ids_of(read(keys, ranks).layers);
    std::erase_if(ids, [](const std::string& id) { return id.starts_with("kv_append"); });
    return ids;
  }
};

const std::string grouped =
    R"("num_attention_heads": 12, "num_key_value_heads": 2, "hidden_size": 768)";
const std::string latent = R"("num_attention_heads": 64, "num_key_value_heads": 64,
    "kv_lora_rank": 512, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128)";

TEST_F(ModelConfig, HeadDimIsGivenOrTheQuotient) {
  EXPECT_THAT(shapes(grouped), ElementsAre("paged_attention/heads=12,kv_heads=2,dim=64"));
  EXPECT_THAT(shapes(grouped + R"(, "head_dim": 256)"),
              ElementsAre("paged_attention/heads=12,kv_heads=2,dim=256"));
  EXPECT_THAT(shapes(R"("n_head": 4, "n_embd": 256, "model_type": "bloom")"),
              ElementsAre("paged_attention/heads=4,kv_heads=4,dim=64,alibi=on"));
  EXPECT_THAT(shapes(grouped + R"(, "multi_query": true)"),
              ElementsAre("paged_attention/heads=12,kv_heads=1,dim=64"));
}

TEST_F(ModelConfig, RanksShareOrCopyKvHeads) {
  EXPECT_THAT(shapes(grouped, 2), ElementsAre("paged_attention/heads=6,kv_heads=1,dim=64"));
  EXPECT_THAT(shapes(grouped, 4), ElementsAre("paged_attention/heads=3,kv_heads=1,dim=64"));
  EXPECT_THAT(refusal_of([&] { read(grouped, 3); }), HasSubstr("--tp 3 does not go with its 2 KV"));
  EXPECT_THAT(refusal_of([&] { read(grouped, 5); }), HasSubstr("--tp 5 does not divide its 12"));
}

TEST_F(ModelConfig, EachKindOfLayerGivesAShape) {
  const std::string full = "paged_attention/heads=12,kv_heads=2,dim=64";
  const std::string sliding = full + ",window=100";
  const std::string keys = grouped + R"(, "sliding_window": 100, "num_hidden_layers": 4)";
  EXPECT_THAT(shapes(keys), ElementsAre(sliding));
  EXPECT_THAT(shapes(keys + R"(, "use_sliding_window": false)"), ElementsAre(full));
  EXPECT_THAT(shapes(keys + R"(, "max_window_layers": 4)"), ElementsAre(full));
  EXPECT_THAT(shapes(keys + R"(, "max_window_layers": 2)"), ElementsAre(full, sliding));
  EXPECT_THAT(shapes(keys + R"(, "layer_types": ["conv", "full_attention", "conv", "conv"])"),
              ElementsAre(full));
  EXPECT_THAT(
      shapes(keys + R"(, "layer_types": ["sliding_attention", "full_attention", "mlp", "mlp"],
 "per_layer_config": {"01": {"head_dim": 512, "num_key_value_heads": 1}})"),
      ElementsAre("paged_attention/heads=12,kv_heads=1,dim=512", sliding));
}

TEST_F(ModelConfig, AMultimodalModelIsItsTextModel) {
  EXPECT_THAT(shapes(R"("vision_config": {"num_attention_heads": 3}, "text_config": {
                  "model_type": "gemma2", "num_attention_heads": 32, "num_key_value_heads": 16,
                  "head_dim": 128, "query_pre_attn_scalar": 144, "sliding_window": 4096,
                  "attn_logit_softcapping": 50.0})"),
              ElementsAre("paged_attention/kv_heads=16,scale=0.0833333,softcap=50",
                          "paged_attention/kv_heads=16,scale=0.0833333,window=4096,softcap=50"));
}

TEST_F(ModelConfig, MlaHasTheScaleBeforeAbsorption) {
  EXPECT_THAT(shapes(latent), ElementsAre("mla_decode/heads=64,scale=0.0721688"));
  EXPECT_THAT(shapes(latent + R"(, "rope_scaling": {"factor": 32, "mscale_all_dim": 1})", 8),
              ElementsAre("mla_decode/heads=8,scale=0.130861"));
}

TEST_F(ModelConfig, MistakesNameTheField) {
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {R"("hidden_size": 64)", "config.json: 'num_attention_heads' is missing"},
      {R"("num_attention_heads": 0)", "num_attention_heads: expected an integer from 1"},
      {R"("num_attention_heads": "8")", "num_attention_heads: expected an integer"},
      {R"("num_attention_heads": 8)", "'hidden_size' is missing"},
      {R"("num_attention_heads": 7, "hidden_size": 64)", "hidden_size: not a multiple of the 7"},
      {R"("num_attention_heads": 8, "num_key_value_heads": 3, "head_dim": 64)",
       "num_key_value_heads: 3 does not divide"},
      {grouped + R"(, "model_type": "gemma3_text")", "'head_dim' is missing"},
      {grouped + R"(, "num_hidden_layers": 2, "layer_types": ["attention"])", "lists 1 of the 2"},
      {grouped + R"(, "layer_types": ["sliding_attention"])", "'sliding_window' is missing"}};
  for (const auto& mistake : mistakes) {
    EXPECT_THAT(refusal_of([&] { read(mistake.first); }), HasSubstr(mistake.second));
  }
}

TEST_F(ModelConfig, ASuiteTakesItsShapesAndOperators) {
  write("config.json", "\xef\xbb\xbf{\r\n" + grouped + R"(, "max_position_embeddings": 5000})");
  for (const char* name : {"serving", "smoke"}) {
    std::set<std::string> operators;
    std::set<std::string> lengths;
    for (const auto& [c, row, checks] :
         load_suite(name, {.workload = read_model(folder)}).entries) {
      operators.insert(c.op().name());
      lengths.insert(c.text("len"));
      EXPECT_EQ(c.text("kv_heads") + " " + c.text("dim"), "2 64") << c.id();
    }
    EXPECT_THAT(operators, ElementsAre("kv_append", "paged_attention"));
    EXPECT_EQ(lengths.contains("5000"), std::string(name) == "serving");
  }
}

TEST_F(ModelConfig, RealConfigsGiveTheirShapes) {
  if (samples().empty()) GTEST_SKIP() << no_samples;
  const auto real = [](const std::string& name, Index ranks = 1) {
    return ids_of(read_model(samples() / "models" / (name + "_config.json"), ranks).layers);
  };
  const std::string append = "kv_append/";
  EXPECT_THAT(real("meta-llama--Meta-Llama-3.1-8B"), ElementsAre("paged_attention/", append));
  EXPECT_THAT(real("meta-llama--Meta-Llama-3.1-70B", 16),
              ElementsAre("paged_attention/heads=4,kv_heads=1", "kv_append/kv_heads=1"));
  EXPECT_THAT(real("Qwen--Qwen3-32B"), ElementsAre("paged_attention/heads=64", append));
  EXPECT_THAT(real("MiniMaxAI--MiniMax-M2.5"), ElementsAre("paged_attention/heads=48", append));
  EXPECT_THAT(real("openai--gpt-oss-120b"),
              ElementsAre("paged_attention/heads=64,dim=64,sinks=on", "kv_append/dim=64",
                          "paged_attention/heads=64,dim=64,window=128,sinks=on"));
  EXPECT_THAT(real("deepseek-ai--DeepSeek-V3"),
              ElementsAre("mla_decode/heads=128", "kv_append/target=latent"));
  EXPECT_THAT(real("deepseek-ai--DeepSeek-V3.2", 8),
              ElementsAre("mla_decode/", "kv_append/target=latent", "paged_mqa_logits/", "topk/",
                          "sparse_mla_decode/heads=16", "kv_append/target=indexer"));
}

}  // namespace
}  // namespace kvgate::harness
