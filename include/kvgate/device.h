/* The interface between kvgate and a device back end. It is stable: its structs begin with their
 * size and only ever grow at their end, so either side may be the older one.
 *
 * A plug-in is a shared object that exports kvgate_device(), and is chosen with
 * `--device PATH[:N]`. docs/devices.md says how to test one. */
#ifndef KVGATE_DEVICE_H
#define KVGATE_DEVICE_H

/* NOLINTBEGIN(modernize-*): this header is C. */
#include "kvgate/kernel.h"

#ifdef __cplusplus
extern "C" {
#endif

#define KVGATE_DEVICE_INTERFACE_VERSION 1

enum kvgate_device_status {
  KVGATE_DEVICE_OK = 0,
  KVGATE_DEVICE_UNABLE = 1, /* Short of something; the device is still usable. */
  KVGATE_DEVICE_LOST = 2    /* After an illegal access. A SIGSEGV tells kvgate the same. */
};

enum kvgate_access { KVGATE_NO_ACCESS = 0, KVGATE_READ = 1, KVGATE_READ_WRITE = 2 };

/* A memory fault that the device's runtime is about to end the process for. */
typedef struct kvgate_fault {
  size_t size;
  uint64_t address;   /* The start of the page, if the device knows no more. */
  int32_t exact;      /* 0 if it may be another access's. */
  int32_t hardware;   /* 1 if the memory failed, and not the kernel. */
  const char* reason; /* In the runtime's words. */
} kvgate_fault;

/* May be called from any thread, and need not return. */
typedef void (*kvgate_fault_handler)(void* context, const kvgate_fault* fault);

/* A process opens one device. Every function up to `measure` is required, and int32_t results are
 * statuses. */
typedef struct kvgate_device_plugin {
  size_t size;
  int32_t interface_version; /* KVGATE_DEVICE_INTERFACE_VERSION */
  /* Whose kernels it runs: KVGATE_PLUGIN, or KVGATE_CPU if the host can address its memory. */
  int32_t device_type;

  /* KVGATE_DEVICE_UNABLE if there is no device of this ordinal. */
  int32_t (*open)(int32_t ordinal);
  /* Why the last call failed. */
  const char* (*last_error)(void);
  /* Lines of key=value, valid until the next call: name, memory_bytes, count if the machine has
   * several devices, and any others, such as uuid, serial, pci_address and driver. */
  const char* (*facts)(void);
  /* Likewise, what changes: clocks, temperature, error counts. May be empty. */
  const char* (*readings)(void);
  size_t (*free_bytes)(void);

  /* Addresses come in granules. They fault until they are both mapped and given access. */
  size_t (*granule)(void);
  int32_t (*reserve)(size_t bytes, void** begin);
  void (*release)(void* begin, size_t bytes);
  int32_t (*map)(void* begin, size_t bytes);
  void (*unmap)(void* begin, size_t bytes);
  int32_t (*protect)(void* begin, size_t bytes, int32_t access);
  /* Host memory that a queued copy reads or writes when it runs. */
  int32_t (*allocate_pinned)(size_t bytes, void** data);
  void (*free_pinned)(void* data);

  /* A stream runs its work in order. Kernels receive it as their call's stream. */
  int32_t (*create_stream)(void** stream);
  /* Either address may be the device's, or any of the host's. */
  int32_t (*copy)(void* stream, void* to, const void* from, size_t bytes);
  /* Copies of the word, lowest byte first, at any alignment. */
  int32_t (*fill)(void* stream, void* to, size_t bytes, uint32_t word);
  /* Reads the bytes as quickly as the device can: the floor of a memory-bound kernel. */
  int32_t (*read_through)(void* stream, const void* data, size_t bytes);
  int32_t (*enqueue)(void* stream, void (*task)(void*), void* argument);
  int32_t (*record_event)(void* stream, void** event);
  int32_t (*wait_event)(void* stream, void* event);
  void (*free_event)(void* event);
  int32_t (*synchronize)(void* stream);

  /* Between the first two, the stream's work is recorded and not run. */
  int32_t (*begin_capture)(void* stream);
  int32_t (*end_capture)(void* stream, void** graph);
  int32_t (*launch_graph)(void* stream, void* graph);
  void (*free_graph)(void* graph);

  /* Empties the caches, calls launch(argument), waits, and gives the time of the queued work. */
  int32_t (*measure)(void* stream, void (*launch)(void*), void* argument, double* microseconds);

  /* The rest may be null or 0. */

  /* For Python kernels: the name by which they ask for this device, such as "hip"; the type of a
   * PyTorch device that addresses its memory, such as "cuda"; and its DLDeviceType. */
  const char* platform;
  const char* torch_device;
  int32_t dlpack_device;
  /* Keeps the stream busy for about half a millisecond, so that the host runs ahead of it. Without
   * this, a kernel that fails to wait for its stream is seldom caught. */
  int32_t (*stall)(void* stream);
  /* Called after open, for a device whose faults come back from no call. */
  void (*watch_faults)(kvgate_fault_handler handler, void* context);
} kvgate_device_plugin;

/* The one symbol that a plug-in exports. It must not touch a device. */
KVGATE_EXPORT const kvgate_device_plugin* kvgate_device(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
