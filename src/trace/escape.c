#include "trace/escape.h"

#include "base/text.h"

#include <stdbool.h>
#include <string.h>

static char *put_hex(char *out, const char *prefix, unsigned byte) {
    out = stpcpy(out, prefix);
    *out++ = "0123456789abcdef"[byte >> 4];
    *out++ = "0123456789abcdef"[byte & 15];
    return out;
}

/* A byte that cannot stand for itself shows as \xNN. Only JSON can hold a control character.
 * Perfetto 52 misreads a JSON string that ends in two backslashes, so a last one gets its code. */
const char *lp__escape(char *out, const char *text, lp__syntax syntax) {
    char *end = out;
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        size_t length = lp__character_length(at);
        bool is_last_backslash = at[0] == '\\' && !at[1];
        if (length && (is_last_backslash || lp__is_control(at)) && syntax == LP_SYNTAX_JSON) {
            end = put_hex(end, "\\u00", at[length - 1]);
        } else if (!length || lp__is_control(at)) {
            end = put_hex(end, syntax == LP_SYNTAX_TEXT ? "\\x" : "\\\\x", *at);
            length = 1;
        } else if (*at == '&' && syntax == LP_SYNTAX_DOT) {
            end = stpcpy(end, "&amp;");
        } else {
            if (*at == '"' || *at == '\\')
                *end++ = '\\';
            end = (char *)memcpy(end, at, length) + length;
        }
        at += length;
    }
    *end = '\0';
    return out;
}
