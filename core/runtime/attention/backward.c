/* A task packs some of one group's keys and takes blocks of queries past them. Each pair of blocks
 * recomputes its weights from the logsumexp and adds to all three gradients: five products.
 *
 * Where groups are too few to be the tasks, their heads, keys and queries are cut into parts, by
 * sizes alone. A gradient that several tasks add to is then summed in a second step. */
#include "core/runtime/product/glue.h"

#include "core/runtime/attention/backward.h"

#include "core/runtime/attention/problem.h"

#define KEY_BLOCK 256
#define QUERY_BLOCK STAGED_LINES

enum {
    OPERAND_OUT = OPERAND_KEY + 1,
    OPERAND_LOGSUMEXP,
    OPERAND_GRAD_OUT,
    RESULT_DQ,
    RESULT_DK,
    RESULT_DV
};

/* Holds `parts` sums for each head of a result, if they are more than one. */
typedef struct {
    const KilnView *view;
    int64_t parts, row, offset;
    int64_t blocks; /* Tasks that add them up. */
} Gradient;

typedef struct {
    Problem problem;
    Cut heads, keys, queries; /* Of one group. */
    Gradient dq, dk, dv;
    int64_t partial_bytes;

    /* Offsets in a worker's scratch, which follows the gradients' parts. */
    int64_t packed_keys, dk_sums, dv_sums, dq_sums;
    int64_t q_rows, q_panels, grad_rows, grad_panels, out_rows, logsumexp, deltas;
    int64_t weights, gradients, narrow, pairs, staging;
    int64_t worker_bytes;

    /* Offsets in one block of packed keys. */
    int64_t k_by_key, v_by_key, k_by_width, key_block_bytes;
    int64_t score_row;
} Backward;

typedef struct {
    int64_t batch, group, key_part;
    Range keys;
    Matrix dk, dv; /* From the first of `keys`. */
    char *scratch;
} Task;

/* A block of one head's queries. */
typedef struct {
    int64_t head;
    Range rows;
    Matrix q, grad, dq;
    Panels q_panels, grad_panels;
} Queries;

static double backward_cost(const Problem *problem) {
    return cost_per_width(problem) *
           (double)(3 * problem->key_width + 2 * problem->value_width + 16);
}

static void cut_groups(Backward *job) {
    const Problem *problem = &job->problem;
    int64_t heads = problem->heads / problem->groups;
    job->heads = cut_axis(heads, 1, heads);
    job->keys = cut_axis(problem->keys, STRIP, problem->keys);
    job->queries = cut_axis(problem->queries, STRIP, problem->queries);
    int64_t tasks =
        divide_up(tasks_worth_sums(backward_cost(problem)), problem->batches * problem->groups);
    if (tasks > 1)
        cut_finer(&job->heads, tasks, 1);
    while (job->heads.blocks * job->keys.blocks * job->queries.blocks < tasks) {
        /* Cutting queries duplicates two gradients; cutting keys, one. */
        bool keys =
            2 * job->keys.units / job->keys.blocks >= job->queries.units / job->queries.blocks;
        Cut *cut = keys && job->keys.blocks < job->keys.units ? &job->keys : &job->queries;
        if (cut->blocks >= cut->units)
            break;
        cut->blocks++;
    }
}

static Gradient gradient_of(Backward *job, int result, int64_t parts) {
    const KilnView *view = &job->problem.call->operands[result];
    int64_t heads = view->sizes[0] * view->sizes[1];
    Gradient gradient = {.view = view, .parts = parts};
    gradient.row = round_up(view->sizes[3], LANES) * job->problem.kernels->word_bytes;
    if (parts > 1) {
        gradient.offset =
            reserve(&job->partial_bytes, heads * parts * view->sizes[2] * gradient.row);
        gradient.blocks = heads * divide_up(view->sizes[2], QUERY_BLOCK);
    }
    return gradient;
}

