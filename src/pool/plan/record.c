#include "pool/plan/record.h"

#include "base/alloc.h"
#include "base/log.h"
#include "base/text.h"
#include "pool/task/memory.h"

#include <stdio.h>
#include <string.h>

#define FIRST_ROOM 16
#define CHUNK_SIZE 4096

typedef struct lp__plan_chunk {
    struct lp__plan_chunk *next;
    size_t size, used; /* in bytes from the chunk's start */
} chunk;

typedef struct lp__kept {
    struct lp__kept *next;
    void *data;
    lp_drop_fn *drop;
} kept;

/* A step's handle is a task that has finished with LP_ERR_STATE, so that every call on handles is
 * safe with it, and none has to test for it first. */
typedef struct handle {
    lp_task task;
    uint64_t plan_serial;
    uint32_t number;
} handle;

int lp__plan_refuse(int error, const lp_task_options *options, const char *reason) {
    char name[512];
    if (options && options->name)
        lp__log("task \"%s\" is refused: %s", lp__printable(name, sizeof name, options->name),
                reason);
    else
        lp__log("a call is refused: %s", reason);
    return error;
}

int lp__check_no_step_is_parent(const lp_task_options *options) {
    for (size_t i = 0; i < options->after_count; i++)
        if (lp__task_is_step(options->after[i]))
            return lp__plan_refuse(LP_ERR_INVALID, options,
                                   "a recorded step is a parent only within its plan");
    return 0;
}

/* ---- Memory ---- */

void *lp__plan_store(lp_plan *plan, size_t size, size_t alignment) {
    chunk *last = plan->chunks;
    if (!last || last->used + alignment + size > last->size) {
        size_t bytes = LP_CACHE_LINE + size + CHUNK_SIZE;
        if (!(last = lp__alloc(bytes)))
            return NULL;
        *last = (chunk){plan->chunks, bytes, sizeof *last};
        plan->chunks = last;
    }
    size_t offset = (last->used + alignment - 1) & -alignment;
    last->used = offset + size;
    return (char *)last + offset;
}

/* Returns the array with room for `needed` elements, or NULL if it is as it was. */
static void *grown(void *array, size_t element, uint32_t *room, uint32_t needed) {
    if (array && needed <= *room)
        return array;
    uint32_t more = needed + needed / 2 + FIRST_ROOM;
    void *larger = lp__alloc(more * element);
    if (!larger)
        return NULL;
    if (array)
        memcpy(larger, array, *room * element);
    lp__free(array);
    *room = more;
    return larger;
}

int lp_plan_create(lp_pool *pool, lp_plan **out) {
    static LP_ATOMIC(uint64_t) last_serial; /* creators */
    if (!out)
        return LP_ERR_INVALID;
    lp__process_prepare();
    lp_plan *plan = *out = lp__alloc_zeroed(sizeof *plan);
    if (!plan)
        return LP_ERR_MEMORY;
    plan->pool = pool;
    plan->serial = lp__fetch_add(&last_serial, 1, LP_RELAXED);
    plan->epoch = lp__fork_epoch;
    pthread_mutex_init(&plan->lock, NULL);
    pthread_mutex_init(&plan->series.lock, NULL);
    lp__store(&plan->references, 1, LP_RELAXED);
    return 0;
}

void lp__plan_retain(lp_plan *plan) {
    lp__fetch_add(&plan->references, 1, LP_RELAXED);
}

void lp__plan_drop_batches(lp_plan *plan) {
    for (uint32_t number = 0; number < plan->step_count; number++) {
        lp__step *step = &plan->steps[number];
        if (step->batch)
            step->work.layer.type->drop_batch(step->batch->data);
        lp__free(step->batch);
        step->batch = NULL;
    }
}

static void free_plan(lp_plan *plan) {
    lp__plan_drop_batches(plan);
    for (uint32_t number = 0; number < plan->step_count; number++) {
        const lp__step_kind *layer = &plan->steps[number].work.layer;
        if (layer->type && layer->type->drop)
            layer->type->drop(layer->data);
    }
    for (const kept *item = plan->kept; item; item = item->next)
        item->drop(item->data);
    for (chunk *next; plan->chunks; plan->chunks = next) {
        next = plan->chunks->next;
        lp__free(plan->chunks);
    }
    lp_release(plan->last_run);
    pthread_mutex_destroy(&plan->lock);
    pthread_mutex_destroy(&plan->series.lock);
    lp__free(plan->steps);
    lp__free(plan->parents);
    lp__free(plan->replays);
    lp__free(plan->children);
    lp__free(plan);
}

