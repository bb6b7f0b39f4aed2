// SPDX-License-Identifier: MIT OR Apache-2.0

//! `bench run` and `bench ab`. `scripts/test` also runs every bundled suite.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};

use fclab_image::{Cache, Recipe, Sources};
use fclab_results::{Results, Status};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::{
    CommandExt, KERNEL, OutputExt, assert_contains, checkout, compile, eventually, fclab, fixture,
};

fn bench_in(folder: &Path, arguments: &str) -> Command {
    let mut command = fclab(&format!("bench {arguments}"));
    command.current_dir(folder);
    command
}

fn statuses(results: &Results) -> Vec<(&str, Status)> {
    results.suites.iter().map(|suite| (&*suite.name, suite.status)).collect()
}

fn median(results: &Results, name: &str) -> Option<f64> {
    results.results.iter().find(|result| result.name == name).map(|result| result.median)
}

fn files_in(folder: &Path) -> Vec<String> {
    let files = fs::read_dir(folder).unwrap();
    files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn a_users_suite_is_counted_and_a_failure_costs_only_its_own_result() {
    let folder = tempfile::tempdir().unwrap();
    let suite = r#"
        [[benchmark]]
        name = "broken"
        command = "echo no luck >&2; exit 3"
        [[benchmark]]
        name = "<idle>"
        setup = "echo 1 >/tmp/seconds"
        command = '''
        read seconds </tmp/seconds
        exec sleep $seconds
        '''
        [[benchmark]]
        name = "busy"
        command = "i=0; while [ $i -lt 500 ]; do i=$((i + 1)); done"
    "#;
    fs::write(folder.path().join("mine.toml"), format!("\u{feff}{}", suite.replace('\n', "\r\n")))
        .unwrap();
    let output =
        bench_in(folder.path(), "run mine.toml --icount --boots 1 -o out --label nothing -- true")
            .finish();
    assert_contains(&output.expect(1), "<idle>");

    let results = Results::load(&folder.path().join("out")).unwrap();
    assert_eq!(statuses(&results), [("mine", Status::Failed), ("command", Status::Passed)]);
    assert_contains(results.suites[0].reason.as_ref().unwrap(), "no luck");
    assert_eq!(median(&results, "broken"), None);
    // A second of sleep moves the TSC by a billion.
    let [nothing, idle, busy] =
        ["nothing", "<idle>", "busy"].map(|it| median(&results, it).unwrap());
    assert!(1e4 < nothing && nothing < idle && idle < 1e8, "{nothing} {idle}");
    assert!(busy > nothing + 500.0 * 1000.0, "{busy}");
}

#[test]
fn an_iteration_costs_nothing_of_the_start_and_reaches_the_model() {
    let folder = tempfile::tempdir().unwrap();
    compile(&fixture("iterations.c"), folder.path());
    let benchmarks =
        [("ten", "'{iterations}'"), ("fixed", "'50000'"), ("syscall", "'{iterations}', 's'")];
    let suite = benchmarks.map(|(name, arguments)| {
        format!("[[benchmark]]\nname = '{name}'\niterations = 50000\ncommand = ['./iterations', {arguments}]\n")
    });
    fs::write(folder.path().join("mine.toml"), suite.concat()).unwrap();
    bench_in(folder.path(), "run mine.toml --icount --boots 1 -o out").finish().expect(0);
    let results = Results::load(&folder.path().join("out")).unwrap();
    let [ten, fixed, syscall] =
        benchmarks.map(|it| median(&results, &format!("{}/iteration", it.0)).unwrap());
    assert!(
        (9.0..11.0).contains(&ten) && fixed > 12.0 && syscall > 100.0,
        "{ten} {fixed} {syscall}"
    );
    assert_eq!(median(&results, "fixed").map(|whole| whole / 50_000.0), Some(fixed));

    let model =
        fclab("model out --fastcall-result ten --json").current_dir(&folder).finish().json(0);
    assert_eq!([&model["windows"][0]["fastcall"], &model["windows"][0]["syscall"]], [ten, syscall]);
}

#[test]
fn an_interrupted_run_keeps_what_it_has() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = bench_in(folder.path(), "run syscall-cost --icount --quick -o . -a pti=on");
    let temporary = tempfile::tempdir().unwrap();
    run.env("FCLAB_RUNTIME_DIR", temporary.path());
    let mut run = run.sh("while :; do :; done").stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(said.any(|line| line.contains("command: counts")));
    kill_process(Pid::from_child(&run), Signal::TERM).unwrap();
    assert!(said.any(|line| line.contains("interrupted; what was measured is in")));
    assert_eq!(run.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert_eq!(files_in(&temporary.path().join("fclab")), [""; 0]);

    let results = Results::load(folder.path()).unwrap();
    assert_eq!(
        statuses(&results),
        [("syscall-cost", Status::Passed), ("command", Status::Interrupted)]
    );
    assert!(results.results.iter().all(|it| it.suite == "syscall-cost" && it.median > 100.0));
    assert!(median(&results, "copy/1") > median(&results, "copy/4096"));
    let [guest] = &results.guests[..] else { panic!("{:?}", results.guests) };
    assert!(guest.pti == Some(true) && guest.mitigations.contains_key("spectre_v2"), "{guest:?}");
    assert!(results.host.qemu.is_some() && !results.host.cpu.is_empty());
}

#[test]
fn a_bad_request_is_refused_before_any_result_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let earlier = folder.path().join("results.json");
    fs::write(&earlier, "earlier").unwrap();
    for (arguments, cause) in [
        ("cals", "no suite \"cals\""),
        ("gone.toml", "gone.toml: No such file"),
        ("vmm --icount", "--icount leaves times out"),
        ("calls --icount --kernel gone", "gone"),
        ("calls --icount --pin=1000", "cannot pin to CPU 1000"),
        ("calls --user nobody", "--user"),
        ("devices --icount --net pcap=/dev/null", "--net would change nothing"),
        ("vmm/start-up -a nopti", "--append would change nothing"),
        ("devices --stock", "none of these suites has the variant stock"),
    ] {
        let output = bench_in(folder.path(), &format!("run -o . {arguments}")).finish();
        output.expect(2);
        assert_contains(&output.stderr(), cause);
        assert_eq!(fs::read_to_string(&earlier).unwrap(), "earlier");
    }
}

