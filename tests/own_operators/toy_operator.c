/* The operator of toy.py, through the C interface. */
#include <kvgate/operator.h>

static const char description[] =
    "{\"name\": \"toy.beads\", \"bound\": {\"rtol\": 1e-5, \"atol\": 1e-5},"
    " \"axes\": {\"lanes\": {\"role\": \"requests\", \"default\": 3},"
    "          \"run\": {\"role\": \"length\", \"default\": \"9:4:0\"},"
    "          \"knot\": {\"role\": \"tile\", \"default\": 4},"
    "          \"hue\": {\"role\": \"size\", \"default\": 16, \"multiple\": 8}},"
    " \"tensors\": {"
    "  \"tint\": {\"role\": \"input\", \"dtype\": \"fp32\", \"dims\": \"lanes hue\"},"
    "  \"jar\": {\"role\": \"input\", \"dtype\": \"fp32\", \"dims\": \"8 knot hue\"},"
    "  \"string\": {\"role\": \"index\", \"dtype\": \"int32\", \"dims\": \"lanes run/knot\","
    "             \"into\": \"jar\"},"
    "  \"count\": {\"role\": \"metadata\", \"dtype\": \"int32\", \"dims\": \"lanes\"},"
    "  \"shade\": {\"role\": \"output\", \"dtype\": \"fp32\", \"dims\": \"lanes hue\"}}}";

static int32_t reference(void* context, const kvgate_reference_call* call, kvgate_reply* reply) {
  (void)context, (void)reply;
  const kvgate_array *tint = call->arrays[0], *jar = call->arrays[1], *string = call->arrays[2];
  const int64_t knot = jar->shape[1], hues = jar->shape[2];
  for (int64_t i = 0; i < tint->shape[0] * hues; ++i) {
    const int64_t lane = i / hues, count = (int64_t)call->arrays[3]->values[lane];
    double sum = 0;
    for (int64_t bead = 0; bead < count; ++bead) {
      const int64_t row = (int64_t)string->values[lane * string->shape[1] + bead / knot];
      sum += jar->values[(row * knot + bead % knot) * hues + i % hues];
    }
    call->arrays[4]->values[i] = tint->values[i] + (count > 0 ? sum / (double)count : 0);
  }
  return KVGATE_OK;
}

const kvgate_operator_library* kvgate_operators(void) {
  static const kvgate_operator beads = {sizeof beads, description, NULL, reference};
  static const kvgate_operator* const all[] = {&beads};
  static const kvgate_operator_library library = {sizeof library, KVGATE_INTERFACE_VERSION, all, 1};
  return &library;
}
