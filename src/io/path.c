#include "io/path.h"

#include "base/alloc.h"
#include "base/atomic.h"
#include "base/container.h"
#include "base/list.h"
#include "base/os/descriptor.h"
#include "base/os/location.h"
#include "io/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int lp__path_check(const char *path) {
    if (strnlen(path, LP_MAX_PATH + 1) > LP_MAX_PATH)
        return LP_ERR_LIMIT;
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    return *name && strcmp(name, ".") != 0 && strcmp(name, "..") != 0 ? 0 : LP_ERR_INVALID;
}

const char *lp__path_end(const char *path, size_t size) {
    size_t length = strlen(path);
    const char *end = length > size ? path + length - size : path;
    while (((unsigned char)*end & 0xc0) == 0x80)
        end++;
    return end;
}

/* ---- Anchors ---- */

/* The writes from one working directory share its descriptor, since there may be millions. */
typedef struct lp__anchor {
    lp__list_link link;
    int folder;
    dev_t device;
    ino_t inode;
    size_t references;
} anchor;

static lp__list anchors; /* under the lock, as are their references */

int lp__anchor_folder(const anchor *self) {
    return self->folder;
}

static void free_anchor(anchor *self) {
    if (self->folder >= 0)
        close(self->folder);
    lp__free(self);
}

static anchor *share_anchor(anchor *fresh) {
    anchor *found = NULL;
    lp__io_lock();
    for (lp__list_link *link = anchors.first; link && !found; link = link->next) {
        anchor *old = LP_CONTAINER(link, anchor, link);
        found = old->device == fresh->device && old->inode == fresh->inode ? old : NULL;
    }
    if (!found)
        lp__list_append(&anchors, &(found = fresh)->link);
    found->references++;
    lp__io_unlock();
    if (found != fresh)
        free_anchor(fresh);
    return found;
}

static int anchor_here(anchor **out) {
    anchor *fresh = lp__alloc_zeroed(sizeof *fresh);
    if (!fresh)
        return LP_ERR_MEMORY;
    struct stat status;
    fresh->folder = lp__open_at(AT_FDCWD, ".", O_PATH | O_DIRECTORY, 0);
    if (fresh->folder < 0 || fstat(fresh->folder, &status) != 0) {
        free_anchor(fresh);
        return LP_ERR_IO;
    }
    fresh->device = status.st_dev;
    fresh->inode = status.st_ino;
    *out = share_anchor(fresh);
    return 0;
}

static void release_anchor(anchor *self) {
    lp__io_lock();
    bool is_last = --self->references == 0;
    if (is_last)
        lp__list_remove(&anchors, &self->link);
    lp__io_unlock();
    if (is_last)
        free_anchor(self);
}

static anchor *retain_anchor(anchor *self) {
    lp__io_lock();
    self->references++;
    lp__io_unlock();
    return self;
}

static int spell_here(char **out) {
    return (*out = getcwd(NULL, 0)) ? 0 : errno == ENOMEM ? LP_ERR_MEMORY : LP_ERR_IO;
}

int lp__folder_read(lp__folder *out) {
    int error = spell_here(&out->spelling);
    if (!error)
        error = anchor_here(&out->anchor);
    out->error = error ? errno : 0;
    return error;
}

void lp__folder_free(lp__folder *folder) {
    free(folder->spelling);
    if (folder->anchor)
        release_anchor(folder->anchor);
}

/* ---- Keys ---- */

/* Gives `start`, then each part of `path` after a slash. What ".." means depends on symlinks, so it
 * is resolved only among folders that do not exist yet. NULL if out of memory. */
static char *join(const char *start, const char *path, bool is_missing) {
    char *joined = lp__alloc(strlen(start) + strlen(path) + 2);
    if (!joined)
        return NULL;
    char *end = stpcpy(joined, strcmp(start, "/") == 0 ? "" : start);
    for (path += strspn(path, "/"); *path; path += strspn(path, "/")) {
        size_t length = strcspn(path, "/");
        bool goes_up = is_missing && length == 2 && strncmp(path, "..", 2) == 0;
        char *last = goes_up ? memrchr(joined, '/', (size_t)(end - joined)) : NULL;
        if (last) {
            end = last;
        } else if (length > 1 || *path != '.') {
            *end++ = '/';
            end = mempcpy(end, path, length);
        }
        path += length;
    }
    *end = '\0';
    return joined;
}

static int spell_from(lp__path *out, const char *start, const char *given) {
    char *spelling = out->keys[LP_KEY_SPELLING] = join(start, given, false);
    if (spelling && *start)
        out->relative = spelling + strlen(start) + (start[1] != '\0');
    return spelling ? 0 : LP_ERR_MEMORY;
}

static int spell(lp__path *out, const char *given, const lp__folder *from) {
    if (*given == '/')
        return spell_from(out, "", given);
    if (from) {
        out->anchor = retain_anchor(from->anchor);
        return spell_from(out, from->spelling, given);
    }
    char *here;
    int error = spell_here(&here);
    if (!error)
        error = spell_from(out, here, given);
    struct stat status;
    if (!error && stat(here, &status) != 0)
        error = anchor_here(&out->anchor);
    free(here);
    return error;
}

/* The paths that lacked a folder when they were read. Any thread counts; it publishes nothing. */
static LP_ATOMIC(size_t) folderless;

/* Every descriptor of one open file gets the identity of that file. */
static int identify(lp__path *out, const lp__location *place) {
    char text[PATH_MAX], link[32];
    struct stat status;
    bool is_open = place->descriptor >= 0;
    if (fstat(is_open ? place->descriptor : place->folder, &status) != 0)
        return 0;
    (void)snprintf(text, sizeof text, "%jx:%jx", (uintmax_t)status.st_dev,
                   (uintmax_t)status.st_ino);
    if (!(out->keys[LP_KEY_IDENTITY] = join(text, is_open ? "" : place->rest, true)))
        return LP_ERR_MEMORY;

    /* The real path is slow to get, and only serves to find a write whose folder was missing. */
    if ((out->lacks_folder = strchr(place->rest, '/') != NULL))
        lp__fetch_add(&folderless, 1, LP_RELAXED);
    if (!lp__load(&folderless, LP_RELAXED))
        return 0;
    (void)snprintf(link, sizeof link, "/proc/thread-self/fd/%d", place->folder);
    ssize_t length = readlink(link, text, sizeof text - 1);
    if (length <= 0)
        return 0;
    text[length] = '\0';
    return (out->keys[LP_KEY_REAL_PATH] = join(text, place->rest, true)) ? 0 : LP_ERR_MEMORY;
}

/* If the way is barred, the spelling is the only key, and the write will report the reason. */
int lp__path_read(lp__path *out, const char *given, const lp__folder *from) {
    *out = (lp__path){0};
    int error = spell(out, given, from);
    lp__location place;
    if (error || !lp__locate(out->anchor ? out->anchor->folder : AT_FDCWD, given, &place))
        return error;
    error = identify(out, &place);
    close(place.folder);
    return error;
}

void lp__path_free(lp__path *path) {
    for (int key = 0; key < LP_PATH_KEYS; key++)
        lp__free(path->keys[key]);
    if (path->lacks_folder)
        lp__fetch_sub(&folderless, 1, LP_RELAXED);
    if (path->anchor)
        release_anchor(path->anchor);
}
