/* Modules and their functions. */
#include "sim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { UNASKED_SHARED = 48 << 10 };

static CUresult stall(struct device *device) {
    return sim.config.module_waits ? wait_for_device(device) : CUDA_SUCCESS;
}

struct options {
    unsigned count;
    const CUjit_option *keys;
    void **values;
};

static void **find_option(struct options options, CUjit_option key) {
    for (unsigned i = 0; i < options.count; i++)
        if (options.keys[i] == key)
            return &options.values[i];
    return NULL;
}

/* The size option becomes the length written. An empty log leaves the buffer as it was. */
static void write_log(struct options options, CUjit_option buffer_key, CUjit_option size_key,
                      const char *text) {
    void **buffer = find_option(options, buffer_key), **size = find_option(options, size_key);
    if (!buffer || !size)
        return;
    size_t capacity = (unsigned)(uintptr_t)*size, length = 0;
    if (*buffer && capacity && *text) {
        snprintf(*buffer, capacity, "%s", text);
        length = strlen(*buffer);
    }
    *size = (void *)length;
}

static CUresult load(CUmodule *out, const void *data, struct options options) {
    struct device *device = self.device;
    REQUIRE(out && data && (!options.count || (options.keys && options.values)));
    TRY(stall(device));
    struct image image = {.arch = device->model->arch,
                          .driver_version = sim.config.driver_version,
                          .no_jit = sim.config.no_jit};
    CUresult result = read_image(&image, data);
    write_log(options, CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, image.error);
    write_log(options, CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES,
              image.compiled && !result ? "ptxas info    : Compiled by the simulator" : "");
    TRY(result);
    struct module *module = allocate(sizeof *module);
    add_object(&module->object, MODULE, device);
    module->image = image;
    for (struct variable *variable = image.variables; variable; variable = variable->next)
        variable->region = new_variable(variable->size);
    *out = (CUmodule)module->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuModuleLoad(CUmodule *out, const char *path) {
    ENTER(cuModuleLoad, USES_CONTEXT | UNSAFE_IN_CAPTURE);
    REQUIRE(path);
    struct stat status;
    FILE *file = stat(path, &status) == 0 ? fopen(path, "rbe") : NULL;
    if (!file)
        return CUDA_ERROR_FILE_NOT_FOUND;
    char *image = allocate((size_t)status.st_size + 1); /* with a NUL for PTX */
    size_t size = fread(image, 1, (size_t)status.st_size, file);
    fclose(file);
    CUresult result = size ? load(out, image, (struct options){0}) : CUDA_ERROR_INVALID_IMAGE;
    free(image);
    return result;
}

CUresult cuModuleLoadData(CUmodule *out, const void *data) {
    ENTER(cuModuleLoadData, USES_CONTEXT | UNSAFE_IN_CAPTURE);
    return load(out, data, (struct options){0});
}

CUresult cuModuleLoadDataEx(CUmodule *out, const void *data, unsigned count, CUjit_option *keys,
                            void **values) {
    ENTER(cuModuleLoadDataEx, USES_CONTEXT | UNSAFE_IN_CAPTURE);
    return load(out, data, (struct options){count, keys, values});
}

void destroy_module(struct module *module) {
    while (module->functions) {
        struct function *function = module->functions;
        module->functions = function->next;
        remove_object(&function->object);
        free(function);
    }
    for (struct variable *variable = module->image.variables; variable; variable = variable->next)
        destroy_region(variable->region);
    free_image(&module->image);
    remove_object(&module->object);
    free(module);
}

CUresult cuModuleUnload(CUmodule handle) {
    struct module *module;
    ENTER(cuModuleUnload, USES_CONTEXT | UNSAFE_IN_CAPTURE);
    struct clock seen = sim.observed;
    TRY(stall(self.device));
    TRY(find_object(handle, MODULE, &module));
    TRY(require_current(module->object.device));
    check_unused(&module->uses, &seen, "the module");
    destroy_module(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *out, CUmodule handle, const char *name) {
    struct module *module;
    ENTER(cuModuleGetFunction, USES_CONTEXT);
    REQUIRE(out && name);
    TRY(stall(self.device));
    TRY(find_object(handle, MODULE, &module));
    TRY(require_current(module->object.device));
    const struct signature *signature = find_signature(&module->image, name);
    if (!signature)
        return CUDA_ERROR_NOT_FOUND;
    struct function *function = module->functions;
    while (function && function->signature != signature)
        function = function->next;
    if (!function) {
        function = allocate(sizeof *function);
        *function = (struct function){.module = module,
                                      .signature = signature,
                                      .max_shared = self.device->model->max_shared < UNASKED_SHARED
                                                        ? self.device->model->max_shared
                                                        : UNASKED_SHARED,
                                      .next = module->functions};
        add_object(&function->object, FUNCTION, self.device);
        module->functions = function;
    }
    *out = (CUfunction)function->object.handle;
    return CUDA_SUCCESS;
}

uintptr_t find_variable(uintptr_t handle, const char *name, size_t *size) {
    const struct module *module = peek_object(handle);
    const struct variable *variable = module ? module->image.variables : NULL;
    while (variable && strcmp(variable->name, name) != 0)
        variable = variable->next;
    if (variable && size)
        *size = variable->size;
    return variable ? variable->region->on_device.begin : 0;
}

CUresult cuModuleGetGlobal(CUdeviceptr *out, size_t *size, CUmodule handle, const char *name) {
    struct module *module;
    ENTER(cuModuleGetGlobal, USES_CONTEXT);
    REQUIRE(name && (out || size));
    TRY(stall(self.device));
    TRY(find_object(handle, MODULE, &module));
    TRY(require_current(module->object.device));
    uintptr_t address = find_variable((uintptr_t)handle, name, size);
    if (address && out)
        *out = address;
    return address ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

/* Opens a call about the function `handle`, and names that `function`. */
#define ENTER_FUNCTION(name, needs, handle)                                                        \
    struct function *function;                                                                     \
    ENTER_CALL(CALL_##name, needs);                                                                \
    TRY(find_object(handle, FUNCTION, &function))

CUresult cuFuncLoad(CUfunction handle) {
    ENTER_FUNCTION(cuFuncLoad, NEEDS_CONTEXT, handle);
    TRY(require_current(self.device));
    return stall(self.device);
}

CUresult cuFuncGetAttribute(int *out, CUfunction_attribute attribute, CUfunction handle) {
    ENTER_FUNCTION(cuFuncGetAttribute, MAY_NEED_CONTEXT, handle);
    TRY(function_attribute(self.device->model, attribute, out));
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        *out = function->max_shared;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
    ENTER_FUNCTION(cuFuncSetAttribute, MAY_NEED_CONTEXT, handle);
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)
        return CUDA_SUCCESS;
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    REQUIRE(value >= 0 && value <= self.device->model->max_shared);
    function->max_shared = value;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetParamInfo(CUfunction handle, size_t index, size_t *offset, size_t *size) {
    ENTER_FUNCTION(cuFuncGetParamInfo, MAY_NEED_CONTEXT, handle);
    return describe_param(function->signature, index, offset, size);
}
