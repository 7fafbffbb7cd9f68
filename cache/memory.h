/* The tier in memory: the most recently used entries, so that a hit needs no other thread. */
#ifndef KILN_CACHE_MEMORY_H
#define KILN_CACHE_MEMORY_H

#include "cache/blob.h"

typedef struct MemoryCache MemoryCache;

MemoryCache *memory_cache_create(size_t capacity);
void memory_cache_destroy(MemoryCache *cache);

/* Null on a miss. The blob is lent until the next call. An entry whose bytes have changed since it
 * was put is removed, and is a miss. */
Blob *memory_cache_get(MemoryCache *cache, const Digest *key);
void memory_cache_put(MemoryCache *cache, const Digest *key, Blob *blob);
void memory_cache_clear(MemoryCache *cache);

/* How many such entries there have been. */
uint64_t memory_cache_damaged(const MemoryCache *cache);

/* The keys used since the last call, least recent first, so that the store can learn of hits that
 * never reached it. The caller frees them. Null if there are none. */
Digest *memory_cache_take_used(MemoryCache *cache, size_t *count);

/* Orders records that begin with a Digest, for tsearch. */
int compare_keys(const void *left, const void *right);

#endif
