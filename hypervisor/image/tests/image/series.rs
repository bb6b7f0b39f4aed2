// SPDX-License-Identifier: MIT OR Apache-2.0
//! Checkouts and exports.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use fclab_image::{Error, Export, Series};

use fclab_image::Arch;

use crate::lab::{Lab, OVERLAY, PATCH, holds, kernel, names, patch};

const MAIL: &str = "From: The project <project@example.org>\nSubject: [PATCH] Change a\n\n\
    Why.\n---\nAdds: kernel\n";

/// Has a patch with a message, and a bare diff.
fn lab() -> Lab {
    let lab = Lab::new();
    lab.write("linux/.gitignore", "*.o\n\n#\n# Debian packaging: all\n#\n/*\n!/debian/\n");
    lab.pack();
    lab.write(PATCH, &(MAIL.to_owned() + &patch("a", "a", "a patched")));
    lab.write("checkout/guest-kernel/patches/02-b.patch", &patch("b", "b", "b patched"));
    lab.cache().checkout(&lab.recipe(), &lab.path("tree")).unwrap();
    lab
}

fn series(lab: &Lab) -> Series {
    Series::of(&lab.path("tree"), None).unwrap()
}

fn update(lab: &Lab) -> Result<Export, Error> {
    series(lab).update(&lab.path("checkout/guest-kernel"))
}

fn commit(lab: &Lab, name: &str, text: &str, options: &str) {
    lab.write(&format!("tree/{name}"), text);
    lab.git("tree", &format!("add {name}"));
    lab.git("tree", &format!("commit {options}"));
}

#[test]
fn each_patch_is_a_commit_with_the_files_that_it_claims() {
    let lab = lab();
    let log = lab.git("tree", "log --reverse --name-only --format=%an:%s:%b unpatched..");
    let expected = "The project:Change a:Why. kernel/a.c kernel/new.c fclab:b: \
        drivers/fastcall/Kbuild drivers/fastcall/core.c drivers/fastcall/user.c kernel/b.c";
    assert_eq!(log.split_whitespace().collect::<Vec<_>>().join(" "), expected);
    assert_eq!(lab.git("tree", "status --porcelain") + &lab.git("tree", "remote"), "");

    let before = lab.snapshot("tree");
    let checkout = |name| lab.cache().checkout(&lab.recipe(), &lab.path(name));
    assert!(matches!(checkout("tree"), Err(Error::Occupied(_))));
    assert!(matches!(checkout("my tree"), Err(Error::UnbuildableTree { .. })));
    assert_eq!(lab.snapshot("tree"), before);
    checkout("second").unwrap();
    assert_eq!(lab.git("second", "rev-parse HEAD"), lab.git("tree", "rev-parse HEAD"));
}

#[test]
fn an_export_applies_to_the_unpatched_source_and_overwrites_nothing() {
    let lab = lab();
    lab.git("tree", "config diff.noprefix true");
    commit(&lab, "kernel/c.c", "c\n", "-m Mine");
    let write = || series(&lab).write(&lab.path("out"));
    let patches = write().unwrap().written;
    assert_eq!(names(&patches), ["0001-Change-a.patch", "0002-b.patch", "0003-Mine.patch"]);
    lab.git("linux", "init");
    lab.git("linux", "add --force .");
    lab.git("linux", "commit -m Linux");
    names(&patches).iter().for_each(|name| _ = lab.git("linux", &format!("am ../out/{name}")));
    let contents = |dir| lab.git(dir, "rev-parse HEAD:kernel HEAD:drivers");
    assert_eq!(contents("linux"), contents("tree"));

    write().unwrap();
    lab.write("out/0003-Mine.patch", "annotated");
    assert!(matches!(write(), Err(Error::OtherPatch(_))));
    assert_eq!(lab.read("out/0003-Mine.patch"), "annotated");
}

