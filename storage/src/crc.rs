//! Has a shared RocksDB compute CRC-32C with the processor's instruction.
//!
//! On x86, RocksDB uses that instruction only if it was compiled for it, which a portable build is not. Every byte of
//! both write-ahead logs then goes through tables, which is a twentieth of the work of a write. The dynamic linker
//! prefers the program's function of the same name, and this one asks the processor what it has.

/// `rocksdb::crc32c::Extend`. It returns the checksum of `data` appended to the bytes whose checksum is `crc`.
///
/// # Safety
/// `data` points to `length` bytes, or `length` is zero.
#[unsafe(export_name = "_ZN7rocksdb6crc32c6ExtendEjPKcm")]
unsafe extern "C" fn extend(crc: u32, data: *const u8, length: usize) -> u32 {
    // SAFETY: as the caller promises.
    if length == 0 { crc } else { crc32c::crc32c_append(crc, unsafe { std::slice::from_raw_parts(data, length) }) }
}

#[cfg(test)]
mod tests {
    use nix::libc::{RTLD_DEFAULT, RTLD_NEXT, c_void, dlsym};
    use rand::{Rng, SeedableRng, rngs::StdRng};

    type Extend = unsafe extern "C" fn(u32, *const u8, usize) -> u32;

    fn find(scope: *mut c_void) -> Extend {
        // SAFETY: the name spells out the arguments, and an absent function is null.
        let found = unsafe {
            std::mem::transmute::<*mut c_void, Option<Extend>>(dlsym(
                scope,
                c"_ZN7rocksdb6crc32c6ExtendEjPKcm".as_ptr(),
            ))
        };
        found.expect("RocksDB has the function")
    }

    #[test]
    fn it_takes_the_place_of_rocksdbs_own_and_agrees_with_that_at_every_length_and_alignment() {
        let (in_use, replaced) = (find(RTLD_DEFAULT), find(RTLD_NEXT));
        assert_ne!(in_use as usize, replaced as usize);
        let mut random = StdRng::seed_from_u64(1);
        let bytes: Vec<u8> = (0..100_008).map(|_| random.random()).collect();
        for length in (0..1000).chain((1000..100_000).step_by(997)) {
            for start in 0..8 {
                let (crc, data) = (random.random(), bytes[start..start + length].as_ptr());
                // SAFETY: `data` has that length.
                unsafe { assert_eq!(in_use(crc, data, length), replaced(crc, data, length)) };
            }
        }
        // SAFETY: the length is zero.
        assert_eq!(unsafe { in_use(7, std::ptr::null(), 0) }, 7);
    }
}
