#include "pool/submit.h"

#include "base/sized.h"
#include "pool/loop/loop.h"
#include "pool/plan/record.h"
#include "pool/sched/credit.h"
#include "pool/sched/manual.h"
#include "pool/sched/ready.h"
#include "pool/stall.h"
#include "pool/task/memory.h"
#include "pool/task/track.h"
#include "trace/switch.h"

#include <string.h>

/* So that each public call gets a copy without the branches that its kind of task cannot take. */
#define SPECIALISED static inline __attribute__((always_inline))

#define FEW_PARENTS 8

typedef struct request {
    lp__task_kind kind;
    lp_fn *plain;
    lp_range_fn *range;
    lp_start_fn *start;
    void *arg;
    size_t count;
    const lp_task_options *options; /* checked, and not NULL */
    const lp__ownership *ownership;
    lp__loop *spare; /* set for lp_for only */
    lp_group *scope;
    bool never_tracked; /* tracking has been seen to be off */
    bool is_strand;
} request;

typedef struct layout {
    size_t arg_offset, name_offset, name_size, size;
    uint32_t edges; /* the most that it can need */
    uint8_t flags;
    bool foreign; /* it has a parent in another pool */
} layout;

static const lp_task_options defaults;

int lp__task_options_read(const lp_task_options **given, size_t size, lp_task_options *scratch) {
    if (*given && size != sizeof *scratch) {
        int error = lp__read_sized(scratch, sizeof *scratch, *given, size);
        if (error)
            return error;
        *given = scratch;
    }
    const lp_task_options *options = *given;
    if (!options)
        return 0;
    if (options->after_count > LP_MAX_PARENTS || options->arg_size > LP_MAX_ARG_SIZE ||
        (options->name && strnlen(options->name, LP_MAX_NAME + 1) > LP_MAX_NAME))
        return LP_ERR_LIMIT;
    if ((options->after_count && !options->after) || (unsigned)options->priority >= LP_PRIORITIES ||
        options->order_only > options->after_count)
        return LP_ERR_INVALID;
    return options->group && options->group != &lp__no_scope &&
                   options->group->epoch != lp__fork_epoch
               ? LP_ERR_FORKED
               : 0;
}

/* ---- The record ---- */

SPECIALISED lp_task *ordering_parent(const request *wanted) {
    return wanted->ownership ? wanted->ownership->ordered_after : NULL;
}

/* Once false, it stays so. */
SPECIALISED bool needs_edge(lp_task *parent) {
    return parent && !(lp__node_is_finished(&parent->node) && lp__task_status(parent) == 0);
}

SPECIALISED void count_edges(layout *planned, const request *wanted, const lp_pool *pool) {
    const lp_task_options *options = wanted->options;
    for (size_t i = 0; i < options->after_count; i++) {
        lp_task *parent = options->after[i];
        if (!parent)
            continue;
        lp__prefetch(parent); /* we link to it, or its holder is likely to release it */
        planned->edges += needs_edge(parent);
        planned->foreign |= parent->pool != pool;
    }
    if (ordering_parent(wanted)) {
        planned->edges++;
        planned->foreign |= ordering_parent(wanted)->pool != pool;
    }
}

SPECIALISED bool needs_lp_complete_only(const request *wanted) {
    return wanted->kind == LP_TASK_MANUAL && !wanted->start;
}

SPECIALISED layout lay_out(const request *wanted, const lp_pool *pool) {
    const lp_task_options *options = wanted->options;
    layout result = {.size = lp__head_size(wanted->kind)};
    count_edges(&result, wanted, pool);
    if (result.foreign || (needs_lp_complete_only(wanted) && !wanted->ownership))
        result.flags |= LP_IS_LISTED;
    if (ordering_parent(wanted) || options->order_only)
        result.flags |= LP_IS_ORDERED;
    if (options->timed)
        result.flags |= LP_IS_TIMED;
    if (wanted->is_strand)
        result.flags |= LP_IS_STRAND;
    if (!wanted->never_tracked && lp__is_tracking())
        result.flags |= LP_IS_TRACKED;
    if (result.flags || options->cleanup || options->group || options->name || wanted->scope) {
        result.flags |= LP_HAS_EXTRAS;
        result.size += lp__extras_size(result.flags);
    }
    result.size += result.edges * sizeof(lp__edge);
    if (options->arg_size) {
        /* A type's alignment divides its size. malloc's is the least, for flexible arrays. */
        size_t bits = options->arg_size | LP_CACHE_LINE, alignment = bits & -bits;
        if (alignment < alignof(max_align_t))
            alignment = alignof(max_align_t);
        result.arg_offset = (result.size + alignment - 1) & -alignment;
        result.size = result.arg_offset + options->arg_size;
    }
    if (options->name) {
        result.name_offset = result.size;
        result.name_size = strlen(options->name) + 1;
        result.size += result.name_size;
    }
    if (result.size > LP_MAX_RECORD)
        result.flags |= LP_IS_LARGE;
    return result;
}

