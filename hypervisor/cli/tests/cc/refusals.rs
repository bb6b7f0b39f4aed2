// SPDX-License-Identifier: MIT OR Apache-2.0

//! What cannot work is a compile error, at the user's line.

use crate::support::{COMPILERS, Folder, text};

const CASES: &[(&str, &str)] = &[
    (
        "virtine void f(const char *s) {}",
        "write `size_t n, const char s[n]`, or `virtine_string s`",
    ),
    ("virtine void f(int a[]) {}", "`int a[]` of virtine `f` is a pointer without a size"),
    ("virtine void f(void *p) {}", "write `size_t n, char p[n]`"),
    ("struct s { int a; }; virtine void f(struct s *p) {}", "`struct s p[1]` for just one"),
    ("struct s; virtine void f(struct s *p) {}", "points to what cannot be copied"),
    ("virtine void f(int (*m)[2]) {}", "with every dimension"),
    ("typedef int *p; virtine void f(p hidden) {}", "without a size"),
    ("typedef int v[]; virtine void f(v hidden) {}", "without a size"),
    ("virtine void f(int n, char *argv[n]) {}", "holds a pointer, `argv[0]`"),
    ("virtine void f(char **argv) {}", "array of pointers"),
    ("virtine void f(int (*g)(int)) {}", "call the function by name"),
    ("virtine void f(int g(int)) {}", "call the function by name"),
    (
        "struct s { struct { union { int n; int *p; }; } a[2]; }; virtine void f(struct s x) {}",
        "`x.a[0].p`",
    ),
    ("struct s { int n; char rest[]; }; virtine void f(struct s x[1]) {}", "`x[0].rest`"),
    ("virtine void f(__builtin_va_list list) {}", "holds a pointer"),
    ("virtine char *f(void) { return 0; }", "return a struct, or fill a parameter"),
    ("virtine int (*f(void))(int) { return 0; }", "the result of virtine `f` is a pointer"),
    ("struct s { char *p; }; virtine struct s f(void) { return (struct s){0}; }", "`result.p`"),
    ("virtine int f(int n, ...) { return n; }", "is variadic"),
    ("virtine int f(n) int n; { return n; }", "old-style"),
    ("virtine int f(int) { return 0; }", "a name for each parameter"),
    ("virtine _Noreturn void f(void) { for (;;); }", "remove `noreturn`"),
    ("virtine int n;", "not a function"),
    ("virtine int (*f)(void);", "not a function"),
    ("virtine int f(void), g(void);", "give each virtine its own"),
    ("typedef virtine int f(void);", "is a type"),
    ("void g(void) { virtine int f(void); }", "at file scope"),
];

#[test]
fn each_says_why_and_what_to_write() {
    let folder = Folder::new();
    for ((source, why), compiler) in CASES.iter().flat_map(|case| COMPILERS.map(|it| (case, it))) {
        folder.write("my dir/bad.c", format!("#include <stddef.h>\n\n{source}\n"));
        let output = folder.attempt(&format!("{compiler} -c 'my dir/bad.c'"));
        let errors = text(&output.stderr);
        assert!(
            errors.contains("my dir/bad.c:3: error: ") && errors.contains(why),
            "{compiler} {source}: {errors}"
        );
        assert!(output.status.code() == Some(1) && !folder.path("bad.o").exists(), "{source}");
    }
}

#[test]
fn a_packed_bit_field_arrives_whole_or_is_refused() {
    let source = "struct __attribute__((packed)) s { unsigned a : 4, b : 32; };
        virtine unsigned f(struct s it) { return it.b; }
        int main(void) { return f((struct s){ 0, ~0u }) != ~0u; }";
    let folder = Folder::new();
    for compiler in COMPILERS {
        let output = folder.write("a.c", source).attempt(&format!("{compiler} a.c"));
        match output.status.success() {
            true => assert_eq!(folder.run("./a.out; echo $?"), "0\n"),
            false => assert!(text(&output.stderr).contains("clang does not describe")),
        }
    }
}

#[test]
fn the_diagnostics_and_status_are_those_of_gcc() {
    let folder = Folder::new();
    let warns = "#define SAME(a) ((a) == (a))\nvirtine int f(int n)\n{\n\tint  unused, unset;\n\
                 \tswitch (n) { case 0: n++; /* fall through */ default: n--; }\n\
                 \treturn SAME(n) + unset;\n}\n";
    for source in [warns, "virtine int f(void) { return x; }", "virtine int f(", "#include <no.h>"]
    {
        folder.write("a.c", source);
        for flags in ["-O2 -Wall -Wextra", "-Wall -Werror"] {
            let plain = folder.attempt(&format!("gcc -Dvirtine= {flags} -c a.c"));
            assert!(!plain.stderr.is_empty());
            assert_eq!(folder.attempt(&format!("fclab cc {flags} -c a.c")), plain, "{source}");
        }
    }
}

#[test]
fn a_prototype_whose_definition_is_plain_does_not_link() {
    let folder = Folder::new();
    folder
        .write(
            "caller.c",
            "virtine int f(int); virtine int unused(void); int main() { return f(0); }",
        )
        .write("plain.c", "int f(int n) { return n; } int unused(void) { return 0; }")
        .write("isolated.c", "virtine int f(int n) { return n; } int unused(void) { return 0; }")
        .write("exports", "{ global: f; local: *; };");
    let library = "fclab cc -shared -fPIC -s -Wl,--version-script=exports $IT.c -o libit.so";
    for route in [
        "fclab cc caller.c $IT.c".into(),
        "FCLAB_GCC=clang fclab cc -fuse-ld=lld caller.c $IT.c".into(),
        format!("{library}; fclab cc -fuse-ld=gold caller.c -L. -lit"),
        format!("{library}; fclab cc -fuse-ld=lld caller.c -L. -lit"),
        "fclab cc -O2 -flto -s -Wl,--gc-sections caller.c $IT.c".into(),
        "fclab cc -c $IT.c; rm -f it.a; ar rc it.a $IT.o; fclab cc caller.c it.a".into(),
        format!("{library}; fclab cc caller.c -L. -lit"),
    ] {
        folder.shell(&format!("IT=isolated; {route}; test -x a.out"));
        let output = folder.attempt(&format!("IT=plain; {route}"));
        let errors = text(&output.stderr);
        assert!(
            errors.contains("`f` is declared `virtine`, but its definition"),
            "{route}: {errors}"
        );
        assert!(!errors.contains("unused") && output.status.code() == Some(1), "{route}: {errors}");
        assert!(!folder.path("a.out").exists(), "{route}");
    }
    // Whoever loads this library will bring the definition.
    folder.shell("fclab cc -shared -fPIC caller.c");
}

#[test]
fn a_missing_compiler_is_named() {
    let output = Folder::new().attempt("FCLAB_GCC=no-such-gcc fclab cc a.c");
    assert!(text(&output.stderr).contains("install gcc") && output.status.code() == Some(125));
}
