/* Starting, stopping and watching a daemon, by hand and as systemd does. */
#include "tests/integration/service/suite.h"

SANDBOXED_SUITE(operation);

#define PLAIN_KILND KILND, "--listen", "unix:other.sock", "--cache", "other.db"

Test(operation, mistakes_are_reported_at_start) {
    assert_start_fails(WORDS(PLAIN_KILND, "--cc", "no-such-cc"), "\"no-such-cc\" was not found");
    assert_start_fails(WORDS(PLAIN_KILND, "--cc", "false"), "does not work");
    assert_start_fails(WORDS(PLAIN_KILND, "--cc", "true"), "does not work");
    assert_start_fails(WORDS(PLAIN_KILND, "--listen", "tcp:127.0.0.1:0"), "needs --key-file");
    assert_start_fails(WORDS(PLAIN_KILND, "--shared-cache", "redis://x"), "needs --key-file");
    assert_start_fails(WORDS(PLAIN_KILND, "--job", "2"), "try --jobs");
    assert_start_fails(WORDS(PLAIN_KILND, "--jobs=0"), "from 1 to");
    assert_start_fails(WORDS(PLAIN_KILND, "--cache-size", "1X"), "such as 512M");
    assert_start_fails(WORDS(PLAIN_KILND, "--listen", "tcp:host:99999"), "tcp:HOST:PORT");
    assert_start_fails(WORDS(KILND, "--cache", "other.db"), "--listen");
    cr_assert(access("other.sock", F_OK) && access("other.db", F_OK));
}

Test(operation, every_option_is_in_the_manual) {
    int status = 0;
    const char *help = process_output(WORDS(KILND, "--help"), &status);
    const char *guide = file_read(KILN_SOURCE_DIR "/docs/service.md", NULL);
    char *page = file_read(KILN_SOURCE_DIR "/server/kilnd.1", NULL);
    char *end = page;
    for (const char *byte = page; *byte; byte++)
        if (*byte != '\\')
            *end++ = *byte;
    *end = '\0';
    cr_assert_gt(count_of(help, "\n  --"), 10);
    for (const char *line = help; (line = strstr(line + 1, "\n  --"));) {
        const char *flag = text_of("%.*s", (int)strcspn(line + 3, " \n"), line + 3);
        cr_assert(strstr(guide, flag) && strstr(page, flag), "%s is not described", flag);
    }
}

Test(operation, a_socket_is_private_and_is_taken_from_no_one) {
    Daemon daemon = {0};
    daemon_start(&daemon);
    struct stat status;
    cr_assert(!stat("kilnd.sock", &status) && (status.st_mode & 0777) == 0600);
    assert_start_fails(WORDS(KILND, "--listen", "unix:kilnd.sock", "--cache", "other.db"),
                       "in use");
    assert_start_fails(WORDS(KILND, "--listen", "unix:other.sock", "--cache", "kilnd.db"),
                       "another daemon");
    file_write("notes", "precious", 8);
    assert_start_fails(WORDS(KILND, "--listen", "unix:notes", "--cache", "other.db"), "in use");
    cr_assert(file_contains("notes", "precious"));
    cr_assert_eq(daemon_stat(&daemon, "pid"), (uint64_t)daemon.process);
    daemon_stop(&daemon);
    cr_assert(access("kilnd.sock", F_OK));
}

Test(operation, another_user_may_not_stop_or_clear) {
    if (geteuid())
        cr_skip_test("only root can act as another user");
    Daemon daemon = {.options = WORDS("--socket-mode", "666")};
    daemon_start(&daemon);
    cr_assert(!chmod(".", 0755) && !seteuid(65534));
    Mock guest = daemon_connect(&daemon);
    cr_assert_not(seteuid(0));
    assert_refused(mock_ask(&guest, (Ask){.op = "stop"}), KILN_ERROR_DENIED, "own user or root");
    assert_refused(mock_ask(&guest, (Ask){.op = "cache_clear"}), KILN_ERROR_DENIED, "clear");
    cr_assert_eq(mock_stat(&guest, "connections"), 1);

    Mock owner = daemon_connect(&daemon);
    cr_assert_not(mock_ask(&owner, (Ask){.op = "stop"}).status);
    daemon_await_exit(&daemon);
}

