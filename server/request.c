/* The handlers. A hit in memory is answered here and now; the rest wait for a flight or a lane. */
#include "server/request.h"

#include "proto/limits.h"
#include "server/job.h"

#include <stdlib.h>
#include <string.h>

/* A request whose reply comes later. */
typedef struct {
    Session *session;
    uint64_t id;
    RequestKind kind;
    Waiter waiter;
    bool has_joined;
} Pending;

/* One that the store's thread answers. */
typedef struct {
    Pending pending;
    DiskErrand errand;
    StoreCheck check;
    bool has_more;
    uint64_t count; /* Of entries listed or removed. */
    bool has_failed;
    msgpack_sbuffer listing;
} StoreRequest;

void request_refuse(Session *session, uint64_t id, const KilnError *error) {
    session->server->stats.refusals += error->status == KILN_ERROR_BUSY;
    MessageWriter reply = {0};
    reply_begin(&reply, id, error);
    session_send(session, &reply, NULL);
}

/* Null if the session has used up its share. */
static void *defer(Session *session, const Request *request, size_t size, KilnError *error) {
    if (share_take_bytes(session->share, size, error))
        return NULL;
    Pending *pending = allocate(size);
    *pending = (Pending){.session = session, .id = request->id, .kind = request->kind};
    session->unanswered++;
    return pending;
}

static void conclude(Pending *pending, size_t size) {
    share_return_bytes(pending->session->share, size);
    session_answered(pending->session);
    free(pending);
}

static void send_object(Session *session, uint64_t id, Blob *object, bool was_cached) {
    session->server->stats.hits += was_cached;
    MessageWriter reply = {0};
    reply_begin(&reply, id, NULL);
    msgpack_packer packer = message_field(&reply, "cached");
    (was_cached ? msgpack_pack_true : msgpack_pack_false)(&packer);
    message_put_bytes(&reply, "sha256", (Bytes){object->digest.bytes, DIGEST_BYTES});
    packer = message_field(&reply, "object");
    msgpack_pack_bin(&packer, object->size);
    session_send(session, &reply, object);
}

static void on_outcome(Waiter *waiter, const Outcome *outcome) {
    Pending *pending = CONTAINER_OF(waiter, Pending, waiter);
    Session *session = pending->session;
    if (outcome->error) {
        if (!session->share->has_left)
            request_refuse(session, pending->id, outcome->error);
    } else if (pending->kind == REQUEST_COMPILE) {
        session->server->stats.joined += pending->has_joined && !outcome->was_cached;
        send_object(session, pending->id, outcome->blob, outcome->was_cached);
    } else {
        MessageWriter reply = {0};
        reply_begin(&reply, pending->id, NULL);
        if (pending->kind == REQUEST_EXPLAIN)
            message_field(&reply, "reports");
        session_send(session, &reply, outcome->blob);
    }
    conclude(pending, sizeof *pending);
}

static KilnStatus handle_graph(Session *session, const Request *request, KilnError *error) {
    Server *server = session->server;
    const Target *target = request->target;
    server->stats.requests += request->kind == REQUEST_COMPILE;
    if (request->kind != REQUEST_EXPLAIN && !server_toolchain(server, target)->is_available)
        return error_set(error, KILN_ERROR_TARGET,
                         "the daemon has no compiler for the target %s: start it with "
                         "--cc %s=%s-linux-gnu-gcc",
                         target->name, target->architecture, target->architecture);

    Digest key = job_key(server, request);
    Blob *object = memory_cache_get(server->memory, &key);
    if (object) {
        send_object(session, request->id, object, true);
        return KILN_OK;
    }
    if (server->drain_deadline)
        return error_set(error, KILN_ERROR_BUSY, "the daemon is shutting down");

    Pending *pending = defer(session, request, sizeof *pending, error);
    if (!pending)
        return KILN_ERROR_BUSY;
    pending->waiter = (Waiter){.share = session->share, .done = on_outcome};
    pending->has_joined = flight_join(server, &key, &pending->waiter);
    if (pending->has_joined ||
        !job_start(server, request, &key, session->share, &pending->waiter, error))
        return KILN_OK;
    conclude(pending, sizeof *pending);
    return KILN_ERROR_BUSY;
}

static void pack_entry(const StoreEntry *entry, void *context) {
    StoreRequest *request = context;
    msgpack_packer packer = {.data = &request->listing, .callback = msgpack_sbuffer_write};
    const char *texts[][2] = {{"kind", entry->kind}, {"target", entry->target}};
    const struct {
        const char *name;
        int64_t value;
    } numbers[] = {
        {"size", (int64_t)entry->size}, {"created", entry->created}, {"used", entry->used}};
    msgpack_pack_map(&packer, 6);
    pack_text(&packer, "key");
    pack_text(&packer, digest_hex(&entry->key).text);
    for (size_t i = 0; i < sizeof texts / sizeof texts[0]; i++) {
        pack_text(&packer, texts[i][0]);
        pack_text(&packer, texts[i][1]);
    }
    for (size_t i = 0; i < sizeof numbers / sizeof numbers[0]; i++) {
        pack_text(&packer, numbers[i].name);
        msgpack_pack_int64(&packer, numbers[i].value);
    }
    request->count++;
}

