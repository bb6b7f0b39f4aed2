// SPDX-License-Identifier: MIT OR Apache-2.0

//! Unchanged programs on `libfastcall-udp.so`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::UdpSocket;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::peer::{echo_on_loopback, free_port};
use super::{NOBODY, boot, folder_with, make};
use crate::detached::Detached;
use crate::support::*;

fn with_library() -> (Detached, String) {
    let folder = folder_with(&[]);
    make("preload", &folder);
    let library = folder.path("bin/libfastcall-udp.so");
    (
        folder,
        format!(
            "--user {NOBODY} --env FASTCALL_UDP_TOTALS=1 --env LD_PRELOAD={}",
            library.display()
        ),
    )
}

/// What the library says that it has sent, received and dropped.
fn totals(stderr: &str) -> [u64; 3] {
    let line = stderr.lines().rfind(|line| line.starts_with("libfastcall-udp: ")).expect(stderr);
    line.split(' ').filter_map(|word| word.parse().ok()).collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn iperf3_runs_on_fastcalls_that_trace_shows() {
    let ((folder, preload), port) = (with_library(), free_port());
    let mut server = Command::new("timeout");
    server.args(format!("900 iperf3 -s -1 --forceflush -B 127.0.0.1 -p {port}").split(' '));
    let mut server = server.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    lines.find(|line| line.as_ref().unwrap().contains("listening")).unwrap().unwrap();

    let options = format!(
        "--json -o trace {preload} --net user,host={port} \
         --grant net,source=10.0.2.15,source-ports=5000-5999,to=10.0.2.2 \
         -- iperf3 -c 10.0.2.2 -p {port} -u --bidir -t 2 -b 500K -J"
    );
    let output = boot(&folder, "trace", &vmm_engine(), &options).finish();
    let ([sent, received, dropped], report) = (totals(&output.stderr()), output.json(0));
    assert!(server.wait().unwrap().success());

    // Each of its two sockets has also exchanged a greeting.
    assert_eq!((Some(sent - 2), dropped), (report["end"]["sum"]["packets"].as_u64(), 0));
    let back = &report["end"]["sum_received_bidir_reverse"];
    assert!(received > 10 && back["lost_packets"] == 0, "{report:#}");
    let trace = fs::read_to_string(folder.path("trace")).unwrap();
    let calls: Vec<Value> = trace.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let frames = |name: &str| {
        let calls = calls.iter().filter(|call| call["name"] == name);
        calls.map(|call| crate::holders::address(&call["result"]).0).sum::<u64>()
    };
    assert_eq!([frames("send_frames"), frames("receive_frames")], [sent, received]);
}

/// The script passes on the kernel's sockets too, which shows that it asks for what they do.
#[test]
fn sockets_behave_as_the_kernels_do() {
    let ((folder, preload), covered, other) =
        (with_library(), echo_on_loopback(), echo_on_loopback());
    fs::copy(fixture("grants/sockets.py"), folder.path("sockets.py")).unwrap();
    let net = format!("--net user,host={covered},host={other}");
    let grant = format!(
        "--grant net,source=10.0.2.15,source-ports=5000-5999,to=10.0.2.0/24,ports={covered}"
    );
    let run = |options: &str| {
        let output = boot(&folder, "run", "qemu", options)
            .sh(&format!("exec /usr/bin/python3 -S sockets.py {covered} {other}"))
            .finish();
        (output.expect(0).trim().parse::<u64>().unwrap(), output.stderr())
    };
    let (by_kernel, stderr) = run(&format!("{net} {preload}"));
    assert_contains(&stderr, "there is none; add --grant net");
    let (left_to_kernel, stderr) = run(&format!("{net} {grant} {preload}"));
    let [sent, received, dropped] = totals(&stderr);
    assert!(by_kernel > 300 && left_to_kernel < 10, "{by_kernel} {left_to_kernel}");
    assert!(sent > 300 && received > 300 && dropped == 0, "{stderr}");
}

/// The second run starts warm, and resets the grant's device after the restore.
#[test]
fn a_signal_handler_can_send() {
    let (folder, preload) = with_library();
    compile(&fixture("grants/signalled.c"), &folder.path(""));
    let options = format!("--net user --grant net,source=10.0.2.15,to=10.0.2.2 {preload}");
    for _ in 0..2 {
        let output = boot(&folder, "run", "qemu", &options).sh("exec ./signalled").finish();
        output.expect(0);
        assert!(totals(&output.stderr())[0] > 400, "{output:?}");
    }
}

#[test]
fn a_server_needs_no_address_in_linux_and_outlives_a_snapshot() {
    let ((vm, preload), port) = (with_library(), free_port());
    compile(&fixture("udp_echo.c"), &vm.path(""));
    let net = format!("--net user,forward={port}:7000");
    let grant = "--grant net,source=10.0.2.15,source-ports=7000,to=10.0.2.0/24";
    let script =
        "busybox ip link set eth0 down; busybox ip address flush dev eth0; exec ./udp_echo 7000";
    let preload = preload.replace(&NOBODY.to_string(), "0");
    vm.run(&vmm_engine(), &format!("--cpus 1 {net} {grant} {preload}"))
        .sh(script)
        .finish()
        .expect(0);
    vm.await_log("ready");
    let echoes = |text: &[u8]| {
        let (client, mut answer) = (UdpSocket::bind("127.0.0.1:0").unwrap(), [0; 100]);
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        client.send_to(text, ("127.0.0.1", port)).unwrap();
        let size = client.recv(&mut answer).unwrap();
        assert_eq!(&answer[..size], text);
    };
    echoes(b"before");

    vm.fclab("snapshot vm saved").finish().expect(0);
    vm.fclab("stop vm").finish().expect(0);
    let lacking = vm.fclab("run --from saved").finish();
    assert!(
        lacking.stderr().contains(&net[6..]) && !lacking.stderr().contains("--grant"),
        "{lacking:?}"
    );
    vm.fclab(&format!("run --from saved --detach --name vm {net}")).finish().expect(0);
    echoes(b"after");
}
