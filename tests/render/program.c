/* The example as its users run it. Each test works in a folder of its own. */
#include "support/process.h"
#include "support/scratch.h"
#include "support/suite.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <png.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* The sides are no multiples of a tile, and there are more frames than are ever in flight. */
enum { WIDTH = 50, HEIGHT = 35, FRAMES = 5, PICTURE_BYTES = WIDTH * HEIGHT * 3 };
#define SMALL "--size=50x35", "--frames=5", "--samples=2"

static char output[1 << 16]; /* what the last run printed */
static const char *program_name = "../../render";
static rlim_t file_size_limit; /* for the program; 0 leaves it alone */

/* Runs the program with both streams going to `writer`, and returns its exit status. */
static int run_through(int reader, int writer, const char *const *arguments) {
    const char *program = beside_program(program_name);
    pid_t child = fork();
    ck_assert_int_ge(child, 0);
    if (child == 0) {
        dup2(writer, STDOUT_FILENO);
        dup2(writer, STDERR_FILENO);
        if (file_size_limit)
            setrlimit(RLIMIT_FSIZE, &(struct rlimit){file_size_limit, file_size_limit});
        execv(program, (char *const *)arguments);
        _exit(127);
    }
    close(writer);
    size_t used = 0;
    for (ssize_t got; (got = read(reader, output + used, sizeof output - 1 - used)) > 0;)
        used += (size_t)got;
    output[used] = '\0';
    close(reader);
    return exit_code(child);
}

static int run_piped(const char *const *arguments) {
    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    return run_through(ends[0], ends[1], arguments);
}

#define ARGUMENTS(...) ((const char *const[]){"render", __VA_ARGS__, NULL})
#define RUN(...) run_piped(ARGUMENTS(__VA_ARGS__))
#define EXPECT_OUTPUT(text)                                                                        \
    ck_assert_msg(strstr(output, text), "no \"%s\" in: %.1000s", text, output)

static void read_picture(const char *path, uint8_t *pixels) {
    png_image image = {.version = PNG_IMAGE_VERSION};
    ck_assert_msg(png_image_begin_read_from_file(&image, path), "%.100s: %s", path, image.message);
    ck_assert(image.width == WIDTH && image.height == HEIGHT && image.format == PNG_FORMAT_RGB);
    ck_assert(png_image_finish_read(&image, NULL, pixels, 0, NULL));
}

static void read_frame(const char *where, int number, uint8_t *pixels) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/frame-%05d.png", where, number);
    read_picture(path, pixels);
}

