/* A warm-up must end, and a CMD is mostly a server that never does. So the script starts it in the
 * background, and ends when it is ready or has ended by itself. */
#include "build/cmd_warm_up.h"

#include "base/text.h"
#include "build/image_config.h"

/* With no check, it is ready once one more TCP socket listens, or after ten seconds. */
#define COUNT_LISTENERS                                                \
    "count() { now=0; for table in /proc/net/tcp /proc/net/tcp6; do "  \
    "[ -r $table ] && while read -r a b c state d; do "                \
    "[ \"$state\" = 0A ] && now=$((now + 1)); done <$table; done; }; " \
    "count; before=$now; tries=0; "
#define HAS_SETTLED "count; [ $now -gt $before ] || [ $((tries += 1)) -gt 50 ]"

static void put_words(struct buffer *script, const json_t *words, size_t first)
{
    for (size_t i = first; i < json_array_size(words); i++) {
        text_quote_for_shell(script, json_text_at(words, i));
        buffer_printf(script, " ");
    }
}

static void put_check(struct buffer *script, const json_t *config, const char *check)
{
    const json_t *test = json_object_get(config, "healthcheck");
    const json_t *shell = json_object_get(config, "shell");
    const char *form = json_text_at(test, 0);

    if (check) {
        buffer_printf(script, "/bin/sh -c ");
        text_quote_for_shell(script, check);
    } else if (str_equal(form, "CMD-SHELL")) {
        buffer_printf(script, "%s", shell ? "" : "/bin/sh -c ");
        put_words(script, shell, 0);
        put_words(script, test, 1);
    } else if (str_equal(form, "CMD")) {
        put_words(script, test, 1);
    }
}

int cmd_warm_up_set(json_t *settings, const char *check, struct error *err)
{
    const json_t *config = image_config_of(settings);
    const json_t *entrypoint = json_object_get(config, "entrypoint");
    AUTO_BUFFER struct buffer program = {0};
    AUTO_BUFFER struct buffer ready = {0};

    if (json_string_length(json_array_get(entrypoint, 0)) > 0) /* [""] means none */
        put_words(&program, entrypoint, 0);
    put_words(&program, json_object_get(config, "cmd"), 0);
    put_check(&ready, config, check);
    if (!buffer_text(&program) || !buffer_text(&ready))
        return err_set(err, -ENOMEM, "out of memory");
    if (program.len == 0)
        return err_set(err, -EINVAL,
                       "--warm-up-cmd needs a CMD or an ENTRYPOINT, and there is none");

    /* One that ends well may have left a daemon, so a check still has to pass. */
    json_t *script = json_sprintf("%sexec %s& started=$!; until %s; do "
                                  "if [ $started ] && ! kill -0 $started 2>/dev/null; then "
                                  "wait $started || exit; started=; tries=50; fi; sleep 0.2; done",
                                  ready.len ? "" : COUNT_LISTENERS, (char *)program.data,
                                  ready.len ? (char *)ready.data : HAS_SETTLED);
    if (json_object_set_new(settings, "command", script) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}
