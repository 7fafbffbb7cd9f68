/* A thread that does blocking work for the loop, in the order given. */
#ifndef KILN_SERVER_LANE_H
#define KILN_SERVER_LANE_H

#include <stdbool.h>
#include <sys/queue.h>
#include <uv.h>

/* The record that holds `member`, given a pointer to the member. */
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

typedef struct Errand Errand;
struct Errand {
    void (*work)(Errand *errand); /* On the lane's thread. */
    void (*done)(Errand *errand); /* Then on the loop; it may free the errand or send it again. */
    STAILQ_ENTRY(Errand) link;
};

typedef struct {
    uv_thread_t thread;
    uv_mutex_t mutex; /* Guards the next four. */
    uv_cond_t has_work;
    STAILQ_HEAD(, Errand) waiting;
    STAILQ_HEAD(, Errand) finished;
    bool is_stopping;
    uv_async_t has_finished;
    int unfinished;
} Lane;

void lane_start(Lane *lane, uv_loop_t *loop);
void lane_send(Lane *lane, Errand *errand);

/* Only once `unfinished` is zero. */
void lane_stop(Lane *lane);

#endif
