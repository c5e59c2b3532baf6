//! Lists the linker options that nvar knows. Any other option gives the verdict `unknown`.

use nvar_input::Flavour;

pub(super) const MODELLED_FLAGS: &str = "\
    shared Bshareable pie pic-executable no-pie r relocatable static Bstatic dn non_shared Bdynamic dy call_shared \
    as-needed no-as-needed whole-archive no-whole-archive push-state pop-state start-group end-group ( ) no-undefined \
    allow-shlib-undefined no-allow-shlib-undefined warn-unresolved-symbols error-unresolved-symbols \
    allow-multiple-definition undefined-version no-undefined-version gc-sections no-gc-sections E export-dynamic \
    no-export-dynamic Bsymbolic Bsymbolic-functions nostdlib no-dynamic-linker fatal-warnings no-fatal-warnings \
    start-lib end-lib error-execstack no-error-execstack warn-execstack no-warn-execstack warn-execstack-objects \
    error-rwx-segments no-error-rwx-segments warn-rwx-segments no-warn-rwx-segments";

pub(super) const MODELLED_VALUED: &str = "\
    l library L library-path o output m z rpath R rpath-link sysroot unresolved-symbols version-script dynamic-list \
    export-dynamic-symbol exclude-libs e entry u undefined require-defined defsym wrap plugin I dynamic-linker";

/// These options do not change the verdict of a link.
pub(super) const HARMLESS_FLAGS: &str = "\
    eh-frame-hdr no-eh-frame-hdr enable-new-dtags disable-new-dtags s strip-all S strip-debug x discard-all X \
    discard-locals relax no-relax warn-common warn-once demangle no-demangle no-copy-dt-needed-entries no-add-needed \
    print-gc-sections M print-map cref t trace verbose stats no-keep-memory reduce-memory-overheads \
    q emit-relocs g EL no-warn-mismatch warn-shared-textrel no-print-gc-sections \
    warn-backrefs no-warn-search-mismatch rosegment no-rosegment gdb-index no-threads fix-cortex-a53-843419 \
    fix-cortex-a53-835769 print-memory-usage default-symver warn-textrel discard-none no-color-diagnostics \
    lto-O0 lto-O1 lto-O2 lto-O3 no-call-graph-profile-sort no-warn-symbol-ordering fork no-fork apply-dynamic-relocs \
    mmap-output-file no-mmap-output-file no-ld-generated-unwind-info print-icf-sections enable-linker-version";

/// These harmless options have an optional value, which follows an `=`.
pub(super) const HARMLESS_OPTIONAL: &str = "build-id sort-common threads color-diagnostics";

pub(super) const HARMLESS_VALUED: &str = "\
    O h soname hash-style plugin-opt Map y trace-symbol compress-debug-sections sort-section \
    dependency-file package-metadata icf thread-count thinlto-jobs thinlto-cache-dir error-limit pack-dyn-relocs \
    hash-size spare-dynamic-tags thinlto-cache-policy symbol-ordering-file lto-partitions";

/// The harmless keywords of `-z`, without any `=VALUE`.
pub(super) const HARMLESS_KEYWORDS: &str = "\
    relro norelro now lazy origin nodelete nodlopen nodefaultlib initfirst interpose combreloc \
    nocombreloc separate-code noseparate-code max-page-size common-page-size stack-size pack-relative-relocs ibt shstk \
    nopack-relative-relocs mark-plt nomark-plt x86-64-v2 x86-64-v3 x86-64-v4 cet-report ibtplt nodump memory-seal \
    keep-text-section-prefix nokeep-text-section-prefix separate-loadable-segments rodynamic";

/// The options and keywords above that only some linkers, or only some of their releases, accept.
const NOT_IN_EVERY_RELEASE: &str = "\
    start-lib error-execstack no-error-execstack warn-execstack-objects error-rwx-segments \
    no-error-rwx-segments warn-rwx-segments warn-textrel discard-none no-color-diagnostics lto-O0 lto-O1 lto-O2 lto-O3 \
    no-call-graph-profile-sort no-warn-symbol-ordering fork no-fork apply-dynamic-relocs mmap-output-file \
    no-mmap-output-file no-ld-generated-unwind-info print-icf-sections enable-linker-version hash-size \
    spare-dynamic-tags thinlto-cache-policy symbol-ordering-file lto-partitions nopack-relative-relocs mark-plt \
    nomark-plt x86-64-v2 x86-64-v3 x86-64-v4 cet-report ibtplt nodump memory-seal keep-text-section-prefix \
    nokeep-text-section-prefix separate-loadable-segments rodynamic";

/// The long options that `-uNAME` or `-hNAME` could also be, since GNU ld accepts one dash and abbreviations.
pub(super) const LONG_AFTER_U_OR_H: &str = "\
    undefined-glob undefined-version unique-symbol unresolved-symbols use-android-relr-tags hash-size hash-style \
    hash-bucket-empty-fraction heap help";

/// The starts of compiler options, which build systems pass to the linker by mistake.
const COMPILER_OPTIONS: [&str; 7] = ["-pthread", "-rdynamic", "-pipe", "-std=", "-W", "-fopenmp", "-fPI"];

pub(super) fn is_compiler_option(arg: &[u8]) -> bool {
    COMPILER_OPTIONS.iter().any(|start| arg.starts_with(start.as_bytes()))
}

/// Whether the linker has to be asked if it accepts one of the options above.
pub(super) fn depends_on_release(name: &[u8], flavour: Flavour) -> bool {
    [NOT_IN_EVERY_RELEASE, rejected_by_some(flavour)].into_iter().any(|list| find(list, name).is_some())
}

/// Returns the options above that have another meaning in this linker, or whose effect in it was not tested.
pub(super) fn unmodelled_in(flavour: Flavour) -> &'static str {
    match flavour {
        Flavour::Gnu => "start-lib end-lib",
        Flavour::Gold => "no-dynamic-linker call_shared require-defined undefs",
        Flavour::Lld => "I require-defined",
        Flavour::Mold => "library non_shared call_shared",
    }
}

/// Returns the options above that most linkers accept, and that some release of this one rejects.
fn rejected_by_some(flavour: Flavour) -> &'static str {
    match flavour {
        Flavour::Gnu => {
            "warn-backrefs rosegment no-rosegment gdb-index no-threads threads color-diagnostics icf \
            thread-count thinlto-jobs thinlto-cache-dir error-limit pack-dyn-relocs"
        }
        Flavour::Gold => {
            "threads warn-once no-dynamic-linker reduce-memory-overheads no-warn-rwx-segments warn-backrefs \
            print-memory-usage default-symver color-diagnostics call_shared thinlto-jobs thinlto-cache-dir error-limit \
            pack-dyn-relocs require-defined separate-code noseparate-code pack-relative-relocs ibt shstk undefs"
        }
        Flavour::Lld => {
            "reduce-memory-overheads no-warn-execstack no-warn-rwx-segments no-warn-search-mismatch \
            no-threads print-memory-usage default-symver I thread-count require-defined"
        }
        Flavour::Mold => {
            "library cref t reduce-memory-overheads g no-warn-rwx-segments no-warn-mismatch warn-backrefs \
            no-warn-search-mismatch print-memory-usage default-symver non_shared call_shared error-limit"
        }
    }
}

pub(super) fn find(list: &'static str, name: &[u8]) -> Option<&'static str> {
    list.split_whitespace().find(|listed| listed.as_bytes() == name)
}
