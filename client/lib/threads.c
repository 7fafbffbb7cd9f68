/* The thread count, and one pthreadpool for the process, started when a kernel first needs it. */
#include "client/lib/threads.h"

#include "client/lib/tasks.h"
#include "proto/limits.h"

#include <pthread.h>
#include <pthreadpool.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>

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

/* A region ends only when every thread of the pool has checked in. On a crowded machine that takes
 * a scheduler's time slice, a hundred times a small kernel's work. So for a while after a run of
 * such stalls, a kernel starts on the caller alone, and calls on the pool only once it has lasted
 * as long as a stall. Times are in nanoseconds. */
enum {
    SHORTEST_STALL = 1000000,
    LONGEST_STALL = 30000000, /* A longer wait was for a long task, or the process was stopped. */
    PATIENCE = 100000000,     /* The scheduler needs some stalls to spread the threads out. */
    CAUTION = 1000000000
};
static int64_t time_lost; /* To recent stalls, less the time well spent since. Goes with `pool`. */
static _Atomic int64_t last_stall;
static _Atomic int64_t cautious_until;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

typedef struct {
    KilnWorker *work;
    void *argument;
    pthread_t caller;
    int64_t caller_finished;
} Errand;

static void run_errand(void *context, size_t worker) {
    Errand *errand = context;
    errand->work(errand->argument, (int)worker);
    if (pthread_equal(pthread_self(), errand->caller))
        errand->caller_finished = now();
}

static void pool_region(void *context, int workers, KilnWorker *work, void *argument) {
    (void)context;
    int64_t start = now();
    Errand errand = {work, argument, pthread_self(), start};
    pthreadpool_parallelize_1d(pool, run_errand, &errand, (size_t)workers, 0);
    int64_t end = now();
    int64_t waited = end - errand.caller_finished;
    int64_t time_alone = workers * (errand.caller_finished - start);
    int64_t stall = MIN(waited, LONGEST_STALL);
    bool has_stalled = waited > MAX(SHORTEST_STALL, time_alone);
    time_lost = has_stalled ? time_lost + stall : MAX(time_lost - (end - start), 0);
    if (time_lost > PATIENCE) {
        time_lost = 0;
        last_stall = stall;
        cautious_until = end + CAUTION;
    }
}

/* When a kernel that starts now may call on the pool; zero for at once. */
static int64_t time_to_ask_for_help(void) {
    int64_t start = now();
    return start < cautious_until ? start + last_stall : 0;
}

void pool_parallel_for(void *thread_count, int64_t tasks, KilnTask *run, void *closure) {
    int count = *(const int *)thread_count;
    int64_t help_time = time_to_ask_for_help();
    /* The caller also works alone while another has the pool, whose cores are busy anyway. */
    for (int64_t task = 0; task < tasks; task++) {
        if (task + 1 < tasks && (!help_time || now() >= help_time) &&
            !atomic_flag_test_and_set_explicit(&pool_is_busy, memory_order_acquire)) {
            if (!pool || pthreadpool_get_threads_count(pool) < (size_t)count)
                grow_pool(count);
            team_run(&(Team){pool_region, NULL, count}, task, tasks, run, closure);
            atomic_flag_clear_explicit(&pool_is_busy, memory_order_release);
            return;
        }
        run(closure, task, 0);
    }
}
