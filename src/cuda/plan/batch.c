#include "cuda/plan/batch.h"

#include "base/alloc.h"
#include "cuda/placement/needs.h"
#include "cuda/plan/graph.h"
#include "cuda/plan/plan.h"

/* ---- What changes from run to run ---- */

static void add_input(lp__batch *batch, uint32_t step, const void *bytes, size_t size) {
    if (batch->inputs)
        batch->inputs[batch->input_count] = (lp__graph_input){bytes, (uint32_t)size, step};
    batch->input_count++;
    batch->input_bytes += size;
}

/* Until the batch has room for them, this only counts. */
static void add_inputs(lp__batch *batch, const lp__gpu_step *step, uint32_t index) {
    const lp__job *job = step->job;
    for (unsigned i = 0; i < lp__step_claim_count(step); i++)
        add_input(batch, index, &job->needs->claims[i].address, sizeof(lp_cuda_ptr));
    for (unsigned i = 0; step->values && i < job->launch.count; i++)
        if ((uintptr_t)job->launch.values[i] - (uintptr_t)step->values < step->values_size)
            add_input(batch, index, job->launch.values[i], job->launch.sizes[i]);
}

/* ---- Buffers ---- */

/* The batch reads what its first user reads. All others come after that one, or only read too. */
static void add_claims(lp__batch *batch, const lp__gpu_step *step, uint32_t index) {
    lp__needs *needs = batch->needs;
    for (unsigned i = 0; i < lp__step_claim_count(step); i++) {
        lp__claim *own = &step->job->needs->claims[i];
        uint32_t merged = step->buffers[i]->merged - 1;
        lp__claim *claim = &needs->claims[merged];
        if (!claim->buffer)
            *claim = (lp__claim){.buffer = own->buffer, .reads = own->reads};
        claim->writes |= own->writes;
        batch->links[batch->link_count++] = (lp__address_link){own, merged, index};
    }
}

/* Gives each buffer of the steps its number, or takes the numbers back. Returns how many there are.
 */
static uint32_t number_buffers(const lp__batch_step *steps, size_t count, bool give) {
    uint32_t buffers = 0;
    for (size_t index = 0; index < count; index++) {
        const lp__gpu_step *step = steps[index].data;
        for (unsigned i = 0; i < lp__step_claim_count(step); i++) {
            uint32_t *merged = &step->buffers[i]->merged;
            *merged = !give ? 0 : *merged ? *merged : ++buffers;
        }
    }
    return buffers;
}

static bool make_needs(lp__batch *batch, const lp__gpu_step *first, uint32_t buffers) {
    size_t offers = first->roams ? first->recording->gpu_count : 0;
    if (buffers == 0 && offers == 0)
        return true;
    if (!(batch->needs = lp__needs_allocate(buffers, offers)))
        return false;
    batch->needs->claim_count = buffers;
    for (size_t i = 0; i < offers; i++)
        batch->needs->offers[i].eligible = first->job->needs->offers[i].eligible;
    return true;
}

/* ---- Edges ---- */

/* A graph takes each parent once. `last_child` has one more than the last step that listed each. */
static void add_parents(lp__batch *batch, const lp__batch_step *step, uint32_t index,
                        uint32_t *last_child) {
    uint32_t end = batch->first_parent[index];
    for (uint32_t i = 0; i < step->parent_count; i++) {
        uint32_t parent = step->parents[i];
        if (last_child[parent] != index + 1)
            batch->parents[end++] = parent;
        last_child[parent] = index + 1;
    }
    batch->first_parent[index + 1] = end;
}

/* ---- The batch ---- */

/* One allocation, with the arrays in the order of their alignment. */
static lp__batch *allocate(const lp__batch_step *steps, size_t count) {
    lp__batch most = {0};
    size_t edges = 0;
    for (size_t i = 0; i < count; i++) {
        const lp__gpu_step *step = steps[i].data;
        add_inputs(&most, step, 0);
        most.link_count += lp__step_claim_count(step);
        most.upload_count += step->source != NULL;
        edges += steps[i].parent_count;
    }
    const lp__gpu_step *first = steps[0].data;
    size_t devices = first->recording->gpu_count;
    lp__batch *batch = lp__alloc_zeroed(
        sizeof *batch + (devices + count + most.upload_count) * sizeof(void *) +
        most.input_count * sizeof *most.inputs + most.link_count * sizeof *most.links +
        (count + 1 + edges) * sizeof(uint32_t));
    if (!batch)
        return NULL;
    batch->recording = first->recording;
    batch->gpu = first->job->gpu;
    batch->all_nodes = true;
    batch->steps = (lp__gpu_step **)(batch->graphs + devices);
    batch->uploads = batch->steps + count;
    batch->inputs = (lp__graph_input *)(batch->uploads + most.upload_count);
    batch->links = (lp__address_link *)(batch->inputs + most.input_count);
    batch->first_parent = (uint32_t *)(batch->links + most.link_count);
    batch->parents = batch->first_parent + count + 1;
    return batch;
}

static void add_step(lp__batch *batch, const lp__batch_step *given, uint32_t *last_child) {
    uint32_t index = (uint32_t)batch->count++;
    lp__gpu_step *step = batch->steps[index] = given->data;
    step->job->name = given->name;
    batch->all_nodes &= step->is_node;
    batch->copies_across |= lp__job_copies_across(step->job);
    if (step->source)
        batch->uploads[batch->upload_count++] = step;
    add_inputs(batch, step, index);
    add_claims(batch, step, index);
    add_parents(batch, given, index, last_child);
}

int lp__batch_build(const lp__batch_step *steps, size_t count, void **out) {
    lp__batch *batch = allocate(steps, count);
    uint32_t *last_child = lp__alloc_zeroed(count * sizeof *last_child);
    bool made =
        batch && last_child && make_needs(batch, steps[0].data, number_buffers(steps, count, true));
    for (size_t i = 0; made && i < count; i++)
        add_step(batch, &steps[i], last_child);
    number_buffers(steps, count, false);
    lp__free(last_child);
    if (made)
        *out = batch;
    else
        lp__free(batch);
    return made ? 0 : LP_ERR_MEMORY;
}

/* A batch that has a graph has run, so the plan's lock is not held then. */
void lp__batch_free(void *arg) {
    lp__batch *batch = arg;
    for (size_t i = 0; i < batch->recording->gpu_count; i++) {
        lp_cuda *cuda = batch->graphs[i] ? lp__gpu_plan_enter(batch->recording) : NULL;
        if (!cuda)
            continue;
        lp__graph_destroy(batch->graphs[i]);
        lp__gpu_plan_leave(cuda);
    }
    lp__needs_free(batch->needs);
    lp__free(batch);
}
