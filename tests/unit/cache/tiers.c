/* The tier in memory, and the shared tier's URL. */
#include "cache/memory.h"
#include "cache/shared.h"

#include <criterion/criterion.h>
#include <string.h>

Test(memory, it_evicts_the_least_recent_and_reports_uses_in_order) {
    MemoryCache *cache = memory_cache_create(2500);
    Digest keys[] = {{{0}}, {{1}}, {{2}}};
    Blob *blob = blob_create(1000);
    memory_cache_put(cache, &keys[0], blob);
    memory_cache_put(cache, &keys[1], blob);
    cr_assert_eq(memory_cache_get(cache, &keys[0]), blob);
    memory_cache_put(cache, &keys[2], blob);
    cr_assert_null(memory_cache_get(cache, &keys[1]));

    size_t count = 0;
    Digest *used = memory_cache_take_used(cache, &count);
    cr_assert(count == 2 && used[0].bytes[0] == 0 && used[1].bytes[0] == 2);
    free(used);
    cr_assert_null(memory_cache_take_used(cache, &count));
    memory_cache_destroy(cache);
    cr_assert_eq(blob->references, 1);
    blob_release(blob);
}

Test(memory, an_entry_with_a_flipped_bit_is_a_miss_and_can_be_replaced) {
    MemoryCache *cache = memory_cache_create(1 << 20);
    Digest key = {{1}};
    Blob *blob = blob_create(5000);
    blob_seal(blob);
    uint8_t *places[] = {blob->bytes, blob->bytes + blob->size - 1, blob->digest.bytes};
    for (size_t i = 0; i < sizeof places / sizeof places[0]; i++) {
        memory_cache_put(cache, &key, blob);
        cr_assert_eq(memory_cache_get(cache, &key), blob);
        *places[i] ^= 1;
        cr_assert_null(memory_cache_get(cache, &key));
        cr_assert_eq(memory_cache_damaged(cache), i + 1);
    }
    memory_cache_destroy(cache);
    blob_release(blob);
}

Test(shared, a_url_is_read_as_redis_tools_read_it) {
    SharedOptions options;
    cr_assert_not(shared_options_parse("redis://ann:a%2Fb@c@[::1]:7000/3", &options, NULL));
    cr_assert(!strcmp(options.user, "ann") && !strcmp(options.password, "a/b@c"));
    cr_assert(!strcmp(options.address.name, "::1") && !strcmp(options.address.port, "7000"));
    cr_assert_eq(options.database, 3);

    cr_assert_not(shared_options_parse("redis://secret@cache/", &options, NULL));
    cr_assert(!*options.user && !strcmp(options.password, "secret"));
    cr_assert_str_eq(options.address.port, "6379");

    const char *wrong[] = {"cache:6379", "redis://", "redis://:secret@cache:x", "redis://cache/x"};
    for (size_t i = 0; i < sizeof wrong / sizeof wrong[0]; i++) {
        KilnError error;
        cr_assert(shared_options_parse(wrong[i], &options, &error), "%s", wrong[i]);
        cr_assert_null(strstr(error.message, "secret"));
    }
}
