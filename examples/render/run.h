#ifndef RENDER_RUN_H
#define RENDER_RUN_H

#include "options.h"

/* Makes the folder, the pool and the scene, and renders this process's frames. Returns whether they
 * were all saved, and explains on standard error if not. */
bool run_renderer(const render_options *settings);

#endif
