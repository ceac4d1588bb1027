#include "guest/envd/ended_commands.h"

#include "base/clock.h"

struct ended_command {
    struct ended_command *newer;
    pid_t pid;
    json_t *tag, *events;
    size_t bytes;
    uint64_t until_ms;
};

bool selector_matches(const json_t *selector, pid_t pid, const json_t *tag)
{
    const json_t *wanted = json_object_get(selector, "tag");

    return wanted ? json_equal(wanted, tag) : pid == json_get_int(selector, "pid");
}

static size_t size_as_text(const json_t *value)
{
    return value ? json_dumpb(value, NULL, 0, JSON_COMPACT | JSON_ENCODE_ANY) : 0;
}

static void forget_oldest(struct ended_commands *ended)
{
    struct ended_command *command = ended->oldest;

    ended->oldest = command->newer;
    ended->count--;
    ended->bytes -= command->bytes;
    json_decref(command->tag);
    json_decref(command->events);
    free(command);
}

void ended_commands_add(struct ended_commands *ended, pid_t pid, const json_t *tag, json_t *events,
                        uint64_t now_ms)
{
    struct ended_command *command = malloc(sizeof(*command));

    if (!command) {
        json_decref(events);
        return;
    }
    *command = (struct ended_command){
        .pid = pid,
        .tag = json_deep_copy(tag),
        .events = events,
        .bytes = size_as_text(tag) + size_as_text(events),
        .until_ms = now_ms + ENDED_KEPT_MS,
    };
    if (ended->oldest)
        ended->newest->newer = command;
    else
        ended->oldest = command;
    ended->newest = command;
    ended->count++;
    ended->bytes += command->bytes;
    while (ended->oldest && (ended->count > ENDED_MAX || ended->bytes > ENDED_MAX_BYTES))
        forget_oldest(ended);
}

json_t *ended_commands_find(const struct ended_commands *ended, const json_t *selector,
                            uint64_t now_ms)
{
    const json_t *events = NULL;

    for (const struct ended_command *command = ended->oldest; command; command = command->newer) {
        if (now_ms < command->until_ms && selector_matches(selector, command->pid, command->tag))
            events = command->events;
    }
    return json_deep_copy(events);
}

uint64_t ended_commands_expire(struct ended_commands *ended, uint64_t now_ms)
{
    while (ended->oldest && now_ms >= ended->oldest->until_ms)
        forget_oldest(ended);
    return ended->oldest ? ended->oldest->until_ms : NO_DEADLINE;
}