/* All but the node and the edges. */
SPECIALISED void fill(lp_task *task, lp_pool *pool, const request *wanted, const layout *planned) {
    const lp_task_options *options = wanted->options;
    char *bytes = (char *)task;
    lp__entry_init(&task->entry, LP_ENTRY_TASK, options->priority);
    task->pool = pool;
    task->arg = options->arg_size
                    ? memcpy(bytes + planned->arg_offset, wanted->arg, options->arg_size)
                    : wanted->arg;
    lp__runner_clear(&task->runner);
    task->cause.detail = NULL;
    lp__store(&task->status, 0, LP_RELAXED);
    task->edge_count = 0;
    task->epoch = (uint16_t)lp__fork_epoch;
    task->kind = (uint8_t)wanted->kind;
    task->flags = planned->flags;
    task->inherited = false;
    lp__store(&task->cancelled, false, LP_RELAXED);
    lp__store(&task->observed, false, LP_RELAXED);
    lp__flag_init(&task->is_walked);

    if (planned->flags & LP_HAS_EXTRAS) {
        lp__extras *extras = lp__extras_of(task);
        extras->cleanup = options->cleanup;
        extras->group = options->group;
        extras->scope = wanted->scope;
        extras->order_only = 0;
        extras->name = options->name
                           ? memcpy(bytes + planned->name_offset, options->name, planned->name_size)
                           : NULL;
    }
    if (wanted->kind == LP_TASK_PLAIN) {
        task->run.plain = wanted->plain;
    } else if (wanted->kind == LP_TASK_LOOP) {
        task->run.range = wanted->range;
        lp__loop_init(lp__loop_of(task), wanted->count, options);
    } else {
        task->run.start = wanted->start;
        lp__manual_init(lp__manual_of(task), wanted->ownership);
    }
    if (wanted->spare) {
        lp__loop_of(task)->caller = lp__own_frame;
        lp__loop_of(task)->stays_on_caller =
            planned->flags & LP_IS_ON_STACK || lp__load(&pool->threads, LP_RELAXED) == 1;
    }
    if (wanted->scope && lp__holds_scope(task))
        lp__wait_group_retain(&wanted->scope->count);
}

/* ---- The graph ---- */

/* True if the parent will satisfy the task. A finished one keeps its edge, for its status. */
SPECIALISED bool add_edge(lp_task *task, lp__edge *edge, lp_task *parent) {
    edge->child = &task->node;
    edge->parent = &parent->node;
    lp__node_retain(&parent->node);
    return !lp__task_is_inherited(parent) && lp__node_link(&parent->node, edge);
}

/* Returns how many parents are unfinished. */
SPECIALISED uint32_t link_to_parents(lp_task *task, const request *wanted) {
    const lp_task_options *options = wanted->options;
    lp__edge *edges = lp__edges_of(task);
    uint32_t count = 0, linked = 0;
    if (ordering_parent(wanted))
        linked += add_edge(task, &edges[count++], ordering_parent(wanted));
    for (size_t i = 0; i < options->order_only; i++)
        if (needs_edge(options->after[i]))
            linked += add_edge(task, &edges[count++], options->after[i]);
    if (ordering_parent(wanted) || options->order_only)
        lp__extras_of(task)->order_only = count;
    for (size_t i = options->order_only; i < options->after_count; i++)
        if (needs_edge(options->after[i]))
            linked += add_edge(task, &edges[count++], options->after[i]);
    task->edge_count = count;
    return linked;
}

