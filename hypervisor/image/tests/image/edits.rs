// SPDX-License-Identifier: MIT OR Apache-2.0
//! Hits, and what each kind of edit rebuilds.

use std::fs::{self, File};
use std::process::Command;
use std::time::SystemTime;

use fclab_image::Recipe;

use crate::lab::{Lab, OVERLAY, PATCH, holds, kernel, names, patch};

fn built_lab() -> Lab {
    let lab = Lab::new();
    lab.build().unwrap();
    lab.work();
    lab
}

#[test]
fn a_first_build_gives_a_whole_image() {
    let lab = Lab::new();
    assert!(lab.cache().cached_kernel(&lab.recipe()).unwrap().is_none());
    assert!(!lab.path("cache").exists());

    let image = lab.build().unwrap();
    assert!(image.was_built());
    assert_eq!(image.release(), "6.12.0");
    assert_eq!(kernel(&image), ["a patched", "b", "new"]);
    assert!(holds(&image.config(), "CONFIG_A=y"));
    assert!(holds(&image.vmlinux(), ".debug_info") && !holds(&image.boot_elf(), ".debug_info"));
    assert_eq!(names(&image.providers()), ["core.ko", "user.ko"]);
    assert!(!holds(&image.providers()[0], ".debug_info"));
    assert!(holds(&image.unstripped_providers()[0], ".debug_info"));
}

#[test]
fn a_hit_writes_nothing_and_needs_no_work_folder_or_lock() {
    let lab = built_lab();
    fs::remove_dir_all(lab.path("cache/work")).unwrap();
    lab.remove("cache/images.lock");
    let before = lab.snapshot("cache");
    assert!(!lab.build().unwrap().was_built());
    assert_eq!(lab.snapshot("cache"), before);
}

#[test]
fn a_hit_does_not_depend_on_inodes_or_paths() {
    let lab = built_lab();
    fs::create_dir(lab.path("other place")).unwrap();
    let mut copy = Command::new("cp");
    copy.args(["-a", "cache", "linux.tar.xz", "other place"]).current_dir(&lab.dir);
    assert!(copy.status().unwrap().success());
    let recipe = lab.recipe_from("other place/linux.tar.xz");
    let image = lab.cache_at("other place/cache").kernel(&recipe).unwrap();
    assert!(!image.was_built() && image.bzimage().starts_with(lab.path("other place")));
}

#[test]
fn an_overlay_edit_recompiles_one_file_and_leaves_the_old_image_alone() {
    let lab = built_lab();
    let old = lab.build().unwrap();
    lab.write(OVERLAY, "edited\n");
    assert_eq!(kernel(&lab.build().unwrap()), ["a patched", "b", "edited"]);
    assert_eq!(lab.work(), ["compile new", "configure"]);
    assert_eq!(kernel(&old), ["a patched", "b", "new"]);

    lab.remove(OVERLAY);
    assert_eq!(kernel(&lab.build().unwrap()), ["a patched", "b"]);
}

#[test]
fn patches_can_be_added_changed_and_removed() {
    let lab = built_lab();
    let second = "checkout/guest-kernel/patches/02-b.patch";
    lab.write(second, &patch("b", "b", "b patched"));
    assert_eq!(kernel(&lab.build().unwrap()), ["a patched", "b patched", "new"]);
    assert_eq!(lab.work(), ["compile b", "configure"]);

    lab.write(second, &patch("a", "a patched", "a twice"));
    assert_eq!(kernel(&lab.build().unwrap()), ["a twice", "b", "new"]);
    assert_eq!(lab.work(), ["compile a", "compile b", "configure"]);

    lab.remove(second);
    lab.remove(PATCH);
    assert_eq!(kernel(&lab.build().unwrap()), ["a", "b", "new"]);
    assert_eq!(lab.work(), ["compile a", "configure"]);
}

#[test]
fn a_provider_edit_leaves_the_kernel_alone() {
    let lab = built_lab();
    lab.write("checkout/guest-kernel/providers/user.c", "int edited;\n");
    assert!(holds(&lab.build().unwrap().providers()[1], "edited"));
    assert_eq!(lab.work(), ["module user"]);

    lab.write("checkout/guest-kernel/providers/Kbuild", "obj-m += core.o\n");
    lab.remove("checkout/guest-kernel/providers/user.c");
    assert_eq!(names(&lab.build().unwrap().providers()), ["core.ko"]);
}

#[test]
fn comments_in_a_fragment_and_editor_files_are_not_inputs() {
    let lab = built_lab();
    lab.write("checkout/guest-kernel/config/base.config", "# Why.\nCONFIG_A=y\nCONFIG_MODULES=y\n");
    lab.write(&format!("{OVERLAY}~"), "backup\n");
    assert!(!lab.build().unwrap().was_built());
}

