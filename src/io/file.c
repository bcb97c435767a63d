/* Writing one file on Linux.
 *
 * A regular file is written as a temporary file in the same folder, and renamed over the old one.
 * Where the file system allows, the temporary file has no name until it is complete, so a killed
 * process leaves no half-written file either. Every call is relative to a descriptor of the folder,
 * so neither the temporary file's name nor a deep working directory can make a path too long. */
#include "io/file.h"

#include "base/os/descriptor.h"
#include "base/os/location.h"
#include "base/os/processor.h"
#include "io/access.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

enum {
    CHUNK = 1 << 20,      /* bytes in one system call, so that progress and cancellation are seen */
    COPY_CHUNK = 1 << 17, /* of a draft that is copied; it lies on the stack */
    POLL_MS = 20,
    MAX_LINKS = 40, /* as in the kernel */
    MAX_TEMP_NAMES = 100
};

typedef enum target_kind { NEW_FILE, OLD_FILE, STREAM, DESCRIPTOR } target_kind;

/* One job in progress. A function that takes it and returns false has set `error`. */
typedef struct writing {
    const lp__file_job *job;
    lp__file_error error;
    target_kind kind;
    struct stat old;  /* of the target, unless it is new */
    int folder;       /* holds the target */
    const char *name; /* of the target; points into the job's path or into `link` */
    int descriptor;   /* the host's, if the target is one */
    int file;         /* the temporary file or the stream, or -1 */
    char temp[48];    /* the temporary file's name, or "" while it has none */
    char link[PATH_MAX];
} writing;

static bool fail_with(writing *w, const char *step, int code) {
    if (!w->error.code)
        w->error = (lp__file_error){code, step};
    return false;
}

static bool fail(writing *w, const char *step) {
    return fail_with(w, step, errno);
}

static bool progress(writing *w, bool blocked) {
    return w->job->progress(w->job->context, blocked) || fail_with(w, "finish", ECANCELED);
}

static bool look_up(writing *w, int flags) {
    return TEMP_FAILURE_RETRY(fstatat(w->folder, w->name, &w->old, flags)) == 0;
}

/* Pipes, most devices and some file systems have nothing to sync, and say so with these codes. */
static bool sync_descriptor(int descriptor) {
    return TEMP_FAILURE_RETRY(fsync(descriptor)) == 0 || errno == EINVAL || errno == ENOTSUP;
}

/* ---- Finding the target ---- */

static bool enter_folder(writing *w, const char *path) {
    int inner = lp__open_at(w->folder, path, O_PATH | O_DIRECTORY, 0);
    if (inner < 0)
        return false;
    if (w->folder >= 0)
        close(w->folder);
    w->folder = inner;
    return true;
}

/* Makes the entry of a subfolder durable. Another write may have created it a moment ago, so this
 * is done for old ones too, except where the folder is unreadable or cannot have changed. */
static bool sync_ancestor(writing *w) {
    int readable = lp__open_at(w->folder, ".", O_RDONLY | O_DIRECTORY, 0);
    if (readable < 0)
        return errno == EACCES || fail(w, "sync a folder of");
    bool ok = sync_descriptor(readable) || errno == EROFS || fail(w, "sync a folder of");
    close(readable);
    return ok;
}

static bool enter_subfolder(writing *w, const char *name) {
    if (w->job->make_folders) {
        struct stat found;
        if (TEMP_FAILURE_RETRY(fstatat(w->folder, name, &found, 0)) != 0 &&
            TEMP_FAILURE_RETRY(mkdirat(w->folder, name, 0777)) != 0 && errno != EEXIST)
            return fail(w, "create the folder of");
        if (w->job->durable && !sync_ancestor(w))
            return false;
    }
    return enter_folder(w, name) || fail(w, "open the folder of");
}

/* Follows `path` one folder at a time, as far as `name`. */
static bool walk_folders(writing *w, const char *path) {
    if (*path == '/' && !enter_folder(w, "/"))
        return fail(w, "open the folder of");
    for (path += strspn(path, "/"); path < w->name; path += strspn(path, "/")) {
        char part[NAME_MAX + 1];
        size_t length = strcspn(path, "/");
        if (length > NAME_MAX)
            return fail_with(w, "open the folder of", ENAMETOOLONG);
        memcpy(part, path, length);
        part[length] = '\0';
        if (!enter_subfolder(w, part))
            return false;
        path += length;
    }
    return true;
}

