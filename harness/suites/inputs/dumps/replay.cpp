#include "harness/suites/inputs/dumps/replay.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstring>
#include <mutex>

#include "harness/cases/arithmetic.hpp"
#include "harness/cases/operator.hpp"
#include "harness/core/hash.hpp"
#include "harness/core/machine.hpp"
#include "harness/suites/inputs/dumps/contents.hpp"
#include "harness/suites/inputs/dumps/contract.hpp"
#include "harness/suites/inputs/dumps/shape.hpp"

namespace kvgate::harness {
namespace {

// These change a call but not what its tensors hold, so checks can vary them on a dump.
const std::vector<std::string> free_axes{"splits", "cache", "views", "unused"};

// As in a URL, so that an id stays one word that splits at its commas.
std::string escaped(const std::string& path) {
  std::string text;
  for (const unsigned char c : path) {
    const bool plain = std::isalnum(c) != 0 || std::strchr("/._-+", c) != nullptr;
    text += plain ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02X}", c);
  }
  return text;
}

std::string unescaped(const std::string& text) {
  std::string path;
  for (std::size_t i = 0; i < text.size(); ++i) {
    auto code = static_cast<unsigned char>(text[i]);
    if (code == '%' && i + 2 < text.size()) {
      std::from_chars(&text[i + 1], text.data() + i + 3, code, 16);
      i += 2;
    }
    path += static_cast<char>(code);
  }
  return path;
}

// It does not depend on the order or the spacing of the file's header.
std::string content_hash(const Safetensors& file) {
  std::uint64_t hash = 0;
  for (const auto& [key, value] : file.metadata) hash = mix(hash, hash_text(key + "=" + value));
  for (const auto& [name, tensor] : file.tensors) {
    const auto key = hash = mix(hash, hash_text(name + describe(tensor.dtype, tensor.shape)));
    for (std::size_t at = 0; at < tensor.bytes.size(); at += sizeof hash) {
      std::uint64_t word = 0;
      std::memcpy(&word, &tensor.bytes[at], std::min(sizeof word, tensor.bytes.size() - at));
      hash += mix(mix(key + at) ^ word);
    }
  }
  return fmt::format("{:016x}", hash);
}

template <class Step>
auto within(const std::string& place, Step step) try {
  return step();
} catch (const BadInput& error) {
  throw BadInput("{}: {}", place, error.what());
}

struct Dump {
  explicit Dump(const std::string& path)
      : file(Safetensors::read(path)),
        shape(within(path, [&] { return shape_of(file); })),
        hash(content_hash(file)) {}

  Safetensors file;
  Case shape;
  std::string hash;
};

// A process maps and hashes a file once, unless it is asked for other contents.
std::shared_ptr<const Dump> open_dump(const std::string& path, const std::string& hash) {
  static std::mutex mutex;
  static std::map<std::string, std::shared_ptr<const Dump>> dumps;
  const std::scoped_lock lock(mutex);
  auto& dump = dumps[path];
  if (!dump || dump->hash != hash) dump = std::make_shared<const Dump>(path);
  return dump;
}

std::shared_ptr<const Dump> dump_of(const Case& c) {
  return open_dump(unescaped(c.text("dump")), c.text("hash"));
}

Case with_free_axes(Case to, const Case& from) {
  for (const auto& axis : free_axes) {
    if (to.has(axis)) to = to.with(axis, from.text(axis));
  }
  return to;
}

Description replay_description(const Operator& op) {
  std::vector<Axis> axes{{AxisRole::data, "dump", "", "a safetensors file",
                          [](auto& text) { return escaped(unescaped(text)); }},
                         {AxisRole::data, "hash", "", "of its contents",
                          [](const std::string& text) { return escaped(text); }}};
  for (const auto& axis : op.axes()) {
    if (axis.name != "unused" && std::ranges::count(free_axes, axis.name) > 0) axes.push_back(axis);
  }
  Description description = op.description();
  description.axes = axes;
  description.generated = false;
  return description;
}

// A dump holds partial LSEs in natural units, with -inf for an empty part.
void convert_partial_lse(const Problem& problem) {
  const Tensor* partials = problem.find("partial_lse");
  if (partials == nullptr) return;
  const auto declared = [&](const char* key) {
    return std::get<std::string>(problem.scalars.at(key));
  };
  const double unit = lse_unit(declared("lse_base"));
  const double empty = empty_lse(declared("lse_empty"));
  for (float& lse : std::span(problem.data<float>(*partials), partials->elements())) {
    lse = std::isinf(lse) ? empty : lse / unit;
  }
}

class Replayed final : public Operator {
 public:
  explicit Replayed(const Operator& op) : Operator(replay_description(op)), op_(op) {}

