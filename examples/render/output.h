/* Encoding pictures in memory, and saving files. */
#ifndef RENDER_OUTPUT_H
#define RENDER_OUTPUT_H

#include <stddef.h>
#include <stdint.h>

typedef struct bytes {
    void *data; /* from malloc */
    size_t size;
} bytes;

/* Each call returns 0 or an errno value. */

/* Encodes rows of 8-bit RGB as a PNG. */
int encode_png(const uint8_t *pixels, uint32_t width, uint32_t height, bytes *out);

/* Creates a folder and those above it, unless they exist. */
int make_folder(const char *path);

/* Writes beside `path` and then renames, so that `path` never holds half a file. */
int save_file(const char *path, bytes content);

#endif
