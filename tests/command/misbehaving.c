/* Kernels in plain C for requests of length 0, whose answer is all zeros. Each does one thing
 * wrong. */
#include <kvgate/kernel.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const kvgate_tensor* find(const kvgate_call* call, const char* name) {
  for (size_t i = 0; i < call->tensor_count; ++i) {
    if (strcmp(call->tensors[i]->name, name) == 0) return call->tensors[i];
  }
  return NULL;
}

static int32_t setup(const kvgate_kernel* kernel, const char* options, const kvgate_host* host,
                     void** state, kvgate_reply* reply) {
  *state = (void*)kernel->name;
  reply->message = "it has none";
  return *options == '\0' ? KVGATE_OK : KVGATE_REFUSED;
}

static void clear(void* tensor) {
  const kvgate_tensor* out = tensor;
  memset(out->data, 0, 2 * out->shape[0] * out->strides[0]);
}

static void stall(void* unused) { sleep(3); }

static int32_t run(void* state, const kvgate_call* call, kvgate_reply* reply) {
  static int64_t first_batch;
  static int calls;
  const char* name = state;
  const kvgate_tensor* out = find(call, "out");
  const size_t bytes = 2 * out->shape[0] * out->strides[0];
  volatile char* q = find(call, "q")->data;
  volatile char* lengths = find(call, "lengths")->data;
  if (strcmp(name, "leaves_work") == 0) {
    const kvgate_host* host = call->host;
    return host->enqueue(host->context, host->side_stream(host->context, 0, 0), clear, free,
                         memcpy(malloc(sizeof *out), out, sizeof *out));
  }
  memset(out->data, 0, bytes);

  if (strcmp(name, "reads_before") == 0) (void)lengths[-12];
  if (strcmp(name, "reads_far") == 0) (void)q[bytes + 3000];
  if (strcmp(name, "writes_past") == 0) memset((char*)out->data + bytes, 0, 6);
  if (strcmp(name, "writes_input") == 0) q[2] ^= 1;
  if (strcmp(name, "wild") == 0) (void)q[1 << 27];
  if (strcmp(name, "exits") == 0) exit(7);
  if (strcmp(name, "uses_freed") == 0) {
    volatile char* scratch = call->host->allocate(call->host->context, 0, 64);
    call->host->free(call->host->context, (void*)scratch);
    (void)*scratch;
  }
  if (strcmp(name, "remembers") == 0) {
    if (first_batch == 0) first_batch = out->shape[0];
    if (first_batch != out->shape[0]) memset(out->data, 0x3f, 2);
  }
  if (strcmp(name, "stumbles") == 0 && ++calls == 2) memset(out->data, 0x3f, 2);
  if (strcmp(name, "stalls") == 0 && out->shape[0] == 1 && ++calls == 1)
    call->host->enqueue(call->host->context, call->stream, stall, NULL, NULL);
  reply->message = "<b>&\"\x1b[2J\xff";
  return strcmp(name, "complains") == 0 ? KVGATE_FAILED : KVGATE_OK;
}

#define KERNEL(name)                                                                      \
  &(const kvgate_kernel){sizeof(kvgate_kernel), name,      "paged_attention", KVGATE_CPU, \
                         .setup = setup,        .run = run}

static const kvgate_kernel* const kernels[] = {
    KERNEL("right"),        KERNEL("reads_before"), KERNEL("reads_far"), KERNEL("writes_past"),
    KERNEL("writes_input"), KERNEL("wild"),         KERNEL("exits"),     KERNEL("uses_freed"),
    KERNEL("remembers"),    KERNEL("complains"),    KERNEL("stumbles"),  KERNEL("stalls"),
    KERNEL("leaves_work")};

const kvgate_library* kvgate_kernels(void) {
  static kvgate_library library = {sizeof library, KVGATE_INTERFACE_VERSION, kernels,
                                   sizeof kernels / sizeof *kernels};
  if (getenv("PRETEND_VERSION") != NULL) library.interface_version = 99;
  return &library;
}
