#include <algorithm>
#include <cmath>
#include <map>

#include "harness/cli/report.hpp"
#include "harness/cli/step_table.hpp"
#include "harness/core/json.hpp"
#include "harness/runner/bench_run.hpp"

namespace kvgate::harness {
namespace {

constexpr Index max_processes = 64;
// With these, `kvgate compare` finds 5% on one row of the board.
constexpr Index usual_workers = 5;

class Table {
 public:
  Table(const RunTargets& targets, const std::vector<Job>& jobs)
      : compares_(targets.subjects.size() > 1) {
    for (const auto& subject : targets.subjects)
      kernel_width_ = std::max(kernel_width_, subject.label.size());
    for (const auto& job : jobs) name_width_ = std::max(name_width_, job.entry.name.size());
    print_row("row", "kernel", fmt::format(figures, "us", "GB/s", "TFLOP/s", "floor us", "x floor"),
              "x first (95%)", "case");
  }

  void print(const std::vector<Record>& records) {
    const auto& first = records.front();
    for (const auto& record : records) {
      std::string ratio;
      if (&record != &first && record.timing && first.timing) {
        const auto [value, low, high] = time_ratio(*record.timing, *first.timing);
        ratio = fmt::format("{:.3f} ({:.3f}-{:.3f})", value, low, high);
        ratios_[{record.kernel, first.kernel}].push_back(
            {value, record.name.empty() ? record.case_id : record.name});
      }
      print_row(record.name, record.kernel, figures_of(record), ratio,
                &record == &first ? record.case_id : "");
      print_placement(record.facts);
    }
    std::fflush(stdout);
  }

  // A line for each other kernel, over the rows on which both it and the first have a time.
  void print_means() const {
    if (!ratios_.empty()) fmt::print("\n");
    for (const auto& [kernels, rows] : ratios_) {
      double logs = 0;
      for (const auto& row : rows) logs += std::log(row.ratio);
      const auto [lowest, highest] = std::ranges::minmax(rows, {}, &Row::ratio);
      fmt::print(
          "time of {} over {}: geometric mean {:.3f} of {}; lowest {:.3f} ({}), highest "
          "{:.3f} ({})\n",
          printable(kernels.first), printable(kernels.second),
          std::exp(logs / static_cast<double>(rows.size())), counted(std::ssize(rows), "row"),
          lowest.ratio, printable(lowest.name), highest.ratio, printable(highest.name));
    }
  }

 private:
  struct Row {
    double ratio;
    std::string name;
  };

  static constexpr auto figures = "{:>11} {:>7} {:>7} {:>10} {:>7}";

  static std::string figures_of(const Record& record) {
    if (!record.timing) return fmt::format(figures, name_of(record.verdict), "", "", "", "");
    const auto& timing = *record.timing;
    const double us = timing.median_us();
    const auto fixed = [](double value, int digits) {
      return fmt::format("{:.{}f}", value, digits);
    };
    return fmt::format(figures, fixed(us, 2), fixed(timing.bytes / us / 1e3, 1),
                       fixed(timing.flops / us / 1e6, 2), fixed(timing.floor.us(), 2),
                       fixed(us / timing.floor.us(), 3));
  }

  static void print_placement(const Facts& facts) {
    if (!facts.contains("topology")) return;
    const auto devices = std::get<Index>(facts.at("devices"));
    const bool real = std::get<Index>(facts.at("real_gpus")) == devices;
    fmt::print("    summed over {} devices{}", devices,
               real ? "" : " that share hardware: not scaling");
    if (facts.contains("transfer_us")) {
      fmt::print("; transfer {:.1f} us, merge on the host {:.0f} us",
                 std::get<double>(facts.at("transfer_us")),
                 std::get<double>(facts.at("host_merge_us")));
    }
    fmt::print("\n");
  }

  void print_row(const std::string& name, const std::string& kernel, const std::string& numbers,
                 const std::string& ratio, const std::string& id) const {
    fmt::print("{:<{}}  {:<{}} {}  {}{}\n", printable(name), name_width_, printable(kernel),
               kernel_width_, numbers, compares_ ? fmt::format("{:<21}", ratio) : "", id);
  }

  std::map<std::pair<std::string, std::string>, std::vector<Row>> ratios_;  // Other, then first.
  bool compares_;
  std::size_t name_width_ = 3;
  std::size_t kernel_width_ = 6;
};

class BenchCommand : public Invocation {
 public:
  Flags flags() override {
    Flags flags;
    cases_.add_to(flags);
    flags.push_back({"--step", "AXES",
                     "With --model: add up a decode step of these, as in batch=32,len=4096,kv=fp8; "
                     "repeatable",
                     &steps_});
    kernels_.add_to(flags);
    flags.push_back({"--against", "KERNEL", "Time this one too, in turn with the first; repeatable",
                     &kernels_.request.against});
    flags.push_back({"--workers", "N", "Fresh processes for each kernel. Default: 5", &workers_, 1,
                     max_processes});
    flags.push_back(
        {"--samples", "N", "From each worker. Default: 21", &options_.samples, 1, 100000});
    output_.add_to(flags);
    return flags;
  }

  int run() override {
    auto selection = cases_.selection("board", true);
    selection.required = output_.required;
    add_steps(selection);
    kernels_.request.for_timing = true;
    kernels_.request.fill_gaps = !selection.steps.empty();
    RunTargets targets;
    Plan plan;
    start_run("bench", output_, selection, [&] {
      targets = find_targets(kernels_.request);
      plan = plan_timings(targets, selection);
    });
    const Index kernels = std::max<Index>(std::ssize(targets.subjects), 1);
    options_.workers =
        workers_.value_or(std::clamp<Index>(max_processes / kernels, 1, usual_workers));
    if (options_.workers * kernels > max_processes) {
      throw BadInput("{} kernels with {} workers each is more than the limit of {} processes",
                     kernels, options_.workers, max_processes);
    }
    options_.worker = targets.worker;
    options_.max_faults = kernels_.max_faults;
    if (output_.dry_run) return print_jobs(plan);

    auto header = header_of(targets, plan);
    header.command = "bench";
    header.guard = "none";
    header.settings = settings_of(flags());
    Report report(output_, header, plan);
    const auto& jobs = report.remaining();
    fmt::print("timing on {} ({})\n", targets.worker.device.text(),
               std::get<std::string>(targets.device_facts.at("name")));
    Table table(targets, jobs);
    return report.conclude([&] {
      auto readings =
          run_timings(jobs, options_, *targets.probe, [&](const std::vector<Record>& records) {
            report.clear_progress();
            table.print(records);
            for (const auto& record : records) report.add({record});
          });
      report.clear_progress();
      table.print_means();
      const auto steps = time_steps(selection, targets, report.journal());
      print_steps(steps);
      if (!steps.empty()) report.set_steps(dump(as_json(steps)));
      return readings;
    });
  }

 private:
  void add_steps(Selection& selection) const {
    for (const auto& axes : steps_) selection.steps.push_back(parse_step(selection.workload, axes));
    if (!cases_.targets.empty() || selection.workload.kinds.empty()) return;
    if (steps_.empty()) selection.steps = usual_steps(selection.workload);
    if (!steps_.empty()) selection.targets.clear();
  }

  SelectionFlags cases_;
  std::vector<std::string> steps_;
  KernelFlags kernels_;
  OutputFlags output_;
  std::optional<Index> workers_;
  BenchOptions options_;
};

const bool bench_added =
    add_command<BenchCommand>("bench", "How fast is a kernel? The default suite is board");

}  // namespace
}  // namespace kvgate::harness
