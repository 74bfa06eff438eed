// A suite's cases as GoogleTest tests. Link kvgate::gtest_main, or kvgate::gtest and write main:
//
//   kvgate::serve_if_worker();
//   testing::InitGoogleTest(&argc, argv);
//   kvgate::register_tests({"gate"});
//   return RUN_ALL_TESTS();
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>
#include <utility>

#include "kvgate/client.hpp"

namespace kvgate {
namespace client {

// The first test to run has all the selected ones checked by one command.
class TestBatch {
 public:
  explicit TestBatch(Request request) : request_(std::move(request)) {}

  void add(const std::string& id, const testing::TestInfo* test) { tests_[id] = test; }

  // Each repeat of a test checks its case anew.
  std::vector<Record> take(const std::string& id) {
    if (records_.count(id) == 0) run();
    return std::move(records_.extract(id).mapped());
  }

 private:
  void run() {
    std::vector<std::string> ids;
    records_.clear();
    for (const auto& [id, test] : tests_) {
      if (!test->should_run()) continue;
      ids.push_back(id);
      records_[id] = {};
    }
    if (ids.size() == tests_.size()) ids.clear();
    for (auto& record : run_cases(Command::check, request_, ids)) {
      records_[record.case_id].push_back(std::move(record));
    }
  }

  Request request_;
  std::map<std::string, const testing::TestInfo*> tests_;
  std::map<std::string, std::vector<Record>> records_;
};

class CaseTest : public testing::Test {
 public:
  CaseTest(std::shared_ptr<TestBatch> batch, std::string id)
      : batch_(std::move(batch)), id_(std::move(id)) {}

  void TestBody() override {
    RecordProperty("case", id_);
    const auto records = batch_->take(id_);
    ASSERT_FALSE(records.empty()) << "kvgate did not run " << id_;
    bool passed = false;
    for (const auto& record : records) {
      if (record.verdict == "fail" || record.verdict == "not_run") ADD_FAILURE() << record.message;
      passed = passed || record.verdict == "pass";
    }
    if (!passed && !HasFailure()) GTEST_SKIP() << records.front().message;
  }

 private:
  std::shared_ptr<TestBatch> batch_;
  std::string id_;
};

// --gtest_filter gives a meaning to ":", "-" and ".", which case ids hold.
inline std::string test_name(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](char c) { return c == ':' || c == '-' || c == '.'; }, '_');
  return text;
}

}  // namespace client

// Tests are named SUITE/OPERATOR.AXES. Throws std::runtime_error if there are none.
inline void register_tests(const client::Request& given) {
  const auto request = client::with_own_kernels(given);
  const auto batch = std::make_shared<client::TestBatch>(request);
  const auto suite = client::test_name(std::filesystem::path(request.suite).stem().string());
  for (const auto& c : client::list_cases(client::Command::check, request)) {
    const auto axes = c.id == c.op ? "defaults" : client::test_name(c.id.substr(c.op.size() + 1));
    const auto make = [batch, id = c.id] { return new client::CaseTest(batch, id); };
    batch->add(c.id, testing::RegisterTest((suite + "/" + c.op).c_str(), axes.c_str(), nullptr,
                                           nullptr, __FILE__, __LINE__, make));
  }
}

}  // namespace kvgate
