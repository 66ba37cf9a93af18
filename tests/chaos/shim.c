// Loaded into a server with LD_PRELOAD, so that a test can step its clock and cut its links. disk.c does the same for
// its disk, and tests/src/machine.rs is the other side. Linux only.

#include "shim.h"
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <time.h>

static struct control unmapped;
const volatile struct control *control = &unmapped;

// For each socket that this process dialled: the port, and whether bytes are missing from its stream.
static _Atomic uint16_t dialled_port[DESCRIPTORS];
static _Atomic uint8_t has_gap[DESCRIPTORS];

void die(const char *doing) {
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
    if (result == 0 && clock == CLOCK_REALTIME) {
        int64_t nanos = time->tv_sec * 1000000000 + time->tv_nsec + control->clock_offset_ms * 1000000;
        *time = (struct timespec){nanos / 1000000000, nanos % 1000000000};
    }
    return result;
}

int connect(int socket, __CONST_SOCKADDR_ARG address, socklen_t length) {
    if (is_tracked(socket) && address.__sockaddr__->sa_family == AF_INET) {
        has_gap[socket] = 0;
        dialled_port[socket] = ntohs(address.__sockaddr_in__->sin_port);
    }
    return REAL(connect)(socket, address, length);
}

int close(int descriptor) {
    if (is_tracked(descriptor)) dialled_port[descriptor] = 0;
    note_read_ahead(descriptor, 0, 0);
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

ssize_t write(int target, const void *data, size_t bytes) {
    return intercept(target, bytes) ?: before_write(target, CURRENT, bytes) ?: REAL(write)(target, data, bytes);
}

ssize_t send(int socket, const void *data, size_t bytes, int flags) {
    return intercept(socket, bytes) ?: REAL(send)(socket, data, bytes, flags);
}

ssize_t writev(int target, const struct iovec *parts, int count) {
    size_t bytes = total(parts, count);
    return intercept(target, bytes) ?: before_write(target, CURRENT, bytes) ?: REAL(writev)(target, parts, count);
}

ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
    return intercept(socket, total(message->msg_iov, message->msg_iovlen)) ?: REAL(sendmsg)(socket, message, flags);
}
