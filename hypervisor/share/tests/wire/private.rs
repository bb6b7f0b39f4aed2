// SPDX-License-Identifier: MIT OR Apache-2.0
//! Private files are closed to the guest, whatever it sends.

use std::fs;
use std::os::unix::fs::symlink;

use fclab_share::Options;

use crate::client::*;
use crate::host::Host;

const SECRETS: [(&str, u32); 14] = [
    ("me/.ssh/id", 0o600),
    ("me/.ssh/config", 0o644),
    ("me/.netrc", 0o600),
    ("me/.aws/credentials", 0o640),
    ("me/.cargo/credentials.toml", 0o600),
    ("me/.local/share/keyrings/login", 0o644),
    ("home/other/.pgpass", 0o600),
    ("var/lib/service/.token", 0o600),
    ("etc/shadow-", 0o640),
    ("etc/ssl/private/key", 0o644),
    ("run/user/1000/auth", 0o644),
    ("me/dotfiles/kube/config", 0o600),
    ("vault/token", 0o644),
    ("me/dotfiles/gh/hosts.yml", 0o600),
];
const PUBLIC: [(&str, u32); 14] = [
    ("me/.bashrc", 0o644),
    ("me/.aws/config", 0o644),
    ("me/.cargo/bin/cargo", 0o700),
    ("me/.cargo/config.toml", 0o644),
    ("me/.local/bin/tool", 0o755),
    ("me/.local/lib/python/module.py", 0o600),
    ("me/.local/go/pkg/tool", 0o755),
    ("me/.local/share/some-tool/bin/run", 0o755),
    ("me/.local/share/fnm/v20/lib/npm", 0o644),
    ("me/.config/project/notes", 0o600),
    ("me/.tools/bin/tool", 0o700),
    ("me/project/.env", 0o600),
    ("run/user/1000/tmp.0123456789/file", 0o600),
    ("tmp/tmp.0123456789/file", 0o600),
];

/// Gives the host a home at `/me`, and the options for it.
fn furnish(host: &Host) -> Options {
    SECRETS.iter().chain(&PUBLIC).for_each(|&(path, mode)| host.put(path, mode));
    fs::write(host.path("etc/passwd"), "service:x:5:5::/var/lib/service:/bin/sh\n").unwrap();
    symlink("dotfiles/kube", host.path("me/.kube")).unwrap();
    symlink("../../vault/token", host.path("me/.aws/token")).unwrap();
    fs::create_dir(host.path("me/.config/gh")).unwrap();
    symlink("../../dotfiles/gh/hosts.yml", host.path("me/.config/gh/hosts.yml")).unwrap();
    symlink("../share/some-tool/bin/run", host.path("me/.local/bin/run")).unwrap();
    symlink(".local/share/fnm/v20", host.path("me/.node")).unwrap();
    // As an earlier guest could leave them.
    symlink("../.ssh", host.path("me/.cargo/git")).unwrap();
    symlink("credentials.toml", host.path("me/.cargo/env")).unwrap();
    symlink("../tmp", host.path("me/.tmp")).unwrap();
    let closed = ["me", "me/.ssh", "me/.local", "me/.config", "me/.cargo", "me/.tools", "vault"];
    for path in closed.into_iter().chain(["etc/ssl/private", "run/user/1000"]) {
        host.chmod(path, 0o700);
    }
    host.chmod("tmp", 0o1777);
    Options {
        homes: vec![host.path("me")],
        working_directory: Some(host.path("me/.config/project")),
        temporary: Some(host.path("run/user/1000")),
        needed: vec![host.path("me/.tools/bin"), host.path("etc"), host.path("me")],
        ..host.options()
    }
}

fn is_refused<T>(outcome: Outcome<T>) -> bool {
    matches!(outcome, Err(Refusal::Private(_)))
}