/* Moves `folder` and `name` to what `path` means from the present folder. */
static bool go_to(writing *w, const char *path) {
    const char *slash = strrchr(path, '/');
    w->name = slash ? slash + 1 : path;
    if (!*w->name)
        return fail_with(w, "replace", EISDIR);
    if (!slash)
        return true;
    size_t length = (size_t)(w->name - path);
    if (length >= PATH_MAX || (w->job->make_folders && w->job->durable))
        return walk_folders(w, path);
    char folder[PATH_MAX];
    memcpy(folder, path, length);
    folder[length] = '\0';
    if (enter_folder(w, folder))
        return true;
    if (errno == ENOENT && w->job->make_folders)
        return walk_folders(w, path);
    return fail(w, "open the folder of");
}

static bool follow_link(writing *w) {
    char target[PATH_MAX];
    ssize_t length = TEMP_FAILURE_RETRY(readlinkat(w->folder, w->name, target, sizeof target - 1));
    if (length < 0)
        return fail(w, "follow");
    memcpy(w->link, target, (size_t)length);
    w->link[length] = '\0';
    return go_to(w, w->link);
}

/* Sets `folder`, `name`, `kind` and `old`. */
static bool find_target(writing *w) {
    if (w->job->folder >= 0 &&
        (w->folder = lp__open_at(w->job->folder, ".", O_PATH | O_DIRECTORY, 0)) < 0)
        return fail(w, "open the folder of");
    if (!go_to(w, w->job->path))
        return false;
    for (int links = 0; links <= MAX_LINKS; links++) {
        if (!look_up(w, AT_SYMLINK_NOFOLLOW))
            return errno == ENOENT || fail(w, "look up");
        if (S_ISDIR(w->old.st_mode))
            return fail_with(w, "replace", EISDIR);
        if (!S_ISLNK(w->old.st_mode)) {
            w->kind = S_ISREG(w->old.st_mode) ? OLD_FILE : STREAM;
            return true;
        }
        /* The kernel follows the link first, so that fs.protected_symlinks has its say. */
        if (!look_up(w, 0) && errno != ENOENT)
            return fail(w, "follow");
        struct statfs system;
        if (TEMP_FAILURE_RETRY(fstatfs(w->folder, &system)) != 0)
            return fail(w, "follow");
        /* /dev/stdout and the like stand for an open file, whose name may be gone. */
        if (system.f_type == PROC_SUPER_MAGIC) {
            w->descriptor = lp__descriptor_at(w->folder, w->name);
            w->kind = w->descriptor >= 0 ? DESCRIPTOR : STREAM;
            return true;
        }
        if (!follow_link(w))
            return false;
    }
    return fail_with(w, "follow", ELOOP);
}

/* ---- Writing the bytes ---- */

/* Waits briefly for room in the stream, or just waits if it is not open yet. */
static bool wait_for_reader(writing *w) {
    struct pollfd stream = {.fd = w->file, .events = POLLOUT};
    return progress(w, true) &&
           (poll(&stream, 1, POLL_MS) >= 0 || errno == EINTR || fail(w, "poll"));
}

/* The flags of a host's descriptor are not ours to change, so a write to it avoids blocking by
 * other means: a pipe that polls as ready has room for PIPE_BUF bytes, and an empty one for its
 * size. */
static ssize_t write_some(writing *w, const char *bytes, size_t size) {
    if (w->kind != DESCRIPTOR || S_ISREG(w->old.st_mode) || S_ISBLK(w->old.st_mode))
        return write(w->file, bytes, size);
    if (S_ISSOCK(w->old.st_mode))
        return send(w->file, bytes, size, MSG_DONTWAIT);
    if (poll(&(struct pollfd){.fd = w->file, .events = POLLOUT}, 1, 0) == 0) {
        errno = EAGAIN;
        return -1;
    }
    int unread = 1, capacity = 0;
    if (S_ISFIFO(w->old.st_mode) && ioctl(w->file, FIONREAD, &unread) == 0 && unread == 0)
        capacity = fcntl(w->file, F_GETPIPE_SZ);
    size_t room = capacity > PIPE_BUF ? (size_t)capacity : PIPE_BUF;
    return write(w->file, bytes, size < room ? size : room);
}

static bool write_bytes(writing *w, const char *bytes, size_t size) {
    while (size) {
        ssize_t done = TEMP_FAILURE_RETRY(write_some(w, bytes, size < CHUNK ? size : CHUNK));
        if (done > 0) {
            bytes += done;
            size -= (size_t)done;
        } else if (done == 0 || errno != EAGAIN) {
            return fail_with(w, "write", done == 0 ? EIO : errno);
        }
        if (!(done > 0 ? progress(w, false) : wait_for_reader(w)))
            return false;
    }
    return true;
}