/* A fork may have cut a change to the plan short, so a child leaves it alone. */
void lp_plan_release(lp_plan *plan) {
    /* acq_rel: every holder's accesses come before the last holder's free. */
    if (plan && plan->epoch == lp__fork_epoch &&
        lp__fetch_sub(&plan->references, 1, LP_ACQ_REL) == 1)
        free_plan(plan);
}

/* ---- Changing a plan ---- */

static int refuse(int error, const lp_task_options *options, const char *reason,
                  const char **refusal) {
    if (!refusal)
        return lp__plan_refuse(error, options, reason);
    *refusal = reason;
    return error;
}

/* Takes the lock, unless it returns an error. `refusal` is as in lp__step_kind. */
static int begin_change(lp_plan *plan, const lp_task_options *options, const char **refusal) {
    if (plan->epoch != lp__fork_epoch)
        return LP_ERR_FORKED;
    pthread_mutex_lock(&plan->lock);
    if (!plan->replays)
        return 0;
    pthread_mutex_unlock(&plan->lock);
    return refuse(LP_ERR_STATE, options, "a plan cannot change once it is submitted", refusal);
}

int lp_plan_values(lp_plan *plan, size_t size, void **out) {
    if (out)
        *out = NULL;
    if (!plan || !out || !size)
        return LP_ERR_INVALID;
    int error =
        size > LP_MAX_ARG_SIZE - LP_CACHE_LINE ? LP_ERR_LIMIT : begin_change(plan, NULL, NULL);
    if (error)
        return error;
    if (plan->values_size) {
        error = LP_ERR_STATE;
    } else if ((*out = lp__plan_store(plan, size, LP_CACHE_LINE))) {
        plan->values_size = size;
        /* release: to lp__plan_values_at, which takes no lock. */
        lp__store(&plan->values, memset(*out, 0, size), LP_RELEASE);
    } else {
        error = LP_ERR_MEMORY;
    }
    pthread_mutex_unlock(&plan->lock);
    return error;
}

size_t lp__plan_values_at(lp_plan *plan, const void *address) {
    /* acquire: from lp_plan_values. */
    const char *values = lp__load(&plan->values, LP_ACQUIRE);
    size_t offset = (uintptr_t)address - (uintptr_t)values;
    return values && offset < plan->values_size ? plan->values_size - offset : 0;
}

int lp_plan_keep(lp_plan *plan, void *data, lp_drop_fn *drop) {
    int error = plan && drop ? begin_change(plan, NULL, NULL) : LP_ERR_INVALID;
    if (error)
        return error;
    kept *item = lp__plan_store(plan, sizeof *item, alignof(kept));
    if (item) {
        *item = (kept){plan->kept, data, drop};
        plan->kept = item;
    }
    pthread_mutex_unlock(&plan->lock);
    return item ? 0 : LP_ERR_MEMORY;
}

int lp__plan_intercept(lp_plan *plan, lp__intercept_fn *call, void *data) {
    int error = begin_change(plan, NULL, NULL);
    if (error)
        return error;
    const lp__interceptor *same = plan->interceptors;
    while (same && (same->call != call || same->data != data))
        same = same->next;
    lp__interceptor *item =
        same ? NULL : lp__plan_store(plan, sizeof *item, alignof(lp__interceptor));
    if (item) {
        *item = (lp__interceptor){plan->interceptors, call, data};
        plan->interceptors = item;
    }
    pthread_mutex_unlock(&plan->lock);
    return same || item ? 0 : LP_ERR_MEMORY;
}

/* ---- Steps ---- */

const char *lp__step_name(const lp_plan *plan, uint32_t number, lp__step_label *label) {
    if (plan->steps[number].name)
        return plan->steps[number].name;
    (void)snprintf(label->text, sizeof label->text, "step %u", number + 1);
    return label->text;
}

static handle *handle_of(lp_task *task) {
    return LP_CONTAINER(task, handle, task);
}

static handle *handle_new(const lp_plan *plan) {
    handle *self = lp__record_new(sizeof *self);
    if (!self)
        return NULL;
    memset(self, 0, sizeof *self);
    lp__node_init(&self->task.node, 1, LP_CLAIMED);
    lp__node_finish(&self->task.node);
    self->task.epoch = (uint16_t)lp__fork_epoch;
    lp__store(&self->task.status, LP_ERR_STATE, LP_RELAXED);
    lp__store(&self->task.observed, true, LP_RELAXED);
    self->plan_serial = plan->serial;
    return self;
}

