/* Finding and starting the private daemon. */
#include "client/connection/private_daemon.h"

#include "proto/clock.h"
#include "proto/digest.h"
#include "proto/private_daemon.h"
#include "proto/program.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <link.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    BUILD_DIGITS = 12,
    FORGET_AFTER_SECONDS = 30 * 24 * 3600
};

/* False if it does not fit. */
static PRINTF_LIKE(2) bool make_path(char path[PATH_MAX], const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    return length < PATH_MAX;
}

static bool find_program(char program[PATH_MAX]) {
    static const char marker = 0;
    Dl_info unused;
    struct link_map *module = NULL;
    dladdr1(&marker, &unused, (void **)&module, RTLD_DL_LINKMAP);
    char own[PATH_MAX];
    if (realpath(module && *module->l_name ? module->l_name : "/proc/self/exe", own)) {
        *strrchr(own, '/') = '\0';
        static const char *const places[] = {"", "/../bin", "/../../bin"};
        for (size_t i = 0; i < sizeof places / sizeof places[0]; i++) {
            char path[PATH_MAX];
            if (make_path(path, "%s%s/kilnd", own, places[i]) &&
                program_find(path, program, PATH_MAX))
                return true;
        }
    }
    return program_find("kilnd", program, PATH_MAX);
}

/* The first page holds the linker's build id, and is the same in every copy of one build. */
static DigestHex identify_build(const char *program) {
    char page[4096] = {0};
    int file = open(program, O_RDONLY | O_CLOEXEC);
    ssize_t size = file < 0 ? 0 : read(file, page, sizeof page);
    if (file >= 0)
        close(file);
    Digest digest = digest_of(page, MAX(size, 0));
    return digest_hex(&digest);
}

static bool is_own_folder(const char *path) {
    struct stat status;
    return path && *path == '/' && !stat(path, &status) && status.st_uid == geteuid() &&
           !access(path, W_OK);
}

static bool find_home(char home[PATH_MAX]) {
    const char *chosen = getenv("KILN_HOME");
    char current[PATH_MAX];
    if (chosen && *chosen == '/')
        return make_path(home, "%s", chosen);
    if (chosen && *chosen)
        return getcwd(current, sizeof current) && make_path(home, "%s/%s", current, chosen);
    if (is_own_folder(getenv("XDG_CACHE_HOME")))
        return make_path(home, "%s/kiln", getenv("XDG_CACHE_HOME"));
    if (is_own_folder(getenv("HOME")))
        return make_path(home, "%s/.cache/kiln", getenv("HOME"));
    return make_path(home, P_tmpdir); /* As in a container whose user has no home. */
}

KilnStatus private_daemon_locate(PrivateDaemon *daemon, KilnError *error) {
    *daemon = (PrivateDaemon){0};
    if (!find_program(daemon->program))
        return error_set(error, KILN_ERROR_UNREACHABLE,
                         "kilnd was not found, beside this program or on PATH: install it, or set "
                         "KILN_SERVER to a daemon's address");
    struct utsname host = {0};
    uname(&host);
    for (char *slash; (slash = strchr(host.nodename, '/'));)
        *slash = '_';
    char home[PATH_MAX];
    if (!find_home(home) ||
        !make_path(daemon->folder, "%s/kilnd-%s-%u-%.*s", home, host.nodename, geteuid(),
                   BUILD_DIGITS, identify_build(daemon->program).text) ||
        !make_path(daemon->address.name, "%s/" PRIVATE_SOCKET, daemon->folder))
        return error_set(error, KILN_ERROR_ARGUMENT, "the path of KILN_HOME is too long");
    return KILN_OK;
}

/* Whoever can write the cache chooses the code that this user runs. */
static bool is_private_folder(const char *path) {
    struct stat status;
    return !lstat(path, &status) && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           !(status.st_mode & (S_IWGRP | S_IWOTH));
}

static KilnStatus make_folder(const char *folder, KilnError *error) {
    char path[PATH_MAX];
    for (const char *end = folder; *end;) {
        end = strchrnul(end + 1, '/');
        make_path(path, "%.*s", (int)(end - folder), folder);
        if (access(path, F_OK) && mkdir(path, 0700) && errno != EEXIST)
            return error_set(error, KILN_ERROR_SYSTEM,
                             "cannot make %s: %s; KILN_HOME can name another place", path,
                             strerror(errno));
    }
    if (!is_private_folder(folder))
        return error_set(error, KILN_ERROR_DENIED,
                         "%s must be a folder that this user owns and no other can write", folder);
    return KILN_OK;
}

static void forget_if_unused(const char *folder) {
    static const char *const files[] = {PRIVATE_CACHE,
                                        PRIVATE_CACHE "-wal",
                                        PRIVATE_CACHE "-shm",
                                        PRIVATE_CACHE "-journal",
                                        PRIVATE_CACHE ".damaged",
                                        PRIVATE_SOCKET,
                                        PRIVATE_LOCK,
                                        PRIVATE_LOG};
    char path[PATH_MAX];
    struct stat log;
    if (!is_private_folder(folder) || !make_path(path, "%s/" PRIVATE_LOG, folder) ||
        stat(path, &log) || time(NULL) - log.st_mtime < FORGET_AFTER_SECONDS)
        return;
    for (size_t i = 0; i < sizeof files / sizeof files[0]; i++)
        if (make_path(path, "%s/%s", folder, files[i]))
            unlink(path);
    rmdir(folder);
}

