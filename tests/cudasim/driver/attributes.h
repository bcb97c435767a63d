/* What a device and a function report about themselves. */
#ifndef TESTS_CUDASIM_ATTRIBUTES_H
#define TESTS_CUDASIM_ATTRIBUTES_H

#include "api.h"
#include "cudasim/cudasim.h"

enum {
    MAX_BLOCK_XY = 1024,
    MAX_BLOCK_Z = 64,
    MAX_GRID_X = INT32_MAX,
    MAX_GRID_YZ = 65535,
    LEAST_PRIORITY = 0,
    GREATEST_PRIORITY = -5
};

void fill_device_defaults(cudasim_device *model, int number);
CUresult device_attribute(const cudasim_device *model, CUdevice_attribute attribute, int *out);
CUresult function_attribute(const cudasim_device *model, CUfunction_attribute attribute, int *out);

#endif
