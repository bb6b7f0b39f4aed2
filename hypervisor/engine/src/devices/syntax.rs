// SPDX-License-Identifier: MIT OR Apache-2.0

//! The values of `--net`, `--disk` and `--pmem`: a path, then settings after commas.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fclab_util::units;

use super::options::{Disk, Forward, Net, NetPeer, Pmem, UserNet};

const BAD_MAC: &str = "give mac= a unicast address such as 02:00:00:00:00:01";

type Settings<'a> = Vec<(&'a str, &'a str)>;

impl Net {
    /// `user[,host=PORT][,forward=HOSTPORT:GUESTPORT]`, `[pcap=]FILE` or `socket=PATH`, then
    /// `[,mac=MAC]`.
    pub fn parse(text: OsString) -> Result<Self, String> {
        let lowered = text.to_string_lossy().to_ascii_lowercase();
        let mut words = lowered.split(',').map(str::trim);
        if words.next() == Some("user") {
            return Self::parse_user(words.filter(|word| !word.is_empty()));
        }
        let (kind, rest) = setting(text.as_bytes()).unwrap_or(("pcap", text.as_bytes()));
        let (path, settings) = split(rest)?;
        let mut net = match kind {
            "pcap" => Net::pcap(path),
            "socket" => Net::socket(path),
            _ => return Err(format!("there is no {kind}=; give user, pcap=FILE or socket=PATH")),
        };
        for setting in settings {
            let ("mac", text) = setting else { return Err(unknown(setting, "mac=MAC")) };
            net.mac = Some(mac(text).ok_or(BAD_MAC)?);
        }
        Ok(net)
    }

    fn parse_user<'a>(settings: impl Iterator<Item = &'a str>) -> Result<Self, String> {
        let port = |text: &str| {
            let port = text.trim().parse().ok().filter(|&port| port != 0);
            port.ok_or_else(|| format!("{text:?} is no port; give a number from 1 to 65535"))
        };
        let (mut ports, mut address) = (UserNet::default(), None);
        for setting in settings {
            match setting.split_once('=').map(|(key, value)| (key.trim_end(), value.trim_start())) {
                Some(("host", text)) => ports.host_ports.push(port(text)?),
                Some(("forward", text)) => {
                    let (host, guest) =
                        text.split_once(':').ok_or("give forward=HOSTPORT:GUESTPORT")?;
                    ports.forwards.push(Forward { host: port(host)?, guest: port(guest)? });
                }
                Some(("mac", text)) => address = Some(mac(text).ok_or(BAD_MAC)?),
                _ => {
                    let known = "host=PORT, forward=HOSTPORT:GUESTPORT or mac=MAC";
                    return Err(format!("cannot use the setting {setting}; give {known}"));
                }
            }
        }
        Ok(Self { mac: address, ..Self::user(ports) })
    }

    /// The reverse of [`Self::parse`].
    pub fn argument(&self) -> OsString {
        let mac = self.mac.map(|mac| format!("mac={}", mac_text(mac)));
        match &self.peer {
            NetPeer::Pcap(path) => join("pcap=", path, [mac]),
            NetPeer::Socket(path) => join("socket=", path, [mac]),
            NetPeer::User(ports) => ports
                .settings()
                .chain(mac)
                .fold("user".to_owned(), |all, it| all + "," + &it)
                .into(),
        }
    }
}

impl UserNet {
    pub(super) fn settings(&self) -> impl Iterator<Item = String> {
        let forwards = self.forwards.iter().map(|it| format!("forward={}:{}", it.host, it.guest));
        self.host_ports.iter().map(|port| format!("host={port}")).chain(forwards)
    }
}

impl Disk {
    /// `FILE[,ro][,iops=N]`.
    pub fn parse(text: OsString) -> Result<Self, String> {
        let (path, settings) = split(text.as_bytes())?;
        let mut disk = Disk::new(path);
        for setting in settings {
            match setting {
                ("ro", "") => disk.read_only = true,
                ("iops", count) => {
                    disk.iops =
                        Some(count.parse().map_err(|_| "give iops= a whole number from 1")?);
                }
                _ => return Err(unknown(setting, "ro or iops=N")),
            }
        }
        Ok(disk)
    }

    /// The reverse of [`Self::parse`].
    pub fn argument(&self) -> OsString {
        let iops = self.iops.map(|it| format!("iops={it}"));
        join("", &self.path, [self.read_only.then(|| "ro".into()), iops])
    }
}

impl Pmem {
    /// `FILE[,size=SIZE]`.
    pub fn parse(text: OsString) -> Result<Self, String> {
        let (path, settings) = split(text.as_bytes())?;
        let mut pmem = Pmem::new(path);
        for setting in settings {
            let ("size", size) = setting else { return Err(unknown(setting, "size=SIZE")) };
            pmem.size = Some(units::size(size)?);
        }
        Ok(pmem)
    }

    /// The reverse of [`Self::parse`].
    pub fn argument(&self) -> OsString {
        join("", &self.path, [self.size.map(|size| format!("size={size}b"))])
    }
}

fn join<const N: usize>(kind: &str, path: &Path, settings: [Option<String>; N]) -> OsString {
    let end = if path.as_os_str().as_bytes().contains(&b',') { "," } else { "" };
    let mut text = OsString::from_iter([kind.as_ref(), path.as_os_str(), end.as_ref()]);
    settings.into_iter().flatten().for_each(|setting| text.push(format!(",{setting}")));
    text
}

