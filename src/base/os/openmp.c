#include "base/os/openmp.h"

#include "base/alloc.h"
#include "base/env.h"
#include "base/os/thread.h"

#define WEAK __attribute__((weak, visibility("default")))
WEAK int omp_get_num_places(void);
WEAK int omp_get_place_num_procs(int place);
WEAK void omp_get_place_proc_ids(int place, int *cpus);

const char *lp__openmp_binding_variable(void) {
    static const char *const names[] = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY",
                                        "KMP_AFFINITY"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (lp__env_is_set(names[i]) && !lp__env_is_off(names[i]))
            return names[i];
    return NULL;
}

bool lp__openmp_for_each_cpu(void (*visit)(unsigned cpu)) {
    if (!omp_get_num_places || !omp_get_place_num_procs || !omp_get_place_proc_ids)
        return false;
    for (int place = 0, places = omp_get_num_places(); place < places; place++) {
        int count = omp_get_place_num_procs(place);
        int *cpus = lp__alloc_zeroed((size_t)count * sizeof *cpus);
        if (!cpus)
            return false;
        omp_get_place_proc_ids(place, cpus);
        for (int i = 0; i < count; i++)
            if (cpus[i] >= 0 && cpus[i] < LP_MAX_CPUS)
                visit((unsigned)cpus[i]);
        lp__free(cpus);
    }
    return true;
}
