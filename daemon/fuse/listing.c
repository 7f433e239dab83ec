/*
 * Directory listings. Each request is one call to the source, and the source's cookies are the
 * guest's offsets. Nothing is read ahead: attributes kept for a later reply could be older than a
 * write that the guest has made since, and would undo the size that it knows.
 */
#include "daemon/fuse/internal.h"

#include <dirent.h>
#include <string.h>

enum {
    TYPICAL_NAME = 8
};

struct page {
    struct fs_listing listing;
    struct request *request;
    bool plus;
    size_t used, room;
    uint64_t last_cookie;
    bool full;
};

static bool is_dots(const char *name)
{
    return !strcmp(name, ".") || !strcmp(name, "..");
}

static size_t header_size(bool plus)
{
    return plus ? FUSE_NAME_OFFSET_DIRENTPLUS : FUSE_NAME_OFFSET;
}

static bool emit(struct fs_listing *listing, const struct fs_dirent *found)
{
    struct page *page = container_of(listing, struct page, listing);
    struct request *request = page->request;
    struct session *session = request->session;
    size_t length = strlen(found->name), header = header_size(page->plus);
    size_t size = FUSE_DIRENT_ALIGN(header + length);
    const struct fs_entry *entry = found->entry;

    /* One name that Linux cannot show would make the guest reject the whole page. */
    bool showable = is_dots(found->name) || fs_check_name(found->name, length) == 0;
    if (showable && size > page->room - page->used) {
        page->full = true;
        return false;
    }
    page->last_cookie = found->cookie;
    if (entry && (!showable || !page->plus || is_dots(found->name))) {
        FS(session, forget, &entry->handle);
        entry = NULL;
    }
    if (!showable)
        return true;

    struct fuse_direntplus out = {
        .dirent = {
            .ino = entry
                       ? inode_number(&session->inode_numbers, entry->attr.fsid, entry->attr.fileid)
                       : inode_number(&session->inode_numbers, request->node->fsid, found->fileid),
            .off = found->cookie,
            .namelen = (uint32_t)length,
            .type = IFTODT(found->type),
        }};
    struct node *node = entry ? remember(request, entry, found->name) : NULL;
    if (node)
        out.entry_out = tell_entry(session, node, &entry->attr);

    fs_buf_put(request->out, page->used, page->plus ? (void *)&out : (void *)&out.dirent, header);
    fs_buf_put(request->out, page->used + header, found->name, length);
    fs_buf_zero(request->out, page->used + header + length, size - header - length);
    page->used += size;
    return true;
}

int serve_readdir(struct request *request)
{
    const struct fuse_read_in *in = &request->message.arg.read;
    struct open_file *dir = request->file;
    struct page page = {
        .request = request,
        .plus = request->message.header.opcode == FUSE_READDIRPLUS,
        .room = MIN(MIN(in->size, request->out->size), FS_IO_MAX),
        .last_cookie = in->offset,
    };
    int result;

    /* The guest reads until a reply is empty. That last one need not cost a round trip. */
    bool at_end = in->offset && in->offset == dir->end_cookie;
    dir->end_cookie = 0;
    if (at_end)
        return 0;

    do {
        page.listing = (struct fs_listing){
            .cookie = page.last_cookie,
            .wanted = (unsigned)(page.room / (header_size(page.plus) + TYPICAL_NAME)) + 1,
            .with_entries = page.plus,
            .emit = emit,
        };
        result = FS(request->session, readdir, dir->file, &page.listing);
    } while (result == 0 && !page.used && !page.full && !page.listing.at_end &&
             page.last_cookie != page.listing.cookie);

    if (result == 0 && page.listing.at_end && page.used)
        dir->end_cookie = page.last_cookie;
    if (page.used)
        return (int)page.used;
    return result == 0 && page.full ? -EINVAL : result;
}

int serve_fsyncdir(struct request *request)
{
    return FS(request->session, fsyncdir, request->file->file);
}
