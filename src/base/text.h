/* Users' bytes as text. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The bytes of the well-formed UTF-8 character that starts here, or 0. */
size_t lp__character_length(const unsigned char *text);

/* Whether such a character is an ASCII or C1 control. */
static inline bool lp__is_control(const unsigned char *character) {
    return character[0] < 0x20 || character[0] == 0x7f ||
           (character[0] == 0xc2 && character[1] < 0xa0);
}

/* Copies `text` as UTF-8 without controls, showing any other byte as \xNN. If that does not fit
 * `size`, which is at least 16, "..." replaces its middle. Returns `out`. */
const char *lp__printable(char *out, size_t size, const char *text);
