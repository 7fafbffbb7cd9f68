/* Frames and messages, right and wrong, against a real daemon. */
#include "tests/integration/service/suite.h"

SANDBOXED_SUITE(protocol);

#define LITERAL(bytes) ((Span){bytes, sizeof(bytes) - 1})

Test(protocol, a_wrong_message_gets_an_error_and_the_connection_lives) {
    Daemon daemon = {0};
    daemon_start(&daemon);
    Mock mock = daemon_connect(&daemon);
    Span nested = {memset(sandbox_alloc(200), 0x91, 199), 200};
    Span payloads[] = {LITERAL(""),
                       LITERAL("\xc1"),
                       LITERAL("\x01"),
                       LITERAL("\x80"),
                       LITERAL("\x80\x80"),
                       LITERAL("\x81\xa2id"),
                       LITERAL("\x81\xa2id\xff"),
                       LITERAL("\xdd\xff\xff\xff\xff"),
                       LITERAL("\xdf\xff\xff\xff\xff"),
                       LITERAL("\xdb\xff\xff\xff\xff"),
                       nested};
    for (size_t i = 0; i < sizeof payloads / sizeof payloads[0]; i++) {
        mock_write(&mock, frame_of(payloads[i]));
        Answer answer = mock_receive(&mock);
        cr_assert(answer.status == KILN_ERROR_PROTOCOL && !answer.id, "%zu: %s", i, answer.error);
    }
    assert_refused(mock_ask(&mock, (Ask){.op = "bake\033[2J"}), KILN_ERROR_PROTOCOL, "bake?[2J");
    assert_refused(mock_ask(&mock, (Ask){.op = "compile"}), KILN_ERROR_PROTOCOL, "\"graph\"");
    assert_refused(mock_ask(&mock, (Ask){.graph = adder_graph(1, NULL), .target = "-fplugin=x"}),
                   KILN_ERROR_TARGET, "unknown target");
    cr_assert_eq(mock_ask(&mock, (Ask){.op = "stats", .id = UINT64_MAX}).id, UINT64_MAX);
    daemon_stop(&daemon);
}

Test(protocol, a_mismatch_names_the_versions_of_both_sides) {
    Daemon daemon = {0};
    daemon_start(&daemon);
    Mock mock = daemon_connect(&daemon);
    Answer answer = mock_ask(&mock, (Ask){.op = "stats", .id = 5, .protocol = 9});
    assert_refused(answer, KILN_ERROR_PROTOCOL, "client has protocol 9 and kernel ABI 1");
    assert_contains(answer.error, "has protocol 1 and kernel ABI 1");
    cr_assert_eq(answer.id, 5);
    assert_refused(mock_ask(&mock, (Ask){.op = "stats", .abi = 7}), KILN_ERROR_PROTOCOL, "ABI 7");
    daemon_stop(&daemon);
}

Test(protocol, a_frame_past_the_limit_is_refused_from_its_header) {
    Daemon daemon = {0};
    daemon_start(&daemon);
    Mock mock = daemon_connect(&daemon);
    mock_write(&mock, LITERAL("\x02\x00\x00\x01"));
    assert_refused(mock_receive(&mock), KILN_ERROR_LIMIT, "32 MiB");
    cr_assert(mock_receive(&mock).is_end);
    daemon_stop(&daemon);
}

Test(protocol, a_request_may_come_a_byte_at_a_time_and_be_the_last) {
    Daemon daemon = {0};
    daemon_start(&daemon);
    Mock mock = daemon_connect(&daemon);
    Span frame = request_frame((Ask){.id = 3, .graph = adder_graph(3, NULL)});
    for (size_t i = 0; i < frame.size; i++) {
        mock_write(&mock, (Span){frame.data + i, 1});
        usleep(100);
    }
    shutdown(mock.socket, SHUT_WR);
    cr_assert_not(mock_receive_adder(&mock).status);
    cr_assert(mock_receive(&mock).is_end);
    daemon_stop(&daemon);
}
