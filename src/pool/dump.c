#include "pool/dump.h"

#include "base/alloc.h"
#include "base/log.h"
#include "base/os/signals.h"
#include "pool/sched/ready.h"
#include "pool/task/track.h"
#include "trace/escape.h"
#include "trace/switch.h"

#include <inttypes.h>
#include <pool/trace.h>
#include <string.h>

#define PARENTS_IN_A_LINE 12
#define TASKS_IN_THE_LOG 100

/* ---- Finding the tasks ---- */

/* Holds a reference to each unfinished tracked task, newest first. */
typedef struct snapshot {
    lp_task **tasks;
    size_t count, room;
    bool out_of_memory;
} snapshot;

static void collect(lp_task *task, void *arg) {
    snapshot *found = arg;
    if (found->count == found->room) {
        size_t room = 2 * found->room + 64;
        lp_task **grown = found->out_of_memory ? NULL : lp__alloc(room * sizeof(lp_task *));
        found->out_of_memory = !grown;
        if (!grown)
            return;
        if (found->count)
            memcpy((void *)grown, (void *)found->tasks, found->count * sizeof(lp_task *));
        lp__free((void *)found->tasks);
        found->tasks = grown;
        found->room = room;
    }
    lp_retain(task);
    found->tasks[found->count++] = task;
}

static void release(const snapshot *found) {
    for (size_t i = 0; i < found->count; i++)
        lp_release(found->tasks[i]);
    lp__free((void *)found->tasks);
}

/* ---- Finding what one task waits for ---- */

typedef struct finding {
    char state[128];
    uint64_t *awaited; /* the numbers of tasks; 0 for one that is not tracked */
    size_t count;
} finding;

/* False if the task no longer waits for parents. */
static bool find_parents(lp_task *task, finding *out) {
    if (!lp__node_hold(&task->node))
        return false;
    for (uint32_t i = 0; i < task->edge_count; i++) {
        lp_task *parent = lp__task_of(lp__edges_of(task)[i].parent);
        if (!lp__task_is_over(parent))
            out->awaited[out->count++] = lp__task_number(parent);
    }
    if (lp__node_satisfy(&task->node, 1))
        lp__ready_push_shared(task->pool, &task->entry);
    return out->count > 0;
}

static void describe_running(lp_task *task, finding *out) {
    lp__notes *notes = lp__notes_of(task);
    uint64_t awaited = lp__load(&notes->awaited, LP_RELAXED);
    char where[64] = "";
    if (task->kind == LP_TASK_LOOP)
        (void)snprintf(where, sizeof where, ", %zu of %zu units done",
                       lp__loop_units_done(lp__loop_of(task)), lp__loop_of(task)->count);
    else if (lp__load(&notes->thread, LP_RELAXED))
        (void)snprintf(where, sizeof where, " on thread %" PRIu32,
                       lp__load(&notes->thread, LP_RELAXED));
    (void)snprintf(out->state, sizeof out->state, "is running%s%s", where,
                   awaited == LP_AWAITS_MANY    ? ", and waits for a group or a pool"
                   : awaited == LP_AWAITS_OTHER ? ", and waits for lp_join or an untracked task"
                   : awaited                    ? ", and waits for"
                                                : "");
    if (awaited && awaited < LP_AWAITS_OTHER)
        out->awaited[out->count++] = awaited;
}

/* Words the task's state, or returns NULL if one of its callbacks is running. */
static const char *plain_state(lp_task *task, finding *out) {
    if (find_parents(task, out))
        return "waits for";
    lp_state state = lp_task_state(task);
    if (state == LP_STATE_FINISHED)
        return "has just finished";
    if (state != LP_STATE_RUNNING)
        return lp__has_workers(task->pool)
                   ? "is ready, and waits for a free thread"
                   : "is ready, and waits for a caller, since its pool has no workers";
    if (task->kind != LP_TASK_MANUAL || lp__runner_read(&task->runner))
        return NULL;
    if (lp__completion_is_due(&lp__manual_of(task)->completion))
        return "waits for a free thread to go on";
    return lp__task_is_owned(task) ? "is queued or under way outside the pool"
                                   : "waits for lp_complete";
}

/* False if out of memory. The caller frees `awaited`. */
static bool look_at(lp_task *task, finding *out) {
    *out = (finding){.awaited = lp__alloc(((size_t)task->edge_count + 1) * sizeof(uint64_t))};
    if (!out->awaited)
        return false;
    const char *state = plain_state(task, out);
    if (state)
        (void)snprintf(out->state, sizeof out->state, "%s", state);
    else
        describe_running(task, out);
    return true;
}

/* ---- Printing ---- */

typedef struct printer {
    FILE *out; /* NULL for the log */
    lp__syntax syntax;
    char label[LP_ESCAPED_SIZE(sizeof((lp__notes *)NULL)->label)];
    char name[LP_ESCAPED_SIZE(LP_MAX_NAME)];
} printer;

