// The catalogue of planted faults against the library.
#include <set>

#include "harness/core/json.hpp"
#include "tests/kernels/loaded.hpp"

namespace kvgate::harness {
namespace {

using Words = std::set<std::string>;

Json entries() { return read_json(share_folder() / "faults/catalogue.json").at("faults"); }

TEST(Catalogue, ListsExactlyTheKernelsOfTheLibrary) {
  const Words simple{"none", "table_overread", "dropped_key", "scale_off", "crash", "hang"};
  Words built;
  Words devices;
  for (const auto& info : read_catalogue(library_named("faults"))) {
    const auto device = device_type_name(info.device_type);
    devices.insert(device);
    if (!simple.contains(info.name))
      built.insert("faults:" + info.name + " " + info.op + " " + device);
  }
  Words listed;
  for (const auto& entry : entries()) {
    for (const std::string device : entry.at("devices")) {
      for (const char* key : {"kernel", "twin"}) {
        if (!entry.contains(key) || !devices.contains(device)) continue;
        listed.insert(as_text(entry[key]) + " " + as_text(entry.at("operator")) + " " + device);
      }
    }
  }
  EXPECT_THAT(listed, testing::ContainerEq(built));
}

TEST(Catalogue, GivesEachFaultAnIdOfItsOwnAndEachIncidentATwin) {
  Words ids;
  for (const auto& entry : entries()) {
    const auto id = as_text(entry.at("id"));
    EXPECT_TRUE(ids.insert(id).second) << id;
    EXPECT_EQ(entry.contains("twin"), id.starts_with("I")) << id;
  }
}

// An ordinary test, on which every real bug of the catalogue went unseen.
std::string ordinary_case(const std::string& op, const std::string& id) {
  if (op == "merge_states") return "merge_states/batch=2";
  if (op == "delta_rule_decode") return op + "/batch=2,tokens=2,heads=2,key_heads=1";
  if (op == "ssm_update") return op + "/batch=2,heads=8";
  if (op == "conv_update") return op + "/batch=2,channels=256,dtype=fp16";
  if (op == "token_filter" || op == "rejection_sampling") return op + "/batch=2,vocab=1000";
  if (op == "topk") return "topk/batch=2,len=5000,k=64";
  if (op == "select_pages") return "select_pages/batch=2,len=4096";
  if (op == "kv_append") return "kv_append/batch=2,len=256";
  if (op == "sparse_mla_decode") return "sparse_mla_decode/batch=2,len=256,heads=8,k=128";
  if (op != "paged_mqa_logits") return op + "/batch=2,len=256,heads=16";
  // One token to a page was the default where B36 hid, and B05 needs an idle worker.
  return id == "B36" ? op + "/len=256,page=1" : op + "/batch=132,len=256,heads=2,dim=32";
}

TEST(Catalogue, EveryFaultPassesAnOrdinaryTest) {
  for (const auto& entry : entries()) {
    if (entry.at("devices").front() != "cpu") continue;
    const auto id = ordinary_case(entry.at("operator"), entry.at("id"));
    EXPECT_EQ(Loaded(entry.at("kernel"), id).complaint(), "") << entry.at("id") << " on " << id;
  }
}

}  // namespace
}  // namespace kvgate::harness
