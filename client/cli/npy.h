/* NumPy's .npy files. */
#ifndef KILN_CLIENT_CLI_NPY_H
#define KILN_CLIENT_CLI_NPY_H

#include "client/cli/cli.h"

/* Versions 1 to 3, either byte order, C or Fortran order. */
KilnView npy_read(Cli *cli, const char *path);

/* NumPy has no bf16, so that is written as f32, which holds it exactly. */
void npy_write(Cli *cli, const char *path, const KilnView *tensor);

#endif
