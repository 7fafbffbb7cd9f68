/* Several daemons, a real redis-server, and a real haproxy with deploy/haproxy.cfg. */
#include "tests/integration/service/suite.h"

#include <fcntl.h>
#include <pthread.h>

SANDBOXED_SUITE(fleet);

#define PASSWORD "p@ss:word"

enum {
    DAEMONS = 3
};

typedef struct {
    pid_t redis;
    int redis_port;
    Daemon daemons[DAEMONS];
    int count;
    int proxy_port;
} Fleet;

static void start_fleet(Fleet *fleet, int count) {
    make_keys("keys");
    *fleet = (Fleet){.redis_port = free_port(), .count = count};
    fleet->redis = redis_start(fleet->redis_port, PASSWORD);
    const char *url = text_of("redis://:p%%40ss:word@127.0.0.1:%d", fleet->redis_port);
    for (int i = 0; i < count; i++) {
        Daemon *daemon = &fleet->daemons[i];
        *daemon = (Daemon){.name = text_of("daemon%d", i),
                           .options = WORDS(ON_TCP, WITH_METRICS, "--shared-cache", url)};
        daemon_start(daemon);
        daemon->options = NULL;
    }
}

static void start_proxy(Fleet *fleet) {
    int listening = listen_on_loopback(&fleet->proxy_port);
    fcntl(listening, F_SETFD, 0);
    const char *variables[2 * DAEMONS + 2] = {text_of("KILN_FRONT=fd@%d", listening)};
    for (int i = 0; i < DAEMONS; i++) {
        const Daemon *daemon = &fleet->daemons[i];
        variables[2 * i + 1] = text_of("KILN_DAEMON_%d=127.0.0.1:%d", i + 1, daemon->port);
        variables[2 * i + 2] = text_of("KILN_HEALTH_%d=%d", i + 1, daemon->metrics_port);
    }
    const char *configuration = DEPLOY_DIR "/haproxy.cfg";
    process_start(WORDS("haproxy", "-db", "-n", "1100", "-f", configuration), variables,
                  "haproxy.log");
    close(listening);
}

static uint64_t total(const Fleet *fleet, const char *stat) {
    uint64_t sum = 0;
    for (int i = 0; i < fleet->count; i++)
        sum += fleet->daemons[i].process ? daemon_stat(&fleet->daemons[i], stat) : 0;
    return sum;
}

static void for_each_daemon(Fleet *fleet, void (*action)(Daemon *daemon)) {
    for (int i = 0; i < fleet->count; i++)
        if (fleet->daemons[i].process)
            action(&fleet->daemons[i]);
}

static char *redis_eval(const char *script) {
    int status = 0;
    return process_output(WORDS("redis-cli", "-s", "redis.sock", "--no-auth-warning", "-a",
                                PASSWORD, "EVAL", script, "0"),
                          &status);
}

static long count_in_redis(const char *kind) {
    return strtol(redis_eval(text_of("return #redis.call('KEYS', 'kiln:*:%s:*')", kind)), NULL, 10);
}

Test(fleet, a_thousand_clients_behind_haproxy_cause_one_compile) {
    enum {
        CLIENTS = 1000
    };
    Fleet fleet;
    start_fleet(&fleet, DAEMONS);
    start_proxy(&fleet);
    for_each_daemon(&fleet, cc_hold);
    SSL_CTX *context = mock_tls("keys/client.pem", "keys/client.pem");
    Mock *mocks = sandbox_alloc(CLIENTS * sizeof *mocks);
    for (int i = 0; i < CLIENTS; i++) {
        mocks[i] = mock_connect_tls(fleet.proxy_port, context);
        mock_send_adder(&mocks[i], 7);
    }
    AWAIT(total(&fleet, "requests") == CLIENTS);
    for_each_daemon(&fleet, cc_release);
    for (int i = 0; i < CLIENTS; i++) {
        Answer answer = mock_receive_adder(&mocks[i]);
        REQUIRE(!answer.status, "client %d: %s", i, answer.error);
        mock_close(&mocks[i]);
    }
    SSL_CTX_free(context);
    for (int i = 0; i < DAEMONS; i++)
        cr_assert_gt(daemon_stat(&fleet.daemons[i], "requests"), CLIENTS / 10);
    cr_assert_eq(total(&fleet, "compiles"), 1);
    cr_assert_eq(total(&fleet, "shared_hits"), DAEMONS - 1);
    for_each_daemon(&fleet, daemon_stop);
}

