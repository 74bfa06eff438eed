/* Makes a program a worker, so that kvgate can run kernels that are no shared object of their own:
 * those of a Python interpreter, or of a test binary. Link with libkvgate. */
#ifndef KVGATE_WORKER_H
#define KVGATE_WORKER_H

#include "kvgate/operator.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Whether kvgate started this process as a worker. */
KVGATE_EXPORT int kvgate_is_worker(void);

/* Answers kvgate until it has no more to ask; returns the process's exit status. With a null
 * library, it tells kvgate that the kernels could not be loaded because of `error`. */
KVGATE_EXPORT int kvgate_serve(const kvgate_library* library, const char* error);

/* Before kvgate_serve: offers these operators too. They must outlive it. */
KVGATE_EXPORT void kvgate_add_operators(const kvgate_operator_library* library);

/* Code in this file or folder has run, so --resume must refuse once it changes. kvgate knows of the
 * program and its shared libraries without being told. */
KVGATE_EXPORT void kvgate_note_source(const char* path);

/* From inside a kernel: the time from a call with 1 to a call with 0 counts as compiling, which has
 * a longer limit than running. Time in setup always does. */
KVGATE_EXPORT void kvgate_compiling(int compiling);

/* From inside a kernel: it is about to queue work on a stream that is not from `host`. In one call
 * that is not timed, `bench` holds that stream back, and then this returns 1. */
KVGATE_EXPORT int kvgate_enter_stream(const kvgate_host* host, void* stream);

#ifdef __cplusplus
}
#endif

#endif
