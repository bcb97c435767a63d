/* Writes a recording in Chrome's trace event format, one event a line. */
#pragma once

#include "trace/recording.h"

/* Under the control lock. Returns 0 or an errno. */
int lp__json_write(int file, const lp__recording *recording);
