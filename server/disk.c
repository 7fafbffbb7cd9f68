/* Errands to the store that nobody waits for. */
#include "server/disk.h"

#include <stdlib.h>

typedef struct {
    DiskErrand errand;
    Digest key;
    const char *kind;
    const Target *target;
    Blob *blob;
} Put;

typedef struct {
    DiskErrand errand;
    Digest *keys;
    size_t count;
} Touch;

static void work_on_store(Errand *errand) {
    DiskErrand *disk = CONTAINER_OF(errand, DiskErrand, errand);
    disk->work(disk, disk->server->store);
    disk->counts = store_counts(disk->server->store);
}

static void on_back(Errand *errand) {
    DiskErrand *disk = CONTAINER_OF(errand, DiskErrand, errand);
    disk->server->stats.store = disk->counts;
    disk->done(disk);
}

void disk_send(Server *server, DiskErrand *errand, DiskWork *work, DiskDone *done) {
    *errand = (DiskErrand){.errand = {.work = work_on_store, .done = on_back},
                           .server = server,
                           .work = work,
                           .done = done};
    lane_send(&server->store_lane, &errand->errand);
}

static void write_entry(DiskErrand *errand, Store *store) {
    const Put *put = CONTAINER_OF(errand, Put, errand);
    store_put(store, &put->key, put->kind, put->target->name, put->blob);
}

static void free_put(DiskErrand *errand) {
    Put *put = CONTAINER_OF(errand, Put, errand);
    blob_release(put->blob);
    free(put);
}

void disk_put(Server *server, const Digest *key, const char *kind, const Target *target,
              Blob *blob) {
    disk_save_uses(server);
    Put *put = allocate(sizeof *put);
    *put = (Put){.key = *key, .kind = kind, .target = target, .blob = blob_retain(blob)};
    disk_send(server, &put->errand, write_entry, free_put);
}

static void write_uses(DiskErrand *errand, Store *store) {
    const Touch *touch = CONTAINER_OF(errand, Touch, errand);
    store_touch(store, touch->keys, touch->count);
}

static void free_touch(DiskErrand *errand) {
    Touch *touch = CONTAINER_OF(errand, Touch, errand);
    free(touch->keys);
    free(touch);
}

void disk_save_uses(Server *server) {
    server->last_saved_uses = uv_now(&server->loop);
    size_t count = 0;
    Digest *keys = memory_cache_take_used(server->memory, &count);
    if (!keys)
        return;
    Touch *touch = allocate(sizeof *touch);
    *touch = (Touch){.keys = keys, .count = count};
    disk_send(server, &touch->errand, write_uses, free_touch);
}
