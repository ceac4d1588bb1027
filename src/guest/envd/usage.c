#include "guest/envd/usage.h"

#include "base/clock.h"
#include "guest/disk.h"
#include "guest/proc.h"

#define SAMPLE_MS 100

static struct proc add_up(void)
{
    AUTO_BUFFER struct buffer list = {0};
    struct proc total = {0};

    for (size_t i = 0, count = proc_list(&list); i < count; i++) {
        total.ticks += ((struct proc *)list.data)[i].ticks;
        total.resident_bytes += ((struct proc *)list.data)[i].resident_bytes;
    }
    return total;
}

int usage_report(struct call *call, struct error *err)
{
    uint64_t began_ms = clock_ms();
    struct proc before = add_up();
    uint64_t used_bytes = 0;

    usleep(SAMPLE_MS * 1000);
    struct proc after = add_up();
    if (disk_used(call->guest, &used_bytes) < 0)
        return err_sys(err, "measure the disk");
    uint64_t busy_ms =
        (MAX(after.ticks, before.ticks) - before.ticks) * 1000 / (uint64_t)sysconf(_SC_CLK_TCK);
    call->response =
        json_pack("{s:f, s:I, s:I}", "cpus", (double)busy_ms / (double)(clock_ms() - began_ms),
                  "memory", (json_int_t)after.resident_bytes, "files", (json_int_t)used_bytes);
    return 0;
}