/* Either a cancel or a destroy finds the task in a task list, or we see here that it has begun. */
static void enlist(lp_task *task, bool foreign) {
    lp__extras *extras = lp__extras_of(task);
    /* seq_cst: a waiter reads it after registering with the pool's helpers, or with the task list
     * that we then add to. A run of a plan can come to depend on another pool during a wait for it.
     */
    if (foreign && !lp__exchange(&task->pool->has_foreign_edge, true, LP_SEQ_CST))
        lp__notify(&task->pool->helpers);
    if (extras->group)
        lp__group_list(task);
    if (!(task->flags & LP_IS_LISTED))
        return;
    lp__task_list_add(&task->pool->listed, &extras->in_pool, task);
    /* seq_cst: against lp_pool_destroy's store. */
    if (lp__task_is_cancelled(task) || lp__load(&task->pool->state, LP_SEQ_CST) != LP_POOL_OPEN)
        lp__manual_abandon(task);
}

/* True if the task is ready, and the caller has the queue's reference. `*out` is set after reading
 * `after`, into which it may point, and before the task can run, since that may read it. */
SPECIALISED bool connect(lp__thread_state *thread, lp_task *task, const request *wanted,
                         const layout *planned, lp_task **out) {
    lp_group *group = wanted->options->group;
    bool listed = planned->flags & (LP_IS_LISTED | LP_IS_TRACKED);
    if (group) {
        lp__group_add(group, task);
        lp__credit_submit(thread, group);
        task->entry.is_unlisted = wanted->kind == LP_TASK_PLAIN && !listed && !out &&
                                  !planned->edges && thread && lp__credit_covers(thread, group);
        if (task->entry.is_unlisted)
            thread->credit.has_unlisted = true;
        else
            listed = true;
    }
    uint32_t parents = planned->edges;
    uint32_t references =
        (uint32_t)!wanted->spare + (out != NULL) + (wanted->kind == LP_TASK_MANUAL);
    uint32_t pending = wanted->spare ? LP_CLAIMED : parents || listed ? parents + 1 : 0;
    lp__node_init(&task->node, references, pending);
    uint32_t linked = parents ? link_to_parents(task, wanted) : 0;
    if (planned->flags & LP_IS_TRACKED) {
        lp__track_submitted(task, wanted->options, wanted->ownership);
        lp__stall_notice_task();
    }
    if (wanted->ownership && wanted->ownership->second_handle)
        lp_retain(*wanted->ownership->second_handle = task);
    if (out)
        *out = task;
    if (listed)
        enlist(task, planned->foreign);
    return !wanted->spare && (!pending || lp__node_satisfy(&task->node, pending - linked));
}

/* ---- Submitting ---- */

/* For a submission that has been admitted. */
static LP_RARE int refuse(lp_pool *pool, const lp__thread_state *thread, int error) {
    if (!thread)
        lp__finished_outside(pool);
    return error;
}

SPECIALISED int submit(lp_pool *pool, const request *wanted, lp_task **out) {
    if (wanted->options->arg_size && !wanted->arg)
        return LP_ERR_INVALID;
    lp__thread_state *thread = lp__working_thread(lp__pool_or_default(pool));
    int error = thread ? 0 : lp__admit(&pool);
    if (error)
        return error;
    pool = thread ? thread->pool : pool;

    layout planned = lay_out(wanted, pool);
    if (planned.foreign) { /* as the handle of a recorded step is, which is in no pool */
        const lp_task_options parents = {.after = wanted->options->after,
                                         .after_count = wanted->options->after_count,
                                         .name = wanted->options->name};
        if ((error = lp__check_no_step_is_parent(&parents)))
            return refuse(pool, thread, error);
    }
    lp_task *task =
        planned.flags & LP_IS_LARGE ? lp__large_new(planned.size) : lp__record_new(planned.size);
    if (!task && wanted->spare && planned.size == sizeof *wanted->spare) {
        task = &wanted->spare->task;
        planned.flags |= LP_IS_ON_STACK;
    }
    if (!task)
        return refuse(pool, thread, LP_ERR_MEMORY);
    if (thread)
        lp__count_submit(&thread->tasks);
    fill(task, pool, wanted, &planned);
    if (!connect(thread, task, wanted, &planned, out))
        return 0;
    if (needs_lp_complete_only(wanted))
        lp__manual_pass(task);
    else
        lp__ready_push(pool, thread, &task->entry, 0);
    return 0;
}

