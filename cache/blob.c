/* Counted references to bytes. */
#include "cache/blob.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *allocate(size_t size) {
    void *memory = calloc(1, size ? size : 1);
    if (!memory) {
        fputs("kilnd: out of memory\n", stderr);
        abort();
    }
    return memory;
}

Blob *blob_create(size_t size) {
    Blob *blob = allocate(sizeof *blob + size);
    atomic_init(&blob->references, 1);
    blob->size = size;
    return blob;
}

void blob_seal(Blob *blob) {
    blob->digest = digest_of(blob->bytes, blob->size);
}

Blob *blob_copy(const void *bytes, size_t size) {
    Blob *blob = blob_create(size);
    if (size)
        memcpy(blob->bytes, bytes, size);
    blob_seal(blob);
    return blob;
}

Blob *blob_retain(Blob *blob) {
    if (blob)
        atomic_fetch_add(&blob->references, 1);
    return blob;
}

void blob_release(Blob *blob) {
    if (blob && atomic_fetch_sub(&blob->references, 1) == 1)
        free(blob);
}
