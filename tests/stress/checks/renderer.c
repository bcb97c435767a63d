/* A user's program under ThreadSanitizer, which knows only the public header. Without an argument
 * it is free of races, and with one it has a real race between two tasks. */
#include <pool/pool.h>

#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define PIXELS 4096
#define FRAMES 200

typedef struct frame {
    int exposure, pixels[PIXELS];
    long halves[2];
} frame;

static long total;

static void check(int status) {
    if (status) {
        fprintf(stderr, "renderer: %s\n", lp_strerror(status));
        exit(1);
    }
}

static int shade(void *arg, size_t begin, size_t end) {
    frame *image = arg;
    for (size_t i = begin; i < end; i++)
        image->pixels[i] = image->exposure;
    return 0;
}

static int add_half(frame *image, int half) {
    for (int i = half; i < PIXELS; i += 2)
        image->halves[half] += image->pixels[i];
    return 0;
}

static int add_even(void *image) {
    return add_half(image, 0);
}

static int add_odd(void *image) {
    return add_half(image, 1);
}

static int develop(void *arg) {
    frame *image = arg;
    int status = lp_join(NULL, add_even, image, add_odd, image);
    total += image->halves[0] + image->halves[1];
    return status;
}

static void discard(void *image, int status) {
    (void)status;
    free(image);
}

static int render(void) {
    lp_task *after[2] = {NULL, NULL};
    for (int i = 0; i < FRAMES; i++) {
        frame *image = calloc(1, sizeof *image);
        if (!image)
            return LP_ERR_MEMORY;
        image->exposure = 1;
        lp_task *previous = after[1], *developed;
        check(lp_submit_for(NULL, PIXELS, shade, image, NULL, &after[0]));
        lp_task_options options = {.after = after, .after_count = 2, .cleanup = discard};
        check(lp_submit(NULL, develop, image, &options, &developed));
        lp_release(after[0]);
        lp_release(previous);
        after[1] = developed;
    }
    check(lp_wait(after[1]));
    lp_release(after[1]);
    return total != (long)PIXELS * FRAMES;
}

/* Both are running before either writes, so no accident of scheduling can order the writes. They
 * write in turn, since ThreadSanitizer can miss two accesses in the same instant. */
static int collide(void *unused) {
    (void)unused;
    static atomic_int steps;
    int earlier = atomic_fetch_add_explicit(&steps, 1, memory_order_relaxed);
    while (atomic_load_explicit(&steps, memory_order_relaxed) < 2 + earlier)
        sched_yield();
    total++;
    atomic_fetch_add_explicit(&steps, 1, memory_order_relaxed);
    while (atomic_load_explicit(&steps, memory_order_relaxed) < 4)
        sched_yield();
    return 0;
}

int main(int argc, char **argv) {
    (void)argv;
    check(lp_pool_resize(NULL, 4));
    if (argc > 1) {
        check(lp_submit(NULL, collide, NULL, NULL, NULL));
        check(lp_submit(NULL, collide, NULL, NULL, NULL));
    } else {
        check(render());
    }
    return lp_pool_destroy(NULL) != 0;
}