#[test]
fn a_variant_that_the_kernel_would_pass_over_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    for (variant, cause) in [
        ("Default", "no parameter \"Default\""),
        // The first two are real, though one is logged as unknown and the other is not in sysfs.
        ("spectre_v2=off fastcall.nr=442 fastcall.number=442", "no parameter \"fastcall.number\""),
    ] {
        let suite =
            format!("variants = ['{variant}']\n[[benchmark]]\nname = 'a'\ncommand = 'true'");
        fs::write(folder.path().join("mine.toml"), suite).unwrap();
        let output = bench_in(folder.path(), "run mine.toml --icount -o .").finish();
        output.expect(2);
        assert_contains(&output.stderr(), cause);
        assert_eq!(files_in(folder.path()), ["mine.toml"]);
    }
}

#[test]
fn a_failed_run_keeps_the_old_results_and_tells_no_secret() {
    let folder = tempfile::tempdir().unwrap();
    let earlier = fs::read(checkout("bench/results/tests/data/schema-1.json")).unwrap();
    fs::write(folder.path().join("results.json"), &earlier).unwrap();
    let mut run = bench_in(folder.path(), "run --icount -o . --env A=hush1 --env=B=hush2 --env C");
    let script = "echo \"$A $B $1\" >&2; printf '%398s%s' '' \"$C\" >&2; exit 1";
    let output = run.env("C", "hush3\n\thush4").sh(script).arg("hush1").finish();
    let said = output.expect(1) + &output.stderr();
    assert_contains(&said, "*** *** ***");

    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    for text in [said, read("results.json"), read("results.csv")] {
        assert!(!text.contains("hush") && !text.contains(" hu;"), "{text}");
    }
    assert_eq!(read("results.json.fclab-old").as_bytes(), earlier);
    let results = Results::load(folder.path()).unwrap();
    assert_eq!(statuses(&results), [("command", Status::Failed)]);
    assert_eq!(results.guests[0].pti, Some(false));
    assert_contains(&results.guests[0].arguments, "pti=auto");
}

