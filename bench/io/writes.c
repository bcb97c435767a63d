/* Usage: writes [FOLDER [FRAMES]]
 *
 * Measures the peak memory of frames sent to a slow FIFO, and the throughput of frames saved in
 * FOLDER beside that of a plain write-and-rename loop, and the peak memory of saving one large
 * image with a table of offsets. It fails if any misses its target. The frames take turns among a
 * few names, so that they need little space. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pool/io.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define FRAME (8 * MIB)
#define BUDGET (256 * MIB) /* the default */
#define MEMORY_ALLOWANCE (32 * MIB)
#define THROUGHPUT_TARGET 0.9
#define IMAGE (192 * MIB)
#define IMAGE_TARGET 1.25 /* the peak, in images */

enum { NAMES = 8, ROUNDS = 5, SINK_PAUSE_US = 4000, IMAGE_ROWS = 4096 };
typedef enum way { PLAIN, COPY, BUFFER, ENCODER, STREAM, WAYS } way;
static const char *const way_names[] = {"plain loop", "lp_write_copy", "lp_write_buffer",
                                        "lp_write_encoded", "the same, streamed"};

static char *frame;

static void require(bool ok, const char *what) {
    if (ok)
        return;
    (void)fprintf(stderr, "writes: cannot %s (errno: %s)\n", what, strerror(errno));
    exit(2);
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static char *make_frame(void) {
    char *bytes = malloc(FRAME);
    require(bytes, "allocate a frame");
    return memset(bytes, 'x', FRAME);
}

/* ---- Saving one frame ---- */

static int encode(void *bytes, lp_output *output) {
    return lp_output_append(output, bytes, FRAME);
}

static int stream(void *bytes, lp_output *output) {
    lp_output_stream(output);
    return encode(bytes, output);
}

static void free_frame(void *bytes, int status) {
    (void)status;
    free(bytes);
}

static int write_and_rename(const char *path) {
    int file = open("draft", O_WRONLY | O_CREAT | O_TRUNC, 0666);
    return file < 0 || write(file, frame, FRAME) != (ssize_t)FRAME || close(file) != 0 ||
           rename("draft", path) != 0;
}

/* With `fresh`, a buffer that is handed over is memory of its own, as a renderer's would be. */
static int save(way how, const char *path, bool fresh) {
    if (how == PLAIN)
        return write_and_rename(path);
    if (how == COPY)
        return lp_write_copy(NULL, path, frame, FRAME, NULL, NULL);
    if (how == ENCODER || how == STREAM)
        return lp_write_encoded(NULL, path, how == STREAM ? stream : encode, frame, NULL, NULL);
    char *bytes = fresh ? make_frame() : frame;
    lp_write_options options = {.cleanup = fresh ? free_frame : NULL, .cleanup_arg = bytes};
    return lp_write_buffer(NULL, path, bytes, FRAME, &options, NULL);
}

/* ---- Memory, with a slow sink ---- */

static void send_frames(way how, int frames) {
    int keep_open = open("sink", O_WRONLY); /* so that the reader sees one stream */
    require(keep_open >= 0, "open the FIFO");
    frame = how == BUFFER ? NULL : make_frame();
    for (int i = 0; i < frames; i++)
        require(save(how, "sink", true) == 0, "submit a frame");
    require(lp_io_flush(NULL, NULL) == 0, "write the frames");
}

static size_t read_slowly(void) {
    static char chunk[MIB];
    int sink = open("sink", O_RDONLY);
    require(sink >= 0, "open the FIFO");
    (void)fcntl(sink, F_SETPIPE_SZ, (int)MIB);
    size_t total = 0;
    for (ssize_t got; (got = read(sink, chunk, sizeof chunk)) > 0; total += (size_t)got)
        if (total / FRAME != (total + (size_t)got) / FRAME)
            usleep(SINK_PAUSE_US);
    close(sink);
    return total;
}

/* A writer is a process of its own, and all of its resident memory counts. */
static pid_t start_writer(void (*run)(way, int), way how, int frames) {
    require(fflush(stdout) == 0, "print");
    pid_t writer = fork();
    require(writer >= 0, "fork");
    if (!writer) {
        run(how, frames);
        _exit(0);
    }
    return writer;
}

static size_t peak_of(pid_t writer) {
    int status;
    struct rusage usage;
    require(wait4(writer, &status, 0, &usage) == writer && status == 0, "finish writing");
    return (size_t)usage.ru_maxrss * 1024;
}

static bool measure_memory(way how, int frames) {
    double start = seconds();
    require(mkfifo("sink", 0600) == 0, "make a FIFO");
    pid_t writer = start_writer(send_frames, how, frames);
    size_t received = read_slowly(), peak = peak_of(writer);
    require(unlink("sink") == 0 && received == (size_t)frames * FRAME, "receive every frame");
    bool met = peak <= BUDGET + MEMORY_ALLOWANCE;
    printf("  %-18s %6.1f MiB at the peak, in %.1f s%s\n", way_names[how], (double)peak / MIB,
           seconds() - start, met ? "" : "  MISSED");
    return met;
}

/* ---- Memory, with one large image ---- */

static uint64_t offsets[IMAGE_ROWS];

/* As OpenEXR does, it goes back at the end to fill in where each row starts. */
static int encode_image(void *how, lp_output *output) {
    if (*(way *)how == STREAM)
        lp_output_stream(output);
    lp_output_append(output, offsets, sizeof offsets);
    for (size_t row = 0; row < IMAGE_ROWS; row++) {
        offsets[row] = lp_output_tell(output);
        lp_output_append(output, frame + row * (IMAGE / IMAGE_ROWS), IMAGE / IMAGE_ROWS);
    }
    lp_output_seek(output, 0);
    return lp_output_append(output, offsets, sizeof offsets);
}

static void save_images(way how, int count) {
    require((frame = malloc(IMAGE)), "allocate an image");
    memset(frame, 'x', IMAGE);
    for (int i = 0; i < count; i++)
        require(lp_write_encoded(NULL, "image", encode_image, &how, NULL, NULL) == 0 &&
                    lp_io_flush(NULL, NULL) == 0,
                "save the image");
}

static bool measure_image(way how) {
    double peak = (double)peak_of(start_writer(save_images, how, 1));
    struct stat status;
    require(stat("image", &status) == 0 && status.st_size == IMAGE + sizeof offsets &&
                unlink("image") == 0,
            "find the whole image");
    bool met = how != STREAM || peak <= IMAGE_TARGET * IMAGE;
    printf("  %-18s %6.1f MiB at the peak, %.2f times the image%s\n", way_names[how], peak / MIB,
           peak / IMAGE, met ? "" : "  MISSED");
    return met;
}

/* ---- Throughput, with a fast one ---- */

static const char *name_of(int number) {
    static char name[32];
    (void)snprintf(name, sizeof name, "frame%d", number % NAMES);
    return name;
}

static double mib_per_second(way how, int frames) {
    double start = seconds();
    for (int i = 0; i < frames; i++)
        require(save(how, name_of(i), false) == 0, "save a frame");
    require(lp_io_flush(NULL, NULL) == 0, "write the frames");
    double took = seconds() - start;
    for (int i = 0; i < NAMES; i++) {
        struct stat status;
        require(stat(name_of(i), &status) == 0 && status.st_size == FRAME &&
                    unlink(name_of(i)) == 0,
                "find a whole frame");
    }
    return (double)frames * FRAME / MIB / took;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The ways take turns, so that a change in the machine's load meets them all. */
static bool measure_throughput(int frames) {
    double rates[WAYS][ROUNDS];
    frame = make_frame();
    for (int round = 0; round < ROUNDS; round++)
        for (way how = PLAIN; how < WAYS; how++)
            rates[how][round] = mib_per_second(how, frames / ROUNDS);
    bool all_met = true;
    for (way how = PLAIN; how < WAYS; how++) {
        qsort(rates[how], ROUNDS, sizeof(double), ascending);
        double ratio = rates[how][ROUNDS / 2] / rates[PLAIN][ROUNDS / 2];
        printf("  %-18s %6.0f MiB/s (%.0f to %.0f), %3.0f%% of the plain loop%s\n", way_names[how],
               rates[how][ROUNDS / 2], rates[how][0], rates[how][ROUNDS - 1], 100 * ratio,
               ratio >= THROUGHPUT_TARGET ? "" : "  MISSED");
        all_met &= ratio >= THROUGHPUT_TARGET;
    }
    return all_met;
}

int main(int argc, char **argv) {
    const char *place = argc > 1 ? argv[1] : "/dev/shm";
    char *end = NULL, folder[] = "lp-bench-XXXXXX";
    long frames = argc > 2 ? strtol(argv[2], &end, 10) : 1000;
    if (argc > 3 || (end && *end) || frames < NAMES * ROUNDS || frames > INT_MAX) {
        (void)fprintf(stderr, "Usage: writes [FOLDER [FRAMES]], with at least %d frames\n",
                      NAMES * ROUNDS);
        return 2;
    }
    require(chdir(place) == 0 && mkdtemp(folder) && chdir(folder) == 0, "make a folder there");

    bool met = true;
    printf("%ld frames of %zu MiB to a slow FIFO; the target is %zu MiB\n", frames, FRAME / MIB,
           (BUDGET + MEMORY_ALLOWANCE) / MIB);
    for (way how = COPY; how <= ENCODER; how++)
        met &= measure_memory(how, (int)frames);
    printf("One image of %zu MiB to a file; the target is %.2f times that, if streamed\n",
           IMAGE / MIB, IMAGE_TARGET);
    for (way how = ENCODER; how <= STREAM; how++)
        met &= measure_image(how);
    printf("The frames to files in %s; the median of %d rounds, and the target is %.0f%%\n", place,
           ROUNDS, 100 * THROUGHPUT_TARGET);
    met &= measure_throughput((int)frames);
    require(chdir("..") == 0 && rmdir(folder) == 0, "remove the folder");
    return met ? 0 : 1;
}
