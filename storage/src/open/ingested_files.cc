// The C++ half of ingested_files.rs, which says what this is for.

#include <rocksdb/file_system.h>
#include <utility>

using namespace rocksdb;

namespace {

// RocksDB deletes the files of a failed ingest on the thread that asked for it.
thread_local bool is_holding = false;
thread_local std::vector<std::string> held;

class HoldingFileSystem : public FileSystemWrapper {
  public:
    using FileSystemWrapper::FileSystemWrapper;

    const char *Name() const override { return "HoldingFileSystem"; }

    IOStatus DeleteFile(const std::string &path, const IOOptions &options, IODebugContext *debug) override {
        if (!is_holding) return target()->DeleteFile(path, options, debug);
        held.push_back(path);
        return IOStatus::OK();
    }
};

} // namespace

std::shared_ptr<FileSystem> holding_file_system() { return std::make_shared<HoldingFileSystem>(FileSystem::Default()); }

extern "C" {

void rangebase_hold_deletions() { is_holding = true; }

void rangebase_release_deletions(bool keeps_files) {
    is_holding = false;
    for (const auto &path : std::exchange(held, {})) {
        if (!keeps_files) FileSystem::Default()->DeleteFile(path, IOOptions(), nullptr).PermitUncheckedError();
    }
}
}
