// SPDX-License-Identifier: MIT OR Apache-2.0

//! Warm starts, and the cache behind them.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread;
use std::time::SystemTime;

use tempfile::{NamedTempFile, TempDir, tempdir};

use crate::support::*;

on_both_engines! {
    a_warm_guest_differs_only_in_speed,
    a_damaged_or_foreign_snapshot_is_dropped,
    a_saved_guest_has_seen_nothing_of_a_disk,
}

/// A cache with the built kernel and no snapshots. Commands run in its folder.
struct Cache(TempDir);

impl Cache {
    fn new() -> Self {
        let folder = tempdir().unwrap();
        symlink(KERNEL.ancestors().nth(2).unwrap(), folder.path().join("images")).unwrap();
        Self(folder)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, engine: &str, options: &str) -> Command {
        let mut command = run(engine, options);
        command.env("FCLAB_CACHE", self.0.path()).env_remove("FCLAB_SNAPSHOT_LIMIT");
        command.current_dir(&self.0);
        command
    }

    /// Gives the script's output. The run must start as `start` says, at once and without a word.
    #[track_caller]
    fn expect(&self, start: &str, command: &mut Command, script: &str) -> String {
        let result = NamedTempFile::new().unwrap();
        let output = command.arg("--result").arg(result.path()).sh(script).finish();
        let (stdout, result) = (output.expect(0), read_json(result.path()));
        assert_eq!(
            (result["start"].as_str(), result["boot_retries"].as_u64()),
            (Some(start), Some(0))
        );
        assert_eq!(output.stderr(), "");
        stdout
    }

    fn snapshots(&self) -> Vec<PathBuf> {
        let folders = fs::read_dir(self.path("snapshots")).into_iter().flatten();
        folders.map(|it| it.unwrap().path().join("booted")).filter(|it| it.exists()).collect()
    }
}

