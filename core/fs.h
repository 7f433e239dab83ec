/*
 * The one file-system interface. A back end implements it, a layer implements it on top of
 * another, and a front end calls it.
 *
 * Every operation runs in a coroutine on the thread that opened the file system, may yield unless
 * it says otherwise, and may run beside any number of others. It returns 0 or a count, or a
 * negative errno; never -EINTR. While the NAS is away it waits. What the caller passes stays valid
 * until the call returns, except for the addresses inside an fs_buf (see core/buf.h).
 *
 * Nothing is cached at this level unless a layer says so: each answer is the source's own, and
 * reflects every call that returned before this one began.
 *
 * A name is 1 to FS_NAME_MAX bytes of anything but '/' and NUL, and is never "." or "..". The
 * caller sees to that. No operation follows a symlink.
 */
#pragma once

#include "core/buf.h"
#include "core/util.h"

#include <sys/types.h>
#include <time.h>

#define FS_HANDLE_MAX 159 /* NFSv4's 128 bytes, and room for layers to add their own */
#define FS_NAME_MAX 255
#define FS_TARGET_MAX 4095 /* of a symlink */
#define FS_IO_MAX MIB
#define FS_XATTR_MAX (64 * KIB) /* of one value, and of a list of names */
#define FS_ACL_MAX (128 * KIB)
#define FS_GROUPS_MAX 16
#define FS_KEPT_NAME "/%llu"
#define FS_OFFSET_MAX ((uint64_t)INT64_MAX)

/*
 * Names an object, and holds no pointer. One object has the same bytes for as long as any
 * reference to it is held, under whatever name it is found. Once the object is gone, operations on
 * it give -ESTALE, and never reach another object.
 */
struct fs_handle {
    uint8_t size;
    uint8_t bytes[FS_HANDLE_MAX];
};

struct fs_cred {
    uint32_t uid, gid;
    uint32_t group_count;
    uint32_t groups[FS_GROUPS_MAX];
};

struct fs_attr {
    uint64_t fsid, fileid; /* together, unique among the objects that exist */
    uint64_t change;       /* differs after any change, as far as the source's clock can tell */
    uint64_t size;
    uint64_t used; /* bytes of storage */
    struct timespec atime, mtime, ctime;
    uint32_t mode; /* type and permissions, as in stat(2) */
    uint32_t nlink;
    uint32_t uid, gid;
    uint32_t rdev_major, rdev_minor;
};

/* Each entry that an operation returns carries one reference to its handle: see `forget`. */
struct fs_entry {
    struct fs_handle handle;
    struct fs_attr attr;
};

enum fs_set {
    FS_SET_MODE = 1 << 0,
    FS_SET_UID = 1 << 1,
    FS_SET_GID = 1 << 2,
    FS_SET_SIZE = 1 << 3,
    FS_SET_ATIME = 1 << 4,
    FS_SET_MTIME = 1 << 5,
};

struct fs_change {
    unsigned set;  /* enum fs_set */
    uint32_t mode; /* permissions only */
    uint32_t uid, gid;
    uint64_t size;
    struct timespec atime, mtime; /* tv_nsec may be UTIME_NOW: the source's clock */
};

/* An object to make. */
struct fs_new {
    uint32_t mode; /* type and final permissions: no umask applies */
    uint32_t rdev_major, rdev_minor;
    const char *target; /* of a symlink */
};

enum fs_access {
    FS_READ = 1 << 0,
    FS_WRITE = 1 << 1,
    FS_KEEP = 1 << 2, /* only to a stack with a cache layer: it is to admit all that is read */
};

enum fs_write_flag {
    FS_WRITE_STABLE = 1 << 0, /* stable before the call returns */
};

enum {
    FS_SYNC_DATA = 1 << 0,    /* as fdatasync(2) */
    FS_SYNC_UNASKED = 1 << 1, /* the daemon's own: later writes may reach the source first */
};

/*
 * An open file or directory, defined by whoever opened it. It keeps the opener's credentials and
 * rights: a later chmod does not take them away. The caller holds a reference to the handle for as
 * long as the file is open, and closes it only after every other call on it has returned.
 */
struct fs_file;

struct fs_dirent {
    const char *name; /* NUL-terminated */
    uint64_t cookie;  /* resumes the listing after this entry; never 0 */
    uint64_t fileid;
    uint32_t type;                /* S_IFREG and so on, or 0 if unknown */
    const struct fs_entry *entry; /* NULL if not asked for or not at hand, and for "." and ".." */
};

