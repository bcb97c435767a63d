#include "base/os/lines.h"

#include "base/os/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

bool lp__lines_open(lp__lines *lines, const char *folder, const char *name) {
    if (strlen(folder) + 1 + strlen(name) >= PATH_MAX)
        return false;
    stpcpy(stpcpy(stpcpy(lines->buffer, folder), "/"), name);
    lines->file = lp__open_at(AT_FDCWD, lines->buffer, O_RDONLY, 0);
    lines->begin = lines->end = 0;
    return lines->file >= 0;
}

void lp__lines_close(lp__lines *lines) {
    close(lines->file);
}

/* Moves the unfinished line to the front, and reads behind it. False at the end of the file. */
static bool refill(lp__lines *lines) {
    lines->end -= lines->begin;
    memmove(lines->buffer, lines->buffer + lines->begin, lines->end);
    lines->begin = 0;
    ssize_t size = TEMP_FAILURE_RETRY(
        read(lines->file, lines->buffer + lines->end, sizeof lines->buffer - lines->end));
    if (size > 0)
        lines->end += (size_t)size;
    else if (lines->end > 0)
        lines->buffer[lines->end++] = '\n';
    return lines->end > 0;
}

char *lp__lines_next(lp__lines *lines) {
    for (bool too_long = false;;) {
        char *line = lines->buffer + lines->begin;
        char *newline = memchr(line, '\n', lines->end - lines->begin);
        if (newline) {
            *newline = '\0';
            lines->begin += (size_t)(newline - line) + 1;
            if (!too_long)
                return line;
            too_long = false;
            continue;
        }
        if (lines->end - lines->begin == sizeof lines->buffer) {
            too_long = true;
            lines->end = 0;
        }
        if (!refill(lines))
            return NULL;
    }
}
