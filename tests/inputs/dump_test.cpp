#include <cstring>

#include "harness/core/hash.hpp"
#include "harness/suites/inputs/dumps/contents.hpp"
#include "harness/suites/inputs/dumps/replay.hpp"
#include "harness/suites/suite.hpp"
#include "tests/inputs/samples.hpp"

namespace kvgate::harness {
namespace {

using testing::HasSubstr;

std::string layout_of(const Problem& problem) {
  std::string text = problem.pattern;
  for (const auto& feature : problem.features) text += " " + feature;
  for (const auto& tensor : problem.tensors) {
    const auto& buffer = problem.buffer_of(tensor);
    text += fmt::format(
        "\n{} {} {} at {} of {} ({} live)", tensor.name, describe(tensor.dtype, tensor.shape),
        describe(tensor.dtype, tensor.strides), tensor.offset, buffer.bytes, buffer.live_bytes());
  }
  return text;
}

void expect_same_call(const Case& original, const Case& replay,
                      const Conventions& conventions = {}) {
  const auto a = original.op().generate(original, conventions);
  const auto b = replay.op().generate(replay, conventions);
  ASSERT_EQ(layout_of(a), layout_of(b)) << original.id();
  EXPECT_EQ(a.scalars, b.scalars) << original.id();
  const auto inputs = gather_inputs(b);
  for (const auto& [name, tensor] : gather_inputs(a).tensors) {
    EXPECT_EQ(
        std::memcmp(tensor.bytes.data(), inputs.find(name)->bytes.data(), tensor.bytes.size()), 0)
        << original.id() << " " << name;
  }
}

class Dump : public WithFiles {
 protected:
  // What an engine would write: the tensors, and only what they cannot tell.
  Safetensors engine_dump(const Case& c) const {
    auto file = gather_inputs(c.op().generate(c));
    file.metadata["operator"] = c.op().name();
    for (const char* axis : {"scale", "window", "softcap"}) {
      if (c.has(axis)) file.metadata[axis] = c.text(axis);
    }
    if (c.op().name() == "topk") file.metadata["k"] = c.text("k");
    if (c.has("lookup") && !c.is_default("lookup")) file.metadata["page"] = c.text("page");
    return file;
  }

  // The refusal of the case's dump, once one of its 32-bit words is `value`.
  std::string refusal_with(const char* id, const char* tensor, Index word,
                           std::int32_t value) const {
    const auto file = engine_dump(Case::parse(id));
    std::memcpy(const_cast<std::byte*>(file.find(tensor)->bytes.data()) + 4 * word, &value, 4);
    return refusal(file);
  }

  std::string refusal(const Safetensors& file) const {
    file.write(path);
    return refusal_of([&] { replay_case(path); });
  }

