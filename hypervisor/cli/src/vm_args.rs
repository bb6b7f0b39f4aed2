// SPDX-License-Identifier: MIT OR Apache-2.0

//! The options of every command that boots a guest.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use clap::builder::{OsStringValueParser, TypedValueParser};
use fclab_lab::{
    Arch, CpuFeatures, Disk, Engine, MAX_CPUS, Net, OnCrash, Pmem, Terms, User, VmOptions,
};
use fclab_util::output::Output;
use fclab_util::text::printable;
use fclab_util::units;

use crate::values;

#[derive(clap::Args)]
#[command(next_help_heading = "Guest options", args_override_self = true)]
pub struct VmArgs {
    /// The guest's architecture: x86_64, or arm64 on the qemu engine
    #[arg(long, default_value_t, value_parser = values::arch)]
    pub arch: Arch,
    /// The engine that runs the guest [default: $FCLAB_ENGINE, else auto]
    #[arg(long, value_parser = values::engine_or_auto())]
    engine: Option<String>,
    /// The number of vCPUs [default: 2]
    #[arg(long, value_name = "N", value_parser = cpu_count())]
    cpus: Option<u8>,
    /// The number of CPUs that QEMU emulates in parallel; with 1 the vCPUs take turns, so use 2 to find races
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = cpu_count())]
    outer_cpus: u8,
    /// CPU features to hide (-) or to require (+), as in -la57,+rdpid
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    cpu_features: Option<CpuFeatures>,
    /// The guest's memory, as in 512, 512M, 2g or 2GiB [default: 512M]
    #[arg(short, long, value_name = "SIZE", value_parser = units::size)]
    memory: Option<u64>,
    /// Extra arguments for the kernel command line
    #[arg(short, long, value_name = "ARGS", allow_hyphen_values = true)]
    append: Vec<String>,
    /// The kernel to boot: a bzImage, a vmlinux, an arm64 Image or a source tree; a tree from `kernel checkout` is rebuilt first
    #[arg(short, long, value_name = "PATH")]
    pub kernel: Option<PathBuf>,
    /// Build and boot the kernel with ftrace, kprobes, BPF and IPv6, for bpftrace, perf and their kin
    #[arg(long)]
    full_kernel: bool,
    /// A Kconfig option to build the kernel with, as in KFENCE=y, or a config fragment
    #[arg(long, value_name = "OPTION|FILE")]
    kconfig: Vec<String>,
    /// A module to load, or a directory to build one from
    #[arg(long, value_name = "KO|DIR")]
    module: Vec<PathBuf>,
    /// Offer the verified fastcalls in this policy, C file or object file
    #[arg(long, value_name = "FILE", conflicts_with = "no_providers")]
    verified: Vec<PathBuf>,
    /// Do not load the bundled providers
    #[arg(long)]
    no_providers: bool,
    /// Another distribution's tree to use as the root file system; the working directory stays shared
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// A host directory that the guest may write to
    #[arg(long, value_name = "DIR")]
    rwdir: Vec<PathBuf>,
    /// A private file or directory of the host that the guest may read, such as ~/.ssh
    #[arg(long, value_name = "PATH")]
    rodir: Vec<PathBuf>,
    /// A network device, up to 4: user[,host=PORT][,forward=HOSTPORT:GUESTPORT] for the host's network, pcap=FILE, or socket=PATH for a bound Unix datagram socket
    #[arg(long, value_name = "PEER[,mac=MAC]", value_parser = OsStringValueParser::new().try_map(Net::parse))]
    net: Vec<Net>,
    /// A disk with this raw image, up to 4
    #[arg(long, value_name = "FILE[,ro][,iops=N]", value_parser = OsStringValueParser::new().try_map(Disk::parse))]
    disk: Vec<Disk>,
    /// Persistent memory backed by this file, whose size is a power of two from 4K to 256M; size= creates the file
    #[arg(long, value_name = "FILE[,size=SIZE]", value_parser = OsStringValueParser::new().try_map(Pmem::parse))]
    pmem: Option<Pmem>,
    /// Let fastcalls drive a device, as in net,source=10.0.0.2,source-ports=53,to=10.0.0.0/24 or
    /// blk,sectors=0-2047,ro or pmem,records=0-9 or wake
    #[arg(long, value_name = "KIND[,key=value…]")]
    grant: Vec<Terms>,
    /// An environment variable for the guest's command; K alone copies the host's value
    #[arg(long, value_name = "K=V", value_parser = OsStringValueParser::new().try_map(values::variable))]
    pub env: Vec<(OsString, OsString)>,
    /// The user who runs the guest's command, by name or UID [default: root]
    #[arg(long, value_name = "NAME", value_parser = User::find)]
    user: Option<User>,
    /// End the guest after this time, as in 30, 30s or 2m; build time does not count, and 0 means no limit
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    pub timeout: Option<Duration>,
    /// The VM's name and host name
    #[arg(long)]
    name: Option<String>,
    /// Write the kernel's console to a file
    #[arg(long, value_name = "FILE")]
    console_log: Option<PathBuf>,
    /// Write the console, the engine's log, the kernel's arguments and the result to a directory
    #[arg(long, value_name = "DIR")]
    pub artifacts: Option<PathBuf>,
    /// Show the kernel's console on stderr
    #[arg(short, long)]
    verbose: bool,
    /// Make the guest's TSC count instructions; implies the qemu engine and one CPU
    #[arg(long)]
    pub icount: bool,
    /// Write the run's outcome to a file, as JSON
    #[arg(long, value_name = "FILE")]
    pub result: Option<PathBuf>,
    /// What to do with a guest that crashes or hangs
    #[arg(long, value_name = "ACTION", default_value = "exit")]
    on_crash: CrashAction,
    /// Pause when a vCPU reaches this fastcall, or this function of the kernel or a module
    #[arg(long = "break", value_name = "SYMBOL")]
    break_at: Vec<String>,
    /// Pause before the first user instruction, for `fclab gdb`
    #[arg(long, conflicts_with = "break_at")]
    wait_gdb: bool,
    /// Boot the guest, and do not start it from the snapshot of an earlier boot
    #[arg(long)]
    cold: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum CrashAction {
    /// Report the crash and exit
    Exit,
    /// Keep the guest for inspect, audit, dump and gdb, until it is stopped
    Pause,
    /// Write NAME.core to the --artifacts directory, or else to the working directory
    Dump,
}

