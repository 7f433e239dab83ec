#include "trace/capture/shape.h"

#include "core/fs.h"
#include "core/hash.h"
#include "proto/nfs4.h"

#include <sys/stat.h>

static void walk(struct reading *reading, const char *shape);

/* Both protocols number the types alike. */
static uint64_t type_of(uint32_t type)
{
    static const uint32_t modes[] = {0,       S_IFREG, S_IFDIR,  S_IFBLK,
                                     S_IFCHR, S_IFLNK, S_IFSOCK, S_IFIFO};
    return type < ARRAY_LEN(modes) ? modes[type] : 0;
}

static uint64_t get_id(struct reading *reading)
{
    size_t size;
    const uint8_t *bytes = xdr_get_opaque(&reading->cursor->in, 1024, &size);
    return size ? hash_stable(bytes, size, reading->server) : 0;
}

/* The anonymous and the bypassing state id are none. */
static uint64_t get_state(struct reading *reading)
{
    static const uint8_t zeros[12];
    const uint8_t *bytes = xdr_take(&reading->cursor->in, 16);
    if (!bytes || !memcmp(bytes + 4, zeros, sizeof(zeros)) || xdr_load_u32(bytes) == UINT32_MAX)
        return 0;
    return hash_stable(bytes + 4, sizeof(zeros), reading->server);
}

static struct trace_name get_name(struct xdr_in *in)
{
    size_t size;
    const uint8_t *bytes = xdr_get_opaque(in, UINT16_MAX, &size);
    return (struct trace_name){(const char *)bytes, MIN(size, TRACE_NAME_MAX)};
}

static uint32_t skip_opaque(struct cursor *cursor)
{
    uint32_t size = xdr_get_u32(&cursor->in);
    cursor_skip(cursor, size);
    return size;
}

static uint64_t get_bitmap(struct xdr_in *in)
{
    uint64_t bits = 0;
    for (uint32_t i = 0, count = xdr_get_u32(in); i < count && !in->failed; i++) {
        uint64_t word = xdr_get_u32(in);
        bits |= i < 2 ? word << 32 * i : 0;
    }
    return bits;
}

static void set_permissions(struct trace_event *event, uint32_t mode)
{
    event->mode = (event->mode & S_IFMT) | (mode & ALLPERMS);
}

/* Values have no tags, so each one before the mode must be stepped over. Returns the bitmap. */
static uint64_t read_attributes4(struct reading *reading, uint64_t *size_out)
{
    static const char *const shapes[ATTR_MODE] = {
        "b", "t",      "w",           "h", "",  "w", "w", "w", "q", "w", "w",
        "w", "[wwwo]", "w",           "w", "w", "w", "w", "w", "G", "h", "h",
        "h", "h",      "[o][[o][o]]", "w", "w", "h", "w", "w", "h", "h", "o",
    };
    uint64_t bits = get_bitmap(&reading->cursor->in);
    struct cursor values = *reading->cursor;
    struct reading inner = *reading;

    skip_opaque(reading->cursor);
    xdr_get_u32(&values.in);
    inner.cursor = &values;
    for (unsigned i = 0; i <= ATTR_MODE; i++) {
        if (!(bits >> i & 1))
            continue;
        if (i == ATTR_SIZE)
            *size_out = xdr_get_u64(&values.in);
        else if (i == ATTR_MODE)
            set_permissions(reading->event, xdr_get_u32(&values.in));
        else
            walk(&inner, shapes[i]);
        if (values.in.failed)
            return bits & ((1ULL << i) - 1);
    }
    return bits;
}

static void read_change4(struct reading *reading)
{
    uint64_t bits = read_attributes4(reading, &reading->event->offset);
    reading->event->detail = (bits & ATTR_BIT(MODE) ? FS_SET_MODE : 0) |
                             (bits & ATTR_BIT(OWNER) ? FS_SET_UID : 0) |
                             (bits & ATTR_BIT(OWNER_GROUP) ? FS_SET_GID : 0) |
                             (bits & ATTR_BIT(SIZE) ? FS_SET_SIZE : 0) |
                             (bits & ATTR_BIT(TIME_ACCESS_SET) ? FS_SET_ATIME : 0) |
                             (bits & ATTR_BIT(TIME_MODIFY_SET) ? FS_SET_MTIME : 0);
}

static void read_attributes3(struct xdr_in *in, struct trace_event *event)
{
    const uint8_t *bytes = xdr_take(in, 84);
    if (!bytes)
        return;
    event->mode = type_of(xdr_load_u32(bytes)) | (xdr_load_u32(bytes + 4) & ALLPERMS);
    event->file_size = (uint64_t)xdr_load_u32(bytes + 20) << 32 | xdr_load_u32(bytes + 24);
    event->flags |= TRACE_HAS_SIZE;
}