fn unknown((key, _): (&str, &str), known: &str) -> String {
    format!("cannot use the setting {key}; give {known}, or end the file's name with a comma")
}

/// Splits `key=value`, where the key is a word in lower case.
fn setting(text: &[u8]) -> Option<(&str, &[u8])> {
    let (key, rest) = text.split_at(text.iter().position(|byte| !byte.is_ascii_lowercase())?);
    Some((str::from_utf8(key).ok().filter(|key| !key.is_empty())?, rest.strip_prefix(b"=")?))
}

/// Takes settings off the end, so that the path may hold commas. A spare comma ends the path.
fn split(mut text: &[u8]) -> Result<(PathBuf, Settings<'_>), &'static str> {
    let mut settings = Vec::new();
    while let Some(comma) = text.iter().rposition(|&byte| byte == b',') {
        let last = &text[comma + 1..];
        let pair = setting(last).filter(|_| !last.contains(&b'/'));
        match pair.and_then(|(key, value)| Some((key, str::from_utf8(value).ok()?))) {
            Some(pair) => settings.insert(0, pair),
            None if last == b"ro" => settings.insert(0, ("ro", "")),
            None => {
                text = text.strip_suffix(b",").unwrap_or(text);
                break;
            }
        }
        text = &text[..comma];
    }
    if text.is_empty() {
        return Err("give a path");
    }
    Ok((OsStr::from_bytes(text).into(), settings))
}

pub fn mac_text(mac: [u8; 6]) -> String {
    mac.map(|byte| format!("{byte:02x}")).join(":")
}

fn mac(text: &str) -> Option<[u8; 6]> {
    let byte = |part: &str| {
        let is_plain = part.len() == 2 && !part.starts_with('+');
        u8::from_str_radix(part, 16).ok().filter(|_| is_plain)
    };
    let mac: [u8; 6] =
        text.split([':', '-']).map(byte).collect::<Option<Vec<_>>>()?.try_into().ok()?;
    (mac[0] & 1 == 0 && mac != [0; 6]).then_some(mac)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_commas_and_odd_bytes() {
        for (text, path, read_only, iops) in [
            (&b"a,b.img"[..], &b"a,b.img"[..], false, 0),
            (b"a,,b,iops=1,ro,iops=7", b"a,,b", true, 7),
            (b"a,x=1/\xff\n,ro", b"a,x=1/\xff\n", true, 0),
            (b"a,ro,", b"a,ro", false, 0),
            (b"a,x=1,,ro", b"a,x=1", true, 0),
        ] {
            let disk = Disk::parse(OsStr::from_bytes(text).into()).unwrap();
            assert_eq!(disk.path, OsStr::from_bytes(path));
            assert_eq!((disk.read_only, disk.iops.map_or(0, u32::from)), (read_only, iops));
            assert_eq!(Disk::parse(disk.argument()), Ok(disk));
        }
    }

    #[test]
    fn networks() {
        assert_eq!(Net::parse("./a=b".into()), Ok(Net::pcap("./a=b")));
        assert_eq!(Net::parse("pcap=socket=b".into()), Ok(Net::pcap("socket=b")));
        let mut expected = Net::socket("s");
        expected.mac = Some([2, 0, 0, 0, 0xab, 1]);
        assert_eq!(Net::parse(expected.argument()).as_ref(), Ok(&expected));
        assert_eq!(Net::parse("socket=s,mac=02:00:00:00:AB:01".into()), Ok(expected));
    }

    #[test]
    fn user_networks() {
        let forwards = vec![Forward { host: 8080, guest: 80 }];
        let expected = Net::user(UserNet { host_ports: vec![1, 2], forwards });
        for text in
            ["user,host=1,host=2,forward=8080:80", "User, host=1,,FORWARD=8080:80, host = 2,"]
        {
            assert_eq!(Net::parse(text.into()).as_ref(), Ok(&expected), "{text}");
        }
        assert_eq!(Net::parse(expected.argument()), Ok(expected));
        assert_eq!(Net::parse("pcap=user".into()), Ok(Net::pcap("user")));
        for slip in ["host", "host=0", "host=65536", "forward=80", "forward=1:2:3", "hostfwd=1:2"] {
            assert!(Net::parse(format!("user,{slip}").into()).is_err(), "{slip}");
        }
    }

    #[test]
    fn slips_are_refused() {
        let macs = ["01:00:00:00:00:01", "00:00:00:00:00:00", "02:00", "+2:00:00:00:00:01", ""];
        let macs = macs.map(|mac| format!("a,mac={mac}"));
        for text in ["", "pcap=", "tap=a", "a,ro", "a,max=1"]
            .into_iter()
            .chain(macs.each_ref().map(String::as_str))
        {
            assert!(Net::parse(text.into()).is_err(), "{text}");
        }
        for text in [",ro", "a,iops=0", "a,iops=-1", "a,iops=4294967296", "a,ro=no", "a,size=1"] {
            assert!(Disk::parse(text.into()).is_err(), "{text}");
        }
        for text in ["a,size=", "a,size=big", "a,ro"] {
            assert!(Pmem::parse(text.into()).is_err(), "{text}");
        }
    }
}
