/* The store's file: whose it is, who may write it, and its schema. Private to the store. */
#ifndef KILN_CACHE_STORE_FILE_H
#define KILN_CACHE_STORE_FILE_H

#include "cache/store.h"

#include <sqlite3.h>

typedef struct {
    sqlite3 *database; /* Null while the file cannot be used, as on a full disk. */
    int lock;          /* The file, under flock; or -1. */
} StoreFile;

/* Locks the file, then opens it as a database, setting it aside first if it is damaged. Fails with
 * KILN_ERROR_SYSTEM if trying again later may help, and otherwise with KILN_ERROR_ARGUMENT. */
KilnStatus store_file_open(StoreFile *file, const StoreOptions *options, KilnError *error);
void store_file_close(StoreFile *file);

/* Closes the file and renames it to PATH.damaged, so that the next open starts a new one. */
void store_file_set_aside(StoreFile *file, const StoreOptions *options, const char *cause);

/* Whether SQLite's result means that the file's contents are at fault. */
bool store_file_is_damaged(int result);

#endif
