// SPDX-License-Identifier: MIT OR Apache-2.0

//! `--net`, `--disk` and `--pmem`, under Linux's own drivers.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;

use rustix::net::{RecvFlags, recvfrom};
use tempfile::{TempDir, tempdir};

use crate::detached::Detached;
use crate::errors::refusal;
use crate::holders::mapping;
use crate::support::*;
use crate::trace::attach;

on_both_engines! {
    every_device_at_once,
    a_socket_loses_nothing_and_can_stall,
    pmem_is_shared_and_can_be_looked_past,
    #[ignore = "slow"] full_a_capture_that_cannot_be_written_ends_the_run,
}

fn with_frames() -> TempDir {
    let folder = tempdir().unwrap();
    compile(&fixture("frames.c"), folder.path());
    folder
}

/// As frames.c makes it.
pub fn frame(number: usize) -> Vec<u8> {
    let mut frame = b"\xff\xff\xff\xff\xff\xff\x02\0\0\0\0\x01\x88\xb5".to_vec();
    frame.resize(60 + number * 97 % 1455, number.to_le_bytes()[0]);
    frame
}

#[track_caller]
fn assert_captured(capture: &Path, count: usize) {
    let mut tshark = Command::new("tshark");
    tshark.args(["-T", "fields", "-e", "eth.type", "-e", "data.data", "-r", "-"]);
    let found = tshark.stdin(File::open(capture).unwrap()).finish().expect(0);
    assert_eq!(found.lines().count(), count);
    for (line, frame) in found.lines().zip((0..).map(frame)) {
        assert_eq!(
            line,
            format!("0x88b5\t{}", format!("{:02x}", frame[14]).repeat(frame.len() - 14))
        );
    }
}

/// The guest ends in a panic, which must cost no frame and no write.
fn every_device_at_once(engine: &str) {
    let folder = with_frames();
    let path = |name: &[u8]| folder.path().join(OsStr::from_bytes(name));
    let (odd_disk, odd_capture) = (path(b"a,file=b \n\xff"), path(b"c,,d:\xff"));
    let noise: Vec<u8> =
        (0..3u32 << 19).flat_map(|n| n.wrapping_mul(2_654_435_761).to_be_bytes()).collect();
    fs::write(path(b"noise"), &noise).unwrap();
    for (disk, size) in [(&odd_disk, 8 << 20), (&path(b"slow"), 4096), (&path(b"last"), 512)] {
        File::create(disk).unwrap().set_len(size).unwrap();
    }
    let script = r"cd /sys/block; cat ../class/net/eth?/address
        for disk in vd?; do read size <$disk/size; read ro <$disk/ro; read id <$disk/serial; echo $size $ro $id; done
        cd $OLDPWD; echo 8192 >/sys/block/vda/queue/max_sectors_kb
        dd if=/dev/vdb of=/dev/vda bs=6M seek=512 iflag=direct oflag=direct,seek_bytes conv=fsync
        echo no >/dev/vdb || echo refused
        echo end >/dev/vdd
        read start _ </proc/uptime; dd if=/dev/vdc of=/dev/null bs=512 iflag=direct; read end _ </proc/uptime
        echo $start $end | awk '$2 - $1 >= 0.5' | grep -q . && echo throttled
        ./frames eth1 send 1; ./frames eth0 send 100; ./frames eth3 send 3; echo c >/proc/sysrq-trigger";
    let mut command = run(engine, "--rwdir . --pmem pmem,size=256M");
    command.arg("--net").arg(&odd_capture).arg("--disk").arg(&odd_disk);
    let more = "--net /dev/null --net pcap=idle,mac=02:00:00:00:00:09 --net pcap=few \
        --disk noise,ro --disk slow,iops=10 --disk last";
    let output = command.args(more.split_whitespace()).current_dir(&folder).sh(script).finish();
    assert_eq!(
        output.expect(123),
        "52:54:00:fc:00:01\n52:54:00:fc:00:02\n02:00:00:00:00:09\n52:54:00:fc:00:04\n\
         16384 0 fclab-disk-1\n12288 1 fclab-disk-2\n8 0 fclab-disk-3\n1 0 fclab-disk-4\n\
         refused\nthrottled\n"
    );
    assert!(
        fs::read(odd_disk).unwrap() == [&[0; 512], &noise[..], &vec![0; (2 << 20) - 512]].concat()
    );
    assert!(fs::read(path(b"noise")).unwrap() == noise);
    assert!(fs::read(path(b"last")).unwrap().starts_with(b"end\n"));
    for (capture, count) in [(odd_capture, 100), (path(b"idle"), 0), (path(b"few"), 3)] {
        assert_captured(&capture, count);
    }
}

