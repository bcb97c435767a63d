/* The simulator's state. One lock guards all of `sim` and every object. It is dropped only to
 * block, to move data, and to run a kernel or a callback. Functions here expect it to be held. */
#ifndef TESTS_CUDASIM_SIM_H
#define TESTS_CUDASIM_SIM_H

#include "attributes.h"
#include "image.h"

#include <pthread.h>
#include <sys/types.h>

#define NEVER UINT64_MAX

enum call {
#define CALL(name, version, symbol) CALL_##name,
#include "calls.def"
    CALL_TRAP,
    CALL_COUNT,
    CALL_ANY = CALL_COUNT
};

/* ---- Order ---- */

/* An operation: the slot of its stream, and its number there, from 1. Numbers go on rising when a
 * slot is reused. */
struct point {
    unsigned slot;
    uint32_t number;
};

/* A vector clock: for each slot, the last operation that is known to come before. */
struct clock {
    uint32_t at[CUDASIM_MAX_STREAMS];
};

/* ---- Objects ---- */

enum kind {
    STREAM,
    EVENT,
    MODULE,
    FUNCTION,
    LINK,
    GRAPH,
    EXECUTABLE_GRAPH,
    DEVICE_MEMORY,
    PINNED_MEMORY,
    REGISTERED_MEMORY
};

enum { INDEX_BITS = 20 }; /* of a handle; its serial number lies above them */

/* The first member of whatever a context owns. A handle is a number that is never used again. */
struct object {
    uintptr_t handle; /* 0 in a destroyed stream */
    enum kind kind;
    struct device *device;
};

struct queue {
    struct op *first, *last;
    int length;
};

/* Its address is the handle of its primary context. */
struct device {
    const cudasim_device *model;
    int number, ordinal;
    bool held;
    bool closing;            /* the last release is dropping its work */
    unsigned peers_open;     /* bit i: it has access to device i */
    uint64_t fault_shows_at; /* the count of calls after which stats.fault is returned */
    unsigned ops, next_queue;
    CUstream default_stream; /* made on first use */
    struct queue queues[CUDASIM_MAX_QUEUES];
    cudasim_stats stats;
};

struct stream {
    struct object object;
    unsigned slot;
    int priority;
    struct queue *queue;
    uint32_t issued, done;
    uint32_t first_lost;   /* the first operation that a fault dropped, or 0 */
    struct clock clock;    /* of the last operation issued */
    struct replay *replay; /* while the nodes of a launch are being enqueued */
    struct graph *capture; /* that takes its work, if any */
    unsigned last_node;    /* in `capture`: what its next work follows */
};

struct event {
    struct object object;
    unsigned flags;
    struct point point; /* of the last record; number 0 if there was none */
    uint64_t time;
    uintptr_t capture;  /* the graph's handle, if the last record was captured */
    unsigned last_node; /* in `capture`: what its waiters follow */
    struct clock clock;
};

struct module {
    struct object object;
    struct image image;
    struct function *functions;
    struct clock uses;
};

struct function {
    struct object object;
    struct module *module;
    const struct signature *signature;
    int max_shared;
    struct function *next;
};

struct access {
    size_t begin, end;
    int mode; /* enum cudasim_access */
    struct point point;
    char by[32];
};

struct span {
    uintptr_t begin;
    size_t size;
    struct region *region;
};

/* An allocation or a registration. */
struct region {
    struct object object;
    struct span on_device, on_host; /* device memory has no on_host */
    char *bytes;
    bool portable, read_only;
    bool in_module; /* it is a variable */
    struct clock uses;
    struct access *accesses;
    size_t access_count, access_capacity;
    struct region *next_dead;
};

/* One end of a copy. */
struct place {
    uintptr_t region; /* a handle, or 0 for pageable memory */
    size_t offset, pitch;
    char *bytes;
};

enum op_kind { OP_RECORD, OP_WAIT, OP_HOST_FUNC, OP_CALLBACK, OP_COPY, OP_FILL, OP_KERNEL };
enum op_state { QUEUED, EXECUTING, LASTING, AWAITING_CALLBACK, IN_CALLBACK };

enum side { ON_HOST, ON_DEVICE };

/* One end of a copy, as the caller gave it. */
struct address {
    enum side side;
    uintptr_t value;
    CUcontext context;          /* that the caller says it belongs to, if any */
    const struct device *owner; /* of a device address, when it was given */
    size_t pitch;
};

