#include "vmm/answer.h"

#include "wire/monitor.h"

int answer_host(int fd, struct packet *request, int outcome, struct error *err)
{
    AUTO_BUFFER struct buffer answer = {0};

    buffer_put_u64(&answer, cursor_u64(&request->body));
    if (outcome < 0)
        buffer_put_str(&answer, err->text);
    if (packet_send(fd, outcome < 0 ? MONITOR_FAILED : MONITOR_DONE, &answer, NULL, 0) < 0)
        return err_sys(err, "answer the host");
    return 0;
}
