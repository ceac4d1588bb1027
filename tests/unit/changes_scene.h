/* A store of results whose guest is a file of records. Link with --wrap=transfer_get. */
#pragma once

#include "base/io.h"
#include "base/walk.h"
#include "mcp/results_store.h"
#include "run/transfer.h"

#define SCENE_MAX_FILES 6
#define SCENE_MAX_BYTES 100

static struct {
    char path[40];
    FILE *stream;
    struct input root;
    struct patch patch;
    struct original original;
    struct baseline baseline;
    struct run run;
    struct sandbox sandbox;
    struct results_store store;
    struct error err;
} scene;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__typeof__(transfer_get) __wrap_transfer_get;

int __wrap_transfer_get(struct sandbox *sandbox, const struct get_request *request,
                        transfer_fn read, void *context, struct error *err)
{
    (void)sandbox, (void)request;
    rewind(scene.stream);
    return read(context, scene.stream, err);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* The project is p, and its one input is p/in, which holds "old". */
static bool scene_open(void)
{
    snprintf(scene.path, sizeof(scene.path), "/dev/shm/cloche-test-XXXXXX");
    scene.root.name = (char *)"p";
    scene.patch.root = &scene.root;
    scene.original.record = (struct tree_record){TREE_FILE, 0644, 3, 0, "p/in", "", 0};
    scene.baseline = (struct baseline){.originals = &scene.original, .count = 1};
    scene.run = (struct run){
        .max_artifacts = SCENE_MAX_FILES, .patch = &scene.patch, .baseline = &scene.baseline};
    scene.sandbox.limits.disk_bytes = SCENE_MAX_BYTES;
    scene.stream = tmpfile();
    scene.run.store_fd = mkdtemp(scene.path) ? open_dir_at(AT_FDCWD, scene.path) : -1;
    scene.baseline.fd = openat(scene.run.store_fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    return scene.stream && write_all(scene.baseline.fd, "old", 3) == 0 &&
           results_store_open(&scene.store, &scene.run, &scene.err) == 0;
}

/* Returns whether the store left nothing behind. */
static bool scene_close(void)
{
    results_store_done(&scene.store);
    close_stream(&scene.stream);
    close_fd(&scene.baseline.fd);
    close_fd(&scene.run.store_fd);
    return rmdir(scene.path) == 0;
}

/* Takes what has been written to the stream, and leaves that empty for more. */
static int scene_update(void)
{
    tree_write_end(scene.stream, &scene.err);
    int r = results_store_update(&scene.store, &scene.sandbox, 0, &scene.err);
    close_stream(&scene.stream);
    scene.stream = tmpfile();
    return r;
}

static int add_stored(void *total, const struct walk_entry *entry, struct error *err)
{
    (void)err;
    *(uint64_t *)total += (uint64_t)entry->info.st_size;
    return 0;
}

static uint64_t scene_stored_bytes(void)
{
    uint64_t total = 0;

    return walk_dir(scene.store.fd, add_stored, &total, &scene.err) == 0 ? total : UINT64_MAX;
}