/* Only in a draft do the segments not simply follow each other. */
static bool fill_draft(writing *w) {
    bool ok = true;
    w->file = w->job->draft->file;
    for (const lp__file_segment *segment = w->job->segments; ok && segment; segment = segment->next)
        ok = (lseek(w->file, (off_t)segment->offset, SEEK_SET) >= 0 || fail(w, "seek in")) &&
             write_bytes(w, segment->bytes, segment->size);
    w->file = -1;
    return ok;
}

static bool copy_draft(writing *w) {
    char chunk[COPY_CHUNK];
    for (off_t offset = 0;;) {
        ssize_t got = TEMP_FAILURE_RETRY(pread(w->job->draft->file, chunk, sizeof chunk, offset));
        if (got <= 0)
            return got == 0 || fail(w, "read the draft of");
        if (!write_bytes(w, chunk, (size_t)got))
            return false;
        offset += got;
    }
}

static bool write_contents(writing *w) {
    if (w->job->draft)
        return copy_draft(w);
    for (const lp__file_segment *segment = w->job->segments; segment; segment = segment->next)
        if (!write_bytes(w, segment->bytes, segment->size))
            return false;
    return true;
}

static bool sync_file(writing *w) {
    return !w->job->durable || sync_descriptor(w->file) || fail(w, "sync");
}

/* Linux frees the descriptor whatever close returns, so it is never tried again. */
static bool close_file(writing *w) {
    int file = w->file;
    w->file = -1;
    return file < 0 || close(file) == 0 || errno == EINTR || fail(w, "close");
}

/* ---- FIFOs, devices and descriptors ---- */

/* Nothing here blocks on the other end, so a job that waits for it can be given up. */
static bool open_stream(writing *w) {
    if (w->kind == DESCRIPTOR)
        return (w->file = lp__duplicate_for_writing(w->descriptor)) >= 0 || fail(w, "write");
    int flags = O_WRONLY | O_NONBLOCK | (S_ISREG(w->old.st_mode) ? O_APPEND : 0);
    while ((w->file = lp__open_at(w->folder, w->name, flags, 0)) < 0) {
        if (errno != ENXIO || !S_ISFIFO(w->old.st_mode))
            return fail(w, "open");
        if (!wait_for_reader(w))
            return false;
    }
    return true;
}

static bool write_stream(writing *w) {
    if (!open_stream(w))
        return false;
    w->job->note_stream(w->job->context, w->file);
    bool ok = write_contents(w) && sync_file(w);
    w->job->note_stream(w->job->context, -1);
    return close_file(w) && ok;
}

/* ---- Regular files ---- */

/* Nobody else may open a replacement before it has the old file's group and ACL. */
static mode_t temp_mode(const writing *w) {
    return w->kind == OLD_FILE ? w->old.st_mode & 0700 : 0666;
}

/* Links the temporary file into the folder if it is open, and creates it there if not. */
static bool claim_temp_name(writing *w, mode_t mode) {
    if (w->file < 0) {
        w->file = lp__open_at(w->folder, w->temp, O_RDWR | O_CREAT | O_EXCL, mode);
        return w->file >= 0;
    }
    char self[48];
    (void)snprintf(self, sizeof self, "/proc/thread-self/fd/%d", w->file);
    return TEMP_FAILURE_RETRY(linkat(AT_FDCWD, self, w->folder, w->temp, AT_SYMLINK_FOLLOW)) == 0;
}

/* Finds an unused name for the temporary file. A failure sets errno, and not `error`. */
static bool name_temp(writing *w, mode_t mode) {
    for (unsigned tries = 0; tries < MAX_TEMP_NAMES; tries++) {
        (void)snprintf(w->temp, sizeof w->temp, ".lp-%d-%llx.tmp", (int)getpid(),
                       (unsigned long long)lp__now_ns() + tries);
        if (claim_temp_name(w, mode))
            return true;
        if (errno != EEXIST)
            break;
    }
    w->temp[0] = '\0';
    return false;
}

/* It comes after the bytes, because writing clears the set-ID bits. */
static bool copy_permissions(writing *w) {
    lp__old_file old = {&w->old, w->folder, w->name, w->job->path};
    return lp__access_copy(w->file, &old) || fail(w, "keep the mode of");
}

static bool finish_temp(writing *w) {
    return (w->kind == NEW_FILE || copy_permissions(w)) && sync_file(w);
}

