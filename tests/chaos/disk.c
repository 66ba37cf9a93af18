// The disk under the folder that CHAOS_DATA names: it fails on demand, and notes what a power cut could undo.
//
// A file's attribute `user.synced` is its length at its last sync. Changes to names, overwritten bytes and syncs go to
// CHAOS_DATA.journal, which tests/src/journal.rs reads. A file that loses a name is kept as CHAOS_DATA.deleted/INODE.
// Whatever escapes these notes counts as durable, which is an outcome that a real disk may give too.
// Without CHAOS_DATA nothing is noted, and writes do not fail.

#include "shim.h"
#include <libgen.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#undef fread_unlocked

enum kind { SYNC = 1, OVERWRITE, CREATE, MAKE_FOLDER, UNLINK, REMOVE_FOLDER, RENAME };

// Its size divides a page, so that kill -9 cannot tear one.
struct record {
    uint64_t kind, inode;
    union {
        uint64_t records_covered;
        struct {
            uint64_t offset, length;
        };
        struct {
            uint64_t folder, new_folder, replaced_inode;
        };
    };
    // The overwritten bytes; or the name and then the new name, each ended by a NUL.
    char bytes[216];
};
_Static_assert(sizeof(struct record) == 256, "tests/src/journal.rs reads records of this size");

static char data_folder[PATH_MAX / 2];
static int journal = -1;
static pthread_mutex_t synced_length_lock = PTHREAD_MUTEX_INITIALIZER;

__attribute__((constructor)) static void open_journal(void) {
    char path[PATH_MAX];
    if (!getenv("CHAOS_DATA")) return;
    snprintf(data_folder, sizeof data_folder, "%s", getenv("CHAOS_DATA"));
    snprintf(path, sizeof path, "%s.journal", data_folder);
    journal = REAL(open)(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (journal < 0) die("shim: cannot open the journal of CHAOS_DATA");
}

static void append(const struct record *record) {
    if (REAL(write)(journal, record, sizeof *record) != sizeof *record) die("shim: cannot write the journal");
}

static int fail(int error) {
    errno = error;
    return -1;
}

static int is_data_path(const char *path) {
    size_t length = strlen(data_folder);
    return journal >= 0 && strncmp(path, data_folder, length) == 0 && (path[length] == '/' || path[length] == 0);
}

// Asks the kernel each time, since descriptors are copied and closed in ways that the shim does not see.
static int is_data_file(int file) {
    if (journal < 0) return 0;
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 && is_data_path(path);
}

// ---- Syncs

static int64_t synced_length(int file) {
    int64_t length = 0;
    fgetxattr(file, "user.synced", &length, sizeof length);
    return length;
}

// Raises the synced length to `at_least`, and lowers it to the file's length: a truncation is durable at once.
// An attribute follows the file through renames and links.
static void update_synced_length(int file, int64_t at_least) {
    struct stat now;
    pthread_mutex_lock(&synced_length_lock);
    int64_t old = synced_length(file), length = old > at_least ? old : at_least;
    if (fstat(file, &now) == 0 && now.st_size < length) length = now.st_size;
    if (length != old && fsetxattr(file, "user.synced", &length, sizeof length, 0) != 0)
        die("shim: the scratch folder's file system must support user attributes");
    pthread_mutex_unlock(&synced_length_lock);
}

// A sync covers what was there when it began.
static int sync_and_note(int file, int (*sync)(int)) {
    if (journal < 0) return sync(file);
    struct stat before, noted;
    if (fstat(file, &before) != 0 || fstat(journal, &noted) != 0) return -1;
    for (int64_t waited_ms = 0; waited_ms < control->sync_delay_ms; waited_ms += 5) usleep(5000);
    int error = control->sync_error;
    if (error && is_data_file(file)) return fail(error);
    int64_t most_bytes = INT64_MAX;
    fgetxattr(file, "user.syncable", &most_bytes, sizeof most_bytes);
    if (before.st_size - synced_length(file) > most_bytes) return fail(EIO);
    if (sync(file) != 0) return -1;
    if (S_ISREG(before.st_mode)) update_synced_length(file, before.st_size);
    append(&(struct record){SYNC, before.st_ino, .records_covered = noted.st_size / sizeof(struct record)});
    return 0;
}

int fsync(int file) { return sync_and_note(file, REAL(fsync)); }

int fdatasync(int file) { return sync_and_note(file, REAL(fdatasync)); }

// ---- Writes

static int write_error(int file) {
    int error = control->write_error;
    return error && is_data_file(file) ? error : 0;
}

static void note_overwrite(int file, ino_t inode, off_t offset, off_t end) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    // The server's own descriptor may be for writing only.
    int reader = REAL(open)(link, O_RDONLY | O_CLOEXEC);
    while (reader >= 0 && offset < end) {
        struct record record = {OVERWRITE, inode, .offset = offset};
        size_t wanted = end - offset < (off_t)sizeof record.bytes ? (size_t)(end - offset) : sizeof record.bytes;
        ssize_t length = REAL(pread)(reader, record.bytes, wanted, offset);
        if (length <= 0) break;
        record.length = length;
        append(&record);
        offset += length;
    }
    if (reader >= 0) close(reader);
}

