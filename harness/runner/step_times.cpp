#include "harness/runner/step_times.hpp"

#include <algorithm>
#include <map>

#include "harness/cases/operator.hpp"
#include "harness/core/json.hpp"

namespace kvgate::harness {
namespace {

using KernelOrder = std::vector<const KernelUnderTest*>;

void add_times(TimeSum& sum, const TimeSum& part, Index count) {
  sum.us += static_cast<double>(count) * part.us;
  sum.floor_us += static_cast<double>(count) * part.floor_us;
  sum.whole = sum.whole && part.whole;
}

class StepAdder {
 public:
  StepAdder(const Selection& selection, const Journal& journal) : selection_(selection) {
    journal.for_each([&](const std::vector<Record>& records) {
      for (const auto& record : records) records_[{record.case_id, record.kernel}] = record;
    });
  }

  StepTime time(const DecodeStep& step, const KernelOrder& kernels) const {
    StepTime time{&step, ""};
    std::vector<std::string> used;
    for (const auto& kind : step.kinds) {
      auto& layers = time.kinds.emplace_back(StepTime::Layers{&kind});
      for (const Case& c : kind.calls) {
        const auto& call = layers.calls.emplace_back(time_call(c, kernels));
        add_times(layers.sum, call.once, kind.count);
        used.push_back(call.kernel);
      }
      layers.why_untimed = kind.calls.empty() ? kind.why_none
                           : kind.count == 0  ? "the config does not say how many there are"
                                              : "";
      layers.sum.whole = layers.sum.whole && layers.why_untimed.empty();
      add_times(time.sum, layers.sum, 1);
    }
    time.kernels = kernels.front()->label;
    for (const auto* kernel : kernels) {
      if (kernel != kernels.front() && std::ranges::count(used, kernel->label) > 0)
        time.kernels += " + " + kernel->label;
    }
    return time;
  }

 private:
  // No other kernel's time stands in for that of one which failed.
  StepTime::Call time_call(const Case& c, const KernelOrder& kernels) const {
    StepTime::Call call{.op = c.op().name(),
                        .case_id = reseeded(c, selection_.seed).id(),
                        .once = {.whole = false},
                        .why_untimed = "no kernel of this run implements it"};
    for (const auto* kernel : kernels) {
      if (!kernel->implements(call.op)) continue;
      const auto found = records_.find({call.case_id, kernel->label});
      if (found == records_.end()) {
        call.why_untimed = "--filter or --shard left it out";
        break;
      }
      const Record& record = found->second;
      if (record.verdict == Verdict::pass && record.timing) {
        return {call.op,
                call.case_id,
                kernel->label,
                {record.timing->median_us(), record.timing->floor.us()}};
      }
      call.why_untimed = fmt::format("{}: {}: {}", kernel->label, name_of(record.verdict),
                                     record.finding ? record.finding->message : record.reason);
      if (record.verdict != Verdict::unsupported) break;
    }
    return call;
  }

  const Selection& selection_;
  std::map<std::pair<std::string, std::string>, Record> records_;  // By case and kernel.
};

// `us` and `floor_us` are null unless they are whole.
Json with_sum(Json json, const TimeSum& sum) {
  json.update({{"us", sum.whole ? Json(sum.us) : Json()},
               {"floor_us", sum.whole ? Json(sum.floor_us) : Json()},
               {"timed_us", sum.us},
               {"timed_floor_us", sum.floor_us}});
  return json;
}

Json call_as_json(const StepTime::Call& call) {
  Json json{{"operator", call.op}, {"case", call.case_id}};
  json.update(
      call.once.whole
          ? Json{{"kernel", call.kernel}, {"us", call.once.us}, {"floor_us", call.once.floor_us}}
          : Json{{"reason", call.why_untimed}});
  return json;
}

}  // namespace

std::vector<StepTime> time_steps(const Selection& selection, const RunTargets& targets,
                                 const Journal& journal) {
  if (selection.steps.empty()) return {};
  std::vector<KernelOrder> orders(1);
  for (const auto& kernel : targets.subjects) {
    if (!kernel.against) orders.front().push_back(&kernel);
  }
  for (const auto& kernel : targets.subjects) {
    if (!kernel.against) continue;
    KernelOrder order = orders.front();
    order.insert(order.begin(), &kernel);
    orders.push_back(order);
  }
  const StepAdder adder(selection, journal);
  std::vector<StepTime> times;
  for (const auto& step : selection.steps) {
    for (const auto& order : orders) times.push_back(adder.time(step, order));
  }
  return times;
}

Json as_json(const std::vector<StepTime>& times) {
  auto list = Json::array();
  for (const auto& time : times) {
    auto axes = Json::object();
    for (const auto& [axis, value] : time.step->axes) axes[axis] = value;
    Json step =
        with_sum({{"name", time.step->name}, {"axes", axes}, {"kernels", time.kernels}}, time.sum);
    for (const auto& [kind, calls, sum, why_untimed] : time.kinds) {
      Json layers = with_sum({{"name", kind->name},
                              {"shape", kind->shape},
                              {"count", kind->count > 0 ? Json(kind->count) : Json()}},
                             sum);
      if (!why_untimed.empty()) layers["reason"] = why_untimed;
      layers["calls"] = Json::array();
      for (const auto& call : calls) layers["calls"].push_back(call_as_json(call));
      step["layers"].push_back(layers);
    }
    list.push_back(step);
  }
  return list;
}

}  // namespace kvgate::harness
