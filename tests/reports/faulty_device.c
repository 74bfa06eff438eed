/* The example plug-in with the defect that $DEFECT names, and with kernels of its own type. */
#define kvgate_device sound_device
#include "host_device.c"
#undef kvgate_device

#include <dlfcn.h>

static int has(const char* defect) {
  const char* chosen = getenv("DEFECT");
  return chosen != NULL && strstr(chosen, defect) != NULL;
}

/* Every piece of work takes the same time, so that no test depends on this machine's load. */
static int32_t steady_measure(void* stream, void (*launch)(void*), void* argument, double* time) {
  measure(stream, launch, argument, time);
  *time = has("slow") && opened == 1 ? 11 : 10;
  return KVGATE_DEVICE_OK;
}

/* The soak makes 8 such copies a round, so this one is the first of round 3. */
static int32_t flipping_copy(void* stream, void* to, const void* from, size_t bytes) {
  static int copies;
  copy(stream, to, from, bytes);
  if (opened == 1 && bytes == 16 << 20 && ++copies == 17) {
    synchronize(stream);
    ((char*)to)[1000] ^= 4;
  }
  return KVGATE_DEVICE_OK;
}

/* Some of the conformance cases need a mapping of this size. */
static int32_t map_all_but_some(void* begin, size_t bytes) {
  errno = ENOMEM;
  const int refused = opened == 1 && bytes > 1 << 19 && bytes < 1 << 21;
  return refused ? KVGATE_DEVICE_UNABLE : map(begin, bytes);
}

static int32_t reserve_unguarded(size_t bytes, void** begin) {
  reserve(bytes, begin);
  return protect(*begin, bytes, KVGATE_READ);
}

static int32_t wait_for_nothing(void* stream, void* event) {
  (void)stream, (void)event;
  return KVGATE_DEVICE_OK;
}

KVGATE_EXPORT const kvgate_device_plugin* kvgate_device(void) {
  if (has("steady")) plugin.measure = steady_measure;
  if (has("flip")) plugin.copy = flipping_copy;
  if (has("cramped")) plugin.map = map_all_but_some;
  if (has("unguarded")) plugin.reserve = reserve_unguarded;
  if (has("unordered")) plugin.wait_event = wait_for_nothing;
  if (has("incomplete")) plugin.fill = NULL;
  if (has("own_type")) plugin.device_type = KVGATE_PLUGIN;
  return &plugin;
}

/* The attention kernel of the library $KERNELS, offered as the vendor's. */
const kvgate_library* kvgate_kernels(void) {
  static kvgate_kernel kernel;
  static const kvgate_kernel* const kernels[] = {&kernel};
  static kvgate_library library;
  const kvgate_library* (*list)(void);
  *(void**)&list = dlsym(dlopen(getenv("KERNELS"), RTLD_NOW), "kvgate_kernels");
  library = *list();
  for (size_t i = 0; i < library.kernel_count; ++i) {
    if (strcmp(library.kernels[i]->op, "paged_attention") == 0) kernel = *library.kernels[i];
  }
  kernel.device_type = KVGATE_PLUGIN;
  library.kernels = kernels;
  library.kernel_count = 1;
  return &library;
}
