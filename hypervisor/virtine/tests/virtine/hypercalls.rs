// SPDX-License-Identifier: MIT OR Apache-2.0

//! Grants, and the checks on what a guest passes.

use std::io::{self, Read, Write, pipe};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use virtine::{Error, Grants, Hypercall, virtine};

const READ: u32 = Hypercall::READ.number();
const WRITE: u32 = Hypercall::WRITE.number();

/// Where a request's pointer points.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
enum At {
    Heap,
    Code,
    Address(u64),
}

#[virtine(memory = 4 << 20, time_limit = Duration::from_secs(2))]
fn transfer(number: u32, descriptor: i32, at: At, length: u64) -> (i64, Vec<u8>) {
    let mut buffer = b"ping".repeat(length.min(1 << 20).div_ceil(4).try_into().unwrap());
    let pointer = match at {
        At::Heap => buffer.as_mut_ptr() as u64,
        At::Code => virtine::is_inside as *const () as u64,
        At::Address(address) => address,
    };
    // SAFETY: the host is to refuse whatever is not.
    let result = unsafe { libc::syscall(number.into(), descriptor, pointer, length) };
    (result, buffer.into_iter().take(4).collect())
}

#[virtine]
fn ask(id: u16, input: &[u8], room: usize) -> Result<Vec<u8>, Option<i32>> {
    let mut output = vec![0; room];
    let length = virtine::hypercall(id, input, &mut output).map_err(|e| e.raw_os_error())?;
    Ok(output[..length].into())
}

#[test]
fn everything_is_refused_by_default() {
    needs_kvm!();
    let (reader, writer) = pipe().unwrap();
    for (hypercall, fd) in
        [(Hypercall::READ, reader.as_raw_fd()), (Hypercall::WRITE, writer.as_raw_fd())]
    {
        let error = transfer(hypercall.number(), fd, At::Heap, 4).unwrap_err();
        assert!(
            matches!(error, Error::Refused { hypercall: h, descriptor: Some(d) } if (h, d) == (hypercall, fd))
        );
    }
    let message = ask(5, b"", 0).unwrap_err().to_string();
    assert_eq!(message, "the virtine asked for hypercall 5, which was not granted");
}

#[test]
fn a_grant_covers_one_descriptor_one_way_and_one_call() {
    needs_kvm!();
    let ((ours, mut theirs), (_reader, other)) = (UnixStream::pair().unwrap(), pipe().unwrap());
    let (fd, mut grants) = (ours.as_raw_fd(), Grants::new());
    grants.write(&ours);
    assert_eq!(transfer::with(&mut grants, WRITE, fd, At::Heap, 4).unwrap().0, 4);
    let refused = |result| assert!(matches!(result, Err(Error::Refused { .. })));
    refused(transfer::with(&mut grants, READ, fd, At::Heap, 4));
    refused(transfer::with(&mut grants, WRITE, other.as_raw_fd(), At::Heap, 4));
    refused(transfer(WRITE, fd, At::Heap, 4));

    theirs.write_all(b"pong").unwrap();
    assert_eq!(
        transfer::with(grants.read(&ours), READ, fd, At::Heap, 64).unwrap(),
        (4, b"pong".into())
    );
    drop(grants);
    drop(ours);
    assert_eq!(io::read_to_string(theirs).unwrap(), "ping");
}

