// SPDX-License-Identifier: MIT OR Apache-2.0

//! Receiving: each grant gets its own frames and no other's, and Linux keeps the rest.

use std::collections::HashSet;
use std::net::UdpSocket;
use std::os::unix::net::SocketAddr;

use etherparse::PacketBuilder;
use rand_pcg::Pcg64;
use rand_pcg::rand_core::{Rng, SeedableRng};
use serde_json::Value;

use super::peer::{
    GUEST_MAC, PAYLOAD, PEER_MAC, Peer, datagram, echo_on_loopback, free_port, source_port,
};
use super::{NET, NOBODY, boot, folder_with};
use crate::detached::Detached;
use crate::support::*;

on_both_engines! {
    an_echo_server_answers_an_ordinary_client,
    two_users_get_only_their_own_frames,
    the_calls_do_what_the_header_says,
    #[ignore = "takes minutes"]
    full_a_hundred_thousand_datagrams_come_back,
}

fn random_bytes(random: &mut Pcg64, most: usize) -> Vec<u8> {
    let mut bytes = vec![0; random.next_u32() as usize % (most + 1)];
    random.fill_bytes(&mut bytes);
    bytes
}

/// The frames of this grant that were received, and that were dropped.
fn counters(vm: &Detached, grant: &str) -> [u64; 2] {
    let script = format!("cd '/sys/class/misc/fastcall!{grant}'; cat received dropped");
    let text = vm.fclab("exec vm").sh(&script).finish().expect(0);
    text.lines().map(|line| line.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap()
}

fn echo(engine: &str, datagrams: u64) {
    const WINDOW: u64 = 25;
    let (vm, port, linux_port) = (folder_with(&["echo_server"]), free_port(), echo_on_loopback());
    compile(&fixture("udp_echo.c"), &vm.path(""));
    let options = format!(
        "--net user,forward={port}:7,host={linux_port} --user {NOBODY} \
         --grant net,source=10.0.2.15,source-ports=7,to=10.0.2.0/24"
    );
    vm.run(engine, &options).args(["--", "./echo_server"]).finish().expect(0);
    vm.await_log("ready");

    let client = UdpSocket::bind("127.0.0.1:0").unwrap();
    client.connect(("127.0.0.1", port)).unwrap();
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    let (mut random, mut answer) = (Pcg64::seed_from_u64(1), [0; 2048]);
    for _ in 0..datagrams / WINDOW {
        let sent: Vec<_> = (0..WINDOW).map(|_| random_bytes(&mut random, 1472)).collect();
        sent.iter().for_each(|it| _ = client.send(it).unwrap());
        for expected in sent {
            let size = client.recv(&mut answer).unwrap();
            assert_eq!(answer[..size], expected);
        }
    }
    // It comes in two fragments, which this server does not ask for.
    client.send(&[0; 2000]).unwrap();
    eventually("the count of drops", || counters(&vm, "net") == [datagrams, 2]);

    let by_linux = vm.fclab(&format!("exec vm -- ./udp_echo {linux_port} hello 10.0.2.2")).finish();
    assert_eq!(by_linux.expect(0), "hello\n");
}

fn an_echo_server_answers_an_ordinary_client(engine: &str) {
    echo(engine, 3000);
}

fn full_a_hundred_thousand_datagrams_come_back(engine: &str) {
    echo(engine, 100_000);
}

const TWO_USERS: &str = "--net socket=peer \
    --grant net,name=alice,uid=1001,source=10.0.0.2,source-ports=4000,to=10.1.0.0/16 \
    --grant net,name=bob,uid=1002,source=10.0.0.2,source-ports=4001,to=10.1.0.0/16";

/// Each frame names its port all through its payload, and has a few bytes of its headers changed.
fn malformed(random: &mut Pcg64, port: u16) -> Vec<u8> {
    let mut frame = datagram(port, &port.to_be_bytes().repeat(random.next_u32() as usize % 737));
    // Without a UDP checksum, more changes get past the switch.
    frame[40..PAYLOAD].fill(0);
    for _ in 0..random.next_u32() % 3 {
        let place = random.next_u32() as usize % PAYLOAD;
        if !(36..38).contains(&place) {
            frame[place] ^= 1 << (random.next_u32() % 8);
        }
    }
    match random.next_u32() % 8 {
        0 => frame.truncate(1 + random.next_u32() as usize % frame.len()),
        1 => frame.extend(random_bytes(random, 600)),
        2 => _ = frame.splice(12..12, [0x81, 0, 0, 0]),
        _ => {}
    }
    frame
}

/// Gives the echoes that come before that of a last datagram to `port`.
fn echoes_until_quiet(peer: &Peer, guest: &SocketAddr, port: u16) -> Vec<Vec<u8>> {
    peer.send(&datagram(port, b"end"), guest);
    let echoes = std::iter::repeat_with(|| peer.receive().0)
        .filter(|it| it[12..14] == [8, 0] && it[23] == 17);
    echoes.take_while(|echo| (source_port(echo), &echo[PAYLOAD..]) != (port, b"end")).collect()
}

fn device_frames(process: &Value) -> HashSet<u64> {
    let mappings =
        process["mappings"].as_array().unwrap().iter().filter(|it| it["role"] == "device");
    let frames = |it: &Value| {
        let start = crate::holders::address(&it["frame"]).0;
        (start..start + it["size_bytes"].as_u64().unwrap()).step_by(4096)
    };
    mappings.flat_map(frames).collect()
}

fn two_users_get_only_their_own_frames(engine: &str) {
    let vm = folder_with(&["echo_server", "send"]);
    compile(&fixture("udp_echo.c"), &vm.path(""));
    let peer = Peer::bind(&vm.path("peer"));
    let options = format!("{TWO_USERS} --grant net,source=10.0.0.2,to=10.1.2.3,send-only");
    let script = r#"
        as() { uid=$1; shift; setpriv --reuid $uid --regid $uid --clear-groups "$@"; }
        ! as 1001 ./echo_server bob 2>/dev/null || exit
        as 1001 ./echo_server alice | { read line; as 1002 ./echo_server --poll bob; } &
        until [ "$(pidof echo_server | wc -w)" = 2 ]; do sleep 0.1; done
        ./send 10.1.2.3 5000 hello; sleep 900"#;
    vm.run(engine, &options).sh(script).finish().expect(0);
    vm.await_log("ready");
    let shell = |script: &str| vm.fclab("exec vm").sh(script).finish().expect(0);
    let (_, guest) = peer.receive();

    // Linux has no address, and its interface is down.
    let arp = [8, 6, 0, 1, 8, 0, 6, 4, 0, 1];
    peer.send(
        &[&[255; 6][..], &PEER_MAC, &arp, &PEER_MAC, &[10, 1, 2, 3], &[0; 6], &[10, 0, 0, 2]]
            .concat(),
        &guest,
    );
    assert_eq!(peer.receive().0[20..32], [&[0, 2][..], &GUEST_MAC, &[10, 0, 0, 2]].concat());

    // A third user has bound Alice's port in Linux, and would echo from there too.
    shell(
        "busybox ip address add 10.0.0.2/15 dev eth0; busybox ip link set eth0 arp off up
        ./udp_echo 4000 >/tmp/bound 2>&1 & until [ -s /tmp/bound ]; do sleep 0.1; done",
    );
    let stranger =
        PacketBuilder::ethernet2(PEER_MAC, GUEST_MAC).ipv4([10, 0, 9, 9], [10, 0, 0, 2], 64);
    let mut frame = Vec::new();
    stranger.udp(5000, 4000).write(&mut frame, b"not the grant's").unwrap();
    peer.send(&frame, &guest);
    assert!(peer.receive().0.ends_with(b"not the grant's"));
    let (mut random, mut echoed) = (Pcg64::seed_from_u64(2), 0);
    for port in [4000, 4001].repeat(20) {
        (0..40).for_each(|_| peer.send(&malformed(&mut random, port), &guest));
        for echo in echoes_until_quiet(&peer, &guest, port) {
            // With `arp off`, Linux sends to its own MAC. It must answer none of the grants' peers.
            let is_linux = echo[..6] == echo[6..12];
            assert!(!is_linux || echo[30..32] != [10, 1], "{echo:x?}");
            let own = source_port(&echo).to_be_bytes();
            assert!(echo[PAYLOAD..].chunks(2).all(|pair| own.starts_with(pair)), "{echo:x?}");
            echoed += 1;
        }
    }
    let [alice, bob] = ["alice", "bob"].map(|name| counters(&vm, name));
    assert!(echoed > 400 && alice[1] > 100 && bob[1] > 100, "{echoed} {alice:?} {bob:?}");

    let report = vm.fclab("inspect vm --json").finish().json(0);
    let frames: Vec<_> =
        report["processes"].as_array().unwrap().iter().map(device_frames).collect();
    let [first, second] = &frames[..] else { panic!("{report:#}") };
    assert!(first.len() > 256 && first.is_disjoint(second));
    assert_eq!(vm.fclab("audit vm --json").finish().json(0)["verdict"], "passed");

    // Alice is slow, and then dead. Bob notices neither, and each of her frames is counted.
    let mut total = alice[0] + alice[1];
    for signal in ["STOP", "KILL"] {
        shell(&format!("kill -{signal} $(pgrep -u 1001 echo_server)"));
        for _ in 0..3 {
            (0..1000).for_each(|_| peer.send(&datagram(4000, &[7; 1000]), &guest));
            assert_eq!(echoes_until_quiet(&peer, &guest, 4001), [[0; 0]; 0]);
        }
        total += 3000;
    }
    eventually("the count of drops", || counters(&vm, "alice") == [alice[0], total - alice[0]]);
    assert_eq!(counters(&vm, "bob"), [bob[0] + 6, bob[1]]);
}

/// Answers a request as `fixtures/grants/check.h` says.
fn answer(request: &[u8]) -> Vec<Vec<u8>> {
    let (port, mut random) = (source_port(request), Pcg64::seed_from_u64(3));
    let Some(&[kind, count]) = request.get(PAYLOAD..PAYLOAD + 2) else { return Vec::new() };
    let frame = |n: u8| match kind {
        b'=' => datagram(port, &vec![n; usize::from(n) * 37 % 1473]),
        _ if n + 1 == count => datagram(port, b"end"),
        _ => malformed(&mut random, [port, 4444][usize::from(n % 2)]),
    };
    (0..count).map(frame).collect()
}

fn with_answering_peer(programs: &[&str]) -> (Detached, Peer) {
    let folder = folder_with(programs);
    let peer = Peer::bind(&folder.path("peer")).serve(answer);
    (folder, peer)
}

fn the_calls_do_what_the_header_says(engine: &str) {
    let (folder, _peer) = with_answering_peer(&["batches"]);
    let slow = NET.replace("4000-4001", "4002");
    let options = format!(
        "--net socket=peer --net socket=peer --grant {NET} --grant {slow},name=slow,rate=1,burst=3,send-only"
    );
    // With a whole interface there is no switch, so the fastcall's own checks meet every frame.
    let script = "set -e; ./batches granted
        cd -P /sys/class/net/eth1/device/..; echo fastcall >driver_override
        echo ${PWD##*/} >driver/unbind; echo ${PWD##*/} >/sys/bus/platform/drivers_probe
        $1/batches /dev/$(ls misc); echo ${PWD##*/} >driver/unbind";
    boot(&folder, "run", engine, &options).sh(script).arg(folder.path("")).finish().expect(0);
}

fn search(time: &str) {
    let (folder, _peer) = with_answering_peer(&["exchange"]);
    for (tool, time) in [("check", "0"), ("race", time), ("fuzz", time)] {
        let options = format!("--json --time {time} {TWO_USERS} -- ./exchange alice bob");
        let report = boot(&folder, tool, &vmm_engine(), &options).finish().json(0);
        println!("{report:#}");
        let has_begun =
            report["fastcalls"].as_array().unwrap().contains(&"net/receive_frames".into());
        assert!(has_begun || tool != "check" && report["exit_status"].is_null());
    }
}

#[test]
fn the_bug_finders_find_nothing() {
    search("6s");
}

#[test]
#[ignore = "takes minutes"]
fn full_the_bug_finders_find_nothing_in_minutes() {
    search("2m");
}

/// Alice's first process dies in its call. Bob's, and her next, must then get their frames.
fn kill_alice(fault: &str, status: i32) -> String {
    let (folder, _peer) = with_answering_peer(&["exchange"]);
    let mut inject = boot(&folder, "inject", &vmm_engine(), &format!("{fault} {TWO_USERS}"));
    inject.sh(
        "./exchange alice; echo $?; timeout 60 ./exchange bob alice || echo c >/proc/sysrq-trigger",
    );
    inject.finish().expect(status)
}

/// At this step each function has its queue's lock.
#[test]
fn an_exception_under_the_lock_leaves_both_users_working() {
    for name in ["receive_frames", "send_frames"] {
        let output = kill_alice(&format!("--fault exception,name={name},step=100"), 1);
        assert_eq!(output, "137\nbob has its frames\nalice has its frames\n");
    }
}

/// A user who is left without frames crashes the guest, which fails the sweep.
#[test]
#[ignore = "takes minutes"]
fn full_an_exception_at_any_instruction_leaves_both_users_working() {
    for name in ["receive_frames", "send_frames"] {
        eprint!("{}", kill_alice(&format!("--sweep --fault exception,name={name}"), 0));
    }
}
