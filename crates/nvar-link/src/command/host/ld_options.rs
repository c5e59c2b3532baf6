//! Lists the linker options that nvar knows. Any other option gives the verdict `unknown`.

use nvar_input::Flavour;

pub(super) const MODELLED_FLAGS: &str = "\
    shared Bshareable pie pic-executable no-pie r relocatable static Bstatic dn non_shared Bdynamic dy call_shared \
    as-needed no-as-needed whole-archive no-whole-archive push-state pop-state start-group end-group ( ) no-undefined \
    allow-shlib-undefined no-allow-shlib-undefined warn-unresolved-symbols error-unresolved-symbols \
    allow-multiple-definition undefined-version no-undefined-version gc-sections no-gc-sections E export-dynamic \
    no-export-dynamic Bsymbolic Bsymbolic-functions nostdlib no-dynamic-linker fatal-warnings no-fatal-warnings";

pub(super) const MODELLED_VALUED: &str = "\
    l library L library-path o output m z rpath R rpath-link sysroot unresolved-symbols version-script dynamic-list \
    export-dynamic-symbol exclude-libs e entry u undefined require-defined defsym wrap plugin I dynamic-linker";

/// These options do not change the verdict of a link.
pub(super) const HARMLESS_FLAGS: &str = "\
    eh-frame-hdr no-eh-frame-hdr enable-new-dtags disable-new-dtags s strip-all S strip-debug x discard-all X \
    discard-locals relax no-relax warn-common warn-once demangle no-demangle no-copy-dt-needed-entries no-add-needed \
    print-gc-sections M print-map cref t trace verbose stats no-keep-memory reduce-memory-overheads \
    q emit-relocs g EL warn-execstack no-warn-execstack no-warn-rwx-segments no-warn-mismatch warn-shared-textrel \
    warn-backrefs no-warn-search-mismatch rosegment no-rosegment gdb-index no-threads fix-cortex-a53-843419 \
    fix-cortex-a53-835769 print-memory-usage default-symver";

/// These harmless options have an optional value, which follows an `=`.
pub(super) const HARMLESS_OPTIONAL: &str = "build-id sort-common threads color-diagnostics";

pub(super) const HARMLESS_VALUED: &str = "\
    O h soname hash-style plugin-opt Map y trace-symbol compress-debug-sections sort-section \
    dependency-file package-metadata icf thread-count thinlto-jobs thinlto-cache-dir error-limit pack-dyn-relocs";

/// The harmless keywords of `-z`, without any `=VALUE`.
pub(super) const HARMLESS_KEYWORDS: &str = "\
    relro norelro now lazy execstack noexecstack origin nodelete nodlopen nodefaultlib initfirst interpose combreloc \
    nocombreloc separate-code noseparate-code max-page-size common-page-size stack-size pack-relative-relocs ibt shstk";

/// Returns the options above that some release of this linker rejects, or gives another meaning.
pub(super) fn unsupported_by(flavour: Flavour) -> &'static str {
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
