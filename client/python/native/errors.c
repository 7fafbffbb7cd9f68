/* From libkiln's errors to the exceptions of kiln.errors. */
#include "client/python/native/errors.h"

static const char *const class_names[KILN_STATUS_COUNT] = {
    [KILN_OK] = "Error",
    [KILN_ERROR_GRAPH] = "GraphError",
    [KILN_ERROR_ARGUMENT] = "ArgumentError",
    [KILN_ERROR_VALUE] = "DataError",
    [KILN_ERROR_LIMIT] = "LimitError",
    [KILN_ERROR_BUSY] = "BusyError",
    [KILN_ERROR_PROTOCOL] = "ProtocolError",
    [KILN_ERROR_DENIED] = "DeniedError",
    [KILN_ERROR_UNREACHABLE] = "UnreachableError",
    [KILN_ERROR_TIMEOUT] = "DeadlineError",
    [KILN_ERROR_TARGET] = "TargetError",
    [KILN_ERROR_COMPILER] = "CompilerError",
    [KILN_ERROR_SYSTEM] = "ResourceError",
    [KILN_ERROR_INTERNAL] = "InternalError",
};

static PyObject *classes[KILN_STATUS_COUNT];

PyObject *exception_for(KilnStatus status) {
    return classes[status < KILN_STATUS_COUNT ? status : KILN_OK];
}

PyObject *raise_as(PyObject *type, const KilnError *error) {
    return PyErr_Format(type, "%s", error->message);
}

PyObject *raise_error(const KilnError *error) {
    return raise_as(exception_for(error->status), error);
}

int errors_import(void) {
    PyObject *module = PyImport_ImportModule("kiln.errors");
    if (!module) {
        return -1;
    }
    for (int status = 0; status < KILN_STATUS_COUNT && !PyErr_Occurred(); status++) {
        classes[status] = PyObject_GetAttrString(module, class_names[status]);
    }
    Py_DECREF(module);
    return PyErr_Occurred() ? -1 : 0;
}
