#include "build/dockerfile.h"
#include "build/platform.h"
#include "unit.h"

static json_t *variables(void)
{
    return json_pack("{s:s, s:s, s:s, s:s, s:s}", "S", "foobarbaz", "EMPTY", "", "P", "/a/b.tar.gz",
                     "STAR", "x*y?", "U", "\xc3\xa9t\xc3\xa9");
}

/* `expected` begins with ! if it is part of an error. */
static void expands_by(struct word_rules rules, const char *word, const char *expected)
{
    json_auto_t *values = variables();
    AUTO_BUFFER struct buffer out = {0};
    struct error err = {""};

    rules.variables = values;
    int r = dockerfile_expand(word, &rules, &out, &err);
    if (*expected == '!' ? r == 0 || !strstr(err.text, expected + 1)
                         : r < 0 || !str_equal((char *)out.data, expected))
        fail_msg("%.80s gave %.80s", word, r < 0 ? err.text : (char *)out.data);
}

static void expands(const char *word, const char *expected)
{
    expands_by((struct word_rules){.escape = '\\'}, word, expected);
}

TEST(every_form_of_variable)
{
    static const char *const cases[][2] = {
        {"$S ${S}_ $S_ $ a$", "foobarbaz foobarbaz_  $ a$"},
        {"${NO:-d} ${EMPTY:-d} ${S:-d}", "d d foobarbaz"},
        {"${NO-d}|${EMPTY-d}|${S-d}", "d||foobarbaz"},
        {"${NO:+w}|${EMPTY:+w}|${S:+w}", "||w"},
        {"${NO+w}|${EMPTY+w}|${S+w}", "|w|w"},
        {"${S:?no}${EMPTY?no}", "foobarbaz"},
        {"${EMPTY:?say $S}", "!EMPTY: say foobarbaz"},
        {"${NO?}", "!NO: it needs a value"},
        {"${S:-${NO:?}}", "foobarbaz"},
        {"${S#f*b} ${S##f*b} ${S%b*} ${S%%b*}", "arbaz az foobar foo"},
        {"${P##*/} ${P%/*} ${P%%.*} ${P#x} ${P%.???.?z}", "b.tar.gz /a /a/b /a/b.tar.gz /a/b"},
        {"${S/ba/fo} ${S//ba/fo} ${S//o/} ${S/o*a/-} ${S//*/x}",
         "fooforbaz fooforfoz fbarbaz f-z x"},
        {"${P//\\//_} ${S/bar/$EMPTY$P}", "_a_b.tar.gz foo/a/b.tar.gzbaz"},
        {"${S/o/\\/} ${S/o/'/'}", "f\\/obarbaz f/obarbaz"},
        {"${STAR/\\*/-} ${STAR%\\?} ${S#[f]}", "x-y? x*y foobarbaz"},
        {"${U#?} ${U%?} ${U//?/.}", "t\xc3\xa9 \xc3\xa9t ..."},
        {"${NO:-${EMPTY:-${S%${S#???}}}}", "foo"},
        {"\"${NO:-\"a b\"}\" ${NO:-'}'}", "a b }"},
        {"'$S' \"$S\" \\$S \"\\$S\" \"\\n\" \\n '\\'", "$S foobarbaz $S $S \\n n \\"},
        {"a$$b$1c$@$(date)", "abc$(date)"},
        {"${S", "!a } is missing"},
        {"${S/a}", "!a / is missing"},
        {"\"a", "!a \" is missing"},
        {"${}", "!no variable that Docker knows"},
        {"${S:1:2}", "!'${S:1' begins no variable"},
        {"${#S}", "!no variable that Docker knows"},
        {"${S^^}", "!no variable that Docker knows"},
        {"${S:=x}", "!no variable that Docker knows"},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        expands(cases[i][0], cases[i][1]);
    expands_by((struct word_rules){.escape = '`'}, "c:\\$S `$S \"`\"\"", "c:\\foobarbaz $S \"");
    expands_by((struct word_rules){.escape = '\\', .is_document = true},
               "'$S' \"\\$S\" \\n \\\\ a\\\nb", "'foobarbaz' \"$S\" \\n \\ ab");
}

static char *repeated(const char *before, const char *part, size_t count, const char *after)
{
    struct buffer text = {0};

    buffer_printf(&text, "%s", before);
    while (count-- > 0)
        buffer_printf(&text, "%s", part);
    buffer_printf(&text, "%s", after);
    return buffer_text(&text);
}

TEST(expansion_is_bounded)
{
    AUTO_FREE char *deep = repeated("", "${NO:-", 100000, "");
    AUTO_FREE char *large = repeated("", "$S", 20000, "");
    AUTO_FREE char *value = repeated("", "a", 100000, "");
    json_auto_t *values = json_pack("{s:s}", "A", value);
    const struct word_rules rules = {values, '\\', false};
    AUTO_BUFFER struct buffer out = {0};
    struct error err;

    expands(deep, "!nested more than");
    expands(large, "!more than 128 KiB");
    assert_int_equal(dockerfile_expand("${A//a/b}${A##*a}", &rules, &out, &err), 0);
    assert_int_equal(out.len, 100000);
    out.len = 0;
    assert_int_equal(dockerfile_expand("${A%*b}", &rules, &out, &err), -E2BIG);
}

static json_t *parse(const char *text, const char *target)
{
    json_auto_t *arguments = json_pack("{s:s}", "GIVEN", "given");
    json_t *parsed = json_object();

    dockerfile_parse(&(struct dockerfile_source){text, arguments, target, false}, parsed);
    return parsed;
}

/* `expected` is JSON with ' for ", and has the members of the expanded last step that matter. */
static void ends_with(const char *text, const char *expected)
{
    json_auto_t *parsed = parse(text, NULL);
    json_auto_t *values = variables();
    json_auto_t *expanded = json_object();
    AUTO_FREE char *copy = strdup(expected);
    json_t *steps = json_object_get(parsed, "steps"), *value;
    const char *key;
    struct error err;

    const json_t *fault = json_array_get(json_object_get(parsed, "faults"), 0);
    if (fault)
        fail_msg("%s: %s", text, json_get_text(fault, "text", ""));
    json_t *step = json_array_get(steps, json_array_size(steps) - 1);
    assert_int_equal(dockerfile_expand_step(step, values, expanded, &err), 0);
    json_object_update_missing(expanded, step);
    for (char *next = copy; (next = strchr(next, '\''));)
        *next = '"';
    json_auto_t *wanted = json_loads(copy, 0, NULL);
    assert_non_null(wanted);
    json_object_foreach (wanted, key, value) {
        if (!json_equal(value, json_object_get(expanded, key) ?: json_null()))
            fail_msg("%s gave %s", text, json_dumps(expanded, 0));
    }
}

/* With both kinds of line end. */
static void reads(const char *instruction, const char *expected)
{
    for (int is_crlf = 0; is_crlf < 2; is_crlf++) {
        AUTO_BUFFER struct buffer text = {0};
        buffer_printf(&text, "FROM a\n");
        for (const char *next = instruction; *next; next++)
            buffer_printf(&text, "%s%c", is_crlf && *next == '\n' ? "\r" : "", *next);
        ends_with(buffer_text(&text), expected);
    }
}

TEST(lines_and_directives)
{
    reads("\n  # c \\\n\trun a \\  \n # c\n\n  b # c\n", "{'command': 'a   b # c', 'line': 4}");
    reads("RU\\\nN a\\", "{'command': 'a'}");
    reads("RUN a \\\\\nRUN b", "{'command': 'b'}");
    reads("# escape=`\nRUN a `", "{'command': 'a `'}");
    ends_with("#  EsCaPe = ` \r\nFROM a\nENV A=c:\\ `\n B=`$S", "{'words': ['A=c:\\\\', 'B=$S']}");
    ends_with("# syntax=docker.io/docker/dockerfile:1.7-labs\n# check=error=true\n#escape=`\n"
              "FROM a\nRUN a`\nb",
              "{'command': 'ab'}");
    ends_with("# other=1\n# escape=`\nFROM a\nRUN a`", "{'command': 'a`'}");
    ends_with("\n# escape=`\nFROM a\nRUN a`", "{'command': 'a`'}");
}

TEST(exec_and_shell_forms)
{
    reads("RUN [ \"a\", \"$S\" ]", "{'argv': ['a', '$S'], 'command': null}");
    reads("RUN [ -f a ] && b", "{'argv': null, 'command': '[ -f a ] && b'}");
    reads("RUN [\"a\\q\"]", "{'argv': null}");
    reads("RUN -- --a", "{'command': '--a'}");
    reads("CMD []", "{'argv': []}");
    reads("HEALTHCHECK --interval=1s --retries=2 cmd [\"a\"]", "{'argv': ['a']}");
    reads("HEALTHCHECK NONE", "{'argv': null, 'command': null}");
    reads("COPY [\"a b\", \"$S\", \"\\\\$S\", \"/\"]",
          "{'words': ['a b', 'foobarbaz', '$S', '/']}");
    reads("WORKDIR /a b", "{'words': ['/a b']}");
    reads("ENV A=\"x y\" B=x\\ y C=", "{'words': ['A=x y', 'B=x y', 'C=']}");
    reads("ENV ONE  TWO= THREE=$S", "{'words': ['ONE=TWO= THREE=foobarbaz']}");
    reads("ENV --unset A B", "{'words': ['A', 'B'], 'unset': true}");
    reads("ARG A=1 B=2", "{'words': ['B=2'], 'line': 2}");
}

TEST(here_documents)
{
    reads("RUN <<EOF\n# kept \\\n\n$S\nEOF\n", "{'command': '# kept \\\\\\n\\n$S\\n'}");
    reads("RUN <<-EOF\n\t#!/bin/x\n\t$S\n\tEOF",
          "{'command': null, 'documents': [{'name': 'EOF', 'text': '#!/bin/x\\n$S\\n'}]}");
    reads("RUN <<A a && b 3<<-B\n1\nA\n\t2\n\tB",
          "{'command': '<<A a && b 3<<-B\\n1\\nA\\n\\t2\\n\\tB'}");
    reads("RUN cat << \"E F\" >f\n EOF\nE F\nUSER u", "{'type': 'USER', 'line': 5}");
    reads("RUN a <<<b \"<<C\" \\<<D $((1 << 2)) $(( 1 <<E ))\nUSER u", "{'type': 'USER'}");
    reads("RUN [\"a\", \"<<B\"]\nCMD a <<B\nUSER u", "{'type': 'USER'}");
    reads("COPY <<A x <<\"B\" <<\\C /d/\n$S\nA\n$S\nB\nC",
          "{'words': ['x', '/d/'], 'documents': [{'name': 'A', 'text': 'foobarbaz\\n'},"
          "{'name': 'B', 'text': '$S\\n'}, {'name': 'C', 'text': ''}]}");
    reads("ONBUILD RUN --network=none <<A\nx\nA", "{'command': 'RUN --network=none <<A\\nx\\nA'}");
}

TEST(flags_and_mounts)
{
    reads("COPY --from=b --chown=\"$S\":1 --link --parents=FALSE --exclude=*.a --exclude=$S x y",
          "{'from': 'b', 'sources': ['b'], 'chown': 'foobarbaz:1', 'link': true, 'parents': false,"
          "'exclude': ['*.a', 'foobarbaz']}");
    reads("RUN --security=sandbox --network=none --mount=from=b,rw a",
          "{'network': 'none', 'sources': ['b'], 'mounts': [{'type': 'bind', 'target': '.',"
          "'from': 'b', 'readonly': false}]}");
    reads("RUN --mount=Type=CACHE,target=$P,mode=0750,uid=${NO:-7},sharing=locked a",
          "{'mounts': [{'type': 'cache', 'target': '/a/b.tar.gz', 'id': '/a/b.tar.gz', 'mode': 488,"
          "'uid': 7, 'sharing': 'locked', 'readonly': false}]}");
    reads("RUN --mount=type=secret,id=k,required --mount=type=secret,src=k,env=K a",
          "{'mounts': [{'type': 'secret', 'id': 'k', 'target': '/run/secrets/k', 'required': true,"
          "'readonly': true}, {'type': 'secret', 'id': 'k', 'env': 'K', 'readonly': true}]}");
    reads("RUN --mount='type=tmpfs,\"target=/a,b\",size=1m' a",
          "{'mounts': [{'type': 'tmpfs', 'target': '/a,b', 'size': 1048576, 'readonly': false}]}");
}

TEST(from_sees_the_outer_arguments)
{
    json_auto_t *expected =
        json_sprintf("{'words': ['given-1-linux/%s-top'], 'name': 'top'}", platform_processor());

    ends_with("ARG GIVEN=${NO:?} A=1\nARG B=$GIVEN-$A\nFROM a\nARG A=2\n"
              "FROM --platform=$BUILDPLATFORM $B-$TARGETPLATFORM-$TARGETSTAGE as Top",
              json_string_value(expected));
}

/* `expected` has "LINE:part of its text" for each fault, and ends with NULL. */
static void has_faults(const char *text, const char *target, const char *const *expected)
{
    json_auto_t *parsed = parse(text, target);
    const json_t *faults = json_object_get(parsed, "faults");

    for (size_t i = 0; expected[i] || i < json_array_size(faults); i++) {
        const json_t *fault = json_array_get(faults, i);
        char *part = NULL;
        if (!expected[i] || strtol(expected[i], &part, 10) != json_get_int(fault, "line") ||
            !strstr(json_get_text(fault, "text", ""), part + 1)) {
            fail_msg("%.200s: fault %zu of %s", text, i, json_dumps(faults, 0));
            return;
        }
    }
}

#define FAULTS(text, target, ...) has_faults(text, target, (const char *const[]){__VA_ARGS__, NULL})

TEST(each_fault_is_named)
{
    static const char *const cases[][2] = {
        {"INCLUDE x", "2:no instruction 'INCLUDE'"},
        {"RUN", "2:too few"},
        {"RUN []", "2:needs a command"},
        {"RUN [\"a\", 1]", "2:only strings"},
        {"RUN <<EOF\nEOF ", "2:just 'EOF'"},
        {"RUN --network=host a", "2:--network=host is not supported"},
        {"RUN --network=$A a", "2:default, none or host"},
        {"RUN --security=insecure a", "2:--security=insecure is not"},
        {"RUN --device=gpu a", "2:--device is not"},
        {"RUN --mount=type=ssh,required a", "2:type=ssh is not"},
        {"RUN --mount=type=nfs,target=/a a", "2:one of bind, cache"},
        {"RUN --mount=type=secret a", "2:needs an id"},
        {"RUN --mount=target=/ a", "2:cannot be /"},
        {"RUN --mount=target=/a,uid=1 a", "2:no option 'uid'"},
        {"RUN --mount=target=/a,from=$A a", "2:no variable"},
        {"RUN --mount=type=secret,id=a,mode=9 a", "2:mode cannot be '9'"},
        {"COPY a", "2:a source and a destination"},
        {"COPY a <<B\nB", "2:a destination after"},
        {"COPY <<a/b c\na/b", "2:cannot be called"},
        {"COPY <<A b\n${x[0]}\nA", "2:<<'A' keeps"},
        {"COPY --from=$A a b", "2:no variable"},
        {"COPY --from=0 a b", "2:must come before"},
        {"COPY --link=1 a b", "2:true or false"},
        {"COPY --chown a b", "2:--chown=VALUE"},
        {"COPY --chown=a --chown=b a b", "2:twice"},
        {"COPY https://a.test/a b", "2:use ADD"},
        {"ADD --from=a b c", "2:ADD has no flag --from"},
        {"ADD git@a.test:b.git c", "2:SSH"},
        {"ADD --checksum=sha256:0 a b", "2:must be a URL"},
        {"ENV A", "2:NAME=VALUE"},
        {"ENV A=b c", "2:NAME=VALUE"},
        {"LABEL a=\"b", "2:a \" is missing"},
        {"ARG =a", "2:write ARG"},
        {"USER a b", "2:too many"},
        {"SHELL bash -c", "2:as a list"},
        {"HEALTHCHECK curl", "2:HEALTHCHECK CMD"},
        {"ONBUILD FROM a", "2:cannot follow ONBUILD"},
        {"ONBUILD COPY a", "2:a destination"},
        {"FROM a b", "2:FROM IMAGE AS NAME"},
        {"FROM a AS 1", "2:begins with a letter"},
        {"FROM $NO", "2:is empty"},
        {"FROM --reset=cmd,ports a", "2:no field 'ports'"},
        {"FROM --platform=linux/s390x a", "2:it is for linux/s390x"},
        {"FROM --platform=windows/amd64 a", "2:it is for windows/amd64"},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        json_auto_t *text = json_sprintf("FROM a\n%s", cases[i][0]);
        FAULTS(json_string_value(text), NULL, cases[i][1]);
    }
    FAULTS("# only this", NULL, "1:has none");
    FAULTS("# syntax=other/frontend\n#escape=x\n#escape=`\nUSER a\nFROM ${A:?}\nCOPY --a --b c",
           "x", "0:no stage 'x'", "1:syntax 'other/frontend'", "2:escape character",
           "3:second escape", "4:begins with FROM", "5:A: it needs", "6:--a", "6:--b",
           "6:a destination");
}

TEST(only_needed_stages_must_be_supported)
{
    static const char text[] = "FROM --platform=linux/s390x a AS far\n"
                               "FROM a AS raw\nRUN --security=insecure a\n"
                               "FROM far AS one\nRUN --mount=from=RAW,target=/a a\n"
                               "FROM a AS two\nCOPY --from=1 a b\nCOPY --from=last a b\n"
                               "FROM a AS last\n";

    FAULTS(text, NULL, NULL);
    FAULTS(text, "One", "1:s390x", "3:insecure");
    FAULTS(text, "two", "3:insecure", "8:'last' must come before");
    FAULTS(text, "three", "0:the stages are far, raw, one, two, last");
}

TEST(a_file_is_bounded)
{
    AUTO_FREE char *full = repeated("FROM a\n", "RUN a\n", DOCKERFILE_MAX_STEPS - 1, "");
    AUTO_FREE char *over = repeated("FROM a\nARG", " A", 100000, "");
    AUTO_FREE char *junk = repeated("", "x\n", 100000, "");
    json_auto_t *parsed = parse(junk, NULL);

    FAULTS(full, NULL, NULL);
    FAULTS(over, NULL, "2:more than 2000 steps");
    assert_int_equal(json_array_size(json_object_get(parsed, "faults")), DOCKERFILE_MAX_FAULTS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_of_variable),
        cmocka_unit_test(expansion_is_bounded),
        cmocka_unit_test(lines_and_directives),
        cmocka_unit_test(exec_and_shell_forms),
        cmocka_unit_test(here_documents),
        cmocka_unit_test(flags_and_mounts),
        cmocka_unit_test(from_sees_the_outer_arguments),
        cmocka_unit_test(each_fault_is_named),
        cmocka_unit_test(only_needed_stages_must_be_supported),
        cmocka_unit_test(a_file_is_bounded),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