static void *compile_through_proxy(void *fleet) {
    Connection *client = open_remote_client(((Fleet *)fleet)->proxy_port, "keys/client.pem");
    require_compile(client, 7);
    connection_close(client);
    return NULL;
}

Test(fleet, killing_the_lease_holder_fails_no_client) {
    enum {
        CLIENTS = 12
    };
    Fleet fleet;
    start_fleet(&fleet, DAEMONS);
    start_proxy(&fleet);
    for_each_daemon(&fleet, cc_hold);
    pthread_t threads[CLIENTS];
    for (int i = 0; i < CLIENTS; i++)
        pthread_create(&threads[i], NULL, compile_through_proxy, &fleet);
    AWAIT(total(&fleet, "requests") == CLIENTS && total(&fleet, "jobs") == 1);

    Daemon *holder = fleet.daemons;
    while (!daemon_stat(holder, "jobs"))
        holder++;
    daemon_kill(holder);
    holder->process = 0;
    for_each_daemon(&fleet, cc_release);
    for (int i = 0; i < CLIENTS; i++)
        pthread_join(threads[i], NULL);
    cr_assert_eq(total(&fleet, "compiles"), 1);
    for_each_daemon(&fleet, daemon_stop);
}

Test(fleet, a_forged_entry_is_refused) {
    /* Each is given the names of two entries. A swap leaves sound bytes under the wrong key. */
    static const char *const forgeries[] = {
        "local first = redis.call('GET', a) redis.call('SET', a, redis.call('GET', b)) "
        "redis.call('SET', b, first)",
        "redis.call('SETRANGE', a, 600, 'forged') redis.call('SET', b, 'short')"};
    Fleet fleet;
    start_fleet(&fleet, DAEMONS);
    for (int i = 0; i < DAEMONS; i++) {
        if (i)
            redis_eval(text_of("local a, b = unpack(redis.call('KEYS', 'kiln:*:object:*')) %s",
                               forgeries[i - 1]));
        Mock mock = daemon_connect(&fleet.daemons[i]);
        cr_assert(!mock_compile(&mock, 1).cached && !mock_compile(&mock, 2).cached);
        cr_assert_eq(mock_stat(&mock, "shared_rejected"), i ? 2 : 0);
        AWAIT(count_in_redis("lease") == 0);
        cr_assert_eq(count_in_redis("object"), 2);
    }
    for_each_daemon(&fleet, daemon_stop);
}

Test(fleet, daemons_carry_on_with_the_tier_slow_or_down_and_return_to_it) {
    Fleet fleet;
    start_fleet(&fleet, 2);
    Mock first = daemon_connect(&fleet.daemons[0]);
    Mock second = daemon_connect(&fleet.daemons[1]);
    kill(fleet.redis, SIGSTOP);
    mock_compile(&first, 1);
    process_end(fleet.redis, SIGKILL);
    mock_compile(&second, 1);
    AWAIT(mock_stat(&first, "shared_errors") && mock_stat(&second, "shared_errors"));

    redis_start(fleet.redis_port, PASSWORD);
    int addend = 1;
    do {
        cr_assert_lt(++addend, 60, "the daemons never returned to the tier");
        usleep(500000);
        mock_compile(&first, addend);
    } while (!mock_compile(&second, addend).cached);
    for_each_daemon(&fleet, daemon_stop);
}

Test(fleet, the_password_is_never_shown) {
    Fleet fleet;
    start_fleet(&fleet, 1);
    size_t size = 0;
    const char *command = file_read(text_of("/proc/%d/cmdline", fleet.daemons->process), &size);
    cr_assert_null(memmem(command, size, "ss:word", 7));

    const char *url = text_of("redis://127.0.0.1:%d/2", fleet.redis_port);
    Daemon daemon = {.options = WORDS(ON_TCP, "--shared-cache", url, "--shared-cache-password-file",
                                      "password")};
    const char *passwords[] = {"hunter2\n", PASSWORD "\n"};
    for (int is_right = 0; is_right < 2; is_right++) {
        file_write("password", passwords[is_right], strlen(passwords[is_right]));
        daemon_start(&daemon);
        Mock mock = daemon_connect(&daemon);
        mock_compile(&mock, 1 + is_right);
        cr_assert_eq(strstr(daemon_log(&daemon), "WRONGPASS") == NULL, is_right);
        cr_assert_null(strstr(daemon_log(&daemon), "hunter2"));
        daemon_stop(&daemon);
    }
    for_each_daemon(&fleet, daemon_stop);
}
