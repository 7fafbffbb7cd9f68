/* Writing log lines. */
#include "server/log.h"

#include <poll.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

static atomic_uint dropped_lines;

void log_line(const char *format, ...) {
    char text[1536];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    for (char *byte = text; *byte; byte++)
        if ((unsigned char)*byte < ' ')
            *byte = ' ';

    struct pollfd room = {.fd = STDERR_FILENO, .events = POLLOUT};
    if (!poll(&room, 1, 0)) {
        dropped_lines++;
        return;
    }
    unsigned dropped = atomic_exchange(&dropped_lines, 0);
    if (dropped)
        dprintf(STDERR_FILENO, "kilnd: %u log lines were dropped\n", dropped);
    dprintf(STDERR_FILENO, "kilnd: %s\n", text);
}
