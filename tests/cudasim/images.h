/* Declares what $(call cuda_images,DIR/NAME.cu) defines: NAME_ptx, NAME_cubin and NAME_fatbin, and
 * the size of each. A NUL follows each image, and is not counted. */
#ifndef TESTS_CUDASIM_IMAGES_H
#define TESTS_CUDASIM_IMAGES_H

#include <stdint.h>

#define CUDASIM_IMAGES(name)                                                                       \
    extern const char name##_ptx[], name##_cubin[], name##_fatbin[];                               \
    extern const uint64_t name##_ptx_size, name##_cubin_size, name##_fatbin_size

#endif
