/* Stands in for libFuzzer: gives the target each file that is named. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int main(int count, char **paths) {
    for (int i = 1; i < count; i++) {
        struct stat about;
        FILE *file = fopen(paths[i], "rb");
        if (!file || fstat(fileno(file), &about)) {
            perror(paths[i]);
            return EXIT_FAILURE;
        }
        fprintf(stderr, "%s\n", paths[i]);
        uint8_t *data = malloc((size_t)about.st_size); /* Exact, so that ASan sees an overrun. */
        LLVMFuzzerTestOneInput(data, fread(data, 1, (size_t)about.st_size, file));
        free(data);
        fclose(file);
    }
    return count > 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}
