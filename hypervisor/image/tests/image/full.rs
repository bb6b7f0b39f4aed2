// SPDX-License-Identifier: MIT OR Apache-2.0
//! Checks on the real guest, in the user's cache. A cold run builds the kernel.

use std::process::Command;

use fclab_image::{Cache, Recipe};

use crate::lab::{holds, names, write};

#[test]
#[ignore = "builds the real kernel"]
fn full_image_has_what_the_engines_and_debuggers_need() {
    let image = Cache::locate().unwrap().kernel(&Recipe::default()).unwrap();
    assert!(image.release().starts_with("6.12."));
    assert!(holds(&image.bzimage(), "HdrS"));
    assert!(holds(&image.vmlinux(), "(fclab@fclab)"));
    assert!(!image.providers().is_empty());

    let readelf = |file| {
        let output = Command::new("readelf").arg("-SnW").arg(file).output().unwrap();
        String::from_utf8_lossy(&output.stdout).into_owned()
    };
    assert!(readelf(image.vmlinux()).contains(".debug_info"));
    // 0x12 is XEN_ELFNOTE_PHYS32_ENTRY, the PVH entry point.
    let boot = readelf(image.boot_elf());
    assert!(boot.contains("0x00000012") && !boot.contains(".debug_info"));
}

#[test]
#[ignore = "builds the real kernel"]
fn full_modules_match_the_kernel_and_come_in_load_order() {
    let temp = tempfile::tempdir().unwrap();
    let source = |name, body| {
        let head = "#include <linux/module.h>\nMODULE_LICENSE(\"GPL\");\nextern int shared;\n";
        write(&temp.path().join(name), &format!("{head}{body}\n"));
    };
    source("a-user.c", "int *user = &shared;");
    source("z-core.c", "int shared;\nEXPORT_SYMBOL_GPL(shared);");
    write(&temp.path().join("Kbuild"), "obj-m += a-user.o z-core.o\n");

    let (cache, recipe) = (Cache::locate().unwrap(), Recipe::default());
    let modules = cache.module(&recipe, None, temp.path()).unwrap();
    assert_eq!(names(&modules), ["z-core.ko", "a-user.ko"]);
    assert!(holds(&modules[0], &format!("vermagic={} ", cache.kernel(&recipe).unwrap().release())));
    assert_eq!(temp.path().read_dir().unwrap().count(), 3);
}

#[test]
#[ignore = "builds the real kernel"]
fn full_work_tree_has_the_kernels_own_checkers() {
    let tree = Cache::locate().unwrap().work_tree(&Recipe::default()).unwrap();
    for file in [
        "scripts/checkpatch.pl",
        "scripts/spelling.txt",
        "Documentation/dev-tools/checkpatch.rst",
        "tools/testing/selftests/kselftest.h",
    ] {
        assert!(tree.source_dir().join(file).exists(), "{file}");
    }
}