#[test]
fn devices_work_while_instructions_are_counted() {
    let folder = with_frames();
    fs::write(folder.path().join("disk"), [0; 1024]).unwrap();
    let script = "echo counted >/dev/vda; head -n1 /dev/vda; exec ./frames eth0 send 1000";
    let mut command = run("qemu", "--icount --net capture --disk disk,iops=50 --pmem pmem,size=4K");
    assert_eq!(command.current_dir(&folder).sh(script).finish().expect(0), "counted\n");
    assert_captured(&folder.path().join("capture"), 1000);
}

/// On `kvm` the VMM maps the file itself. A `qemu` guest has a KVM wherever the tests run.
#[test]
#[ignore = "slow"]
fn full_devices_work_on_the_kvm_engine() {
    let folder = with_frames();
    let script = r#"truncate -s 512 disk
        "$1" run --engine kvm --cpus 1 --net capture --disk disk --pmem pmem,size=8K -- sh -c '
            echo written >/dev/vda; ./frames eth0 send 20; grep FCLB /proc/iomem'
        head -n1 disk"#;
    let mut command = run("qemu", "--cpus 1 -m 1g --rwdir .");
    let output = command.current_dir(&folder).sh(script).arg(FCLAB).finish();
    assert_eq!(output.expect(0), "e0000000-e0001fff : FCLB0001:00\nwritten\n");
    assert_captured(&folder.path().join("capture"), 20);
}