/* Stats need nothing done, but come this way so that they count every earlier write. */
static void work_on_store(DiskErrand *errand, Store *store) {
    StoreRequest *request = CONTAINER_OF(errand, StoreRequest, errand);
    if (request->pending.kind == REQUEST_CACHE_LIST) {
        store_list(store, LIMIT_LISTED_ENTRIES, pack_entry, request);
    } else if (request->pending.kind == REQUEST_CACHE_VERIFY) {
        request->has_more = store_check_some(store, &request->check);
    } else if (request->pending.kind == REQUEST_CACHE_CLEAR) {
        request->count = store_counts(store).entries;
        request->has_failed = !store_clear(store);
    }
}

static void put_stats(MessageWriter *reply, const Server *server) {
    Stat stats[STAT_COUNT];
    stats_list(server, stats);
    msgpack_packer packer = message_field(reply, "stats");
    msgpack_pack_map(&packer, STAT_COUNT);
    for (int i = 0; i < STAT_COUNT; i++) {
        pack_text(&packer, stats[i].name);
        msgpack_pack_uint64(&packer, stats[i].value);
    }
}

static void send_store_reply(const StoreRequest *request) {
    Session *session = request->pending.session;
    MessageWriter reply = {0};
    reply_begin(&reply, request->pending.id, NULL);
    if (request->pending.kind == REQUEST_STATS) {
        put_stats(&reply, session->server);
    } else if (request->pending.kind == REQUEST_CACHE_LIST) {
        msgpack_packer packer = message_field(&reply, "entries");
        msgpack_pack_array(&packer, request->count);
        packer.callback(packer.data, request->listing.data, request->listing.size);
    } else if (request->pending.kind == REQUEST_CACHE_VERIFY) {
        message_put_number(&reply, "checked", request->check.checked);
        message_put_number(&reply, "damaged", request->check.damaged);
    } else {
        message_put_number(&reply, "removed", request->count);
    }
    session_send(session, &reply, NULL);
}

static void on_store_done(DiskErrand *errand) {
    StoreRequest *request = CONTAINER_OF(errand, StoreRequest, errand);
    Session *session = request->pending.session;
    if (request->has_more && !session->share->has_left) {
        disk_send(session->server, errand, work_on_store, on_store_done);
        return;
    }
    if (request->pending.kind != REQUEST_STATS)
        session->server->is_walking_store = false;
    if (request->has_failed) {
        KilnError error;
        error_set(&error, KILN_ERROR_SYSTEM,
                  "the cache could not be cleared; see the daemon's log");
        request_refuse(session, request->pending.id, &error);
    } else {
        send_store_reply(request);
    }
    free(request->listing.data);
    conclude(&request->pending, sizeof *request);
}

static KilnStatus handle_store(Session *session, const Request *request, KilnError *error) {
    Server *server = session->server;
    bool walks = request->kind != REQUEST_STATS;
    if (walks && server->is_walking_store) /* Or they could queue up in front of hits on disk. */
        return error_set(error, KILN_ERROR_BUSY, "the cache is being listed, verified or cleared");
    StoreRequest *deferred = defer(session, request, sizeof *deferred, error);
    if (!deferred)
        return KILN_ERROR_BUSY;
    server->is_walking_store |= walks;
    if (request->kind == REQUEST_CACHE_LIST)
        disk_save_uses(server);
    if (request->kind == REQUEST_CACHE_CLEAR)
        memory_cache_clear(server->memory);
    disk_send(server, &deferred->errand, work_on_store, on_store_done);
    return KILN_OK;
}

static KilnStatus dispatch(Session *session, const Request *request, KilnError *error) {
    if ((request->kind == REQUEST_STOP || request->kind == REQUEST_CACHE_CLEAR) &&
        !session->is_owner)
        return error_set(error, KILN_ERROR_DENIED,
                         "only the daemon's own user or root may %s, and only on a Unix socket",
                         request->kind == REQUEST_STOP ? "stop it" : "clear its cache");
    if (request_carries_graph(request->kind))
        return handle_graph(session, request, error);
    if (request->kind != REQUEST_STOP)
        return handle_store(session, request, error);

    MessageWriter reply = {0};
    reply_begin(&reply, request->id, NULL);
    session_send(session, &reply, NULL);
    session->awaits_exit = true;
    server_drain(session->server, "asked to stop");
    return KILN_OK;
}

void request_handle(Session *session, Bytes frame) {
    session->server->last_active = uv_now(&session->server->loop);
    Request request;
    KilnError error;
    if (request_read(frame, &request, &error) || dispatch(session, &request, &error))
        request_refuse(session, request.id, &error);
}