#[test]
fn an_update_changes_only_what_the_commits_changed() {
    let lab = lab();
    let before = lab.snapshot("checkout");
    update(&lab).unwrap();
    assert_eq!(lab.snapshot("checkout"), before);

    commit(&lab, "kernel/b.c", "b amended\n", "--amend --no-edit");
    commit(&lab, "kernel/new.c", "newer\n", "-m Whole");
    lab.git("tree", "rm drivers/fastcall/user.c");
    commit(&lab, "drivers/fastcall/Kbuild", "obj-m += core.o\n", "-m Fewer");
    lab.write("tree/kernel/c.c", "c\n");
    lab.git("tree", "add .");
    commit(&lab, "kernel/a.c", "a again\n", "-m Again");
    let export = update(&lab).unwrap();
    assert_eq!(export.folded, ["Whole", "Fewer"]);
    assert_eq!(names(&export.removed), ["01-a.patch", "02-b.patch", "user.c"]);
    assert!(
        lab.read("checkout/guest-kernel/patches/0003-Again.patch").contains("Adds: kernel/c.c")
    );
    assert_eq!(kernel(&lab.build().unwrap()), ["a again", "b amended", "c", "newer"]);

    lab.cache().checkout(&lab.recipe(), &lab.path("second")).unwrap();
    let contents = |dir| lab.git(dir, "rev-parse HEAD^{tree}");
    assert_eq!(contents("second"), contents("tree"));
    assert!(update(&lab).unwrap().written.is_empty());
}

#[test]
fn an_update_that_would_lose_an_edit_writes_nothing() {
    let lab = lab();
    commit(&lab, "kernel/a.c", "a again\n", "-m Again");
    for name in [OVERLAY, "checkout/guest-kernel/providers/draft.c"] {
        lab.write(name, "edited there\n");
        let before = lab.snapshot("checkout");
        assert!(matches!(update(&lab), Err(Error::EditedThere(path)) if path == lab.path(name)));
        assert_eq!(lab.snapshot("checkout"), before);
        lab.remove(name);
    }
    update(&lab).unwrap();
    assert!(matches!(series(&lab).update(&lab.path("linux")), Err(Error::NotGuestKernel(_))));
}

#[test]
fn what_is_no_series_is_refused() {
    let lab = lab();
    let refusal = |dir, base| Series::of(&lab.path(dir), base).err().unwrap().to_string();
    assert!(refusal("linux", None).contains("not a Git tree"));
    assert!(refusal("tree", Some("--all")).contains("--base"));
    assert!(refusal("tree", Some("HEAD")).contains("1 to 1000 commits"));
    lab.git("tree", "checkout -b side HEAD~");
    commit(&lab, "kernel/c.c", "c\n", "-m Side");
    lab.git("tree", "merge fastcall -m Join");
    assert!(refusal("tree", None).contains("\"Join\" is a merge"));
}

