/* Plans a scatter and shares it out. No two tasks ever write one element.
 *
 * The result is cut into tiles: a batch, a bucket of rows and a block of columns. A tile is
 * filled, then takes its rows of the source while it is in cache. There are three ways to find
 * them:
 *
 * - With one bucket a batch, a tile walks all of its batch's targets.
 * - With several, a stable counting sort first lists each bucket's rows of the source.
 * - Where many rows are added to few, each share of the source is summed apart, and the tiles then
 *   add up the shares. Only this changes the order of a sum, and sizes alone decide on it. */
#include "core/runtime/quick_compile.h"

#include "core/runtime/scatter/scatter.h"

#include "core/runtime/sizes.h"

#define TILE_BYTES 16384
/* While a tile fits the second cache, sorting gains nothing. */
#define UNSORTED_TILE_BYTES 262144
#define COLUMN_UNIT 64
#define ROW_COST 8 /* Costs count the moving of one element. */
#define TASK_COST 16384
#define MANY_TASKS 64
#define MOST_TASKS 256
#define NARROW_ROW_BYTES 8
#define SORTING_WORKERS 6 /* Fewer lose more by sorting narrow rows than they gain. */
#define ROWS_PER_SORTING_TASK 4096
#define ROWS_PER_SHARED_ROW 4 /* Keeps the shares' sums to a fraction of the source. */

typedef struct {
    const ScatterLoops *loops;
    const KilnView *base, *targets, *source, *out;
    ScatterMode mode;
    int batch_axes, row_axis, column_axis;
    int64_t target_column_stride;
    bool goes_by_column; /* Columns have targets of their own, or each lies together in memory. */
    int64_t batches, rows, columns, source_rows;

    int64_t shares; /* Of a batch's source; 0 if it is not shared. */
    int64_t block_columns, blocks;
    int bucket_shift;
    int64_t buckets; /* In a batch. */
    int64_t chunks;  /* Of a batch's targets, for the sort. */
    int64_t ranges;  /* Of buckets, each a task for each block. */
    bool sums_apart; /* Whether a tile's sums need a place other than the result. */

    /* Offsets into the scratch. */
    int64_t share_sums, cursors, bucket_starts, entries, tile_sums, tile_divisors;
    int64_t share_bytes, tile_sums_bytes, tile_divisors_bytes, cursor_stride;
    int64_t scratch_bytes;
    char *scratch;
} Plan;

typedef struct {
    int64_t batch, bucket;
    int64_t row, rows, column, columns;
} Tile;

/* Rows of one element are dear, so a batch axis serves as their columns: if it shares its targets,
 * as after `expand`, or if its batches are enough to share out by themselves. */
static void choose_columns(Plan *plan, int64_t tasks) {
    int axis = last_long_axis(plan->out, plan->batch_axes);
    if (plan->columns > 1 || axis < 0)
        return;
    int64_t stride = plan->targets->strides[axis];
    bool are_enough = plan->batches >= lesser(tasks, MANY_TASKS) && plan->mode != SCATTER_MEAN;
    if (stride && !are_enough)
        return;
    const int64_t *steps = plan->source->strides;
    plan->goes_by_column = stride || (are_enough && steps[plan->row_axis] < steps[axis]);
    plan->batch_axes = plan->column_axis = axis;
    plan->target_column_stride = stride;
    plan->columns = plan->out->sizes[axis];
    plan->batches /= plan->columns;
}

static void choose_shares(Plan *plan, int64_t tasks) {
    int64_t shares = divide_up(lesser(tasks, MANY_TASKS), plan->batches);
    if (plan->mode == SCATTER_ADD && !plan->goes_by_column && shares > 1 &&
        plan->source_rows / shares / ROWS_PER_SHARED_ROW >= plan->rows)
        plan->shares = shares;
}

/* Nothing is sorted, so a tile has all the rows. */
static void choose_column_tiles(Plan *plan, int64_t tasks) {
    int64_t most = lesser(TILE_BYTES / (plan->rows * plan->loops->sum_bytes),
                          plan->columns / divide_up(tasks, plan->batches));
    plan->block_columns = greater(most, 1);
    plan->blocks = divide_up(plan->columns, plan->block_columns);
    plan->buckets = 1;
}

