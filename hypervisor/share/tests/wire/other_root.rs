// SPDX-License-Identifier: MIT OR Apache-2.0

//! A guest whose root is another distribution's tree.

use std::fs;
use std::os::unix::fs::symlink;

use fclab_protocol::files::Refusal;
use fclab_share::{Export, Options};
use rustix::io::Errno;

use crate::client::*;
use crate::host::Host;

/// The tree is `/tree`, and the working directory is the home `/home/me`.
fn furnish(host: &Host) -> Options {
    let public = ["tree/bin/sh", "tree/etc/passwd", "tree/home/other/notes", "home/me/notes"];
    public.into_iter().for_each(|path| host.put(path, 0o644));
    ["tree/etc/key", "home/me/.netrc"].into_iter().for_each(|path| host.put(path, 0o600));
    Options {
        system: Some(host.path("tree")),
        working_directory: Some(host.path("home/me")),
        homes: vec![host.path("home/me")],
        hostname: Some("vm".into()),
        ..host.options()
    }
}

#[test]
fn the_guest_gets_the_tree_and_only_the_named_parts_of_the_host() {
    let host = Host::new();
    let mut client = Client::new(&Options { opened: vec![host.path("ro/file")], ..furnish(&host) });
    let top = ["bin", "dev", "etc", "home", "proc", "ro", "root", "rw", "sys", "tmp"];
    assert_eq!(client.list("").unwrap(), top);
    assert_eq!(client.list("home").unwrap(), ["me", "other"]);
    assert_eq!(client.list("ro").unwrap(), ["file"]);
    assert_eq!(client.text("bin/sh").unwrap(), "tree/bin/sh");
    assert_eq!(client.text("home/me/notes").unwrap(), "home/me/notes");
    assert_eq!(client.list("ro/dir"), fails(Errno::NOENT));
    assert_eq!(client.attr("tmp").unwrap().mode & 0o7777, 0o1777);

    let before = host.outside();
    client.create("rw/new", 0o644).unwrap();
    for path in ["new", "bin/new", "tmp/new", "ro/new", "home/me/new"] {
        assert_eq!(client.create(path, 0o644), fails(Errno::ROFS), "{path}");
    }
    assert!(host.path("rw/new").exists() && host.outside() == before);
    let changes = client.changes();
    assert!(!changes.keys().any(|path| path.ends_with("tmp")), "a placeholder never changes");
}

#[test]
fn private_files_of_both_stay_closed_until_they_are_named() {
    let host = Host::new();
    let mut client = Client::new(&furnish(&host));
    assert!(matches!(client.text("home/me/.netrc"), Err(Refusal::Private(_))));
    let on_host = host.path("tree/etc/key");
    assert_eq!(client.text("etc/key"), Err(Refusal::Private(at(&on_host.to_str().unwrap()[1..]))));
    let mut client = Client::new(&Options { opened: vec![on_host], ..furnish(&host) });
    assert_eq!(client.text("etc/key").unwrap(), "tree/etc/key");
}

#[test]
fn no_symlink_of_the_tree_leads_to_a_file_of_the_host() {
    let host = Host::new();
    let options = furnish(&host);
    fs::write(host.path("secret"), "secret:x:1:1\n").unwrap();
    fs::remove_file(host.path("tree/etc/passwd")).unwrap();
    symlink(host.path("secret"), host.path("tree/etc/passwd")).unwrap();
    symlink("../../secret", host.path("tree/etc/hosts")).unwrap();
    symlink("../ro", host.path("tree/tmp")).unwrap();
    host.put("tree/etc/shadow", 0o600);
    let mut client = Client::new(&options);
    assert_eq!(client.text("etc/shadow").unwrap(), "");
    let hosts = client.text("etc/hosts").unwrap();
    assert!(hosts.starts_with("127.0.0.1\tlocalhost\n") && hosts.ends_with("\tvm\n"), "{hosts}");
    assert_eq!(client.list("tmp").unwrap(), [""; 0]);
}

#[test]
fn a_wrong_tree_or_a_folder_that_would_hide_it_is_refused() {
    let host = Host::new();
    host.put("usr/file", 0o644);
    let refusal = |options| Export::new(&options).err().unwrap().to_string();
    let with_tree = |path| Options { system: Some(host.path(path)), ..furnish(&host) };
    assert!(refusal(with_tree("ro")).contains("has no bin"));
    assert!(refusal(with_tree("ro/file")).contains("has no bin"));
    assert!(refusal(with_tree("absent")).contains("No such file"));
    let inside_usr = Options { working_directory: Some(host.path("usr")), ..furnish(&host) };
    assert!(refusal(inside_usr).contains("would hide"));
}

#[test]
fn nothing_of_the_host_lies_beneath_a_placeholder() {
    let host = Host::new();
    let mut client = Client::new(&Options { has_user_net: true, ..furnish(&host) });
    assert_eq!(client.text("etc/resolv.conf").unwrap(), "nameserver 10.0.2.3\n");
    for placeholder in ["etc/hosts", "etc/resolv.conf", "tmp", "proc"] {
        assert!(client.list(placeholder).unwrap_or_default().is_empty(), "{placeholder}");
        assert!(client.attr(&format!("{placeholder}/ro/file")).is_err(), "{placeholder}");
    }
}
