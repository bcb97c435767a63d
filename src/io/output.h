/* What an encoder writes to. Nothing here is called with the lock. */
#pragma once

#include "io/write.h"

struct lp_output {
    lp__write *write;
    size_t size, position;
    size_t sent;       /* the file up to here has gone to the I/O threads */
    lp__bytes tail;    /* from `sent` to `size` */
    lp__bytes patches; /* later changes to what was sent */
    size_t batch;      /* bytes to collect before sending them; 0 while it does not stream */
    bool asked;        /* for a draft, whether or not it got one */
    int status;        /* the first error */
};

/* Ends an output whose write will not happen: frees it, and takes its draft from the I/O threads.
 */
void lp__output_discard(lp_output *output);