Test(operation, sigterm_drains) {
    Daemon daemon = {.options = WORDS(WITH_METRICS)};
    daemon_start(&daemon);
    assert_contains(daemon_http_get(&daemon, "/health"), "200 OK");
    Mock busy = daemon_connect(&daemon);
    Mock idle = daemon_connect(&daemon);
    cc_hold(&daemon);
    mock_send_adder(&busy, 1);
    AWAIT(cc_calls(&daemon));

    kill(daemon.process, SIGTERM);
    daemon_await_notice(&daemon, "STOPPING=1");
    cr_assert(mock_receive(&idle).is_end);
    cr_assert_lt(connect_to_path("kilnd.sock"), 0);
    assert_contains(daemon_http_get(&daemon, "/health"), "503");
    mock_send_adder(&busy, 2);
    assert_refused(mock_receive(&busy), KILN_ERROR_BUSY, "shutting down");
    cc_release(&daemon);
    cr_assert_not(mock_receive_adder(&busy).status);
    daemon_await_exit(&daemon);

    daemon_start(&daemon);
    Mock mock = daemon_connect(&daemon);
    cr_assert(mock_compile(&mock, 1).cached);
    daemon_stop(&daemon);
}

Test(operation, no_cc_or_file_outlives_the_daemon) {
    for (int is_killed = 0; is_killed < 2; is_killed++) {
        cr_assert_not(mkdir("temporary", 0700));
        Daemon daemon = {.options = WORDS("--drain-timeout", "0.1"),
                         .variables = WORDS("TMPDIR=temporary")};
        daemon_start(&daemon);
        Mock mock = daemon_connect(&daemon);
        mock_compile(&mock, 1);
        cc_set_mode(&daemon, "hang");
        mock_send_adder(&mock, 2);
        AWAIT(cc_running(&daemon) == 2);
        (is_killed ? daemon_kill : daemon_stop)(&daemon);
        cr_assert(mock_receive(&mock).is_end);
        AWAIT(cc_running(&daemon) == 0);
        cr_assert_not(rmdir("temporary"));
    }
}

Test(operation, metrics_count_what_happened) {
    Daemon daemon = {.options = WORDS(WITH_METRICS)};
    daemon_start(&daemon);
    Mock mock = daemon_connect(&daemon);
    mock_compile(&mock, 1);
    mock_compile(&mock, 1);
    for (int silent = 0; silent < 40; silent++)
        connect_to_port(daemon.metrics_port);
    const char *metrics = daemon_http_get(&daemon, "/metrics");
    assert_contains(metrics, "# TYPE kiln_requests_total counter\nkiln_requests_total 2\n");
    assert_contains(metrics, "\nkiln_hits_total 1\n");
    assert_contains(metrics, "\nkiln_compile_seconds_bucket{le=\"120\"} 1\n");
    assert_contains(daemon_http_get(&daemon, "/metricsx"), "404");
    daemon_stop(&daemon);
}

Test(operation, it_feeds_the_watchdog_and_can_exit_when_idle) {
    Daemon daemon = {.options = WORDS("--exit-when-idle", "0.3"),
                     .variables = WORDS("WATCHDOG_USEC=1000000")};
    daemon_start(&daemon);
    daemon_await_notice(&daemon, "WATCHDOG=1");
    daemon_await_exit(&daemon);
}

Test(operation, systemd_can_start_it_from_a_socket) {
    const char *path = text_of("%s/activated.sock", getenv("KILN_HOME"));
    pid_t daemon = process_start(
        WORDS("systemd-socket-activate", "-l", path, "-E", "PATH", KILND, "--cache", "kilnd.db"),
        NULL, "kilnd.log");
    AWAIT(file_contains("kilnd.log", "Listening on"));
    Mock mock = mock_connect(path);
    mock_compile(&mock, 1);
    cr_assert_eq(process_end(daemon, SIGTERM), 0, "%s", file_read("kilnd.log", NULL));
    cr_assert_not(access(path, F_OK), "the socket is systemd's to remove");
}

static void assert_units_sound(void) {
    int status = 0;
    const char *warnings = process_output(
        WORDS("systemd-analyze", "verify", "units/kilnd.service", "units/kilnd.socket"), &status);
    cr_assert(!status && !*warnings, "%s", warnings);
    const char *scores = process_output(WORDS("systemd-analyze", "security", "--offline=true",
                                              "--threshold=19", "units/kilnd.service"),
                                        &status);
    cr_assert(!status && strstr(scores, "Overall exposure"), "%s", scores);
}

Test(operation, the_units_are_valid_and_hardened) {
    int status = 0;
    cr_assert(!mkdir("units", 0755) && !mkdir("units/kilnd.service.d", 0755));
    process_output(WORDS("cp", DEPLOY_DIR "/kilnd.service", DEPLOY_DIR "/kilnd.socket", "units"),
                   &status);
    assert_units_sound();
    process_output(WORDS("cp", DEPLOY_DIR "/kilnd-remote.conf", "units/kilnd.service.d"), &status);
    assert_units_sound();
}
