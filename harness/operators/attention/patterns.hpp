// The `data` axis of attention: what q, K and V hold, and which keys the queries point at.
#pragma once

#include <functional>
#include <string>

#include "harness/operators/attention/queries.hpp"
#include "harness/operators/common/cache_data.hpp"

namespace kvgate::harness {

Axis attention_data_axis();

enum class Aim {
  nowhere,
  first_key,  // Half of each query points at key 0.
  edges,      // Each query points at one key beside some edge.
};

struct AttentionPattern {
  // q is sized to give scaled scores this deviation or, if it has an aim, that key this score.
  double score = 1;
  Aim aim = Aim::nowhere;
  CachePattern k = {};
  CachePattern v = {};

  // A cache that is both K and V takes whichever pattern is not the plain one.
  const CachePattern& of(const std::string& cache) const {
    return cache == "k_cache" || (cache == "kv_cache" && v == CachePattern{}) ? k : v;
  }
};

const AttentionPattern& attention_pattern(const Case& c);

// A query's keys, as far as their edges go.
struct KeyEdges {
  Index keys;
  Index first;   // The first that it sees.
  Index last;    // The last that it sees.
  Index drafts;  // The request's new tokens.
  Index page_size;
};

// The key at which a row points. Neighbouring rows take different kinds of edge.
Index aimed_key(Aim aim, const KeyEdges& edges, const QueryRow& row, Index seed);

struct QueryData {
  const AttentionPattern& pattern;
  const CacheData& k;
  // Where the key that a row points at came from. It is asked only if the pattern has an aim.
  std::function<RowSource(const QueryRow&)> target;
};

// Writes q and its scale, q_indptr, the sinks and the poison in the outputs.
void fill_queries(const Case& c, const Problem& problem, const Queries& queries,
                  const QueryData& data);

}  // namespace kvgate::harness
