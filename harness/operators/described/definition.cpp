#include "harness/operators/described/definition.hpp"

#include <algorithm>
#include <set>
#include "harness/cases/lengths.hpp"
#include "harness/core/field.hpp"
#include "harness/core/hash.hpp"
#include "harness/operators/common/paging.hpp"

namespace kvgate::harness {
namespace {

template <class Role, std::size_t count>
Role read_role(const Field& field, const std::array<std::string_view, count>& names,
               std::size_t allowed = count) {
  const auto last = names.begin() + allowed;
  const auto found = std::find(names.begin(), last, field.text());
  if (found == last) field.fail(unknown("role", field.text(), {names.begin(), last}));
  return static_cast<Role>(found - names.begin());
}

// Names and values go into case ids, globs and shell commands.
std::string plain(std::string word, const Field& place, std::string_view also = "") {
  const auto is_plain = [&](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' ||
           also.find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (word.empty() || !std::ranges::all_of(word, is_plain)) {
    place.fail(fmt::format("expected letters, digits and _, got '{}'", word));
  }
  return word;
}

std::vector<std::string> plain_words(const std::optional<Field>& list, std::string_view also = "") {
  std::vector<std::string> words;
  for (const auto& item : list ? list->one_or_more() : std::vector<Field>())
    words.push_back(plain(item.word(), item, also));
  return words;
}

std::vector<std::pair<std::string, Field>> items_of(const Field& document, const char* key) {
  std::vector<std::pair<std::string, Field>> items;
  const auto all = document.find(key);
  for (const auto& name : all ? all->keys() : std::vector<std::string>()) {
    items.emplace_back(plain(name, *all), all->at(name));
  }
  if (items.size() > Definition::max_items)
    all->fail(fmt::format("the limit is {}", Definition::max_items));
  return items;
}

Axis read_axis(const std::string& name, const Field& field) {
  field.allow_only({"role", "default", "values", "least", "most", "multiple", "real", "help"});
  const auto role =
      read_role<AxisRole>(field.at("role"), axis_role_names, axis_role_names.size() - 1);
  const auto help = field.find("help") ? field.at("help").text() : "";
  const bool counts = role <= AxisRole::capacity;
  if (const auto values = field.find("values")) {
    if (role <= AxisRole::length) values->fail("requests and lengths take any number");
    return choice_axis(role, name, plain_words(values, ".-"), help);
  }
  const auto number = [&](const char* key, Index fallback, Index least) {
    return field.find(key) ? field.at(key).integer(least, Index{1} << 30) : fallback;
  };
  const Index multiple = number("multiple", 1, 1);
  const auto fallback = field.at("default");
  Axis axis = len_axis();
  if (field.find("real") && field.at("real").boolean()) {
    if (counts) field.fail("an axis of this role takes whole numbers");
    axis = real_axis(role, name, "", -1e30, 1e30, help);
  } else if (role != AxisRole::length) {
    axis = integer_axis(role, name, "",
                        {number("least", multiple, 0), number("most", 1 << 20, 1), multiple}, help);
  }
  axis.name = name;
  axis.fallback = fallback.blame([&] { return axis.canonical(fallback.word()); });
  return axis;
}

class DefinitionReader {
 public:
  explicit DefinitionReader(const Field& document) : document_(document) {}

  Definition read() {
    document_.allow_only({"name", "version", "axes", "tensors", "features", "bound", "flops",
                          "wraps", "before", "after"});
    description().name = plain(document_.at("name").text(), document_.at("name"), ".");
    if (description().name.find('.') == std::string::npos) {
      document_.at("name").fail(
          "it needs a dot, as in acme.rms_norm, so that no later operator of kvgate takes it");
    }
    if (const auto wraps = document_.find("wraps")) read_wrapped(*wraps);
    for (const auto& [name, field] : items_of(document_, "axes"))
      add_own_axis(read_axis(name, field), field);
    for (const auto& [name, field] : items_of(document_, "tensors")) add_tensor(name, field);
    for (const auto& [name, field] : items_of(document_, "features")) add_feature(name, field);
    if (const auto flops = document_.find("flops")) result_.flops = read_dim(flops->word(), *flops);
    read_bound();
    if (result_.wrapped == nullptr) complete();
    return result_;
  }

 private:
  Description& description() { return result_.description; }

  const Axis* find_axis(const std::string& name) {
    const auto found = std::ranges::find(description().axes, name, &Axis::name);
    return found == description().axes.end() ? nullptr : &*found;
  }

  const Axis& axis_named(const std::string& name, const Field& place) {
    if (const Axis* axis = find_axis(name)) return *axis;
    std::vector<std::string> names(description().axes.size());
    std::ranges::transform(description().axes, names.begin(), &Axis::name);
    place.fail(unknown("axis", name, names));
  }

  void require_free(const std::string& name, const Field& place) {
    const std::set<std::string> reserved{"placement", "gpus", "unused", "seed",
                                         "dump",      "hash", "call",   "workspace"};
    if (reserved.contains(name))
      place.fail(fmt::format("kvgate needs the name '{}' for itself", name));
    if (find_axis(name) != nullptr || description().tensor(name) != nullptr) {
      place.fail(fmt::format("'{}' is already the name of an axis or a tensor", name));
    }
  }

  void read_wrapped(const Field& wraps) {
    const auto name = description().name;
    result_.wrapped = wraps.blame([&] { return &Operators::find(wraps.text()); });
    description() = result_.wrapped->description();
    if (std::ranges::count(description().keys, "q_scaling") == 0) {
      wraps.fail("only the attention operators can be wrapped");
    }
    description().name = name;
    description().wraps = result_.wrapped->name();
    std::erase_if(description().axes,
                  [](const Axis& axis) { return axis.role == AxisRole::harness; });
    result_.before = plain_words(document_.find("before"));
    result_.after = plain_words(document_.find("after"));
    for (const auto& [step, changed, only] :
         {std::tuple{"before", result_.before, "q"}, {"after", result_.after, "out"}}) {
      if (changed.empty() || changed == std::vector<std::string>{only}) continue;
      document_.at(step).fail(
          fmt::format("this step may change only {}, not {}", only, join(changed, ", ")));
    }
    if (result_.before.empty() && result_.after.empty())
      wraps.fail("give a step before or after it");
  }

  void add_own_axis(const Axis& axis, const Field& place) {
    require_free(axis.name, place);
    if (axis.role <= AxisRole::length && description().axis(axis.role) != nullptr) {
      place.fail("there is already an axis of this role");
    }
    description().axes.push_back(axis);
    // The shapes give these, and a placement may change them.
    const bool in_shapes = axis.role <= AxisRole::length || axis.role == AxisRole::heads ||
                           axis.role == AxisRole::capacity;
    if (!in_shapes) result_.scalars.push_back(axis);
  }

  Dim read_dim(const std::string& text, const Field& place) {
    Dim dim = place.blame([&] { return Dim(text); });
    for (const auto& name : dim.axes()) {
      const Axis& axis = axis_named(name, place);
      const bool listed =
          !axis.integers && !axis.words.empty() && std::ranges::all_of(axis.words, [](auto& word) {
            return parse_integer(word).has_value();
          });
      const bool whole =
          axis.integers || listed || axis.role == AxisRole::length || axis.role == AxisRole::tokens;
      if (!whole || axis.role > AxisRole::option) {
        place.fail(fmt::format("the axis '{}' is no size, so a shape cannot depend on it", name));
      }
      const bool per_request =
          dim.uses(result_.axis(AxisRole::length)) && result_.wrapped == nullptr;
      if (per_request && axis.role != AxisRole::length &&
          std::ranges::count(result_.scalars, name, &Axis::name) == 0) {
        place.fail(fmt::format("a dim cannot have both the length and '{}'", name));
      }
    }
    return dim;
  }

  std::vector<kvgate_dtype> dtypes_of(const Field& field) {
    const Axis* axis = find_axis(field.text());
    std::vector<kvgate_dtype> dtypes;
    for (const auto& name : axis != nullptr ? axis->words : std::vector{field.text()}) {
      const auto dtype = find_dtype(name);
      if (!dtype) {
        field.fail(unknown(
            "type", name,
            {"fp32", "fp16", "bf16", "e4m3", "e5m2", "e4m3_fnuz", "int32", "int64", "uint8"}));
      }
      dtypes.push_back(*dtype);
    }
    if (dtypes.empty()) field.fail("expected a type, or an axis whose values are types");
    return dtypes;
  }

  void add_tensor(const std::string& name, const Field& field) {
    field.allow_only({"role", "dtype", "dims", "normal", "uniform", "into", "distinct", "padding"});
    require_free(name, field);
    TensorDefinition tensor{read_role<TensorRole>(field.at("role"), tensor_role_names), name,
                            field.at("dtype").text()};
    if (result_.wrapped != nullptr && tensor.role > TensorRole::parameter) {
      field.fail("an operator that wraps another may add only inputs and parameters");
    }
    auto words = split(field.at("dims").text(), ' ');
    std::erase(words, "");
    if (words.empty() || words.size() >= KVGATE_MAX_RANK) {
      field.at("dims").fail(fmt::format("expected 1 to {} dims", KVGATE_MAX_RANK - 1));
    }
    for (const auto& word : words) tensor.dims.push_back(read_dim(word, field.at("dims")));
    const auto dtypes = dtypes_of(field.at("dtype"));
    read_values(field, tensor, is_integer(dtypes.front()));
    const bool counts = std::ranges::all_of(
        dtypes, [](auto dtype) { return dtype == KVGATE_I32 || dtype == KVGATE_I64; });
    if ((tensor.role == TensorRole::index || tensor.role == TensorRole::metadata) && !counts) {
      field.at("dtype").fail("expected int32 or int64");
    }
    if (tensor.role == TensorRole::metadata &&
        (words.size() > 1 || !result_.is_per_request(tensor) ||
         result_.axis(AxisRole::length).empty())) {
      field.fail(
          "metadata holds the lengths, so it needs a length axis, and the requests as its one dim");
    }
    if (tensor.role == TensorRole::index) read_index(field, tensor);
    description().tensors.push_back(
        {tensor.role, name, join(words, " "), "", join(tensor.into, " ")});
    result_.tensors.push_back(std::move(tensor));
  }

  static void read_values(const Field& field, TensorDefinition& tensor, bool integers) {
    tensor.uniform = field.find("uniform") || (integers && !field.find("normal"));
    if (integers) tensor.spread = {0, 100};
    const auto given = field.find(tensor.uniform ? "uniform" : "normal");
    if (!given) return;
    const auto ends = given->list();
    if (ends.size() != 2) given->fail("expected two numbers");
    tensor.spread = {ends[0].real(-1e30), ends[1].real(tensor.uniform ? ends[0].real(-1e30) : 0)};
  }

  static void read_index(const Field& field, TensorDefinition& tensor) {
    tensor.into = plain_words(field.at("into"));
    if (const auto distinct = field.find("distinct")) tensor.distinct = distinct->boolean();
    if (const auto padding = field.find("padding"))
      tensor.padding = padding->integer(-(Index{1} << 31), 0);
  }

  void add_feature(const std::string& name, const Field& field) {
    field.allow_only({"axis", "is", "above"});
    const Axis& axis = axis_named(field.at("axis").text(), field.at("axis"));
    const auto above = field.find("above");
    const Field value = above ? *above : field.at("is");
    if (above && !axis.integers) above->fail("the axis does not take whole numbers");
    const auto example =
        above ? std::to_string(round_up(above->integer(0) + 1, axis.integers->multiple))
              : value.word();
    const auto canonical = value.blame([&] { return axis.canonical(example); });
    description().features.push_back({name, {{axis.name, canonical}}});
    result_.features.push_back({name, axis.name,
                                above ? std::to_string(above->integer(0)) : canonical,
                                above.has_value()});
  }

  void read_bound() {
    description().bound = Bound::estimated;
    const auto bound = document_.find("bound");
    if (!bound) return;
    if (result_.wrapped != nullptr)
      bound->fail("the bound follows from that of the operator that it wraps");
    description().bound = Bound::stated;
    if (bound->is_object()) {
      bound->allow_only({"rtol", "atol"});
      result_.tolerance = {bound->at("rtol").real(0), bound->at("atol").real(0)};
    } else if (bound->text() == "exact") {
      description().bound = Bound::exact;
    } else if (bound->text() != "stated") {
      bound->fail(unknown("bound", bound->text(), {"exact", "stated"}));
    }
  }

  void validate_pools(const TensorDefinition& index) {
    const Field place = document_.at("tensors").at(index.name);
    for (const auto& name : index.into) {
      const auto pool = std::ranges::find(result_.tensors, name, &TensorDefinition::name);
      if (pool == result_.tensors.end() ||
          (pool->role != TensorRole::input && pool->role != TensorRole::state)) {
        place.fail(fmt::format("it points into '{}', which is no input or state", name));
      }
      if (pool->role == TensorRole::state && !index.distinct) {
        place.fail(fmt::format("its entries must be distinct, since '{}' is a state", name));
      }
      if (result_.is_per_request(*pool)) {
        place.fail(
            fmt::format("the first dim of '{}' must be its rows, and not the requests", name));
      }
      const TensorDefinition& first = *result_.index_into(name);
      if (first.into != index.into || first.padding != index.padding ||
          first.distinct != index.distinct) {
        place.fail(fmt::format(
            "'{}' also points into '{}', so both need the same into, padding and distinct",
            first.name, name));
      }
    }
  }

  void add_automatic(const Axis& axis) {
    if (find_axis(axis.name) != nullptr || description().tensor(axis.name) != nullptr) {
      document_.fail(fmt::format("kvgate needs the name '{}' for an axis of its own", axis.name));
    }
    description().axes.push_back(axis);
  }

  // Adds the axes by which the checks vary any operator's layout.
  void complete() {
    const auto& tensors = result_.tensors;
    if (document_.find("before") || document_.find("after"))
      document_.fail("`before` and `after` need `wraps`");
    if (std::ranges::none_of(tensors, &TensorDefinition::is_written))
      document_.fail("it has no output and no state");
    for (const auto& tensor : tensors) validate_pools(tensor);
    if (!result_.axis(AxisRole::length).empty()) {
      if (description().tensor(TensorRole::metadata) == nullptr) {
        document_.fail("a length axis needs a metadata tensor to hold the lengths");
      }
      add_automatic(capacity_axis());
      // Of the axes of that role, the checks vary the first.
      std::ranges::stable_partition(description().axes, [](const Axis& axis) {
        return axis.role != AxisRole::capacity || axis.fallback == "exact";
      });
    }
    add_automatic(
        choice_axis(AxisRole::layout, "views", {"contiguous", "gapped"}, "whether rows have gaps")
            .spread_by("gapped"));
    description().features.push_back({"strided", {{"views", "gapped"}}});
    if (description().tensor(TensorRole::index) != nullptr) add_automatic(order_axis());
    if (std::ranges::any_of(tensors, [](auto& tensor) { return tensor.padding.has_value(); })) {
      add_automatic(choice_axis(AxisRole::data, "holes", {"off", "on"},
                                "a third of an index's entries are padding"));
    }
  }

  const Field& document_;
  Definition result_;
};

}  // namespace

Definition Definition::parse(const std::string& json) {
  if (json.size() > max_bytes)
    throw BadInput("an operator's description is over the limit of 1 MiB");
  const auto name = Field::parse(json, "an operator's description").at("name").text();
  const auto document = Field::parse(json, "the operator " + name);
  Definition definition = DefinitionReader(document).read();
  definition.description.source = document.json();
  definition.description.hash = fmt::format("{:016x}", hash_text(document.json()));
  return definition;
}

const TensorDefinition* Definition::index_into(const std::string& tensor) const {
  const auto found = std::ranges::find_if(
      tensors, [&](auto& index) { return std::ranges::count(index.into, tensor) > 0; });
  return found == tensors.end() ? nullptr : &*found;
}

bool Definition::is_per_request(const TensorDefinition& tensor) const {
  return tensor.dims.front().text() == axis(AxisRole::requests);
}

std::string Definition::axis(AxisRole role) const {
  const Axis* found = description.axis(role);
  return found != nullptr ? found->name : "";
}

std::optional<kvgate_dtype> find_dtype(const std::string& name) {
  for (int dtype = KVGATE_F32; dtype <= KVGATE_U8; ++dtype) {
    if (dtype_name(static_cast<kvgate_dtype>(dtype)) == name)
      return static_cast<kvgate_dtype>(dtype);
  }
  return std::nullopt;
}

}  // namespace kvgate::harness
