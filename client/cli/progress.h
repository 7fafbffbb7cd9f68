/* A line on standard error that counts the seconds of a long wait, if that is a terminal. */
#ifndef KILN_CLIENT_CLI_PROGRESS_H
#define KILN_CLIENT_CLI_PROGRESS_H

/* Keeps the pointer. */
void progress_start(const char *activity);

/* Erases the line. Does nothing if none was started. */
void progress_stop(void);

#endif
