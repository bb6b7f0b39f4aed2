// SPDX-License-Identifier: MIT OR Apache-2.0

//! The network policy, with tshark as the judge.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::{NET, NOBODY, boot, folder_with};
use crate::detached::Detached;
use crate::support::*;

/// [`NET`] in tshark's words.
const POLICY: &str = "eth.dst == 02:00:00:00:00:01 && eth.src == 52:54:00:fc:00:01 \
    && eth.type == 0x0800 && !vlan && ip.version == 4 && ip.hdr_len == 20 && ip.flags.mf == 0 \
    && ip.flags.rb == 0 && ip.frag_offset == 0 && ip.proto == 17 && ip.src == 10.0.0.2 \
    && ip.dst == 10.1.0.0/16 && udp.srcport in {4000..4001} && udp.dstport in {5000..5009} \
    && ip.len == frame.len - 14 && udp.length == frame.len - 34";

on_both_engines! {
    the_capture_has_every_allowed_frame_and_no_other,
    a_full_ring_is_an_error_and_outlives_its_sender,
    #[ignore = "takes minutes"]
    full_a_thread_on_another_cpu_rewrites_the_frame,
}

/// The fields of each frame that passes the filter.
fn tshark(capture: &Path, filter: &str, fields: &str) -> Vec<Vec<String>> {
    let mut tshark = Command::new("tshark");
    tshark.args(["-n", "-o", "ip.check_checksum:TRUE", "-T", "fields", "-Y", filter, "-r"]);
    tshark.arg(capture).args(fields.split(' ').flat_map(|field| ["-e", field]));
    let table = tshark.finish().expect(0);
    table.lines().map(|line| line.split('\t').map(Into::into).collect()).collect()
}

fn check_frames(engine: &str, options: &str, races: u64) {
    let folder = folder_with(&["frames"]);
    let grants = format!(
        "--grant {NET} --grant {},name=other --grant {NET},name=slow,dev=eth1,rate=50,burst=10",
        NET.replace("10.1.0.0/16", "10.1.2.3").replace("4000-4001", "4000"),
    );
    let options = format!("--net all.pcap --net slow.pcap --user {NOBODY} {grants} {options}");
    let mut run = boot(&folder, "run", engine, &options);
    let report = run.args(["--", "./frames", &races.to_string()]).finish().json(0);
    let number = |key: &str| report[key].as_f64().unwrap();
    assert!(report["refused_in_race"].as_u64().unwrap() >= races);

    let capture = folder.path("all.pcap");
    assert_eq!(tshark(&capture, &format!("!({POLICY})"), "frame.number"), [[""; 1]; 0]);
    let frames = tshark(&capture, POLICY, "frame.len udp.payload udp.srcport ip.checksum.status");
    let every_size: BTreeSet<usize> = (42..=1514).collect();
    assert_eq!(frames.len() as f64, number("accepted") + every_size.len() as f64);
    let mut sizes = BTreeSet::new();
    for frame in &frames {
        let size: usize = frame[0].parse().unwrap();
        let payload: String = (size..2 * size - 42).map(|n| format!("{:02x}", n % 256)).collect();
        assert_eq!(frame[1], payload);
        sizes.extend((frame[2..] == ["4000", "1"]).then_some(size));
    }
    assert_eq!(sizes, every_size, "from the second process, with good checksums");

    let slow = tshark(&folder.path("slow.pcap"), "udp", "frame.number").len() as f64;
    assert_eq!(slow, number("slow"));
    assert!(slow > 10.0 && number("over") > 0.0, "{report}");
    assert!(slow <= 10.0 + 50.0 * number("seconds"), "{report}");
    eprintln!("{engine}: {report}");
}

fn the_capture_has_every_allowed_frame_and_no_other(engine: &str) {
    check_frames(engine, "", 100);
}

fn full_a_thread_on_another_cpu_rewrites_the_frame(engine: &str) {
    check_frames(engine, "--outer-cpus 2", 50_000);
}

