// SPDX-License-Identifier: MIT OR Apache-2.0
//! Splits a tree's commits into guest-kernel/ again: new files whole, and the rest as patches.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::export::Commit;
use super::{Export, KnownFiles, Patch, Series, owner, unnumbered};
use crate::files::Contents;
use crate::patching::{ADDS, LINUX};
use crate::{Error, Sources, files, patching, places};

const PATCHES: &str = "guest-kernel/patches";
/// Names patches, and so follows their renumbering.
const STOCK_LIST: &str = "guest-kernel/config/stock.files";

/// Files by their paths in the checkout.
type Files = BTreeMap<PathBuf, Contents>;

/// A patch to write, with its name before this update.
type Renamed = (Patch, Option<String>);

impl Series {
    /// Makes `dir`, a guest-kernel/ folder, and the selftests beside it give this tree. Writes
    /// nothing if that would replace a file that was edited there.
    pub fn update(&self, dir: &Path) -> Result<Export, Error> {
        if !dir.join("config/base.config").is_file() {
            return Err(Error::NotGuestKernel(dir.to_owned()));
        }
        let checkout = read_checkout(dir)?;
        let old = Patch::parse_all(&self.git, &checkout.within(PATCHES))?;
        let known = KnownFiles::load(&self.git)?;

        let mut export = Export::default();
        let (mut wanted, whole) = self.whole_files(&checkout, &old)?;
        if checkout.get(places::OWN_MAKEFILE).is_none() {
            wanted.retain(|path, contents| !(is_beside(path) && known.has(contents)));
            if wanted.keys().any(|path| is_beside(path)) {
                return Err(Error::NoGuestUser(dir.to_owned()));
            }
        }
        let mut list =
            String::from_utf8_lossy(checkout.get(STOCK_LIST).unwrap_or_default()).into_owned();
        let mut renames = BTreeMap::new();
        for (patch, was) in self.patches(&old, &whole, &mut export)? {
            renames.extend(
                was.map(|was| (format!("patches/{was}"), format!("patches/{}", patch.name))),
            );
            wanted.insert(Path::new(PATCHES).join(patch.name), Contents::plain(patch.text));
        }
        list =
            list.lines().flat_map(|line| [renames.get(line).map_or(line, |it| it), "\n"]).collect();

        let is_ours = |path: &Path| match path.strip_prefix(PATCHES) {
            Ok(name) => old.iter().any(|it| Path::new(&it.name) == name),
            Err(_) => places::in_tree(path).is_some(),
        };
        let lost: Vec<_> = checkout
            .files()
            .filter(|(path, it)| is_ours(path) && wanted.get(*path) != Some(it))
            .collect();
        // A patch for another Linux is only ever renamed.
        let is_kept = |contents: &Contents| wanted.values().any(|it| it == contents);
        if let Some((path, _)) = lost.iter().find(|(_, it)| !known.has(it) && !is_kept(it)) {
            return Err(Error::EditedThere(on_disk(dir, path)));
        }
        known.add(wanted.values())?;

        wanted.extend((!list.is_empty()).then(|| (STOCK_LIST.into(), Contents::plain(list))));
        for (path, contents) in &wanted {
            let path = on_disk(dir, path);
            if files::read(&path)?.as_ref() != Some(contents) {
                files::write_output(&path, contents)?;
                export.written.push(path);
            }
        }
        for (path, _) in lost.iter().filter(|(path, _)| !wanted.contains_key(*path)) {
            files::remove(&on_disk(dir, path))?;
            export.removed.push(on_disk(dir, path));
        }
        Ok(export)
    }

    /// The files that the checkout keeps whole, and the paths in the tree that patches leave out.
    fn whole_files(
        &self,
        checkout: &Sources,
        old: &[Patch],
    ) -> Result<(Files, BTreeSet<String>), Error> {
        let patched: BTreeSet<_> =
            old.iter().flat_map(|patch| patching::files_named_in(&patch.text)).collect();
        let (mut files, mut names) = (Files::new(), BTreeSet::new());
        let changes = self.changes(&self.base, "HEAD")?;
        // A file that comes and goes again needs no patch either.
        for commit in &self.commits {
            let added =
                self.changes_of(commit)?.into_iter().filter(|it| it.is_new()).map(|it| it.name);
            names.extend(added.filter(|name| {
                !patched.contains(Path::new(name)) && changes.iter().all(|it| it.name != *name)
            }));
        }
        for change in changes.into_iter().filter(|it| !it.after.is_absent()) {
            if !change.after.is_file() {
                return Err(self.unsupported(&format!("the link {:?}", change.name)));
            }
            let path = Path::new(&change.name);
            let placed = places::in_checkout(path, checkout);
            if (change.is_new() && !patched.contains(path)) || checkout.get(&placed).is_some() {
                files.extend(self.contents(&change.after)?.map(|contents| (placed, contents)));
                names.insert(change.name);
            }
        }
        Ok((files, names))
    }

