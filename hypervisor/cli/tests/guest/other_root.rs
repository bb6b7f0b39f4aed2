// SPDX-License-Identifier: MIT OR Apache-2.0

//! `--root`.

use std::fs;
use std::process::Command;

use crate::detached::Detached;
use crate::support::*;

/// A tree as bare as a container image can be: the host's busybox and kmod, with their libraries.
const MAKE_TREE: &str = r#"
    mkdir -p tree/bin out && cd tree && PATH=$PATH:/usr/sbin:/sbin
    for program in busybox modprobe; do
        cp "$(command -v $program)" bin
        cp --parents -L $(ldd bin/$program | grep -o '/[^ ]*') .
    done
    for name in sh cat ls id; do ln -s /bin/busybox bin/$name; done
    echo tree >marker"#;

#[test]
fn a_tree_is_the_root_and_the_working_directory_stays_shared() {
    let (vm, elsewhere) = (Detached::with_known_calls(), tempfile::NamedTempFile::new().unwrap());
    Command::new("sh").args(["-ec", MAKE_TREE]).current_dir(vm.path("")).finish().expect(0);
    compile(&fixture("private_call.c"), &vm.path(""));
    vm.run(&vmm_engine(), "--root tree --rwdir out").finish().expect(0);
    let script = r#"
        set -e
        cat /marker; echo "$PATH" "$HOME"; ! ls /usr/bin/gcc "$1" 2>/dev/null
        modprobe -r fastcall_examples; modprobe fastcall_examples; ./private_call
        echo changed >/marker; echo kept >out/file; echo >/tmp/file"#;
    let output = vm.fclab("exec vm").sh(script).arg(elsewhere.path()).finish().expect(0);
    let path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
    assert_eq!(output, format!("tree\n{path} /root\n42 1001\n"));
    let text = |name| fs::read_to_string(vm.path(name)).unwrap();
    assert_eq!([text("tree/marker"), text("out/file")], ["tree\n", "kept\n"]);

    // The tree has no bash.
    fs::write(vm.path("input"), "echo $SHELL").unwrap();
    let input = fs::File::open(vm.path("input")).unwrap();
    assert_eq!(vm.fclab("exec vm").stdin(input).finish().expect(0), "/bin/sh\n");

    vm.output("snapshot vm saved").expect(0);
    let refused = vm.output("run --from saved --rwdir out -- true");
    refused.expect(125);
    assert_contains(&refused.stderr(), "give --root ");
    let restored = vm.output("run --from saved --rwdir out --root tree -- cat /marker");
    assert_eq!(restored.expect(0), "changed\n");
}
