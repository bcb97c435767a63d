#include "options.h"

#include <pool/pool.h>

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_THREADS = LP_MAX_THREADS - 1,
    MAX_FRAMES = 100000,
    MAX_SIDE = 16384,
    MAX_SAMPLES = 65536
};

static const render_options defaults = {
    .frames = 5, .frame_step = 1, .width = 576, .height = 324, .samples = 16, .output = "frames"};

_Noreturn static void show_help(void) {
    printf("Usage: render [OPTION]...\n"
           "Path-traces one orbit of a scene, and saves it as frame-00000.png and so on.\n\n"
           "  --threads N   threads that render, up to %d (default: LP_THREADS, or the CPUs)\n"
           "  --frames N    frames in the orbit, up to %d (default: %u)\n"
           "  --size WxH    pixels, up to %d a side (default: %ux%u)\n"
           "  --samples N   paths a pixel, up to %d (default: %u)\n"
           "  --output DIR  folder for the frames, created if missing (default: %s)\n"
           "  --cpu         trace on the CPU (default: on all GPUs, if there are any)\n"
           "  --wavefront   trace in passes of one sample, each a run of one plan; same pixels\n"
           "  --save-passes also save each pass, as frame-00000-pass-00000.png; sets --wavefront\n"
           "  --help        show this text\n\n"
           "Exit status: 0 if every frame was saved, 1 if not, 2 for a wrong command line.\n",
           MAX_THREADS, MAX_FRAMES, defaults.frames, MAX_SIDE, defaults.width, defaults.height,
           MAX_SAMPLES, defaults.samples, defaults.output);
    exit(EXIT_SUCCESS);
}

_Noreturn static void point_to_help(void) {
    fputs("Try 'render --help'.\n", stderr);
    exit(2);
}

#define REFUSE(...) (fprintf(stderr, "render: " __VA_ARGS__), point_to_help())

/* Reads a number from 1 to `max` and the character `end` after it, or gives 0. */
static uint32_t read_number(const char **text, char end, uint32_t max) {
    if (**text < '0' || **text > '9')
        return 0;
    char *rest;
    unsigned long number = strtoul(*text, &rest, 10);
    if (*rest != end || number > max)
        return 0;
    *text = rest + 1;
    return (uint32_t)number;
}

static uint32_t parse_count(const char *flag, const char *value, uint32_t max) {
    const char *text = value;
    uint32_t count = read_number(&text, '\0', max);
    if (count == 0)
        REFUSE("%s needs a whole number from 1 to %u, not '%s'\n", flag, max, value);
    return count;
}

static void parse_size(const char *value, render_options *out) {
    const char *text = value;
    out->width = read_number(&text, 'x', MAX_SIDE);
    out->height = read_number(&text, '\0', MAX_SIDE);
    if (out->width == 0 || out->height == 0)
        REFUSE("--size needs WIDTHxHEIGHT, each from 1 to %d, not '%s'\n", MAX_SIDE, value);
}

render_options parse_options(int argc, char **argv) {
    static const struct option flags[] = {
        {"threads", required_argument, NULL, 't'}, {"frames", required_argument, NULL, 'f'},
        {"size", required_argument, NULL, 'z'},    {"samples", required_argument, NULL, 's'},
        {"output", required_argument, NULL, 'o'},  {"cpu", no_argument, NULL, 'c'},
        {"wavefront", no_argument, NULL, 'w'},     {"save-passes", no_argument, NULL, 'p'},
        {"help", no_argument, NULL, 'h'},          {NULL, 0, NULL, 0}};
    render_options chosen = defaults;
    for (int flag; (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;) {
        switch (flag) {
        case 't':
            chosen.threads = parse_count("--threads", optarg, MAX_THREADS);
            break;
        case 'f':
            chosen.frames = parse_count("--frames", optarg, MAX_FRAMES);
            break;
        case 'z':
            parse_size(optarg, &chosen);
            break;
        case 's':
            chosen.samples = parse_count("--samples", optarg, MAX_SAMPLES);
            break;
        case 'o':
            chosen.output = optarg;
            break;
        case 'c':
            chosen.cpu_only = true;
            break;
        case 'w':
            chosen.wavefront = true;
            break;
        case 'p':
            chosen.wavefront = chosen.save_passes = true;
            break;
        case 'h':
            show_help();
        default: /* getopt_long has named the mistake. */
            point_to_help();
        }
    }
    if (optind < argc)
        REFUSE("unexpected argument '%s'\n", argv[optind]);
    if (chosen.output[0] == '\0')
        REFUSE("--output needs the name of a folder\n");
    return chosen;
}