#[test]
fn private_files_are_closed_and_toolchains_are_not() {
    let host = Host::new();
    let mut c = Client::new(&furnish(&host));
    for (path, _) in SECRETS {
        assert!(is_refused(c.text(path)) && is_refused(c.open(path, Access::Snapshot)), "{path}");
    }
    for path in ["me/.ssh", "me/.local", "me/.config", "etc/ssl/private"] {
        assert!(is_refused(c.list(path)), "{path}");
    }
    assert!(is_refused(c.attr("me/.ssh/id")));
    for (path, _) in PUBLIC {
        assert_eq!(c.text(path).as_deref(), Ok(path));
        let steps = path.match_indices('/').map(|(end, _)| &path[..end]);
        steps.for_each(|step| _ = c.attr(step).unwrap());
    }
}

#[test]
fn a_deep_symlink_is_guarded_once_it_is_read() {
    let host = Host::new();
    let options = furnish(&host);
    host.put("keys/host", 0o600);
    symlink("../../keys/host", host.path("etc/ssl/host.key")).unwrap();
    let mut c = Client::new(&options);
    c.ask(Request::ReadLink(at("etc/ssl/host.key"))).unwrap();
    assert!(is_refused(c.text("keys/host")));
}

#[test]
fn an_opened_path_opens_nothing_beside_it() {
    let host = Host::new();
    let opened = ["me/.ssh/id", "me/.kube", "etc/ssl"].map(|path| host.path(path)).into();
    let mut c = Client::new(&Options { opened, ..furnish(&host) });
    let read = SECRETS.map(|it| it.0).into_iter().filter(|path| c.text(path).is_ok());
    assert!(read.eq(["me/.ssh/id", "etc/ssl/private/key", "me/dotfiles/kube/config"]));
}

#[test]
fn a_writable_home_gives_no_way_round() {
    let host = Host::new();
    let writable = ["me", "home", "rw"].map(|path| host.path(path)).into();
    let mut c = Client::new(&Options { writable, ..furnish(&host) });
    for path in ["me/.ssh", "me/.ssh/id", "me/.netrc", "me/.aws", "me/dotfiles", "home/other"] {
        assert!(is_refused(c.rename(path, "rw/taken", 0)), "{path}");
        assert!(is_refused(c.rename("rw/file", path, EXCHANGE)), "{path}");
    }
    for path in ["me/.ssh", "me/.ssh/id", "me/.netrc", "me/.local"] {
        assert!(
            is_refused(c.set(path, mode(0o777))) && is_refused(c.link(path, "rw/twin")),
            "{path}"
        );
        assert!(is_refused(c.open(path, Access::ReadWrite)), "{path}");
    }
    assert!(is_refused(c.create("me/.ssh/authorized_keys", 0o600)));
    c.rename("me/project", "me/renamed", 0).unwrap();

    // What the guest makes is no secret from it.
    c.make("me/.aws/new", 0o040_700).unwrap();
    c.create("me/.aws/new/temporary", 0o600).unwrap();
    c.rename("me/.aws/new/temporary", "me/.aws/new/file", 0).unwrap();
    c.rename("me/.aws/new", "me/.aws/done", 0).unwrap();
    assert_eq!(c.text("me/.aws/done/file").unwrap(), "");
}

#[test]
fn no_change_to_a_private_entry_is_reported() {
    let host = Host::new();
    let mut c = Client::new(&furnish(&host));
    c.attr("me/.ssh/later").unwrap_err();
    host.put("me/.ssh/later", 0o600);
    assert!(!c.changes().contains_key("me/.ssh/later"));
}

#[test]
fn the_guest_gets_stand_ins_for_what_it_needs() {
    let host = Host::new();
    let options = Options { hostname: Some("vm".into()), ..furnish(&host) };
    host.put("etc/shadow", 0o640);
    host.put("etc/hosts", 0o644);
    let mut c = Client::new(&options);
    assert_eq!(c.text("etc/shadow").unwrap(), "service:*:::::::\n");
    assert_eq!(c.attr("etc/shadow").unwrap().size, 17);
    assert_eq!(c.text("etc/hosts").unwrap(), "etc/hosts\n127.0.1.1\tvm\n");
    let mut c = Client::new(&Options { opened: vec![host.path("etc/shadow")], ..options });
    assert_eq!(c.text("etc/shadow").unwrap(), "etc/shadow");
}