static void choose_tiles(Plan *plan, int64_t tasks, int32_t workers) {
    int sum_bytes = plan->loops->sum_bytes;
    int64_t blocks = divide_up(plan->columns * sum_bytes, TILE_BYTES);
    blocks = greater(blocks, divide_up(tasks, plan->batches * plan->rows));
    plan->block_columns =
        lesser(round_up(divide_up(plan->columns, blocks), COLUMN_UNIT), plan->columns);
    plan->blocks = divide_up(plan->columns, plan->block_columns);

    int64_t row_bytes = plan->block_columns * sum_bytes;
    int64_t wanted = divide_up(lesser(tasks, MANY_TASKS), plan->batches * plan->blocks);
    plan->buckets = 1;
    if (wanted == 1 && plan->rows * row_bytes <= UNSORTED_TILE_BYTES)
        return;
    bool needs_row_scratch = plan->sums_apart || plan->mode == SCATTER_MEAN;
    if (row_bytes <= NARROW_ROW_BYTES && workers < SORTING_WORKERS && !needs_row_scratch)
        return;
    int64_t most_rows = greater(lesser(TILE_BYTES / row_bytes, plan->rows / wanted), 1);
    plan->bucket_shift = 63 - __builtin_clzll(most_rows);
    plan->buckets = divide_up(plan->rows, 1LL << plan->bucket_shift);
}

static bool is_sorted(const Plan *plan) {
    return plan->buckets > 1 && !plan->shares;
}

static int64_t bucket_rows(const Plan *plan) {
    return plan->buckets > 1 ? 1LL << plan->bucket_shift : plan->rows;
}

static void lay_out_scratch(Plan *plan, int32_t workers) {
    int64_t *used = &plan->scratch_bytes;
    int sum_bytes = plan->loops->sum_bytes;
    if (plan->shares) {
        plan->share_bytes = round_up(plan->rows * plan->columns * sum_bytes, CACHE_LINE);
        plan->share_sums = reserve(used, plan->batches * plan->shares * plan->share_bytes);
    }
    if (is_sorted(plan)) {
        int64_t chunks = plan->source_rows / greater(ROWS_PER_SORTING_TASK, 4 * plan->buckets);
        plan->chunks = greater(lesser(chunks, divide_up(MANY_TASKS, plan->batches)), 1);
        plan->cursor_stride = round_up(plan->buckets, CACHE_LINE / 8);
        plan->cursors = reserve(used, plan->batches * plan->chunks * plan->cursor_stride * 8);
        plan->bucket_starts = reserve(used, (plan->batches * plan->buckets + 1) * 8);
        plan->entries = reserve(used, plan->batches * plan->source_rows * 8);
    }
    if (plan->sums_apart)
        plan->tile_sums_bytes =
            round_up(bucket_rows(plan) * plan->block_columns * sum_bytes, CACHE_LINE) + SCRATCH_GAP;
    if (plan->mode == SCATTER_MEAN)
        plan->tile_divisors_bytes = round_up(bucket_rows(plan) * 8, CACHE_LINE);
    plan->tile_sums = reserve(used, workers * plan->tile_sums_bytes);
    plan->tile_divisors = reserve(used, workers * plan->tile_divisors_bytes);
}

