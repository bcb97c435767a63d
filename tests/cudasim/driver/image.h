/* Reads the names and parameters of the kernels, and the variables, in PTX, a cubin or a fatbin. */
#ifndef TESTS_CUDASIM_IMAGE_H
#define TESTS_CUDASIM_IMAGE_H

#include "api.h"

#include <stdbool.h>

enum { MAX_PARAMS = 128, MAX_PARAM_BYTES = 4096 };

struct signature {
    char *name;
    unsigned count, bytes;
    struct {
        unsigned offset, size;
    } params[MAX_PARAMS];
    struct signature *next;
};

struct variable {
    size_t size;
    struct region *region; /* the simulator's, once the module is loaded */
    struct variable *next;
    char name[];
};

struct image {
    int arch, driver_version; /* set by the caller */
    bool no_jit;              /* likewise */
    struct signature *kernels;
    struct variable *variables;
    bool compiled; /* it came from PTX */
    char error[256];
};

/* On failure, `error` is the JIT's log and there is nothing to free. */
CUresult read_image(struct image *image, const void *data);
const struct signature *find_signature(const struct image *image, const char *name);
void free_image(struct image *image);
CUresult describe_param(const struct signature *kernel, size_t index, size_t *offset, size_t *size);

#endif
