#include "cli/api_client.h"

#define PAGE_MAX_BYTES GIB

int api_call(const char *method, const char *target, json_t *body, json_t **ret_answer,
             struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};
    const struct http_peer api = http_peer_of_api(&home, NULL);

    int r = home_open(&home, err);
    if (r < 0) {
        json_decref(body);
        return r;
    }
    return http_peer_call(&api, &(struct http_request){method, .target = target}, body, ret_answer,
                          err);
}

int api_list(const char *path, json_t *all, struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};
    const struct http_peer api = http_peer_of_api(&home, NULL);
    const struct http_target later_pages = http_target(path, "", "?nextToken=");

    int r = home_open(&home, err);
    if (r < 0)
        return r;
    for (struct http_target page = http_target(path, "", "");;) {
        json_auto_t *items = NULL;
        AUTO_HTTP_LINK(link);

        r = http_peer_ask(&api, &(struct http_request){"GET", .target = page.text}, NULL, &link,
                          err);
        if (r < 0)
            return r;
        r = http_peer_read_json(&api, &link, PAGE_MAX_BYTES, &items, err);
        if (r < 0)
            return r;
        json_array_extend(all, items);
        const char *token = http_get(&link.reader.head, "X-Next-Token");
        if (!token)
            return 0;
        page = http_target(later_pages.text, token, "");
    }
}
