/* The lp_write calls: checking a request, and then submitting or recording it. */
#include "base/sized.h"
#include "io/process.h"
#include "io/step.h"
#include "io/submit.h"
#include "pool/layer.h"

#include <string.h>

/* A path in a plan's values does not exist yet, so each run checks it. */
static int check(const lp__write_request *r) {
    const lp_write_options *options = &r->options;
    if (!r->path || (!r->bytes && r->size) || (r->source == LP_WRITE_ENCODER && !r->encode) ||
        (!options->after && options->after_count) || (!r->arg && options->arg_size) ||
        (unsigned)options->priority > LP_PRIORITY_BACKGROUND)
        return LP_ERR_INVALID;
    if (r->size > LP_MAX_WRITE_SIZE || options->after_count > LP_MAX_PARENTS ||
        options->arg_size > LP_MAX_ARG_SIZE ||
        (options->name && strnlen(options->name, LP_MAX_NAME + 1) > LP_MAX_NAME))
        return LP_ERR_LIMIT;
    return options->plan && lp__plan_values_at(options->plan, r->path) ? 0
                                                                       : lp__path_check(r->path);
}

/* `out` may point into `after`, so it is written only when that has been read. */
static int call(lp__write_request r, const lp_write_options *options, size_t options_size,
                lp_task **out) {
    int error = lp__read_sized(&r.options, sizeof r.options, options, options_size);
    if (!error)
        error = check(&r);
    if (!error)
        error = lp__io_init();
    if (!error)
        error = r.options.plan ? lp__write_record(&r, out) : lp__write_submit(r, out);
    if (error && out)
        *out = NULL;
    return error;
}

int lp_write_copy_sized(lp_pool *pool, const char *path, const void *bytes, size_t size,
                        const lp_write_options *options, size_t options_size, lp_task **out) {
    lp__write_request r = {LP_WRITE_COPY, pool, path, .bytes = bytes, .size = size};
    return call(r, options, options_size, out);
}

int lp_write_buffer_sized(lp_pool *pool, const char *path, const void *bytes, size_t size,
                          const lp_write_options *options, size_t options_size, lp_task **out) {
    lp__write_request r = {LP_WRITE_BUFFER, pool, path, .bytes = bytes, .size = size};
    return call(r, options, options_size, out);
}

int lp_write_encoded_sized(lp_pool *pool, const char *path, lp_encode_fn *encode, void *arg,
                           const lp_write_options *options, size_t options_size, lp_task **out) {
    lp__write_request r = {LP_WRITE_ENCODER, pool, path, .encode = encode, .arg = arg};
    return call(r, options, options_size, out);
}
