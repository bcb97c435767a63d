#include "base/os/loader.h"

#include "base/atomic.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <string.h>

/* 0 until it is known. Each first caller stores the same value, which publishes nothing else. */
static LP_ATOMIC(size_t) overhead;

static void stay_resident(void) {
    Dl_info symbol;
    struct link_map *object;
    /* The main program has no name here, and needs no help. */
    if (dladdr1((void *)&overhead, &symbol, (void **)&object, RTLD_DL_LINKMAP) && *object->l_name &&
        !dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE))
        dlerror();
}

/* Only glibc has this call, and only glibc counts TLS as part of the stack. */
static size_t measure_overhead(void) {
    size_t (*least_stack)(const pthread_attr_t *);
    void *address = dlsym(RTLD_DEFAULT, "__pthread_get_minstack");
    memcpy(&least_stack, &address, sizeof least_stack);
    pthread_attr_t attributes;
    if (!address || pthread_attr_init(&attributes) != 0) {
        dlerror();
        return (size_t)PTHREAD_STACK_MIN;
    }
    size_t size = least_stack(&attributes);
    pthread_attr_destroy(&attributes);
    return size;
}

void lp__loader_prepare(void) {
    if (lp__stack_overhead())
        return;
    stay_resident();
    /* Before glibc 2.35, the first use of a library's TLS by any thread takes the loader's lock. */
    static LP_THREAD_LOCAL volatile bool touched;
    touched = !touched;
    lp__store(&overhead, measure_overhead(), LP_RELAXED);
}

size_t lp__stack_overhead(void) {
    return lp__load(&overhead, LP_RELAXED);
}
