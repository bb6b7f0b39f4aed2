// SPDX-License-Identifier: MIT OR Apache-2.0

//! Kernels other than the bundled one: a checkout's, and a distribution's.

use std::fs;
use std::io::{Write, stderr};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

on_both_engines! { debians_kernel_boots_and_has_no_fastcalls }

/// A bare `syscall` with an index beyond the table.
const ERRNO: &str = "perl -e 'syscall(0xfca11, 999); print $! + 0'";

fn shell(dir: &Path, script: &str) -> String {
    let mut shell = Command::new("bash");
    shell.args(["-ec", script]).current_dir(dir).env("GIT_CONFIG_GLOBAL", "/dev/null");
    for role in ["AUTHOR", "COMMITTER"] {
        shell.env(format!("GIT_{role}_NAME"), "The tests");
        shell.env(format!("GIT_{role}_EMAIL"), "tests@example.org");
    }
    shell.finish().expect(0)
}

/// The root and the release of the package that scripts/test has unpacked.
pub fn debian() -> Option<(PathBuf, String)> {
    let root = Path::new(FCLAB).with_file_name("debian-kernel");
    let Ok(mut releases) = root.join("lib/modules").read_dir() else {
        // Not eprintln!, which the harness would hide.
        let _ = writeln!(stderr(), "SKIPPED: no kernel in {root:?}; scripts/test fetches Debian's");
        return None;
    };
    Some((root, releases.next().unwrap().unwrap().file_name().into_string().unwrap()))
}

fn debians_kernel_boots_and_has_no_fastcalls(engine: &str) {
    let Some((root, release)) = debian() else { return };
    let disk = tempfile::NamedTempFile::new().unwrap();
    fs::write(&disk, [b'x'; 4096]).unwrap();
    let mut command = run(engine, &format!("--cpus 1 --disk {} -k", disk.path().display()));
    command
        .arg(root.join(format!("boot/vmlinuz-{release}")))
        .sh(&format!("uname -r; head -c2 /dev/vda; {ERRNO}"));
    assert_eq!(command.finish().expect(0), format!("{release}\nxx{}", libc::ENOSYS));
}

