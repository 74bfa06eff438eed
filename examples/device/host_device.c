/* A device plug-in whose "device" is the host, with queues that run when they are waited for.
 *
 *   cc -shared -fPIC -O2 -I "$KVGATE_PREFIX/include" host_device.c -o host_device.so
 *   kvgate hardware conformance --device ./host_device.so
 *   kvgate check smoke --device ./host_device.so */
#include <errno.h>
#include <kvgate/device.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

struct queue;

struct work {
  enum { COPY, FILL, READ, CALL, WAIT } kind;
  void* to;
  const void* from;
  size_t count; /* Bytes; for WAIT, how much of the other queue's work must be done. */
  uint32_t word;
  void (*task)(void*);
};

/* A stream or a graph. Its work is numbered from 0, and `items` begins with number `first`. */
struct queue {
  struct work* items;
  size_t first, done, end;
  struct queue* capturing;
};

static int opened;

static int32_t status_of(int succeeded) {
  return succeeded ? KVGATE_DEVICE_OK : KVGATE_DEVICE_UNABLE;
}

static int32_t open_device(int32_t ordinal) {
  opened = ordinal;
  errno = ENODEV;
  return status_of(ordinal < 2);
}

static const char* last_error(void) { return strerror(errno); }
static size_t granule(void) { return (size_t)sysconf(_SC_PAGESIZE); }
static size_t free_bytes(void) { return (size_t)4 << 30; }
static const char* readings(void) { return ""; }

static const char* facts(void) {
  static char text[128];
  snprintf(text, sizeof text, "name=Example device\nmemory_bytes=%zu\ncount=2\nuuid=example-%d",
           free_bytes(), opened);
  return text;
}

static int32_t reserve(size_t bytes, void** begin) {
  *begin = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return status_of(*begin != MAP_FAILED);
}

static void release(void* begin, size_t bytes) { munmap(begin, bytes); }

static int32_t map(void* begin, size_t bytes) {
  return status_of(madvise(begin, bytes, MADV_NORMAL) == 0); /* Pages come when first touched. */
}

static int32_t protect(void* begin, size_t bytes, int32_t access) {
  const int rights[] = {PROT_NONE, PROT_READ, PROT_READ | PROT_WRITE};
  return status_of(mprotect(begin, bytes, rights[access]) == 0);
}

static void unmap(void* begin, size_t bytes) {
  protect(begin, bytes, KVGATE_NO_ACCESS);
  madvise(begin, bytes, MADV_DONTNEED);
}

static int32_t allocate(size_t bytes, void** data) {
  *data = calloc(1, bytes);
  return status_of(*data != NULL);
}

static int32_t create_queue(void** queue) { return allocate(sizeof(struct queue), queue); }

static int32_t push(struct queue* queue, struct work work) {
  if (queue->capturing) queue = queue->capturing;
  if (queue->done == queue->end) queue->first = queue->end;
  const size_t count = queue->end - queue->first;
  struct work* items = realloc(queue->items, (count + 1) * sizeof work);
  if (!items) return KVGATE_DEVICE_UNABLE;
  items[count] = work;
  queue->items = items;
  ++queue->end;
  return KVGATE_DEVICE_OK;
}

static void run_until(struct queue* queue, size_t end) {
  while (queue->done < end) {
    const struct work work = queue->items[queue->done++ - queue->first];
    switch (work.kind) {
      case COPY:
        memcpy(work.to, work.from, work.count);
        break;
      case FILL:
        for (size_t i = 0; i < work.count; ++i)
          ((char*)work.to)[i] = (char)(work.word >> i % 4 * 8);
        break;
      case READ:
        for (size_t i = 0; i < work.count; i += 16) (void)((const volatile char*)work.from)[i];
        break;
      case CALL:
        work.task(work.to);
        break;
      case WAIT:
        run_until(work.to, work.count);
        break;
    }
  }
}

static int32_t copy(void* stream, void* to, const void* from, size_t bytes) {
  return push(stream, (struct work){.kind = COPY, .to = to, .from = from, .count = bytes});
}

static int32_t fill(void* stream, void* to, size_t bytes, uint32_t word) {
  return push(stream, (struct work){.kind = FILL, .to = to, .count = bytes, .word = word});
}

static int32_t read_through(void* stream, const void* data, size_t bytes) {
  return push(stream, (struct work){.kind = READ, .from = data, .count = bytes});
}

static int32_t enqueue(void* stream, void (*task)(void*), void* argument) {
  return push(stream, (struct work){.kind = CALL, .to = argument, .task = task});
}

/* An event is the work of waiting for it. */
static int32_t record_event(void* stream, void** event) {
  if (allocate(sizeof(struct work), event) != KVGATE_DEVICE_OK) return KVGATE_DEVICE_UNABLE;
  const size_t end = ((struct queue*)stream)->end;
  *(struct work*)*event = (struct work){.kind = WAIT, .to = stream, .count = end};
  return KVGATE_DEVICE_OK;
}

static int32_t wait_event(void* stream, void* event) { return push(stream, *(struct work*)event); }

static int32_t synchronize(void* stream) {
  run_until(stream, ((struct queue*)stream)->end);
  return KVGATE_DEVICE_OK;
}

static int32_t begin_capture(void* stream) {
  struct queue* queue = stream;
  queue->capturing = calloc(1, sizeof *queue);
  return status_of(queue->capturing != NULL);
}

static int32_t end_capture(void* stream, void** graph) {
  struct queue* queue = stream;
  *graph = queue->capturing;
  queue->capturing = NULL;
  return KVGATE_DEVICE_OK;
}

static int32_t launch_graph(void* stream, void* graph) {
  const struct queue* recorded = graph;
  for (size_t i = 0; i < recorded->end; ++i) {
    if (push(stream, recorded->items[i]) != KVGATE_DEVICE_OK) return KVGATE_DEVICE_UNABLE;
  }
  return KVGATE_DEVICE_OK;
}

static void free_graph(void* graph) {
  free(((struct queue*)graph)->items);
  free(graph);
}

static double now_us(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

/* A real back end empties its caches first. This one's times are of warm caches. */
static int32_t measure(void* stream, void (*launch)(void*), void* argument, double* microseconds) {
  synchronize(stream);
  const double start = now_us();
  launch(argument);
  synchronize(stream);
  *microseconds = now_us() - start;
  return KVGATE_DEVICE_OK;
}

static kvgate_device_plugin plugin = {
    .size = sizeof plugin,
    .interface_version = KVGATE_DEVICE_INTERFACE_VERSION,
    .device_type = KVGATE_CPU,
    .open = open_device,
    .last_error = last_error,
    .facts = facts,
    .readings = readings,
    .free_bytes = free_bytes,
    .granule = granule,
    .reserve = reserve,
    .release = release,
    .map = map,
    .unmap = unmap,
    .protect = protect,
    .allocate_pinned = allocate,
    .free_pinned = free,
    .create_stream = create_queue,
    .copy = copy,
    .fill = fill,
    .read_through = read_through,
    .enqueue = enqueue,
    .record_event = record_event,
    .wait_event = wait_event,
    .free_event = free,
    .synchronize = synchronize,
    .begin_capture = begin_capture,
    .end_capture = end_capture,
    .launch_graph = launch_graph,
    .free_graph = free_graph,
    .measure = measure,
};

const kvgate_device_plugin* kvgate_device(void) { return &plugin; }
