// SPDX-License-Identifier: MIT OR Apache-2.0

//! A value arrives as it was sent, or the call fails, whatever serde's attributes do to it.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::fmt::Debug;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use virtine::{Error, virtine};

/// A function that sends a value by every way that there is, and gives what arrived by each. The
/// `Debug` text stands in for the value in the direction that is not being tried.
macro_rules! journeys {
    ($type:ty) => {{
        #[virtine]
        fn describe(value: &$type) -> String {
            format!("{value:?}")
        }
        #[virtine]
        fn echo(value: $type) -> $type {
            value
        }
        #[virtine]
        fn swap(list: &mut [$type], other: &mut $type) {
            std::mem::swap(&mut list[0], other);
        }
        |value: $type| -> [virtine::Result<String>; 3] {
            let (mut list, mut other) = ([value.clone()], value.clone());
            let swapped = swap(&mut list, &mut other).map(|()| format!("{other:?}"));
            assert_eq!(format!("{:?}", list[0]), format!("{value:?}"));
            [describe(&value), echo(value).map(|value| format!("{value:?}")), swapped]
        }
    }};
}

#[track_caller]
fn arrives<T: Debug>(value: T, send: impl Fn(T) -> [virtine::Result<String>; 3]) {
    let text = format!("{value:?}");
    assert_eq!(send(value).map(Result::unwrap), [text.as_str(); 3]);
}

#[track_caller]
fn is_refused<T>(value: T, send: impl Fn(T) -> [virtine::Result<String>; 3]) {
    send(value).into_iter().for_each(|result| refused(result, ""));
}

#[track_caller]
fn refused<T>(result: virtine::Result<T>, why: &str) {
    let error = result.err().expect("it arrived");
    assert!(matches!(&error, Error::Encoding(text) if text.contains(why)), "{error}");
}

#[test]
fn fields_that_are_left_out_when_empty_arrive() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Sparse {
        #[serde(skip_serializing_if = "Option::is_none")]
        first: Option<u8>,
        count: u8,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        list: Vec<u8>,
        #[serde(skip_serializing_if = "Option::is_none")]
        last: Option<u8>,
    }
    needs_kvm!();
    // Small numbers also pass for tags and lengths, so that a misread goes on.
    let (maybe, list) = (|| prop::option::of(0..3u8), prop::collection::vec(0..3u8, 0..3));
    let (send, rng_seed) = (journeys!(Sparse), RngSeed::Fixed(1));
    let config =
        ProptestConfig { cases: 100, rng_seed, failure_persistence: None, ..Default::default() };
    proptest!(config, |(first in maybe(), count in 0..3u8, list in list, last in maybe())| {
        arrives(Sparse { first, count, list, last }, send);
    });
}

#[test]
fn types_that_need_names_arrive() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Tagged {
        Dot { size: u8 },
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind", content = "value")]
    enum Adjacent {
        Dash(i64),
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Flat {
        id: u8,
        #[serde(flatten)]
        rest: Tagged,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Gap {
        #[serde(skip)]
        Hidden,
        Second,
        Third,
    }
    needs_kvm!();
    arrives(Tagged::Dot { size: 1 }, journeys!(Tagged));
    arrives(Adjacent::Dash(-1), journeys!(Adjacent));
    arrives(Flat { id: 1, rest: Tagged::Dot { size: 2 } }, journeys!(Flat));
    arrives(json!({"a": [1, -2.5, null, "b"]}), journeys!(Value));
    let send = journeys!(Gap);
    arrives(Gap::Second, send);
    arrives(Gap::Third, send);
    is_refused(Gap::Hidden, send);
}

#[test]
fn an_untagged_variant_is_never_taken_for_another() {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Number(u32),
        Twin(u32),
        Text(String),
    }
    needs_kvm!();
    let send = journeys!(Untagged);
    arrives(Untagged::Number(1), send);
    arrives(Untagged::Text("a".into()), send);
    is_refused(Untagged::Twin(1), send);
}

#[test]
fn nested_options_and_renamed_fields_keep_their_meaning() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Odd {
        #[serde(rename(serialize = "out", deserialize = "in"), default)]
        renamed: u8,
        nested: Option<Option<()>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        sparse: Option<u8>,
    }
    needs_kvm!();
    let send = journeys!(Odd);
    for nested in [None, Some(None), Some(Some(()))] {
        arrives(Odd { renamed: 7, nested, sparse: Some(1) }, send);
    }
    // Here postcard loses its place, and MessagePack the one field or the other.
    is_refused(Odd { renamed: 7, nested: None, sparse: None }, send);
    is_refused(Odd { renamed: 0, nested: Some(None), sparse: None }, send);
}

