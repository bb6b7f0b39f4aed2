// SPDX-License-Identifier: MIT OR Apache-2.0
//! Checkouts and exports.

use std::os::unix::fs::MetadataExt;

use fclab_image::{Error, Export, Series};

use crate::lab::{Lab, OVERLAY, PATCH, kernel, names, patch};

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
    let expected = "The project:Change a:Why. kernel/a.c kernel/new.c fclab:02-b: \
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
    assert_eq!(names(&patches), ["0001-Change-a.patch", "0002-02-b.patch", "0003-Mine.patch"]);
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
