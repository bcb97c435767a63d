/* The driver takes an image without its length, so one that is cut off would be read past its
 * end. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* False if it is a cubin or fatbin whose headers name bytes past `size`. */
bool lp__image_is_whole(const void *image, size_t size);

bool lp__image_is_cubin(const void *image, size_t size); /* and whole */
bool lp__image_is_ptx(const void *image, size_t size);   /* or at least, no binary */

/* Whether it is a fatbin that has PTX, and no cubin for a device of this capability. */
bool lp__fatbin_needs_jit(const void *image, size_t size, int capability);
