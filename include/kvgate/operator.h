/* An operator of your own: a description and a reference. docs/own-operators.md gives the
 * description's format.
 *
 * A library exports kvgate_operators() beside its kernels, or is given with --operator. As in
 * kernel.h, every struct begins with its own size and only ever grows at its end. */
#ifndef KVGATE_OPERATOR_H
#define KVGATE_OPERATOR_H

/* NOLINTBEGIN(modernize-*): this header is C. */
#include "kvgate/kernel.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A tensor's values, decoded and contiguous. A pool has only the rows that an index names, and the
 * index is renumbered to match. Elements past a request's length are 0. */
typedef struct kvgate_array {
  size_t size;
  const char* name;
  double* values; /* The reference writes an output's, and changes a state's in place. */
  /* Null for an input. Otherwise all 0, for a stated bound on each element's error before it is
   * rounded to the tensor's type. Under any bound, INFINITY leaves an element unchecked. */
  double* bounds;
  int32_t dtype; /* kvgate_dtype, as the kernel sees it. */
  int32_t rank;
  int64_t shape[KVGATE_MAX_RANK];
} kvgate_array;

enum kvgate_step {
  KVGATE_REFERENCE = 0,
  /* Of an operator that wraps another. Each changes, in place, the arrays that have `bounds`. */
  KVGATE_BEFORE = 1,
  KVGATE_AFTER = 2
};

typedef struct kvgate_reference_call {
  size_t size;
  int32_t step; /* kvgate_step */
  /* If not 0, compute in float: an estimated bound rests on how much the answer then moves. */
  int32_t single;
  const kvgate_array* const* arrays; /* In the order of the description. */
  size_t array_count;
  const kvgate_scalar* const* scalars;
  size_t scalar_count;
} kvgate_reference_call;

typedef struct kvgate_operator {
  size_t size;
  const char* description; /* JSON */
  void* context;
  /* Gives KVGATE_OK, or KVGATE_FAILED with a message in the reply. */
  int32_t (*reference)(void* context, const kvgate_reference_call* call, kvgate_reply* reply);
} kvgate_operator;

typedef struct kvgate_operator_library {
  size_t size;
  int32_t interface_version; /* KVGATE_INTERFACE_VERSION */
  const kvgate_operator* const* operators;
  size_t operator_count;
} kvgate_operator_library;

KVGATE_EXPORT const kvgate_operator_library* kvgate_operators(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
