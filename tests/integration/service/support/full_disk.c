/* Preloaded into a daemon, this fills its disk while the file $FULL_DISK_FLAG exists: SQLite's
 * writes stop part of the way. Mounting a small file system would need privileges. */
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
__attribute__((visibility("default"))) ssize_t pwrite64(int file, const void *bytes, size_t size,
                                                        off64_t offset) {
    const char *flag = getenv("FULL_DISK_FLAG");
    if (!flag || access(flag, F_OK))
        return syscall(SYS_pwrite64, file, bytes, size, offset);
    syscall(SYS_pwrite64, file, bytes, size / 2, offset);
    errno = ENOSPC;
    return -1;
}
