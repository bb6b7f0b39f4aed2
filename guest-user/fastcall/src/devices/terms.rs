// SPDX-License-Identifier: MIT OR Apache-2.0

//! The terms of a grant, as text.

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use crate::abi::{self, fastcall_grant};

const MAX_BURST: u32 = 1_000_000;

/// A kind of grant: its name, its number, its default device, and its own keys.
type Kind = (&'static str, u32, &'static str, &'static [&'static str]);

const NET_KEYS: [&str; 9] =
    ["dev", "source", "source-ports", "to", "ports", "via", "rate", "burst", "send-only"];
const KINDS: [Kind; 4] = [
    ("net", abi::FASTCALL_KIND_NET, "eth0", &NET_KEYS),
    ("blk", abi::FASTCALL_KIND_BLK, "vda", &["dev", "sectors", "ro"]),
    ("pmem", abi::FASTCALL_KIND_PMEM, "pmem0", &["records", "ro"]),
    ("wake", abi::FASTCALL_KIND_WAKE, "wake0", &[]),
];

/// What a grant allows, and to whom. It is parsed from `KIND[,key=value…]`, as in
/// `net,source=10.0.0.2,to=10.0.0.0/24,ports=53,rate=1000` or `blk,sectors=0-2047,ro`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    text: String,
    name: String,
    device: String,
    uid: Option<u32>,
    raw: fastcall_grant,
}

/// Why text is not [`Terms`], and what would be.
#[derive(Debug)]
pub struct TermsError(String);

impl Terms {
    /// The name of the grant's node, by default that of its kind.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The device, as Linux calls it before it is taken.
    pub fn device(&self) -> &str {
        &self.device
    }

    /// The user who gets the node, if one was named.
    pub fn uid(&self) -> Option<u32> {
        self.uid
    }

    /// Names a user, unless one was.
    #[must_use]
    pub fn or_for(self, uid: u32) -> Self {
        match self.uid {
            Some(_) => self,
            None => Self { text: format!("{self},uid={uid}"), uid: Some(uid), ..self },
        }
    }

    /// The same terms for another device.
    #[must_use]
    pub fn on_device(self, device: &str) -> Self {
        let others: Vec<_> = self.text.split(',').filter(|it| !it.starts_with("dev=")).collect();
        Self { text: format!("{},dev={device}", others.join(",")), device: device.into(), ..self }
    }

    /// Whether it is a `net` grant that may receive.
    pub fn receives(&self) -> bool {
        self.raw.kind == abi::FASTCALL_KIND_NET
            && self.raw.flags & abi::FASTCALL_GRANT_SEND_ONLY == 0
    }

    /// The same terms without the right to receive.
    #[must_use]
    pub fn send_only(mut self) -> Self {
        if self.receives() {
            self.text += ",send-only";
            self.raw.flags |= abi::FASTCALL_GRANT_SEND_ONLY;
        }
        self
    }

    /// What the kernel gets.
    pub fn raw(&self) -> &fastcall_grant {
        &self.raw
    }

    /// On failure, gives the form that the value should have.
    fn set(&mut self, key: &str, value: &str) -> Result<(), &'static str> {
        const PORTS: &str = "a port or a range of them, as in 5000-5999";
        const NAME: &str = "1 to 31 letters, digits, '-' and '_'";
        let net = &mut self.raw.net;
        match key {
            "name" => self.name = name(value).ok_or(NAME)?,
            "dev" => self.device = name(value).ok_or(NAME)?,
            "uid" => {
                let uid = value.parse().ok().filter(|&uid| uid != u32::MAX);
                self.uid = Some(uid.ok_or("a user's number")?);
            }
            "ro" if value.is_empty() => self.raw.flags |= abi::FASTCALL_GRANT_READ_ONLY,
            "send-only" if value.is_empty() => self.raw.flags |= abi::FASTCALL_GRANT_SEND_ONLY,
            "ro" | "send-only" => return Err("no value"),
            "source" => net.source = address(value).ok_or("an IPv4 address")?,
            "to" => {
                (net.destination, net.prefix_len) = prefix(value)
                    .ok_or("an IPv4 address, or a prefix with no bits beyond it: 10.0.0.0/24")?;
            }
            "via" => {
                net.next_hop = mac(value).ok_or("an Ethernet address that is not all zeros")?
            }
            "ports" => net.destination_ports = range(value).ok_or(PORTS)?,
            "source-ports" => net.source_ports = range(value).ok_or(PORTS)?,
            "rate" => net.rate = up_to(value, u32::MAX).ok_or("frames a second, from 1")?,
            "burst" => net.burst = up_to(value, MAX_BURST).ok_or("1 to 1000000 frames")?,
            _ => {
                const RANGE: &str = "the first and the last, as in 0-2047";
                let [first, last]: [u64; 2] = range(value).ok_or(RANGE)?;
                (self.raw.first, self.raw.count) =
                    (first, (last - first).checked_add(1).ok_or(RANGE)?);
            }
        }
        Ok(())
    }
}

impl FromStr for Terms {
    type Err = TermsError;

