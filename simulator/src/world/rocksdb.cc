// The C++ half of rocksdb.rs, which says what this is for.

#include <rocksdb/env.h>
#include <rocksdb/options.h>
#include <util/random.h>

using namespace rocksdb;

struct rocksdb_options_t {
    Options rep;
};

using Work = void (*)(void *);

extern "C" {
void simulator_schedule(Work work, Work cancel, void *argument, void *tag, int priority);
int simulator_unschedule(void *tag, int priority);
}

namespace {

class ThreadlessEnv : public EnvWrapper {
  public:
    using EnvWrapper::EnvWrapper;

    const char *Name() const override { return "ThreadlessEnv"; }

    void Schedule(Work work, void *argument, Priority priority, void *tag, Work cancel) override {
        simulator_schedule(work, cancel, argument, tag, priority);
    }

    int UnSchedule(void *tag, Priority priority) override { return simulator_unschedule(tag, priority); }

    int GetBackgroundThreads(Priority priority) override { return priority == HIGH || priority == LOW; }
    void SetBackgroundThreads(int, Priority) override {}
    void IncBackgroundThreadsIfNeeded(int, Priority) override {}
};

} // namespace

extern "C" void simulator_adapt_options(rocksdb_options_t *options) {
    options->rep.env = new ThreadlessEnv(options->rep.env);
    options->rep.max_file_opening_threads = 1;
    // It starts from the thread's address, and decides how much memory a memtable takes.
    Random::GetTLSInstance()->Reset(1);
}
