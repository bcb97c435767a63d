/* Encoding pictures, and making their folder. */
#ifndef RENDER_OUTPUT_H
#define RENDER_OUTPUT_H

#include <pool/io.h>

/* Encodes rows of 8-bit RGB as a PNG. Returns 0 or an LP_ERR_ code. */
int encode_png(const uint8_t *pixels, uint32_t width, uint32_t height, lp_output *output);

/* Creates a folder and those above it, unless they exist. Returns 0 or an errno value. A write's
 * `make_folders` does the same, but would find a bad folder only after a frame has been traced. */
int make_folder(const char *path);

#endif