int before_write(int file, off_t offset, size_t bytes) {
    struct stat now;
    if (fstat(file, &now) != 0 || !S_ISREG(now.st_mode)) return 0;
    int error = write_error(file);
    if (error) return fail(error);
    if (offset == CURRENT) offset = lseek(file, 0, SEEK_CUR);
    if (offset < now.st_size && !(fcntl(file, F_GETFL) & O_APPEND) && is_data_file(file)) {
        off_t end = offset + bytes, synced = synced_length(file);
        note_overwrite(file, now.st_ino, offset, end < synced ? end : synced);
    }
    return 0;
}

ssize_t pwrite(int file, const void *data, size_t bytes, off_t offset) {
    return before_write(file, offset, bytes) ?: REAL(pwrite)(file, data, bytes, offset);
}

int ftruncate(int file, off_t length) {
    if (REAL(ftruncate)(file, length) != 0) return -1;
    update_synced_length(file, 0);
    return 0;
}

int fallocate(int file, int mode, off_t offset, off_t length) {
    int error = write_error(file);
    return error ? fail(error) : REAL(fallocate)(file, mode, offset, length);
}

int posix_fallocate(int file, off_t offset, off_t length) {
    return write_error(file) ?: REAL(posix_fallocate)(file, offset, length);
}

// ---- Reads

// Returns -1, with errno set, if the read touches a range in the file's attribute `user.unreadable`.
static int before_read(int file, off_t offset, size_t bytes) {
    if (!control->has_bad_sectors) return 0;
    struct {
        uint64_t start, end;
    } ranges[64];
    struct stat now;
    ssize_t size = fgetxattr(file, "user.unreadable", ranges, sizeof ranges);
    if (size <= 0 || fstat(file, &now) != 0) return 0;
    uint64_t start = offset == CURRENT ? lseek(file, 0, SEEK_CUR) : offset, end = start + bytes;
    if (end > (uint64_t)now.st_size) end = now.st_size;
    for (size_t index = 0; index < size / sizeof *ranges; index++)
        if (start < end && start < ranges[index].end && ranges[index].start < end) return fail(EIO);
    return 0;
}

ssize_t read(int file, void *data, size_t bytes) {
    return before_read(file, CURRENT, bytes) ?: REAL(read)(file, data, bytes);
}

ssize_t pread(int file, void *data, size_t bytes, off_t offset) {
    delay_read(file, offset, bytes);
    return before_read(file, offset, bytes) ?: REAL(pread)(file, data, bytes, offset);
}

ssize_t readahead(int file, off64_t offset, size_t bytes) {
    delay_read(file, offset, bytes);
    note_read_ahead(file, offset, bytes);
    return before_read(file, offset, bytes) ?: REAL(readahead)(file, offset, bytes);
}

// RocksDB reads its logs and MANIFEST this way, and the C library's own call of read() does not pass through the shim.
size_t fread_unlocked(void *data, size_t size, size_t count, FILE *stream) {
    if (control->has_bad_sectors && before_read(fileno(stream), ftello(stream), size * count) != 0) {
        stream->_flags |= _IO_ERR_SEEN;
        return 0;
    }
    return REAL(fread_unlocked)(data, size, count, stream);
}

// ---- Names

// A name in a folder. The folder goes by its inode, as it may be renamed later.
struct name {
    int is_data;
    ino_t folder;
    char text[NAME_MAX + 1];
    // What has the name now, or 0.
    ino_t inode;
};