    fn from_str(text: &str) -> Result<Self, TermsError> {
        let refuse = |cause: String| Err(TermsError(cause));
        let mut parts = text.split(',');
        let first = parts.next().unwrap_or_default();
        let Some(&(kind, number, device, keys)) = KINDS.iter().find(|kind| kind.0 == first) else {
            return refuse(format!("{first:?} is no kind of grant; use net, blk, pmem or wake"));
        };
        let keys = [keys, &["name", "uid"]].concat();
        let raw = fastcall_grant { kind: number, ..Default::default() };
        let mut terms =
            Self { text: text.into(), name: kind.into(), device: device.into(), uid: None, raw };
        if kind == "net" {
            let net = &mut terms.raw.net;
            (net.source_ports, net.destination_ports, net.burst) = ([0, !0], [0, !0], 1);
        }

        let mut given = Vec::new();
        for (key, value) in parts.map(|part| part.split_once('=').unwrap_or((part, ""))) {
            if !keys.contains(&key) {
                return refuse(format!("{kind} has no key {key:?}; it has {}", keys.join(", ")));
            } else if given.contains(&key) {
                return refuse(format!("{key} is given twice; make a second grant instead"));
            } else if let Err(form) = terms.set(key, value) {
                return refuse(format!("{key} takes {form}, and not {value:?}"));
            }
            given.push(key);
        }
        if kind == "net" && !(given.contains(&"source") && given.contains(&"to")) {
            return refuse("net needs addresses, as in net,source=10.0.0.2,to=10.0.0.0/24".into());
        } else if given.contains(&"burst") && !given.contains(&"rate") {
            return refuse("a burst limits nothing by itself; add rate=".into());
        }
        terms.raw.name[..terms.name.len()].copy_from_slice(terms.name.as_bytes());
        Ok(terms)
    }
}

/// Text that parses to the same terms.
impl fmt::Display for Terms {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(out)
    }
}

impl fmt::Display for TermsError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl std::error::Error for TermsError {}

fn name(text: &str) -> Option<String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    (is_plain && (1..abi::FASTCALL_GRANT_NAME_LEN).contains(&text.len())).then(|| text.into())
}

fn address(text: &str) -> Option<[u8; 4]> {
    text.parse().ok().map(|address: Ipv4Addr| address.octets())
}

fn prefix(text: &str) -> Option<([u8; 4], u8)> {
    let (start, length) = text.split_once('/').unwrap_or((text, "32"));
    let (start, length) = (address(start)?, length.parse().ok().filter(|&it: &u8| it <= 32)?);
    (u32::from_be_bytes(start).trailing_zeros() >= 32 - u32::from(length))
        .then_some((start, length))
}

fn mac(text: &str) -> Option<[u8; 6]> {
    let bytes = text.split(':').map(|pair| u8::from_str_radix(pair, 16).ok());
    bytes.collect::<Option<Vec<_>>>()?.try_into().ok().filter(|&mac| mac != [0; 6])
}

fn range<T: FromStr + PartialOrd>(text: &str) -> Option<[T; 2]> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some([first.parse().ok()?, last.parse().ok()?]).filter(|[first, last]| first <= last)
}

fn up_to(text: &str, most: u32) -> Option<u32> {
    text.parse().ok().filter(|count| (1..=most).contains(count))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_reach_the_kernels_struct() {
        let text = "net,source=1.2.3.4,to=10.8.0.0/13,ports=53,via=2:0:0:0:0:ff,rate=9,name=dns";
        let terms = text.parse::<Terms>().unwrap().or_for(7);
        let net = terms.raw().net;
        assert_eq!(
            (net.source, net.destination, net.prefix_len),
            ([1, 2, 3, 4], [10, 8, 0, 0], 13)
        );
        assert_eq!((net.source_ports, net.destination_ports), ([0, 65535], [53, 53]));
        assert_eq!((net.next_hop, net.rate, net.burst), ([2, 0, 0, 0, 0, 255], 9, 1));
        assert_eq!((&terms.raw().name[..4], terms.device()), (&b"dns\0"[..], "eth0"));
        assert_eq!(terms.to_string().parse::<Terms>().unwrap().or_for(8), terms);
        let moved = terms.on_device("eth4").on_device("eth5").send_only().send_only();
        assert_eq!((moved.device(), moved.receives()), ("eth5", false));
        assert_eq!(moved.to_string().parse::<Terms>().unwrap(), moved);

        let raw = *"blk,sectors=8-15,ro".parse::<Terms>().unwrap().raw();
        assert_eq!((raw.first, raw.count, raw.flags), (8, 8, abi::FASTCALL_GRANT_READ_ONLY));
    }

    /// None of these may become a wider grant than was meant.
    #[test]
    fn bad_terms_name_their_fault() {
        for (text, part) in [
            ("", "no kind"),
            ("net,to=10.0.0.0/8", "needs addresses"),
            ("net,source=1.1.1.1,to=10.0.0.1/8", "no bits beyond"),
            ("net,source=1.1.1.1,to=1.1.1.1,rate=0", "from 1"),
            ("net,source=1.1.1.1,to=1.1.1.1,burst=5", "add rate="),
            ("net,ports=53,ports=80", "twice"),
            ("net,ports=65536", "a port"),
            ("net,via=0:0:0:0:0:0", "not all zeros"),
            ("blk,sectors=9-8", "first and the last"),
            ("blk,sectors=0-18446744073709551615", "first and the last"),
            ("blk,sectors", "first and the last"),
            ("blk,ro=0", "no value"),
            ("blk,records=1", "it has dev, sectors, ro, name, uid"),
            ("wake,name=../x", "letters"),
        ] {
            let error = text.parse::<Terms>().unwrap_err().to_string();
            assert!(error.contains(part), "{text}: {error}");
        }
    }
}