/* An empty result leaves `ranges` zero. */
static Plan make_plan(const RoutineCall *call, const ScatterLoops *loops) {
    const KilnView *views = call->operands;
    int axes = views[3].rank - 2;
    Plan plan = {.loops = loops,
                 .base = views[0].rank < 0 ? NULL : &views[0],
                 .targets = &views[1],
                 .source = &views[2],
                 .out = &views[3],
                 .mode = (ScatterMode)call->parameters[0],
                 .batch_axes = axes,
                 .row_axis = axes,
                 .column_axis = axes + 1,
                 .batches = batch_count(&views[3], axes),
                 .rows = views[3].sizes[axes],
                 .columns = views[3].sizes[axes + 1],
                 .source_rows = views[1].sizes[axes],
                 .scratch = call->scratch};
    if (!plan.batches || !plan.rows || !plan.columns)
        return plan;
    int64_t cost = plan.batches *
                   (plan.source_rows * (plan.columns + ROW_COST) + plan.rows * plan.columns / 2);
    int64_t tasks = greater(lesser(cost / TASK_COST, MOST_TASKS), 1);
    choose_columns(&plan, tasks);
    choose_shares(&plan, tasks);
    plan.sums_apart =
        !plan.shares && plan.mode != SCATTER_ASSIGN && loops->sum_bytes != loops->element_bytes;
    if (plan.goes_by_column)
        choose_column_tiles(&plan, tasks);
    else
        choose_tiles(&plan, tasks, call->workers);
    plan.ranges = lesser(divide_up(tasks, plan.blocks), plan.batches * plan.buckets);
    lay_out_scratch(&plan, call->workers);
    return plan;
}

static const int64_t *targets_of(const Plan *plan, int64_t batch) {
    return (const int64_t *)plan->targets->data +
           batch_offset(plan->targets, plan->batch_axes, batch);
}

static Matrix matrix_at(const Plan *plan, const KilnView *view, int64_t batch, int64_t row,
                        int64_t column) {
    Matrix matrix = {view->data, view->strides[plan->row_axis], view->strides[plan->column_axis]};
    int64_t offset = batch_offset(view, plan->batch_axes, batch) + row * matrix.row_stride +
                     column * matrix.column_stride;
    matrix.data = (char *)view->data + offset * plan->loops->element_bytes;
    return matrix;
}

/* In as few lines as the strides allow. */
static void move_tile(MoveLine *move, Matrix to, int to_bytes, Matrix from, int from_bytes,
                      const Tile *tile) {
    int64_t lines = tile->rows;
    int64_t length = tile->columns;
    if (length == 1 || (lines > 1 && is_column_major(to))) {
        to = (Matrix){to.data, to.column_stride, to.row_stride};
        from = (Matrix){from.data, from.column_stride, from.row_stride};
        lines = tile->columns;
        length = tile->rows;
    }
    if (to.row_stride == length * to.column_stride &&
        from.row_stride == length * from.column_stride) {
        length *= lines;
        lines = 1;
    }
    for (int64_t line = 0; line < lines; line++)
        move((char *)to.data + line * to.row_stride * to_bytes, to.column_stride,
             (char *)from.data + line * from.row_stride * from_bytes, from.column_stride, length);
}

static Matrix zeros(void) {
    static const uint64_t zero = 0;
    return (Matrix){(void *)&zero, 0, 0};
}

static Matrix base_of(const Plan *plan, const Tile *tile) {
    return plan->base ? matrix_at(plan, plan->base, tile->batch, tile->row, tile->column) : zeros();
}

static Matrix share_at(const Plan *plan, int64_t batch, int64_t share, const Tile *tile) {
    int64_t offset = (tile->row * plan->columns + tile->column) * plan->loops->sum_bytes;
    offset += (batch * plan->shares + share) * plan->share_bytes;
    return (Matrix){plan->scratch + plan->share_sums + offset, plan->columns, 1};
}

static void sum_share(void *closure, int64_t task, int32_t worker) {
    (void)worker;
    const Plan *plan = closure;
    const ScatterLoops *loops = plan->loops;
    int64_t share = task % plan->shares;
    Tile whole = {.batch = task / plan->shares, .rows = plan->rows, .columns = plan->columns};
    Matrix sums = share_at(plan, whole.batch, share, &whole);
    move_tile(loops->widen, sums, loops->sum_bytes, share ? zeros() : base_of(plan, &whole),
              loops->element_bytes, &whole);

    int64_t first = part_start(plan->source_rows, plan->shares, share);
    int64_t stride = plan->targets->strides[plan->row_axis];
    loops->add(&(Transfer){.to = sums,
                           .from = matrix_at(plan, plan->source, whole.batch, first, 0),
                           .columns = plan->columns,
                           .count = part_start(plan->source_rows, plan->shares, share + 1) - first,
                           .targets = targets_of(plan, whole.batch) + first * stride,
                           .target_stride = stride});
}

