/* Who is admitted over TCP, and whom a client believes. */
#include "tests/integration/service/suite.h"

#include <pthread.h>
#include <stdatomic.h>

SANDBOXED_SUITE(tls);

/* Frees the context. */
static Answer ask_over_tls(const Daemon *daemon, SSL_CTX *context, const char *op) {
    Mock mock = mock_connect_tls(daemon->port, context);
    Answer answer = mock_ask(&mock, (Ask){.op = op});
    mock_close(&mock);
    SSL_CTX_free(context);
    return answer;
}

Test(tls, only_the_right_key_is_admitted_and_it_may_not_stop_or_clear) {
    make_keys("keys");
    make_keys("wrong");
    Daemon daemon = {.options = WORDS(ON_TCP)};
    daemon_start(&daemon);
    const char *right = "keys/client.pem";
    cr_assert_not(ask_over_tls(&daemon, mock_tls(right, right), "stats").status);
    assert_refused(ask_over_tls(&daemon, mock_tls(right, right), "stop"), KILN_ERROR_DENIED,
                   "Unix");
    assert_refused(ask_over_tls(&daemon, mock_tls(right, right), "cache_clear"), KILN_ERROR_DENIED,
                   "Unix");

    cr_assert(ask_over_tls(&daemon, mock_tls("wrong/client.pem", right), "stats").is_end);
    cr_assert(ask_over_tls(&daemon, mock_tls("keys/daemon.pem", right), "stats").is_end);
    cr_assert(ask_over_tls(&daemon, mock_tls(NULL, right), "stats").is_end);
    SSL_CTX *old = mock_tls(right, right);
    SSL_CTX_set_max_proto_version(old, TLS1_2_VERSION);
    cr_assert(ask_over_tls(&daemon, old, "stats").is_end);

    Mock plain = {.socket = connect_to_port(daemon.port)};
    mock_send(&plain, (Ask){.op = "stats"});
    char reply[64];
    cr_assert_lt(recv(plain.socket, reply, sizeof reply, MSG_WAITALL), 16, "an alert at most");
    mock_close(&plain);
    cr_assert_eq(daemon_stat(&daemon, "denied"), 5);
    daemon_stop(&daemon);
}

Test(tls, the_client_needs_the_right_key_and_says_so) {
    make_keys("keys");
    make_keys("wrong");
    Daemon daemon = {.options = WORDS(ON_TCP)};
    daemon_start(&daemon);
    const char *cases[][2] = {{"wrong/client.pem", "not trusted"},
                              {"keys/daemon.pem", "use client.pem"},
                              {"missing.pem", "cannot read the key file"},
                              {"kilnd.log", "holds no key"},
                              {"keys", "Is a directory"},
                              {"one-and-a-half.pem", "cut short"},
                              {"no-key.pem", "in that order"}};
    const char *key = file_read("keys/client.pem", NULL);
    const char *too_much = text_of("%s%.80s", key, key);
    file_write("one-and-a-half.pem", too_much, strlen(too_much));
    const char *certificates = strstr(key, "-----BEGIN CERTIFICATE");
    file_write("no-key.pem", certificates, strlen(certificates));
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        Connection *client = open_remote_client(daemon.port, cases[i][0]);
        KilnError error = client_compile(client, 1);
        assert_error(&error, KILN_ERROR_DENIED, cases[i][1]);
        connection_close(client);
    }
    Connection *client = NULL;
    KilnError error;
    connection_open(&(ConnectionOptions){.address = "tcp:127.0.0.1:1"}, &client, &error);
    assert_error(&error, KILN_ERROR_DENIED, "KILN_KEY_FILE");

    client = open_remote_client(daemon.port, "keys/client.pem");
    require_compile(client, 1);
    connection_close(client);
    daemon_stop(&daemon);
}

Test(tls, relative_paths_keep_their_meaning_when_the_program_changes_folder) {
    make_keys("keys");
    Daemon daemon = {.options = WORDS(ON_TCP)};
    daemon_start(&daemon);
    const char *url = text_of("tcp://127.0.0.1:%d", daemon.port);
    Connection *clients[] = {
        open_client((ConnectionOptions){.address = url, .key_file = "keys/client.pem"}),
        open_client((ConnectionOptions){.address = "unix:kilnd.sock"})};
    cr_assert_not(chdir("keys"));
    for (int i = 0; i < 2; i++) {
        require_compile(clients[i], 1);
        connection_close(clients[i]);
    }
    cr_assert_not(chdir(".."));
    daemon_stop(&daemon);
}

