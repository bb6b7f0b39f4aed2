// SPDX-License-Identifier: MIT OR Apache-2.0

//! Virtines wherever a real project puts its code, with the usual tools, flags and libraries.

use crate::support::{COMPILERS, Folder, INSIDE, text};

/// `work` returns its version, or 0 outside a virtine, and follows a pointer unless that is 1.
const LIBRARY: &str = r#"#include <virtine.h>
#define PUBLIC __attribute__((visibility("default")))
PUBLIC virtine int work(long pointer)
{
	return pointer == 1 ? VERSION * virtine_is_inside() : *(volatile int *)pointer;
}
"#;

const CALLER: &str = r#"#include <stdio.h>
#include <virtine.h>
int work(long);
int main(void)
{
	printf("%d %d\n", work(1), virtine_try(NULL, work(0)) == VIRTINE_WILD_POINTER);
}
"#;

/// Loads and unloads each of its arguments in turn.
const LOADER: &str = r#"#include <dlfcn.h>
#include <stdio.h>
#ifdef __VIRTINE__
#include <virtine.h>
#endif
int main(int count, char **paths)
{
	for (int i = 1; i < count; i++) {
		void *library = dlopen(paths[i], RTLD_NOW);
		int (*work)(long) = dlsym(library, "work");

		printf("%d ", work(1));
#ifdef __VIRTINE__
		if (virtine_try(NULL, work(0)) != VIRTINE_WILD_POINTER)
			return 1;
#endif
		dlclose(library);
	}
}
"#;

const CMAKE: &str = "cmake_minimum_required(VERSION 3.16)
project(example C)
set(CMAKE_C_VISIBILITY_PRESET hidden)
add_library(work SHARED library.c)
target_compile_definitions(work PRIVATE VERSION=7)
add_executable(main caller.c)
target_link_libraries(main work)
";

fn project() -> Folder {
    let folder = Folder::new();
    folder.write("library.c", LIBRARY).write("caller.c", CALLER).write("loader.c", LOADER);
    folder.write("exports", "{ global: work; local: *; };").write("CMakeLists.txt", CMAKE);
    folder
}

#[test]
fn a_program_catches_the_failures_of_its_library_however_that_is_linked() {
    let flags = [
        "-Wl,--version-script=exports",
        "-O2 -s -fvisibility=hidden -ffunction-sections -Wl,--gc-sections,--exclude-libs,ALL",
        "-fuse-ld=gold -Wl,-Bsymbolic,-z,defs,-z,now,--gc-sections",
        "-fuse-ld=lld -Wl,--as-needed,--gc-sections,--icf=all,--version-script=exports",
    ];
    let folder = project();
    for (compiler, flags) in COMPILERS.iter().flat_map(|it| flags.map(|flags| (it, flags))) {
        folder.shell(&format!(
            "{compiler} -DVERSION=7 -shared -fPIC {flags} library.c -o libwork.so
             {compiler} {} caller.c -L. -lwork -Wl,-rpath,'$ORIGIN'",
            flags.replace(",--version-script=exports", ",-O1"),
        ));
        assert_eq!(folder.run("./a.out"), "7 1\n", "{compiler} {flags}");
    }
}

#[test]
fn a_library_that_dlopen_loads_runs_its_own_code() {
    let folder = project();
    folder.shell(
        "for it in 1 2 3; do
             fclab cc -DVERSION=$it -shared -fPIC -Wl,--version-script=exports library.c -o $it.so
         done
         fclab cc loader.c -o ours; gcc -s -fvisibility=hidden loader.c -o plain",
    );
    for loader in ["ours", "plain"] {
        let output = folder.run(&format!("./{loader} ./1.so ./2.so ./3.so ./2.so ./1.so"));
        assert_eq!(output, "1 2 3 2 1 ", "{loader}");
    }
}

#[test]
fn cmake_builds_a_project() {
    let folder = project();
    for compiler in ["gcc", "clang"] {
        folder.shell(&format!(
            "export FCLAB_GCC={compiler}; CC='fclab cc' cmake -B {compiler}; cmake --build {compiler}"
        ));
        assert_eq!(folder.run(&format!("{compiler}/main")), "7 1\n");
    }
}

