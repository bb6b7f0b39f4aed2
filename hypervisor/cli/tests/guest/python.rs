// SPDX-License-Identifier: MIT OR Apache-2.0

//! The Python package, installed as its users do. Its own tests are in python/tests.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::support::*;

fn python(arguments: &str) -> Command {
    let mut command = Command::new(python_tool("python"));
    command.args(arguments.split(' '));
    command
}

/// Installs `what` in the new environment `folder/venv`. That borrows pytest and the build tools, so
/// that nothing is downloaded.
pub fn install(folder: &Path, what: &Path) -> PathBuf {
    let venv = folder.join("venv");
    python("-m venv --without-pip").arg(&venv).finish().expect(0);
    let packages = |python: PathBuf| {
        let script = "import sysconfig; print(sysconfig.get_path('purelib'))";
        Command::new(python).args(["-c", script]).finish().expect(0)
    };
    let own = PathBuf::from(packages(venv.join("bin/python")).trim_end());
    fs::write(own.join("tools.pth"), packages(python_tool("python"))).unwrap();
    let mut pip = Command::new(venv.join("bin/python"));
    pip.args(["-m", "pip", "install", "--no-index", "--no-build-isolation", "--no-cache-dir"]);
    pip.arg(what).finish().expect(0);
    assert!(own.join("fclab/py.typed").exists());
    venv.join("bin/python")
}

#[test]
fn the_wheel_passes_the_packages_tests_outside_the_checkout() {
    LazyLock::force(&KERNEL);
    let folder = tempfile::tempdir().unwrap();
    let mut build = python("-m pip wheel --no-index --no-build-isolation --no-cache-dir");
    build.arg(checkout("")).current_dir(&folder).finish().expect(0);
    let python = install(folder.path(), &folder.path().join("fclab-0.1.0-py3-none-any.whl"));

    Command::new("cp")
        .arg("-r")
        .arg(checkout("python/tests"))
        .arg(folder.path())
        .finish()
        .expect(0);
    let mut pytest = Command::new(python);
    pytest
        .args(["-m", "pytest", "-p", "pytester", "tests"])
        .current_dir(&folder)
        .env("FCLAB", FCLAB);
    pytest.env("FCLAB_ENGINE", vmm_engine()).env("FCLAB_RUNTIME_DIR", folder.path());
    assert_contains(&pytest.finish().expect(0), " passed");
}

#[test]
fn it_installs_from_a_git_url() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"mkdir repo && cd repo && cp -r "$0"/pyproject.toml "$0"/LICENSE-* "$0"/python .
        git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm all"#;
    Command::new("sh")
        .args(["-ec", script])
        .arg(checkout(""))
        .current_dir(&folder)
        .finish()
        .expect(0);
    let python =
        install(folder.path(), format!("git+file://{}/repo", folder.path().display()).as_ref());
    let fixtures = Command::new(python)
        .args(["-m", "pytest", "--fixtures"])
        .current_dir(folder.path().join("venv"))
        .finish();
    assert_contains(&String::from_utf8_lossy(&fixtures.stdout), "fclab_vm");
}
