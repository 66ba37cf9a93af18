// Makes each read of an SSTable or a blob file wait, as on a slow disk. Reads of several threads wait side by side.
//
// A compaction or a scan asks the kernel to read ahead, and then takes those bytes block by block. The request waits
// once, and the blocks do not.

#include "shim.h"
#include <limits.h>
#include <string.h>

// For each descriptor: the bytes that were last read ahead.
static _Atomic int64_t ahead_start[DESCRIPTORS], ahead_end[DESCRIPTORS];

static int holds_cells(int file) {
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 && (strstr(path, ".sst") || strstr(path, ".blob"));
}

void delay_read(int file, off_t offset, size_t bytes) {
    int64_t delay_us = control->read_delay_us;
    if (delay_us == 0 || !is_tracked(file)) return;
    int is_read_ahead = ahead_start[file] <= offset && offset + (int64_t)bytes <= ahead_end[file];
    if (!is_read_ahead && holds_cells(file)) usleep(delay_us);
}

void note_read_ahead(int file, off_t offset, size_t bytes) {
    if (!is_tracked(file)) return;
    ahead_start[file] = offset;
    ahead_end[file] = offset + bytes;
}
