#include "base/env.h"

#include "base/atomic.h"
#include "base/hash.h"
#include "base/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_VARIABLES = 16, MAX_SHOWN = 64 };

/* Whether this is the first complaint about `name`. Any thread may claim an empty entry for the
 * name's hash; the entries publish nothing else, so they need no ordering. */
static bool first_complaint(const char *name) {
    static LP_ATOMIC(uint64_t) warned[MAX_VARIABLES];
    uint64_t hash = lp__hash_text(name);
    for (size_t i = 0; i < MAX_VARIABLES; i++) {
        uint64_t seen = 0;
        if (lp__cas(&warned[i], &seen, hash, LP_RELAXED, LP_RELAXED))
            return true;
        if (seen == hash)
            return false;
    }
    return true;
}

/* isspace would depend on the host's locale. */
static bool is_space(char c) {
    return c == ' ' || (c >= '\t' && c <= '\r');
}

bool lp__take_number(const char **text, uint64_t max, uint64_t *out) {
    const char *start = *text;
    for (*out = 0; **text >= '0' && **text <= '9'; ++*text)
        if (__builtin_mul_overflow(*out, 10, out) ||
            __builtin_add_overflow(*out, **text - '0', out) || *out > max)
            return false;
    return *text != start;
}

/* The value without the spaces around it, or NULL if it is missing, empty or "auto". */
static const char *trimmed(const char *name, size_t *length) {
    const char *text = getenv(name);
    if (!text)
        return NULL;
    while (is_space(*text))
        text++;
    *length = strlen(text);
    while (*length > 0 && is_space(text[*length - 1]))
        --*length;
    return *length == 0 || (*length == 4 && strncasecmp(text, "auto", 4) == 0) ? NULL : text;
}

static bool is_one_of(const char *name, const char *const *words) {
    size_t length;
    const char *text = trimmed(name, &length);
    for (; text && *words; words++)
        if (strlen(*words) == length && strncasecmp(text, *words, length) == 0)
            return true;
    return false;
}

bool lp__env_is_set(const char *name) {
    size_t length;
    return trimmed(name, &length) != NULL;
}

bool lp__env_is_off(const char *name) {
    static const char *const words[] = {"off", "false", "no", "none", "disable", "disabled", NULL};
    return is_one_of(name, words);
}

bool lp__env_path(const char *name, char path[LP_ENV_PATH_SIZE]) {
    static const char *const on_words[] = {"1", "on", "true", "yes", "enable", "enabled", NULL};
    size_t length;
    const char *text = trimmed(name, &length);
    if (!text || (length == 1 && *text == '0') || lp__env_is_off(name))
        return false;
    if (is_one_of(name, on_words)) {
        if (first_complaint(name))
            lp__log("ignoring %s=\"%.*s\": expected a path; put \"./\" in front if it is one", name,
                    (int)length, text);
        return false;
    }
    (void)snprintf(path, LP_ENV_PATH_SIZE, "%.*s", (int)length, text);
    return true;
}

uint64_t lp__env_count(const char *name, uint64_t max) {
    size_t length;
    const char *text = trimmed(name, &length);
    if (!text)
        return 0;

    const char *digits = text + (*text == '+');
    uint64_t count;
    if (lp__take_number(&digits, max, &count) && digits == text + length)
        return count;
    if (first_complaint(name))
        lp__log("ignoring %s=\"%.*s%s\": expected \"auto\" or a whole number from 1 to %" PRIu64,
                name, length > MAX_SHOWN ? MAX_SHOWN : (int)length, text,
                length > MAX_SHOWN ? "..." : "", max);
    return 0;
}
