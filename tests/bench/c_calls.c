/* The benchmark's side in C, which graph_calls.py loads: calls through libkiln with no Python
 * between them, and the time and the tasks of each step of an object. */
#include "core/runtime/program.h"

#include <kiln.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>

typedef struct {
    KilnProgram *program;
    void *library;
    size_t input_count;
    size_t output_count;
    DLTensor tensors[]; /* The inputs, then the outputs. */
} Call;

typedef struct {
    double seconds;
    int64_t tasks; /* Of its longest part, which is 1 if that is outside any parallel region. */
} StepProfile;

/* `tensors` must outlive the call. */
KILN_API Call *call_create(const char *object_path, const DLTensor *const *tensors);
KILN_API void call_destroy(Call *call);
KILN_API void calls_repeat(Call *const *calls, int count, int repeats, int threads);
KILN_API int call_step_count(const Call *call);

/* Runs each step on this thread alone, but planned for `workers`. */
KILN_API void call_profile(const Call *call, int workers, StepProfile *profiles);

static void require(bool condition, const char *message) {
    if (!condition) {
        fprintf(stderr, "c_calls: %s\n", message);
        abort();
    }
}

static void *allocate(size_t bytes) {
    const size_t alignment = KILN_WORKSPACE_ALIGNMENT;
    void *memory = aligned_alloc(alignment, roundup(bytes + 1, alignment));
    require(memory != NULL, "out of memory");
    return memory;
}

Call *call_create(const char *object_path, const DLTensor *const *tensors) {
    KilnProgram *program = NULL;
    KilnError error;
    require(kiln_load_file(object_path, NULL, &program, &error) == KILN_OK, error.message);
    const KilnSignature *signature = kiln_signature(program);
    size_t count = signature->input_count + signature->output_count;
    Call *call = allocate(sizeof *call + count * sizeof(DLTensor));
    *call = (Call){program, dlopen(object_path, RTLD_NOW), signature->input_count,
                   signature->output_count};
    require(call->library != NULL, "the object cannot be opened");
    for (size_t i = 0; i < count; i++)
        call->tensors[i] = *tensors[i];
    return call;
}

void call_destroy(Call *call) {
    kiln_program_destroy(call->program);
    dlclose(call->library);
    free(call);
}

void calls_repeat(Call *const *calls, int count, int repeats, int threads) {
    const KilnRunOptions options = {.threads = threads};
    KilnError error;
    for (int repeat = 0; repeat < repeats; repeat++) {
        for (int i = 0; i < count; i++) {
            const Call *call = calls[i];
            KilnStatus status = kiln_run_into(call->program, call->tensors, call->input_count,
                                              call->tensors + call->input_count, call->output_count,
                                              &options, &error);
            require(status == KILN_OK, error.message);
        }
    }
}

/* Profiles */

typedef struct {
    int workers;
    double parallel_seconds;
    StepProfile longest;
} Regions;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void record_region(void *pool, int64_t tasks, KilnTask *run, void *closure) {
    Regions *regions = pool;
    double start = now();
    for (int64_t task = 0; task < tasks; task++)
        run(closure, task, (int32_t)(task * MIN(regions->workers, tasks) / tasks));
    double seconds = now() - start;
    regions->parallel_seconds += seconds;
    if (seconds > regions->longest.seconds)
        regions->longest = (StepProfile){seconds, tasks};
}

static const Program *program_of(const Call *call) {
    return dlsym(call->library, KILN_OBJECT_SYMBOL);
}

int call_step_count(const Call *call) {
    return program_of(call)->step_count;
}

static int64_t *bind_for(const Call *call, int workers) {
    const KilnObject *object = &program_of(call)->object;
    KilnView *views = allocate(call->input_count * sizeof *views);
    for (size_t i = 0; i < call->input_count; i++) {
        const DLTensor *tensor = &call->tensors[i];
        views[i] = (KilnView){(char *)tensor->data + tensor->byte_offset, object->inputs[i].dtype,
                              tensor->ndim, tensor->shape, tensor->strides};
    }
    int64_t *plan = allocate(object->plan_words * sizeof *plan);
    KilnFault fault;
    require(!object->bind(object, views, workers, plan, &fault), "the object refuses its inputs");
    free(views);
    return plan;
}

void call_profile(const Call *call, int workers, StepProfile *profiles) {
    int64_t *plan = bind_for(call, workers);
    void *workspace = allocate((size_t)plan[WORD_WORKSPACE_BYTES]);
    size_t count = call->input_count + call->output_count;
    void **data = (void **)allocate(count * sizeof *data);
    for (size_t i = 0; i < count; i++)
        data[i] = (char *)call->tensors[i].data + call->tensors[i].byte_offset;

    /* The first pass takes the workspace's page faults. */
    const Program *whole = program_of(call);
    for (int pass = 0; pass < 2; pass++) {
        for (int step = 0; step < whole->step_count; step++) {
            Program part = *whole;
            part.steps += step;
            part.step_count = 1;
            Regions regions = {.workers = workers};
            KilnHost host = {.parallel_for = record_region, .pool = &regions, .workers = workers};
            KilnFault fault;
            double start = now();
            int failed = part.object.run(&part.object, plan, data, data + call->input_count,
                                         workspace, &host, &fault);
            double seconds = now() - start;
            require(!failed, "a step has raised a fault");
            bool is_serial = seconds - regions.parallel_seconds >= regions.longest.seconds;
            profiles[step] = (StepProfile){seconds, is_serial ? 1 : regions.longest.tasks};
        }
    }
    free((void *)data);
    free(workspace);
    free(plan);
}
