/* The thread count, and one pthreadpool for the process, started when a kernel first needs it. */
#include "client/lib/threads.h"

#include "proto/limits.h"

#include <pthread.h>
#include <pthreadpool.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

static atomic_int chosen_count; /* Zero until it is set or first needed. */

static atomic_flag pool_is_busy = ATOMIC_FLAG_INIT;
static pthreadpool_t pool; /* For whoever set the flag. */
static pthread_once_t fork_handler_once = PTHREAD_ONCE_INIT;

/* A container's CPU quota, rounded up. More threads than that would only be throttled. */
static long quota_cpus(void) {
    char line[64] = "";
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
    if (file) {
        if (!fgets(line, sizeof line, file))
            line[0] = '\0';
        fclose(file);
    }
    char *rest = NULL;
    long quota = strtol(line, &rest, 10);
    long period = strtol(rest, NULL, 10);
    return quota > 0 && period > 0 ? (quota - 1) / period + 1 : LIMIT_THREADS;
}

static int default_count(void) {
    const char *setting = getenv("KILN_THREADS");
    long count = setting ? strtol(setting, NULL, 10) : 0;
    if (count <= 0) {
        cpu_set_t allowed[8]; /* Room for 8,192 CPUs. */
        long quota = quota_cpus();
        count = sched_getaffinity(0, sizeof allowed, allowed)
                    ? 1
                    : CPU_COUNT_S(sizeof allowed, allowed);
        count = MIN(count, quota);
    }
    return (int)MIN(count, LIMIT_THREADS);
}

int kiln_threads(void) {
    int count = atomic_load_explicit(&chosen_count, memory_order_relaxed);
    if (count)
        return count;
    int fallback = default_count();
    return atomic_compare_exchange_strong(&chosen_count, &count, fallback) ? fallback : count;
}

void kiln_set_threads(int count) {
    atomic_store(&chosen_count, MIN(MAX(count, 0), LIMIT_THREADS));
    /* Calls only ever grow the pool, so this is where it shrinks. */
    if (atomic_flag_test_and_set(&pool_is_busy))
        return;
    if (pool && pthreadpool_get_threads_count(pool) > (size_t)kiln_threads()) {
        pthreadpool_destroy(pool);
        pool = NULL;
    }
    atomic_flag_clear(&pool_is_busy);
}

/* The child of a fork has none of the pool's threads, so it cannot even destroy it. */
static void abandon_pool(void) {
    static pthreadpool_t volatile abandoned;
    abandoned = pool ? pool : abandoned;
    pool = NULL;
    atomic_flag_clear(&pool_is_busy);
}

static void register_fork_handler(void) {
    pthread_atfork(NULL, NULL, abandon_pool);
}

static void grow_pool(int count) {
    pthread_once(&fork_handler_once, register_fork_handler);
    /* New threads inherit the mask: the host's signals must not land on them. */
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGPROF);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    pthreadpool_destroy(pool);
    pool = pthreadpool_create((size_t)count);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

typedef struct {
    KilnWorker *work;
    void *argument;
} Errand;

static void run_errand(void *context, size_t worker) {
    const Errand *errand = context;
    errand->work(errand->argument, (int)worker);
}

void pool_region(void *thread_count, int workers, KilnWorker *work, void *argument) {
    /* A second caller would only wait for cores that are already busy, so it works alone. */
    if (atomic_flag_test_and_set_explicit(&pool_is_busy, memory_order_acquire)) {
        for (int worker = 0; worker < workers; worker++)
            work(argument, worker);
        return;
    }
    int count = *(const int *)thread_count;
    if (!pool || pthreadpool_get_threads_count(pool) < (size_t)count)
        grow_pool(count);
    pthreadpool_parallelize_1d(pool, run_errand, &(Errand){work, argument}, (size_t)workers, 0);
    atomic_flag_clear_explicit(&pool_is_busy, memory_order_release);
}
