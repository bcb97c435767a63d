/* Which devices a manager has, and what they are. None of this needs a context. */
#pragma once

#include "cuda/state.h"

int lp__gpus_list(lp_cuda *cuda, const lp_cuda_options *options);