struct fs_listing {
    uint64_t cookie; /* 0 starts at the top */
    unsigned wanted; /* about how many entries `emit` has room for */
    bool with_entries;
    /*
     * Must not yield. Returns false, having taken nothing, when there is no room. Returning true
     * takes over the reference in dirent->entry.
     */
    bool (*emit)(struct fs_listing *listing, const struct fs_dirent *dirent);
    bool at_end; /* out: the last entry of the directory has been taken */
};

struct fs_space {
    uint64_t total_bytes, free_bytes, available_bytes;
    uint64_t total_files, free_files;
    uint32_t name_max;
};

/* A byte-range lock. Those of one owner merge, split and convert as fcntl(2)'s do. */
struct fs_lock {
    uint64_t owner;
    uint64_t start, end; /* inclusive; FS_OFFSET_MAX reaches past any end of file */
    int type;            /* F_RDLCK, F_WRLCK or F_UNLCK */
};

/* What an object's access control list says beyond its mode. */
struct fs_acl {
    uint32_t allowed; /* the permission bits that it withholds from nobody in their class */
    bool is_extended; /* it names users or groups, or has entries to hand down */
    uint8_t *list;    /* in the source's own form, or NULL; the caller frees it */
    size_t size;
};

#define FS_NO_ACL ((struct fs_acl){.allowed = 0777})

enum fs_feature {
    FS_HAS_LOCKS = 1 << 0, /* that other clients of the source see */
    FS_HAS_XATTRS = 1 << 1,
    FS_KEEPS_UNLINKED = 1 << 2, /* an open file outlives its last name */
    /* A handle needs no reference, and names the same object for a later process. */
    FS_LASTING_HANDLES = 1 << 3,

    /* Promises above that a source cannot keep. */

    /* Every caller acts as one user. Owners and modes are made up: changes to them do nothing. */
    FS_LACKS_MODES = 1 << 4,
    FS_LACKS_SPECIAL_FILES = 1 << 5, /* making a FIFO, socket or device gives -EPERM */
    /*
     * A name that has a backslash or is not UTF-8 gives -EINVAL. A path over 4,095 bytes, or a
     * symlink's target over 1,024, gives -ENAMETOOLONG. Names that differ in case may be one.
     */
    FS_LACKS_POSIX_NAMES = 1 << 6,
    /* Times are in steps of 100 ns, and ctime may be no more than a copy of mtime. */
    FS_LACKS_POSIX_TIMES = 1 << 7,
    /* An open file needs a name that this process has seen; other links do not help. */
    FS_LACKS_HANDLES = 1 << 8,
    /* A name that one client removes cannot be used again while another has it open. */
    FS_REMOVED_NAMES_LINGER = 1 << 9,

    FS_HAS_NO_OTHER_CLIENT = 1 << 12, /* so locks that stay in the guest are enough */

    /* What becomes of a stack when its process ends: see core/vault.h. */

    FS_HANDS_OVER_LOCKS = 1 << 13, /* they stand until the next process takes them again */
    FS_DEFERS_WRITES = 1 << 14,    /* a write may need this process until fsync: fs_defers */
    /* While the vault is resuming, a removed open file shows in its directory, under some name. */
    FS_SHOWS_REMOVED = 1 << 15,
    /*
     * Locks stand, and removed open files live on, for the next process on this host. A lookup of
     * such a file's fileid as FS_KEPT_NAME, in the root, finds it. No guest can send that name.
     */
    FS_KEEPS_DESCRIPTORS = 1 << 16,
};

/*
 * Names the contents of a regular file among all that its server holds, for every process and for
 * all time: a file that inherits the inode number or the name has another key.
 */
struct fs_content {
    /*
     * The bytes under this key never change, and many files may report it. A change made through
     * this file system gives the file another key, which need not be fixed.
     */
    bool fixed;
    uint8_t size;        /* 0: the file has no such name, and must not be cached */
    uint8_t device_size; /* of its first bytes, which a reboot of this host may change */
    uint8_t bytes[FS_HANDLE_MAX];
};

struct fs {
    const struct fs_ops *ops;
    const char *protocol; /* "NFSv4.2", "local", ... */
    unsigned features;    /* enum fs_feature */
    bool reserved_port;   /* connected from a port below 1024 */
};

/* All but the last group of members are set. core/fs.c has stand-ins for what a source lacks. */
struct fs_ops {
    /* Closes what the source holds for us and frees `fs`. No call is running and no file open. */
    void (*destroy)(struct fs *fs);
    /* Stops waiting for the NAS: calls that wait, now or later, give -EIO. Does not yield. */
    void (*abandon)(struct fs *fs);

    int (*root)(struct fs *fs, const struct fs_cred *cred, struct fs_entry *out);
    int (*lookup)(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                  const char *name, struct fs_entry *out);
    /* Drops one reference. Does not yield, and may be called from `emit`. */
    void (*forget)(struct fs *fs, const struct fs_handle *handle);

