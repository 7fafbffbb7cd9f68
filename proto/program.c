/* The search of PATH, for callers that need the file itself and not only to run it. */
#include "proto/program.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_executable(const char *path) {
    struct stat status;
    return !stat(path, &status) && S_ISREG(status.st_mode) && !access(path, X_OK);
}

bool program_find(const char *name, char *path, size_t capacity) {
    if (strchr(name, '/'))
        return (size_t)snprintf(path, capacity, "%s", name) < capacity && is_executable(path);
    const char *folders = getenv("PATH");
    for (folders = folders ? folders : "/usr/bin:/bin"; *folders; folders += *folders == ':') {
        int length = (int)strcspn(folders, ":");
        /* A relative entry would run whatever lies in the current folder. */
        if (*folders == '/' &&
            (size_t)snprintf(path, capacity, "%.*s/%s", length, folders, name) < capacity &&
            is_executable(path))
            return true;
        folders += length;
    }
    return false;
}
