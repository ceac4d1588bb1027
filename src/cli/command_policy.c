#include "base/json.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/help.h"
#include "cli/policy_options.h"
#include "cli/run_options.h"
#include "policy/decide.h"

#include <ctype.h>
#include <strings.h>

enum {
    OPT_CEILING = POLICY_OPTION_COUNT,
    OPT_METHOD,
    OPT_ADDRESS,
    OPT_LABELS,
    OPT_JSON,
};

static const struct option_spec specs[] = {
    POLICY_OPTION_SPECS,
    [OPT_CEILING] = {"--ceiling", "FILE",
                     "Also apply this server policy, as 'cloche serve --policy' would. Both "
                     "policies must then allow the request."},
    [OPT_METHOD] = {"--method", "METHOD", "Test this HTTP method. The default is GET."},
    [OPT_ADDRESS] = {"--address", "ADDR", "Assume that the URL's host name resolves to ADDR."},
    [OPT_LABELS] = {"--labels", "LIST",
                    "Assume that the sandbox holds data with these labels, such as "
                    "untrusted,private."},
    [OPT_JSON] = {"--json", NULL, "Print the decision as JSON."},
    {0},
};

static const struct usage check_usage = {
    .synopsis = "Usage: cloche policy check [options] URL\n",
    .about = "Says whether a sandbox with the given network options could reach a URL or "
             "HOST:PORT, and why. It starts no sandbox and opens no connection.\n",
    .options = specs,
    .notes = "This command takes all the network options of 'cloche run', so that you can paste "
             "them. The options --secret, --trusted-host, --private-host, --approval-timeout, "
             "--max-connections and --max-transfer are checked for mistakes, but do not change "
             "the decision.\n\n" HELP_LABELS "\n\n"
             "The exit status is 0 if the request is allowed, 1 if it is denied, and 125 after an "
             "error.\n",
    .example = "  cloche policy check --allow '*.example.com' https://api.example.com/v1\n",
};

static const struct subcommand subcommands[] = {
    {"policy check", "Say whether a policy allows a URL, and why.", &check_usage},
    {"policy learn", "Write a policy from the logs of earlier runs.", NULL},
    {0},
};

static const struct usage usage = {
    .synopsis = "Usage: cloche policy SUBCOMMAND [options]\n",
    .about = "Helps you write a network policy, which is the set of rules that say which hosts a "
             "sandbox may reach.\n",
    .options = specs,
    .subcommands = subcommands,
    .example = "  cloche policy check --policy job.json https://api.example.com/v1\n",
};

struct question {
    struct policy_options options;
    struct policy ceiling;
    const char *url, *method, *address;
    bool json;
    unsigned labels;
    struct target target;
    struct buffer path; /* empty if the URL is only HOST:PORT */
};

static void question_done(struct question *question)
{
    policy_options_done(&question->options);
    policy_done(&question->ceiling);
    buffer_done(&question->path);
}

static int apply(struct question *question, int option, const char *value, struct error *err)
{
    if (option < POLICY_OPTION_COUNT)
        return policy_options_add(&question->options, option, value, err);
    if (option == OPT_CEILING) {
        policy_done(&question->ceiling);
        return policy_options_load_ceiling(value, &question->ceiling, err);
    }
    if (option == OPT_LABELS)
        return labels_parse(value, &question->labels, err);
    if (option == OPT_JSON)
        question->json = true;
    else
        *(option == OPT_METHOD ? &question->method : &question->address) = value;
    return 0;
}

static int read_words(struct question *question, struct args *args, struct error *err)
{
    const struct usage *chosen = args_find_subcommand(args, &usage);
    bool has_verb = false;

    while (*args->rest) {
        const char *value = NULL;
        int option = args_next(args, chosen, &value, err);
        int r =
            option < 0 || option == ARGS_END ? MIN(option, 0) : apply(question, option, value, err);
        if (r < 0)
            return option < 0 ? r : err_wrap(err, r, "%s", usage.options[option].name);
        if (option != ARGS_END || !*args->rest)
            continue;
        if (has_verb ? question->url != NULL : !str_equal(*args->rest, "check"))
            return args_finish(args, err);
        question->url = has_verb ? *args->rest : NULL;
        has_verb = true;
        args->rest++;
    }
    return question->url
               ? 0
               : err_set(err, -EINVAL,
                         "write 'cloche policy check [options] URL' or 'cloche policy learn ID'");
}

/* An address in any spelling is taken as a resolver would take it. */
static bool read_authority(const char *text, size_t len, struct target *ret)
{
    const char *colon = memchr(text, ':', len);
    size_t host_len = colon ? (size_t)(colon - text) : len;
    struct error ignored;

    if (target_parse(text, len, ret))
        return true;
    ret->port = colon ? port_parse(colon + 1, len - host_len - 1) : 0;
    return (!colon || ret->port) && host_parse_typed(text, host_len, &ret->host, &ignored) == 0;
}

