// The requests of a recurrent step, as a problem's own tensors give them.
#pragma once

#include <vector>

#include "harness/tensors/problem.hpp"

namespace kvgate::harness {

struct StateRequest {
  Index outer;  // Its place along the first axis of the tokens' tensors,
  Index first;  // and its first token along the second.
  Index tokens;
  Index accepted;
  Index source;                // The slot that it starts from.
  std::vector<Index> targets;  // Where its states go: the last alone, or one for each token.

  bool is_live() const { return tokens > 0 && is_slot(source); }
  // Slot 0 is reserved, so both it and -1 stand for padding.
  static bool is_slot(Index entry) { return entry > 0; }
};

// Throws BadInput if slots, accepted or q_indptr break the contract.
std::vector<StateRequest> read_requests(const Problem& problem);

// The last axis of a tensor [B, T, heads, n] or [B, T, n]. The latter has the one head 0.
std::byte* token_data(const Problem& problem, const Tensor& tensor, const StateRequest& request,
                      Index token, Index head);
std::vector<double> read_token(const Problem& problem, std::string_view tensor,
                               const StateRequest& request, Index token, Index head);

}  // namespace kvgate::harness
