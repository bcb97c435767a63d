/* A profiler for NVTX_INJECTION64_PATH, written against NVIDIA's header. It prints its ranges into
 * `profiler_ranges`, each as "[text]". */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <stdio.h>
#include <string.h>

#pragma GCC visibility push(default)
char profiler_ranges[1024];
int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_export);
#pragma GCC visibility pop

static int append(const char *mark, const char *text) {
    size_t used = strlen(profiler_ranges);
    return snprintf(profiler_ranges + used, sizeof profiler_ranges - used, "%s%s", mark, text);
}

static int push(const char *text) {
    return append("[", text);
}

static int pop(void) {
    return append("]", "");
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_export) {
    static const unsigned sizes[NVTX_CB_MODULE_SIZE] = {
        [NVTX_CB_MODULE_CORE] = NVTX_CBID_CORE_SIZE,
        [NVTX_CB_MODULE_CUDA] = NVTX_CBID_CUDA_SIZE,
        [NVTX_CB_MODULE_OPENCL] = NVTX_CBID_OPENCL_SIZE,
        [NVTX_CB_MODULE_CUDART] = NVTX_CBID_CUDART_SIZE,
        [NVTX_CB_MODULE_CORE2] = NVTX_CBID_CORE2_SIZE,
        [NVTX_CB_MODULE_SYNC] = NVTX_CBID_SYNC_SIZE};
    const NvtxExportTableVersionInfo *version = get_export(NVTX_ETID_VERSIONINFO);
    const NvtxExportTableCallbacks *callbacks = get_export(NVTX_ETID_CALLBACKS);
    if (version->struct_size != sizeof *version || version->version != NVTX_VERSION ||
        callbacks->struct_size != sizeof *callbacks)
        return 0;
    version->SetInjectionNvtxVersion(NVTX_VERSION);
    NvtxFunctionTable table = NULL;
    for (int module = NVTX_CB_MODULE_SIZE - 1; module >= NVTX_CB_MODULE_CORE; module--) {
        unsigned size = 0;
        if (!callbacks->GetModuleFunctionTable(module, &table, &size) || size != sizes[module])
            return 0;
    }
    *table[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push;
    *table[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
    return 1;
}
