// What the parts of the shim share.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/types.h>
#include <unistd.h>

#define REAL(name)                                                                                                     \
    ({                                                                                                                 \
        static __typeof__(name) *_Atomic found;                                                                        \
        found ? found : (found = dlsym(RTLD_NEXT, #name));                                                             \
    })

#define HIDDEN __attribute__((visibility("hidden")))

enum { PORTS = 1 << 16, DESCRIPTORS = 1 << 16 };

static inline int is_tracked(int descriptor) { return descriptor >= 0 && descriptor < DESCRIPTORS; }

// The file that CHAOS_CONTROL names. The test changes it while the server runs.
struct control {
    int64_t clock_offset_ms;
    int64_t sync_delay_ms;
    // The errno with which writes and creations fail, and the one for syncs. 0 on a sound disk.
    int64_t write_error;
    int64_t sync_error;
    int64_t has_bad_sectors;
    int64_t read_delay_us;
    uint8_t port_is_cut[PORTS];
};

// Never null: it is all zeros until the file is mapped.
HIDDEN extern const volatile struct control *control;

HIDDEN _Noreturn void die(const char *doing);

// Stands for the descriptor's own position, where an offset is expected.
enum { CURRENT = -1 };

// Returns -1, with errno set, if the write must fail. Otherwise it notes what the write will overwrite, and returns 0.
HIDDEN int before_write(int file, off_t offset, size_t bytes);

HIDDEN void delay_read(int file, off_t offset, size_t bytes);
HIDDEN void note_read_ahead(int file, off_t offset, size_t bytes);
