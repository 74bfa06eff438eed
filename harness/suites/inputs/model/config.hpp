// A model's settings, which remember whether they have been read.
#pragma once

#include <map>
#include <set>
#include "harness/core/field.hpp"

namespace kvgate::harness {

using Names = std::vector<std::string>;

class Config {
 public:
  // A Hugging Face config.json or its folder, or a GGUF file. Throws BadInput.
  explicit Config(const Path& path);

  const Field& fields() const { return fields_; }
  const std::string& family() const { return family_; }

  // The first of these that it has.
  std::optional<Field> find(const Names& names) const;
  Field require(const Names& names) const;
  Index size(const Names& names) const { return require(names).integer(1, max_size); }
  Index size_or(const Names& names, Index fallback) const;
  bool is_on(const std::string& name) const;
  // That layer's entry if it is a list, and otherwise the one value. Nothing past a list's end.
  std::optional<Field> of_layer(const Names& names, Index layer) const;
  // Whether it is a list that holds this number.
  bool lists(const Names& names, Index number) const;

  // Those that were never asked for, are not off, and sound as if they changed a layer's attention.
  std::vector<std::string> unread_settings() const;

  static constexpr Index max_size = 1 << 20;

 private:
  const std::vector<Field>& items_of(const Field& list) const;

  Field fields_;
  std::string family_;
  mutable std::set<std::string> asked_;
  // Each layer asks again, and finding a key or an item takes as long as the file is.
  mutable std::map<std::string, std::optional<Field>> found_;
  mutable std::map<std::string, std::vector<Field>> lists_;
};

std::optional<Field> find_any(const Field& object, const Names& names);

// A GGUF file's header, under the names of a config.json. Nothing if it is no such file.
std::optional<std::string> gguf_as_json(const Path& path);

}  // namespace kvgate::harness