static bool plan_backward(Backward *job) {
    const Problem *problem = &job->problem;
    const Kernels *kernels = problem->kernels;
    if (!problem->batches || !problem->groups)
        return false;
    cut_groups(job);
    job->dq = gradient_of(job, RESULT_DQ, job->keys.blocks);
    job->dk = gradient_of(job, RESULT_DK, job->heads.blocks * job->queries.blocks);
    job->dv = gradient_of(job, RESULT_DV, job->dk.parts);

    int64_t key_width = problem->key_width;
    int64_t value_width = problem->value_width;
    int64_t keys = longest_block(&job->keys);
    int64_t block = lesser(keys, KEY_BLOCK);
    job->k_by_key = reserve(&job->key_block_bytes, packed_panels_bytes(kernels, block, key_width));
    job->v_by_key =
        reserve(&job->key_block_bytes, packed_panels_bytes(kernels, block, value_width));
    job->k_by_width =
        reserve(&job->key_block_bytes, packed_panels_bytes(kernels, key_width, block));
    job->score_row = row_bytes(kernels, block);

    int64_t *used = &job->worker_bytes;
    job->packed_keys = reserve(used, divide_up(keys, KEY_BLOCK) * job->key_block_bytes);
    job->dk_sums = reserve(used, keys * job->dk.row);
    job->dv_sums = reserve(used, keys * job->dv.row);
    job->dq_sums = reserve(used, QUERY_BLOCK * greater(job->dq.row, job->dv.row));
    job->q_rows = reserve(used, packed_rows_bytes(kernels, QUERY_BLOCK, key_width));
    job->q_panels = reserve(used, packed_panels_bytes(kernels, key_width, QUERY_BLOCK));
    job->grad_rows = reserve(used, packed_rows_bytes(kernels, QUERY_BLOCK, value_width));
    job->grad_panels = reserve(used, packed_panels_bytes(kernels, value_width, QUERY_BLOCK));
    job->out_rows = reserve(used, packed_rows_bytes(kernels, QUERY_BLOCK, value_width));
    job->logsumexp = reserve(used, QUERY_BLOCK * sizeof(double));
    job->deltas = reserve(used, QUERY_BLOCK * sizeof(double));
    job->weights = reserve(used, QUERY_BLOCK * job->score_row);
    job->gradients = reserve(used, QUERY_BLOCK * job->score_row);
    job->narrow = reserve(used, STRIP * job->score_row);
    job->pairs = reserve(used, QUERY_BLOCK * job->score_row);
    job->staging = reserve(used, problem_staging_bytes(problem, block));
    reserve(used, SCRATCH_GAP);
    return true;
}

int64_t attention_backward_scratch_bytes(const Kernels *kernels, const Softmax *softmax,
                                         const RoutineCall *call) {
    Backward job = {.problem = problem_of(kernels, softmax, call)};
    return plan_backward(&job) ? job.partial_bytes + call->workers * job.worker_bytes : 0;
}

static char *worker_scratch(const Backward *job, int32_t worker) {
    return (char *)job->problem.call->scratch + job->partial_bytes + worker * job->worker_bytes;
}

/* Where rows from `first` on are summed: in their part, or if there is only one in `own`. */
static Matrix sums_of(const Backward *job, const Gradient *gradient, int64_t batch, int64_t head,
                      int64_t part, int64_t first, char *own) {
    if (gradient->parts == 1)
        return (Matrix){own, gradient->row, 0};
    const int64_t *sizes = gradient->view->sizes;
    int64_t row = ((batch * sizes[1] + head) * gradient->parts + part) * sizes[2] + first;
    return (Matrix){(char *)job->problem.call->scratch + gradient->offset + row * gradient->row,
                    gradient->row, 0};
}

OUT_OF_LINE void clear(const Backward *job, Matrix sums, int64_t rows) {
    const Kernels *kernels = job->problem.kernels;
    Runs nothing = {sums.data, 0, 1, rows * sums.line / kernels->word_bytes};
    kernels->add_parts(&nothing, 0, 0, sums.data, 0);
}

OUT_OF_LINE void store_gradient(const Backward *job, const Gradient *gradient, const Task *task,
                                int64_t head, Range rows, Matrix sums) {
    for (int64_t done = 0; done < rows.count && gradient->parts == 1; done += STAGED_LINES)
        store_rows(&job->problem, (Head){gradient->view, task->batch, head},
                   (Range){rows.first + done, lesser(STAGED_LINES, rows.count - done)},
                   from_line(sums, done), task->scratch + job->staging);
}

