/* Two queues and a thread. libuv's own pool keeps no order, and one slow tier would fill it. */
#include "server/lane.h"

#include "server/log.h"

#include <stdlib.h>

static void run_lane(void *context) {
    Lane *lane = context;
    uv_mutex_lock(&lane->mutex);
    while (!lane->is_stopping) {
        Errand *errand = STAILQ_FIRST(&lane->waiting);
        if (!errand) {
            uv_cond_wait(&lane->has_work, &lane->mutex);
            continue;
        }
        STAILQ_REMOVE_HEAD(&lane->waiting, link);
        uv_mutex_unlock(&lane->mutex);
        errand->work(errand);
        uv_mutex_lock(&lane->mutex);
        STAILQ_INSERT_TAIL(&lane->finished, errand, link);
        uv_async_send(&lane->has_finished);
    }
    uv_mutex_unlock(&lane->mutex);
}

static void on_finished(uv_async_t *handle) {
    Lane *lane = CONTAINER_OF(handle, Lane, has_finished);
    uv_mutex_lock(&lane->mutex);
    Errand *errand = STAILQ_FIRST(&lane->finished);
    STAILQ_INIT(&lane->finished);
    uv_mutex_unlock(&lane->mutex);
    for (Errand *next; errand; errand = next) {
        next = STAILQ_NEXT(errand, link);
        lane->unfinished--;
        errand->done(errand);
    }
}

void lane_start(Lane *lane, uv_loop_t *loop) {
    *lane = (Lane){0};
    STAILQ_INIT(&lane->waiting);
    STAILQ_INIT(&lane->finished);
    if (uv_mutex_init(&lane->mutex) || uv_cond_init(&lane->has_work) ||
        uv_async_init(loop, &lane->has_finished, on_finished) ||
        uv_thread_create(&lane->thread, run_lane, lane)) {
        log_line("cannot start a thread");
        exit(EXIT_FAILURE);
    }
}

void lane_send(Lane *lane, Errand *errand) {
    lane->unfinished++;
    uv_mutex_lock(&lane->mutex);
    STAILQ_INSERT_TAIL(&lane->waiting, errand, link);
    uv_mutex_unlock(&lane->mutex);
    uv_cond_signal(&lane->has_work);
}

void lane_stop(Lane *lane) {
    uv_mutex_lock(&lane->mutex);
    lane->is_stopping = true;
    uv_mutex_unlock(&lane->mutex);
    uv_cond_signal(&lane->has_work);
    uv_thread_join(&lane->thread);
}
