// Case ids: which are refused, what work they count, and which bytes they stand for.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "harness/cases/operator.hpp"
#include "harness/core/hash.hpp"

namespace kvgate::harness {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Problem generate(const std::string& id) {
  const Case c = Case::parse(id);
  return c.op().generate(c);
}

std::uint64_t hash_of(const Problem& problem) {
  std::uint64_t hash = 0;
  for (const Buffer& buffer : problem.buffers) {
    for (const auto& [begin, end] : buffer.live) {
      const auto* bytes = reinterpret_cast<const char*>(buffer.host.get());
      hash = mix(hash, hash_text({bytes + begin, bytes + end}));
    }
  }
  return hash;
}

TEST(Cases, HugeViewsPassThirtyTwoBitsInLittleMemory) {
  for (const auto& [id, name] : {std::pair{"topk/batch=6,views=huge", "logits"},
                                 {"token_filter/batch=6,views=huge", "scores"},
                                 {"rejection_sampling/batch=6,views=huge", "target_probs"}}) {
    const Case c = Case::parse(id);
    const Problem problem = c.op().lay_out(c, {});
    const Index stride = problem.tensor(name).strides.front();
    EXPECT_LT(stride, Index{1} << 31) << id;
    EXPECT_GE(5 * stride, Index{1} << 32) << id;
    EXPECT_LT(problem.live_bytes(), Index{1} << 24) << id;
  }
}

// A change here changes what published case ids mean.
TEST(Cases, GiveTheSameBytesEverywhere) {
  const std::vector<std::pair<std::string, std::uint64_t>> golden{
      {"paged_attention/batch=2,len=17:40", 0x18e2afe7804ed0ec},
      {"paged_attention/"
       "batch=3,len=upto-70,tokens=upto-3,heads=12,kv_heads=2,kv=fp8,q=fp8,sinks=on,"
       "alibi=on,mask=tree,scales=head,table=csr,data=needles,seed=7",
       0x347befdff5583f01},
      {"paged_attention/len=50,kv=e5m2,cache=layers,order=huge,data=census,unused=plausible",
       0xdc7b8caef59f6340},
      {"mla_decode/batch=2,len=70,kv=656,prefix=64,data=peaked", 0xbe7833a85f1c0737},
      {"mla_decode/len=9,page=4,kv=584,data=codes,unused=huge", 0xe2729e4049e9e6c0},
      {"paged_mqa_logits/batch=2,len=70,tokens=2,cache=preshuffled", 0xbf628a5132bdf34b},
      {"topk/batch=2,len=300,k=16,lookup=on,data=nan", 0xcf928dc25d89da33},
      {"sparse_mla_decode/batch=2,len=90,heads=8,k=32,kv=656,holes=on", 0xb1efdb39aad5fd92},
      {"delta_rule_decode/batch=3,tokens=2:1,heads=2,key_heads=1,drafts=on,holes=zero",
       0xa749d29e0bc463f0},
      {"ssm_update/heads=2,groups=1,z=on,state=fp16,views=fused,data=extreme", 0x0e1c038e7ccb3950},
      {"conv_update/batch=2,tokens=3,channels=40,bias=on,drafts=on,order=huge", 0xb94a87ef55fb2a6c},
      {"token_filter/batch=3,vocab=99,filter=all,scores=probs,data=masked", 0x2ef6d428e6f5d2da},
      {"rejection_sampling/batch=3,vocab=99,uniforms=edges", 0xc0c7c8ee5dcf5a82},
      {"paged_attention/len=70,dim=96,v_dim=64,kv=q4_0,chunk=24", 0x51b9b25878dc501e},
      {"paged_attention/len=70,kv=nvfp4,cache=hnd,data=codes", 0x5ea8c582c31729a9},
      {"paged_attention/len=70,tokens=2,kv=int8_token,cache=packed,selected=2", 0x9e6b6c6572409721},
      {"sparse_mla_decode/len=90,heads=8,k=32,kv=288,extra_k=16,counts=on", 0x50450d5fabd1a575},
      {"paged_mqa_logits/batch=2,len=70,tokens=2:1,kv=mxfp4", 0x140eb6e4d87164c5},
      {"select_pages/batch=2,len=90,page=8,selected=4,first=1", 0xafa8a0423747c52b},
      {"norm_rope_append/batch=2,len=20,rotary=32,norm=gemma,kv=fp8", 0xa2bf1c478ab5be9c},
      {"merge_states/batch=3,heads=4,parts=3,empty=unwritten", 0xf07edcf79efa7641},
      {"kv_append/batch=3,len=20,tokens=2,kv=fnuz,holes=on,data=extreme", 0xfaa02794dbfb3c08},
      {"block_sparse_attention/len=90,tokens=9,q_block=4,kv_block=16,bundle=ordered",
       0x776c1de3d7882c39}};
  for (const auto& [id, hash] : golden) EXPECT_EQ(hash_of(generate(id)), hash) << id;
}

TEST(Cases, ThatMakeNoSenseAreRefusedWithTheReason) {
  const std::vector<std::pair<std::string, std::string>> refusals{
      {"paged_attention/heads=12", "kv_heads=8 does not divide heads=12"},
      {"paged_attention/q=fp8", "q=fp8 needs a plain FP8 cache"},
      {"paged_attention/scales=head", "scales=head needs an FP8 cache"},
      {"paged_attention/mask=tree", "mask=tree needs 2 to 4096 tokens"},
      {"paged_attention/tokens=0:4", "expected 1 to 131072 tokens"},
      {"paged_attention/dim=100", "expected a multiple of 8"},
      {"paged_attention/capacity=100", "less than the longest request"},
      {"paged_attention/batch=1000000,len=16000000", "pages, and the limit is"},
      {"mla_decode/kv=656,q=fp16", "holds BF16"},
      {"paged_mqa_logits/page=1,cache=preshuffled", "a multiple of 16"},
      {"topk/page=16", "page needs lookup=on"},
      {"kv_append/kv=656", "needs target=latent"}};
  for (const auto& refusal : refusals) {
    EXPECT_THAT([&] { Case::parse(refusal.first); },
                ThrowsMessage<BadInput>(HasSubstr(refusal.second)));
  }
}

TEST(Cases, CountTheWorkThatNoKernelCanAvoid) {
  const auto work = [](const char* id) {
    const Case c = Case::parse(id);
    return c.op().lay_out(c, {}).work;
  };
  constexpr double q_and_out = 2 * 32 * 128 * 2;
  constexpr double token = 2 * 8 * 128 * 2;
  EXPECT_EQ(work("paged_attention/batch=64,len=4096").bytes, 64 * (4096 * token + q_and_out));
  EXPECT_EQ(work("paged_attention/len=4096,window=100").bytes, 100 * token + q_and_out);
  EXPECT_EQ(work("paged_attention/batch=2,len=80,prefix=64").bytes, 96 * token + 2 * q_and_out);
  EXPECT_EQ(work("mla_decode/len=100,tokens=2").flops, 2 * 16 * (576 + 512) * (99 + 100));
  EXPECT_EQ(work("paged_mqa_logits/len=100,tokens=2").flops, 2 * 64 * 128 * (99 + 100));
}

TEST(Cases, InAHugePoolUsePagesPastEveryBoundary) {
  const Problem problem = generate("mla_decode/len=10,order=huge");
  const Index page = *problem.data<std::int32_t>(problem.tensor("page_table"));
  EXPECT_GT(page * problem.tensor("kv_cache").strides[0], Index{1} << 32);
  EXPECT_LT(problem.live_bytes(), Index{1} << 21);
}

TEST(Problems, WithBrokenMetadataAreRefusedByName) {
  struct Breakage {
    std::string id;
    std::string tensor;
    std::string message;
  };
  const std::vector<Breakage> breakages{
      {"paged_attention/len=20", "page_table", "expected a page below"},
      {"paged_attention/len=20", "lengths", "lengths: expected 0 to 32"},
      {"paged_attention/len=20,table=csr", "last_page_len", "last_page_len: expected 1 to 16"},
      {"paged_attention/len=20,tokens=upto-2", "q_indptr", "q_indptr: expected"},
      {"sparse_mla_decode/len=20", "indices", "indices: expected -1 or a slot below"},
      {"conv_update/channels=8", "slots", "slots: expected -1 or a slot below 3"},
      {"conv_update/channels=8,drafts=on", "accepted", "accepted: expected 1 to 1"},
      {"conv_update/tokens=2:1,channels=8", "q_indptr", "q_indptr: request 0"},
      {"token_filter/vocab=8", "top_k", "top_k: expected 1 to 8"},
      {"rejection_sampling/vocab=8", "draft_tokens", "draft_tokens: expected tokens below 8"},
      {"topk/len=20", "lengths", "lengths: expected at most 20"},
      {"kv_append/len=20", "slots", "slots: expected a slot below"},
      {"block_sparse_attention/density=100", "mask_block_idx", "expected a block below 8"}};
  for (const Breakage& breakage : breakages) {
    const Problem problem = generate(breakage.id);
    *problem.data<std::int32_t>(problem.tensor(breakage.tensor)) = 1 << 20;
    EXPECT_THAT([&] { Operators::find(problem.op).expect(problem, {}, Operator::whole); },
                ThrowsMessage<BadInput>(HasSubstr(breakage.message)));
  }
}

}  // namespace
}  // namespace kvgate::harness