static void add_shares(const Plan *plan, const Tile *tile, Matrix out) {
    const ScatterLoops *loops = plan->loops;
    Matrix sums = share_at(plan, tile->batch, 0, tile);
    for (int64_t share = 1; share < plan->shares; share++)
        move_tile(loops->add_sums, sums, loops->sum_bytes, share_at(plan, tile->batch, share, tile),
                  loops->sum_bytes, tile);
    move_tile(loops->narrow, out, loops->element_bytes, sums, loops->sum_bytes, tile);
}

static int64_t *cursors_of(const Plan *plan, int64_t chunk) {
    return (int64_t *)(plan->scratch + plan->cursors) + chunk * plan->cursor_stride;
}

/* Counts a chunk's targets in each bucket, or, given `entries`, lists them at its cursors. */
static inline void sort_chunk(const Plan *plan, int64_t chunk, uint64_t *entries) {
    int64_t *cursors = cursors_of(plan, chunk);
    const int64_t *targets = targets_of(plan, chunk / plan->chunks);
    int64_t stride = plan->targets->strides[plan->row_axis];
    int shift = plan->bucket_shift;
    int64_t end = part_start(plan->source_rows, plan->chunks, chunk % plan->chunks + 1);
    for (int64_t n = part_start(plan->source_rows, plan->chunks, chunk % plan->chunks); n < end;
         n++) {
        int64_t target = targets[n * stride];
        if (target < 0)
            continue;
        int64_t place = cursors[target >> shift]++;
        if (entries)
            entries[place] = (uint64_t)n << ENTRY_ROW_BITS | (target & ((1 << shift) - 1));
    }
}

static void count_chunk(void *closure, int64_t chunk, int32_t worker) {
    (void)worker;
    const Plan *plan = closure;
    for (int64_t bucket = 0; bucket < plan->buckets; bucket++)
        cursors_of(plan, chunk)[bucket] = 0;
    sort_chunk(plan, chunk, NULL);
}

static void list_chunk(void *closure, int64_t chunk, int32_t worker) {
    (void)worker;
    const Plan *plan = closure;
    sort_chunk(plan, chunk, (uint64_t *)(plan->scratch + plan->entries));
}

static int64_t *bucket_starts(const Plan *plan) {
    return (int64_t *)(plan->scratch + plan->bucket_starts);
}

static void sort_targets(Plan *plan, const KilnHost *host) {
    run_tasks(host, plan->batches * plan->chunks, count_chunk, plan);
    int64_t *starts = bucket_starts(plan);
    int64_t total = 0;
    for (int64_t batch = 0; batch < plan->batches; batch++) {
        for (int64_t bucket = 0; bucket < plan->buckets; bucket++) {
            *starts++ = total;
            for (int64_t chunk = 0; chunk < plan->chunks; chunk++) {
                int64_t *cursor = cursors_of(plan, batch * plan->chunks + chunk) + bucket;
                int64_t count = *cursor;
                *cursor = total;
                total += count;
            }
        }
    }
    *starts = total;
    run_tasks(host, plan->batches * plan->chunks, list_chunk, plan);
}

static Transfer transfer_for(const Plan *plan, const Tile *tile) {
    Transfer transfer = {.from = matrix_at(plan, plan->source, tile->batch, 0, tile->column),
                         .columns = tile->columns};
    if (is_sorted(plan)) {
        const int64_t *start = bucket_starts(plan) + tile->batch * plan->buckets + tile->bucket;
        transfer.entries = (const uint64_t *)(plan->scratch + plan->entries) + start[0];
        transfer.count = start[1] - start[0];
    } else {
        transfer.targets =
            targets_of(plan, tile->batch) + tile->column * plan->target_column_stride;
        transfer.target_column_stride = plan->target_column_stride;
        transfer.target_stride = plan->targets->strides[plan->row_axis];
        transfer.count = plan->source_rows;
    }
    return transfer;
}