static void list_awaited(const finding *found, char *text, size_t size) {
    size_t used = 0, shown = found->count < PARENTS_IN_A_LINE ? found->count : PARENTS_IN_A_LINE;
    *text = '\0';
    for (size_t i = 0; i < shown; i++) {
        const char *comma = i ? "," : "";
        uint64_t number = found->awaited[i];
        used +=
            (size_t)(number ? snprintf(text + used, size - used, "%s #%" PRIu64, comma, number)
                            : snprintf(text + used, size - used, "%s an untracked task", comma));
    }
    if (shown < found->count)
        (void)snprintf(text + used, size - used, " and %zu more", found->count - shown);
}

/* False if `out` failed. Arrows point from what is awaited to what waits, as in a trace. */
static bool print_task(printer *self, lp_task *task, const finding *found) {
    const char *name = lp__extras_of(task)->name;
    uint64_t number = lp__task_number(task);
    char awaited[32 * (PARENTS_IN_A_LINE + 1)];
    list_awaited(found, awaited, sizeof awaited);
    lp__escape(self->label, lp__notes_of(task)->label, self->syntax);
    lp__escape(self->name, name ? name : "", self->syntax);
    const char *open = name ? " \"" : "", *close = name ? "\"" : "";
    if (!self->out) {
        lp__log("  #%" PRIu64 " %s%s%s%s %s%s", number, self->label, open, self->name, close,
                found->state, awaited);
        return true;
    }
    if (self->syntax == LP_SYNTAX_TEXT)
        return fprintf(self->out, "#%" PRIu64 " %s%s%s%s %s%s\n", number, self->label, open,
                       self->name, close, found->state, awaited) >= 0;

    bool written =
        fprintf(self->out, "  %" PRIu64 " [label=\"#%" PRIu64 " %s%s%s\\n%s%s\"];\n", number,
                number, self->label, name ? "\\n" : "", self->name, found->state, awaited) >= 0;
    for (size_t i = 0; i < found->count && written; i++)
        if (found->awaited[i])
            written = fprintf(self->out, "  %" PRIu64 " -> %" PRIu64 ";\n", found->awaited[i],
                              number) >= 0;
    return written;
}

static int print_oldest(FILE *out, lp__syntax syntax, const snapshot *tasks, size_t most) {
    printer self = {.out = out, .syntax = syntax};
    int error = 0;
    for (size_t i = 0; i < tasks->count && i < most && !error; i++) {
        lp_task *task = tasks->tasks[tasks->count - 1 - i];
        finding found;
        error = !look_at(task, &found)             ? LP_ERR_MEMORY
                : !print_task(&self, task, &found) ? LP_ERR_IO
                                                   : 0;
        lp__free(found.awaited);
    }
    return error;
}

static int print_all(FILE *out, lp_dump_format format, const snapshot *tasks) {
    bool dot = format == LP_DUMP_DOT;
    if ((dot ? fputs("digraph tasks {\n  node [shape=box];\n", out)
             : fprintf(out, "unfinished tasks: %zu\n", tasks->count)) < 0)
        return LP_ERR_IO;
    int error = print_oldest(out, dot ? LP_SYNTAX_DOT : LP_SYNTAX_TEXT, tasks, SIZE_MAX);
    bool failed = (dot && fputs("}\n", out) < 0) || fflush(out) != 0;
    return !error && failed ? LP_ERR_IO : error;
}

int lp_dump(FILE *out, lp_dump_format format) {
    if (!out || (unsigned)format > LP_DUMP_DOT)
        return LP_ERR_INVALID;
    int error = lp__process_prepare();
    if (error)
        return error;
    lp__tracking_prepare();
    snapshot tasks = {0};
    lp__task_list_for_each(&lp__tracked, 0, collect, &tasks);
    lp__muted muted;
    lp__write_signals_mute(&muted);
    error = tasks.out_of_memory                  ? LP_ERR_MEMORY
            : !tasks.count && !lp__is_tracking() ? LP_ERR_STATE
                                                 : print_all(out, format, &tasks);
    lp__write_signals_restore(&muted);
    release(&tasks);
    return error;
}

void lp__dump_to_log(void) {
    snapshot tasks = {0};
    lp__task_list_for_each(&lp__tracked, 0, collect, &tasks);
    if (print_oldest(NULL, LP_SYNTAX_TEXT, &tasks, TASKS_IN_THE_LOG) != 0 || tasks.out_of_memory)
        lp__log("  and more, for which there is no memory");
    else if (tasks.count > TASKS_IN_THE_LOG)
        lp__log("  and %zu more; lp_dump shows them all", tasks.count - TASKS_IN_THE_LOG);
    release(&tasks);
}