#[test]
fn modules_are_found_through_depmods_list_and_may_be_compressed() {
    let Some((root, release)) = debian() else { return };
    let folder = tempfile::tempdir().unwrap();
    symlink(&root, folder.path().join("debian")).unwrap();
    // As Fedora lays it out, but with no configuration to go by.
    let script = format!(
        "mkdir -p {release}/kernel; cp debian/boot/vmlinuz-* {release}/vmlinuz
        find debian/ | grep -E '/(virtio(|_ring|_mmio|_console)|fuse)\\.ko[.a-z]*$' |
            xargs cp -t {release}/kernel
        cd {release}; find . -name '*.xz' -exec xz -d {{}} +
        find . -name virtio_console.ko -exec xz {{}} + -o -name fuse.ko -exec gzip {{}} +
        zstd -q --rm kernel/virtio_mmio.ko
        ls kernel/* | sed 's/$/:/' >modules.dep; echo broken >kernel/fuse.ko"
    );
    shell(folder.path(), &script);
    let dir = folder.path().join(&release);
    let boot = || run("qemu", "--cpus 1 -k").arg(dir.join("vmlinuz")).sh("uname -r").finish();
    assert_eq!(boot().expect(0).trim(), release);

    if !dir.join("kernel/virtio_ring.ko").exists() {
        let _ = writeln!(stderr(), "SKIPPED: a missing module; {release} has virtio_ring built in");
        return;
    }
    shell(&dir, "sed -i /virtio_ring/d modules.dep");
    assert_contains(&boot().stderr(), "needs its module virtio_ring to boot");
}

#[test]
fn a_kernel_that_lacks_options_is_told_their_names() {
    let folder = tempfile::tempdir().unwrap();
    let image = KERNEL.parent().unwrap();
    fs::copy(image.join("boot.elf"), folder.path().join("vmlinux")).unwrap();
    symlink(image.join("config"), folder.path().join("config")).unwrap();
    // The configuration inside the kernel is replaced, and what follows a gzip stream is ignored.
    shell(
        folder.path(),
        "at=$(grep -abo IKCFG_ST vmlinux | head -1 | cut -d: -f1)
        grep = config | grep -v -e _FUSE_FS= -e _DEVTMPFS= | gzip |
            dd of=vmlinux bs=1 seek=$((at + 8)) conv=notrunc",
    );
    let output = run("qemu", "-k vmlinux -- true").current_dir(&folder).finish();
    output.expect(125);
    assert_contains(&output.stderr(), "lacks CONFIG_DEVTMPFS, CONFIG_FUSE_FS; build it with");
}

#[test]
fn bisecting_counts_a_crash_as_bad_and_skips_a_failed_build() {
    let bisect = |options: &str| run("qemu", &format!("--bisect {options}"));
    bisect("").sh("echo c >/proc/sysrq-trigger").finish().expect(1);
    bisect("--nonsense -- true").finish().expect(128);
    bisect("-k /absent -- true").finish().expect(128);
    let folder = tempfile::tempdir().unwrap();
    shell(folder.path(), "echo 'obj-m += a.o' >Kbuild; echo '#error' >a.c");
    bisect("--module . -- true").current_dir(&folder).finish().expect(125);
}

/// Removes the work folder of a tree that is about to go.
struct Objects(PathBuf);

impl Drop for Objects {
    fn drop(&mut self) {
        let _ = self.0.parent().map(fs::remove_dir_all);
    }
}

#[test]
#[ignore = "checks Linux out, and links it twice"]
fn full_the_dispatcher_is_edited_broken_and_exported() {
    let folder = tempfile::tempdir().unwrap();
    let dir = &folder.path().canonicalize().unwrap();
    let tree = dir.join("linux");
    let here = |arguments: &str| fclab(arguments).current_dir(dir).finish();
    let boot = |script: &str| {
        run(&vmm_engine(), "-k linux").current_dir(dir).sh(script).arg(FCLAB).finish()
    };
    here("kernel checkout linux").expect(0);
    symlink(checkout("guest-kernel"), dir.join("ours")).unwrap();
    shell(dir, "cp -rH ours guest-kernel");
    assert_eq!(here("kernel export linux --update guest-kernel").expect(0), "");

    let entry = "arch/x86/fastcall/entry.S";
    shell(&tree, &format!("sed -i '/^.Lbad_index:/{{n;s/EINVAL/ERANGE/}}' {entry}"));
    let output = boot(format!("{ERRNO}; grep -c ^fastcall_examples /proc/modules").as_str());
    let built = here("kernel build --tree linux --json").json(0);
    let objects = Objects(built["build_dir"].as_str().unwrap().into());
    assert_eq!(output.expect(0), format!("{}1\n", libc::ERANGE));
    assert_eq!(built["built"], false);
    // This object came from the bundled kernel, and yet leads to the user's file.
    let place = format!(
        "addr2line -e {0} $(nm {0} | awk '$3 == \"kernel_clone\" {{ print $1 }}')",
        built["vmlinux"]
    );
    let place = shell(dir, &place);
    assert_eq!(
        fs::canonicalize(place.split(':').next().unwrap()).unwrap(),
        tree.join("kernel/fork.c")
    );
    let [reused, compiled] = ["kernel/fork.o", "arch/x86/fastcall/entry.o"]
        .map(|name| objects.0.join(name).metadata().unwrap().modified().unwrap());
    assert!(reused < tree.join(entry).metadata().unwrap().modified().unwrap() && reused < compiled);
    shell(
        &tree,
        "git commit -sa -m 'x86/fastcall: Give ERANGE for a bad index' -m 'It says more.'",
    );

    shell(&tree, &format!("sed -i '/^.Lbad_index:/a\\\\tud2' {entry}"));
    let output = run(&vmm_engine(), "-k linux -a fastcall.containment=off")
        .current_dir(dir)
        .sh(ERRNO)
        .finish();
    output.expect(123);
    assert_contains(&output.stderr(), "fastcall_dispatch");
    shell(&tree, &format!("echo nonsense >>{entry}"));
    assert_contains(&boot("true").stderr(), &format!("\n{}:", tree.join(entry).display()));

    assert_contains(&here("kernel export linux -o series").stderr(), "not committed");
    shell(
        &tree,
        "git checkout -qf --detach unpatched; git am ../series/{,lab/}*.patch; git diff --exit-code fastcall",
    );
    // As scripts/lint-kernel runs it. In a Git tree it would want Python packages too.
    let source = &here("kernel build --json").json(0)["source_dir"];
    // The last asks for kzalloc_obj(), which Linux 6.12 lacks.
    let ignored = "ENOSYS,FILE_PATH_CHANGES,ALLOC_WITH_SIZEOF";
    shell(
        dir,
        &format!(
            "{source}/scripts/checkpatch.pl --root={source} -q --ignore {ignored} series/{{,lab/}}*.patch"
        ),
    );
    let updated = here("kernel export linux --update guest-kernel").expect(0);
    assert_eq!(updated, format!("guest-kernel/overlay/{entry}\n"));
}
