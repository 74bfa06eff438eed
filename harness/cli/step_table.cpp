#include "harness/cli/step_table.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "harness/cli/console.hpp"

namespace kvgate::harness {
namespace {

class StepTable {
 public:
  explicit StepTable(const StepTime& time) : whole_us_(time.sum.whole ? time.sum.us : 0) {
    rows_.emplace_back("layers",
                       fmt::format(columns, "us each", "us", "floor us", "x floor", "share"));
    for (const auto& [kind, calls, sum, why_untimed] : time.kinds) {
      const auto count = static_cast<double>(kind->count);
      rows_.emplace_back(
          fmt::format("{} x {}", kind->count > 0 ? std::to_string(kind->count) : "?", kind->name),
          why_untimed.empty() ? figures(sum, sum.whole ? sum.us / count : 0)
                              : untimed(why_untimed));
      for (const auto& [op, id, kernel, once, why] : calls) {
        rows_.emplace_back(
            "    " + op + (once.whole ? " on " + kernel : ""),
            once.whole ? figures({count * once.us, count * once.floor_us}, once.us) : untimed(why));
      }
    }
    rows_.emplace_back(time.sum.whole ? "total" : "total INCOMPLETE", figures(time.sum, 0));
  }

  void print() const {
    std::size_t width = 0;
    for (const auto& row : rows_) width = std::max(width, printable(row.first).size());
    for (const auto& [name, rest] : rows_) {
      fmt::print("  {:<{}}{}\n", printable(name), width,
                 printable(rest.substr(0, rest.find_last_not_of(' ') + 1)));
    }
  }

 private:
  static constexpr auto columns = "{:>11} {:>12} {:>12} {:>7} {:>6}";

  static std::string untimed(const std::string& why) { return "  NOT TIMED: " + why; }

  // A sum that lacks a part is only a lower bound.
  std::string figures(const TimeSum& sum, double each_us) const {
    const auto shown = [&](bool known, double value, int digits) {
      return known ? fmt::format("{}{:.{}f}", sum.whole ? "" : "> ", value, digits) : "";
    };
    const bool timed = sum.us > 0;
    return fmt::format(columns, shown(each_us > 0, each_us, 2), shown(timed, sum.us, 1),
                       shown(timed, sum.floor_us, 1),
                       shown(timed && sum.whole, sum.us / sum.floor_us, 2),
                       whole_us_ > 0 ? fmt::format("{:.0f}%", 100 * sum.us / whole_us_) : "");
  }

  double whole_us_;  // 0 if the step's time is not known.
  std::vector<std::pair<std::string, std::string>> rows_;
};

}  // namespace

void print_steps(const std::vector<StepTime>& times) {
  for (const auto& time : times) {
    fmt::print("\none decode step of {}, on {}\n", printable(time.step->name),
               printable(time.kernels));
    StepTable(time).print();
  }
  if (!times.empty())
    fmt::print(
        "\nA step's total leaves out projections, norms, feed-forward layers and sampling.\n\n");
}

}  // namespace kvgate::harness