#[test]
fn a_skipped_field_arrives_only_if_it_has_its_default() {
    /// The skipped field lies where there could be padding.
    macro_rules! skipping {
        ($attribute:meta, $($derive:ident)?) => {{
            #[derive(Clone, Debug, $($derive,)? Serialize, Deserialize)]
            struct Partial {
                wide: u64,
                #[$attribute]
                #[allow(dead_code, reason = "`Debug` reads it")]
                skipped: u8,
                narrow: u8,
            }
            let send = journeys!(Vec<Partial>);
            arrives(vec![Partial { wide: 1, skipped: 0, narrow: 2 }], send);
            is_refused(vec![Partial { wide: 1, skipped: 3, narrow: 2 }], send);
        }};
    }
    needs_kvm!();
    skipping!(serde(skip), PartialEq);
    skipping!(serde(skip),);
    skipping!(serde(skip_serializing, default), PartialEq);
    skipping!(serde(skip_deserializing),);
}

#[test]
fn a_result_or_a_change_that_would_be_lost_leaves_the_argument_alone() {
    #[derive(Debug, Default, Serialize, Deserialize)]
    struct Counter {
        id: u32,
        #[serde(skip)]
        hits: u32,
    }
    impl PartialEq for Counter {
        fn eq(&self, other: &Self) -> bool {
            self.id == other.id
        }
    }
    #[virtine]
    fn make(hits: u32) -> Counter {
        Counter { id: 1, hits }
    }
    #[virtine]
    fn hit(counter: &mut Counter) {
        (counter.id, counter.hits) = (9, 1);
    }
    #[virtine]
    fn add(cell: &Cell<u8>, step: u8) -> u8 {
        cell.replace(cell.get() + step)
    }
    needs_kvm!();
    assert_eq!(make(0).unwrap().id, 1);
    refused(make(5), "Counter");
    let mut counter = Counter::default();
    refused(hit(&mut counter), "skips or changes");
    assert_eq!((counter.id, counter.hits), (0, 0));
    assert_eq!(add(&Cell::new(4), 0).unwrap(), 4);
    refused(add(&Cell::new(4), 1), "take `&mut`");
}

#[test]
fn a_type_that_cannot_be_compared_must_be_seen_to_be_whole() {
    #[derive(Serialize, Deserialize)]
    #[repr(C)]
    struct Whole(u8, u64, u8, HashSet<u32>, std::time::Duration);
    #[derive(Serialize, Deserialize)]
    struct Skips(u32, #[serde(skip)] u32);
    #[derive(Serialize, Deserialize)]
    struct Shifts(#[serde(skip_serializing_if = "Option::is_none")] Option<u8>, u8, u8, Vec<u8>);
    #[virtine]
    fn whole(it: Whole) -> Whole {
        it
    }
    #[virtine]
    fn skips(it: &[Skips]) -> u32 {
        it[0].1
    }
    #[virtine]
    fn shifts() -> Shifts {
        Shifts(None, 1, 5, vec![7, 0])
    }
    needs_kvm!();
    let it = whole(Whole(1, 2, 3, (0..99).collect(), Default::default())).unwrap();
    assert_eq!((it.0, it.1, it.2, it.3.len()), (1, 2, 3, 99));
    refused(skips(&[Skips(1, 2)]), "derive `PartialEq` or `Debug`");
    refused(shifts(), "derive `PartialEq` or `Debug`");
}

#[test]
fn neither_a_nan_nor_the_order_of_a_hash_table_counts_as_a_change() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Table(HashMap<String, f64>);
    #[virtine]
    fn echo(table: Table) -> Table {
        table
    }
    needs_kvm!();
    let table = echo(Table((0..50).map(|n| (format!("{n}, "), f64::NAN)).collect())).unwrap();
    assert!(table.0.len() == 50 && table.0["7, "].is_nan());
}

#[test]
fn long_runs_of_bytes_come_back_from_wherever_they_are() {
    type Runs = (Vec<Vec<u8>>, Option<String>, Vec<u8>);
    #[virtine]
    fn split(sizes: &[usize], changed: &mut Vec<u8>) -> Runs {
        changed.resize(9000, 9);
        let runs = sizes.iter().zip(1..).map(|(&size, byte)| vec![byte; size]);
        (runs.collect(), Some("é".repeat(3000)), vec![1, 2])
    }
    needs_kvm!();
    let sizes = [[4095, 4096, 0, 1 << 20]; 10].concat();
    let (mut changed, mut expected) = (vec![1], vec![1]);
    assert!(split(&sizes, &mut changed).unwrap() == split::native(&sizes, &mut expected));
    assert!(changed == expected);
}
