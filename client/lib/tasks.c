/* Each worker starts at the front of its own contiguous range, so that it meets the same memory
 * in kernel after kernel. When that is empty it steals the back half of another's, so a thread
 * that is slow, or never starts, holds nobody up for longer than one task. */
#include "client/lib/tasks.h"

#include <stdatomic.h>
#include <sys/param.h>

typedef struct {
    uint32_t begin;
    uint32_t end;
} Range;

/* A range in one word. Two cache lines each, since CPUs fetch them in pairs. */
typedef struct {
    _Alignas(128) _Atomic uint64_t range;
} Share;

typedef struct {
    Share *shares;
    int workers;
    int64_t first_task;
    KilnTask *run;
    void *closure;
} Job;

static uint64_t pack(Range range) {
    return (uint64_t)range.end << 32 | range.begin;
}

static Range unpack(uint64_t word) {
    return (Range){(uint32_t)word, (uint32_t)(word >> 32)};
}

/* Takes the first task if `is_owner`, otherwise the back half. The order can be relaxed: tasks are
 * independent, and the region's start and end publish the data. */
static bool take(Share *share, bool is_owner, Range *taken) {
    uint64_t word = atomic_load_explicit(&share->range, memory_order_relaxed);
    for (;;) {
        Range range = unpack(word);
        if (range.begin == range.end)
            return false;
        uint32_t cut = range.begin + (is_owner ? 1 : (range.end - range.begin) / 2);
        Range front = {range.begin, cut};
        Range back = {cut, range.end};
        *taken = is_owner ? front : back;
        if (atomic_compare_exchange_weak_explicit(&share->range, &word,
                                                  pack(is_owner ? back : front),
                                                  memory_order_relaxed, memory_order_relaxed))
            return true;
    }
}

static bool steal(const Job *job, int thief, Range *taken) {
    for (int step = 1; step < job->workers; step++) {
        if (take(&job->shares[(thief + step) % job->workers], false, taken)) {
            Range rest = {taken->begin + 1, taken->end};
            atomic_store_explicit(&job->shares[thief].range, pack(rest), memory_order_relaxed);
            return true;
        }
    }
    return false;
}

static void work(void *argument, int worker) {
    const Job job = *(const Job *)argument;
    Range taken;
    while (take(&job.shares[worker], true, &taken) || steal(&job, worker, &taken))
        job.run(job.closure, job.first_task + taken.begin, worker);
}

static void run_batch(const Team *team, Job job, int64_t tasks) {
    job.workers = (int)MIN(team->workers, tasks);
    if (job.workers <= 1) {
        for (int64_t task = 0; task < tasks; task++)
            job.run(job.closure, job.first_task + task, 0);
        return;
    }
    Share shares[job.workers];
    for (int i = 0; i < job.workers; i++) {
        Range range = {(uint32_t)(tasks * i / job.workers),
                       (uint32_t)(tasks * (i + 1) / job.workers)};
        atomic_init(&shares[i].range, pack(range));
    }
    job.shares = shares;
    team->region(team->context, job.workers, work, &job);
}

void team_run(const Team *team, int64_t first, int64_t end, KilnTask *run, void *closure) {
    for (; first < end; first += UINT32_MAX)
        run_batch(team, (Job){.first_task = first, .run = run, .closure = closure},
                  MIN(end - first, UINT32_MAX));
}

void team_parallel_for(void *team, int64_t tasks, KilnTask *run, void *closure) {
    team_run(team, 0, tasks, run, closure);
}
