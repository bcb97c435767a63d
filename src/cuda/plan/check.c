#include "cuda/plan/check.h"

#include "base/alloc.h"
#include "base/log.h"
#include "cuda/memory/buffer.h"
#include "cuda/placement/conflict.h"

/* The check gives up once it has followed this many edges for each step, edge and use, so that its
 * time stays in proportion to the plan. Small batches are always checked to the end. */
enum { EFFORT = 64, LEAST_BUDGET = 1 << 22 };

/* Links count from 1 here, and 0 is none. */
typedef struct checker {
    const lp__batch *batch;
    uint32_t *last_use;     /* for each buffer: its newest link */
    uint32_t *previous_use; /* for each link: the one before it for that buffer */
    uint32_t *last_writer;  /* for each buffer: a link */
    uint32_t *seen_by; /* for each step: one more than the last step found to descend from it */
    uint32_t *queue;   /* that step's ancestors, the nearest first */
    uint32_t step, taken, queued;
    size_t budget;
} checker;

static void start_walk(checker *self, uint32_t step) {
    self->step = self->queue[0] = step;
    self->taken = 0;
    self->queued = 1;
}

/* Goes on with the walk over the step's ancestors until it meets this one. */
static bool may_be_ancestor(checker *self, uint32_t other) {
    const lp__batch *batch = self->batch;
    while (self->seen_by[other] != self->step + 1 && self->taken < self->queued) {
        uint32_t at = self->queue[self->taken++];
        for (uint32_t i = batch->first_parent[at]; i < batch->first_parent[at + 1]; i++) {
            if (self->budget == 0)
                return true;
            self->budget--;
            if (self->seen_by[batch->parents[i]] != self->step + 1)
                self->queue[self->queued++] = batch->parents[i];
            self->seen_by[batch->parents[i]] = self->step + 1;
        }
    }
    return self->seen_by[other] == self->step + 1;
}

static void compare(checker *self, uint32_t link) {
    const lp__address_link *earlier = &self->batch->links[link - 1];
    if (self->budget == 0 || may_be_ancestor(self, earlier->step))
        return;
    lp_cuda_buffer *buffer = earlier->claim->buffer;
    pthread_mutex_lock(&buffer->cuda->shared.lock);
    char *text = lp__conflict_text(buffer, self->batch->steps[earlier->step]->job,
                                   self->batch->steps[self->step]->job);
    pthread_mutex_unlock(&buffer->cuda->shared.lock);
    if (text)
        lp__log("%s", text);
    lp__free(text);
}

/* A reader must follow the last writer. A writer must follow the readers since, which stand for
 * that writer if there are any. */
static void check_use(checker *self, uint32_t link) {
    const lp__address_link *use = &self->batch->links[link - 1];
    uint32_t writer = self->last_writer[use->merged], last = self->last_use[use->merged];
    if (use->step != self->step)
        start_walk(self, use->step);
    if (writer && (!use->claim->writes || last == writer))
        compare(self, writer);
    for (uint32_t at = last; use->claim->writes && at != writer; at = self->previous_use[at - 1])
        compare(self, at);
    self->previous_use[link - 1] = last;
    self->last_use[use->merged] = link;
    if (use->claim->writes)
        self->last_writer[use->merged] = link;
}

void lp__batch_check(const lp__batch *batch) {
    size_t buffers = batch->needs ? batch->needs->claim_count : 0, links = batch->link_count;
    uint32_t *memory =
        links > buffers && links < UINT32_MAX
            ? lp__alloc_zeroed((2 * buffers + links + 2 * batch->count) * sizeof *memory)
            : NULL;
    if (!memory)
        return;
    checker self = {.batch = batch, .last_use = memory, .last_writer = memory + buffers};
    self.previous_use = self.last_writer + buffers;
    self.seen_by = self.previous_use + links;
    self.queue = self.seen_by + batch->count;
    self.budget =
        LEAST_BUDGET + EFFORT * (batch->count + batch->first_parent[batch->count] + links);
    start_walk(&self, 0);
    for (uint32_t link = 1; link <= links; link++)
        if (!batch->links[link - 1].claim->buffer->ordered)
            check_use(&self, link);
    lp__free(memory);
}