/// Turns a frame's destination from 10.1.2.3 into 10.3.2.3, or back, in the middle of the call.
/// Gives each outcome, once tshark has found nothing forbidden.
fn rewrite(folder: &Detached, how: &str, destination: &str) -> Vec<String> {
    let fault = format!("{how},name=net/send_frame,page=shared,offset=31,bit=1");
    let options = format!("{fault} --net out.pcap --grant {NET} --result out.json");
    let mut inject = boot(folder, "inject", &vmm_engine(), &options);
    inject.sh(&format!("./send {destination} 5000 hello; true")).finish();
    assert!(tshark(&folder.path("out.pcap"), &format!("!({POLICY})"), "frame.number").is_empty());

    let report = read_json(&folder.path("out.json"));
    let outcomes = report["injections"].as_array().unwrap().iter();
    let mut outcomes: Vec<_> = outcomes.map(|it| it["outcome"].as_str().unwrap().into()).collect();
    outcomes.dedup();
    outcomes
}

/// vCPUs that take turns hardly ever switch within a call, so this picks the worst moments.
#[test]
fn a_rewrite_counts_just_before_the_copy_and_not_just_after() {
    let folder = folder_with(&["send"]);
    let options = format!("--steps --json -o trace --net /dev/null --grant {NET}");
    let mut trace = boot(&folder, "trace", &vmm_engine(), &options);
    trace.args("-- ./send 10.1.2.3 5000 hello".split(' ')).finish().expect(0);
    let call = read_json(&folder.path("trace"));
    let steps = call["steps"].as_array().unwrap();
    assert_eq!(steps.last().unwrap()["instruction"], "sysretq", "the trace passes the doorbell");

    let source = fs::read_to_string(checkout("guest-kernel/providers/call.h")).unwrap();
    let line = 1 + source.lines().position(|line| line.contains("READ_ONCE(from[n])")).unwrap();
    let copies =
        |step: &Value| step["line"] == line && step["file"].as_str().unwrap().ends_with("call.h");
    let at =
        |step: Option<usize>, after| format!("--fault data,step={}", step.unwrap() + 1 + after);
    assert_eq!(rewrite(&folder, &at(steps.iter().position(copies), 0), "10.1.2.3"), ["refused"]);
    assert_eq!(rewrite(&folder, &at(steps.iter().rposition(copies), 1), "10.3.2.3"), ["masked"]);
}

#[test]
#[ignore = "takes minutes"]
fn full_no_instruction_is_a_window_for_a_rewrite() {
    let (folder, sweep) = (folder_with(&["send"]), "--sweep --fault data");
    assert_eq!(rewrite(&folder, sweep, "10.1.2.3"), ["refused", "masked"]);
    assert_eq!(rewrite(&folder, sweep, "10.3.2.3"), ["wrong-result", "masked"]);
}

#[test]
fn the_example_falls_back_to_a_socket() {
    let folder = folder_with(&["send"]);
    let script = "busybox ip address add 10.2.0.2/24 dev eth1; busybox ip link set eth1 arp off up
        ./send 10.1.0.9 5000 fast; ./send 10.2.0.9 5000 slow";
    let options = format!("--net fast.pcap --net slow.pcap --grant {NET}");
    let output = boot(&folder, "run", "qemu", &options).sh(script).finish().expect(0);
    assert_eq!(output, "sent by fastcall\nnot by fastcall: Permission denied\nsent by socket\n");
    let sent = |name| tshark(&folder.path(name), "udp", "ip.dst udp.payload");
    assert_eq!(sent("fast.pcap"), [["10.1.0.9", "66617374"]]);
    assert_eq!(sent("slow.pcap"), [["10.2.0.9", "736c6f77"]]);
}

fn a_full_ring_is_an_error_and_outlives_its_sender(engine: &str) {
    let folder = folder_with(&["full_ring", "send"]);
    let peer = UnixDatagram::bind(folder.path("peer")).unwrap();
    peer.set_read_timeout(Some(PATIENCE)).unwrap();
    let options = format!("--net socket=peer --grant {NET} -a init_on_free=1");
    folder.run(engine, &options).args(["--", "sleep", "900"]).finish().expect(0);

    let sent: usize =
        folder.fclab("exec vm -- ./full_ring").finish().expect(137).trim().parse().unwrap();
    assert!(sent >= 256, "{sent}");
    let mut frame = [0; 2048];
    for _ in 0..sent {
        assert_eq!(peer.recv(&mut frame).unwrap(), 1514);
        assert!(frame[42..1514].iter().zip(1514..).all(|(&byte, n)| usize::from(byte) == n % 256));
    }
    let again = folder.fclab("exec vm -- ./send 10.1.0.1 5000 again").finish().expect(0);
    assert_eq!(again, "sent by fastcall\n");
    let size = peer.recv(&mut frame).unwrap();
    assert_eq!(&frame[42..size], b"again");
}
