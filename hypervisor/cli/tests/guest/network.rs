// SPDX-License-Identifier: MIT OR Apache-2.0

//! `--net user`. Every server here is the test's own, on loopback.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::process::Command;
use std::{fs, thread};

use crate::detached::Detached;
use crate::support::*;

on_both_engines!(only_the_named_ports_lead_to_the_host_and_back);

fn page() -> Vec<u8> {
    (0..500_000u32).map(|n| (n % 251).to_le_bytes()[0]).collect()
}

fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

fn only_the_named_ports_lead_to_the_host_and_back(engine: &str) {
    let ((open, open_port), (closed, closed_port), (_, forwarded)) = (listen(), listen(), listen());
    let vm = Detached::new();
    fs::write(vm.path("page"), page()).unwrap();
    thread::spawn(move || {
        let (mut client, mut request) = (open.accept().unwrap().0, Vec::new());
        while !request.ends_with(b"\r\n\r\n") {
            (&client).take(1).read_to_end(&mut request).unwrap();
        }
        client.write_all(&[&b"HTTP/1.0 200 OK\r\n\r\n"[..], &page()].concat()).unwrap();
    });
    let net = format!("--net user,host={open_port},forward={forwarded}:80");
    vm.run(engine, &net).finish().expect(0);

    let script = r#"
        set -e
        busybox wget -qO- "http://host.fclab.internal:$1/" | cmp - page
        busybox httpd -p 80
        ! busybox wget -q "http://host.fclab.internal:$2/" 2>&1
        # Without its loopback, the guest sends even 127.0.0.1 to the gateway.
        busybox ip address flush dev lo; busybox ip route flush table local dev lo || true
        echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet
        ! busybox wget -q "http://127.0.0.1:$2/" 2>&1"#;
    let ports = [open_port, closed_port].map(|port| port.to_string());
    let output = vm.fclab("exec vm").sh(script).args(ports).finish().expect(0);
    assert_eq!(output.matches("Connection refused").count(), 2, "{output}");
    closed.set_nonblocking(true).unwrap();
    assert!(closed.accept().is_err());

    let (mut server, mut answer) =
        (TcpStream::connect(("127.0.0.1", forwarded)).unwrap(), Vec::new());
    server.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
    server.read_to_end(&mut answer).unwrap();
    assert!(answer.starts_with(b"HTTP/1.1 200") && answer.ends_with(&page()));
    // It is bound to 127.0.0.1 alone, or this address would be taken too.
    drop(TcpListener::bind(("127.0.0.2", forwarded)).unwrap());

    let taken = vm.output(&format!("run {net} -- true"));
    taken.expect(125);
    assert_contains(&taken.stderr(), &format!("cannot listen on TCP port {forwarded}"));
    vm.output("stop vm").expect(0);
    UdpSocket::bind(("127.0.0.1", forwarded)).unwrap();
}

/// In a namespace whose only interface is loopback, and whose name server is the test's.
#[test]
fn names_are_resolved_and_datagrams_are_forwarded() {
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--mount", "--net"]);
    if !Command::new("unshare").args(unshare.get_args()).arg("true").finish().status.success() {
        return writeln!(std::io::stderr(), "SKIPPED: DNS needs a network namespace").unwrap();
    }
    let vm = Detached::new();
    compile(&fixture("udp_echo.c"), &vm.path(""));
    let script = r#"
        busybox ip link set lo up
        printf 'nameserver 127.0.0.1\nsearch example\n' >resolv.conf
        mount --bind resolv.conf /etc/resolv.conf
        python3 "$2" & trap "kill $!; $0 stop vm" EXIT
        "$0" run --detach --name vm --engine "$1" --net user,forward=7000:7 -- ./udp_echo 7 >&2
        "$0" exec vm -- getent ahostsv4 lab | head -n 1
        until [ "$("$0" logs vm)" = ready ]; do sleep 0.1; done
        ./udp_echo 7000 hello"#;
    unshare
        .args(["sh", "-ec", script, FCLAB, &vmm_engine()])
        .arg(fixture("name_server.py"))
        .current_dir(vm.path(""));
    std::sync::LazyLock::force(&KERNEL);
    let output = unshare.env("FCLAB_RUNTIME_DIR", vm.path("")).finish().expect(0);
    assert!(output.starts_with("192.0.2.9 ") && output.ends_with("\nhello\n"), "{output}");
}

#[test]
fn without_the_option_there_is_only_loopback() {
    let output =
        run("qemu", "").sh("ls /sys/class/net; grep -c fclab.internal /etc/hosts").finish();
    assert_eq!(output.expect(1), "lo\n0\n");
}
