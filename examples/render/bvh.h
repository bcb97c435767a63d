#ifndef RENDER_BVH_H
#define RENDER_BVH_H

#include "trace.h"

#include <pool/pool.h>

/* Builds a hierarchy over `count` triangles (at least 1), and reorders them to suit it. `nodes`
 * needs room for `count`. The numbers that the nodes get depend on timing, but the tree does not.
 * Returns 0 or an LP_ERR_ code. */
int bvh_build(lp_pool *pool, triangle *triangles, uint32_t count, bvh_node *nodes,
              uint32_t *node_count);

#endif
