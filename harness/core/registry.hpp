// A list of named things that add themselves when the library loads, such as operators and checks.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "harness/core/error.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {

// `Item` has name(), and a static `kind` that says what to call one in a message.
template <class Item>
class Registry {
 public:
  static bool add(std::unique_ptr<const Item> item) {
    auto name = item->name();
    return items().emplace(std::move(name), std::move(item)).second;
  }

  static const Item& find(const std::string& name) {
    const auto found = items().find(name);
    if (found == items().end()) throw BadInput("{}", unknown(Item::kind, name, names()));
    return *found->second;
  }

  static std::vector<std::string> names() {
    std::vector<std::string> all;
    for (const auto& entry : items()) all.push_back(entry.first);
    return all;
  }

 private:
  static auto& items() {
    static std::map<std::string, std::unique_ptr<const Item>> all;
    return all;
  }
};

}  // namespace kvgate::harness
