/* Files and processes for the service's tests and benchmark. Any failure aborts with a message. */
#ifndef KILN_TESTS_SERVICE_PROCESS_H
#define KILN_TESTS_SERVICE_PROCESS_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#define REQUIRE(condition, ...) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, __VA_ARGS__))
_Noreturn __attribute__((format(printf, 3, 4))) void give_up(const char *file, int line,
                                                             const char *format, ...);

/* Polls until the condition holds, for at most a minute. */
#define AWAIT(condition)                                                                           \
    for (int polls = 0; !(condition); polls++)                                                     \
    pause_or_give_up(polls, __FILE__, __LINE__, #condition)
void pause_or_give_up(int polls, const char *file, int line, const char *condition);

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Makes a new folder the current one; and ends what is still running and removes the folder. */
void sandbox_enter(void);
void sandbox_leave(void);

/* Memory from these lasts until sandbox_leave. */
__attribute__((returns_nonnull)) void *sandbox_alloc(size_t size);
__attribute__((format(printf, 1, 2))) char *text_of(const char *format, ...);
char *file_read(const char *path, size_t *size); /* Empty if it is missing. `size` may be null. */

void file_write(const char *path, const void *bytes, size_t size);
bool file_contains(const char *path, const char *text);
int count_of(const char *text, const char *part);

/* Appends its output to the file `log`. `variables` are NAME=VALUE, or null. */
pid_t process_start(const char *const *words, const char *const *variables, const char *log);

/* The exit status, or 128 plus the signal. */
int process_wait(pid_t process);
int process_end(pid_t process, int signal_number);

/* Runs it to its end and returns what it printed. */
char *process_output(const char *const *words, int *status);

bool process_is_running(pid_t process);

/* A line of /proc/PID/status, such as "VmRSS". */
long process_figure(pid_t process, const char *name);

/* A socket that listens on a port of loopback. */
int listen_on_loopback(int *port);
int free_port(void);

/* Each returns -1 if nothing listens there. */
int connect_to_port(int port);
int connect_to_path(const char *path);

#endif
