// SPDX-License-Identifier: MIT OR Apache-2.0
//! Out-of-tree modules and the C programs.

use std::process::Command;

use fclab_image::Error;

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
    let status = || Command::new(&lab.cache().selftests().unwrap()[0]).status().unwrap().code();
    assert_eq!(names(&lab.cache().selftests().unwrap()), ["a", "b"]);
    let before = lab.snapshot("cache");
    assert_eq!(status(), Some(3));
    assert_eq!(lab.snapshot("cache"), before);

    lab.write(header, "int main(void) { return 4; }\n");
    assert_eq!(status(), Some(4));
}
