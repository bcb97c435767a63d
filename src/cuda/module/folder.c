/* An entry is NAME.lpmodule. It is written as NAME.lpmodule.UNIQUE and renamed, with no sync: the
 * reader's checksum catches what a power cut leaves. */
#include "cuda/module/folder.h"

#include "base/alloc.h"
#include "base/os/descriptor.h"
#include "base/os/processor.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define SUFFIX ".lpmodule"
enum { FILE_NAME_SIZE = LP_CACHE_NAME_LENGTH + sizeof SUFFIX + 32, ABANDONED_AFTER_S = 3600 };

static const char *absolute_variable(const char *name) {
    const char *path = secure_getenv(name);
    return path && *path == '/' ? path : NULL;
}

/* Under sudo, HOME may be somebody else's, who could not remove what we left there. */
static bool is_mine(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && status.st_uid == geteuid();
}

bool lp__cache_folder_is_chosen(void) {
    char path[LP_ENV_PATH_SIZE];
    return secure_getenv("LP_CACHE_DIR") && lp__env_path("LP_CACHE_DIR", path) &&
           strcmp(path, "/dev/null") != 0;
}

void lp__cache_places_read(lp__cache_places *out) {
    memset(out, 0, sizeof *out);
    if (lp__env_is_off("LP_CACHE_DIR"))
        return;
    if (secure_getenv("LP_CACHE_DIR") && lp__env_path("LP_CACHE_DIR", out->chosen) &&
        strcmp(out->chosen, "/dev/null") == 0) {
        out->chosen[0] = '\0';
        return;
    }
    const char *xdg = absolute_variable("XDG_CACHE_HOME"), *home = absolute_variable("HOME");
    const char *temporary = absolute_variable("TMPDIR");
    if (xdg)
        (void)snprintf(out->home, sizeof out->home, "%s/libpool", xdg);
    else if (home && is_mine(home))
        (void)snprintf(out->home, sizeof out->home, "%s/.cache/libpool", home);
    (void)snprintf(out->temporary, sizeof out->temporary, "%s/libpool-cache-%ju",
                   temporary ? temporary : "/tmp", (uintmax_t)geteuid());
}

static int open_or_make(const char *path, int flags) {
    flags |= O_RDONLY | O_DIRECTORY;
    int folder = lp__open_at(AT_FDCWD, path, flags, 0);
    if (folder >= 0 || errno != ENOENT || !*path)
        return folder;
    char above[LP_ENV_PATH_SIZE];
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        (void)snprintf(above, sizeof above, "%.*s", (int)(slash - path), path);
        (void)mkdir(above, S_IRWXU);
    }
    return mkdir(path, S_IRWXU) == 0 || errno == EEXIST ? lp__open_at(AT_FDCWD, path, flags, 0)
                                                        : -1;
}

static bool others_can_write(const struct stat *status) {
    return (status->st_mode & (S_IWGRP | S_IWOTH)) != 0;
}

/* The checks are made on the open folder, so it cannot be swapped afterwards. */
static int open_private(const char *path, int flags) {
    int folder = open_or_make(path, flags);
    struct stat status;
    if (folder >= 0 && fstat(folder, &status) == 0 && status.st_uid == geteuid() &&
        !others_can_write(&status) && faccessat(folder, ".", W_OK, AT_EACCESS) == 0)
        return folder;
    lp__cache_folder_close(folder);
    return -1;
}

int lp__cache_folder_open(const lp__cache_places *places, int *refusal) {
    int folder = open_or_make(places->chosen, 0);
    *refusal = folder < 0 && *places->chosen ? errno : 0;
    if (folder < 0)
        folder = open_private(places->home, 0);
    return folder >= 0 ? folder : open_private(places->temporary, O_NOFOLLOW);
}

void lp__cache_folder_close(int folder) {
    if (folder >= 0)
        close(folder);
}

/* Moves all the bytes one way or the other. */
static bool transfer(int file, char *bytes, size_t size, bool writing) {
    while (size > 0) {
        ssize_t moved = writing ? write(file, bytes, size) : read(file, bytes, size);
        if (moved < 0 && errno == EINTR)
            continue;
        if (moved <= 0)
            return false;
        bytes += moved;
        size -= (size_t)moved;
    }
    return true;
}

/* An entry is code that will be run. Root's are trusted, so that an image can ship a full cache. */
static bool is_trusted(const struct stat *status) {
    return S_ISREG(status->st_mode) && !others_can_write(status) &&
           (status->st_uid == geteuid() || status->st_uid == 0);
}

