// SPDX-License-Identifier: MIT OR Apache-2.0
//! The download of the pinned release, from a server of the test's own on the loopback address.
//!
//! Each test runs itself again as the process that builds, with that server as its mirror.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{self, Child, Command, Stdio};
use std::{env, fs, thread};

use fclab_image::{PINNED_RELEASE, Recipe};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::lab::{Lab, kernel};

const LAB: &str = "FCLAB_TEST_LAB";

struct Mirror {
    lab: Lab,
    listener: TcpListener,
    name: String,
    tarball: Vec<u8>,
}

impl Mirror {
    /// In the second process, this builds and exits instead.
    fn or_build() -> Self {
        if let Some(dir) = env::var_os(LAB) {
            match Lab::join(dir.into()).cache().kernel(&Recipe::default()) {
                Ok(image) => eprintln!("kernel: {}", kernel(&image).join(", ")),
                Err(error) => eprintln!("error: {error}"),
            }
            process::exit(0);
        }
        let (lab, name) = (Lab::new(), format!("linux-{PINNED_RELEASE}.tar.xz"));
        let tarball = fs::read(lab.path("linux.tar.xz")).unwrap();
        let [other, sum] = [b"other", &*tarball].map(Sha256::digest);
        let sums = format!("{other:x}  linux-6.12.tar.xz\n{sum:x}  {name}\n");
        lab.write("checkout/guest-kernel/config/linux.sha256", &sums);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        Self { lab, listener, name, tarball }
    }

    fn start_build(&self) -> Child {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--nocapture", "--exact", thread::current().name().unwrap()]).env_clear();
        command.env("PATH", env::var_os("PATH").unwrap()).env(LAB, &self.lab.dir);
        let address = self.listener.local_addr().unwrap();
        command.env("FCLAB_KERNEL_MIRROR", format!("http://{address}/v6.x/"));
        command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Answers the next request, which must be for `name`. The connection ends with the result.
    fn answer(&self, name: &str, head: &str, body: &[u8]) -> TcpStream {
        let (mut stream, _) = self.listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        assert_eq!(request[0], format!("GET /v6.x/{name} HTTP/1.1"));
        // A client that has had enough hangs up.
        let _ = stream.write_all(&[format!("HTTP/1.1 {head}\r\n\r\n").as_bytes(), body].concat());
        stream
    }

    /// Checks that the next build downloads it all, and gets the right kernel.
    fn assert_recovers(&self) {
        let build = self.start_build();
        self.answer(&self.name, "200 OK", &self.tarball);
        assert_eq!(last_line(build), "kernel: a patched, b, new");
    }

    #[track_caller]
    fn assert_refused(&self, build: Child, words: &str) {
        let line = last_line(build);
        assert!(line.starts_with("error: cannot download http://127.0.0.1:"), "{line}");
        assert!(line.contains(words) && line.contains("FCLAB_KERNEL_MIRROR"), "{line}");
        let mut files = WalkDir::new(self.lab.path("cache")).into_iter().map(Result::unwrap);
        assert!(files.all(|file| file.file_name() != &*self.name));
    }
}

fn last_line(build: Child) -> String {
    let stderr = String::from_utf8(build.wait_with_output().unwrap().stderr).unwrap();
    stderr.lines().last().unwrap().into()
}

#[test]
fn the_release_is_downloaded_once_and_its_image_outlives_it() {
    let mirror = Mirror::or_build();
    mirror.assert_recovers();
    for removed in [["cache/work", "cache/images"], ["cache/work", "cache/sources"]] {
        removed.iter().for_each(|name| fs::remove_dir_all(mirror.lab.path(name)).unwrap());
        assert_eq!(last_line(mirror.start_build()), "kernel: a patched, b, new");
    }
    mirror.listener.set_nonblocking(true).unwrap();
    assert!(mirror.listener.accept().is_err());
}

#[test]
fn a_tarball_that_is_wrong_short_or_absent_is_not_kept() {
    let mirror = Mirror::or_build();
    let (whole, half) = (&mirror.tarball, &mirror.tarball[..mirror.tarball.len() / 2]);
    let promise = format!("200 OK\r\nContent-Length: {}", whole.len());
    for (head, body, words) in [
        ("200 OK", &*[whole, &b"x"[..]].concat(), "its SHA-256 is"),
        ("200 OK", half, "its SHA-256 is"),
        (&promise, half, "curl: (18)"),
        ("404 Not Found", b"", "404"),
        ("302 Found\r\nLocation: file:///dev/null", b"", "curl: (1)"),
    ] {
        let build = mirror.start_build();
        mirror.answer(&mirror.name, head, body);
        mirror.assert_refused(build, words);
    }
    mirror.assert_recovers();
}

#[test]
fn a_tarball_in_the_cache_is_checked_before_it_is_unpacked() {
    let mirror = Mirror::or_build();
    mirror.assert_recovers();
    for name in ["cache/work", "cache/images"] {
        fs::remove_dir_all(mirror.lab.path(name)).unwrap();
    }
    mirror.lab.write("linux/kernel/b.c", "B\n");
    mirror.lab.pack();
    let kept = mirror.lab.path("cache/sources").join(PINNED_RELEASE).join(&mirror.name);
    fs::copy(mirror.lab.path("linux.tar.xz"), kept).unwrap();
    mirror.assert_recovers();
}

#[test]
fn a_killed_download_starts_again() {
    let mirror = Mirror::or_build();
    let mut build = mirror.start_build();
    let connection = mirror.answer(&mirror.name, "200 OK", &mirror.tarball[..100]);
    build.kill().unwrap();
    build.wait().unwrap();
    drop(connection);
    assert!(!mirror.lab.path("cache/sources").join(PINNED_RELEASE).exists());
    mirror.assert_recovers();
}