static bool read_url(struct question *question)
{
    const char *url = question->url, *mark = strstr(url, "://"), *authority = mark ? mark + 3 : url;
    bool plain = strncasecmp(url, "http://", strlen("http://")) == 0;
    bool is_web = plain || strncasecmp(url, "https://", strlen("https://")) == 0;
    const char *path = authority + strcspn(authority, "/?#");
    struct target *target = &question->target;

    if (!read_authority(authority, (size_t)(path - authority), target) ||
        (mark && !is_web && !target->port))
        return false;
    if (!target->port)
        target->port = plain ? 80 : 443;
    if (is_web || (!mark && *path))
        buffer_printf(&question->path, "%s%.*s", *path == '/' ? "" : "/", (int)strcspn(path, "#"),
                      path);
    return buffer_text(&question->path);
}

static int decide(struct question *question, const struct grant *grant, struct decision *ret,
                  struct error *err)
{
    const struct target *target = &question->target;
    struct host resolved = {0};

    if (question->address && !address_parse(question->address, &resolved.address))
        return err_set(err, -EINVAL, "--address: write an address like 192.0.2.1, not '%s'",
                       question->address);
    if (!read_url(question)) {
        *ret = deny(
            "it has no host and port that a sandbox could ask for; a user name is refused too");
        *question->target.host.name = '\0';
        return 0;
    }
    struct http_request_line request = {question->method, (char *)question->path.data};
    const struct pin *pin = grant_find_pin(grant, &target->host);

    *ret = decide_target(grant, target, question->path.len ? &request : NULL);
    bool would_ask = !ret->allowed && !decide_target(grant, target, NULL).allowed &&
                     decide_unlisted(grant, target).allowed &&
                     decide_labels(grant, target, question->labels).allowed;
    if (would_ask)
        snprintf(ret->reason, sizeof(ret->reason),
                 "no rule allows it, so it would wait for a person");
    if (ret->allowed && (pin || question->address)) {
        struct decision second =
            decide_address(grant, target, pin ? &pin->address : &resolved.address, false);
        *ret = second.allowed ? *ret : second;
    }
    struct decision sealed = decide_labels(grant, target, question->labels);
    if (ret->allowed && !sealed.allowed)
        *ret = sealed;
    if (ret->allowed)
        snprintf(ret->reason, sizeof(ret->reason), "the rule '%.300s' allows it%s", ret->rule->text,
                 ret->asks                                ? ", once each request is approved"
                 : ret->by_request && !question->path.len ? ", for some HTTP requests"
                 : pin || question->address || target->host.is_address
                     ? ""
                     : ", unless it resolves to a private address");
    return 0;
}

static int print(const struct question *question, const struct decision *decision,
                 struct error *err)
{
    struct target_text target = *question->target.host.name ? target_format(&question->target)
                                                            : (struct target_text){"the URL"};
    AUTO_BUFFER struct buffer line = {0};

    if (question->json) {
        json_auto_t *object =
            json_pack("{s:b, s:s, s:s?, s:s?}", "allowed", decision->allowed, "target", target.text,
                      "rule", decision->rule ? decision->rule->text : NULL, "flag",
                      *decision->flag ? decision->flag : NULL);
        json_set_bytes(object, "reason", decision->reason, strlen(decision->reason));
        return json_print(object, err);
    }
    text_escape(&line, decision->reason, strlen(decision->reason), TEXT_ONE_LINE);
    printf("%s %s: %s\n", decision->allowed ? "allowed" : "denied", target.text,
           buffer_text(&line) ?: "");
    if (*decision->flag)
        printf("to allow it: %s\n", decision->flag);
    return 0;
}

int command_policy(struct args *args, struct error *err)
{
    AUTO(question_done) struct question question = {.method = "GET"};
    AUTO_POLICY struct policy policy = {0};
    struct decision decision = {0};

    if (*args->rest && str_equal(*args->rest, "learn"))
        return command_policy_learn(&(struct args){"policy learn", args->rest + 1, NULL}, err);
    int r = read_words(&question, args, err);
    if (r < 0)
        return r;
    r = policy_options_finish(&question.options, run_options_check_setting, NULL, &policy, err);
    if (r < 0)
        return r;
    struct grant grant = {&policy, .ceiling = question.ceiling.json ? &question.ceiling : NULL};
    r = grant_check(&grant, err);
    if (r < 0)
        return r;
    r = decide(&question, &grant, &decision, err);
    if (r < 0)
        return r;
    r = print(&question, &decision, err);
    return r < 0 ? r : !decision.allowed;
}
