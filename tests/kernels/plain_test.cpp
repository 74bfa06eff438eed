// The plain kernels against the references, and what they refuse.
#include "harness/core/error.hpp"
#include "tests/kernels/loaded.hpp"

namespace kvgate::harness {
namespace {

using testing::HasSubstr;

const std::vector<std::string> crossed_features{
    "paged_attention/batch=3,len=0:17:300,tokens=3,heads=12,kv_heads=2,splits=3,window=40,sinks=on",
    "paged_attention/batch=2,len=70,tokens=1:5,dim=80,page=5,kv=e5m2,softcap=3,alibi=on,table=csr",
    "paged_attention/len=600,tokens=4,heads=4,kv_heads=2,kv=fnuz,q=fp8,mask=tree,scales=head",
    "paged_attention/batch=2,len=33,dim=512,kv=fp16,splits=70,cache=hnd,views=fused",
    "mla_decode/batch=2,len=65:2,tokens=3,heads=33,kv=656,table=interleaved,data=needles",
    "mla_decode/len=3000,heads=2,kv=584,data=census",
    "mla_decode/len=200,order=huge,data=extreme,splits=2",
    "paged_mqa_logits/batch=3,len=0:257:2100,tokens=2,heads=8,data=exact",
    "paged_mqa_logits/batch=140,len=9,heads=8,kv=fnuz,cache=preshuffled,views=gapped,out=bf16",
    "topk/batch=3,len=5:64:9000,tokens=2,k=64,lookup=on",
    "sparse_mla_decode/batch=2,len=300,tokens=2,heads=8,k=100,kv=656,sinks=on,holes=on,splits=3",
    "delta_rule_decode/batch=6,tokens=3:2:3:0,heads=4,key_heads=2,key_dim=72,drafts=on,holes=zero",
    "delta_rule_decode/tokens=9,heads=2,key_heads=2,decay=channel,lower_bound=-5,pool=transposed",
    "ssm_update/batch=3,tokens=2,heads=6,groups=2,dim=40,z=on,state=fp16,views=fused,data=extreme",
    "conv_update/batch=4,tokens=4:1,channels=77,width=7,spare=1,bias=on,drafts=on,views=gapped",
    "token_filter/batch=9,vocab=777,filter=all,scores=probs,views=gapped,data=ties",
    "rejection_sampling/batch=9,vocab=777,proposal=one_hot,data=masked,uniforms=edges",
    "merge_states/batch=9,parts=3,empty=unwritten,out=fp16",
    "merge_states/batch=2,parts=256,partials=fp32",
    "kv_append/batch=3,len=40,tokens=3,dim=46,holes=on,views=fused",
    "kv_append/batch=2,len=40,tokens=2,kv=e5m2,scales=head,cache=hnd",
    "kv_append/batch=2,len=40,target=latent,kv=656",
    "kv_append/batch=2,len=40,target=latent,kv=584",
    "kv_append/batch=2,len=40,tokens=2,target=indexer,kv=fnuz,pow2=on,cache=preshuffled",
    ("paged_attention/"
     "batch=2,len=100,tokens=3,dim=192,v_dim=128,kv=int8_token,cache=packed,chunk=33"),
    "paged_attention/batch=2,len=300,tokens=2:1,kv=q4_0,cache=packed_outer,selected=3,splits=2",
    "mla_decode/len=70,heads=4,latent=256,rope=32,kv=fp8",
    ("sparse_mla_decode/"
     "batch=2,len=300,heads=4,k=40,kv=528,extra_k=50,extra_kv=288,extra_page=2,counts=on"),
    "select_pages/batch=3,len=0:17:700,tokens=2,page=16,first=2,data=exact",
    ("norm_rope_append/"
     "batch=3,len=40,tokens=2,rotary=32,pairs=neighbours,norm=gemma,kv=fp8,holes=on"),
    "kv_append/batch=2,len=40,kv=q4_0,cache=packed,data=extreme",
    "kv_append/batch=2,len=40,target=indexer,kv=mxfp4,data=extreme",
    "block_sparse_attention/batch=2,len=100,tokens=20,heads=4,kv_heads=2,q_block=8,kv_block=16",
    "block_sparse_attention/batch=2,len=700,tokens=3,kv_block=48,bundle=ordered,broadcast=both",
};

TEST(PlainKernels, AgreeWithTheReferencesOnCrossedFeatures) {
  for (const char* spec : {"cpu", "faults:none"}) {
    for (const auto& id : crossed_features) {
      EXPECT_EQ(Loaded(spec, id).complaint(), "") << spec << " on " << id;
    }
  }
}

TEST(PlainKernels, RunOnADeviceThatIsNotCurrent) {
  EXPECT_EQ(Loaded("cpu", "mla_decode/len=70").complaint({.device = 1, .current = 0}), "");
}

// The argument that a launch is refused for.
std::string refused(Loaded& loaded, const Prepared& prepared, const LaunchOptions& options = {}) {
  try {
    Launch(loaded.kernel(), prepared, options).execute();
  } catch (const Failure& failure) {
    return failure.finding.kind == "refused" ? failure.finding.cause : failure.what();
  }
  return "(accepted)";
}

const std::vector<std::string> every_tensor{
    "paged_attention/batch=2,len=20,tokens=2,kv=fp8,q=fp8,sinks=on,alibi=on,mask=tree",
    "paged_attention/batch=2,len=20,tokens=1:2,table=csr",
    "mla_decode/len=20,kv=fp8",
    "paged_mqa_logits/len=20",
    "topk/len=20,k=4,lookup=on",
    "sparse_mla_decode/len=20,k=8",
    "delta_rule_decode/batch=2,tokens=2:1,heads=2,key_heads=1,key_dim=8,value_dim=8,drafts=on",
    "ssm_update/heads=2,groups=1,dim=8,state_size=8,z=on",
    "conv_update/channels=8,bias=on",
    "token_filter/vocab=8,filter=all",
    "rejection_sampling/vocab=8",
    "merge_states/batch=2",
    "kv_append/len=20,kv=fp8",
    "block_sparse_attention/len=20,bundle=ordered",
    "paged_attention/len=20,kv=q8_0,selected=2",
    "sparse_mla_decode/len=20,k=8,kv=584,extra_k=8,counts=on",
    "paged_mqa_logits/len=20,tokens=1:2,kv=mxfp4",
    "select_pages/len=20",
    "norm_rope_append/len=20,kv=fp8",
};

TEST(PlainKernels, NameAnyTensorOfTheWrongDeviceDtypeOrRank) {
  const std::vector<void (*)(kvgate_tensor&)> mistakes{
      [](kvgate_tensor& tensor) { tensor.device = KVGATE_HOST_MEMORY; },
      [](kvgate_tensor& tensor) { tensor.device = 1; },
      [](kvgate_tensor& tensor) { tensor.dtype = KVGATE_E5M2; },
      [](kvgate_tensor& tensor) { ++tensor.rank; }};
  for (const auto& id : every_tensor) {
    Loaded loaded("cpu", id);
    const auto prepared = loaded.prepare();
    for (const auto& wrong : prepared.problem.tensors) {
      for (const auto mistake : mistakes) {
        const auto describe = [&](kvgate_tensor& tensor) {
          if (tensor.name == wrong.name) mistake(tensor);
        };
        EXPECT_EQ(refused(loaded, prepared, {.describe = describe}), wrong.name) << id;
      }
    }
  }
}

TEST(PlainKernels, RefuseAnIndexThatLeadsOutOfItsTensor) {
  struct Example {
    const char* id;
    const char* changed;
    const char* blamed;
  };
  for (const auto& [id, changed, blamed] :
       {Example{"paged_attention/len=20", "page_table", "page_table"},
        {"paged_attention/len=20", "lengths", "page_table"},
        {"mla_decode/len=20,table=csr", "page_indices", "page_indices"},
        {"paged_mqa_logits/len=20", "page_table", "page_table"},
        {"conv_update/channels=8", "slots", "slots"},
        {"conv_update/channels=8,drafts=on", "accepted", "accepted"},
        {"conv_update/tokens=2:1,channels=8", "q_indptr", "q_indptr"},
        {"topk/len=20,k=4", "lengths", "logits"},
        {"kv_append/len=20", "slots", "slots"},
        {"norm_rope_append/len=20", "positions", "positions"},
        {"select_pages/len=20", "page_table", "page_table"},
        {"block_sparse_attention/len=20,density=100", "mask_block_idx", "mask_block_idx"},
        {"block_sparse_attention/len=20", "mask_block_cnt", "mask_block_idx"}}) {
    Loaded loaded("cpu", id);
    const auto prepared = loaded.prepare();
    *prepared.problem.data<std::int32_t>(prepared.problem.tensor(changed)) = 1 << 20;
    EXPECT_EQ(refused(loaded, prepared), blamed) << id;
  }
}

TEST(PlantedFaults, RefuseAPatienceThatIsNoNumberOfSeconds) {
  for (const char* options : {"patience=soon", "patience=0", "patience=61", "patience=nan"}) {
    EXPECT_THAT([&] { Loaded("faults:hang", "mla_decode/len=1", options); },
                testing::ThrowsMessage<BadInput>(HasSubstr("patience")));
  }
}

}  // namespace
}  // namespace kvgate::harness