  const Path path = folder / "a, b=%.safetensors";
};

TEST_F(Dump, AnExportedCaseReplaysAsTheSameCall) {
  const auto gate = load_suite("gate").entries;
  std::map<std::string, int> taken;
  for (const auto& [c, row, checks] : gate) {
    if (c.op().lay_out(c, {}).live_bytes() > 400'000 || ++taken[row] > 3) continue;
    export_case(c, path);
    expect_same_call(c, Case::parse(replay_case(path).id()));
  }
  EXPECT_GT(taken.size(), 20U);
}

TEST_F(Dump, AHugePoolKeepsItsPageIdsInASmallFile) {
  const auto c = Case::parse("paged_attention/batch=2,len=70,kv_heads=1,cache=layers,order=huge");
  export_case(c, path);
  EXPECT_LT(file_size(path), 1U << 20);
  expect_same_call(c, replay_case(path));
}

TEST_F(Dump, OutputsFollowTheKernelsConventions) {
  const Conventions conventions{
      Declaration().with("lse_layout=head_token,lse_empty=+inf,overhang=256,row_alignment=64")};
  for (const char* id : {"mla_decode/batch=2,len=9,tokens=2", "paged_mqa_logits/len=70",
                         "merge_states/batch=3,empty=zero"}) {
    export_case(Case::parse(id), path);
    expect_same_call(Case::parse(id), replay_case(path), conventions);
  }
}

TEST_F(Dump, TheTensorsOfAnEngineGiveTheFeatures) {
  for (const char* id :
       {"paged_attention/batch=3,len=40:0:7,heads=6,kv_heads=2,dim=64,window=9,softcap=3,sinks=on",
        "paged_attention/batch=3,len=40,tokens=2:0:5,kv=fp8,q=fp8,scales=head,alibi=on,table=csr",
        "paged_attention/len=40,tokens=3,page=5,kv=e5m2,q=fp16,mask=tree,table=interleaved",
        "mla_decode/len=70,kv=fp16,scale=0.1", "mla_decode/len=70,kv=656",
        "mla_decode/len=70,kv=584", "paged_mqa_logits/batch=2,len=128:3,tokens=2,heads=8,kv=fnuz",
        "sparse_mla_decode/batch=2,len=90,tokens=2,heads=8,k=32,kv=656,sinks=on",
        "paged_attention/len=40,dim=192,v_dim=128,kv=q4_0,selected=2", "mla_decode/len=70,kv=288",
        "paged_mqa_logits/len=128,heads=8,kv=mxfp4",
        "sparse_mla_decode/len=90,k=32,kv=528,counts=on,extra_k=8,extra_kv=584,extra_page=2",
        "topk/batch=2,len=90:0,tokens=2,k=32,lookup=on,page=16", "topk/batch=2,len=90:3,k=32"}) {
    const auto c = Case::parse(id);
    engine_dump(c).write(path);
    const auto replay = replay_case(path);
    auto original = c.op().lay_out(c, {});
    original.pattern.clear();
    EXPECT_EQ(layout_of(replay.op().lay_out(replay, {})), layout_of(original)) << id;
    EXPECT_EQ(replay.op().lay_out(replay, {}).scalars, original.scalars) << id;
  }
}

TEST_F(Dump, WhatTheTensorsCannotTellMustBeNamed) {
  for (const auto& [id, axis] : {std::pair{"paged_attention/len=9,kv=int8_token", "kv"},
                                 {"mla_decode/len=9,latent=256,rope=32", "latent"}}) {
    const auto c = Case::parse(id);
    auto file = engine_dump(c);
    EXPECT_THAT(refusal(file), HasSubstr(fmt::format("'{}'", axis)));
    file.metadata[axis] = c.text(axis);
    EXPECT_EQ(refusal(file), "(accepted)");
  }
}

TEST_F(Dump, ABrokenContractIsBlamedOnTheDump) {
  const char* dense = "paged_attention/batch=2,len=20:5,heads=1,kv_heads=1,dim=8,order=linear";
  EXPECT_THAT(refusal_with(dense, "page_table", 1, 99),
              HasSubstr("breaks the contract of paged_attention: page table: expected a page"));
  EXPECT_THAT(refusal_with(dense, "lengths", 1, 33), HasSubstr("request 1 has 33 tokens"));
  EXPECT_THAT(refusal_with(dense, "lengths", 0, -1), HasSubstr("request 0 has -1 tokens"));
  EXPECT_THAT(refusal_with(dense, "lengths", 0, 21),
              HasSubstr("k_cache: position 20 of request 0"));
  EXPECT_THAT(refusal_with(dense, "q", 4, -1), HasSubstr("q: token 0 of request 1"));
  EXPECT_EQ(refusal_with(dense, "page_table", 3, 99), "(accepted)");
  EXPECT_THAT(refusal_with("mla_decode/len=9,table=csr", "last_page_len", 0, 65),
              HasSubstr("last_page_len: expected 1 to 64"));
  EXPECT_THAT(refusal_with("sparse_mla_decode/len=9,k=8", "indices", 2, 1 << 20),
              HasSubstr("indices"));
  EXPECT_THAT(refusal_with("topk/len=9,k=8", "lengths", 0, 10),
              HasSubstr("lengths: expected at most 9"));
}

TEST_F(Dump, AMalformedOneNamesTheField) {
  const auto good = engine_dump(Case::parse("paged_attention/len=9"));
  const auto after = [&](auto change) {
    auto file = good;
    change(file);
    return refusal(file);
  };
  EXPECT_THAT(after([](auto& f) { f.metadata.clear(); }), HasSubstr("has no 'operator'"));
  EXPECT_THAT(after([](auto& f) { f.metadata.erase("scale"); }), HasSubstr("has no 'scale'"));
  EXPECT_THAT(after([](auto& f) { f.metadata["windw"] = "3"; }),
              HasSubstr("did you mean 'window'"));
  EXPECT_THAT(after([](auto& f) { f.tensors.erase("v_cache"); }),
              HasSubstr("'v_cache' is missing"));
  EXPECT_THAT(after([](auto& f) { f.tensors["sink"] = f.tensors["q"]; }),
              HasSubstr("unknown input 'sink'"));
  EXPECT_THAT(after([](auto& f) { f.tensors["v_cache"].dtype = KVGATE_F16; }),
              HasSubstr("v_cache: expected bf16 ["));
  EXPECT_THAT(after([](auto& f) { f.tensors["q"].shape = {1, 32, 128}; }),
              HasSubstr("q: expected 4 axes"));
  EXPECT_THAT(after([](auto& f) { f.tensors["q"].shape[2] = 64; }),
              HasSubstr("but its offsets give"));
}

TEST_F(Dump, ATruncatedOrCorruptedOneIsRefused) {
  engine_dump(Case::parse("paged_attention/len=9,heads=1,kv_heads=1,dim=8,page=4")).write(path);
  const auto whole = read_file(path, 1 << 20);
  for (std::size_t size = 0; size < whole.size(); size += 37) {
    write_file(path, whole.substr(0, size));
    EXPECT_THAT(refusal_of([&] { replay_case(path); }), HasSubstr("truncated")) << size;
  }
  int refused = 0;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    auto changed = whole;
    changed[mix(seed) % 520] = "0129,[\"-x"[mix(seed, 1) % 9];
    write_file(path, changed);
    refused += refusal_of([&] { replay_case(path); }) == "(accepted)" ? 0 : 1;
  }
  EXPECT_GT(refused, 150);
}

TEST_F(Dump, ItsIdHoldsOnlyForTheSameContents) {
  export_case(Case::parse("mla_decode/len=9"), path);
  const auto first = replay_case(path);
  EXPECT_THAT(first.id(), HasSubstr("/a%2C%20b%3D%25.safetensors,hash="));
  EXPECT_TRUE(first.op().lay_out(first.with("splits", 3), {}).uses("splits"));
  export_case(Case::parse("mla_decode/len=9,seed=1"), path);
  EXPECT_NE(replay_case(path).id(), first.id());
  EXPECT_THAT(refusal_of([&] { Case::parse(first.id()); }), HasSubstr("have hash="));
}

}  // namespace
}  // namespace kvgate::harness
