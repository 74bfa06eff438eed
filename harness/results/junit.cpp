#include "harness/results/junit.hpp"

#include <fmt/core.h>

namespace kvgate::harness {
namespace {

// Records come from JSON, so they are UTF-8 already. XML 1.0 cannot hold most control characters.
std::string escaped(std::string_view text) {
  std::string xml;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto c = static_cast<unsigned char>(text[i]);
    const auto rest = text.substr(i);
    if (rest.starts_with("\xef\xbf\xbe") || rest.starts_with("\xef\xbf\xbf")) {
      xml += '?';
      i += 2;
    } else if (std::string_view("&<>\"\t\n\r").find(text[i]) != std::string_view::npos) {
      xml += fmt::format("&#{};", static_cast<int>(c));
    } else {
      xml += c < ' ' ? '?' : text[i];
    }
  }
  return xml;
}

std::string outcome(const Record& record) {
  if (record.verdict == Verdict::pass) return "";
  if (record.verdict == Verdict::fail && record.finding) {
    return fmt::format(R"(<failure type="{}" message="{}">again: {}</failure>)",
                       escaped(record.finding->kind), escaped(record.finding->message),
                       escaped(record.again));
  }
  return fmt::format(R"(<{} message="{}: {}"/>)",
                     record.verdict == Verdict::not_run ? "error" : "skipped",
                     name_of(record.verdict), escaped(record.reason));
}

}  // namespace

void write_junit(const Path& path, const Journal& journal, const Tally& tally, double seconds) {
  const Index failures = tally.count(Verdict::fail);
  const Index errors = tally.count(Verdict::not_run);
  const Index skipped = tally.count(Verdict::unsupported) + tally.count(Verdict::known_failure);
  const auto totals = fmt::format(
      R"(name="kvgate" tests="{}" failures="{}" errors="{}" skipped="{}" time="{:.3f}")",
      tally.count(Verdict::pass) + failures + errors + skipped, failures, errors, skipped, seconds);
  stream_file(path, [&](const Put& put) {
    put("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    put(fmt::format("<testsuites {0}>\n<testsuite {0}>\n", totals));
    journal.for_each([&](const std::vector<Record>& records) {
      for (const auto& record : records) {
        put(fmt::format(R"(<testcase classname="{}.{}.{}" name="{} {}" time="{:.6f}">{}</testcase>)"
                        "\n",
                        escaped(record.kernel), record.device, escaped(record.op()),
                        escaped(record.case_id), escaped(record.check), record.seconds,
                        outcome(record)));
      }
    });
    put("</testsuite>\n</testsuites>\n");
  });
}

}  // namespace kvgate::harness