    /* In these two, `file` is an open regular file of that handle, or NULL. */
    int (*getattr)(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   struct fs_file *file, struct fs_attr *out);
    int (*setattr)(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   struct fs_file *file, const struct fs_change *change, struct fs_attr *out);
    /* Returns the target's length, and ends it with a NUL. */
    int (*readlink)(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    char out[FS_TARGET_MAX + 1]);
    int (*statfs)(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                  struct fs_space *out);

    /* Changes to names are stable when they return, or, on a local source, after fsyncdir. */

    /* Makes an object of any type, owned by the caller. -EEXIST if the name is taken. */
    int (*make)(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                const char *name, const struct fs_new *what, struct fs_entry *out);
    /* Makes a regular file and opens it, whatever `mode` allows. -EEXIST if the name is taken. */
    int (*create)(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                  const char *name, uint32_t mode, unsigned access, struct fs_entry *out,
                  struct fs_file **file);
    /* Gives the attributes of `handle` afterwards, and no new reference. */
    int (*link)(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                const struct fs_handle *dir, const char *name, struct fs_attr *out);
    int (*unlink)(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                  const char *name);
    int (*rmdir)(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                 const char *name);
    /* `flags` are renameat2's. -EINVAL for one that the source cannot honour atomically. */
    int (*rename)(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *from_dir,
                  const char *from_name, const struct fs_handle *to_dir, const char *to_name,
                  unsigned flags);

    /* Opens a regular file, checks the caller's access, and gives fresh attributes. */
    int (*open)(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                unsigned access, struct fs_attr *out, struct fs_file **file);
    /* Flushes, and frees `file` whatever it returns. The caller has released its locks. */
    int (*close)(struct fs *fs, struct fs_file *file);
    /* Of at most FS_IO_MAX bytes. A read is short only at the end of the file. */
    ssize_t (*read)(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset);
    /* A write is short only if the rest failed. `flags`: enum fs_write_flag. */
    ssize_t (*write)(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset,
                     unsigned flags);
    /*
     * What close(2) needs: other clients will see the writes made so far, through any open file of
     * this object. On a NAS that means stable. Like fsync, it reports a write that was
     * acknowledged and then lost, once to each file that was open at the time.
     */
    int (*flush)(struct fs *fs, struct fs_file *file);
    int (*fsync)(struct fs *fs, struct fs_file *file, unsigned flags);
    /* Makes every write so far stable. */
    int (*syncfs)(struct fs *fs);
    /* `mode` is fallocate(2)'s. -EOPNOTSUPP for one that the source lacks. */
    int (*fallocate)(struct fs *fs, struct fs_file *file, int mode, uint64_t offset,
                     uint64_t length);
    /* SEEK_DATA or SEEK_HOLE, as lseek(2). -EOPNOTSUPP if the source cannot see holes. */
    int64_t (*seek)(struct fs *fs, struct fs_file *file, uint64_t offset, int whence);
    /* Copies at the source, perhaps less than asked. -EOPNOTSUPP if it cannot. */
    int64_t (*copy)(struct fs *fs, struct fs_file *from, uint64_t from_offset, struct fs_file *to,
                    uint64_t to_offset, uint64_t length);

    int (*opendir)(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   struct fs_file **dir);
    void (*closedir)(struct fs *fs, struct fs_file *dir);
    /*
     * Offers entries to `emit`, "." and ".." among them: at least one unless the listing is at its
     * end. An entry that is neither added nor removed meanwhile appears exactly once.
     */
    int (*readdir)(struct fs *fs, struct fs_file *dir, struct fs_listing *listing);
    int (*fsyncdir)(struct fs *fs, struct fs_file *dir);

    /*
     * Takes, converts or releases a lock, or gives -EAGAIN; it never waits for the holder. An
     * owner's locks belong to the object, whichever of its open files they came through. Releasing
     * flushes first. If a lock is lost, I/O through the file that took it gives -EIO until the
     * owner releases it.
     */
    int (*lock)(struct fs *fs, struct fs_file *file, const struct fs_lock *lock);
    /* Replaces `lock` with one that stands in its way, or sets its type to F_UNLCK. */
    int (*test_lock)(struct fs *fs, struct fs_file *file, struct fs_lock *lock);

    /*
     * As the system calls, with names in full ("user.x"). A `size` of 0 asks for the length.
     * -EOPNOTSUPP for a namespace that the source lacks.
     */
    int (*getxattr)(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    const char *name, void *value, size_t size);
    int (*setxattr)(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    const char *name, const void *value, size_t size, int flags);
    int (*listxattr)(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                     char *names, size_t size);
    int (*removexattr)(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                       const char *name);

