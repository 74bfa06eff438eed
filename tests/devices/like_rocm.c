/* The example plug-in, as it would be on ROCm: a fault prints $MESSAGE with the page's address, and
 * aborts. With $FIRST_RELEASE it has only what the first interface had, and rubbish after that. */
#define kvgate_device sound_device
#include "host_device.c"
#undef kvgate_device

#include <signal.h>

void watch_like_hip(kvgate_fault_handler handler, void* context);

static void print_and_abort(int signal, siginfo_t* info, void* context) {
  (void)signal, (void)context;
  fputs("a line that is not ended: ", stderr);
  fprintf(stderr, getenv("MESSAGE"), (void*)((uintptr_t)info->si_addr / 4096 * 4096));
  abort();
}

static void watch_faults(kvgate_fault_handler handler, void* context) {
  const struct sigaction action = {.sa_sigaction = print_and_abort, .sa_flags = SA_SIGINFO};
  sigaction(SIGSEGV, &action, NULL);
  watch_like_hip(handler, context);
}

KVGATE_EXPORT const kvgate_device_plugin* kvgate_device(void) {
  plugin.platform = "mock";
  plugin.watch_faults = watch_faults;
  if (getenv("FIRST_RELEASE") != NULL) {
    plugin.size = offsetof(kvgate_device_plugin, platform);
    memset((char*)&plugin + plugin.size, 0xff, sizeof plugin - plugin.size);
  }
  return &plugin;
}
