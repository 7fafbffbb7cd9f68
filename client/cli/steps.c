/* Steps that several commands take: files, the daemon, and getting from a graph to a program. */
#include "client/cli/cli.h"
#include "client/cli/progress.h"
#include "proto/limits.h"

#include <elf.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

void check(Cli *cli, KilnStatus status) {
    if (status != KILN_OK)
        arena_fail(cli->arena, status, "%s", cli->error.message);
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

Text read_file(Cli *cli, const char *path) {
    FILE *file = strcmp(path, "-") != 0 ? fopen(path, "rbe") : stdin;
    if (!file)
        arena_fail(cli->arena, KILN_ERROR_SYSTEM, "cannot read %s: %s", path, strerror(errno));
    struct stat about = {0};
    fstat(fileno(file), &about);
    size_t capacity = (S_ISREG(about.st_mode) ? (size_t)about.st_size : 0) + 1;
    Text text = {cli->arena, arena_alloc(cli->arena, capacity, 1), 0, capacity};
    char block[1 << 16];
    /* A pipe or a device may have no end. */
    bool is_too_long = false;
    while (!is_too_long && !feof(file) && !ferror(file)) {
        text_append(&text, block, fread(block, 1, sizeof block, file));
        is_too_long = text.length > capacity + LIMIT_TEXT_BYTES;
    }
    int cause = ferror(file) ? errno : 0;
    if (file != stdin)
        fclose(file);
    if (is_too_long)
        arena_fail(cli->arena, KILN_ERROR_LIMIT,
                   "%s is a stream of over %zu MiB; save it to a file", path,
                   LIMIT_TEXT_BYTES >> 20);
    if (cause)
        arena_fail(cli->arena, KILN_ERROR_SYSTEM, "cannot read %s: %s", path, strerror(cause));
    return text;
}

void write_file(Cli *cli, const char *path, const Text *header, const void *body, size_t size) {
    FILE *file = strcmp(path, "-") != 0 ? fopen(path, "wbe") : stdout;
    bool is_written = file && (!header || fwrite(header->data, header->length, 1, file)) &&
                      (!size || fwrite(body, size, 1, file));
    if (file && file != stdout && fclose(file))
        is_written = false;
    if (!is_written)
        arena_fail(cli->arena, KILN_ERROR_SYSTEM, "cannot write %s: %s", path, strerror(errno));
}

static int timeout_ms(Cli *cli) {
    const double week = 7 * 24 * 3600;
    return (int)ceil(1000 * positive_flag(cli, FLAG_TIMEOUT, week));
}

void open_client(Cli *cli) {
    KilnClientOptions options = {.server = cli->flags[FLAG_SERVER],
                                 .key_file = cli->flags[FLAG_KEY_FILE],
                                 .target = cli->flags[FLAG_TARGET],
                                 .timeout_ms = timeout_ms(cli)};
    check(cli, kiln_client_create(&options, &cli->client, &cli->error));
}

void open_connection(Cli *cli) {
    ConnectionOptions options = {.address = cli->flags[FLAG_SERVER],
                                 .key_file = cli->flags[FLAG_KEY_FILE],
                                 .timeout_ms = timeout_ms(cli)};
    check(cli, connection_open(&options, &cli->connection, &cli->error));
}

static bool is_object(const Text *file) {
    return !strncmp(file->data, ELFMAG, SELFMAG);
}

static void parse_graph(Cli *cli, Text text) {
    cli->graph_path = cli->operands.items[0];
    cli->graph_text = text;
    check(cli, kiln_graph_parse(text.data, text.length, &cli->graph, &cli->error));
}

void read_graph(Cli *cli) {
    Text file = read_file(cli, cli->operands.items[0]);
    if (is_object(&file))
        arena_fail(cli->arena, KILN_ERROR_ARGUMENT, "%s is compiled; %s needs the graph's text",
                   cli->operands.items[0], cli->command->name);
    parse_graph(cli, file);
}

KilnCompiled compile_graph(Cli *cli) {
    KilnCompiled object;
    open_client(cli);
    progress_start("Compiling");
    check(cli, kiln_compile_object(cli->client, cli->graph, &object, &cli->error));
    progress_stop();
    cli->reply = object.data;
    return object;
}

void load_program(Cli *cli) {
    Text file = read_file(cli, cli->operands.items[0]);
    KilnCompiled object = {.data = file.data, .size = file.length};
    if (!is_object(&file)) {
        parse_graph(cli, file);
        object = compile_graph(cli);
    }
    check(cli, kiln_load(object.data, object.size, cli->graph, &cli->program, &cli->error));
}