/* Packs rows of an operand as B, for a product that sums over their width or over them. */
OUT_OF_LINE Panels pack_b(const Backward *job, const Task *task, int operand, int64_t head,
                          Range rows, bool over_rows, int64_t offset) {
    const KilnView *view = &job->problem.call->operands[operand];
    Source source = head_source(&job->problem, (Head){view, task->batch, head}, over_rows);
    Range width = {0, view->sizes[3]};
    return pack_panels(job->problem.kernels, &source, over_rows ? width : rows,
                       over_rows ? rows : width, task->scratch + offset,
                       task->scratch + job->staging);
}

OUT_OF_LINE Matrix pack_a(const Backward *job, const Task *task, int operand,
                          const Queries *queries, int64_t offset) {
    const KilnView *view = &job->problem.call->operands[operand];
    Source source = head_source(&job->problem, (Head){view, task->batch, queries->head}, false);
    return pack_rows(job->problem.kernels, &source, queries->rows, (Range){0, view->sizes[3]},
                     task->scratch + offset, task->scratch + job->staging);
}

static void pack_queries(const Backward *job, const Task *task, Queries *queries) {
    const Kernels *kernels = job->problem.kernels;
    int64_t head = queries->head;
    Range rows = queries->rows;
    queries->q = pack_a(job, task, OPERAND_Q, queries, job->q_rows);
    queries->q_panels = pack_b(job, task, OPERAND_Q, head, rows, true, job->q_panels);
    queries->grad = pack_a(job, task, OPERAND_GRAD_OUT, queries, job->grad_rows);
    queries->grad_panels = pack_b(job, task, OPERAND_GRAD_OUT, head, rows, true, job->grad_panels);
    Matrix out = pack_a(job, task, OPERAND_OUT, queries, job->out_rows);
    Runs runs = {out.data, out.line, rows.count, steps_in(kernels, job->problem.value_width)};
    kernels->row_dots(&runs, queries->grad.data, task->scratch + job->deltas);

    int32_t bytes = kernels->word_bytes;
    const KilnView *view = &job->problem.call->operands[OPERAND_LOGSUMEXP];
    Matrix from = matrix_of((Head){view, task->batch, head}, rows.first, bytes);
    copy_elements((Matrix){task->scratch + job->logsumexp, 0, bytes},
                  (Matrix){from.data, 0, from.line}, 1, rows.count, bytes);
}

/* Where words are pairs, joins the rows of a rounded strip two by two, for the products that sum
 * over queries. The weights' pairs fill the first half of the buffer, the gradients' the second. */
static void pair_rows(const Backward *job, const Task *task, Matrix rounded, Range rows,
                      int64_t columns, int half) {
    char *to = task->scratch + job->pairs + (half * QUERY_BLOCK + rows.first) / 2 * job->score_row;
    job->problem.kernels->copy[false](&(Runs){rounded.data, rounded.line, rows.count, columns},
                                      &(Panels){to, job->score_row, TILE_BYTES});
}

/* With the forward pass's kernel: a score that rounded otherwise would not match its logsumexp. */
static void find_scores(const Problem *problem, const Task *task, Matrix q, Panels packed_keys,
                        Matrix scores, int64_t rows, Range keys) {
    const Kernels *kernels = problem->kernels;
    Range width = {0, problem->key_width};
    Source k = head_source(
        problem, (Head){&problem->call->operands[OPERAND_K], task->batch, task->group}, false);
    if (is_read_in_place(problem, &k, width, true))
        kernels->dots(&(ThinProduct){q, fetch_block(kernels, &k, keys, width, NULL), scores.data,
                                     scores.line, rows, keys.count, width.count, false});
    else
        multiply(kernels, q, packed_keys, scores, rows, keys.count, width.count, false);
}

