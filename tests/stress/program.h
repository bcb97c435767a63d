/* Turns any bytes into a program for several threads, and runs it under the oracle. The fuzzers and
 * the "random" scenario share it.
 *
 * A program is a tree: each thread has a script of steps, and so has each callback of a task. No
 * program can deadlock. Tasks are ranked in the order in which their parsing ends, and a task only
 * submits, follows or waits for tasks of a lower rank.
 *
 * To add an operation, define it in a file in ops/ and add its row to ops.def. */
#ifndef STRESS_PROGRAM_H
#define STRESS_PROGRAM_H

#include "stress/round.h"

/* Reads as zeros past the end. */
typedef struct reader {
    const uint8_t *next, *end;
} reader;

unsigned read_byte(reader *in);
unsigned read_below(reader *in, unsigned bound); /* at most 256 */
bool read_one_in(reader *in, unsigned n);        /* false for a zero byte */

/* Call it inside a round. With `threads` 0, the bytes choose the sizes of the pools. */
void program_run(reader *in, unsigned threads);

/* ---- For operations ---- */

#define MAX_NODES 512
#define MAX_NODE_PARENTS 4

typedef struct step step;

/* A task of the program. */
typedef struct node {
    task_plan plan; /* without its parents, which are looked up when it is submitted */
    struct node *after[MAX_NODE_PARENTS];
    step *first_unit, *last_unit, *in_cleanup; /* scripts */
    unsigned uses;                             /* references to it, each of which gets a handle */
    _Atomic(probe *) submitted;
} node;

typedef struct parser {
    reader *in;
    unsigned depth; /* 0 in a thread's own script */
    unsigned max_threads, pool_count, node_count, temporary_pools, workloads;
    bool unattended; /* every pool has workers, so tasks run without any wait */
    test_pool *pools[2];
    probe *groups[3];       /* those that still take members */
    node *nodes[MAX_NODES]; /* by rank */
} parser;

struct step {
    void (*run)(const step *self);
    step *next;
    node *node;
    void *object;
    uint64_t operand;
};

/* Fills in a step, or leaves `run` NULL if the operation does not fit here. */
typedef void op_fn(parser *from, step *out);

#define OP(name, weight) op_fn op_##name;
#include "stress/ops.def"
#undef OP

test_pool *parse_pool(parser *from);

/* The pool for a scope, or NULL. */
test_pool *parse_scope_pool(parser *from);

/* A few steps, or none. */
step *parse_script(parser *from);
void run_script(const step *script);

/* Parses a task's scripts, options and parents. */
node *parse_node(parser *from, probe_kind kind);

/* Lets later steps refer to the node, which must then be run with node_publish. */
void offer_node(parser *from, node *task);

/* Picks a task of a lower rank, or gives NULL if there is none. */
node *parse_reference(parser *from);

/* Spends a reference: gives a handle to release, or NULL if the task is not submitted by now. */
probe *node_take(node *task);

/* Gives the node's plan with its parents, whose handles go into `after`. */
task_plan node_plan(node *task, probe *after[MAX_NODE_PARENTS]);
void release_parents(const task_plan *plan);

/* Hands out the handles for the references. The caller keeps its own. */
void node_publish(node *task, probe *submitted);

#endif
