// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab cc` in place of `cc`.

use crate::support::{Folder, INSIDE};

const MAKEFILE: &str = "\
CFLAGS = -O2 -g -Wall -Wextra -Wmissing-prototypes -Wredundant-decls -Werror -MMD -MP -fPIC
CPPFLAGS = -I'my include' -DSTEP=2
all: static shared
static: main.o libwork.a
\t$(CC) main.o -L. -l:libwork.a -o $@
shared: main.o libwork.so
\t$(CC) main.o -L. -lwork -Wl,-rpath,'$$ORIGIN' -o $@
libwork.a: work.o help.o
\tar rcs $@ $^
libwork.so: work.o help.o
\t$(CC) -shared $^ -o $@
-include *.d
";

#[test]
fn make_builds_a_project_with_libraries() {
    let folder = Folder::new();
    folder
        .write("Makefile", MAKEFILE)
        .write("my include/work.h", "virtine int work(int n);\nint help(int n);\n")
        .write("work.c", "#include <work.h>\nint work(int n) { return help(n) + STEP; }\n")
        .write(
            "help.c",
            "#include <virtine.h>\n#include <work.h>\n\
             int help(int n) { return n * virtine_is_inside(); }\n",
        )
        .write(
            "main.c",
            "#include <stdio.h>\n#include <work.h>\n\
             int main(void) { printf(\"%d %d\\n\", work(40), help(40)); }\n",
        );
    folder.shell("make -j4 CC='fclab cc'; make -q");
    let rule = folder.shell("head -1 work.d");
    assert_eq!(rule, "work.o: work.c my\\ include/work.h\n");
    folder.shell("rm -r cache; touch -d tomorrow 'my include/work.h'; ! make -q 2>/dev/null");
    assert_eq!(folder.run("./static; ./shared"), "42 0\n42 0\n");
}

#[test]
fn every_route_through_the_compiler_gives_a_virtine() {
    let routes = [
        "fclab cc a.c",
        "fclab cc -std=c89 -pedantic-errors -Wall -Wextra -Werror -pipe a.c",
        "fclab cc -std=c2x -O3 -g3 -gsplit-dwarf -fvisibility=hidden a.c",
        "fclab cc -x c - <a.c",
        "cat a.c | fclab cc -x c /dev/stdin",
        "fclab cc -E a.c -o a.i; fclab cc a.i",
        "fclab cc -S a.c; fclab cc a.s",
        "fclab cc -save-temps a.c",
        "echo '-I. a.c' >flags; fclab cc @flags",
        "fclab cc -include a.c -x c /dev/null",
        "fclab cc -MD -MF a.dep -MT it a.c; grep -q '^it: a.c' a.dep",
        "fclab cc -w windows.c",
        "fclab cc portable.c",
        "fclab cc -x c-header empty.h -o empty.h.gch; fclab cc -include empty.h a.c",
    ];
    let of_gcc =
        "fclab cc -Wall -Werror -MMD -c namesakes.c; grep -q a.c namesakes.d; fclab cc namesakes.o";
    let of_clang = routes.map(|route| format!("export FCLAB_GCC=clang; rm -f *.gch; {route}"));
    let routes: Vec<_> =
        routes.into_iter().chain([of_gcc]).chain(of_clang.iter().map(|it| &**it)).collect();
    let folder = Folder::new();
    folder
        .write("a.c", INSIDE)
        .write(
            "windows.c",
            [b"\xef\xbb\xbf", INSIDE.replace('\n', "\r\n").as_bytes(), b"char *s = \"\xe9\";"]
                .concat(),
        )
        .write("empty.h", "typedef int something;\n")
        .write("portable.c", "#ifndef virtine\n#define virtine\n#endif\n#include \"a.c\"\n")
        .write("namesakes.c", format!("{NAMESAKES}#include \"a.c\"\n"));
    for (number, route) in routes.iter().enumerate() {
        folder.shell(&format!("{route}; mv a.out {number}.out"));
    }
    assert_eq!(folder.run("for it in *.out; do ./$it; done"), "1\n".repeat(routes.len()));
}

const NAMESAKES: &str = r#"/* virtine int a(char *p) { */ // virtine int b(
struct virtine { int virtine; } virtine __attribute__((unused)), my_virtine;
const char *words = "virtine int c(\" {", *raw = R"x(" virtine int d()x", quote = '"';
int use(struct virtine it) { return it.virtine + virtine.virtine; }
"#;

#[test]
fn without_a_virtine_the_output_is_that_of_gcc() {
    let folder = Folder::new();
    folder.write("a.c", format!("{NAMESAKES}int main(void) {{ return 0; }}\n"));
    folder.write("b.c", "typedef int virtine;\nvirtine f(virtine *p) { return *p; }\n");
    folder.shell("gcc -O2 -g a.c b.c -o plain; fclab cc -O2 -g a.c b.c -o ours; cmp plain ours");
    for query in ["--version", "-dumpversion", "-dumpmachine", "-MM a.c", "-E -P a.c", "-v", ""] {
        let plain = folder.attempt(&format!("gcc {query}"));
        assert_eq!(folder.attempt(&format!("fclab cc {query}")), plain, "{query}");
    }
}

#[test]
fn without_a_virtine_the_output_is_that_of_clang() {
    let folder = Folder::new();
    folder.write("a.c", "int main(void) { return sizeof TEXT; }\n").write("bad.c", "int n = m;\n");
    let build = "-O2 '-DTEXT=\"$ \\\\ a\"' a.c -o";
    folder.shell(&format!(
        "clang {build} plain; FCLAB_GCC=clang fclab cc {build} ours; cmp plain ours"
    ));
    for query in [
        "--version",
        "-dumpmachine",
        "-MM a.c",
        "-E -P a.c",
        "-c bad.c",
        "-c bad.c -lm",
        "no.c",
        "",
    ] {
        let plain = folder.attempt(&format!("clang {query}"));
        assert_eq!(folder.attempt(&format!("FCLAB_GCC=clang fclab cc {query}")), plain, "{query}");
    }
}

#[test]
fn defining_the_keyword_away_gives_plain_functions() {
    assert_eq!(Folder::new().write("a.c", INSIDE).shell("fclab cc -Dvirtine= a.c; ./a.out"), "0\n");
}

#[test]
fn debug_information_has_the_users_lines() {
    let folder = Folder::new();
    let source = "virtine int f(int n,\n int m)\n{\n return n;\n}\nint main(void) { return 0; }\n";
    folder.write("a.c", source).shell("fclab cc -g a.c");
    let places = folder.shell("nm -l a.out | grep -E ' (__virtine_body_f|main)\\s'");
    assert!(places.contains("/a.c:1\n") && places.ends_with("/a.c:6\n"), "{places}");
}