    /// A patch keeps its name while the order allows. Those for another Linux keep their places.
    fn patches(
        &self,
        old: &[Patch],
        whole: &BTreeSet<String>,
        export: &mut Export,
    ) -> Result<Vec<Renamed>, Error> {
        let linux = self.git.linux(&self.base);
        let is_in_use = |patch: &Patch| patching::is_for(&patch.text, linux);
        let (mut new, mut additions, mut old_names) = (Vec::new(), Vec::new(), Vec::new());
        for commit in &self.commits {
            let was = old.iter().find(|it| is_in_use(it) && it.subject == commit.subject);
            let (added, rest): (Vec<_>, Vec<_>) =
                self.changes_of(commit)?.into_iter().partition(|it| whole.contains(&it.name));
            let added: Vec<_> = added.into_iter().filter(|it| it.is_new()).collect();
            if added.is_empty() && rest.is_empty() {
                export.folded.push(commit.subject.clone());
                continue;
            }
            let mut patch = self.patch(commit, whole, commit.file_name(new.len()))?;
            if let Some(was) = was {
                if was.has_same_message(&patch) && self.is_made_by(&rest, &was.text)? {
                    patch.text = was.text.clone();
                } else {
                    for kind in [ADDS, LINUX] {
                        let values: Vec<_> = patching::notes(&was.text, kind).collect();
                        values.iter().rev().for_each(|value| patch.note(kind, value));
                    }
                }
                patch.name = was.name.clone();
            }
            new.push(patch);
            additions.push(added);
            old_names.push(was.map(|it| it.name.clone()));
        }
        for (index, added) in additions.iter().enumerate() {
            for change in added {
                let is_bare = patching::files_named_in(&new[index].text).is_empty()
                    && !patching::only_adds(&new[index].text);
                if is_bare || owner(&new, change.name.as_ref()) != index {
                    new[index].note(ADDS, &change.name);
                }
            }
        }

        let mut all: Vec<Renamed> = new.into_iter().zip(old_names).collect();
        for (index, other) in old.iter().enumerate().filter(|(_, it)| !is_in_use(it)) {
            let place = |name: &String| all.iter().position(|(_, was)| was.as_ref() == Some(name));
            let before = old[..index].iter().rev().find_map(|it| place(&it.name));
            all.insert(before.map_or(0, |it| it + 1), (other.clone(), Some(other.name.clone())));
        }
        if !all.is_sorted_by(|first, second| first.0.name < second.0.name) {
            for (index, (patch, _)) in all.iter_mut().enumerate() {
                patch.name = format!("{:04}-{}", index + 1, unnumbered(&patch.name));
            }
        }
        Ok(all)
    }

    /// The commit, without its changes to whole files.
    fn patch(
        &self,
        commit: &Commit,
        whole: &BTreeSet<String>,
        name: String,
    ) -> Result<Patch, Error> {
        let mut format = self.format(commit);
        format.args(["--zero-commit", "--no-renames", "--", "."]);
        format.args(whole.iter().map(|name| format!(":(exclude,literal){name}")));
        let mut bytes = self.git.feed(&mut format, &[])?;
        if bytes.is_empty() {
            let full = self.git.text(self.format(commit).arg("--zero-commit"))?;
            bytes = format!("{}\n---\n", full.split("\n---\n").next().unwrap_or_default()).into();
        }
        if str::from_utf8(&bytes).map_or(true, |it| it.contains("\nGIT binary patch\n")) {
            return Err(self.unsupported(&format!("{:?}, which is not UTF-8 text", commit.subject)));
        }
        Patch::parse(&self.git, &name, &bytes)
    }

    fn unsupported(&self, what: &str) -> Error {
        let problem = format!("guest-kernel/ cannot hold {what}; take that out of the series");
        Error::BadSeries { tree: self.git.dir.clone(), problem }
    }
}

fn is_beside(path: &Path) -> bool {
    !path.starts_with("guest-kernel")
}

/// `dir` is the checkout's guest-kernel/, whatever its name.
fn on_disk(dir: &Path, path: &Path) -> PathBuf {
    path.strip_prefix("guest-kernel").map_or_else(|_| dir.join("..").join(path), |it| dir.join(it))
}

fn read_checkout(dir: &Path) -> Result<Sources, Error> {
    let mut checkout = Sources::default();
    for folder in ["guest-kernel", "guest-user/include", "guest-user/selftests"].map(Path::new) {
        let place = on_disk(dir, folder);
        for (path, contents) in Sources::read(&place, place.is_dir().then_some(&*place))?.files() {
            checkout.insert(folder.join(path), contents.clone());
        }
    }
    Ok(checkout)
}
