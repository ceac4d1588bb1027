#include "egress/labels_page.h"

#include <sys/eventfd.h>
#include <sys/mman.h>

int taint_join(struct taint *taint, const int fds[TAINT_FD_COUNT], struct error *err)
{
    void *page =
        mmap(NULL, sizeof(*taint->page), PROT_READ | PROT_WRITE, MAP_SHARED, fds[TAINT_PAGE_FD], 0);

    if (page == MAP_FAILED)
        return err_sys(err, "share the sandbox's labels");
    taint->page = page;
    memcpy(taint->fds, fds, sizeof(taint->fds));
    return 0;
}

int taint_share(struct taint *taint, struct error *err)
{
    if (taint->page)
        return 0;
    int fds[] = {memfd_create("labels", MFD_CLOEXEC), eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    int r = fds[TAINT_SEALED_FD] < 0 || ftruncate(fds[TAINT_PAGE_FD], sizeof(*taint->page)) < 0
                ? err_sys(err, "share the sandbox's labels")
                : taint_join(taint, fds, err);
    if (r < 0)
        close_fds(fds, ARRAY_LEN(fds));
    else
        taint_raise(taint, taint->known);
    return r;
}

void taint_done(struct taint *taint)
{
    if (!taint->page)
        return;
    munmap(taint->page, sizeof(*taint->page));
    close_fds(taint->fds, TAINT_FD_COUNT);
    taint->page = NULL;
}

unsigned taint_get(struct taint *taint)
{
    unsigned shared = taint->page ? *taint->page & LABELS_ALL : 0;

    if (shared & ~taint->known)
        taint->known |= shared;
    return taint->known;
}

bool taint_raise(struct taint *taint, unsigned labels)
{
    unsigned before = taint->page ? atomic_fetch_or(taint->page, labels) : taint->known;
    bool seals = !labels_seal(before) && labels_seal(before | labels);

    taint->known |= labels & LABELS_ALL;
    if (seals && taint->page)
        eventfd_write(taint->fds[TAINT_SEALED_FD], 1);
    return seals;
}
