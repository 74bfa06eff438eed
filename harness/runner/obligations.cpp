#include "harness/runner/obligations.hpp"

#include <algorithm>
#include "harness/checks/check.hpp"
#include "harness/launch/kernel.hpp"
#include "harness/runner/plan.hpp"

namespace kvgate::harness {
namespace {

std::string layer_text(const Layer& layer) {
  const Case usual(Operators::find(layer.op));
  std::vector<std::string> axes;
  for (const auto& [axis, value] : layer.axes) {
    if (usual.text(axis) != value) axes.push_back(axis + "=" + value);
  }
  return layer.op + "/" + join(axes, ",");
}

bool is_of(const Layer& layer, const SuiteEntry& entry) {
  return entry.c.op().name() == layer.op && std::ranges::all_of(layer.axes, [&](auto& axis) {
           return entry.c.text(axis.first) == axis.second;
         });
}

bool any_entry(const Selected& selected, const std::string& op,
               const std::function<bool(const SuiteEntry&)>& covers) {
  return std::ranges::any_of(selected.entries, [&](const SuiteEntry& entry) {
    return entry.c.op().name() == op && !entry.checks.empty() && (!covers || covers(entry));
  });
}

}  // namespace

bool Obligations::Obligation::is_about(const std::string& label, const SuiteEntry& entry,
                                       const std::string& name) const {
  return (kernel.empty() || kernel == label) && (op.empty() || op == entry.c.op().name()) &&
         (check.empty() || check == name) && (!covers || covers(entry));
}

void Obligations::add(Obligation obligation) {
  const auto known = std::ranges::find(open_, obligation.what, &Obligation::what);
  if (known == open_.end()) return open_.push_back(std::move(obligation));
  // Each kernel has its own cases of a suite.
  if (!known->covers || !obligation.covers) return;
  known->covers = [a = known->covers, b = obligation.covers](auto& entry) {
    return a(entry) || b(entry);
  };
}

void Obligations::add_named(const RunTargets& targets, const Selection& selection) {
  for (const auto& kernel : targets.subjects) {
    std::vector<std::string> operators(kernel.kernels.size());
    std::ranges::transform(kernel.kernels, operators.begin(), &KernelInfo::op);
    const auto idle =
        fmt::format("no case ran on {}, which implements {}", kernel.label, join(operators, ", "));
    if (kernel.named) add({.what = kernel.label, .kernel = kernel.label, .reason = idle});
    for (const auto& check : selection.checks) {
      add({.what = fmt::format("the {} check{}", check, kernel.named ? " on " + kernel.label : ""),
           .kernel = kernel.named ? kernel.label : "",
           .check = check});
    }
  }
  // A filter is the user's own choice among a model's layers.
  const Workload model = selection.filters.empty() ? selection.workload : Workload();
  for (const auto& kind : model.kinds) {
    add({.what = "the model's layers " + kind.text,
         .covers =
             [layers = kind.layers](auto& entry) {
               return std::ranges::any_of(layers, [&](auto& layer) { return is_of(layer, entry); });
             },
         .reason = kind.why_uncovered});
  }
  for (const auto& kind : selection.targets.empty() ? model.kinds : std::vector<LayerKind>()) {
    if (kind.count > 0) continue;
    add({.what = "the step's total",
         .covers = [](auto&) { return false; },
         .reason = "the config does not say how many layers there are"});
  }
  for (const auto& key : model.unread) {
    add({.what = fmt::format("the model's setting '{}'", key),
         .covers = [](auto&) { return false; },
         .reason = "kvgate does not know what it does to the layers"});
  }
  for (const auto& glob : selection.filters) {
    add({.what = "--filter " + shell_quote(glob),
         .covers = [glob](auto& entry) { return matches_any({glob}, entry); }});
  }
}

void Obligations::add_selected(const KernelUnderTest& kernel, const Selection& selection,
                               const Selected& selected) {
  for (const auto& [target, ids] : selected.ids) {
    add({.what = target,
         .covers = [ids = ids](auto& entry) { return ids.contains(entry.c.id()); }});
  }
  for (const auto& [what, cases] : selected.inapplicable) {
    for (auto& obligation : open_) {
      if (obligation.check == what[0] && obligation.reason.empty()) obligation.reason = what[2];
    }
  }
  if (kernel.against) return;
  for (const auto& info : kernel.kernels) {
    if (!kernel.named || !any_entry(selected, info.op, {})) continue;
    add({.what = fmt::format("{} on {}", kernel.label, info.op),
         .kernel = kernel.label,
         .op = info.op});
  }
  add_layers(kernel, selection, selected);
  if (selected.covers_kernel) add_declared(kernel, selection, selected);
}

void Obligations::add_layers(const KernelUnderTest& kernel, const Selection& selection,
                             const Selected& selected) {
  for (const auto& layer : selection.workload.layers) {
    const auto has_its_shape = [layer](const SuiteEntry& entry) { return is_of(layer, entry); };
    // A filter, or a suite of other operators, is the user's own choice.
    const bool chosen = any_entry(
        selected, layer.op,
        selection.filters.empty() ? std::function<bool(const SuiteEntry&)>() : has_its_shape);
    if (!kernel.implements(layer.op) || !chosen) continue;
    add({.what = fmt::format("the model's layers {}{}", layer_text(layer),
                             kernel.named ? " on " + kernel.label : ""),
         .kernel = kernel.named ? kernel.label : "",
         .op = layer.op,
         .covers = has_its_shape});
  }
}

void Obligations::add_declared(const KernelUnderTest& kernel, const Selection& selection,
                               const Selected& selected) {
  if (!selection.filters.empty()) return;
  for (const auto& info : kernel.kernels) {
    if (!any_entry(selected, info.op, {})) continue;
    const auto what = [&](const std::string& name) {
      return fmt::format("{}, which {} lists for {}", name, kernel.label, info.op);
    };
    for (const auto& feature : Operators::find(info.op).description().features) {
      if (!info.features.contains(feature.name)) continue;
      add({.what = what(feature.name),
           .kernel = kernel.label,
           .op = info.op,
           .covers =
               [name = feature.name](auto& entry) { return features_of(entry.c).contains(name); },
           .reason = "no case that it supports was found"});
    }
    for (const auto& check :
         selection.checks.empty() ? Checks::names() : std::vector<std::string>()) {
      const auto& ability = Checks::find(check).traits().ability;
      if (info.features.contains(ability))
        add({.what = what(ability), .kernel = kernel.label, .op = info.op, .check = check});
    }
  }
}

void Obligations::share_out(const std::vector<Job>& jobs, const Shard& shard) {
  if (shard.count == 1) return;
  std::erase_if(open_, [&](const Obligation& obligation) {
    std::map<Index, Index> cases;
    for (const auto& job : jobs) {
      const auto meets = [&](auto& check) {
        return obligation.is_about(job.subject->label, job.entry, check);
      };
      if (job.declined.empty() && std::ranges::any_of(job.entry.checks, meets))
        ++cases[shard_of(job.entry, shard.count)];
    }
    return !cases.empty() &&
           std::ranges::max_element(cases, {}, &decltype(cases)::value_type::second)->first !=
               shard.index;
  });
}

void Obligations::note(const std::string& label, const SuiteEntry& entry, const std::string& check,
                       const std::string& why_unsupported) {
  if (why_unsupported.empty()) {
    std::erase_if(open_,
                  [&](const Obligation& open) { return open.is_about(label, entry, check); });
    return;
  }
  for (auto& open : open_) {
    // A feature that the kernel does not list tells the least of why it declines.
    const bool settled = open.declined && (!open.reason.starts_with(unlisted_feature) ||
                                           why_unsupported.starts_with(unlisted_feature));
    if (settled || !open.is_about(label, entry, check)) continue;
    open.reason = why_unsupported;
    open.declined = true;
  }
}

void Obligations::note(const std::vector<Record>& records) {
  if (open_.empty() || records.empty()) return;
  const SuiteEntry entry{Case::parse(records.front().case_id), records.front().name};
  for (const auto& record : records) {
    // A failure, or a check that could not run, spoils the verdict by itself.
    note(record.kernel, entry, record.check,
         record.verdict == Verdict::unsupported ? record.reason : "");
  }
}

void Obligations::assume_passes(const std::vector<Job>& jobs) {
  for (const auto& job : jobs) {
    for (const auto& check : job.entry.checks)
      note(job.subject->label, job.entry, check, job.required ? "" : job.declined);
  }
}

std::vector<std::string> Obligations::unmet() const {
  std::vector<std::string> sentences;
  sentences.reserve(open_.size());
  for (const auto& open : open_) {
    sentences.push_back(fmt::format(
        "{}: {}", open.what, open.reason.empty() ? "no kernel got such a case" : open.reason));
  }
  return sentences;
}

}  // namespace kvgate::harness