fn a_warm_guest_differs_only_in_speed(engine: &str) {
    let cache = Cache::new();
    let script = "cat note /proc/sys/kernel/hostname /proc/sys/kernel/random/boot_id
        od -An -N16 -tx8 /dev/urandom; date +%s; dmesg | grep -c 'Linux version'";
    let run = |start, name: &str| {
        fs::write(cache.path("note"), format!("for {name}\n")).unwrap();
        let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let name = format!("{name}-{}-{engine}", std::process::id());
        let (mut command, before) =
            (cache.run(engine, &format!("--name {name} --console-log {name}")), now());
        let lines: Vec<_> =
            cache.expect(start, &mut command, script).lines().map(String::from).collect();
        assert!(
            name.starts_with(&lines[0][4..]) && lines[1] == name && lines[5] == "1",
            "{lines:?}"
        );
        assert!((before - 1..=now() + 1).contains(&lines[4].parse().unwrap()), "{lines:?}");
        assert_eq!(
            fs::read_to_string(cache.path(&name)).unwrap().matches("Linux version").count(),
            1
        );
        [lines[2].clone(), lines[3].clone()]
    };
    let first = run("cold", "a");
    let [second, third] = thread::scope(|scope| {
        let other = scope.spawn(|| {
            let mut command = cache.run(engine, "--console-log other");
            cache.expect("warm", &mut command, "od -An -N16 -tx8 /dev/urandom")
        });
        let both = ["b", "c"].map(|name| run("warm", name));
        assert!(
            both.iter().all(|it| it[1].trim() != "")
                && !other.join().unwrap().contains(&both[0][1])
        );
        both
    });
    for (one, other) in [(&first, &second), (&second, &third), (&first, &third)] {
        assert!(one[0] != other[0] && one[1] != other[1], "{one:?} {other:?}");
    }
    let [snapshot] = &cache.snapshots()[..] else { panic!("{:?}", cache.snapshots()) };
    assert_eq!(snapshot.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let refused = cache
        .run(engine, "--console-log other --cold --result result -- head -c 1")
        .arg(snapshot)
        .finish();
    assert_contains(&(refused.expect(1) + &refused.stderr()), "private files are closed");
    assert_eq!(read_json(&cache.path("result"))["start"], "cold");
}

#[test]
fn a_changed_kernel_module_or_option_gets_no_old_snapshot() {
    let cache = Cache::new();
    let providers = KERNEL.with_file_name("providers");
    fs::copy(&*KERNEL, cache.path("kernel")).unwrap();
    fs::copy(providers.join("fastcall_examples.ko"), cache.path("m.ko")).unwrap();
    let expect = |start, more: &str, script| {
        let options = format!("--cpus 1 -k kernel --no-providers --module m.ko {more}");
        cache.expect(start, &mut cache.run("qemu", &options), script)
    };
    let modules = "cut -d' ' -f1 /proc/modules";
    assert_eq!(
        ["cold", "warm"].map(|start| expect(start, "", modules)),
        ["fastcall_examples\n"; 2]
    );
    fs::copy(providers.join("fastcall_test.ko"), cache.path("m.ko")).unwrap();
    assert_eq!(expect("cold", "", modules), "fastcall_test\n");
    File::options()
        .append(true)
        .open(cache.path("kernel"))
        .unwrap()
        .write_all_at(b"\0", 0)
        .unwrap();
    expect("cold", "", "true");
    for option in ["-m 256M", "--cpus 2", "-a lpj=5000000", "--cpu-features -smap"] {
        expect("cold", option, "true");
    }
    // These do not reach the guest before it is saved.
    expect("warm", "--rwdir . --env A=b --user nobody", "true");
}

fn a_damaged_or_foreign_snapshot_is_dropped(engine: &str) {
    let cache = Cache::new();
    let expect = |start| cache.expect(start, &mut cache.run(engine, "--cpus 1"), "true");
    cache.expect("cold", &mut cache.run(engine, "--cpus 1 -m 256M"), "true");
    let foreign = cache.path("foreign");
    fs::rename(&cache.snapshots()[0], &foreign).unwrap();
    expect("cold");
    let own = cache.snapshots().remove(0);
    let open = || File::options().write(true).open(&own).unwrap();
    let damages: [&dyn Fn(); 3] = [
        &|| open().write_all_at(b"damage", 20 << 20).unwrap(),
        &|| open().set_len(64 << 20).unwrap(),
        &|| fs::rename(&foreign, &own).unwrap(),
    ];
    for damage in damages {
        damage();
        expect("cold");
    }
    expect("warm");
}

fn a_saved_guest_has_seen_nothing_of_a_disk(engine: &str) {
    let cache = Cache::new();
    for (start, secret, sectors) in
        [("cold", "the first secret", 100u32), ("warm", "the other secret", 200)]
    {
        // A master boot record with one partition, from sector 1 on.
        let mut disk = vec![0; 1 << 20];
        let entry = [&[0, 0, 0, 0, 0x83, 0, 0, 0, 1, 0, 0, 0][..], &sectors.to_le_bytes()].concat();
        for (offset, bytes) in [(0, secret.as_bytes()), (446, &entry), (510, &[0x55, 0xaa])] {
            disk[offset..][..bytes.len()].copy_from_slice(bytes);
        }
        fs::write(cache.path("disk"), disk).unwrap();
        fs::write(cache.path("pmem"), secret.repeat(256)).unwrap();
        let script = "cat /sys/class/block/vda1/size; head -c 16 /dev/vda; echo new >/dev/vda1";
        let mut command = cache.run(engine, "--cpus 1 --disk disk --pmem pmem --net pcap=frames");
        assert_eq!(cache.expect(start, &mut command, script), format!("{sectors}\n{secret}"));
        assert_eq!(&fs::read(cache.path("disk")).unwrap()[512..516], b"new\n");
    }
    Command::new("grep")
        .args(["-qaF", "the first secret"])
        .args(cache.snapshots())
        .finish()
        .expect(1);
}

#[test]
fn a_kill_during_the_save_leaves_nothing() {
    let cache = Cache::new();
    let mut child =
        cache.run("qemu", "--cpus 1 -- sleep 900").stderr(Stdio::null()).spawn().unwrap();
    let is_draft_with_data = |fd: fs::DirEntry| {
        fs::read_link(fd.path()).is_ok_and(|target| target.starts_with(cache.path("snapshots")))
            && fd.path().metadata().is_ok_and(|it| it.is_file() && it.blocks() > 0)
    };
    let descriptors = format!("/proc/{}/fd", child.id());
    while !fs::read_dir(&descriptors).unwrap().flatten().any(is_draft_with_data)
        && cache.snapshots().is_empty()
    {
        assert!(child.try_wait().unwrap().is_none());
    }
    child.kill().and_then(|()| child.wait()).unwrap();
    // On a busy host, the signal may come too late.
    let start = if cache.snapshots().is_empty() { "cold" } else { "warm" };
    assert!(start == "warm" || fs::read_dir(cache.path("snapshots")).unwrap().count() == 0);
    cache.expect(start, &mut cache.run("qemu", "--cpus 1"), "true");
}

/// In a guest, where the test can mount a disk that is too small, or fills up during the save.
#[test]
#[ignore = "for scripts/test --full"]
fn full_a_full_disk_leaves_nothing() {
    let script = r#"export FCLAB_CACHE=/dev/shm/cache; mkdir -p $FCLAB_CACHE/snapshots; cd $FCLAB_CACHE
        ln -s "$2" images; mount -t tmpfs -o size=300m none snapshots
        start() { env -C / "$1" run --engine kvm --cpus 1 --result "$PWD/r.json" -- true && grep -ow -e cold -e warm r.json; }
        start "$1" &
        until [ "$(df --output=iused snapshots | tail -n 1)" -gt 1 ]; do sleep 0.05; done
        mount -o remount,size=4m snapshots; wait $!; ls -A snapshots; start "$1"; ls -A snapshots
        mount -o remount,size=300m snapshots; start "$1"; start "$1""#;
    let mut command = run("qemu", "--cpus 1 -m 2G");
    let output = command.sh(script).arg(FCLAB).arg(KERNEL.ancestors().nth(2).unwrap()).finish();
    assert_eq!(output.expect(0), "cold\ncold\ncold\nwarm\n");
}

#[test]
fn the_cache_has_a_limit_and_can_be_cleaned() {
    let cache = Cache::new();
    let expect = |start, memory: &str, limit: &str| {
        let mut command = cache.run("qemu", &format!("--cpus 1 -m {memory}"));
        cache.expect(start, command.env("FCLAB_SNAPSHOT_LIMIT", limit), "true");
    };
    expect("cold", "200M", "1G");
    let size = cache.snapshots()[0].metadata().unwrap().blocks() * 512;
    let two = format!("{}K", size * 5 / 2 / 1024);
    for (start, memory) in [("cold", "201M"), ("warm", "200M"), ("cold", "202M"), ("warm", "200M")]
    {
        expect(start, memory, &two);
    }
    assert_eq!(cache.snapshots().len(), 2);
    expect("cold", "200M", "0");
    let refused = cache.run("qemu", "-- true").env("FCLAB_SNAPSHOT_LIMIT", "lots").finish();
    assert_contains(&(refused.expect(125) + &refused.stderr()), "FCLAB_SNAPSHOT_LIMIT");

    // The kernels are not this test's to clean.
    fs::remove_file(cache.path("images")).unwrap();
    let cleaned = fclab("kernel clean").env("FCLAB_CACHE", cache.0.path()).finish().expect(0);
    assert_eq!((cleaned.matches("booted guest").count(), cache.snapshots().len()), (2, 0));
}
