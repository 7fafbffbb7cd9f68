/* Finding a program to run. */
#ifndef KILN_PROTO_PROGRAM_H
#define KILN_PROTO_PROGRAM_H

#include <stdbool.h>
#include <stddef.h>

/* Looks on PATH, unless `name` has a slash. False if there is no such executable file. */
bool program_find(const char *name, char *path, size_t capacity);

#endif
