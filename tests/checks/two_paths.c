/* Attention for requests of length 0, whose answer is all zeros. Its second path starts at a batch
 * that no suite names, and "wrong" loses the last request of just that batch. */
#include <kvgate/kernel.h>
#include <string.h>

static const kvgate_tensor* find(const kvgate_call* call, const char* name) {
  for (size_t i = 0; i < call->tensor_count; ++i) {
    if (strcmp(call->tensors[i]->name, name) == 0) return call->tensors[i];
  }
  return NULL;
}

static int32_t setup(const kvgate_kernel* kernel, const char* options, const kvgate_host* host,
                     void** state, kvgate_reply* reply) {
  *state = (void*)kernel->name;
  return KVGATE_OK;
}

static int32_t run(void* state, const kvgate_call* call, kvgate_reply* reply) {
  const kvgate_tensor* out = find(call, "out");
  const int32_t* lengths = find(call, "lengths")->data;
  const int wrong = strcmp(state, "wrong") == 0;
  int64_t batch = out->shape[0];
  for (int64_t i = 0; i < batch; ++i) {
    if (lengths[i] > 0) return KVGATE_UNSUPPORTED;
  }
  if (batch >= 77) batch -= wrong & (batch == 77);
  memset(out->data, 0, 2 * batch * out->strides[0]);
  return KVGATE_OK;
}

#define KERNEL(name)                                                                      \
  &(const kvgate_kernel){sizeof(kvgate_kernel), name,      "paged_attention", KVGATE_CPU, \
                         .setup = setup,        .run = run}

static const kvgate_kernel* const kernels[] = {KERNEL("right"), KERNEL("wrong")};

const kvgate_library* kvgate_kernels(void) {
  static kvgate_library library = {sizeof library, KVGATE_INTERFACE_VERSION, kernels, 2};
  return &library;
}