SPECIALISED bool names_scope(const lp_task_options *options) {
    return options->group && (options->group->is_scope || options->group == &lp__no_scope);
}

SPECIALISED bool may_be_scoped(const lp_task_options *options) {
    return lp__own_scope() || options->priority == LP_PRIORITY_BACKGROUND || names_scope(options);
}

static LP_RARE int submit_scoped(lp_pool *pool, request wanted, lp_task **out) {
    lp_task_options options = *wanted.options;
    int error = lp__pool_from_scope(&pool, options.group);
    if (error)
        return error;
    wanted.scope = lp__scope_apply(&options, !wanted.spare);
    wanted.options = &options;
    return submit(pool, &wanted, out);
}

static LP_RARE int record(lp_pool *pool, request wanted, lp_task **out) {
    lp__step_work work = {.kind = wanted.kind, .count = wanted.count};
    if (wanted.kind == LP_TASK_PLAIN)
        work.run.plain = wanted.plain;
    else if (wanted.kind == LP_TASK_LOOP)
        work.run.range = wanted.range;
    else
        work.run.start = wanted.start;
    return lp__step_record(pool, &work, wanted.arg, wanted.options, out);
}

/* Checks the caller's options, and clears `*out` if the submission is refused. */
SPECIALISED int check_and_submit(lp_pool *pool, request wanted, size_t size, lp_task **out) {
    lp_task_options scratch;
    const lp_task_options *options = wanted.options;
    int error = options ? lp__task_options_read(&options, size, &scratch) : 0;
    wanted.options = wanted.options ? options : &defaults;
    if (!error && wanted.kind == LP_TASK_LOOP)
        error = lp__loop_check(wanted.count, wanted.options->grain);
    if (!error && needs_lp_complete_only(&wanted) && !out)
        error = LP_ERR_INVALID;
    if (!error && wanted.options->plan)
        error = record(pool, wanted, out);
    else if (!error)
        error = may_be_scoped(wanted.options) ? submit_scoped(pool, wanted, out)
                                              : submit(pool, &wanted, out);
    if (error && out)
        *out = NULL;
    return error;
}

static LP_RARE int submit_with_options(lp_pool *pool, lp_fn *run, void *arg,
                                       const lp_task_options *options, size_t size, lp_task **out) {
    request wanted = {.kind = LP_TASK_PLAIN, .plain = run, .arg = arg, .options = options};
    return check_and_submit(pool, wanted, size, out);
}

static bool is_small(const lp_task_options *options) {
    return !((uintptr_t)options->cleanup | (uintptr_t)options->name | (uintptr_t)options->plan |
             options->order_only | (unsigned)((int)options->priority | options->timed)) &&
           options->arg_size <= LP_CACHE_LINE;
}

typedef struct small_options {
    lp_task *const *after;
    size_t after_count, arg_size;
    lp_group *group;
} small_options;

/* The options come by value, so that the caller's stay in registers. */
static LP_RARE int submit_small_in_scope(lp_pool *pool, lp_fn *run, void *arg, lp_task **out,
                                         small_options given) {
    const lp_task_options options = {.after = given.after,
                                     .after_count = given.after_count,
                                     .arg_size = given.arg_size,
                                     .group = given.group};
    return submit_with_options(pool, run, arg, &options, sizeof options, out);
}

SPECIALISED int submit_small(lp_pool *pool, lp_fn *run, void *arg, const lp_task_options *options,
                             lp_task **out) {
    if (lp__own_scope())
        return submit_small_in_scope(pool, run, arg, out,
                                     (small_options){options->after, options->after_count,
                                                     options->arg_size, options->group});
    request wanted = {.kind = LP_TASK_PLAIN, .plain = run, .arg = arg, .never_tracked = true};
    wanted.options = options;
    int error = submit(pool, &wanted, out);
    if (error && out)
        *out = NULL;
    return error;
}

static LP_RARE int submit_with_parents(lp_pool *pool, lp_fn *run, void *arg,
                                       const lp_task_options *given, lp_task **out) {
    const lp_task_options options = {
        .after = given->after, .after_count = given->after_count, .arg_size = given->arg_size};
    return submit_small(pool, run, arg, &options, out);
}

