/* The parts of libtorch that the call path uses, found at run time. */
#ifndef KILN_CLIENT_PYTHON_TORCH_API_H
#define KILN_CLIENT_PYTHON_TORCH_API_H

#include <Python.h>

#include <kiln.h>

/* kiln._native.load_torch(library, cpu_keys, sample, sample_address). Call it
 * before anything below. */
PyObject *torch_load(PyObject *module, PyObject *args);

/* False, without raising, unless the object is a CPU tensor whose memory holds its values. The
 * view's sizes and strides are the tensor's own. */
bool torch_read(PyObject *object, bool written, KilnView *view);

/* A new ordinary tensor, with its elements at `*data`. */
PyObject *torch_new(KilnDType dtype, int rank, const KilnLayout *layout, void **data);

/* Has a run use torch's threads. */
void torch_lend_threads(KilnRunOptions *options);

#endif
