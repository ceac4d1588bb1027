#include "egress/labels_page.h"

#include <sys/eventfd.h>
#include <sys/mman.h>

int labels_page_join(struct labels_page *labels_page, const int fds[LABELS_PAGE_FD_COUNT],
                     struct error *err)
{
    void *page = mmap(NULL, sizeof(*labels_page->page), PROT_READ | PROT_WRITE, MAP_SHARED,
                      fds[LABELS_PAGE_PAGE_FD], 0);

    if (page == MAP_FAILED)
        return err_sys(err, "share the sandbox's labels");
    labels_page->page = page;
    memcpy(labels_page->fds, fds, sizeof(labels_page->fds));
    return 0;
}

int labels_page_share(struct labels_page *labels_page, struct error *err)
{
    if (labels_page->page)
        return 0;
    int fds[] = {memfd_create("labels", MFD_CLOEXEC), eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    int r = fds[LABELS_PAGE_SEALED_FD] < 0 ||
                    ftruncate(fds[LABELS_PAGE_PAGE_FD], sizeof(*labels_page->page)) < 0
                ? err_sys(err, "share the sandbox's labels")
                : labels_page_join(labels_page, fds, err);
    if (r < 0) {
        close_fds(fds, ARRAY_LEN(fds));
        return r;
    }
    labels_page->page->transferred_bytes = labels_page->first_transferred_bytes;
    labels_page_raise(labels_page, labels_page->known);
    return 0;
}

void labels_page_done(struct labels_page *labels_page)
{
    if (!labels_page->page)
        return;
    munmap(labels_page->page, sizeof(*labels_page->page));
    close_fds(labels_page->fds, LABELS_PAGE_FD_COUNT);
    labels_page->page = NULL;
}

uint64_t labels_page_transferred(const struct labels_page *labels_page)
{
    return labels_page->page ? labels_page->page->transferred_bytes
                             : labels_page->first_transferred_bytes;
}

unsigned labels_page_get(struct labels_page *labels_page)
{
    unsigned shared = labels_page->page ? labels_page->page->labels & LABELS_ALL : 0;

    if (shared & ~labels_page->known)
        labels_page->known |= shared;
    return labels_page->known;
}

bool labels_page_raise(struct labels_page *labels_page, unsigned labels)
{
    unsigned before = labels_page->page ? atomic_fetch_or(&labels_page->page->labels, labels)
                                        : labels_page->known;
    bool seals = !labels_seal(before) && labels_seal(before | labels);

    labels_page->known |= labels & LABELS_ALL;
    if (seals && labels_page->page)
        eventfd_write(labels_page->fds[LABELS_PAGE_SEALED_FD], 1);
    return seals;
}