static LP_RARE int submit_closure(lp_pool *pool, lp_fn *run, void *arg, size_t arg_size,
                                  lp_task **out) {
    if (arg_size > LP_CACHE_LINE)
        __builtin_unreachable();
    return submit_small(pool, run, arg, &(lp_task_options){.arg_size = arg_size}, out);
}

static LP_RARE int submit_member(lp_pool *pool, lp_fn *run, void *arg, const lp_task_options *given,
                                 lp_task **out) {
    const lp_task_options options = {.arg_size = given->arg_size, .group = given->group};
    return submit_small(pool, run, arg, &options, out);
}

static LP_RARE int submit_bare(lp_pool *pool, lp_fn *run, void *arg, lp_task **out) {
    return submit_small(pool, run, arg, &defaults, out);
}

/* Most tasks have no options, or only a small argument and a few parents or a group. Those get
 * copies of submit() from which the compiler has removed all else. This function reads no
 * thread-local variable, for which the compiler would save all the arguments. */
int lp_submit_sized(lp_pool *pool, lp_fn *run, void *arg, const lp_task_options *options,
                    size_t size, lp_task **out) {
    if (lp__may_be_tracking() || (options && (size != sizeof *options || !is_small(options))))
        return submit_with_options(pool, run, arg, options, size, out);
    if (!options)
        return submit_bare(pool, run, arg, out);
    if (!options->after_count && !options->group)
        return submit_closure(pool, run, arg, options->arg_size, out);
    if (!options->after_count && options->group->epoch == lp__fork_epoch && !names_scope(options))
        return submit_member(pool, run, arg, options, out);
    if (!options->group && options->after_count <= FEW_PARENTS && options->after)
        return submit_with_parents(pool, run, arg, options, out);
    return submit_with_options(pool, run, arg, options, size, out);
}

int lp_submit_for_sized(lp_pool *pool, size_t count, lp_range_fn *run, void *arg,
                        const lp_task_options *options, size_t size, lp_task **out) {
    request wanted = {
        .kind = LP_TASK_LOOP, .range = run, .arg = arg, .count = count, .options = options};
    return check_and_submit(pool, wanted, size, out);
}

int lp__submit_in_place(lp_pool *pool, size_t count, lp_range_fn *run, void *arg,
                        const lp_task_options *options, lp__loop *spare, lp_task **out) {
    request wanted = {.kind = LP_TASK_LOOP, .range = run, .arg = arg, .count = count};
    wanted.spare = spare;
    if (!options && !lp__may_be_tracking() && !lp__own_scope()) {
        wanted.options = &defaults;
        wanted.never_tracked = true;
        return submit(pool, &wanted, out);
    }
    wanted.options = options ? options : &defaults;
    int error = lp__loop_check(count, wanted.options->grain);
    if (error)
        return error;
    return may_be_scoped(wanted.options) ? submit_scoped(pool, wanted, out)
                                         : submit(pool, &wanted, out);
}

int lp__submit_strand(lp_pool *pool, lp_fn *run, void *arg, size_t size, lp_group *group,
                      lp_task *parent) {
    request wanted = {.kind = LP_TASK_PLAIN, .plain = run, .arg = arg, .never_tracked = true};
    wanted.is_strand = true;
    wanted.scope = lp__own_scope();
    const lp_task_options options = {.after = &parent,
                                     .after_count = parent != NULL,
                                     .arg_size = size,
                                     .group = group,
                                     .priority = lp__inherited_priority(),
                                     .order_only = parent != NULL};
    wanted.options = &options;
    return submit(pool, &wanted, NULL);
}

static int submit_manual(lp_pool *pool, lp_start_fn *start, void *arg,
                         const lp_task_options *options, size_t size,
                         const lp__ownership *ownership, lp_task **out) {
    request wanted = {.kind = LP_TASK_MANUAL, .start = start, .arg = arg, .options = options};
    wanted.ownership = ownership;
    return check_and_submit(pool, wanted, size, out);
}

int lp_submit_manual_sized(lp_pool *pool, lp_start_fn *start, void *arg,
                           const lp_task_options *options, size_t size, lp_task **out) {
    return submit_manual(pool, start, arg, options, size, NULL, out);
}

int lp__submit_owned(lp_pool *pool, lp_start_fn *start, void *arg, const lp_task_options *options,
                     const lp__ownership *ownership, lp_task **out) {
    return submit_manual(pool, start, arg, options, sizeof *options, ownership, out);
}
