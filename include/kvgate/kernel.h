/* The interface between kvgate and a kernel under test. Plain C; kernel.hpp wraps it for C++.
 *
 * A kernel library is a shared object that exports kvgate_kernels(). Every struct begins with its
 * own size and only ever grows at its end, so either side may be the older one. docs/operators.md
 * lists each operator's tensors, scalars and features; docs/kernels.md lists the declarations. */
#ifndef KVGATE_KERNEL_H
#define KVGATE_KERNEL_H

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KVGATE_INTERFACE_VERSION 1
/* Rises when kvgate gains operators or features. */
#define KVGATE_HEADER_REVISION 1
#define KVGATE_MAX_RANK 8
#define KVGATE_EXPORT __attribute__((visibility("default")))

/* The device index of ordinary host memory, which belongs to no device. */
#define KVGATE_HOST_MEMORY (-1)

enum kvgate_status {
  KVGATE_OK = 0,
  KVGATE_UNSUPPORTED = 1, /* A valid call that this kernel does not implement. */
  KVGATE_REFUSED = 2,     /* An invalid argument, named in the reply. Nothing was launched. */
  KVGATE_FAILED = 3,      /* Anything else, such as a launch error. */
  KVGATE_CANNOT_RUN = 4   /* The machine lacks something. It is no finding, and no pass. */
};

enum kvgate_dtype {
  KVGATE_F32 = 0,
  KVGATE_F16 = 1,
  KVGATE_BF16 = 2,
  KVGATE_E4M3 = 3,
  KVGATE_E5M2 = 4,
  KVGATE_E4M3_FNUZ = 5,
  KVGATE_I32 = 6,
  KVGATE_I64 = 7,
  KVGATE_U8 = 8
};

/* KVGATE_PLUGIN is whichever device `--device PATH` loads: see device.h. */
enum kvgate_device_type { KVGATE_CPU = 0, KVGATE_CUDA = 1, KVGATE_PLUGIN = 2 };

enum kvgate_scalar_type { KVGATE_INTEGER = 0, KVGATE_REAL = 1, KVGATE_TEXT = 2 };

typedef struct kvgate_tensor {
  size_t size;
  const char* name;
  void* data;            /* Null in query; in plan, null for all but tables and lengths. */
  const void* host_data; /* In plan, a host copy of a table or of lengths; otherwise null. */
  int32_t dtype;         /* kvgate_dtype */
  int32_t device_type;   /* kvgate_device_type */
  int32_t device;        /* A logical device, or KVGATE_HOST_MEMORY. Not a CUDA ordinal. */
  int32_t rank;
  int64_t shape[KVGATE_MAX_RANK];
  int64_t strides[KVGATE_MAX_RANK]; /* In elements. */
} kvgate_tensor;

typedef struct kvgate_scalar {
  size_t size;
  const char* name;
  int32_t type; /* kvgate_scalar_type: which of the next three holds the value. */
  int64_t integer;
  double real;
  const char* text;
} kvgate_scalar;

/* Services of the harness. Pass `context` as the first argument; int32_t results are statuses.
 * On cuda a stream is a cudaStream_t. On cpu it is a queue whose tasks run when it is waited for,
 * and a graph is a recording of that queue. */
typedef struct kvgate_host {
  size_t size;
  void* context;
  /* Guarded, poisoned memory on a logical device or KVGATE_HOST_MEMORY; null if there is none. */
  void* (*allocate)(void* context, int32_t device, size_t bytes);
  /* Waits for queued work, then releases the memory. */
  void (*free)(void* context, void* data);
  /* Queues a copy between any two devices or the host. The source is read when the copy runs. */
  int32_t (*copy)(void* context, void* stream, void* to, const void* from, size_t bytes);
  int32_t (*current_device)(void* context);
  int32_t (*set_current_device)(void* context, int32_t device);
  /* A stream of that device that is no call's stream; one index always gives the same one. */
  void* (*side_stream)(void* context, int32_t device, int32_t index);
  /* Queues task(argument) on the host. A graph runs it at each replay. release(argument), if not
   * null, follows the last run. */
  int32_t (*enqueue)(void* context, void* stream, void (*task)(void*), void (*release)(void*),
                     void* argument);
  /* An event that completes with the work now in the stream. It lasts until the case ends. */
  void* (*record_event)(void* context, void* stream);
  int32_t (*wait_event)(void* context, void* stream, void* event);
  int32_t (*synchronize)(void* context, void* stream);
  /* From run: the output of this name is in the kernel's own memory, which must stay valid until
   * the next run. Its shape and dtype are those of the call's tensor; strides are free. */
  int32_t (*return_output)(void* context, const kvgate_tensor* tensor);
} kvgate_host;

/* Valid only until the function that received it returns. */
typedef struct kvgate_call {
  size_t size;
  const char* op;
  const char* features; /* Those that this call uses, separated by commas. */
  const kvgate_tensor* const* tensors;
  size_t tensor_count;
  const kvgate_scalar* const* scalars;
  size_t scalar_count;
  void* stream;    /* Null in query. */
  void* workspace; /* Null in query. 256-byte aligned; keeps its contents between calls. */
  size_t workspace_bytes;
  const kvgate_host* host;
  const char* outputs; /* The tensors that it may return, in order, separated by commas. */
} kvgate_call;

/* Zeroed by the harness, filled by the kernel. Its strings must last until the next call. */
typedef struct kvgate_reply {
  size_t size;
  const char* message;     /* Why, with any status but KVGATE_OK. */
  const char* argument;    /* Which tensor or scalar, with KVGATE_REFUSED. */
  const char* declaration; /* From query: what differs from the kernel's, for this call. */
  size_t workspace_bytes;  /* From query. */
} kvgate_reply;

typedef struct kvgate_kernel {
  size_t size;
  const char* name; /* Kernels for different operators or device types may share a name. */
  const char* op;
  int32_t device_type;
  const char* version;     /* Recorded in the results; may be null. */
  const char* features;    /* Accepted features and abilities: "lse,splits,kv_e4m3". */
  const char* declaration; /* Conventions and arithmetic: "lse_base=2,alignment=16". */
  void* context;           /* The kernel's own, for setup to read. */

  /* Once per process; may compile. `options` is the user's "key=value,...". May be null. */
  int32_t (*setup)(const struct kvgate_kernel* kernel, const char* options, const kvgate_host* host,
                   void** state, kvgate_reply* reply);
  void (*teardown)(void* state);
  /* From shapes, dtypes and scalars alone: is the call supported, and with how much workspace?
   * May be null. */
  int32_t (*query)(void* state, const kvgate_call* call, kvgate_reply* reply);
  /* Before run and before each replay of a graph, outside any capture. Sees tables and lengths,
   * never Q, K or V. May be null. */
  int32_t (*plan)(void* state, const kvgate_call* call, kvgate_reply* reply);
  /* Queues the work on the call's stream. May follow one plan many times. */
  int32_t (*run)(void* state, const kvgate_call* call, kvgate_reply* reply);
} kvgate_kernel;

typedef struct kvgate_library {
  size_t size;
  int32_t interface_version; /* KVGATE_INTERFACE_VERSION */
  const kvgate_kernel* const* kernels;
  size_t kernel_count;
  /* KVGATE_HEADER_REVISION, or 0. An operator or a feature that kvgate does not know is refused as
   * misspelt, unless this is above its own. */
  int32_t header_revision;
} kvgate_library;

/* The one symbol that a kernel library exports. It must not touch a device. */
KVGATE_EXPORT const kvgate_library* kvgate_kernels(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