static size_t count_files(const char *pattern) {
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void expect_same_frames(const char *folder, const char *reference) {
    for (int number = 0; number < FRAMES; number++) {
        uint8_t expected[PICTURE_BYTES], actual[PICTURE_BYTES];
        read_frame(reference, number, expected);
        read_frame(folder, number, actual);
        ck_assert_mem_eq(actual, expected, PICTURE_BYTES);
    }
}

START_TEST(pixels_are_identical_at_every_thread_count) {
    static const char *const counts[] = {"1", "2", "3", "16"};
    for (int i = 0; i < 4; i++) {
        ck_assert_int_eq(RUN(SMALL, "--threads", counts[i], "--output", counts[i]), 0);
        expect_same_frames(counts[i], counts[0]);
    }
    EXPECT_OUTPUT("threads: 16");
}
END_TEST

START_TEST(the_wavefront_mode_gives_the_same_pixels) {
    ck_assert_int_eq(RUN(SMALL, "--output=tiles"), 0);
    ck_assert_int_eq(RUN(SMALL, "--wavefront", _i ? "--threads=5" : "--threads=1"), 0);
    expect_same_frames("frames", "tiles");
    ck_assert_uint_eq(count_files("frames/*"), FRAMES);
}
END_TEST

/* The first of two passes is the picture that one sample gives. */
static void expect_progressive_passes(const char *folder) {
    ck_assert_int_eq(RUN(SMALL, "--cpu", "--samples=1", "--output=one"), 0);
    for (int i = 0; i < 2 * FRAMES; i++) {
        char path[PATH_MAX];
        uint8_t expected[PICTURE_BYTES], actual[PICTURE_BYTES];
        snprintf(path, sizeof path, "%s/frame-%05d-pass-%05d.png", folder, i / 2, i % 2);
        read_picture(path, actual);
        read_frame(i % 2 ? folder : "one", i / 2, expected);
        ck_assert_mem_eq(actual, expected, PICTURE_BYTES);
    }
}

START_TEST(each_pass_can_be_saved_and_one_that_cannot_ends_the_run) {
    ck_assert_int_eq(RUN(SMALL, "--save-passes", "--output=100%s"), 0);
    expect_progressive_passes("100%s");
    ck_assert(mkdir("frames", 0700) == 0 && mkdir("frames/frame-00001-pass-00000.png", 0700) == 0);
    ck_assert_int_eq(RUN(SMALL, "--save-passes"), 1);
    EXPECT_OUTPUT("cannot save a pass of frames/frame-00001.png: Is a directory");
    ck_assert_uint_eq(count_files("frames/frame-00001.png"), 0);
}
END_TEST

START_TEST(every_frame_is_a_picture_of_its_own) {
    ck_assert_int_eq(RUN(SMALL, "--output", "new/100%s folder"), 0);
    EXPECT_OUTPUT("Saved new/100%s folder/frame-00004.png (5 of 5)\n");
    EXPECT_OUTPUT("The frames are in new/100%s folder\n");
    ck_assert_ptr_null(strpbrk(output, "\r\033"));
    ck_assert_uint_eq(count_files("new/*/*"), FRAMES);

    uint8_t pictures[FRAMES][PICTURE_BYTES];
    for (int number = 0; number < FRAMES; number++)
        read_frame("new/100%s folder", number, pictures[number]);
    for (int number = 0; number < FRAMES; number++) {
        const uint8_t *picture = pictures[number], *next = pictures[(number + 1) % FRAMES];
        int dark = 0, bright = 0, changed = 0;
        for (int i = 0; i < PICTURE_BYTES; i++) {
            dark += picture[i] < 80;
            bright += picture[i] > 160;
            changed += abs(picture[i] - next[i]) > 30;
        }
        ck_assert_int_gt(dark, PICTURE_BYTES / 20);
        ck_assert_int_gt(bright, PICTURE_BYTES / 20);
        ck_assert_int_gt(changed, PICTURE_BYTES / 10);
    }
}
END_TEST

START_TEST(a_terminal_gets_one_progress_line) {
    int terminal = posix_openpt(O_RDWR | O_NOCTTY);
    ck_assert(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
    int screen = open(ptsname(terminal), O_WRONLY | O_NOCTTY);
    ck_assert_int_ge(screen, 0);
    ck_assert_int_eq(run_through(terminal, screen, ARGUMENTS(SMALL)), 0);
    EXPECT_OUTPUT("\r[########################");
    EXPECT_OUTPUT("4 of 5 frames saved");
    EXPECT_OUTPUT("\r\033[KDone");
    ck_assert_ptr_null(strstr(output, "Saved"));
}
END_TEST

START_TEST(help_renders_nothing) {
    ck_assert_int_eq(RUN("--help"), 0);
    EXPECT_OUTPUT("--samples N");
    ck_assert_uint_eq(count_files("*"), 0);
}
END_TEST

/* An argument, and what the error must mention. */
static const char *const mistakes[][2] = {
    {"--threads=0", "--threads needs"}, {"--threads=4096", "1 to 4095"},
    {"--frames=-1", "--frames needs"},  {"--frames=18446744073709551617", "--frames needs"},
    {"--samples=2.5", "not '2.5'"},     {"--samples=", "--samples needs"},
    {"--size=640", "WIDTHxHEIGHT"},     {"--size=640x", "WIDTHxHEIGHT"},
    {"--size=0x4", "WIDTHxHEIGHT"},     {"--size=4x16385", "1 to 16384"},
    {"--size=4x4x4", "WIDTHxHEIGHT"},   {"--output=", "--output needs"},
    {"--output", "--output"},           {"--colour", "--colour"},
    {"scene.obj", "'scene.obj'"}};

START_TEST(a_wrong_command_line_is_explained) {
    ck_assert_int_eq(RUN(mistakes[_i][0]), 2);
    EXPECT_OUTPUT(mistakes[_i][1]);
    EXPECT_OUTPUT("--help");
    ck_assert_uint_eq(count_files("*"), 0);
}
END_TEST

START_TEST(a_folder_that_cannot_be_made_is_named) {
    ck_assert_int_eq(close(creat("file", 0600)), 0);
    ck_assert_int_eq(RUN(SMALL, "--output=file"), 1);
    EXPECT_OUTPUT("cannot create the folder file: Not a directory");
    ck_assert_int_eq(RUN(SMALL, "--output=file/below"), 1);
    EXPECT_OUTPUT("cannot create the folder file/below: Not a directory");
}
END_TEST

START_TEST(a_frame_that_cannot_be_saved_is_named_and_ends_the_run) {
    ck_assert(mkdir("frames", 0700) == 0 && mkdir("frames/frame-00001.png", 0700) == 0);
    ck_assert_int_eq(RUN(SMALL, "--frames=100000"), 1);
    EXPECT_OUTPUT("cannot save frames/frame-00001.png: Is a directory");
    ck_assert_uint_eq(count_files("frames/frame-00000.png"), 1);
    ck_assert_uint_le(count_files("frames/*"), 4);
    ck_assert_uint_eq(count_files("frames/.lp-*"), 0);
}
END_TEST

START_TEST(a_write_that_fails_halfway_keeps_the_old_frame) {
    uint8_t before[PICTURE_BYTES], after[PICTURE_BYTES];
    ck_assert_int_eq(RUN(SMALL, "--frames=1"), 0);
    read_frame("frames", 0, before);
    file_size_limit = 1000;
    setenv("TMPDIR", "missing", 1); /* or ThreadSanitizer's own start-up file hits the limit */
    ck_assert_int_eq(RUN(SMALL, "--samples=1"), 1);
    EXPECT_OUTPUT("cannot save frames/frame-00000.png: File too large");
    read_frame("frames", 0, after);
    ck_assert_mem_eq(after, before, PICTURE_BYTES);
    ck_assert_uint_eq(count_files("frames/*"), 1);
}
END_TEST

START_TEST(with_no_gpu_the_cpu_traces_and_says_why) {
    ck_assert_int_eq(RUN(SMALL), 0);
#ifdef HAVE_CUDA
    EXPECT_OUTPUT("Tracing on the CPU: no GPU: ");
    program_name = "without_kernel";
    ck_assert_int_eq(RUN(SMALL), 0);
#endif
    EXPECT_OUTPUT("Tracing on the CPU: this program was built without the CUDA toolkit\n");
    ck_assert_uint_eq(count_files("frames/*"), FRAMES);
}
END_TEST

#ifdef HAVE_CUDA

/* A broken rule or a leak would turn the exit status into 99. `mode` is a flag, or NULL. */
static void expect_the_cpu_picture_on(const char *machine, const char *mode) {
    char settings[256];
    snprintf(settings, sizeof settings, "%s,fail_on_leaks=1", machine);
    setenv("CUDASIM", settings, 1);
    setenv("LD_LIBRARY_PATH", beside_program("../../cudasim"), 1);
    setenv("CUDASIM_KERNELS", beside_program("support/kernel.kernels.so"), 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
    ck_assert_int_eq(RUN(SMALL, "--cpu", "--output=cpu"), 0);
    ck_assert_ptr_null(strstr(output, "GPU"));
    ck_assert_msg(RUN(SMALL, "--output=gpu", mode) == 0, "%.1000s", output);
    expect_same_frames("gpu", "cpu");
}

static const struct {
    int count;
    const char *mode;
} gpu_runs[] = {{1, NULL},          {2, NULL},          {8, NULL},
                {1, "--wavefront"}, {2, "--wavefront"}, {4, "--wavefront"}};

START_TEST(gpus_give_the_cpu_picture) {
    char text[64];
    int count = gpu_runs[_i].count;
    snprintf(text, sizeof text, "shuffle=%d,devices=%d", count, count);
    expect_the_cpu_picture_on(text, gpu_runs[_i].mode);
    ck_assert_msg(!strstr(output, "CPU"), "%.1000s", output);
    for (int device = 0; device < count; device++) {
        snprintf(text, sizeof text, "Tracing on GPU %d (", device);
        EXPECT_OUTPUT(text);
        snprintf(text, sizeof text, "GPU %d traced 0 rows", device);
        ck_assert_msg(!strstr(output, text), "%.1000s", output);
    }
    int rows = 0;
    for (const char *at = output; (at = strstr(at, " traced "));)
        rows += (int)strtol(at += strlen(" traced "), NULL, 10);
    ck_assert_int_eq(rows, FRAMES * HEIGHT);
}
END_TEST

/* Any kernel launched by itself, or a graph beyond one for each GPU and pass, would hand the
 * frames to the CPU. */
START_TEST(a_pass_is_one_graph_on_each_gpu_and_is_read_back) {
    expect_the_cpu_picture_on("devices=2,fail=cuLaunchKernel:1:701,fail=cuGraphLaunch:21:701",
                              "--save-passes");
    ck_assert_msg(!strstr(output, "CPU"), "%.1000s", output);
    expect_progressive_passes("gpu");
}
END_TEST

/* A machine, what the program must say on it, and perhaps a mode. */
static const char *const troubles[][3] = {
    {"profile=2", "Tracing on the CPU: no GPU: the driver finds no device"},
    {"device0.compute_mode=2", "Tracing on the CPU: no GPU"},
    {"devices=2,device0.compute_mode=2", "Leaving out GPU 0"},
    {"devices=2,device.no_register=1", "Tracing on GPU 1"},
    {"devices=2,fail=cuLaunchKernel:3:701", "the CPU takes over"},
    {"devices=2,fault=cuLaunchKernel:3:700", "the CPU takes over"},
    {"devices=2,no_graphs=1", "GPU 1 traced", "--wavefront"},
    {"fail=cuMemAlloc:5:2:0", "Tracing on the CPU: ", "--wavefront"},
    {"devices=2,fault=cuGraphLaunch:7:700", "the CPU takes over", "--wavefront"}};

START_TEST(trouble_with_a_gpu_is_explained_and_costs_no_frame) {
    expect_the_cpu_picture_on(troubles[_i][0], troubles[_i][2]);
    EXPECT_OUTPUT(troubles[_i][1]);
}
END_TEST

/* The simulator runs the host's build, so only the PTX shows how a GPU would round. */
START_TEST(the_kernel_rounds_each_operation) {
    FILE *ptx = fopen(beside_program("../../gpu/examples/render/kernel.ptx"), "r");
    ck_assert_ptr_nonnull(ptx);
    int products = 0;
    for (char line[1024]; fgets(line, sizeof line, ptx);) {
        products += strstr(line, "mul.rn.f32") != NULL;
        ck_assert_msg(!strstr(line, "fma.") && !strstr(line, "mul.f32") &&
                          !strstr(line, ".approx") && !strstr(line, ".ftz"),
                      "%s", line);
    }
    fclose(ptx);
    ck_assert_int_gt(products, 0);
}
END_TEST

#endif

Suite *test_suite(void) {
    setenv("CUDA_VISIBLE_DEVICES", "", 1); /* The machine's own GPUs stay out of this. */
    TCase *tests = tcase_create("program");
    tcase_add_checked_fixture(tests, enter_scratch_folder, remove_scratch_folder);
    tcase_add_test(tests, pixels_are_identical_at_every_thread_count);
    tcase_add_loop_test(tests, the_wavefront_mode_gives_the_same_pixels, 0, 2);
    tcase_add_test(tests, each_pass_can_be_saved_and_one_that_cannot_ends_the_run);
    tcase_add_test(tests, every_frame_is_a_picture_of_its_own);
    tcase_add_test(tests, a_terminal_gets_one_progress_line);
    tcase_add_test(tests, help_renders_nothing);
    tcase_add_loop_test(tests, a_wrong_command_line_is_explained, 0,
                        sizeof mistakes / sizeof *mistakes);
    tcase_add_test(tests, a_folder_that_cannot_be_made_is_named);
    tcase_add_test(tests, a_frame_that_cannot_be_saved_is_named_and_ends_the_run);
    tcase_add_test(tests, a_write_that_fails_halfway_keeps_the_old_frame);
    tcase_add_test(tests, with_no_gpu_the_cpu_traces_and_says_why);
#ifdef HAVE_CUDA
    tcase_add_loop_test(tests, gpus_give_the_cpu_picture, 0, sizeof gpu_runs / sizeof *gpu_runs);
    tcase_add_loop_test(tests, trouble_with_a_gpu_is_explained_and_costs_no_frame, 0,
                        sizeof troubles / sizeof *troubles);
    tcase_add_test(tests, a_pass_is_one_graph_on_each_gpu_and_is_read_back);
    tcase_add_test(tests, the_kernel_rounds_each_operation);
#endif
    Suite *suite = suite_create("render: the program");
    suite_add_tcase(suite, tests);
    return suite;
}
