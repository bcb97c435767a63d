/* Opening files without taking descriptors 0 to 2. A host may have closed those, and whatever it
 * then prints would go into our file. */
#pragma once

#include <sys/types.h>

/* Between these two, no open gets one of the three. They nest, and keep errno. Use them around
 * calls that open files of their own. */
void lp__standard_descriptors_hold(void);
void lp__standard_descriptors_release(void);

/* openat with O_CLOEXEC and O_NOCTTY, continued after a signal. */
int lp__open_at(int folder, const char *name, int flags, mode_t mode);

/* dup, with O_CLOEXEC. As a write would, it gives EBADF unless the descriptor is open for writing.
 */
int lp__duplicate_for_writing(int descriptor);