/* Each upgrade would otherwise leave a cache behind for ever. */
static void forget_old_builds(const char *own_folder) {
    char pattern[PATH_MAX];
    size_t stem = strlen(own_folder) - BUILD_DIGITS;
    make_path(pattern, "%s", own_folder);
    memset(pattern + stem, '?', BUILD_DIGITS);
    glob_t folders = {0};
    if (!glob(pattern, GLOB_NOSORT | GLOB_NOESCAPE, NULL, &folders))
        for (char **folder = folders.gl_pathv; *folder; folder++)
            if (!strncmp(*folder, own_folder, stem) && strcmp(*folder, own_folder) != 0)
                forget_if_unused(*folder);
    globfree(&folders);
}

/* The client's, but for libraries preloaded into it. Null if out of memory. */
static char **daemon_environment(void) {
    size_t count = 0;
    while (environ && environ[count])
        count++;
    char **kept = calloc(count + 1, sizeof *kept);
    for (size_t from = 0, to = 0; kept && from < count; from++)
        if (strncmp(environ[from], "LD_PRELOAD=", strlen("LD_PRELOAD=")) != 0)
            kept[to++] = environ[from];
    return kept;
}

/* Returns an errno, or zero. */
static int launch(const PrivateDaemon *daemon, int messages) {
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, messages, STDERR_FILENO);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

    char *words[] = {(char *)daemon->program, "--private", (char *)daemon->folder, NULL};
    char **environment = daemon_environment();
    pid_t process = 0;
    int failure = environment
                      ? posix_spawn(&process, words[0], &files, &attributes, words, environment)
                      : ENOMEM;
    free(environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    while (!failure && waitpid(process, NULL, 0) < 0 && errno == EINTR) /* It detaches at once. */
        continue;
    return failure;
}

static KilnStatus await_ready(int messages, int64_t deadline, KilnError *error) {
    char text[sizeof error->message] = "";
    size_t length = 0;
    for (ssize_t count = 1; count > 0; length += MAX(count, 0)) {
        if (!wait_until(messages, POLLIN, deadline))
            return error_set(error, KILN_ERROR_TIMEOUT, "it did not start in time");
        if (length == sizeof text - 1) /* It is the last words that matter. */
            length = 0;
        count = read(messages, text + length, sizeof text - 1 - length);
        if (count > 0 && memchr(text + length, PRIVATE_READY, count))
            return KILN_OK;
    }
    text[length - (length && text[length - 1] == '\n')] = '\0';
    return error_set(error, KILN_ERROR_UNREACHABLE, "it could not start: %s",
                     length ? text : "kilnd ended with no message");
}

static KilnStatus start_process(const PrivateDaemon *daemon, int64_t deadline, KilnError *error) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return error_set(error, KILN_ERROR_SYSTEM, "cannot make a pipe: %s", strerror(errno));
    int failure = launch(daemon, ends[1]);
    close(ends[1]);
    if (!failure)
        forget_old_builds(daemon->folder); /* While there is nothing to do but wait. */
    KilnStatus status = failure ? error_set(error, KILN_ERROR_UNREACHABLE, "cannot run %s: %s",
                                            daemon->program, strerror(failure))
                                : await_ready(ends[0], deadline, error);
    close(ends[0]);
    return status;
}

static bool is_listening(const PrivateDaemon *daemon, int64_t deadline) {
    Channel channel;
    KilnError error;
    KilnStatus status = dial(&daemon->address, NULL, deadline, &channel, &error);
    channel_close(&channel);
    return status != KILN_ERROR_UNREACHABLE;
}

KilnStatus private_daemon_start(const PrivateDaemon *daemon, int64_t deadline, KilnError *error) {
    if (make_folder(daemon->folder, error))
        return error->status;
    char path[PATH_MAX];
    make_path(path, "%s/" PRIVATE_LOCK, daemon->folder);
    int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (lock < 0)
        return error_set(error, KILN_ERROR_SYSTEM, "cannot open %s: %s", path, strerror(errno));

    /* Where there are no locks, clients race, and the daemons that lose find the socket taken. */
    KilnStatus status = KILN_OK;
    for (int pause_ms = 2;; back_off(&pause_ms, deadline)) {
        bool is_our_turn = !flock(lock, LOCK_EX | LOCK_NB) || errno != EWOULDBLOCK;
        if (is_listening(daemon, deadline))
            break;
        if (is_our_turn) {
            status = start_process(daemon, deadline, error);
            break;
        }
        if (clock_ms() >= deadline) {
            status = error_set(error, KILN_ERROR_TIMEOUT, "another client is still starting it");
            break;
        }
    }
    flock(lock, LOCK_UN); /* Closing is not enough if another thread has forked meanwhile. */
    close(lock);
    return status && is_listening(daemon, deadline) ? KILN_OK : status;
}