/* What a call asks of a stream, or a graph's node holds. It points into no object, so it can be
 * checked again at each launch. */
struct work {
    enum op_kind kind; /* OP_RECORD does nothing */
    const char *name;
    struct launch *launch;           /* OP_KERNEL; it is owned */
    struct address to, from;         /* OP_COPY; OP_FILL has no `from` */
    size_t size, rows, pattern_size; /* `size` is that of one row */
    uint32_t pattern;
    CUhostFn function; /* OP_HOST_FUNC */
    void *data;
};

struct node {
    struct work work;
    unsigned *parents, parent_count; /* indices, all below its own */
    unsigned owner;    /* its own index, or that of the child graph node that it is part of */
    bool is_child_end; /* it stands for the child graph whose nodes lie before it */
};

/* A graph, or an executable one. A child graph is copied in between two empty nodes. */
struct graph {
    struct object object;
    struct node *nodes;
    unsigned count, capacity;
    struct {
        struct stream *origin; /* NULL unless the graph is being captured */
        const struct thread *thread;
        CUstreamCaptureMode mode;
        bool invalidated;
        struct graph *next;
    } capture;
    /* Of an executable graph. */
    uintptr_t source;
    struct point last_launch; /* its end; number 0 if there was none */
    struct clock last_clock;
};

/* One launch of a graph. Its nodes are consecutive operations of a stream, in a seeded order. Their
 * clocks hold only what precedes the whole launch, and the order among them is kept here. */
struct replay {
    struct point start; /* the operation before the first node */
    uint64_t search;    /* counts the searches of `steps` */
    unsigned *stack;    /* for a search; one for each step */
    struct step {
        unsigned *parents, parent_count; /* indices of steps */
        uint64_t searched;
    } steps[]; /* in the order of their operations */
};

struct op {
    enum op_kind kind;
    enum op_state state;
    const char *name; /* of its call, or of its kernel */
    struct stream *stream;
    struct point point;
    uint64_t due;   /* QUEUED: when it may start. LASTING: when it may end */
    uint64_t gates; /* that must be open for it to end */
    CUresult fault; /* the sticky result that it raises */
    struct op *next;
    struct replay *replay; /* of a node, and of the OP_RECORD that ends the launch and frees it */
    bool is_node;
    union {
        uintptr_t event;
        struct point awaited;
        struct {
            CUhostFn function;
            CUstreamCallback callback;
            CUstream stream;
            void *data;
        } host;
        struct {
            struct place to, from;
            size_t size, rows, pattern_size; /* `size` is that of one row */
            uint32_t pattern;
            uint64_t *counter;
            bool pageable, host_to_host;
        } copy;
        struct launch *launch; /* one block of memory */
    };
    struct clock clock;
};

/* ---- The process and its threads ---- */

struct injection {
    enum call call;
    uint64_t seen, first, last; /* it fires while first <= seen <= last */
    CUresult result;
    bool sticky;
};

struct text {
    char bytes[8192];
    size_t length;
};

enum { MAX_ASKERS = 64 };

/* Since the last operation was enqueued. */
struct patience {
    bool is_over;
    unsigned count;
    struct asker {
        pid_t thread;
        struct point point;
        bool polls;
    } askers[MAX_ASKERS];
};

extern struct sim {
    cudasim_config config;
    bool configured, under_test, initialized, forked, exiting, capturing;
    uint64_t random;
    struct device devices[CUDASIM_MAX_DEVICES], *visible[CUDASIM_MAX_DEVICES];
    int visible_count;
    long pushes; /* not yet popped, on all threads */

    struct stream *streams[CUDASIM_MAX_STREAMS];
    unsigned slots;        /* ever used */
    struct clock observed; /* what some host thread has seen finish */
    uint64_t open_gates, ops, progress;
    uint64_t enqueued_at; /* of the last operation */
    struct patience patience;
    bool executing;         /* some thread runs an operation without the lock; only one does */
    struct graph *captures; /* in progress */
    struct op *calling;     /* what the callback thread runs */

    uint64_t calls[CALL_COUNT + 1];
    struct injection injections[CUDASIM_MAX_INJECTIONS];
    unsigned injection_count, call_watchers;
    cudasim_stats total; /* only what is not a sum over devices */
    struct text violations, leaks;
} sim;