static const char *fault_in(const lp__step_work *work, void *arg, const lp_task_options *options) {
    if (options->group)
        return "a step cannot have a group; give one to the run";
    if (options->timed)
        return "a step cannot be timed; time the run, or trace it";
    if (work->kind == LP_TASK_MANUAL && !work->run.start)
        return "a manual step needs a `start`, which gets the task to complete in each run";
    size_t in_values = lp__plan_values_at(options->plan, arg);
    if (in_values && in_values < options->arg_size)
        return "its argument runs past the end of the plan's values";
    for (size_t i = 0; i < options->after_count; i++)
        if (options->after[i] &&
            (!lp__task_is_step(options->after[i]) ||
             handle_of(options->after[i])->plan_serial != options->plan->serial))
            return "a step's parents must be steps of its plan; give others to the run";
    return NULL;
}

const char *lp__plan_fault_in(const lp_task_options *options) {
    return fault_in(&(lp__step_work){0}, NULL, options);
}

static bool make_room(lp_plan *plan, uint32_t parents) {
    lp__step *steps = grown(plan->steps, sizeof *steps, &plan->step_room, plan->step_count + 1);
    if (!steps)
        return false;
    plan->steps = steps;
    uint32_t *edges =
        grown(plan->parents, sizeof *edges, &plan->parent_room, plan->parent_count + parents);
    if (edges)
        plan->parents = edges;
    return edges != NULL;
}

/* A type's alignment divides its size. malloc's is the least, for flexible arrays. */
static bool copy_arg(lp_plan *plan, lp__step *step, size_t size) {
    size_t bits = size | LP_CACHE_LINE, alignment = bits & -bits;
    char *both = lp__plan_store(
        plan, 2 * size, alignment < alignof(max_align_t) ? alignof(max_align_t) : alignment);
    if (!both)
        return false;
    step->original = memcpy(both + size, step->arg, size);
    step->arg = memcpy(both, step->original, size);
    step->arg_size = (uint32_t)size;
    return true;
}

static bool copy_name(lp_plan *plan, lp__step *step, const char *name) {
    size_t size = strlen(name) + 1;
    char *copy = lp__plan_store(plan, size, 1);
    step->name = copy ? memcpy(copy, name, size) : NULL;
    return copy != NULL;
}

/* Under the lock. */
static int append(lp_plan *plan, const lp__step *wanted, const lp_task_options *options) {
    if (plan->step_count == LP_MAX_STEPS ||
        options->after_count > LP_MAX_EDGES - plan->parent_count)
        return LP_ERR_LIMIT;
    if (!make_room(plan, (uint32_t)options->after_count))
        return LP_ERR_MEMORY;
    lp__step *step = &plan->steps[plan->step_count];
    *step = *wanted;
    lp__step_label label;
    bool is_call = step->work.kind == LP_TASK_PLAIN && !step->work.layer.type;
    const char *name =
        options->name || is_call ? options->name : lp__step_name(plan, plan->step_count, &label);
    if ((name && !copy_name(plan, step, name)) ||
        (options->arg_size && !lp__plan_values_at(plan, step->arg) &&
         !copy_arg(plan, step, options->arg_size)))
        return LP_ERR_MEMORY;
    step->first_parent = plan->parent_count;
    for (size_t i = 0; i < options->after_count; i++)
        if (options->after[i])
            plan->parents[plan->parent_count++] = handle_of(options->after[i])->number |
                                                  (i < options->order_only ? LP_ORDER_ONLY : 0);
    step->parent_count = plan->parent_count - step->first_parent;
    plan->step_count++;
    if (step->work.layer.watcher)
        plan->watcher = step->work.layer.watcher;
    return 0;
}

int lp__step_record(lp_pool *pool, const lp__step_work *work, void *arg,
                    const lp_task_options *options, lp_task **out) {
    lp_plan *plan = options->plan;
    if (options->arg_size && !arg)
        return LP_ERR_INVALID;
    const char *fault = fault_in(work, arg, options);
    int error = fault ? refuse(LP_ERR_INVALID, options, fault, work->layer.refusal)
                      : begin_change(plan, options, work->layer.refusal);
    if (error)
        return error;
    const lp__step wanted = {.work = *work,
                             .arg = arg,
                             .grain = options->grain,
                             .concurrency = options->concurrency,
                             .cleanup = options->cleanup,
                             .pool = pool == plan->pool ? NULL : pool,
                             .priority = options->priority};
    handle *made = out ? handle_new(plan) : NULL;
    error = out && !made ? LP_ERR_MEMORY : append(plan, &wanted, options);
    uint32_t number = plan->step_count - 1;
    pthread_mutex_unlock(&plan->lock);
    if (made && error) {
        lp__record_free(made);
    } else if (made) {
        made->number = number;
        *out = &made->task;
    }
    return error;
}
