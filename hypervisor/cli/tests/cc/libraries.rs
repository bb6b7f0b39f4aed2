// SPDX-License-Identifier: MIT OR Apache-2.0

//! A virtine runs the code that the host has loaded, whatever has become of its files.

use crate::support::Folder;

/// Runs its argument as a command, and then prints what the host and a virtine get.
const MAIN: &str = r#"#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <virtine.h>
int first(void), second(void);
virtine int both(void) { return 10 * first() + second(); }
int main(int count, char **words)
{
	int result = 0;
	if (system(words[1]) || chdir("/") || clearenv())
		return 1;
	if (virtine_try(NULL, result = both()))
		puts(virtine_message());
	else
		printf("%d %d\n", 10 * first() + second(), result);
}
"#;

const BUILD: &str = "mkdir -p old/a old/b new; cd old
    library() { echo \"int $1(void) { return $2; }\" | gcc -shared -fPIC -x c - -o $3; }
    library first 1 a/libsame.so; library second 2 b/libsame.so; library first 7 ../new/first.so
    cp -L /lib64/ld-linux-x86-64.so.2 loader
    fclab cc ../main.c -La -lsame b/libsame.so -Wl,--dynamic-linker=./loader -o main";

#[test]
fn a_change_on_disk_does_not_reach_a_virtine() {
    let folder = Folder::new();
    folder.write("main.c", MAIN).shell(BUILD);
    for (start, change, expected) in [
        ("", "true", "12 12\n"),
        ("", "cp ../new/first.so next; mv next a/libsame.so", "12 12\n"),
        ("", "rm -r a b loader main", "12 12\n"),
        ("", "cp /bin/sh next; mv next loader; cp /bin/sh next; mv next main", "12 12\n"),
        ("LD_PRELOAD=../new/first.so", "true", "72 72\n"),
        ("", "dd status=none conv=notrunc if=../new/first.so of=a/libsame.so", "written to since"),
    ] {
        let output = folder.run(&format!(
            "rm -rf now; cp -r old now; cd now; LD_LIBRARY_PATH=a {start} ./main '{change}'"
        ));
        assert!(output.contains(expected), "{change}: {output}");
    }
}
