// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where a byte has come from. The answers form a graph, in which a node's parts come before it.

use std::collections::HashSet;

/// The default is a byte that has come from nothing of interest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Node(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A byte of one of the flow's fields.
    Input { field: usize, byte: usize },
    /// A part of this address.
    Pointer { step: usize, value: u64 },
    /// Stack that was read before it was written.
    Unwritten { step: usize, address: u64 },
}

enum Origin {
    Nothing,
    One(Source),
    Both(Node, Node),
}

pub struct Sources {
    /// Each with whether a pointer is among its sources.
    nodes: Vec<(Origin, bool)>,
}

impl Default for Sources {
    fn default() -> Self {
        Self { nodes: vec![(Origin::Nothing, false)] }
    }
}

impl Sources {
    pub fn add(&mut self, source: Source) -> Node {
        self.nodes.push((Origin::One(source), matches!(source, Source::Pointer { .. })));
        Node(self.nodes.len() - 1)
    }

    pub fn union(&mut self, nodes: impl IntoIterator<Item = Node>) -> Node {
        let mut previous = Node::default();
        nodes.into_iter().fold(Node::default(), |all, node| {
            if node == Node::default()
                || node == all
                || std::mem::replace(&mut previous, node) == node
            {
                all
            } else if all == Node::default() {
                node
            } else {
                self.nodes.push((
                    Origin::Both(all, node),
                    self.has_pointer(all) || self.has_pointer(node),
                ));
                Node(self.nodes.len() - 1)
            }
        })
    }

    pub fn has_pointer(&self, node: Node) -> bool {
        self.nodes[node.0].1
    }

    /// Its source, if it has exactly one.
    pub fn only(&self, node: Node) -> Option<Source> {
        if let Origin::One(source) = self.nodes[node.0].0 { Some(source) } else { None }
    }

    /// The sources of `nodes`, each once. The latest tend to come first.
    pub fn of(&self, nodes: impl IntoIterator<Item = Node>) -> impl Iterator<Item = Source> {
        let (mut pending, mut seen) = (Vec::from_iter(nodes), HashSet::new());
        std::iter::from_fn(move || {
            loop {
                let node = pending.pop()?;
                match self.nodes[node.0].0 {
                    _ if !seen.insert(node) => {}
                    Origin::Nothing => {}
                    Origin::One(source) => return Some(source),
                    Origin::Both(first, second) => pending.extend([first, second]),
                }
            }
        })
    }

    /// The fields among them. One may come several times.
    pub fn fields(&self, nodes: impl IntoIterator<Item = Node>) -> impl Iterator<Item = usize> {
        self.of(nodes)
            .filter_map(|it| if let Source::Input { field, .. } = it { Some(field) } else { None })
    }
}
