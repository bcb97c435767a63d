/* Each task runs once, after its parents and seeing their writes, and is freed once, last of
 * all. */
#include "model/checker/event_counts.h"

#include "model/checker/job.h"
#include "queue/node.h"

namespace {

struct task {
    lp__node node;
    lp__edge edges[2];
    LP_PLAIN(uint32_t) edge_count;
    LP_PLAIN(int) result;
    job work;
};

task *task_of(lp__node *node) {
    return reinterpret_cast<task *>(node);
}

/* These steps follow src/pool/submit.c and src/pool/sched/finish.c. The model holds a reference for
 * each child. */
struct graph : scenario_with_events {
    void create(task *added, uint32_t references, uint32_t parents) {
        live++;
        added->work.prepare();
        added->edge_count = parents;
        lp__node_init(&added->node, references, parents ? parents + 1 : 0);
    }

    /* Its parents are the first of `parents`. True if it is ready. */
    bool link(task *child) {
        uint32_t count = child->edge_count, linked = 0;
        for (uint32_t i = 0; i < count; i++) {
            child->edges[i].child = &child->node;
            child->edges[i].parent = &parents[i].node;
            linked += lp__node_link(&parents[i].node, &child->edges[i]);
        }
        return lp__node_satisfy(&child->node, count + 1 - linked);
    }

    void submit(task *child, uint32_t parent_count) {
        create(child, 1, parent_count);
        if (link(child))
            run_entry(child);
    }

    void release(task *held) {
        if (!lp__node_release(&held->node))
            return;
        EXPECT(held->result == 1);
        model::destroy(held, sizeof *held);
        live--;
    }

    /* Returns the edges of its children. */
    lp__edge *run_claimed(task *self) {
        for (uint32_t i = 0; i < self->edge_count; i++) {
            task *parent = task_of(self->edges[i].parent);
            EXPECT(parent->result == 1);
            release(parent);
        }
        self->work.run();
        self->result = 1;
        return lp__node_finish(&self->node);
    }

    /* For the holder of the queue's reference. */
    void run_entry(task *self) {
        lp__edge *edges = lp__node_claim(&self->node) ? run_claimed(self) : nullptr;
        for (lp__node *ready; (ready = lp__node_next_ready(&edges));)
            run_entry(task_of(ready));
        release(self);
    }

    void check() override {
        EXPECT(live == 0);
    }

    task parents[2], children[2];
    int live = 0;
};

struct link_or_finish : graph {
    link_or_finish() {
        create(&parents[0], 2, 0);
    }

    void thread(unsigned index) override {
        if (index == 0)
            run_entry(&parents[0]);
        else
            submit(&children[0], 1);
    }
};
MODEL(link_or_finish, 2, model::exhaustive, model::exhaustive);

struct two_submitters : graph {
    two_submitters() {
        create(&parents[0], 3, 0);
    }

    void thread(unsigned index) override {
        if (index == 2)
            run_entry(&parents[0]);
        else
            submit(&children[index], 1);
    }
};
MODEL(two_submitters, 3, 2, 3);

struct two_parents : graph {
    two_parents() {
        create(&parents[0], 2, 0);
        create(&parents[1], 2, 0);
    }

    void thread(unsigned index) override {
        if (index < 2)
            run_entry(&parents[index]);
        else
            submit(&children[0], 2);
    }
};
MODEL(two_parents, 3, 2, 3);

/* A parent that has not run, and a child to which a waiter holds a handle. */
struct awaited_child : graph {
    awaited_child() {
        create(&parents[0], 2, 0);
        create(child, 2, 1);
        EXPECT(!link(child));
    }

    task *child = &children[0];
};

/* As descend in src/pool/wait/walk.c. Without the hold, the parent could be freed under the waiter.
 */
struct held_child : awaited_child {
    void thread(unsigned index) override {
        if (index == 0)
            return run_entry(&parents[0]);
        if (lp__node_hold(&child->node)) {
            task *parent = task_of(child->edges[0].parent);
            lp__node_retain(&parent->node);
            if (lp__node_satisfy(&child->node, 1))
                run_entry(child);
            release(parent);
        }
        release(child);
    }
};
MODEL(held_child, 2, 4, model::exhaustive);

/* As lp__wait_related: the waiter tries to claim the child, and otherwise sleeps until its end. */
struct claim_or_wait : awaited_child {
    void thread(unsigned index) override {
        if (index == 0)
            return run_entry(&parents[0]);
        if (lp__node_claim(&child->node))
            run_claimed(child);
        wait_until(&child->node.waiters, 0, [&] { return lp__node_is_finished(&child->node); });
        EXPECT(child->result == 1);
        release(child);
    }
};
MODEL(claim_or_wait, 2, 3, 6);

/* Nobody takes the child from its queue, so the waiter must wake when it gets ready. */
struct woken_when_ready : awaited_child {
    void thread(unsigned index) override {
        if (index == 0) {
            lp__edge *edges = run_claimed(&parents[0]);
            EXPECT(lp__node_next_ready(&edges) == &child->node);
            return;
        }
        wait_until(&child->node.waiters, 0, [&] { return lp__node_pending(&child->node) == 0; });
        run_entry(child);
    }

    void check() override {
        release(&parents[0]);
        release(child);
        graph::check();
    }
};
MODEL(woken_when_ready, 2, model::exhaustive, model::exhaustive);

struct last_reference : graph {
    last_reference() {
        create(&parents[0], 3, 0);
        parents[0].result = 1;
    }

    void thread(unsigned /*index*/) override {
        EXPECT(parents[0].result == 1);
        release(&parents[0]);
    }
};
MODEL(last_reference, 3, model::exhaustive, model::exhaustive);

} // namespace
