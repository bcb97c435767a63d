#include "io/access.h"

#include <errno.h>
#include <linux/limits.h>
#include <stdio.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ACL "system.posix_acl_access"

static bool means_no_acl(int code) {
    return code == ENODATA || code == ENOTSUP;
}

/* Its size, which is 0 if there is none, or -1. No call reads an attribute relative to a folder. */
static ssize_t read_acl(const lp__old_file *old, char acl[XATTR_SIZE_MAX]) {
    char by_folder[NAME_MAX + 48];
    (void)snprintf(by_folder, sizeof by_folder, "/proc/thread-self/fd/%d/%s", old->folder,
                   old->name);
    const char *path = by_folder;
    ssize_t size = TEMP_FAILURE_RETRY(getxattr(path, ACL, NULL, 0));
    if (size < 0 && errno == ENOENT && *old->path == '/')
        size = TEMP_FAILURE_RETRY(getxattr(path = old->path, ACL, NULL, 0));
    if (size > 0)
        size = TEMP_FAILURE_RETRY(getxattr(path, ACL, acl, XATTR_SIZE_MAX));
    return size < 0 && means_no_acl(errno) ? 0 : size;
}

/* With another group, some people move between "group" and "others". Both get what both had. */
static mode_t for_another_group(mode_t mode) {
    mode_t common = mode >> 3 & mode & 7;
    return (mode & ~(mode_t)(S_ISGID | 077)) | common << 3 | common;
}

/* False if the file may now have rules that the old one lacked, or lack rules that it had. */
static bool copy_acl(int file, const lp__old_file *old, bool has_group) {
    char acl[XATTR_SIZE_MAX];
    ssize_t size = read_acl(old, acl);
    if (size > 0 && has_group &&
        TEMP_FAILURE_RETRY(fsetxattr(file, ACL, acl, (size_t)size, 0)) == 0)
        return true;
    /* The file has inherited the folder's default ACL, if there is one. */
    return (TEMP_FAILURE_RETRY(fremovexattr(file, ACL)) == 0 || means_no_acl(errno)) && size == 0;
}

bool lp__access_copy(int file, const lp__old_file *old) {
    struct stat now;
    if (TEMP_FAILURE_RETRY(fstat(file, &now)) != 0)
        return false;
    mode_t mode = old->status->st_mode & 07777;
    bool has_group = now.st_gid == old->status->st_gid ||
                     TEMP_FAILURE_RETRY(fchown(file, (uid_t)-1, old->status->st_gid)) == 0;
    if (!has_group)
        mode = for_another_group(mode);
    if (!copy_acl(file, old, has_group))
        mode &= ~(mode_t)077;
    if (now.st_uid != old->status->st_uid &&
        TEMP_FAILURE_RETRY(fchown(file, old->status->st_uid, (gid_t)-1)) != 0)
        mode &= ~(mode_t)S_ISUID;
    /* A file system such as FAT has one mode for all files, and refuses to set it. */
    return (now.st_mode & 07777) == mode || TEMP_FAILURE_RETRY(fchmod(file, mode)) == 0 ||
           (now.st_mode & 07777) == (old->status->st_mode & 07777);
}