#[test]
fn lying_pointers_and_lengths_end_the_call() {
    needs_kvm!();
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    theirs.write_all(b"data").unwrap();
    let mut grants = Grants::new();
    grants.read(&ours).write(&ours);
    for (number, at, length) in [
        (WRITE, At::Heap, 5 << 20),
        (READ, At::Heap, 5 << 20),
        (WRITE, At::Heap, u64::MAX),
        (WRITE, At::Heap, 1 << 63),
        (READ, At::Code, 4),
        (WRITE, At::Address(0), 4),
        (WRITE, At::Address(u64::MAX), 1),
        (WRITE, At::Address(0xf000_0000), 4),
        (WRITE, At::Address((&raw const ours) as u64), 4),
        (20, At::Address(u64::MAX - 3), 1), // writev
    ] {
        let result = transfer::with(&mut grants, number, ours.as_raw_fd(), at, length);
        assert!(matches!(result, Err(Error::BadBuffer { .. })), "{number}, {length}: {result:?}");
    }
    theirs.set_nonblocking(true).unwrap();
    assert_eq!(theirs.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
    assert_eq!(
        transfer::with(&mut grants, READ, ours.as_raw_fd(), At::Heap, 4).unwrap().1,
        b"data"
    );
}

#[test]
fn waiting_for_a_descriptor_ends_with_the_time_limit() {
    needs_kvm!();
    let ((socket, _silent), (_full, writer)) = (UnixStream::pair().unwrap(), pipe().unwrap());
    let mut grants = Grants::new();
    grants.read(&socket).write(&writer);
    for (number, fd) in [(READ, socket.as_raw_fd()), (WRITE, writer.as_raw_fd())] {
        let result = transfer::with(&mut grants, number, fd, At::Heap, 100_000);
        assert!(
            matches!(result, Err(Error::TimedOut(limit)) if limit.as_secs() == 2),
            "{result:?}"
        );
    }
}

#[test]
fn handlers_answer_fail_or_end_the_call() {
    needs_kvm!();
    let (mut calls, mut grants) = (0, Grants::new());
    grants.serve(1, |input| {
        calls += 1;
        Ok(input.repeat(2))
    });
    grants.serve(2, |_| Err(io::Error::from_raw_os_error(libc::EACCES)));
    grants.handle(Hypercall::custom(3), |_| Err(Error::Aborted));
    grants.serve(4, |input| {
        Ok(ask::with(Grants::new().serve(1, |i| Ok(i.into())), 1, input, 9).unwrap().unwrap())
    });
    assert_eq!(ask::with(&mut grants, 1, b"ab", 4).unwrap(), Ok(b"abab".into()));
    assert_eq!(ask::with(&mut grants, 1, b"ab", 3).unwrap(), Err(Some(libc::ERANGE)));
    assert_eq!(ask::with(&mut grants, 2, b"", 0).unwrap(), Err(Some(libc::EACCES)));
    assert!(matches!(ask::with(&mut grants, 3, b"", 0), Err(Error::Aborted)));
    assert_eq!(ask::with(&mut grants, 4, b"nested", 9).unwrap(), Ok(b"nested".into()));
    drop(grants);
    assert_eq!(calls, 2);
    assert_eq!(ask::native(1, b"", 0), Err(Some(libc::ENOSYS)));
}

#[test]
fn std_prints_and_tells_the_time_once_granted() {
    #[virtine]
    fn report() -> bool {
        let start = Instant::now();
        print!("no newline {}", 6 * 7);
        Instant::now() > start
    }
    needs_kvm!();
    assert!(matches!(report(), Err(Error::SystemCall(228))));
    let (mut printed, mut grants) = (Vec::<u8>::new(), Grants::new());
    grants.clock().handle(Hypercall::WRITE, |request| {
        let [_, address, length, ..] = request.args();
        printed.extend(request.bytes(address, length)?);
        Ok(length.cast_signed())
    });
    assert!(report::with(&mut grants).unwrap());
    drop(grants);
    assert_eq!(printed, b"no newline 42");
}

#[test]
fn an_unfinished_line_is_refused_as_a_finished_one_is() {
    #[virtine]
    fn say(text: &str) {
        io::stdout().write_all(text.as_bytes()).unwrap();
    }
    needs_kvm!();
    for text in ["line\n", "no newline"] {
        assert!(matches!(say(text), Err(Error::Refused { descriptor: Some(1), .. })));
        say("").unwrap();
    }
}

#[test]
fn the_pieces_of_a_write_end_with_the_time_limit() {
    #[virtine(time_limit = std::time::Duration::from_millis(500))]
    fn scatter() {
        let pieces = [libc::iovec { iov_base: c"x".as_ptr().cast_mut().cast(), iov_len: 1 }; 8];
        // SAFETY: each piece is readable.
        unsafe { libc::writev(1, pieces.as_ptr(), 8) };
    }
    needs_kvm!();
    let mut pieces = 0;
    let mut grants = Grants::new();
    grants.handle(Hypercall::WRITE, |request| {
        pieces += 1;
        std::thread::sleep(request.time_left());
        Ok(1)
    });
    assert!(matches!(scatter::with(&mut grants), Err(Error::TimedOut(_))));
    drop(grants);
    assert!(pieces <= 1);
}

#[test]
fn a_large_qsort_needs_no_grant() {
    #[virtine]
    fn sort(bytes: &mut [u8]) {
        extern "C" fn compare(a: *const libc::c_void, b: *const libc::c_void) -> i32 {
            // SAFETY: both point into the slice.
            unsafe { libc::memcmp(a, b, 1) }
        }
        // SAFETY: the count and the size describe the slice.
        unsafe { libc::qsort(bytes.as_mut_ptr().cast(), bytes.len(), 1, Some(compare)) };
    }
    needs_kvm!();
    let mut bytes: Vec<u8> = (0..=255).rev().cycle().take(4096).collect();
    sort(&mut bytes).unwrap();
    assert!(bytes.is_sorted());
}