#[test]
fn another_driver_links_the_runtime_by_its_path() {
    let folder = Folder::new();
    let runtime = "\"$(fclab cc -print-file-name=libvirtine.a)\"";
    folder.write("a.c", INSIDE).shell(&format!("fclab cc -c a.c; g++ a.o {runtime}"));
    assert_eq!(folder.run("./a.out"), "1\n");
}

#[test]
fn cxx_calls_a_virtine_and_cannot_define_one() {
    let folder = project();
    let header =
        "#ifndef virtine\n#define virtine\n#endif\nextern \"C\" { virtine int work(long); }\n";
    let others = "struct s { int work(long) { return 0; } };\n";
    folder.write("calls.cc", format!("{header}{others}int main() {{ return work(1) != 7; }}\n"));
    folder.write("defines.cc", format!("{header}extern \"C\" int work(long) {{ return 7; }}\n"));
    for compiler in COMPILERS {
        folder.shell(&format!("{compiler} -DVERSION=7 calls.cc library.c"));
        assert_eq!(folder.run("./a.out; echo $?"), "0\n");
        let errors = text(&folder.attempt(&format!("{compiler} -c defines.cc")).stderr);
        assert!(
            errors.contains("defines.cc:5: error: virtine `work` is defined in C++"),
            "{errors}"
        );
        let script = format!("gcc -c plain.c; {compiler} calls.cc plain.o");
        let errors = text(
            &folder.write("plain.c", "int work(long n) { return n; }").attempt(&script).stderr,
        );
        assert!(errors.contains("its definition is a plain function"), "{errors}");
    }
}

#[test]
fn no_fallback_macro_turns_a_virtine_of_cxx_into_a_plain_function() {
    let folder = Folder::new();
    for source in [
        "struct s { virtine static int f() { return 0; } };",
        "struct s { virtine int f(); }; int s::f() { return 0; }",
        "namespace n { int f(); } virtine int n::f() { return 0; }",
        "extern \"C\" virtine decltype(0) f() { return 0; }",
        "typedef int t; virtine ::t f(); virtine int g() { return 0; }",
    ] {
        folder.write("a.cc", format!("#ifndef virtine\n#define virtine\n#endif\n{source}\n"));
        folder.shell("g++ -c a.cc");
        for compiler in COMPILERS {
            let errors = text(&folder.attempt(&format!("{compiler} -c a.cc")).stderr);
            assert!(errors.contains("a.cc:4:") && errors.contains("error"), "{source}: {errors}");
        }
    }
}

#[test]
fn a_reserved_area_holds_no_more_than_the_heap_whoever_writes_it() {
    let source = "#include <sys/mman.h>\n#include <sys/random.h>\n#include <string.h>\n#include <virtine.h>
        static char *area;
        __attribute__((constructor)) static void reserve(void)
        { area = mmap(0, 1 << 30, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0); }
        virtine void fill(int size, int by_host)
        { for (int at = 0; at < size; at += 4096) area[by_host ? 0 : at] = !by_host || getrandom(area + at, 1, 0); }
        int main(void)
        {
            virtine_policy *policy = virtine_policy_new();
            virtine_set(policy, VIRTINE_MEMORY, 1 << 20);
            return virtine_try(policy, fill(1 << 19, 0), fill(1 << 19, 1)) ||
                   virtine_try(policy, fill(64 << 20, 0)) != VIRTINE_OUT_OF_MEMORY ||
                   virtine_try(policy, fill(64 << 20, 1)) != VIRTINE_OUT_OF_MEMORY;
        }";
    let folder = Folder::new();
    folder.write("a.c", source).shell("fclab cc a.c");
    assert_eq!(folder.run("./a.out; echo $?"), "0\n");
}

#[test]
fn zlib_sqlite_and_openssl_do_real_work_with_each_allocator() {
    let folder = Folder::new();
    for allocator in ["", "-lmimalloc", "-ljemalloc"] {
        let flags = format!("-O2 -Wl,--no-as-needed {allocator} -lz -lsqlite3 -lcrypto");
        folder.build("fclab cc", "libraries", &flags);
        assert_eq!(folder.run("./libraries"), "ok\n", "{allocator}");
    }
}