#[test]
fn an_update_spares_backups_and_keeps_modes() {
    let lab = lab();
    let backup = format!("{OVERLAY}~");
    lab.write(&backup, "the editor's\n");
    lab.set_mode(OVERLAY, 0o600);
    commit(&lab, "kernel/new.c", "newer\n", "-m Mine");
    update(&lab).unwrap();
    assert_eq!([lab.read(OVERLAY), lab.read(&backup)], ["newer\n", "the editor's\n"]);
    assert_eq!(lab.path(OVERLAY).metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn the_lab_series_is_exported_apart_with_what_builds_on_it() {
    let lab = lab();
    for (name, subject) in [("c", "lab: Serve the lab"), ("a", "Mine"), ("c", "On top")] {
        lab.write("message", subject);
        commit(&lab, &format!("kernel/{name}.c"), subject, "-F ../message");
    }
    let export = series(&lab).write(&lab.path("out")).unwrap();
    let expected =
        ["0001-Change-a", "0002-b", "0003-Mine", "lab/0001-lab-Serve-the-lab", "lab/0002-On-top"];
    assert_eq!(export.written, expected.map(|name| lab.path(&format!("out/{name}.patch"))));
    assert_eq!(export.moved_to_lab, ["On top"]);
    lab.git("tree", "checkout --detach unpatched");
    expected.iter().for_each(|name| _ = lab.git("tree", &format!("am ../out/{name}.patch")));
    assert_eq!(lab.git("tree", "diff fastcall"), "");
}

#[test]
fn a_commit_that_only_adds_files_keeps_its_message() {
    let lab = lab();
    commit(&lab, "kernel/c.c", "c\n", "-m Add -m Why.");
    assert!(update(&lab).unwrap().folded.is_empty());
    assert_eq!(kernel(&lab.build().unwrap()), ["a patched", "b patched", "c", "new"]);
    lab.cache().checkout(&lab.recipe(), &lab.path("second")).unwrap();
    let last = |dir| lab.git(dir, "show --name-only --format=%B HEAD -- kernel");
    assert_eq!(last("second"), last("tree"));
    assert!(update(&lab).unwrap().written.is_empty());
}

#[test]
fn selftests_go_into_the_tree_and_come_back() {
    let lab = Lab::new();
    let makefile = "all:\n\tmkdir -p $(O)/bin; for c in *.c; do cp $$c $(O)/bin/$${c%.c}; done\n";
    for (name, text) in [("Makefile", makefile), ("ours.c", "ours\n"), ("lib/tap.c", "tap\n")] {
        lab.write(&format!("checkout/guest-user/selftests/{name}"), text);
    }
    lab.cache().checkout(&lab.recipe(), &lab.path("tree")).unwrap();
    let folder = "tools/testing/selftests/fastcall";
    let files = lab.git("tree", &format!("ls-files {folder}"));
    assert_eq!(files, format!("{folder}/lib/tap.c\n{folder}/ours.c\n"));

    // A copy of guest-kernel/ alone can take all but changes to them.
    Command::new("cp")
        .args(["-r", "checkout/guest-kernel", "."])
        .current_dir(&lab.dir)
        .status()
        .unwrap();
    let alone = || series(&lab).update(&lab.path("guest-kernel"));
    assert!(alone().unwrap().written.is_empty());
    commit(&lab, &format!("{folder}/mine.c"), "mine\n", "-m Mine");
    assert!(matches!(alone(), Err(Error::NoGuestUser(_))));

    assert_eq!(
        names(&lab.cache().selftests(Arch::X86_64, Some(&lab.path("tree"))).unwrap()),
        ["mine", "ours"]
    );
    update(&lab).unwrap();
    assert_eq!(names(&lab.cache().selftests(Arch::X86_64, None).unwrap()), ["mine", "ours"]);
}

#[test]
fn one_guest_kernel_serves_two_versions_of_linux() {
    let lab = Lab::new();
    let only = |name: &str, condition: &str, diff: String| {
        let mail = format!("Subject: [PATCH] Change b\n\nWhy.\n---\nLinux: {condition}\n{diff}");
        lab.write(&format!("checkout/guest-kernel/patches/{name}.patch"), &mail);
    };
    only("02-old", "before 7.0", patch("b", "b", "b for 6"));
    only("03-new", "since 7.0", patch("b", "b", "b for 7"));
    let config = "CONFIG_MODULES=y\nCONFIG_OLD=y # before 7.0\nCONFIG_NEW=y # since 7.0\n";
    lab.write("checkout/guest-kernel/config/base.config", config);
    let built = |recipe| {
        let image = lab.cache().kernel(&recipe).unwrap();
        let options = ["CONFIG_OLD=y", "CONFIG_NEW=y"].map(|it| holds(&image.config(), it));
        (kernel(&image)[1].clone(), options)
    };
    assert_eq!(built(lab.recipe()), ("b for 6".into(), [true, false]));

    lab.write("linux/Makefile", &lab.read("linux/Makefile").replace("VERSION = 6", "VERSION = 7"));
    assert_eq!(built(lab.recipe_from("linux")), ("b for 7".into(), [false, true]));
    // With a line more, the first patch comes back with other context.
    lab.write("linux/kernel/a.c", "a\nmore\n");
    lab.cache().checkout(&lab.recipe_from("linux"), &lab.path("tree")).unwrap();
    assert!(update(&lab).unwrap().written.is_empty());

    commit(&lab, "kernel/b.c", "b amended\n", "--amend --no-edit");
    assert_eq!(names(&update(&lab).unwrap().written), ["03-new.patch"]);
    assert_eq!(built(lab.recipe()).0, "b for 6");
}
