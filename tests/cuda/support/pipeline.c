#include "cuda/support/rig.h"

enum { WORDS = 1000, HALF = WORDS / 2, MAX_STOPS = 64 };

/* The data on one device. */
typedef struct stop {
    int device;
    lp_cuda_ptr in, out;
    uint32_t *host;
    lp_task *last;
} stop;

static int add_one(void *arg) {
    uint32_t *words = arg;
    for (int i = 0; i < WORDS; i++)
        words[i]++;
    return 0;
}

static uint32_t *host_words(int device, int kind) {
    if (kind == 0)
        return pinned_words(device, WORDS);
    uint32_t *words = plain_words(WORDS);
    if (kind == 1)
        EXPECT_CUDA(lp_cuda_pin(cuda, device, words, WORDS * sizeof *words));
    return words;
}

/* Adds 3 to each word of `in`: in two halves, then through the host with and without a CPU task. */
static void add_three(stop *here) {
    int d = here->device;
    const size_t half = HALF * sizeof(uint32_t);
    lp_task *low = AFFINE(d, here->out, here->in, HALF, 1, 1, AFTER(here->last));
    lp_task *high = AFFINE(d, here->out + half, here->in + half, HALF, 1, 1, AFTER(here->last),
                           .priority = LP_PRIORITY_HIGH);
    lp_task *last = CALLBACK(d, NULL, NULL, AFTER(low, high));
    last = DOWNLOAD(d, here->host, here->out, WORDS, AFTER(last));
    last = UPLOAD(d, here->in, here->host, WORDS, AFTER(last));
    last = AFFINE(d, here->in, here->in, WORDS, 1, 1, AFTER(last));
    last = DOWNLOAD(d, here->host, here->in, WORDS, AFTER(last));
    last = SUBMIT(pool, add_one, here->host, AFTER(last));
    here->last = UPLOAD(d, here->out, here->host, WORDS, AFTER(last));
}

/* Each device is visited three times, once with each kind of host memory. */
void run_pipeline(const int *devices, int count) {
    stop stops[MAX_STOPS] = {0};
    int stop_count = 3 * count < MAX_STOPS ? 3 * count : MAX_STOPS;
    for (int i = 0; i < stop_count; i++) {
        int d = devices[i % count];
        stops[i] = (stop){d, device_words(d, WORDS), device_words(d, WORDS),
                          host_words(d, i / count), NULL};
    }
    for (stop *here = stops; here < stops + stop_count; here++) {
        here->last = here == stops ? IOTA(here->device, here->in, WORDS, 7)
                                   : COPY(here->device, here->in, here[-1].device, here[-1].out,
                                          WORDS, AFTER(here[-1].last));
        add_three(here);
    }
    EXPECT_DONE(stops[stop_count - 1].last);
    for (int i = 0; i < stop_count; i++)
        EXPECT(is_series(stops[i].host, WORDS, 7 + 3 * (uint32_t)(i + 1), 1));
}
