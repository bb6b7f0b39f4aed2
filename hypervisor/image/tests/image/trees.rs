// SPDX-License-Identifier: MIT OR Apache-2.0
//! Building a user's tree, and cleaning the cache.

use std::fs::{self, File};
use std::time::SystemTime;

use fclab_image::{Cleaning, CustomKernel, Error};

use crate::lab::{Lab, holds, kernel, names};

fn build_with(lab: &Lab, kconfig: &[&str]) -> Result<CustomKernel, Error> {
    let kconfig: Vec<_> = kconfig.iter().map(|&it| it.into()).collect();
    lab.cache().custom_kernel(&lab.recipe(), Some(&lab.path("tree")), &kconfig)
}

fn build(lab: &Lab) -> Vec<String> {
    kernel(build_with(lab, &[]).unwrap().image())
}

/// As `mv` or `cp -p` would leave it.
fn write_backdated(lab: &Lab, name: &str, text: &str) {
    lab.write(name, text);
    File::open(lab.path(name)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
}

fn compiled(lab: &Lab) -> Vec<String> {
    lab.work().iter().filter_map(|it| Some(it.strip_prefix("compile ")?.to_owned())).collect()
}

#[test]
fn a_first_build_compiles_only_what_differs_from_the_bundled_kernel() {
    let lab = Lab::checked_out();
    lab.build().unwrap();
    lab.work();
    write_backdated(&lab, "tree/kernel/b.c", "B\n");
    assert_eq!(build(&lab), ["a patched", "B", "new"]);
    assert_eq!(compiled(&lab), ["b"]);
    assert_eq!(lab.git("tree", "status --porcelain --ignored"), " M kernel/b.c\n");

    // The lists that came with the objects must lead to this tree.
    lab.write("tree/kernel/a.c", "A\n");
    assert_eq!(build(&lab), ["A", "B", "new"]);
    assert_eq!(kernel(&lab.build().unwrap()), ["a patched", "b", "new"]);
}

#[test]
fn an_object_that_was_out_of_date_is_not_reused() {
    let lab = Lab::checked_out();
    let build_dir = lab.cache().work_tree(&lab.recipe()).unwrap().build_dir();
    fs::write(build_dir.join("b.o"), "stale\n").unwrap();
    File::open(build_dir.join(".b.o.cmd")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(build(&lab), ["a patched", "b", "new"]);
}

#[test]
fn each_kind_of_change_is_noticed_and_no_change_runs_nothing() {
    let lab = Lab::checked_out();
    assert_eq!(build(&lab), ["a patched", "b", "new"]);
    assert_eq!(compiled(&lab), ["a", "b", "new"]);
    lab.write("tree/notes.txt", "no input");
    assert!(!build_with(&lab, &[]).unwrap().image().was_built());

    write_backdated(&lab, "tree/kernel/a.c", "put back\n");
    assert_eq!(build(&lab), ["put back", "b", "new"]);
    assert_eq!(lab.work(), ["compile a"]);

    lab.write("tree/kernel/c.c", "c\n");
    lab.write("tree/Makefile", &(lab.read("tree/Makefile") + "# and c.o\n"));
    assert_eq!(build(&lab), ["put back", "b", "c", "new"]);
    assert_eq!(lab.work(), ["compile c"]);

    lab.write("tree/drivers/fastcall/core.c", "int mine;\n");
    let custom = build_with(&lab, &[]).unwrap();
    assert_eq!(names(&custom.image().providers()), ["core.ko", "user.ko"]);
    assert!(holds(&custom.image().providers()[0], "mine"));
    assert_eq!(lab.work(), ["module core"]);
}

#[test]
fn a_header_that_only_modules_read_is_an_input_too() {
    let lab = Lab::checked_out();
    lab.write("tree/drivers/fastcall/core.c", "#include <core.h>\n");
    lab.write("mine/Kbuild", "obj-m += mine.o\n");
    lab.write("mine/mine.c", "#include <mine.h>\n");
    lab.write("tree/include/core.h", "int core_one;\n");
    lab.write("tree/include/mine.h", "int mine_one;\n");
    let have = |core, mine| {
        let custom = build_with(&lab, &[]).unwrap();
        let module = custom.module(&lab.path("mine")).unwrap();
        holds(&custom.image().providers()[0], core) && holds(&module[0], mine)
    };
    assert!(have("core_one", "mine_one"));
    lab.write("tree/include/core.h", "int core_two;\n");
    assert!(have("core_two", "mine_one"));
    lab.write("tree/include/mine.h", "int mine_two;\n");
    assert!(have("core_two", "mine_two"));
}

#[test]
fn a_compiler_error_names_the_users_file_and_leaves_no_stale_object() {
    let lab = Lab::checked_out();
    build(&lab);
    fs::rename(lab.path("tree/kernel/a.c"), lab.path("a.c")).unwrap();
    lab.write("tree/kernel/a.c", "for a while\n");
    lab.write("tree/kernel/new.c", "an error\n");
    let message = format!("{}:1:an error", lab.path("tree/kernel/new.c").display());
    for _ in 0..2 {
        let error = build_with(&lab, &[]).unwrap_err();
        assert!(matches!(error, Error::Step { log, .. } if holds(&log, &message)));
    }
    fs::rename(lab.path("a.c"), lab.path("tree/kernel/a.c")).unwrap();
    lab.write("tree/kernel/new.c", "mended\n");
    assert_eq!(build(&lab), ["a patched", "b", "mended"]);
}

#[test]
fn options_last_for_one_build_and_must_take() {
    let lab = Lab::checked_out();
    let has_b = |kconfig| holds(&build_with(&lab, kconfig).unwrap().image().config(), "CONFIG_B=y");
    assert!(has_b(&["B"]) && !has_b(&[]));
    assert!(matches!(build_with(&lab, &["UNKNOWN"]), Err(Error::UserOptions(_))));
    assert!(has_b(&["B"]));

    let bundled = lab.build().unwrap();
    lab.work();
    let custom = lab.cache().custom_kernel(&lab.recipe(), None, &["B".into()]).unwrap();
    assert!(holds(&custom.image().config(), "CONFIG_B=y") && !holds(&bundled.config(), "_B=y"));
    assert_eq!(compiled(&lab), [""; 0]);
    assert!(
        !lab.cache()
            .work_tree(&lab.recipe())
            .is_ok_and(|it| holds(&it.build_dir().join(".config"), "_B=y"))
    );
}

#[test]
fn a_tree_with_a_config_of_its_own_is_left_alone() {
    let lab = Lab::checked_out();
    lab.write("tree/.config", "mine");
    let before = lab.snapshot("tree");
    assert!(matches!(build_with(&lab, &[]), Err(Error::NotCleanTree(_))));
    assert_eq!(lab.snapshot("tree"), before);
}

#[test]
fn cleaning_spares_what_is_in_use_and_what_is_not_the_caches() {
    let lab = Lab::checked_out();
    let custom = build_with(&lab, &[]).unwrap();
    let held = lab.cache().work_tree(&lab.recipe()).unwrap();
    lab.write("cache/images/holiday/beach.jpg", "sand");
    lab.write("cache/work/kernels/0123456789abcdef-arm64-stock/build.log", "");
    lab.write("cache/work/rust/0123456789abcdef/build.log", "");
    let (tree, cache) = (lab.snapshot("tree"), lab.snapshot("cache"));
    let mut cleaning = Cleaning::default();
    (cleaning.all, cleaning.dry_run, cleaning.in_use) =
        (true, true, vec![custom.image().vmlinux()]);
    let entries = lab.cache().clean(&cleaning).unwrap();
    assert!(cache.keys().all(|path| path.exists()) && entries.iter().all(|it| it.size_bytes > 0));

    cleaning.dry_run = false;
    lab.cache().clean(&cleaning).unwrap();
    let left: Vec<_> = entries.iter().filter(|it| it.path.exists()).map(|it| it.holds).collect();
    assert_eq!((entries.len(), left), (7, vec!["kernel work tree", "custom kernel image"]));
    assert_eq!(lab.read("cache/images/holiday/beach.jpg"), "sand");
    assert!(tree.keys().eq(lab.snapshot("tree").keys()));
    lab.git("tree", "fsck");
    drop(held);
    assert_eq!(build(&lab), ["a patched", "b", "new"]);
}
