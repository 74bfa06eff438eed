#include "harness/results/junit.hpp"

#include <fmt/core.h>
#include <algorithm>
#include <pugixml.hpp>
#include <sstream>
#include "harness/core/json.hpp"

namespace kvgate::harness {
namespace {

// It gives UTF-8, without the characters that XML 1.0 cannot hold.
std::string writable(const std::string& given) {
  auto text = Json::parse(dump(given)).get<std::string>();
  for (const std::string_view noncharacter : {"\xef\xbf\xbe", "\xef\xbf\xbf"}) {
    for (auto at = text.find(noncharacter); at != std::string::npos;
         at = text.find(noncharacter, at)) {
      text.replace(at, noncharacter.size(), "?");
    }
  }
  std::ranges::replace_if(
      text, [](unsigned char c) { return c < ' ' && c != '\n' && c != '\t' && c != '\r'; }, '?');
  return text;
}

struct TestCase {
  std::string group;
  std::string name;
  double seconds = 0;
  std::string outcome = {};  // "failure", "error" or "skipped"; empty for a pass.
  Pairs attributes = {};
  std::string text = {};
};

TestCase test_of(const Record& record) {
  TestCase test{join({record.kernel, record.device, record.op()}, "."),
                record.case_id + " " + record.check, record.seconds};
  if (record.verdict == Verdict::fail && record.finding) {
    test.outcome = "failure";
    test.attributes = {{"type", record.finding->kind}, {"message", record.finding->message}};
    test.text = "again: " + record.again;
  } else if (record.verdict != Verdict::pass) {
    test.outcome = record.verdict == Verdict::not_run ? "error" : "skipped";
    test.attributes = {{"message", fmt::format("{}: {}", name_of(record.verdict), record.reason)}};
  }
  return test;
}

std::string xml_of(const TestCase& test) {
  const auto describe = [](pugi::xml_node node, const Pairs& attributes) {
    for (const auto& [name, value] : attributes)
      node.append_attribute(name.c_str()) = writable(value).c_str();
    return node;
  };
  pugi::xml_document document;
  auto node =
      describe(document.append_child("testcase"), {{"classname", test.group},
                                                   {"name", test.name},
                                                   {"time", fmt::format("{:.6f}", test.seconds)}});
  if (!test.outcome.empty()) {
    describe(node.append_child(test.outcome.c_str()), test.attributes).text() =
        writable(test.text).c_str();
  }
  std::ostringstream xml;
  node.print(xml, "", pugi::format_raw);
  return xml.str() + '\n';
}

// The tests go straight from the journal, if there is one. Each error is a test of the whole run.
void write_tests(const Path& path, const Journal* journal, const Tally& tally, double seconds,
                 const std::string& error) {
  // They would only distract from a failure.
  auto run_errors = tally.count(Verdict::fail) > 0 ? std::vector<std::string>() : tally.unchecked();
  if (!error.empty()) run_errors.push_back(error);
  const Index failures = tally.count(Verdict::fail);
  const Index errors = tally.count(Verdict::not_run) + std::ssize(run_errors);
  const Index skipped = tally.count(Verdict::unsupported) + tally.count(Verdict::known_failure);
  const auto totals = fmt::format(
      R"(name="kvgate" tests="{}" failures="{}" errors="{}" skipped="{}" time="{:.3f}")",
      tally.count(Verdict::pass) + failures + errors + skipped, failures, errors, skipped, seconds);
  stream_file(path, [&](const Put& put) {
    put("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    put(fmt::format("<testsuites {0}>\n<testsuite {0}>\n", totals));
    if (journal != nullptr) {
      journal->for_each([&](const std::vector<Record>& records) {
        for (const auto& record : records) put(xml_of(test_of(record)));
      });
    }
    for (const auto& text : run_errors)
      put(xml_of({"kvgate", text, 0, "error", {{"message", text}}}));
    put("</testsuite>\n</testsuites>\n");
  });
}

}  // namespace

void write_junit(const Path& path, const Journal& journal, const Tally& tally, double seconds,
                 const std::string& error) {
  write_tests(path, &journal, tally, seconds, error);
}

void write_junit_error(const Path& path, const std::string& error) {
  write_tests(path, nullptr, {}, 0, error);
}

}  // namespace kvgate::harness
