// Loaded into a server with LD_PRELOAD, so that a test can step its clock, cut its links, slow its disk and
// learn which bytes a power cut would leave. tests/src/machine.rs is the other side. Linux only.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#define REAL(name)                                                                                                     \
    ({                                                                                                                 \
        static __typeof__(name) *_Atomic found;                                                                        \
        found ? found : (found = dlsym(RTLD_NEXT, #name));                                                             \
    })

enum { DESCRIPTORS = 1 << 16, PORTS = 1 << 16 };

// The file that CHAOS_CONTROL names. The test changes it while the server runs.
struct control {
    int64_t clock_offset_ms;
    int64_t sync_delay_ms;
    uint8_t port_is_cut[PORTS];
};

static const volatile struct control *control;

// For each socket that this process dialled: the port, and whether bytes are missing from its stream.
static _Atomic uint16_t dialled_port[DESCRIPTORS];
static _Atomic uint8_t has_gap[DESCRIPTORS];

static void die(const char *doing) {
    perror(doing);
    abort();
}

__attribute__((constructor)) static void map_control(void) {
    const char *path = getenv("CHAOS_CONTROL");
    int file = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    void *page = mmap(NULL, sizeof(struct control), PROT_READ, MAP_SHARED, file, 0);
    if (page == MAP_FAILED) die("shim: cannot map CHAOS_CONTROL");
    control = page;
    close(file);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = REAL(clock_gettime)(clock, time);
    if (result == 0 && clock == CLOCK_REALTIME && control) {
        int64_t nanos = time->tv_sec * 1000000000 + time->tv_nsec + control->clock_offset_ms * 1000000;
        *time = (struct timespec){nanos / 1000000000, nanos % 1000000000};
    }
    return result;
}

// Notes on the file how long it was when the sync began. An attribute follows the file through renames and links.
static int sync_and_note(int file, int (*sync)(int)) {
    struct stat before;
    if (fstat(file, &before) != 0) return -1;
    for (int64_t waited_ms = 0; waited_ms < control->sync_delay_ms; waited_ms += 5) usleep(5000);
    if (sync(file) != 0) return -1;
    int64_t length = before.st_size;
    if (S_ISREG(before.st_mode) && fsetxattr(file, "user.synced", &length, sizeof length, 0) != 0)
        die("shim: the scratch folder's file system must support user attributes");
    return 0;
}

int fsync(int file) { return sync_and_note(file, REAL(fsync)); }

int fdatasync(int file) { return sync_and_note(file, REAL(fdatasync)); }

static int is_tracked(int socket) { return socket >= 0 && socket < DESCRIPTORS; }

int connect(int socket, __CONST_SOCKADDR_ARG address, socklen_t length) {
    if (is_tracked(socket) && address.__sockaddr__->sa_family == AF_INET) {
        has_gap[socket] = 0;
        dialled_port[socket] = ntohs(address.__sockaddr_in__->sin_port);
    }
    return REAL(connect)(socket, address, length);
}

int close(int descriptor) {
    if (is_tracked(descriptor)) dialled_port[descriptor] = 0;
    return REAL(close)(descriptor);
}

// Bytes for a cut port vanish, and neither side is told. Once the link is back, a stream with a gap is reset.
// Returns 0 if the bytes should really be sent.
static ssize_t intercept(int socket, size_t bytes) {
    uint16_t port = is_tracked(socket) ? dialled_port[socket] : 0;
    if (port == 0) return 0;
    if (control->port_is_cut[port]) {
        has_gap[socket] = 1;
        return bytes;
    }
    if (!has_gap[socket]) return 0;
    errno = ECONNRESET;
    return -1;
}

static size_t total(const struct iovec *parts, size_t count) {
    size_t bytes = 0;
    while (count--) bytes += parts[count].iov_len;
    return bytes;
}

ssize_t write(int socket, const void *data, size_t bytes) {
    return intercept(socket, bytes) ?: REAL(write)(socket, data, bytes);
}

ssize_t send(int socket, const void *data, size_t bytes, int flags) {
    return intercept(socket, bytes) ?: REAL(send)(socket, data, bytes, flags);
}

ssize_t writev(int socket, const struct iovec *parts, int count) {
    return intercept(socket, total(parts, count)) ?: REAL(writev)(socket, parts, count);
}

ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
    return intercept(socket, total(message->msg_iov, message->msg_iovlen)) ?: REAL(sendmsg)(socket, message, flags);
}