enum { MAX_CONTEXT_DEPTH = 64 };

extern _Thread_local struct thread {
    unsigned epoch; /* a reset since then has cleared the rest */
    struct {
        struct device *device;
        bool pushed;
    } stack[MAX_CONTEXT_DEPTH];
    int depth;
    CUstreamCaptureMode capture_mode;
    bool in_callback;
    /* The call in progress. */
    const char *call;
    struct device *device; /* that it concerns */
    CUresult fault;        /* injected, and not yet handed to an operation */
    bool enqueued;
} self;

/* ---- entry.c ---- */

enum needs {
    NEEDS_INIT = 1,
    NEEDS_CONTEXT = 2 | NEEDS_INIT,    /* a live one must be current */
    MAY_NEED_CONTEXT = 4 | NEEDS_INIT, /* so, if config.events_need_context */
    USES_CONTEXT = 8 | NEEDS_CONTEXT,  /* the call concerns it, so it must be healthy */
    UNSAFE_IN_CAPTURE = 16
};

#define TRY(expression)                                                                            \
    do {                                                                                           \
        CUresult tried = (expression);                                                             \
        if (tried != CUDA_SUCCESS)                                                                 \
            return tried;                                                                          \
    } while (0)
#define REQUIRE(condition) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE)

/* Opens a driver call. Holds the lock until the function returns. */
#define ENTER(name, needs) ENTER_CALL(CALL_##name, needs)
#define ENTER_CALL(call, needs)                                                                    \
    __attribute__((cleanup(leave))) CUresult entered = enter(call, needs);                         \
    if (entered != CUDA_SUCCESS)                                                                   \
    return entered

CUresult enter(enum call call, unsigned needs);
void leave(const CUresult *entered);
void lock(void); /* the first one reads the environment */
void lock_for_fork(void);
void unlock(void);
bool is_the_lock(uintptr_t address);
void renew_lock(void); /* in a forked child */
void forget_threads(void);
/* Sleeps until the condition is signalled, or until `deadline` by now(). */
void sleep_on(pthread_cond_t *condition, uint64_t deadline);
void init_condition(pthread_cond_t *condition);
void await_change(void);
void announce_change(void);
/* Blocks the call in progress. Any object may be gone afterwards. */
CUresult block_until(struct device *device, bool (*done)(const void *arg), const void *arg);
/* The sticky result of the device, once it shows. Notes that the call concerns this device. */
CUresult check_health(struct device *device);
uint64_t now(void);
uint64_t next_random(uint64_t *state);
void *allocate(size_t size); /* zeroed; for the simulator's own records */
__attribute__((format(printf, 2, 3))) void append(struct text *text, const char *format, ...);
/* Records a violation by the call in progress. */
__attribute__((format(printf, 2, 3))) void flag(const char *rule, const char *format, ...);
#define REFUSE(result, ...) (flag(__VA_ARGS__), (result))

/* ---- loader.c, config.c, control.c ---- */

bool find_call(const char *name, enum call *out);
const char *call_name(enum call call);
int call_version(enum call call);
void configure(const cudasim_config *config);
void configure_from_environment(void);
void inject(const char *call, unsigned nth, unsigned times, int result, bool sticky);
void list_leaks(struct text *text);

/* ---- objects.c ---- */

void add_object(struct object *object, enum kind kind, struct device *device);
void remove_object(struct object *object);
void *peek_object(uintptr_t handle); /* NULL if it is gone */
/* Checks the handle and the health of its owner. `out` points to a pointer of the right type. */
CUresult find_object(const void *handle, enum kind kind, void *out);
void list_objects(const struct device *device, struct text *text);
void destroy_objects(const struct device *device);

/* ---- contexts.c ---- */

CUresult find_device(CUdevice ordinal, struct device **out);
CUresult find_context(CUcontext context, struct device **out);
struct device *current_device(void);
CUresult require_current(const struct device *owner);

/* ---- streams.c, modules.c, linker.c, memory.c ---- */