/* Finds a strip's weights and its scores' gradients, and adds to dq. */
static void differentiate_strip(const Backward *job, const Task *task, const Queries *queries,
                                Range strip, Range keys, char *packed) {
    const Problem *problem = &job->problem;
    const Kernels *kernels = problem->kernels;
    Range rows = {queries->rows.first + strip.first, strip.count};
    Range seen = {keys.first, keys_seen(problem, rows, keys)};
    if (!seen.count)
        return;
    char *scores_row = task->scratch + strip.first * job->score_row;
    Matrix weights = {scores_row + job->weights, job->score_row, 0};
    Matrix gradients = {scores_row + job->gradients, job->score_row, 0};
    find_scores(problem, task, from_line(queries->q, strip.first),
                panels_at(kernels, packed + job->k_by_key, keys.count, problem->key_width), weights,
                rows.count, seen);
    multiply(kernels, from_line(queries->grad, strip.first),
             panels_at(kernels, packed + job->v_by_key, keys.count, problem->value_width),
             gradients, rows.count, seen.count, problem->value_width, false);

    Scores scores = scores_of(problem, task->batch, queries->head, rows, seen, weights,
                              task->scratch + job->staging);
    char *statistics = task->scratch + strip.first * kernels->word_bytes;
    problem->softmax->differentiate(&scores, gradients.data, statistics + job->logsumexp,
                                    statistics + job->deltas);

    Matrix buffer = {task->scratch + job->narrow, job->score_row, 0};
    if (kernels->word_elements == 2)
        pair_rows(job, task, sums_as_words(kernels, weights, rows.count, seen.count, buffer), strip,
                  seen.count, 0);
    Matrix words = sums_as_words(kernels, gradients, rows.count, seen.count, buffer);
    if (kernels->word_elements == 2)
        pair_rows(job, task, words, strip, seen.count, 1);
    multiply(kernels, words,
             panels_at(kernels, packed + job->k_by_width, problem->key_width, keys.count),
             from_line(queries->dq, strip.first), rows.count, problem->key_width, seen.count, true);
}

/* Adds the transpose of the weights (half 0) or gradients (half 1), times `b`, to `sums`. */
static void add_transposed(const Backward *job, const Task *task, const Queries *queries,
                           Range keys, int half, Panels b, Matrix sums, int64_t width) {
    const Kernels *kernels = job->problem.kernels;
    Matrix a = {task->scratch + (half ? job->gradients : job->weights), kernels->word_bytes,
                job->score_row};
    if (kernels->word_elements == 2)
        a.data = task->scratch + job->pairs + half * (QUERY_BLOCK / 2) * job->score_row;
    int64_t seen = keys_seen(&job->problem, queries->rows, keys);
    /* The keys that the first strip sees go in one piece; each later strip of them starts later. */
    int64_t count = keys_seen(&job->problem, (Range){queries->rows.first, STRIP}, keys);
    for (int64_t key = 0; key < seen; key += count, count = STRIP) {
        count = lesser(count ? count : STRIP, seen - key);
        int64_t skipped =
            job->problem.causal ? greater(keys.first + key - queries->rows.first, 0) : 0;
        int64_t steps = steps_in(kernels, skipped);
        multiply(kernels, (Matrix){a.data + key * a.line + steps * a.step, a.line, a.step},
                 (Panels){b.data + steps * b.step, b.step, b.panel},
                 from_line(sums, keys.first - task->keys.first + key), count, width,
                 queries->rows.count - skipped, true);
    }
}

static Range key_block(const Task *task, int64_t block) {
    int64_t done = block * KEY_BLOCK;
    return (Range){task->keys.first + done, lesser(KEY_BLOCK, task->keys.count - done)};
}

static void differentiate_queries(const Backward *job, const Task *task, int64_t head, Range rows) {
    const Problem *problem = &job->problem;
    Queries queries = {.head = head, .rows = rows};
    queries.dq = sums_of(job, &job->dq, task->batch, head, task->key_part, rows.first,
                         task->scratch + job->dq_sums);
    clear(job, queries.dq, rows.count);
    int64_t seen = keys_seen(problem, rows, task->keys);
    if (seen)
        pack_queries(job, task, &queries);
    for (int64_t block = 0; block * KEY_BLOCK < seen; block++) {
        Range keys = key_block(task, block);
        char *packed = task->scratch + job->packed_keys + block * job->key_block_bytes;
        for (int64_t row = 0; row < rows.count; row += STRIP)
            differentiate_strip(job, task, &queries, (Range){row, lesser(STRIP, rows.count - row)},
                                keys, packed);
        add_transposed(job, task, &queries, keys, 0, queries.grad_panels, task->dv,
                       problem->value_width);
        add_transposed(job, task, &queries, keys, 1, queries.q_panels, task->dk,
                       problem->key_width);
    }
    store_gradient(job, &job->dq, task, head, rows, queries.dq);
}