fn cpu_count() -> impl TypedValueParser<Value = u8> {
    clap::value_parser!(u8).range(1..=i64::from(MAX_CPUS))
}

impl VmArgs {
    /// The options that mean nothing without a boot, for an `--attach` that still takes `others`.
    pub fn boot_options(others: &[&str]) -> Vec<clap::Id> {
        let all = <Self as clap::Args>::augment_args(clap::Command::new(""));
        let ids = all.get_arguments().map(|option| option.get_id().clone());
        ids.filter(|id| !others.contains(&id.as_str())).collect()
    }

    pub fn options(&self) -> Result<VmOptions, String> {
        let mut options = VmOptions::default();
        options.arch = self.arch;
        options.engine = self.engine()?;
        options.cpus = self.cpus;
        options.outer_cpus = self.outer_cpus;
        options.cpu_features = self.cpu_features.clone().unwrap_or_default();
        options.memory_bytes = self.memory.unwrap_or(options.memory_bytes);
        options.append = self.append.clone();
        options.kernel = self.kernel.clone();
        options.full_kernel = self.full_kernel;
        options.root = self.root.clone();
        options.kconfig = self.kconfig.clone();
        options.providers = !self.no_providers;
        options.modules = self.module.clone();
        if !self.verified.is_empty() {
            let catalog = fclab_verify::compile(&self.verified);
            options.verified = Some(catalog.map_err(|error| printable(error.to_string()))?);
            // For `fclab call` and `fclab provide`.
            options.path.extend(env::current_exe().ok().and_then(|own| Some(own.parent()?.into())));
        }
        options.writable = self.rwdir.clone();
        options.readable = self.rodir.clone();
        options.nets = self.net.clone();
        options.disks = self.disk.clone();
        options.pmem = self.pmem.clone();
        options.grants = self.grant.clone();
        options.user = self.user.clone();
        options.timeout = self.timeout.filter(|limit| !limit.is_zero());
        options.name = self.name.clone();
        options.console_log = self.console_log.clone();
        options.artifacts = self.artifacts.clone();
        options.console_echo = self.verbose.then_some(|line| crate::log::try_stderr_line(line));
        options.icount = self.icount;
        options.on_crash = match self.on_crash {
            CrashAction::Exit => OnCrash::Exit,
            CrashAction::Pause => OnCrash::Pause,
            CrashAction::Dump => OnCrash::Dump,
        };
        options.break_at = self.break_at.clone();
        options.wait_for_debugger = self.wait_gdb;
        options.cold = self.cold;
        Ok(options)
    }

    /// The files for the result: that among the artifacts, and `--result`.
    pub fn claim_results(&self) -> Result<Vec<Output>, fclab_util::output::Error> {
        if let Some(folder) = &self.artifacts {
            fs::create_dir_all(folder).map_err(fclab_util::output::Error::at(folder))?;
        }
        let artifact = self.artifacts.as_ref().map(|folder| folder.join("result.json"));
        let named = self.result.as_ref().filter(|&path| Some(path) != artifact.as_ref());
        artifact.iter().chain(named).map(Output::claim).collect()
    }

    /// `--icount` and `--arch arm64` overrule the environment, but not `--engine`.
    fn engine(&self) -> Result<Option<Engine>, String> {
        match &self.engine {
            None if !self.icount && self.arch.is_native() => {
                Engine::from_env().map_err(|error| error.to_string())
            }
            name => Ok(name.as_ref().and_then(|name| name.parse().ok())),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    /// A replay leaves these out, or has them from elsewhere. `--verified` needs clang.
    const NOT_REPLAYED: &str = "engine env timeout name console-log artifacts verbose icount result \
        on-crash break wait-gdb verified";

    #[test]
    fn every_option_that_shapes_a_guest_is_in_its_replay() {
        let given = "--arch arm64 --cpus 3 --outer-cpus 2 --cpu-features -la57 --memory 1024M --append -x --kernel k \
            --kconfig A=y --module m --root t --rwdir w --rodir r --net socket=s,mac=02:00:00:00:00:01 \
            --disk a,b,,ro,iops=5 --pmem p,size=4096b --user root --full-kernel --no-providers --cold";
        let command = VmArgs::augment_args(clap::Command::new("").no_binary_name(true));
        let parse = |words: Vec<OsString>| {
            let matches = command.clone().try_get_matches_from(words).unwrap();
            VmArgs::from_arg_matches(&matches).unwrap().options().unwrap().arguments()
        };
        let words: Vec<OsString> = given.split_whitespace().map(Into::into).collect();
        assert_eq!(parse(words.clone()), words);
        let grant = parse(vec!["--grant".into(), "blk,sectors=0-7,ro".into()]);
        assert_eq!((grant.len(), parse(grant.clone())), (2, grant));
        for name in command.get_arguments().filter_map(clap::Arg::get_long) {
            let is_exempt = NOT_REPLAYED.split_whitespace().chain(["grant"]).any(|it| it == name);
            assert!(is_exempt || words.contains(&format!("--{name}").into()), "--{name}");
        }
    }
}