char *lp__cache_file_read(int folder, const char *name, uint64_t cap, size_t *size) {
    char file_name[FILE_NAME_SIZE];
    (void)snprintf(file_name, sizeof file_name, "%s" SUFFIX, name);
    /* Opening a FIFO would otherwise wait for a writer. */
    int file = lp__open_at(folder, file_name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0);
    if (file < 0)
        return NULL;
    struct stat status;
    char *bytes = NULL;
    if (fstat(file, &status) == 0 && is_trusted(&status) && (uint64_t)status.st_size <= cap) {
        *size = (size_t)status.st_size;
        bytes = lp__alloc(*size);
    }
    if (bytes && transfer(file, bytes, *size, false)) {
        (void)futimens(file, NULL);
    } else {
        lp__free(bytes);
        bytes = NULL;
    }
    close(file);
    return bytes;
}

typedef struct file_info {
    char name[FILE_NAME_SIZE];
    struct timespec used;
    uint64_t size;
} file_info;

typedef struct file_list {
    file_info *files;
    size_t count, capacity;
    uint64_t bytes;
} file_list;

/* The folder may be one with other files in it, which are never touched. */
static bool is_ours(const char *name, bool *unfinished) {
    size_t length = strlen(name), end = LP_CACHE_NAME_LENGTH + strlen(SUFFIX);
    *unfinished = length > end;
    return strspn(name, "0123456789abcdef") == LP_CACHE_NAME_LENGTH && length < FILE_NAME_SIZE &&
           strncmp(name + LP_CACHE_NAME_LENGTH, SUFFIX ".", strlen(SUFFIX) + *unfinished) == 0;
}

static void add_file(file_list *list, const char *name, const struct stat *status) {
    if (list->count == list->capacity) {
        size_t capacity = 2 * list->capacity + 64;
        file_info *files = realloc(list->files, capacity * sizeof *files);
        if (!files)
            return;
        list->files = files;
        list->capacity = capacity;
    }
    file_info *file = &list->files[list->count++];
    *file = (file_info){.used = status->st_mtim, .size = (uint64_t)status->st_size};
    memcpy(file->name, name, strlen(name));
    list->bytes += file->size;
}

/* Also removes what killed writers have left. */
static file_list list_files(int folder) {
    file_list list = {0};
    int again = lp__open_at(folder, ".", O_RDONLY | O_DIRECTORY, 0);
    DIR *names = again >= 0 ? fdopendir(again) : NULL;
    if (!names) {
        lp__cache_folder_close(again);
        return list;
    }
    for (const struct dirent *next; (next = readdir(names));) {
        struct stat status;
        bool unfinished;
        if (!is_ours(next->d_name, &unfinished) ||
            fstatat(folder, next->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
            !S_ISREG(status.st_mode) || status.st_uid != geteuid())
            continue;
        if (unfinished && status.st_mtime < time(NULL) - ABANDONED_AFTER_S)
            (void)unlinkat(folder, next->d_name, 0);
        else
            add_file(&list, next->d_name, &status);
    }
    closedir(names);
    return list;
}

static int oldest_first(const void *left, const void *right) {
    struct timespec a = ((const file_info *)left)->used, b = ((const file_info *)right)->used;
    if (a.tv_sec != b.tv_sec)
        return a.tv_sec < b.tv_sec ? -1 : 1;
    return (a.tv_nsec > b.tv_nsec) - (a.tv_nsec < b.tv_nsec);
}

/* A file that another process has removed first is as good as one that we did. */
static void trim(int folder, uint64_t cap) {
    file_list list = list_files(folder);
    if (!list.files)
        return;
    if (list.bytes > cap)
        qsort(list.files, list.count, sizeof *list.files, oldest_first);
    for (size_t i = 0; i < list.count && list.bytes > cap; i++) {
        (void)unlinkat(folder, list.files[i].name, 0);
        list.bytes -= list.files[i].size;
    }
    free(list.files);
}

/* Passing the limit would raise SIGXFSZ, perhaps on one of the application's threads. */
static bool within_file_limit(size_t size) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && size <= limit.rlim_cur;
}

void lp__cache_file_write(int folder, const char *name, const char *bytes, size_t size,
                          uint64_t cap) {
    if (size > cap || !within_file_limit(size))
        return;
    char final[FILE_NAME_SIZE], unfinished[FILE_NAME_SIZE];
    (void)snprintf(final, sizeof final, "%s" SUFFIX, name);
    /* The time tells apart equal process ids on other nodes, and O_EXCL settles the rest. */
    (void)snprintf(unfinished, sizeof unfinished, "%s" SUFFIX ".%x-%" PRIx64, name,
                   (unsigned)getpid(), lp__now_ns());
    int file = lp__open_at(folder, unfinished, O_WRONLY | O_CREAT | O_EXCL, 0644);
    if (file < 0)
        return;
    bool written = transfer(file, (char *)bytes, size, true);
    if (close(file) != 0 || !written || renameat(folder, unfinished, folder, final) != 0)
        (void)unlinkat(folder, unfinished, 0);
    trim(folder, cap);
}
