// SPDX-License-Identifier: MIT OR Apache-2.0
//! Makes the commits in a repository in the cache, and clones that. Clones share its pack by hard
//! links, so Linux is hashed and compressed only once.

use std::collections::BTreeSet;
use std::path::{self, Path, PathBuf};

use super::git::{EPOCH, Git, TOOL};
use super::{BASE_TAG, KnownFiles, Patch, owner};
use crate::base::{Base, Kind};
use crate::error::Context;
use crate::progress::Progress;
use crate::runner::Runner;
use crate::workdir::WorkDir;
use crate::{Cache, Error, Recipe, Sources, files, kbuild, location, patching, places, privacy};

const BRANCH: &str = "fastcall";
const KEEP_REPOSITORIES: usize = 2;
/// Debian's source ends its .gitignore with rules that would hide every new file.
const DEBIAN_RULES: &str = "\n#\n# Debian packaging";

impl Cache {
    /// Makes `dir`, which must be empty or absent, a Git tree: the recipe's Linux as one commit with
    /// the tag [`BASE_TAG`], and then guest-kernel/. Gives the subjects of those later commits.
    pub fn checkout(&self, recipe: &Recipe, dir: &Path) -> Result<Vec<String>, Error> {
        files::require_vacant(dir)?;
        let dir = path::absolute(dir).context("find", dir)?;
        let real = dir
            .ancestors()
            .find_map(|it| Some(it.canonicalize().ok()?.join(dir.strip_prefix(it).ok()?)));
        if let Some(character) = location::unbuildable(real.as_ref().unwrap_or(&dir)) {
            return Err(Error::UnbuildableTree { path: dir, character });
        }

        let base = Base::find(recipe, &self.sources, self.root())?;
        let work = WorkDir::acquire(&self.root().join("work/git"), &base.digest())?;
        privacy::restrict(&work.path)?;
        let (runner, git) = (Runner::new(&work)?, Git::at(&work.join("linux"))?);
        if !git.dir.exists() {
            import(&runner, &base, &git.dir)?;
        }
        git.linux(BASE_TAG).require_port_to(recipe.arch)?;
        let subjects = commit_series(&runner, &git, &self.sources, &base.path)?;

        let mut clone = git.command("clone --quiet .");
        runner.run(&Progress::new(&format!("checking out {}", dir.display())), clone.arg(&dir))?;
        let tree = Git::at(&dir)?;
        tree.text(&mut tree.command("remote remove origin"))?;
        KnownFiles::load(&tree)?.add(self.sources.files().map(|(_, contents)| contents))?;
        work.prune_siblings(KEEP_REPOSITORIES)?;
        Ok(subjects)
    }
}

/// Creates the repository `target`, with the base commit and no files.
fn import(runner: &Runner, base: &Base, target: &Path) -> Result<(), Error> {
    let git = Git::at(&target.with_file_name("import"))?;
    let record = git.dir.with_extension("json");
    files::remove(&git.dir)?;
    files::remove(&record)?;
    match &base.kind {
        Kind::Tree(listing) => listing.mirror(&base.path, &record, |name| git.dir.join(name))?,
        Kind::Tarball(_) => base.unpack(runner, &git.dir)?,
    }
    kbuild::clean_source(runner, &git.dir)?;
    let ignore = git.dir.join(".gitignore");
    if let Some((rules, _)) = files::read_text(&ignore).unwrap_or_default().split_once(DEBIAN_RULES)
    {
        files::write(&ignore, rules)?;
    }

    git.text(git.command("init --quiet --initial-branch").arg(BRANCH))?;
    // With every file counted as big, they go straight into one pack.
    let mut add = git.command("-c core.bigFileThreshold=1 -c core.compression=1 add --force .");
    runner.run(&Progress::new("committing Linux, once for all checkouts"), &mut add)?;
    let message = format!("Import {}", base.path.file_name().unwrap_or_default().display());
    let commit = git.commit(None, [TOOL[0], TOOL[1], EPOCH], &message)?;
    git.text(git.command("tag").arg(BASE_TAG).arg(commit))?;
    empty(&git)?;
    files::rename(&git.dir, target)
}

fn empty(git: &Git) -> Result<(), Error> {
    let children = files::children(&git.dir)?;
    children.iter().filter(|it| !it.ends_with(".git")).try_for_each(|it| files::remove(it))
}

/// Only the files that the patches touch are ever in the repository's folder.
fn commit_series(
    runner: &Runner,
    git: &Git,
    sources: &Sources,
    base: &Path,
) -> Result<Vec<String>, Error> {
    let (patches, linux) = (sources.within("guest-kernel/patches"), git.linux(BASE_TAG));
    let mut series = Patch::parse_all(git, &patches)?;
    series.retain(|patch| patching::is_for(&patch.text, linux));
    let whole = places::whole_files(sources);

    empty(git)?;
    // The lock on the work folder shows that a killed git left these.
    for lock in ["index.lock", &format!("refs/heads/{BRANCH}.lock")] {
        files::remove(&git.dir.join(".git").join(lock))?;
    }
    let mut head = git.text(git.command("rev-parse").arg(BASE_TAG))?;
    git.text(git.command("read-tree").arg(&head))?;
    let patch_dir = git.dir.with_file_name("patches");
    patches.sync_to(&patch_dir)?;
    let progress = Progress::new("committing guest-kernel/");
    for (index, patch) in series.iter().enumerate() {
        let mut touched = patching::files_named_in(&patch.text);
        if !touched.is_empty() {
            let present = git.feed(git.command("ls-files -z --").args(&touched), &[])?;
            git.feed(&mut git.command("checkout-index --force -z --stdin"), &present)?;
        }
        for (path, contents) in whole.iter().filter(|(path, _)| owner(&series, path) == index) {
            files::update(&git.dir.join(path), Some(contents))?;
            touched.insert(path.clone());
        }
        if !patching::only_adds(&patch.text) {
            patching::apply(runner, &progress, &patch_dir.join(&patch.name), &git.dir, base)?;
        }
        git.feed(&mut git.command("update-index --add --remove -z --stdin"), &list(&touched))?;
        let message = format!("{}\n\n{}", patch.subject, patch.body);
        head =
            git.commit(Some(&head), [&patch.author[0], &patch.author[1], &patch.date], &message)?;
    }
    git.text(git.command("update-ref HEAD").arg(head))?;
    Ok(series.into_iter().map(|patch| patch.subject).collect())
}

fn list(paths: &BTreeSet<PathBuf>) -> Vec<u8> {
    paths.iter().flat_map(|path| [path.as_os_str().as_encoded_bytes(), b"\0"].concat()).collect()
}
