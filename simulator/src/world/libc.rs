//! The functions of the C library that this program answers itself: clocks, random numbers, waiting and syncs.
//!
//! So the servers' code and all its libraries are simulated as they are, and no new call of `Instant::now` or new hash
//! map can slip past the seed. RocksDB has other ways to the time and to random ids, which reach only its own files.
//! Outside a simulation, those that the rest of this program needs pass their call on to the kernel.

use super::agenda::now;
use super::machine::whose_clocks;
use super::process::running;
use super::{dice, rocksdb, trace};
use nix::errno::Errno;
use nix::libc::{self, c_char, c_int, c_uint, c_void, syscall};
use std::os::fd::BorrowedFd;
use std::time::Duration;

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> c_int {
    let shown = match (whose_clocks(), clock) {
        (Some(machine), libc::CLOCK_MONOTONIC) => machine.monotonic_clock(),
        (Some(machine), libc::CLOCK_REALTIME) => machine.wall_clock(),
        (None, libc::CLOCK_MONOTONIC) if dice::is_seeded() => now(),
        // SAFETY: the caller's arguments.
        _ => return unsafe { syscall(libc::SYS_clock_gettime, clock, time) } as c_int,
    };
    // SAFETY: the caller lends the place.
    unsafe { time.write(libc::timespec { tv_sec: shown.as_secs() as _, tv_nsec: shown.subsec_nanos().into() }) };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(bytes: *mut c_void, length: usize, flags: c_uint) -> isize {
    // SAFETY: the caller lends `length` bytes.
    unsafe {
        if length == 0 || !dice::is_seeded() {
            return syscall(libc::SYS_getrandom, bytes, length, flags) as isize;
        }
        bytes.write_bytes(0, length);
        dice::fill(std::slice::from_raw_parts_mut(bytes.cast(), length));
    }
    length as isize
}

/// Only a runtime that has nothing to do calls it.
#[unsafe(no_mangle)]
unsafe extern "C" fn epoll_wait(poll: c_int, events: *mut libc::epoll_event, most: c_int, timeout_ms: c_int) -> c_int {
    let Some(process) = running() else {
        // SAFETY: the caller's arguments, and no signal mask.
        return unsafe { syscall(libc::SYS_epoll_pwait, poll, events, most, timeout_ms, 0_usize, 0_usize) } as c_int;
    };
    process.park(u64::try_from(timeout_ms).ok().map(Duration::from_millis));
    0
}

/// Only RocksDB calls it, and mostly to wait for a job of its own. A wait may end for no reason, so its caller looks
/// again.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_cond_wait(_: *mut libc::pthread_cond_t, mutex: *mut libc::pthread_mutex_t) -> c_int {
    // SAFETY: the caller holds the mutex, and gets it back.
    unsafe {
        libc::pthread_mutex_unlock(mutex);
        if !running().is_some_and(rocksdb::run_a_job) {
            std::thread::sleep(Duration::from_millis(10));
        }
        libc::pthread_mutex_lock(mutex)
    }
}

#[unsafe(no_mangle)]
extern "C" fn fsync(file: c_int) -> c_int {
    // SAFETY: it takes a number.
    let Some(process) = running() else { return unsafe { syscall(libc::SYS_fsync, file) } as c_int };
    let machine = process.machine;
    match process.is_alive().then(|| machine.at_sync.take()).flatten() {
        Some((0, strike)) => strike(),
        Some((others, strike)) => machine.at_sync.set(Some((others - 1, strike))),
        None => {}
    }
    if !process.is_alive() {
        return 0;
    }
    if now() < machine.syncs_fail_until.get() && dice::chance(0.3) {
        trace::note("a sync fails");
        machine.has_failed_a_sync.set(true);
        Errno::EIO.set();
        return -1;
    }
    // SAFETY: the caller's file is open during the call.
    let file = unsafe { BorrowedFd::borrow_raw(file) }.try_clone_to_owned();
    file.and_then(|file| machine.disk.borrow_mut().note_sync(file.into())).expect("the scratch folder works");
    0
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(file: c_int) -> c_int {
    fsync(file)
}

/// RocksDB would set megabytes aside for each log.
#[unsafe(no_mangle)]
extern "C" fn fallocate(_: c_int, _: c_int, _: libc::off_t, _: libc::off_t) -> c_int {
    0
}

/// RocksDB writes the name into each SSTable, whose size must be the same on every machine.
#[unsafe(no_mangle)]
unsafe extern "C" fn gethostname(name: *mut c_char, length: usize) -> c_int {
    if length > 0 {
        // SAFETY: the caller lends `length` bytes.
        unsafe { name.write(0) };
    }
    0
}

/// Every disk has a terabyte free.
#[unsafe(no_mangle)]
unsafe extern "C" fn statvfs(_: *const c_char, disk: *mut libc::statvfs) -> c_int {
    // SAFETY: the caller lends the place, and the structure is all numbers.
    let disk = unsafe {
        disk.write_bytes(0, 1);
        &mut *disk
    };
    (disk.f_bsize, disk.f_frsize, disk.f_blocks, disk.f_bfree, disk.f_bavail) = (4096, 4096, 1 << 29, 1 << 28, 1 << 28);
    0
}
