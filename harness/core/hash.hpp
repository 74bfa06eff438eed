// Hashes that case ids, inputs and shards depend on. They never change.
#pragma once

#include <cstdint>
#include <string_view>

namespace kvgate::harness {

// The SplitMix64 step: a bijection whose output bits each depend on every input bit.
constexpr std::uint64_t mix(std::uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

constexpr std::uint64_t mix(std::uint64_t key, std::uint64_t counter) {
  return mix(mix(key) ^ counter);
}

// FNV-1a, mixed so that its low bits are as good as its high ones.
constexpr std::uint64_t hash_text(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return mix(hash);
}

}  // namespace kvgate::harness