static void read_change3(struct xdr_in *in, struct trace_event *event)
{
    enum {
        TO_CLIENT_TIME = 2
    };
    for (unsigned bit = FS_SET_MODE; bit <= FS_SET_MTIME; bit <<= 1) {
        uint32_t how = xdr_get_u32(in);
        if (!how)
            continue;
        event->detail |= bit;
        if (bit == FS_SET_MODE)
            set_permissions(event, xdr_get_u32(in));
        else if (bit == FS_SET_SIZE)
            event->offset = xdr_get_u64(in);
        else
            xdr_take(in, bit < FS_SET_SIZE ? 4 : how == TO_CLIENT_TIME ? 8 : 0);
    }
}

static void count_entries(struct reading *reading)
{
    struct trace_event entry = {0};
    struct reading inner = *reading;

    reading->entries = *reading->cursor;
    inner.event = &entry;
    while (xdr_get_bool(&reading->cursor->in) && shape_read(&inner, reading->entry))
        reading->event->count++;
}

static void read_flags(struct xdr_in *in, struct trace_event *event, char letter)
{
    uint32_t word = letter == 'U' || letter == 'I' ? 0 : xdr_get_u32(in);

    if (letter == 'X')
        event->flags |= word & (TRACE_FOR_READ | TRACE_FOR_WRITE);
    else if (letter == 'Y')
        event->flags |= word % 2 ? TRACE_FOR_READ : TRACE_FOR_WRITE;
    else if (letter == 'S')
        event->flags |= word ? TRACE_STABLE : 0;
    else if (letter == 'E')
        event->flags |= word ? TRACE_AT_END : 0;
    else
        event->flags |= letter == 'U' ? TRACE_MAY_CREATE : TRACE_MUST_CREATE;
}

static void read_item(struct reading *reading, char letter)
{
    struct trace_event *event = reading->event;
    struct xdr_in *in = &reading->cursor->in;

    /* clang-format off */
    switch (letter) {
    case 'w': xdr_take(in, 4); break;
    case 'h': xdr_take(in, 8); break;
    case 'q': xdr_take(in, 16); break;
    case 'o': skip_opaque(reading->cursor); break;
    case 'b': get_bitmap(in); break;
    case 'a': walk(reading, "bo"); break;
    case 'F': event->object = get_id(reading); break;
    case 'G': event->found = get_id(reading); break;
    case 'H': event->other = get_id(reading); break;
    case 'N': event->name = get_name(in); break;
    case 'M': event->name2 = get_name(in); break;
    case 'O': event->offset = xdr_get_u64(in); break;
    case 'P': event->to_offset = xdr_get_u64(in); break;
    case 'Z': event->size = xdr_get_u32(in); break;
    case 'L': event->size = xdr_get_u64(in); break;
    case 'C': event->count = xdr_get_u32(in); break;
    case 'K': event->count += xdr_get_u64(in); break;
    case 'V': event->detail = xdr_get_u32(in); break;
    case 'D': event->size = skip_opaque(reading->cursor); break;
    case 'R': event->count += skip_opaque(reading->cursor); break;
    case 'T': event->file = get_state(reading); break;
    case 'Q': event->owner = get_state(reading); break;
    case 'W': event->owner = get_id(reading); break;
    case 't': event->mode = type_of(xdr_get_u32(in)); break;
    case 'B': read_attributes3(in, event); break;
    case 'c': read_change4(reading); break;
    case 's': read_change3(in, event); break;
    case 'l': count_entries(reading); break;
    case 'A':
        if (read_attributes4(reading, &event->file_size) & ATTR_BIT(SIZE))
            event->flags |= TRACE_HAS_SIZE;
        break;
    default: read_flags(in, event, letter);
    }
    /* clang-format on */
}

/* The end of the sequence that starts here: a closing bracket, a bar, or the end of the shape. */
static const char *end_of(const char *shape)
{
    for (int depth = 0; *shape; shape++) {
        if (*shape == '[' || *shape == '(')
            depth++;
        else if (*shape == ']' || *shape == ')' ? !depth-- : *shape == '|' && !depth)
            break;
    }
    return shape;
}

/* `shape` is at the opening bracket. These return the closing one. */
static const char *walk_array(struct reading *reading, const char *shape)
{
    struct xdr_in *in = &reading->cursor->in;
    for (uint32_t count = xdr_get_u32(in); count && !in->failed; count--)
        walk(reading, shape + 1);
    return end_of(shape + 1);
}

static const char *walk_union(struct reading *reading, const char *shape)
{
    uint32_t arm = xdr_get_u32(&reading->cursor->in);
    for (; *shape != ')'; shape = end_of(shape + 3)) {
        if ((uint32_t)(shape[1] - '0') == arm)
            walk(reading, shape + 3);
    }
    return shape;
}

static void walk(struct reading *reading, const char *shape)
{
    for (; *shape && *shape != ']' && *shape != ')' && *shape != '|'; shape++) {
        if (reading->cursor->in.failed)
            break;
        if (*shape == '[')
            shape = walk_array(reading, shape);
        else if (*shape == '(')
            shape = walk_union(reading, shape);
        else if (*shape == '=')
            read_item(&(struct reading){&(struct cursor){reading->cursor->in}, reading->event},
                      't');
        else if (*shape != ' ')
            read_item(reading, *shape);
    }
}

bool shape_read(struct reading *reading, const char *shape)
{
    walk(reading, shape);
    return !reading->cursor->in.failed;
}
