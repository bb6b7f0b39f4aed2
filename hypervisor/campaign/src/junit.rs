// SPDX-License-Identifier: MIT OR Apache-2.0

//! The results as JUnit XML, for CI services.

use std::io;

use fclab_util::text::printable;
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

type Xml = Writer<Vec<u8>>;

pub struct Case {
    pub class: String,
    pub name: String,
    pub time_ms: u128,
    /// `failure` or `skipped`, and its message.
    pub mark: Option<(&'static str, String)>,
    pub lines: Vec<String>,
}

/// One suite called `name`.
pub fn suite(name: &str, cases: &[Case]) -> io::Result<Vec<u8>> {
    let count = |wanted| {
        let marks = cases.iter().filter_map(|case| case.mark.as_ref());
        marks.filter(|(mark, _)| *mark == wanted).count().to_string()
    };
    let totals = [
        ("name", name.into()),
        ("tests", cases.len().to_string()),
        ("failures", count("failure")),
        ("errors", "0".into()),
        ("skipped", count("skipped")),
        ("time", seconds(cases.iter().map(|case| case.time_ms).sum())),
    ];
    let totals = totals.iter().map(|(name, value)| (*name, value.as_str()));

    let mut xml = Writer::new_with_indent(Vec::new(), b' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites").write_inner_content(|xml| {
        let suite = xml.create_element("testsuite").with_attributes(totals);
        suite.write_inner_content(|xml| cases.iter().try_for_each(|it| it.write(xml))).map(drop)
    })?;
    Ok([xml.into_inner(), b"\n".into()].concat())
}

impl Case {
    fn write(&self, xml: &mut Xml) -> io::Result<()> {
        let time = seconds(self.time_ms);
        let attributes = [("classname", &*self.class), ("name", &self.name), ("time", &time)];
        let text = self.lines.iter().map(|line| clean(line)).collect::<Vec<_>>().join("\n");
        let case = xml.create_element("testcase").with_attributes(attributes);
        case.write_inner_content(|xml| {
            let element = match &self.mark {
                Some((mark, message)) => {
                    xml.create_element(*mark).with_attribute(("message", &*clean(message)))
                }
                None => xml.create_element("system-out"),
            };
            element.write_text_content(BytesText::new(&text)).map(drop)
        })?;
        Ok(())
    }
}

/// XML cannot hold control characters or these two, even escaped.
fn clean(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn seconds(milliseconds: u128) -> String {
    format!("{}.{:03}", milliseconds / 1000, milliseconds % 1000)
}