#[test]
fn a_debug_build_does_not_disturb_the_plain_one() {
    let lab = built_lab();
    let debug = lab.cache().kernel(&Recipe { debug: true, ..lab.recipe() }).unwrap();
    assert!(holds(&debug.config(), "CONFIG_DEBUG=y"));
    lab.work();
    let tree = lab.cache().work_tree(&lab.recipe()).unwrap();
    assert!(!holds(&tree.build_dir().join(".config"), "CONFIG_DEBUG"));
    assert!(lab.work().is_empty());
}

#[test]
fn the_work_tree_follows_an_undone_edit_though_its_image_is_cached() {
    let lab = built_lab();
    lab.write(OVERLAY, "edited\n");
    lab.build().unwrap();
    lab.write(OVERLAY, "new\n");
    assert!(!lab.build().unwrap().was_built());
    let tree = lab.cache().work_tree(&lab.recipe()).unwrap();
    assert!(holds(&tree.source_dir().join("kernel/new.c"), "new"));
    assert!(tree.providers_dir().join("core.ko").exists());
}

#[test]
fn an_edit_to_a_copy_in_the_cache_is_saved_and_not_built() {
    let lab = built_lab();
    let work = lab.cache().work_tree(&lab.recipe()).unwrap().source_dir().with_file_name("");
    let copies = ["source/kernel/new.c", "source/kernel/b.c", "providers/core.c"];
    for (round, name) in copies.into_iter().enumerate() {
        let (copy, edit) = (work.join(name), format!("int edit_{round};\n"));
        assert!(copy.metadata().unwrap().permissions().readonly());
        fs::remove_file(&copy).unwrap();
        fs::write(&copy, &edit).unwrap();
        File::open(&copy).unwrap().set_modified(SystemTime::now()).unwrap();

        lab.write("checkout/guest-kernel/providers/user.c", &format!("int user_{round};\n"));
        let image = lab.build().unwrap();
        assert_eq!(kernel(&image), ["a patched", "b", "new"]);
        assert!(!holds(&copy, &edit) && !holds(&image.providers()[0], "edit_"));
        let saved = lab.snapshot("cache/edited").into_keys().filter(|it| it.is_file());
        assert_eq!(saved.filter(|it| holds(it, &edit)).count(), 1);
    }
}

#[test]
fn a_named_tree_is_followed_but_never_written() {
    let lab = Lab::new();
    lab.write("linux/.config", "left by a build in the tree");
    let build = || {
        let before = lab.snapshot("linux");
        let image = lab.cache().kernel(&lab.recipe_from("linux")).unwrap();
        assert_eq!(lab.snapshot("linux"), before);
        image
    };
    assert_eq!(kernel(&build()), ["a patched", "b", "new"]);
    assert!(!build().was_built());
    lab.work();

    lab.write("linux/kernel/a.c", "a\nmore\n");
    lab.remove("linux/kernel/b.c");
    assert_eq!(kernel(&build()), ["a patched", "more", "new"]);
    assert_eq!(lab.work(), ["compile a", "configure"]);
}

#[test]
fn new_tarballs_push_out_old_trees_but_not_one_in_use() {
    let lab = Lab::new();
    let in_use = lab.cache().work_tree(&lab.recipe()).unwrap();
    let mut later = Vec::new();
    for release in 0..5 {
        lab.write("linux/kernel/b.c", &format!("{release}\n"));
        lab.pack();
        assert_eq!(kernel(&lab.build().unwrap())[1], release.to_string());
        later.push(lab.cache().work_tree(&lab.recipe()).unwrap().source_dir());
    }
    assert!(in_use.source_dir().exists());
    assert_eq!(
        later.iter().map(|dir| dir.exists()).collect::<Vec<_>>(),
        [false, true, true, true, true]
    );
}

#[test]
fn the_stock_kernel_takes_only_the_listed_files() {
    let lab = Lab::new();
    lab.write("checkout/guest-kernel/config/stock.config", "# CONFIG_A is not set\n");
    let list = "# why\npatches/01-a.patch\nproviders/Kbuild\nproviders/core.c\nproviders/user.c\n";
    lab.write("checkout/guest-kernel/config/stock.files", list);
    let stock = || lab.cache().stock_kernel(lab.recipe().arch, lab.recipe().source).unwrap();
    assert_eq!(kernel(&stock()), ["a patched", "b"]);
    assert!(!holds(&stock().config(), "CONFIG_A=y"));

    // It has a tree of its own, and an edit to what it leaves out does not rebuild it.
    lab.write(OVERLAY, "newer\n");
    assert_eq!(kernel(&lab.build().unwrap()), ["a patched", "b", "newer"]);
    assert!(!stock().was_built());
}