static void count_divisors(Transfer *transfer, int64_t *divisors, int64_t rows) {
    for (int64_t row = 0; row < rows; row++)
        divisors[row] = 0;
    for (int64_t i = 0; i < transfer->count; i++) {
        int64_t row = transfer->entries ? ROW_OF_ENTRY(transfer->entries[i])
                                        : transfer->targets[i * transfer->target_stride];
        if (row >= 0)
            divisors[row]++;
    }
    transfer->divisors = divisors;
}

static void scatter_tile(const Plan *plan, const Tile *tile, int32_t worker) {
    const ScatterLoops *loops = plan->loops;
    int bytes = loops->element_bytes;
    Matrix out = matrix_at(plan, plan->out, tile->batch, tile->row, tile->column);
    if (plan->shares) {
        add_shares(plan, tile, out);
        return;
    }
    Transfer transfer = transfer_for(plan, tile);
    if (plan->mode == SCATTER_MEAN && transfer.count) {
        char *divisors = plan->scratch + plan->tile_divisors + worker * plan->tile_divisors_bytes;
        count_divisors(&transfer, (int64_t *)divisors, tile->rows);
    }
    if (!plan->sums_apart || !transfer.count) {
        Matrix base = base_of(plan, tile);
        if (base.data != out.data)
            move_tile(loops->copy, out, bytes, base, bytes, tile);
        transfer.to = out;
        (plan->mode == SCATTER_ASSIGN ? loops->assign : loops->add)(&transfer);
        return;
    }
    char *sums = plan->scratch + plan->tile_sums + worker * plan->tile_sums_bytes;
    transfer.to =
        is_column_major(out) ? (Matrix){sums, 1, tile->rows} : (Matrix){sums, tile->columns, 1};
    move_tile(loops->widen, transfer.to, loops->sum_bytes, base_of(plan, tile), bytes, tile);
    loops->add(&transfer);
    move_tile(loops->narrow, out, bytes, transfer.to, loops->sum_bytes, tile);
}

/* Of the sorted buckets before `bucket`, counted over all batches. */
static int64_t cost_before(const Plan *plan, int64_t bucket) {
    return bucket_starts(plan)[bucket] * (plan->block_columns + ROW_COST) +
           divide_up(bucket * bucket_rows(plan) * plan->block_columns, 2);
}

/* Indices are often skewed, words by their frequency for one, so ranges are of equal cost. */
static int64_t range_start(const Plan *plan, int64_t range) {
    int64_t low = 0;
    int64_t high = plan->batches * plan->buckets;
    if (!is_sorted(plan) || range == plan->ranges)
        return part_start(high, plan->ranges, range);
    int64_t cost = part_start(cost_before(plan, high), plan->ranges, range);
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (cost_before(plan, middle) < cost)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void scatter_range(void *closure, int64_t task, int32_t worker) {
    const Plan *plan = closure;
    int64_t first = range_start(plan, task / plan->blocks);
    int64_t end = range_start(plan, task / plan->blocks + 1);
    Tile tile = {.batch = first / plan->buckets,
                 .bucket = first % plan->buckets,
                 .column = task % plan->blocks * plan->block_columns};
    tile.columns = lesser(plan->block_columns, plan->columns - tile.column);
    for (int64_t i = first; i < end; i++) {
        tile.row = tile.bucket * bucket_rows(plan);
        tile.rows = lesser(bucket_rows(plan), plan->rows - tile.row);
        scatter_tile(plan, &tile, worker);
        if (++tile.bucket == plan->buckets) {
            tile.bucket = 0;
            tile.batch++;
        }
    }
}

int64_t scatter_scratch_bytes(const RoutineCall *call, const ScatterLoops *loops) {
    return make_plan(call, loops).scratch_bytes;
}

void scatter_run(const RoutineCall *call, const ScatterLoops *loops) {
    Plan plan = make_plan(call, loops);
    if (plan.shares)
        run_tasks(call->host, plan.batches * plan.shares, sum_share, &plan);
    if (is_sorted(&plan))
        sort_targets(&plan, call->host);
    run_tasks(call->host, plan.ranges * plan.blocks, scatter_range, &plan);
}
