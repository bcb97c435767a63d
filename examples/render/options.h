#ifndef RENDER_OPTIONS_H
#define RENDER_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct render_options {
    uint32_t threads; /* 0: the library's default */
    uint32_t frames, width, height, samples;
    uint32_t first_frame, frame_step; /* the frames that are this process's; see ../mpi */
    const char *output;
    bool cpu_only, wavefront, save_passes;
} render_options;

/* Reads the command line. Exits with 0 after --help, and with 2 after explaining a mistake. */
render_options parse_options(int argc, char **argv);

#endif
