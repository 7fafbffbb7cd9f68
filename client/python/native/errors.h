/* From libkiln's errors to the exceptions of kiln.errors. */
#ifndef KILN_CLIENT_PYTHON_ERRORS_H
#define KILN_CLIENT_PYTHON_ERRORS_H

#include <Python.h>

#include <kiln/status.h>

/* A borrowed reference to the class for `status`. */
PyObject *exception_for(KilnStatus status);

/* Returns null. */
PyObject *raise_error(const KilnError *error);

/* Raises `type` with the message. It may have been cut in the middle of a character. */
PyObject *raise_as(PyObject *type, const KilnError *error);

int errors_import(void);

#endif