    /* A back end may leave the rest NULL. Call them through the functions below, which say more. */
    void (*content)(struct fs *fs, const struct fs_handle *handle, struct fs_file *file,
                    struct fs_content *out);
    bool (*recall)(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                   uint64_t *age, struct fs_attr *out);
    bool (*defers)(struct fs *fs, struct fs_file *file);
    int (*hold)(struct fs *fs);
    void (*release)(struct fs *fs);
    int (*check_writer)(struct fs *fs);
    bool (*lasts)(struct fs *fs, const struct fs_handle *handle);
    int (*get_acl)(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   struct fs_acl *out);
    int (*set_acl)(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   const void *list, size_t size);
    void (*note_log)(struct fs *fs, bool is_in_use);
    void (*note_data_dir)(struct fs *fs, const struct fs_handle *dir);
};

/* The key of an open file. Does not yield. By default a lasting handle is its own key. */
void fs_content(struct fs *fs, const struct fs_handle *handle, struct fs_file *file,
                struct fs_content *out);

/*
 * Gives a directory's attributes as our own last change to it left them, once, if the source's
 * reply had them and they are younger than `*age`, which it then sets. They reflect every call that
 * has returned, but not what other clients have done since. Does not yield.
 */
bool fs_recall(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
               uint64_t *age, struct fs_attr *out);

/* Whether a write that has been made to this object could end with the process. Does not yield. */
bool fs_defers(struct fs *fs, struct fs_file *file);

/*
 * Called on the top of a stack. Layers that acknowledge changes before they pass them on hand down
 * all that they have, and keep nothing back until fs_release. On failure nothing is held.
 */
YIELDS int fs_hold(struct fs *fs);
void fs_release(struct fs *fs);

/* Asks the source whether this share may still change it. -EROFS if another has taken over. */
YIELDS int fs_check_writer(struct fs *fs);

/* FS_LASTING_HANDLES, for one handle: a layer may add some that do not last. Does not yield. */
bool fs_handle_lasts(struct fs *fs, const struct fs_handle *handle);

/*
 * Not of a symlink. FS_NO_ACL if the source shows none. With FS_LACKS_MODES, a list is extended if
 * it admits anybody but the owner.
 */
YIELDS int fs_get_acl(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                      struct fs_acl *out);
/*
 * Sets a list that fs_get_acl gave, and with it the mode's permission bits; -EINVAL if that was on
 * another kind of source. NULL sets one that is not extended, after which the mode may be 0700.
 * Some servers ignore this.
 */
YIELDS int fs_set_acl(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                      const void *list, size_t size);

/* A layer tells those below whether it may leave a log of writes that they have not seen. */
YIELDS void fs_note_log(struct fs *fs, bool is_in_use);

/*
 * For as long as the caller holds `dir`, no file in it is a symlink, whatever its bytes. This
 * matters to a source that keeps symlinks as files. Does not yield.
 */
void fs_note_data_dir(struct fs *fs, const struct fs_handle *dir);

bool fs_handle_equal(const struct fs_handle *a, const struct fs_handle *b);
uint64_t fs_handle_hash(const struct fs_handle *handle);

bool fs_cred_equal(const struct fs_cred *a, const struct fs_cred *b);

/* Returns 0 for a name as defined above, else -EINVAL or -ENAMETOOLONG. */
int fs_check_name(const char *name, size_t length);

/* This process's own user and groups, for commands that act as whoever ran them. */
void fs_cred_of_process(struct fs_cred *out);

/* Stand-ins: the first two do nothing, the rest give -EOPNOTSUPP. */
void fs_no_forget(struct fs *fs, const struct fs_handle *handle);
int fs_no_fsyncdir(struct fs *fs, struct fs_file *dir);
int fs_no_fallocate(struct fs *fs, struct fs_file *file, int mode, uint64_t offset,
                    uint64_t length);
int64_t fs_no_seek(struct fs *fs, struct fs_file *file, uint64_t offset, int whence);
int64_t fs_no_copy(struct fs *fs, struct fs_file *from, uint64_t from_offset, struct fs_file *to,
                   uint64_t to_offset, uint64_t length);
int fs_no_lock(struct fs *fs, struct fs_file *file, const struct fs_lock *lock);
int fs_no_test_lock(struct fs *fs, struct fs_file *file, struct fs_lock *lock);
int fs_no_getxattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   const char *name, void *value, size_t size);
int fs_no_setxattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   const char *name, const void *value, size_t size, int flags);
int fs_no_listxattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    char *names, size_t size);
int fs_no_removexattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                      const char *name);
