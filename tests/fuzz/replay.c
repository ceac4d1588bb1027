/* replay CORPUS: a fuzzer's test, without libFuzzer. Each line is one input, percent-encoded. */
#include "base/encoding.h"
#include "fuzz.h"

int main(int argc, char **argv)
{
    AUTO_FCLOSE FILE *corpus = argc == 2 ? fopen(argv[1], "re") : NULL;
    AUTO_FREE char *line = NULL;
    size_t capacity = 0, count = 0;

    for (ssize_t len; corpus && (len = getline(&line, &capacity, corpus)) > 0; count++) {
        AUTO_BUFFER struct buffer input = {0};
        percent_take(&input, line, (size_t)len - 1, false);
        /* In a block of its own size, so that the sanitizer sees a read past its end. */
        AUTO_FREE uint8_t *exact = malloc(MAX(input.len, 1));
        fuzz_require(exact && buffer_text(&input));
        memcpy(exact, input.data, input.len);
        LLVMFuzzerTestOneInput(exact, input.len);
    }
    printf("%zu inputs\n", count);
    return count > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
