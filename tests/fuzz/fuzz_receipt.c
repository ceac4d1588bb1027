/* One text as a receipt, a signed statement's predicate, a log and a key. None may verify. */
#include "audit/receipt.h"
#include "base/io.h"
#include "fuzz.h"

#include <sys/mman.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct public_key key = {{1, 2, 3}};
    json_auto_t *entries = json_array();
    json_auto_t *opened = NULL;
    AUTO_BUFFER struct buffer text = {0};
    char path[PATH_MAX];
    struct chain chain;
    struct error err;

    buffer_put(&text, data, size);
    fuzz_require(receipt_open(&text, &key, &opened, &err) < 0);

    json_auto_t *predicate = json_loadb((const char *)data, size, JSON_DISABLE_EOF_CHECK, NULL);
    json_decref(receipt_entries(predicate));
    receipt_check_log(predicate, &text, &err);
    if (log_verify(&text, UINT64_MAX, entries, &chain, &err) == 0)
        fuzz_require(chain.size == size && chain.entries == json_array_size(entries));

    AUTO_CLOSE int fd = memfd_create("text", 0);
    AUTO_LOG(log);
    fuzz_require(write_all(fd, data, size) == 0 && path_format(path, "/proc/self/fd/%d", fd) == 0);
    signing_read_key(path, &key, &err);
    if (log_open(&log, fd, "task", "", &err) == 0)
        log_find(&log, (const char *const[]){"task", NULL}, entries, &err);
    return 0;
}