  std::string why_invalid(const Case& c) const override try {
    const auto dump = dump_of(c);
    if (dump->hash != c.text("hash")) {
      return fmt::format(
          "the contents of {} have hash={}, not '{}'; give the file to `kvgate replay`",
          c.text("dump"), dump->hash, c.text("hash"));
    }
    if (&dump->shape.op() != &op_) return "the dump is one of " + dump->shape.op().name();
    if (c.has("cache") && c.text("cache") != dump->shape.text("cache")) {
      const bool sparse = dump->shape.text("order") == "huge";
      if (sparse || c.text("cache") == "preshuffled" ||
          dump->shape.text("cache") == "preshuffled") {
        return "the dump needs cache=" + dump->shape.text("cache");
      }
    }
    auto why = with_free_axes(dump->shape, c).why_invalid();
    if (why.empty()) lay_out(c, {});
    return why;
  } catch (const BadInput& error) {
    return error.what();
  }

  Problem lay_out(const Case& c, const Conventions& conventions) const override {
    const auto dump = dump_of(c);
    Problem problem = op_.lay_out(with_free_axes(dump->shape, c), conventions);
    // The tighter judgements hold only for generated data.
    if (!dump->file.metadata.contains("data")) problem.pattern.clear();
    fit_to_dump(problem, dump->file);
    return problem;
  }

  void fill(const Case& c, const Problem& problem) const override {
    scatter_inputs(dump_of(c)->file, problem, unused_of(c));
    convert_partial_lse(problem);
  }

  std::unique_ptr<Expectation> expect(const Problem& problem, const Declaration& declaration,
                                      double max_flops) const override {
    return op_.expect(problem, declaration, max_flops);
  }

 private:
  const Operator& op_;
};

const Operator& replayed(const Operator& op) {
  static std::mutex mutex;
  static std::map<std::string, Replayed> twins;
  const std::scoped_lock lock(mutex);
  return twins.try_emplace(op.name(), op).first->second;
}

const bool replay_offered = (Case::replayed = replayed) != nullptr;

// `copies` of its tensors are held at once.
void require_memory(const Case& c, Index copies) {
  const Index needed = copies * c.op().lay_out(c, {}).live_bytes();
  if (needed <= available_memory()) return;
  throw BadInput("it needs {} of memory, and {} is free", human_bytes(needed),
                 human_bytes(available_memory()));
}

}  // namespace

Case replay_case(const Path& path) {
  const auto dump = open_dump(path, "");
  Case c = with_free_axes(Case(replayed(dump->shape.op())), dump->shape)
               .with("dump", escaped(path))
               .with("hash", dump->hash);
  within(path, [&] { require_memory(c, 2); });
  within(path.string() + " breaks the contract of " + c.op().name(), [&] {
    const auto* k = dump->file.find("k_cache");
    if (k != nullptr && dump->shape.has("table") && dump->shape.text("table") == "interleaved" &&
        !std::ranges::equal(k->bytes, dump->file.find("v_cache")->bytes)) {
      throw BadInput("under an interleaved table, k_cache and v_cache must be the same pool");
    }
    enforce_contract(c);
  });
  return c;
}

void export_case(const Case& c, const Path& path) {
  if (c.has("dump")) throw BadInput("this case is already in {}", unescaped(c.text("dump")));
  within(c.id(), [&] { require_memory(c, 4); });
  Safetensors file = gather_inputs(c.op().generate(c));
  file.metadata["operator"] = c.op().name();
  const Case on_one_device = c.with("placement", "single").with("gpus", "any");
  for (const auto& axis : c.op().axes()) file.metadata[axis.name] = on_one_device.text(axis.name);
  file.write(path);
}

}  // namespace kvgate::harness
