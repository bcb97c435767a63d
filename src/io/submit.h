/* Turns a request into a write with its tasks. Call it without the lock. */
#pragma once

#include "io/write.h"

typedef enum lp__write_source { LP_WRITE_COPY, LP_WRITE_BUFFER, LP_WRITE_ENCODER } lp__write_source;

typedef struct lp__write_request {
    lp__write_source source;
    lp_pool *pool;
    const char *path;
    const void *bytes;
    size_t size;
    lp_encode_fn *encode;
    void *arg;
    lp_write_options options; /* its `plan` is not looked at */

    /* For a step of a plan, and otherwise NULL. */
    const lp__folder *folder; /* from which a relative path starts */
    lp__write *run;
} lp__write_request;

/* The request has been checked. It leaves `*out` alone on an error. */
int lp__write_submit(lp__write_request request, lp_task **out);
