/* The bytes that the library holds: copies, and what encoders produce. One thread has an output at
 * a time, so call these without the lock. */
#pragma once

#include "io/file.h"

#include <pool/io.h>

struct lp_output {
    lp__file_segment *first, *last;
    size_t size;
    size_t room; /* unused bytes at the end of `last` */
    int status;  /* the first error */
};

/* `reuse` keeps some memory for later outputs, until lp__output_trim. */
void lp__output_free(lp_output *output, bool reuse);
void lp__output_trim(void);
