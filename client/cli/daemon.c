/* The commands about a daemon: stats, cache, keygen and stop. */
#include "client/cli/cli.h"
#include "client/cli/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* The daemon's names and keys need no escaping: they are words and hex digits. */
static void print_counters(const Cli *cli, const DaemonStat *stats, size_t count) {
    if (!cli->flags[FLAG_JSON]) {
        for (size_t i = 0; i < count; i++)
            printf("%-24s %" PRIu64 "\n", stats[i].name, stats[i].value);
        return;
    }
    printf("{");
    for (size_t i = 0; i < count; i++)
        printf("%s\"%s\": %" PRIu64, i ? ", " : "", stats[i].name, stats[i].value);
    printf("}\n");
}

void command_stats(Cli *cli) {
    open_connection(cli);
    DaemonStat *stats = NULL;
    size_t count = 0;
    progress_start("Waiting for the daemon");
    check(cli, connection_stats(cli->connection, &stats, &count, &cli->error));
    progress_stop();
    cli->reply = stats;
    print_counters(cli, stats, count);
}

static void print_entry(const DaemonCacheEntry *entry) {
    char used[32] = "";
    struct tm local;
    if (localtime_r(&(time_t){entry->used}, &local))
        strftime(used, sizeof used, "%F %T", &local);
    printf("%-16.16s  %-5s  %-11s  %10" PRIu64 "  %s\n", entry->key, entry->kind, entry->target,
           entry->size, used);
}

static void list_cache(Cli *cli) {
    DaemonCacheEntry *entries = NULL;
    size_t count = 0;
    check(cli, connection_cache_list(cli->connection, &entries, &count, &cli->error));
    progress_stop();
    cli->reply = entries;
    if (!cli->flags[FLAG_JSON]) {
        printf("%-16s  %-5s  %-11s  %10s  %s\n", "KEY", "KIND", "TARGET", "BYTES", "LAST USED");
        for (size_t i = 0; i < count; i++)
            print_entry(&entries[i]);
        return;
    }
    printf("[");
    for (const DaemonCacheEntry *entry = entries; count--; entry++)
        printf("{\"key\": \"%s\", \"kind\": \"%s\", \"target\": \"%s\", \"size\": %" PRIu64
               ", \"created\": %" PRId64 ", \"used\": %" PRId64 "}%s",
               entry->key, entry->kind, entry->target, entry->size, entry->created, entry->used,
               count ? ",\n " : "");
    printf("]\n");
}

static void verify_cache(Cli *cli) {
    DaemonStat counts[] = {{.name = "checked"}, {.name = "damaged"}};
    check(cli, connection_cache_verify(cli->connection, &counts[0].value, &counts[1].value,
                                       &cli->error));
    progress_stop();
    print_counters(cli, counts, 2);
    cli->exit_code = counts[1].value ? EXIT_BAD_INPUT : 0;
}

static void clear_cache(Cli *cli) {
    DaemonStat removed = {.name = "removed"};
    check(cli, connection_cache_clear(cli->connection, &removed.value, &cli->error));
    progress_stop();
    print_counters(cli, &removed, 1);
}

void command_cache(Cli *cli) {
    static const char *const names[] = {"list", "verify", "clear"};
    static void (*const actions[])(Cli *) = {list_cache, verify_cache, clear_cache};
    const char *name = cli->operands.count ? cli->operands.items[0] : names[0];
    for (int i = 0; i < COUNT_OF(names); i++) {
        if (!strcmp(name, names[i])) {
            open_connection(cli);
            progress_start("Waiting for the daemon");
            actions[i](cli);
            return;
        }
    }
    fail_usage(cli, "cache can list, verify or clear, not '%s'%s", name,
               did_you_mean(cli, name, names, COUNT_OF(names)));
}

void command_keygen(Cli *cli) {
    const char *directory = cli->operands.items[0];
    check(cli, connection_keygen(directory, &cli->error));
    printf("%s/daemon.pem  for kilnd --key-file; keep it from clients\n"
           "%s/client.pem  for KILN_KEY_FILE on each client\n",
           directory, directory);
}

void command_stop(Cli *cli) {
    open_connection(cli);
    progress_start("Waiting for the daemon to finish");
    KilnStatus status = connection_stop(cli->connection, &cli->error);
    progress_stop();
    const char *server = cli->flags[FLAG_SERVER] ? cli->flags[FLAG_SERVER] : getenv("KILN_SERVER");
    /* The private daemon comes and goes by itself, so its absence is no failure. */
    if (status == KILN_ERROR_UNREACHABLE && !(server && *server))
        fputs("kiln: no private daemon is running\n", stderr);
    else
        check(cli, status);
}