/* Shakes hands with a client's key. Returns non-null if the client went along with it. */
static void *impersonate_daemon(void *listening) {
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    REQUIRE(SSL_CTX_use_certificate_chain_file(context, "keys/client.pem") &&
                SSL_CTX_use_PrivateKey_file(context, "keys/client.pem", SSL_FILETYPE_PEM),
            "cannot load the key");
    Mock victim = {accept(*(int *)listening, NULL, NULL), SSL_new(context)};
    SSL_set_fd(victim.tls, victim.socket);
    bool is_believed = SSL_accept(victim.tls) == 1;
    mock_close(&victim);
    SSL_CTX_free(context);
    return is_believed ? listening : NULL;
}

Test(tls, a_client_key_cannot_serve_as_a_daemon) {
    make_keys("keys");
    assert_start_fails(WORDS(KILND, "--listen", "tcp:127.0.0.1:0", "--cache", "c", "--key-file",
                             "keys/client.pem"),
                       "not a daemon's key");
    int port = 0;
    int listening = listen_on_loopback(&port);
    pthread_t impostor;
    pthread_create(&impostor, NULL, impersonate_daemon, &listening);
    Connection *client = open_remote_client(port, "keys/client.pem");
    KilnError error = client_compile(client, 1);
    connection_close(client);
    void *was_believed = NULL;
    pthread_join(impostor, &was_believed);
    cr_assert_null(was_believed);
    assert_error(&error, KILN_ERROR_DENIED, "purpose");
}

Test(tls, keygen_keeps_keys_private_and_overwrites_none) {
    make_keys("keys");
    struct stat status;
    cr_assert(!stat("keys/daemon.pem", &status) && (status.st_mode & 0777) == 0600);
    const char *client_key = file_read("keys/client.pem", NULL);
    unlink("keys/daemon.pem");
    KilnError error;
    connection_keygen("keys", &error);
    assert_error(&error, KILN_ERROR_SYSTEM, "client.pem: File exists");
    cr_assert(file_contains("keys/client.pem", client_key) && access("keys/daemon.pem", F_OK));
}

typedef struct {
    int port;
    atomic_int rounds;
    atomic_bool should_stop;
} Load;

/* Asks on one lasting connection, and on a new one each time. */
static void *keep_asking(void *context) {
    Load *load = context;
    Connection *lasting = open_remote_client(load->port, "keys/client.pem");
    for (; !load->should_stop; load->rounds++) {
        Connection *fresh = open_remote_client(load->port, "keys/client.pem");
        require_compile(fresh, 1);
        require_compile(lasting, 1);
        connection_close(fresh);
    }
    connection_close(lasting);
    return NULL;
}

static void let_load_run(const Load *load) {
    int rounds = load->rounds;
    AWAIT(load->rounds > rounds + 2);
}

static void reload(const Daemon *daemon, const char *keys) {
    uint64_t reloads = daemon_stat(daemon, "key_reloads");
    file_write("keys/daemon.pem", keys, strlen(keys));
    kill(daemon->process, SIGHUP);
    AWAIT(daemon_stat(daemon, "key_reloads") > reloads);
}

Test(tls, keys_rotate_with_no_failed_request_and_the_old_one_is_then_refused) {
    make_keys("keys");
    make_keys("new");
    const char *old_key = file_read("keys/daemon.pem", NULL);
    const char *new_key = file_read("new/daemon.pem", NULL);
    Daemon daemon = {.options = WORDS(ON_TCP)};
    daemon_start(&daemon);
    SSL_CTX *old_client = mock_tls("keys/client.pem", "keys/client.pem");
    Mock holdout = mock_connect_tls(daemon.port, old_client);
    Load load = {.port = daemon.port};
    pthread_t thread;
    pthread_create(&thread, NULL, keep_asking, &load);
    let_load_run(&load);

    file_write("keys/daemon.pem", "half a file", 11);
    kill(daemon.process, SIGHUP);
    AWAIT(strstr(daemon_log(&daemon), "the old keys stay"));
    let_load_run(&load);

    reload(&daemon, text_of("%s%s", new_key, old_key));
    let_load_run(&load);
    cr_assert_not(mock_ask(&holdout, (Ask){.op = "stats"}).status);
    cr_assert_not(rename("new/client.pem", "keys/client.pem"));
    let_load_run(&load);
    reload(&daemon, new_key);
    let_load_run(&load);
    load.should_stop = true;
    pthread_join(thread, NULL);

    cr_assert(mock_receive(&holdout).is_end);
    mock_close(&holdout);
    cr_assert(ask_over_tls(&daemon, old_client, "stats").is_end);
    daemon_stop(&daemon);
}
