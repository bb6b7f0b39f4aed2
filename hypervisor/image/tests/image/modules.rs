// SPDX-License-Identifier: MIT OR Apache-2.0
//! Out-of-tree modules and the C programs.

use std::fs::{self, File};
use std::process::Command;

use fclab_image::{Error, Recipe};

use fclab_image::Arch;

use crate::lab::{Lab, holds, names};

fn lab_with_module() -> Lab {
    let lab = Lab::new();
    lab.write("my module/Kbuild", "obj-m += mine.o\n");
    lab.write("my module/mine.c", "int first;\n");
    lab
}

#[test]
fn a_module_is_built_apart_from_its_folder_and_cached() {
    let lab = lab_with_module();
    let build = || lab.cache().module(&lab.recipe(), None, &lab.path("my module")).unwrap();
    let before = lab.snapshot("my module");
    let first = build();
    assert_eq!(names(&first), ["mine.ko"]);
    assert_eq!(lab.snapshot("my module"), before);

    let before = lab.snapshot("cache");
    assert_eq!(build(), first);
    assert_eq!(lab.snapshot("cache"), before);

    lab.work();
    lab.write("my module/mine.c", "int second;\n");
    assert!(holds(&build()[0], "second") && holds(&first[0], "first"));
    assert_eq!(lab.work(), ["module mine"]);
}

#[test]
fn a_module_is_built_against_a_named_tree_if_that_is_built() {
    let lab = lab_with_module();
    let (tree, no_source) = (lab.path("linux"), lab.recipe_from("absent"));
    let build = || lab.cache().module(&no_source, Some(&tree), &lab.path("my module"));
    assert!(matches!(build(), Err(Error::UnbuiltTree(_))));
    lab.write("linux/Module.symvers", "");
    assert_eq!(names(&build().unwrap()), ["mine.ko"]);
    assert_eq!(lab.work(), ["module mine"]);
}

#[test]
fn only_what_the_build_names_is_copied_or_counts() {
    let lab = lab_with_module();
    let build = || lab.cache().module(&lab.recipe(), None, &lab.path("my module")).unwrap();
    lab.write("my module/mine.c", "#include \"large.def\"\n");
    let large =
        |name| lab.write("my module/large.def", &format!("int {name};{}", "\n".repeat(2 << 20)));
    large("first");
    File::create(lab.path("my module/vm.core")).unwrap().set_len(1 << 40).unwrap();
    assert!(holds(&build()[0], "first"));

    let before = lab.snapshot("cache");
    assert!(before.keys().all(|path| !path.ends_with("vm.core")));
    lab.write("my module/vm.core", "another");
    build();
    assert_eq!(lab.snapshot("cache"), before);
    large("other");
    assert!(holds(&build()[0], "other"));
}

#[test]
fn a_file_behind_incbin_is_an_input_though_make_cannot_know() {
    let lab = lab_with_module();
    let build = || lab.cache().module(&lab.recipe(), None, &lab.path("my module")).unwrap();
    lab.write("my module/Kbuild", "obj-m += mine.o\nCFLAGS := -Wa,-I$(M)\n");
    lab.write("my module/mine.c", "asm(\".incbin \\\"firmware.bin\\\"\");\n");
    for text in ["the first", "the second"] {
        lab.write("my module/firmware.bin", text);
        assert!(holds(&build()[0], text));
    }
}

#[test]
fn a_header_outside_the_folder_is_an_input_too() {
    let lab = lab_with_module();
    let build = || lab.cache().module(&lab.recipe(), None, &lab.path("my module")).unwrap();
    lab.write("my module/mine.c", &format!("#include {:?}\n", lab.path("common.h")));
    for name in ["first", "second"] {
        lab.write("common.h", &format!("int {name};\n"));
        assert!(holds(&build()[0], name));
    }
}

#[test]
fn a_module_for_an_image_is_built_with_its_objects_or_not_at_all() {
    let lab = Lab::checked_out();
    lab.write("mine/Kbuild", "obj-m += mine.o\n");
    lab.write("mine/mine.c", "int mine;\n");
    let build = |image| lab.cache().module_for(image, &lab.path("mine"));
    let assert_built_in = |dir: std::path::PathBuf| {
        let logs = fs::read_dir(lab.path("cache/work/modules")).unwrap();
        let mut logs = logs.map(|it| it.unwrap().path().join("build.log")).filter(|it| it.exists());
        assert!(logs.any(|log| holds(&log, dir.to_str().unwrap())));
    };

    let debug = Recipe { debug: true, ..lab.recipe() };
    let image = lab.cache().kernel(&debug).unwrap();
    build(&image).unwrap();
    assert_built_in(lab.cache().work_tree(&debug).unwrap().build_dir());

    lab.write("tree/kernel/a.c", "mine\n");
    let custom = lab.cache().custom_kernel(&lab.recipe(), Some(&lab.path("tree")), &[]).unwrap();
    build(custom.image()).unwrap();
    assert_built_in(custom.build_dir());
    lab.write("tree/kernel/a.c", "edited since\n");
    assert!(matches!(build(custom.image()), Err(Error::ObjectsGone(_))));
}

#[test]
fn a_folder_without_a_module_is_refused() {
    let lab = lab_with_module();
    let build = || lab.cache().module(&lab.recipe(), None, &lab.path("my module"));
    lab.write("my module/Kbuild", "");
    assert!(matches!(build(), Err(Error::NoModule(_))));
    lab.remove("my module/Kbuild");
    assert!(matches!(build(), Err(Error::NoModule(_))));
}

#[test]
fn selftests_are_cached_and_follow_the_uapi_header() {
    let lab = Lab::new();
    let header = "checkout/guest-kernel/overlay/include/uapi/answer.h";
    lab.write(header, "int main(void) { return 3; }\n");
    lab.write(
        "checkout/guest-user/selftests/Makefile",
        "all:\n\tmkdir $(O)/bin\n\
         \tgcc -x c -o $(O)/bin/b ../../guest-kernel/overlay/include/uapi/answer.h\n\
         \tcp $(O)/bin/b $(O)/bin/a\n",
    );
    let status = || {
        Command::new(&lab.cache().selftests(Arch::X86_64, None).unwrap()[0])
            .status()
            .unwrap()
            .code()
    };
    assert_eq!(names(&lab.cache().selftests(Arch::X86_64, None).unwrap()), ["a", "b"]);
    let before = lab.snapshot("cache");
    assert_eq!(status(), Some(3));
    assert_eq!(lab.snapshot("cache"), before);

    lab.write(header, "int main(void) { return 4; }\n");
    assert_eq!(status(), Some(4));
}
