/* A top-down build by the binned surface area heuristic (SAH). Each split hands its two halves to
 * lp_join, and two levels of splits fill the four children of a node. */
#include "bvh.h"

#include <stdatomic.h>

enum {
    BINS = 16,
    MIN_PARALLEL = 256 /* triangles in a subtree that is worth another thread */
};

/* The cost of visiting a node, in triangle tests. */
static const float node_cost = 1.0f;

/* Keeps rounding in the box test from losing a hit. */
static const vec3 padding = {1e-4f, 1e-4f, 1e-4f};

typedef struct box {
    vec3 low, high;
    uint32_t count; /* of what it holds */
} box;

static const box empty_box = {
    {TRACE_FAR, TRACE_FAR, TRACE_FAR}, {-TRACE_FAR, -TRACE_FAR, -TRACE_FAR}, 0};

/* Slices space along one axis. The bins before `left_bins` make the left half. */
typedef struct split {
    vec3 origin, bins_per_unit;
    int left_bins;
    float cost;
} split;

typedef struct builder {
    lp_pool *pool;
    triangle *triangles;
    bvh_node *nodes;
    atomic_uint
        node_count; /* Any thread takes the next node. Only the joins order what it writes. */
} builder;

/* A range of triangles, and the range of a node's children that will hold them. One call owns both.
 */
typedef struct subtree {
    builder *shared;
    uint32_t first, count;
    bvh_node *node;
    int first_child, child_count;
    int depth; /* of that node, from 1 */
} subtree;

static box merge(box a, box b) {
    return (box){
        vec(lesser(a.low.x, b.low.x), lesser(a.low.y, b.low.y), lesser(a.low.z, b.low.z)),
        vec(greater(a.high.x, b.high.x), greater(a.high.y, b.high.y), greater(a.high.z, b.high.z)),
        a.count + b.count};
}

static box point_box(vec3 point) {
    return (box){point, point, 0};
}

static box triangle_box(const triangle *t) {
    box far_edge = merge(point_box(add(t->corner, t->edge1)), point_box(add(t->corner, t->edge2)));
    return merge((box){t->corner, t->corner, 1}, far_edge);
}

static vec3 centre(const triangle *t) {
    return along(t->corner, add(t->edge1, t->edge2), 1.0f / 3);
}

/* Proportional to the chance that a ray enters the box. */
static float area(box b) {
    vec3 size = sub(b.high, b.low);
    return size.x * size.y + size.y * size.z + size.z * size.x;
}

static int bin_of(const split *plane, const triangle *t) {
    float bin = dot(sub(centre(t), plane->origin), plane->bins_per_unit);
    return (int)lesser(greater(bin, 0), BINS - 1);
}

/* Replaces `best` if a split along `axis` is cheaper. */
static void try_axis(const triangle *triangles, uint32_t count, box centres, vec3 axis,
                     split *best) {
    float extent = dot(sub(centres.high, centres.low), axis);
    if (extent < 1e-12f)
        return;
    split plane = {.origin = centres.low, .bins_per_unit = scale(axis, BINS / extent)};
    box bins[BINS], right[BINS + 1];
    for (int i = 0; i < BINS; i++)
        bins[i] = empty_box;
    for (uint32_t i = 0; i < count; i++) {
        box *bin = &bins[bin_of(&plane, &triangles[i])];
        *bin = merge(*bin, triangle_box(&triangles[i]));
    }
    right[BINS] = empty_box;
    for (int i = BINS - 1; i > 0; i--)
        right[i] = merge(right[i + 1], bins[i]);
    box left = empty_box;
    for (int i = 1; i < BINS; i++) {
        left = merge(left, bins[i - 1]);
        if (left.count == 0 || right[i].count == 0)
            continue;
        plane.left_bins = i;
        plane.cost = area(left) * (float)left.count + area(right[i]) * (float)right[i].count;
        if (plane.cost < best->cost)
            *best = plane;
    }
}

/* Moves the left half to the front, and returns its size. */
static uint32_t partition(triangle *triangles, uint32_t count, const split *plane) {
    uint32_t left = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (bin_of(plane, &triangles[i]) >= plane->left_bins)
            continue;
        triangle moved = triangles[i];
        triangles[i] = triangles[left];
        triangles[left++] = moved;
    }
    return left;
}

static uint32_t new_node(builder *shared) {
    uint32_t index = atomic_fetch_add_explicit(&shared->node_count, 1, memory_order_relaxed);
    bvh_node *node = &shared->nodes[index];
    *node = (bvh_node){0};
    for (int axis = 0; axis < 3; axis++)
        for (int i = 0; i < BVH_WIDTH; i++)
            node->low[axis][i] = node->high[axis][i] = TRACE_FAR;
    return index;
}

static void set_child(const subtree *tree, box bounds, bvh_link link) {
    vec3 low = sub(bounds.low, padding), high = add(bounds.high, padding);
    const float sides[2][3] = {{low.x, low.y, low.z}, {high.x, high.y, high.z}};
    for (int axis = 0; axis < 3; axis++) {
        tree->node->low[axis][tree->first_child] = sides[0][axis];
        tree->node->high[axis][tree->first_child] = sides[1][axis];
    }
    tree->node->children[tree->first_child] = link;
}

/* The cheapest split, or one with no left bins if a leaf is cheaper still. */
static split choose_split(const triangle *triangles, uint32_t count, box *bounds) {
    box centres = empty_box;
    *bounds = empty_box;
    for (uint32_t i = 0; i < count; i++) {
        *bounds = merge(*bounds, triangle_box(&triangles[i]));
        centres = merge(centres, point_box(centre(&triangles[i])));
    }
    static const vec3 axes[] = {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}};
    split best = {.cost = area(*bounds) * ((float)count - node_cost)};
    for (int i = 0; i < 3; i++)
        try_axis(triangles, count, centres, axes[i], &best);
    return best;
}

static int build_subtree(void *arg) {
    subtree tree = *(const subtree *)arg;
    triangle *triangles = tree.shared->triangles + tree.first;
    box bounds;
    split plane = choose_split(triangles, tree.count, &bounds);
    if (plane.left_bins == 0 || (tree.child_count == 1 && tree.depth == BVH_MAX_DEPTH)) {
        set_child(&tree, bounds, (bvh_link){tree.first, tree.count});
        return 0;
    }
    if (tree.child_count == 1) {
        uint32_t index = new_node(tree.shared);
        set_child(&tree, bounds, (bvh_link){index, 0});
        tree.node = &tree.shared->nodes[index];
        tree.first_child = 0;
        tree.child_count = BVH_WIDTH;
        tree.depth++;
    }

    tree.child_count /= 2;
    subtree left = tree, right = tree;
    left.count = partition(triangles, tree.count, &plane);
    right.first += left.count;
    right.count -= left.count;
    right.first_child += left.child_count;
    if (tree.count >= MIN_PARALLEL)
        return lp_join(tree.shared->pool, build_subtree, &left, build_subtree, &right);
    int status = build_subtree(&left);
    return status != 0 ? status : build_subtree(&right);
}

int bvh_build(lp_pool *pool, triangle *triangles, uint32_t count, bvh_node *nodes,
              uint32_t *node_count) {
    builder shared = {.pool = pool, .triangles = triangles, .nodes = nodes};
    subtree whole = {.shared = &shared,
                     .count = count,
                     .node = &nodes[new_node(&shared)],
                     .child_count = BVH_WIDTH,
                     .depth = 1};
    int status = build_subtree(&whole);
    *node_count = shared.node_count;
    return status;
}
