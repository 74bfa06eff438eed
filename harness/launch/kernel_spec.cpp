#include "harness/launch/kernel_spec.hpp"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "harness/cases/declaration.hpp"
#include "harness/core/error.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {
namespace {

constexpr std::string_view declare_prefix = "declare.";

Path library_folder() { return prefix_folder() / "lib/kvgate"; }
Path adapter_folder() { return share_folder() / "adapters"; }

bool is_file(const Path& path) {
  std::error_code ignored;
  return is_regular_file(path, ignored);
}

// The longest start that names a file is the library, since a path may hold ":" and ",".
std::size_t library_length(const std::string& text) {
  for (auto end = text.size(); end != std::string::npos && end > 0;
       end = text.find_last_of(":,", end - 1)) {
    if (is_file(text.substr(0, end))) return end;
  }
  return std::min(text.find_first_of(":,"), text.size());
}

// In `package.module:function`, as opposed to a file that is missing.
bool names_module(const std::string& library) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; };
  const bool own = library == "hopper" || library == "mma" ||
                   std::ranges::count(builtin_libraries(), library) > 0;
  return !own && !is_file(library) && std::ranges::all_of(library, is_word) &&
         !library.ends_with(".py") && !library.ends_with(".so") && !library.empty() &&
         library.front() != '.';
}

Path find_file(const std::string& library) {
  if (library.find_first_of("./") == std::string::npos) {
    for (auto builtin :
         {library_folder() / (library + ".so"), adapter_folder() / (library + ".py")}) {
      if (is_file(builtin)) return builtin;
    }
    if (library == "hopper" || library == "mma") {
      throw BadInput(
          "this kvgate was built without {}; configure it with -DKVGATE_CUDA_ARCHITECTURES={}",
          library, library == "hopper" ? "90" : "N, where N is your GPU's, such as 80, 89 or 120");
    }
    if (!is_file(library)) throw BadInput("{}", unknown("kernel", library, builtin_libraries()));
  }
  if (!is_file(library)) throw BadInput("--kernel: there is no file {}", library);
  return std::filesystem::absolute(library);
}

bool needs_python(const KernelSpec& spec) {
  return spec.file.extension() == ".py" ||
         std::ranges::any_of(spec.operators, [](auto& file) { return file.ends_with(".py"); });
}

std::vector<std::string> command_for(const KernelSpec& spec) {
  if (needs_python(spec)) {
    const char* usual = std::getenv("KVGATE_PYTHON");
    const auto python = !spec.python.empty() ? spec.python : usual != nullptr ? usual : "python3";
    return {python, "-m", "kvgate.worker", spec.file};
  }
  const bool shared_object = spec.file.filename().string().find(".so") != std::string::npos;
  if (!shared_object && access(spec.file.c_str(), X_OK) == 0) return {spec.file};
  return {prefix_folder() / "bin/kvgate-worker", spec.file};
}

std::string after(char separator, const std::string& text) {
  return text.empty() ? "" : separator + text;
}

}  // namespace

KernelSpec KernelSpec::parse(const std::string& text, const std::vector<std::string>& operators) {
  const auto length = library_length(text);
  const auto library = text.substr(0, length);
  const bool module = text.substr(length).starts_with(':') && names_module(library);
  KernelSpec spec{library, module ? Path(library + ".py") : find_file(library)};
  const auto comma = std::min(text.find(',', length), text.size());
  if (comma > length) spec.name = text.substr(length + 1, comma - length - 1);
  std::vector<std::string> options;
  for (const auto& [key, value] : parse_pairs(text.substr(std::min(comma + 1, text.size())))) {
    if (key == "python") {
      spec.python = value;
    } else if (key.starts_with(declare_prefix)) {
      spec.declared += fmt::format("{}{}={}", spec.declared.empty() ? "" : ",",
                                   key.substr(declare_prefix.size()), value);
    } else {
      options.push_back(key + "=" + value);
    }
  }
  spec.options = join(options, ",");
  Declaration().with(spec.declared);
  note_input(spec.file);
  for (const auto& file : spec.operators = operators) {
    if (!is_file(file)) throw BadInput("--operator: there is no file {}", file);
    note_input(file);
  }
  spec.command = command_for(spec);
  return spec;
}

std::string KernelSpec::text() const {
  std::string declarations;
  for (const auto& pair : split(declared, ','))
    declarations += fmt::format(",{}{}", declare_prefix, pair);
  return library + after(':', name) + after(',', options) + declarations +
         (python.empty() ? "" : ",python=" + python);
}

std::string KernelSpec::label() const {
  const auto stem = file.stem().string();
  return stem + after(':', name == stem ? "" : name) + after(',', options);
}

std::map<std::string, std::string> KernelSpec::environment() const {
  std::map<std::string, std::string> variables{{operators_variable, ""}};
  for (const auto& path : operators)
    variables[operators_variable] += std::filesystem::absolute(path).string() + '\n';
  if (!needs_python(*this)) return variables;
  variables["KVGATE_KERNEL_NAME"] = name;
  variables["KVGATE_KERNEL_OPTIONS"] = options;
  variables["KVGATE_INTERPRET"] = interprets ? "1" : "";
  // The package that matches this kvgate, whichever interpreter it is.
  const char* others = std::getenv("PYTHONPATH");
  variables["PYTHONPATH"] =
      (share_folder() / "python").string() + after(':', others != nullptr ? others : "");
  return variables;
}

std::vector<std::string> builtin_libraries() {
  auto names = stems_in(library_folder(), ".so");
  std::ranges::copy_if(stems_in(adapter_folder(), ".py"), std::back_inserter(names),
                       [](const std::string& name) { return !name.starts_with('_'); });
  return names;
}

}  // namespace kvgate::harness
