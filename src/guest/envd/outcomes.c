#include "guest/envd/outcomes.h"

#include "guest/envd/command.h"
#include "wire/envd_outcomes.h"

/* Puts those that are not running into the response, and if there is none, waits for a change. */
static int look_or_wait(struct call *call, const json_t *handles, struct error *err)
{
    struct command *running[ENVD_OUTCOMES_MAX];
    struct pollfd fds[ENVD_OUTCOMES_MAX + 1];
    size_t count = 0;

    for (size_t i = 0; i < json_array_size(handles); i++) {
        const char *handle = json_text_at(handles, i);
        struct command *command = NULL;
        json_t *outcome = command_find_outcome(call->guest, strtoull(handle, NULL, 16), &command);
        if (command) {
            fds[count] = (struct pollfd){command->exited_fd, POLLIN, 0};
            running[count++] = command;
        } else {
            json_object_set_new(call->response, handle, outcome ?: json_null());
        }
    }
    fds[count] = (struct pollfd){call->link->fd, POLLIN, 0};
    bool must_wait = json_object_size(call->response) == 0;
    bool failed = must_wait && TEMP_FAILURE_RETRY(poll(fds, count + 1, -1)) < 0;
    for (size_t i = 0; i < count; i++)
        command_release(&running[i]);
    return failed || fds[count].revents ? err_set(err, -ECANCELED, "the client has gone") : 0;
}

int outcomes_await(struct call *call, struct error *err)
{
    const json_t *handles = json_object_get(call->request, "commands");
    int r = 0;

    if (json_array_size(handles) > ENVD_OUTCOMES_MAX)
        return err_set(err, -EINVAL, "ask about at most %d commands", ENVD_OUTCOMES_MAX);
    call->response = json_object();
    while (r == 0 && json_object_size(call->response) == 0)
        r = look_or_wait(call, handles, err);
    return r;
}
