/* Cache hits a second, beside Redis's GETs of a value of the same size, and the daemon's memory
 * across a million requests. One load generator drives both, over Unix sockets, in turns. Fails if
 * Kiln is under half of Redis's rate, or its memory grows or passes 64 MiB. */
#include "tests/integration/service/support/daemon.h"

#include <signal.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_CLIENTS = 50,
    TURNS = 5,
    MEMORY_LIMIT_KIB = 64 << 10,
    GROWTH_LIMIT_KIB = 1 << 10
};

typedef struct {
    const char *path;
    Span request;
    size_t reply_size;
} Service;

typedef struct {
    int clients;
    int depth; /* Requests that each client sends before it reads. */
    int requests;
} Load;

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static double requests_a_second(const Service *service, Load load) {
    static char replies[1 << 20];
    Span batch = {sandbox_alloc(load.depth * service->request.size), 0};
    for (int i = 0; i < load.depth; i++, batch.size += service->request.size)
        memcpy((char *)batch.data + batch.size, service->request.data, service->request.size);

    Mock clients[MAX_CLIENTS];
    size_t awaited[MAX_CLIENTS];
    int events = epoll_create1(0);
    double start = seconds();
    int sent = 0;
    for (int i = 0; i < load.clients; i++, sent += load.depth) {
        clients[i] = mock_connect(service->path);
        epoll_ctl(events, EPOLL_CTL_ADD, clients[i].socket,
                  &(struct epoll_event){EPOLLIN, {.u32 = i}});
        mock_write(&clients[i], batch);
        awaited[i] = load.depth * service->reply_size;
    }
    for (int answered = 0; answered < sent;) {
        struct epoll_event ready[MAX_CLIENTS];
        int count = epoll_wait(events, ready, MAX_CLIENTS, 10000);
        REQUIRE(count, "%s has stopped answering", service->path);
        for (int r = 0; r < count; r++) {
            uint32_t i = ready[r].data.u32;
            ssize_t size = read(clients[i].socket, replies, sizeof replies);
            REQUIRE(size > 0 && (size_t)size <= awaited[i], "a reply has the wrong size");
            awaited[i] -= size;
            answered += awaited[i] ? 0 : load.depth;
            if (!awaited[i] && sent < load.requests) {
                mock_write(&clients[i], batch);
                awaited[i] = load.depth * service->reply_size;
                sent += load.depth;
            }
        }
    }
    double elapsed = seconds() - start;
    for (int i = 0; i < load.clients; i++)
        mock_close(&clients[i]);
    close(events);
    return sent / elapsed;
}

static Service prepare_redis(Span value) {
    Mock redis = mock_connect("redis.sock");
    dprintf(redis.socket, "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$%zu\r\n", value.size);
    mock_write(&redis, value);
    dprintf(redis.socket, "\r\n");
    char reply[8];
    REQUIRE(read(redis.socket, reply, sizeof reply) > 0 && *reply == '+', "Redis refused a SET");
    mock_close(&redis);
    static const char get[] = "*2\r\n$3\r\nGET\r\n$1\r\nk\r\n";
    return (Service){
        "redis.sock", {get, strlen(get)}, strlen(text_of("$%zu\r\n\r\n", value.size)) + value.size};
}

static int compare_rates(const void *left, const void *right) {
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

static double median(double rates[TURNS]) {
    qsort(rates, TURNS, sizeof *rates, compare_rates);
    return rates[TURNS / 2];
}

int main(void) {
    sandbox_enter();
    Daemon daemon = {0};
    daemon_start(&daemon);
    redis_start(0, "");
    Mock mock = daemon_connect(&daemon);
    mock_compile(&mock, 1);
    Answer hit = mock_compile(&mock, 1);
    Service kiln = {"kilnd.sock", request_frame((Ask){.graph = adder_graph(1, NULL)}),
                    hit.frame_size};
    Service redis = prepare_redis(hit.object);

    printf("An object of %zu bytes; the median of %d turns.\n\n", hit.object.size, TURNS);
    puts("| Clients | In flight, each | Kiln hits/s | Redis GETs/s | Ratio "
         "|\n|---|---|---|---|---|");
    static const Load loads[] = {{1, 1, 10000}, {MAX_CLIENTS, 1, 40000}, {MAX_CLIENTS, 16, 60000}};
    double worst = 1;
    for (size_t i = 0; i < sizeof loads / sizeof loads[0]; i++) {
        double ours[TURNS];
        double theirs[TURNS];
        for (int turn = 0; turn < TURNS; turn++) {
            ours[turn] = requests_a_second(&kiln, loads[i]);
            theirs[turn] = requests_a_second(&redis, loads[i]);
        }
        double ratio = median(ours) / median(theirs);
        printf("| %d | %d | %.0f | %.0f | %.2f |\n", loads[i].clients, loads[i].depth, median(ours),
               median(theirs), ratio);
        worst = MIN(worst, ratio);
    }

    long before = process_figure(daemon.process, "VmRSS");
    uint64_t hits = mock_stat(&mock, "hits");
    requests_a_second(&kiln, (Load){MAX_CLIENTS, 4, 1000000});
    long after = process_figure(daemon.process, "VmRSS");
    long peak = process_figure(daemon.process, "VmHWM");
    printf(
        "\nResident memory across %lu more hits: %.1f MiB before, %.1f after, %.1f at the peak.\n",
        (unsigned long)(mock_stat(&mock, "hits") - hits), (double)before / 1024,
        (double)after / 1024, (double)peak / 1024);
    daemon_stop(&daemon);
    sandbox_leave();
    return worst >= 0.5 && peak < MEMORY_LIMIT_KIB && after - before < GROWTH_LIMIT_KIB ? 0 : 1;
}
