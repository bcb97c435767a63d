/* Copies of rows, and memsets. */
#include "cuda/support/sim.h"

/* With chunks of 64 KiB: several rows to a chunk, one row, and a row of several chunks. */
static const lp_cuda_rows shapes[] = {{1001, 150, 1024, 1003},
                                      {64 * KIB, 3, 0, 64 * KIB + 1},
                                      {150001, 7, 150016, 0},
                                      {100, 9, 0, 0}};

enum { PINNED, STAGED, PAGEABLE, ROUTES, GAP = 0xee };

static uint8_t byte_at(size_t row, size_t column) {
    return (uint8_t)((row * 31 + column) % 199);
}

SIM_VARIANTS(rows_go_up_across_and_down_and_the_gaps_stay, 2 * ROUTES * LENGTH(shapes)) {
    int route = variant / 2 % ROUTES;
    lp_cuda_rows up = shapes[variant / 2 / ROUTES];
    size_t near = up.from_pitch ? up.from_pitch : up.width,
           far = up.to_pitch ? up.to_pitch : up.width;
    lp_cuda_rows across = {up.width, up.height, far + 8, far},
                 down = {up.width, up.height, near, far + 8};
    size_t words = (near > far ? near : far + 8) * up.height / 4 + 8 * up.height;
    settings.max_pinned = (const size_t[]){0, 512 * KIB, 1}[route];
    settings.max_in_flight = 3;
    sim.refuses_pitches = variant % 2;
    start(2);
    uint8_t *from = (uint8_t *)(route == PINNED ? pinned_words(0, words) : plain_words(words));
    uint8_t *to = (uint8_t *)(route == PINNED ? pinned_words(0, words) : plain_words(words));
    memset(to, GAP, 4 * words);
    for (size_t i = 0; i < near * up.height; i++)
        from[i] = byte_at(i / near, i % near);
    lp_cuda_ptr a = device_words(0, words), b = device_words(1, words);
    lp_task *t[3];
    EXPECT_CUDA(lp_cuda_upload_2d(cuda, 0, a, from, &up, NULL, &t[0]));
    EXPECT_CUDA(lp_cuda_copy_2d(cuda, 1, b, 0, a, &across, GPU_OPTIONS(AFTER(keep(t[0]))), &t[1]));
    EXPECT_CUDA(lp_cuda_download_2d(cuda, 1, to, b, &down, GPU_OPTIONS(AFTER(keep(t[1]))), &t[2]));
    EXPECT_DONE(keep(t[2]));
    size_t wrong = 0;
    for (size_t i = 0; i < 4 * words; i++)
        wrong += to[i] !=
                 (i / near < up.height && i % near < up.width ? byte_at(i / near, i % near) : GAP);
    EXPECT_EQ(wrong, 0);
    if (route != STAGED && !sim.refuses_pitches)
        EXPECT_EQ(STATS(0).uploads + STATS(1).copies + STATS(1).downloads, 3);
}

#define ROWS(...) (&(lp_cuda_rows){__VA_ARGS__})
#define EXPECT_INVALID(call, part) EXPECT_REFUSAL(call, LP_ERR_INVALID, 0, part)

SIM_TEST(two_tiles_of_a_picture_overlap_only_if_their_rows_do) {
    start(1);
    lp_cuda_ptr picture = device_words(0, 64);
    uint32_t *host = pinned_words(0, 64);
    lp_task *copied;
    EXPECT_CUDA(lp_cuda_copy_2d(cuda, 0, picture + 16, 0, picture, ROWS(16, 8, 32, 32),
                                GPU_OPTIONS(AFTER(IOTA(0, picture, 64, 0))), &copied));
    EXPECT_DONE(DOWNLOAD(0, host, picture, 64, AFTER(keep(copied))));
    EXPECT(is_series(host + 56, 4, 56, 1) && is_series(host + 60, 4, 56, 1));
    EXPECT_INVALID(
        lp_cuda_copy_2d(cuda, 0, picture + 15, 0, picture, ROWS(16, 7, 32, 32), NULL, NULL),
        "overlap");
    EXPECT_INVALID(
        lp_cuda_copy_2d(cuda, 0, picture + 17, 0, picture, ROWS(16, 7, 32, 32), NULL, NULL),
        "overlap");
}

SIM_TEST(bad_rows_and_elements_are_refused_and_none_make_a_barrier) {
    start(1);
    lp_cuda_ptr words = device_words(0, 64);
    uint32_t *host = pinned_words(0, 64);
    EXPECT_INVALID(lp_cuda_upload_2d(cuda, 0, words, host, NULL, NULL, NULL), "NULL");
    EXPECT_INVALID(lp_cuda_upload_2d(cuda, 0, words, host, ROWS(8, 2, 7, 8), NULL, NULL),
                   "less than the width");
    EXPECT_INVALID(lp_cuda_upload_2d(cuda, 0, words, host, ROWS(8, 2, 249, 8), NULL, NULL),
                   "leave the allocation");
    EXPECT_INVALID(lp_cuda_download_2d(cuda, 0, host, words, ROWS(8, 2, 249, 8), NULL, NULL),
                   "leave the allocation");
    EXPECT_INVALID(
        lp_cuda_download_2d(cuda, 0, host, words, ROWS(8, 3, SIZE_MAX / 2, 8), NULL, NULL), "wrap");
    EXPECT_INVALID(lp_cuda_memset(cuda, 0, words, 0, 3, 1, NULL, NULL), "1, 2 or 4");
    EXPECT_INVALID(lp_cuda_memset(cuda, 0, words, 256, 1, 1, NULL, NULL), "does not fit");
    EXPECT_INVALID(lp_cuda_memset(cuda, 0, words + 2, 0, 4, 1, NULL, NULL), "no multiple");
    EXPECT_INVALID(lp_cuda_memset(cuda, 0, words, 0, 4, 65, NULL, NULL), "leave the allocation");
    EXPECT_INVALID(lp_cuda_memset(cuda, 0, words, 0, 4, SIZE_MAX / 2, NULL, NULL), "wrap");
    EXPECT_INVALID(lp_cuda_memset(cuda, LP_CUDA_ANY, words, 0, 4, 1, NULL, NULL),
                   "names its device");
    EXPECT_CUDA(lp_cuda_memset(cuda, 0, 0, 0, 4, 0, NULL, NULL));
    EXPECT_CUDA(lp_cuda_upload_2d(cuda, 0, 0, NULL, ROWS(0, 5, 0, 0), NULL, NULL));
    EXPECT_CUDA(lp_cuda_copy_2d(cuda, 0, 0, 0, 0, ROWS(5, 0, 0, 0), NULL, NULL));
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(STATS(0).peak_pending, 0);
}

SUITE("cuda rows")
