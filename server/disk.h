/* The store as the loop sees it: errands on the store's own thread. */
#ifndef KILN_SERVER_DISK_H
#define KILN_SERVER_DISK_H

#include "server/server.h"

typedef struct DiskErrand DiskErrand;
typedef void DiskWork(DiskErrand *errand, Store *store);
typedef void DiskDone(DiskErrand *errand);

/* A member of whatever record holds the work's arguments and results. */
struct DiskErrand {
    Errand errand;
    Server *server;
    DiskWork *work;
    DiskDone *done;
    StoreCounts counts;
};

void disk_send(Server *server, DiskErrand *errand, DiskWork *work, DiskDone *done);

/* `kind` must be a constant. */
void disk_put(Server *server, const Digest *key, const char *kind, const Target *target,
              Blob *blob);

/* Tells the store of the hits in memory, so that it evicts in the right order. */
void disk_save_uses(Server *server);

#endif