static struct name look_up(int base, const char *path) {
    struct name name = {0};
    char whole[PATH_MAX], copy[PATH_MAX], folder[PATH_MAX + sizeof name.text + 1];
    struct stat found;
    if (base == AT_FDCWD || path[0] == '/') snprintf(whole, sizeof whole, "%s", path);
    else snprintf(whole, sizeof whole, "/proc/self/fd/%d/%s", base, path);
    snprintf(name.text, sizeof name.text, "%s", basename(strcpy(copy, whole)));
    if (!realpath(dirname(strcpy(copy, whole)), folder) || stat(folder, &found) != 0) return name;
    name.folder = found.st_ino;
    name.is_data = is_data_path(strcat(strcat(folder, "/"), name.text));
    if (lstat(whole, &found) == 0) name.inode = found.st_ino;
    return name;
}

static void note_name(enum kind kind, const struct name *name, const struct name *new) {
    struct record record = {kind, name->inode, .folder = name->folder};
    if (new) record.new_folder = new->folder, record.replaced_inode = new->inode;
    size_t length = snprintf(record.bytes, sizeof record.bytes, "%s%c%s", name->text, 0, new ? new->text : "");
    if (length >= sizeof record.bytes) die("shim: a name is too long for the journal");
    append(&record);
}

static void keep_deleted(int base, const char *path, ino_t inode) {
    char kept[PATH_MAX];
    snprintf(kept, sizeof kept, "%s.deleted/%ju", data_folder, (uintmax_t)inode);
    REAL(linkat)(base, path, AT_FDCWD, kept, 0);
}

// Runs `call`, which may give something the name `path`. A new name is noted afterwards, once it has an inode.
#define CREATING(kind, base, path, call)                                                                               \
    ({                                                                                                                 \
        struct name name = look_up(base, path);                                                                        \
        int is_new = name.is_data && !name.inode, error = is_new ? control->write_error : 0;                           \
        int result = error ? fail(error) : (call);                                                                     \
        if (result >= 0 && is_new) name = look_up(base, path), note_name(kind, &name, NULL);                           \
        result;                                                                                                        \
    })

int openat(int base, const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    int file = flags & O_CREAT ? CREATING(CREATE, base, path, REAL(openat)(base, path, flags, mode))
                               : REAL(openat)(base, path, flags, mode);
    if (file >= 0 && flags & O_TRUNC) update_synced_length(file, 0);
    return file;
}

int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    return openat(AT_FDCWD, path, flags, mode);
}

int mkdir(const char *path, mode_t mode) { return CREATING(MAKE_FOLDER, AT_FDCWD, path, REAL(mkdir)(path, mode)); }

int linkat(int old_base, const char *old, int base, const char *path, int flags) {
    return CREATING(CREATE, base, path, REAL(linkat)(old_base, old, base, path, flags));
}

int link(const char *old, const char *path) { return linkat(AT_FDCWD, old, AT_FDCWD, path, 0); }

// A removal or a rename is noted beforehand, so that kill -9 cannot hide it. The reader checks that it took place.
int unlinkat(int base, const char *path, int flags) {
    struct name name = look_up(base, path);
    if (name.is_data && name.inode) {
        keep_deleted(base, path, name.inode);
        note_name(flags & AT_REMOVEDIR ? REMOVE_FOLDER : UNLINK, &name, NULL);
    }
    return REAL(unlinkat)(base, path, flags);
}

int unlink(const char *path) { return unlinkat(AT_FDCWD, path, 0); }

int rmdir(const char *path) { return unlinkat(AT_FDCWD, path, AT_REMOVEDIR); }

int renameat2(int old_base, const char *old_path, int new_base, const char *new_path, unsigned flags) {
    struct name old = look_up(old_base, old_path), new = look_up(new_base, new_path);
    // With a flag, an existing name is never replaced.
    if (old.is_data && new.is_data && old.inode && !(flags && new.inode)) {
        if (new.inode) keep_deleted(new_base, new_path, new.inode);
        note_name(RENAME, &old, &new);
    }
    return REAL(renameat2)(old_base, old_path, new_base, new_path, flags);
}

int renameat(int old_base, const char *old_path, int new_base, const char *new_path) {
    return renameat2(old_base, old_path, new_base, new_path, 0);
}

int rename(const char *old_path, const char *new_path) { return renameat(AT_FDCWD, old_path, AT_FDCWD, new_path); }

_Static_assert(sizeof(off_t) == sizeof(off64_t), "each 64-bit form is the same function");
#define ALSO_64(name) __typeof__(name##64) name##64 __attribute__((alias(#name)))
ALSO_64(open);
ALSO_64(openat);
ALSO_64(pread);
ALSO_64(pwrite);
ALSO_64(ftruncate);
ALSO_64(fallocate);
ALSO_64(posix_fallocate);