/* What a draft in the target's folder would be created as now. It has no file yet. */
static lp__draft describe_draft(const writing *w) {
    struct stat folder = {0};
    bool known = TEMP_FAILURE_RETRY(fstatat(w->folder, "", &folder, AT_EMPTY_PATH)) == 0;
    return (lp__draft){-1, known, temp_mode(w), folder.st_dev, folder.st_ino};
}

/* Makes the job's draft the temporary file, if it is just what a new one would be. Since it was
 * opened, an earlier write may have created the target, or a symlink may have changed. */
static bool adopt_draft(writing *w) {
    const lp__draft *draft = w->job->draft;
    if (!draft || !draft->can_be_linked)
        return false;
    lp__draft wanted = describe_draft(w);
    if (wanted.can_be_linked && wanted.mode == draft->mode && wanted.device == draft->device &&
        wanted.folder == draft->folder)
        w->file = lp__duplicate_for_writing(draft->file);
    return w->file >= 0;
}

static bool open_unnamed(writing *w) {
    return (w->file = lp__open_at(w->folder, ".", O_RDWR | O_TMPFILE, temp_mode(w))) >= 0;
}

/* Leaves a complete temporary file with a name. File systems refuse unnamed files and links with
 * all kinds of codes, so only the attempt with a name from the start gives a reason. */
static bool write_temp(writing *w) {
    bool is_filled = adopt_draft(w);
    if (is_filled || open_unnamed(w)) {
        if (!(is_filled || write_contents(w)) || !finish_temp(w))
            return false;
        if (name_temp(w, temp_mode(w)))
            return sync_file(w); /* again: the first sync saw an inode with no links */
        close(w->file);
        w->file = -1;
    }
    return (name_temp(w, temp_mode(w)) || fail(w, "create")) && write_contents(w) && finish_temp(w);
}

static void remove_temp(writing *w) {
    if (w->temp[0])
        (void)TEMP_FAILURE_RETRY(unlinkat(w->folder, w->temp, 0));
}

static bool rename_temp(writing *w) {
    if (TEMP_FAILURE_RETRY(renameat(w->folder, w->temp, w->folder, w->name)) != 0)
        return fail(w, "rename a draft to");
    w->temp[0] = '\0';
    return true;
}

/* The folder is opened first, so that a lack of descriptors leaves the old file. */
static bool rename_durably(writing *w) {
    int readable = lp__open_at(w->folder, ".", O_RDONLY | O_DIRECTORY, 0);
    if (readable < 0)
        return fail(w, "open the folder of");
    bool ok = rename_temp(w) && (sync_descriptor(readable) || fail(w, "sync the folder of"));
    close(readable);
    return ok;
}

static bool replace_file(writing *w) {
    /* A rename would get round the protection of a read-only file. */
    if (w->kind == OLD_FILE &&
        TEMP_FAILURE_RETRY(faccessat(w->folder, w->name, W_OK, AT_EACCESS)) != 0 && errno == EACCES)
        return fail(w, "replace");
    bool ok = write_temp(w);
    ok = close_file(w) && ok && progress(w, false) &&
         (w->job->durable ? rename_durably(w) : rename_temp(w));
    remove_temp(w);
    return ok;
}

/* ---- Jobs ---- */

static writing begin(const lp__file_job *job) {
    return (writing){.job = job, .kind = NEW_FILE, .folder = AT_FDCWD, .file = -1};
}

static bool is_regular(const writing *w) {
    return w->kind == NEW_FILE || w->kind == OLD_FILE;
}

lp__file_error lp__file_write(const lp__file_job *job) {
    writing w = begin(job);
    if ((!job->draft || fill_draft(&w)) && find_target(&w))
        (void)(is_regular(&w) ? replace_file(&w) : write_stream(&w));
    if (w.folder >= 0)
        close(w.folder);
    return w.error;
}

/* A draft stays open for as long as an encoder takes, and the process may end meanwhile. So where
 * it must be created with a name, it loses that at once, at the price of a copy. */
lp__draft lp__draft_open(const lp__file_job *job) {
    writing w = begin(job);
    lp__draft draft = {.file = -1};
    if (find_target(&w) && is_regular(&w)) {
        if (open_unnamed(&w))
            draft = describe_draft(&w);
        else if (name_temp(&w, 0600))
            remove_temp(&w);
        draft.file = w.file;
    }
    if (w.folder >= 0)
        close(w.folder);
    return draft;
}

lp__file_error lp__draft_write(const lp__file_job *job) {
    writing w = begin(job);
    (void)fill_draft(&w);
    return w.error;
}