CUresult find_stream(CUstream handle, struct stream **out);
/* The same, once it can take work: its queue has room, or its capture is still valid. */
CUresult find_stream_with_room(CUstream handle, struct stream **out);
/* `after` is all that `point` follows. */
CUresult query_point(struct point point, const struct clock *after);
CUresult await_point(struct point point, const struct clock *after);
void destroy_module(struct module *module);
void destroy_link(struct object *object);
struct region *region_on_device(uintptr_t address);
struct region *region_on_host(uintptr_t address, size_t size); /* any that overlaps */
bool is_device_address(uintptr_t address);
bool span_holds(const struct span *span, uintptr_t address, size_t size);
struct region *new_variable(size_t size);
/* The address of a variable of the module with this handle, or 0. */
uintptr_t find_variable(uintptr_t module, const char *name, size_t *size);
void destroy_region(struct region *region);
void free_dead_regions(void);

/* ---- work.c, launch.c, copies.c ---- */

/* Whether `device` can do the work now. */
CUresult check_work(struct device *device, const struct work *work);
struct op *enqueue_work(struct stream *stream, const struct work *work); /* once checked */
/* Checks the work, and enqueues or captures it. */
CUresult submit_work(struct stream *stream, const struct work *work);
struct work clone_work(const struct work *work);
void free_work(struct work *work);

/* For the current device. The caller frees the work. */
CUresult describe_launch(const CUDA_KERNEL_NODE_PARAMS_v1 *params, struct work *out);
CUresult check_launch(const struct device *device, const struct launch *launch);
struct launch *clone_launch(const struct launch *launch);
struct op *enqueue_launch(struct stream *stream, const struct launch *launch);

CUresult describe_copy(const CUDA_MEMCPY3D *params, struct work *out);
CUresult describe_fill(const CUDA_MEMSET_NODE_PARAMS *params, struct work *out);
CUresult check_transfer(struct device *device, const struct work *work);
struct op *enqueue_transfer(struct stream *stream, const struct work *work);
/* Whether an executable graph may change from the one copy or memset to the other. */
bool is_same_route(const struct work *old, const struct work *new);

/* ---- graphs.c, capture.c ---- */

struct graph *new_graph(enum kind kind, struct device *device);
void destroy_graph(struct graph *graph);
/* Copies its arguments, and gives the node's index. NULL work makes an empty node. */
unsigned add_node(struct graph *graph, const struct work *work, const unsigned *parents,
                  unsigned count);
void copy_nodes(struct graph *to, const struct graph *from, const unsigned *root);
CUgraphNode node_handle(const struct graph *graph, unsigned index);
CUresult find_node(const struct graph *graph, CUgraphNode handle, unsigned *out);
/* Refuses the forms that CUDA 12 added on an older driver. */
CUresult require_cuda_12(void);
CUresult shorten_params(const CUDA_KERNEL_NODE_PARAMS_v2 *params, CUDA_KERNEL_NODE_PARAMS_v1 *out);

/* Each of these refuses a call that a capture forbids, and invalidates that capture. */
CUresult check_unsafe_call(void);
CUresult require_uncaptured_stream(struct stream *stream);
CUresult require_uncaptured_event(const struct event *event);
CUresult capture_wait(struct stream *stream, const struct event *event);
void abandon_capture(struct graph *graph); /* if there is one */

/* ---- order.c ---- */

void merge(struct clock *into, const struct clock *other);
void note_use(struct clock *uses, struct point point);
/* Flags a use that is not in `seen`. */
void check_unused(const struct clock *uses, const struct clock *seen, const char *what);
/* Flags an earlier access that conflicts with this one and is not ordered before it. */
void check_access(struct region *region, const struct op *op, size_t offset, size_t size, int mode);

/* ---- patience.c ---- */

/* For a query that would report something new. */
bool program_waits(struct point asked);

/* ---- engine.c ---- */

struct op *enqueue(struct stream *stream, enum op_kind kind);
bool is_done(struct point point);
bool is_lost(struct point point);
void wake_engine(void);
void run_what_can_run(void);
bool step_despite_holds(void);
bool is_settled(void); /* nothing will happen unless a test or a callback acts */
void await_no_execution(void);
void raise_fault(struct device *device, CUresult result);
CUresult wait_for_device(struct device *device);
void drop_all_work(void);
void stop_idle_threads(void);
void renew_engine(void); /* at load time, and in a forked child */
/* Each drops the lock while it works. */
void run_copy(struct op *op);
void run_kernel(struct op *op);

#endif