fn a_socket_loses_nothing_and_can_stall(engine: &str) {
    // More than the window of either direction.
    const COUNT: usize = 330;
    let folder = with_frames();
    let socket = UnixDatagram::bind(folder.path().join("wire")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let script = "echo ready; ./frames eth0 echo $1; ./frames eth0 fill
        cd /sys/class/net/eth0/device; cd -P .; name=${PWD##*/}; cd -P driver
        echo $name >unbind && echo $name >bind && ls /sys/class/net";
    let mut command = run(engine, "--net socket=wire");
    let mut guest = command.current_dir(&folder).sh(script).arg(COUNT.to_string()).start();

    let mut buffer = [0; 2048];
    let (_, _, sender) = recvfrom(&socket, &mut buffer, RecvFlags::empty()).unwrap();
    rustix::net::connect(&socket, &sender.unwrap()).unwrap();
    let mut expect = |number| {
        let length = socket.recv(&mut buffer).unwrap();
        assert_eq!(buffer[..length], frame(number), "frame {number}");
    };
    thread::scope(|scope| {
        scope.spawn(|| (0..COUNT).for_each(|number| _ = socket.send(&frame(number)).unwrap()));
        (0..COUNT).for_each(&mut expect);
    });

    // Nobody reads from here on. Neither the reset nor the end of the VM waits for that.
    let sent: usize = guest.line().parse().unwrap();
    assert!((20..2000).contains(&sent), "{sent}");
    assert_eq!(guest.line(), "eth0");
    let output = guest.finish();
    output.expect(0);
    // QEMU has the socket to itself.
    assert_eq!(output.stderr().contains("the last frames are lost"), engine != "qemu");
    (0..10).for_each(expect);
}

fn pmem_is_shared_and_can_be_looked_past(engine: &str) {
    let vm = Detached::new();
    compile(&fixture("swap_word.c"), &vm.path(""));
    let file = File::create_new(vm.path("p,mem")).unwrap();
    file.write_all_at(&0xfeed_u64.to_le_bytes(), (1 << 20) - 8).unwrap();
    vm.run(engine, "--pmem p,mem --module").arg(fixture("window")).finish().expect(0);

    let script = r#"device=/sys/bus/pci/devices/0000:00:01.0
        if test -e $device; then echo 1 >$device/enable; owner=${device##*/}; else owner=FCLB0001; fi
        last=$(grep "$owner" /proc/iomem | sed -n '$s/.*-\([0-9a-f]*\) :.*/\1/p')
        echo ready; read _; exec ./swap_word $((0x$last - 7)) 0xc0ffee"#;
    let mut holder = vm.fclab("exec vm").stdin(Stdio::piped()).sh(script).start();
    let tracer = (engine != "qemu").then(|| attach(&vm, "--count 1 --steps -o steps"));
    drop(holder.child.stdin.take());
    assert_eq!(holder.line(), "feed");
    let expected = [&vec![0; (1 << 20) - 8][..], &0xc0_ffee_u64.to_le_bytes()].concat();
    assert!(fs::read(vm.path("p,mem")).unwrap() == expected);
    if let Some(tracer) = tracer {
        tracer.wait_with_output().unwrap().expect(0);
        assert_contains(&fs::read_to_string(vm.path("steps")).unwrap(), "xchg");
    }

    vm.output("dump vm core").expect(0);
    for subject in ["vm", "core"] {
        assert_eq!(vm.report(&format!("audit {subject}"), 0)["verdict"], "passed");
        let report = vm.report(&format!("inspect {subject}"), 0);
        assert_eq!(mapping(&report["processes"][0], "device", Some(0))["size_bytes"], 4096);
    }

    let second = vm.output("run --engine qemu --pmem p,mem -- true");
    refusal(&second, 125, "is in use by another VM", "stop that VM");
    vm.output("stop vm").expect(0);
    file.try_lock().unwrap();
    holder.finish();
}

fn full_a_capture_that_cannot_be_written_ends_the_run(engine: &str) {
    let folder = with_frames();
    // The limit is set once the boot's files are written. It is for fclab alone.
    let script = "echo ready; read _; ./frames eth0 send 100; sleep 200";
    let mut command = Command::new("sh");
    command.args(["-c", "trap '' XFSZ; exec \"$@\"", "sh", FCLAB]);
    command.args(run(engine, "--net capture").sh(script).get_args());
    let mut guest = command.current_dir(&folder).stdin(Stdio::piped()).start();
    let pid = guest.child.id().to_string();
    Command::new("prlimit").args(["--fsize=1000", "--pid", &pid]).finish().expect(0);
    drop(guest.child.stdin.take());
    let output = guest.finish();
    output.expect(125);
    assert_contains(&output.stderr(), "frames are lost");
}

#[test]
fn bad_devices_are_refused_before_the_boot() {
    let folder = tempdir().unwrap();
    let files = [("empty", 0), ("ragged", 513), ("good", 4096), ("three", 3 * 4096)];
    for (name, size) in files {
        fs::write(folder.path().join(name), vec![1; size]).unwrap();
    }
    Command::new("mkfifo").arg(folder.path().join("fifo")).finish().expect(0);
    drop(UnixDatagram::bind(folder.path().join("stale")).unwrap());
    for (options, cause, fix) in [
        ("--disk missing", "No such file", "raw image"),
        ("--disk good,rw", "No such file", "FILE[,ro][,iops=N]"),
        ("--disk fifo,ro", "not a regular file", "raw image"),
        ("--disk empty", "has 0 bytes", "multiple of 512"),
        ("--disk ragged", "has 513 bytes", "multiple of 512"),
        ("--disk good,ro --disk good", "in use", "a copy"),
        ("--disk good --net good", "in use", "a copy"),
        (&"--disk good,ro ".repeat(5), "4 devices", "--disk at most"),
        (&"--net /dev/null ".repeat(5), "4 devices", "--net at most"),
        ("--net good", "other than a capture", "remove it"),
        ("--net fifo", "No such device", "has a reader"),
        ("--net /dev/full", "No space", "a file to write"),
        ("--net socket=stale", "refused", "bind"),
        ("--net socket=missing", "No such file", "bind"),
        ("--pmem missing", "No such file", "size=1M"),
        ("--pmem three", "12288 bytes", "power of two"),
        ("--pmem missing,size=512M", "536870912 bytes", "256M"),
        ("--pmem good,size=8K", "4096 bytes, not 8192", "leave size= out"),
    ] {
        let output = run("qemu", &format!("{options} -- true")).current_dir(&folder).finish();
        refusal(&output, 125, cause, fix);
    }
    assert!(!folder.path().join("missing").exists());
    for (name, size) in files {
        assert_eq!(fs::read(folder.path().join(name)).unwrap(), vec![1; size]);
    }
}