#[test]
fn a_run_has_its_folder_to_itself_and_ends_when_nobody_reads() {
    let (folder, temporary) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let mut run = bench_in(folder.path(), "run syscall-cost -o . --boots 1000 --icount");
    run.env("FCLAB_RUNTIME_DIR", temporary.path()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut run = run.spawn().unwrap();
    eventually("the first results", || folder.path().join("results.csv").exists());
    let second = bench_in(folder.path(), "run calls --icount -o .").finish();
    drop(run.stdout.take());
    assert_eq!(run.wait().unwrap().code(), Some(141));
    second.expect(2);
    assert_contains(&second.stderr(), "in use by another fclab command");
    assert_eq!(files_in(&temporary.path().join("fclab")), [""; 0]);
    assert_eq!(files_in(folder.path()).len(), 2);
}

fn ab(new: &Path, arguments: &str) -> Command {
    let mut command = fclab("bench ab");
    command.arg(&*KERNEL).arg(new).args(arguments.split(' ')).args(["--icount", "--quick"]);
    command
}

#[test]
fn ab_takes_turns_and_counts_repeat() {
    let folder = tempfile::tempdir().unwrap();
    let output =
        ab(&KERNEL, "syscall-cost --boots 2 --pin --results .").current_dir(&folder).finish();
    output.expect(0);
    let said = output.stderr();
    let turns: Vec<_> = said.lines().filter_map(|line| line.split_once(" of 2) ")).collect();
    assert_eq!(turns.iter().map(|turn| turn.1).collect::<Vec<_>>(), ["old", "new", "new", "old"]);

    let [old, new] = ["old", "new"].map(|side| Results::load(&folder.path().join(side)).unwrap());
    assert!(old.pairing.is_some() && old.pairing == new.pairing);
    assert!(old.results.iter().any(|result| result.exact));
    for (old, new) in old.results.iter().zip(&new.results) {
        let tolerance = if old.exact { 0.0 } else { 0.005 };
        let is_close = |count: &f64| (count / old.median - 1.0).abs() <= tolerance;
        assert!(new.boots.len() == 2 && new.boots.iter().all(is_close), "{old:?} {new:?}");
    }
}

#[test]
#[ignore = "42 boots"]
fn full_twenty_comparisons_of_a_kernel_with_itself_raise_no_alarm() {
    let folder = tempfile::tempdir().unwrap();
    let bench = |arguments: String| bench_in(folder.path(), &arguments).finish().expect(0);
    for run in 0..=20 {
        bench(format!("run syscall-cost devices --icount --quick -o {run}"));
    }
    (0..20).for_each(|run| drop(bench(format!("compare {run} {}", run + 1))));
}

#[test]
#[ignore = "links a second kernel"]
fn full_three_more_instructions_in_the_dispatcher_are_caught_and_named() {
    let folder = tempfile::tempdir().unwrap();
    Sources::from_checkout(&checkout("")).unwrap().write_to(folder.path()).unwrap();
    let entry = folder.path().join("guest-kernel/overlay/arch/x86/fastcall/entry.S");
    let (text, line) = (fs::read_to_string(&entry).unwrap(), "\tmovq\t%r10, %rcx\n");
    assert_contains(&text, line);
    fs::write(&entry, text.replacen(line, &line.repeat(4), 1)).unwrap();
    let cache =
        Cache::locate().unwrap().with_sources(Sources::from_checkout(folder.path()).unwrap());
    let slower = cache.kernel(&Recipe::default()).unwrap().bzimage();

    let report = ab(&slower, "calls --boots 1 --json").finish().json(1);
    let changes = report["changes"].as_array().unwrap().iter();
    let regressed: Vec<_> = changes.filter(|change| change["verdict"] == "regressed").collect();
    assert_eq!(regressed.len(), 3 * 4, "{report:#}");
    for change in regressed {
        assert!(change["name"].as_str().unwrap().ends_with("/fastcall"), "{change}");
        let [old, new] = ["old", "new"].map(|side| change[side]["median"].as_f64().unwrap());
        assert_eq!(new - old, 3.0);
    }
}