static void differentiate_task(void *closure, int64_t number, int32_t worker) {
    const Backward *job = closure;
    const Problem *problem = &job->problem;
    Task task = {.scratch = worker_scratch(job, worker)};
    int64_t query_part = next_digit(&number, job->queries.blocks);
    task.key_part = next_digit(&number, job->keys.blocks);
    int64_t head_part = next_digit(&number, job->heads.blocks);
    task.group = next_digit(&number, problem->groups);
    task.batch = number;
    task.keys = block_of(&job->keys, task.key_part);
    Range queries = block_of(&job->queries, query_part);
    Range heads = block_of(&job->heads, head_part);

    int64_t part = head_part * job->queries.blocks + query_part;
    task.dk = sums_of(job, &job->dk, task.batch, task.group, part, task.keys.first,
                      task.scratch + job->dk_sums);
    task.dv = sums_of(job, &job->dv, task.batch, task.group, part, task.keys.first,
                      task.scratch + job->dv_sums);
    clear(job, task.dk, task.keys.count);
    clear(job, task.dv, task.keys.count);
    for (int64_t block = 0; block * KEY_BLOCK < keys_seen(problem, queries, task.keys); block++) {
        Range keys = key_block(&task, block);
        int64_t packed = job->packed_keys + block * job->key_block_bytes;
        pack_b(job, &task, OPERAND_K, task.group, keys, false, packed + job->k_by_key);
        pack_b(job, &task, OPERAND_K, task.group, keys, true, packed + job->k_by_width);
        pack_b(job, &task, OPERAND_V, task.group, keys, false, packed + job->v_by_key);
    }
    for (int64_t head = heads.first; head < heads.first + heads.count; head++)
        for (int64_t row = 0; row < queries.count; row += QUERY_BLOCK)
            differentiate_queries(
                job, &task, task.group * job->heads.size + head,
                (Range){queries.first + row, lesser(QUERY_BLOCK, queries.count - row)});
    store_gradient(job, &job->dk, &task, task.group, task.keys, task.dk);
    store_gradient(job, &job->dv, &task, task.group, task.keys, task.dv);
}

static void add_block(const Backward *job, const Gradient *gradient, int64_t number,
                      char *scratch) {
    const int64_t *sizes = gradient->view->sizes;
    int64_t first = next_digit(&number, divide_up(sizes[2], QUERY_BLOCK)) * QUERY_BLOCK;
    Range rows = {first, lesser(QUERY_BLOCK, sizes[2] - first)};
    Head head = {gradient->view, number / sizes[1], number % sizes[1]};
    Matrix parts = sums_of(job, gradient, head.batch, head.head, 0, first, NULL);
    Matrix sums = {scratch + job->dq_sums, gradient->row, 0};
    Runs all = {parts.data, 0, 1, rows.count * round_up(sizes[3], LANES)};
    job->problem.kernels->add_parts(&all, gradient->parts, sizes[2] * gradient->row, sums.data, 0);
    store_rows(&job->problem, head, rows, sums, scratch + job->staging);
}

/* Each task takes its share of every gradient, so that a worker adds up the heads that it made. */
static void add_task(void *closure, int64_t number, int32_t worker) {
    const Backward *job = closure;
    const Gradient *gradients[] = {&job->dq, &job->dk, &job->dv};
    int64_t tasks = greater(job->dq.blocks, job->dk.blocks);
    for (int i = 0; i < 3; i++) {
        int64_t block = number * gradients[i]->blocks / tasks;
        if (block < (number + 1) * gradients[i]->blocks / tasks)
            add_block(job, gradients[i], block, worker_scratch(job, worker));
    }
}

void attention_backward_run(const Kernels *kernels, const Softmax *softmax,
                            const RoutineCall *call) {
    Backward job = {.problem = problem_of(kernels, softmax, call)};
    if (!plan_backward(&job))
        return;
    const KilnHost *host =
        host_for(call, workers_worth(backward_cost(&job.problem), call->host->workers));
    int64_t parts = job.heads.blocks * job.keys.blocks * job.queries.blocks;
    run_tasks(host, job.problem.batches * job.problem.groups * parts, differentiate_task, &job);
    run_tasks(host, greater(job.dq.blocks, job.dk.blocks), add_task, &job);
}
