#ifndef RENDER_FRAMES_H
#define RENDER_FRAMES_H

#include "options.h"
#include "scene.h"

/* Renders and saves every frame on the GPUs or the pool's workers, while the caller shows the
 * progress. Stops at the first failure that is not a GPU's, explains it on standard error and
 * returns false. */
bool render_frames(lp_pool *pool, const scene *world, const render_options *settings);

#endif
