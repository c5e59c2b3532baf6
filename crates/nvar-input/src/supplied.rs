//! Tables of the symbols and libraries that a toolchain adds to a link implicitly.

use nvar_formats::cuda::ModuleSymbol;

use crate::Flavour;

/// The shared libraries that a C++ compiler driver adds to every link.
pub const IMPLICIT_LIBRARIES: [&str; 4] = ["libc.so.6", "libm.so.6", "libstdc++.so.6", "libgcc_s.so.1"];
/// The parts of libc that were separate libraries before glibc 2.34.
pub const SPLIT_LIBRARIES: [&str; 4] = ["libpthread.so.0", "libdl.so.2", "librt.so.1", "libutil.so.1"];

/// nvcc defines this symbol in inline assembly, so the symbol table of an LTO object does not show it.
pub const FATBIN_LABEL: &[u8] = b"fatbinData";

/// The symbols that a host linker defines itself.
const LINKER_NAMES: &str = "\
    _GLOBAL_OFFSET_TABLE_ _DYNAMIC _TLS_MODULE_BASE_ .TOC. __ehdr_start __executable_start __bss_start etext _etext \
    __etext edata _edata end _end __tdata_start __GNU_EH_FRAME_HDR _PROCEDURE_LINKAGE_TABLE_ __bss_start__ __bss_end__ \
    _bss_end__ __end__";

const LINKER_PREFIXES: &str = "\
    __preinit_array_ __init_array_ __fini_array_ __rela_iplt_ _savegpr _restgpr _savefpr _restfpr _savevr _restvr";

/// The symbols of the start files (`crt*.o`), `libgcc.a` and `libc_nonshared.a`.
const HOST_NAMES: &str = "\
    __dso_handle __data_start data_start _init _fini _start atexit at_quick_exit pthread_atfork __pthread_atfork \
    __stack_chk_fail_local stat stat64 fstat fstat64 lstat lstat64 fstatat fstatat64 mknod mknodat __cpu_model \
    __cpu_features2 __cpu_indicator_init __morestack";

/// The prefixes of more such symbols, of `__start_` and `__stop_` symbols, and of the runtimes that a compiler flag
/// such as `-fsanitize` adds.
const HOST_PREFIXES: &str = "\
    __start_ __stop_ __aarch64_ __bid_ __asan_ __lsan_ __msan_ __tsan_ __ubsan_ __sanitizer_ __gcov_ __llvm_profile_ \
    llvm_gcda_ llvm_gcov_ GOMP_ omp_ __kmpc_";

/// The device symbols that the GPU driver defines at load time. Each was found by giving it to nvlink.
const DEVICE_NAMES: &str = "\
    vprintf vfprintf malloc free __assertfail __profile cudaGraphLaunch cnpCtxSynchronize cnpDeviceGetAttribute \
    cnpDeviceGetName \
    cnpEventCreate cnpEventDestroy cnpEventRecord cnpFuncGetAttribute cnpGetCacheConfig cnpGetDevice \
    cnpGetDeviceCount cnpGetLastError cnpGetLimit cnpGetParameterBuffer cnpGetParameterBufferV2 \
    cnpGetSharedMemConfig cnpLaunchDevice cnpLaunchDeviceV2 cnpSetLastError cnpStreamCreate cnpStreamDestroy \
    cnpStreamWaitEvent";

/// The prefixes of more such symbols, and of nvlink's own.
const DEVICE_PREFIXES: &str = "__cuda_syscall .nv. __UDT __UFT";

const LATER_GRAPH_CALLS: &str = "\
    cudaGraphSetConditional cudaGraphKernelNodeSetParam cudaGraphKernelNodeSetEnabled \
    cudaGraphKernelNodeSetGridDim cudaGraphKernelNodeUpdatesApply";

/// The prefixes of the symbols in `libcudadevrt.a`, apart from API names such as `cudaMalloc`.
const DEVICE_RUNTIME_PREFIXES: &str = "__cudaCDP __cudaDeviceSynchronizeDeprecation __CNPRT_";

/// The prefixes of the symbols in the device runtime of LLVM's OpenMP.
const OPENMP_DEVICE_PREFIXES: &str = "__kmpc_ omp_ ompx_ __llvm_omp_ llvm_omp_ __omp_rtl_";

/// Whether a compiler driver's host link defines this name outside its shared libraries.
pub fn by_host_toolchain(name: &[u8]) -> bool {
    if let Some(symbol) = ModuleSymbol::parse(name) {
        return matches!(symbol, ModuleSymbol::Wrapper(id) if id.is_device_runtime());
    }
    name == FATBIN_LABEL
        || by_linker(name, Flavour::Gnu)
        || is_listed(name, HOST_NAMES, HOST_PREFIXES)
        || runtime_library(name).is_some()
}

pub fn by_linker(name: &[u8], flavour: Flavour) -> bool {
    is_listed(name, LINKER_NAMES, LINKER_PREFIXES)
        || name == b"__dso_handle" && matches!(flavour, Flavour::Lld | Flavour::Mold)
}

pub fn runtime_library(name: &[u8]) -> Option<&'static str> {
    let name = name.strip_prefix(b"__").unwrap_or(name);
    [("cuda", "cudart"), ("hip", "amdhip64")]
        .into_iter()
        .find(|(prefix, _)| is_runtime_call(name, prefix))
        .map(|(_, library)| library)
}

/// Whether this is one of the more than a thousand hidden symbols of `libcudart_static.a` that only its own code refers to.
pub fn is_private_to_runtime(name: &[u8]) -> bool {
    name.starts_with(b"libcudart_static_")
}

/// Whether nvcc's device link defines this name, in some release.
pub fn by_device_toolchain(name: &[u8]) -> bool {
    is_listed(name, DEVICE_NAMES, DEVICE_PREFIXES) || by_device_runtime(name)
}

pub fn by_driver(name: &[u8], has_graph_calls: bool) -> bool {
    is_listed(name, DEVICE_NAMES, DEVICE_PREFIXES) || has_graph_calls && is_listed(name, LATER_GRAPH_CALLS, "")
}

pub fn by_openmp_device_runtime(name: &[u8]) -> bool {
    is_listed(name, "", OPENMP_DEVICE_PREFIXES)
}

pub fn by_device_runtime(name: &[u8]) -> bool {
    is_listed(name, "", DEVICE_RUNTIME_PREFIXES) || is_runtime_call(name, "cuda")
}

/// Whether this is a static library of the toolkit that every program links, and that has no device code.
pub fn is_host_only_library(name: &[u8]) -> bool {
    is_listed(name, "cudart_static culibos", "")
}

fn is_listed(name: &[u8], names: &str, prefixes: &str) -> bool {
    // Nearly every name that is looked up is mangled, and no listed name is.
    !name.starts_with(b"_Z")
        && (names.split_whitespace().any(|listed| name == listed.as_bytes())
            || prefixes.split_whitespace().any(|prefix| name.starts_with(prefix.as_bytes())))
}

/// Whether this is a C function of a runtime's API, such as `cudaMalloc`.
fn is_runtime_call(name: &[u8], prefix: &str) -> bool {
    name.strip_prefix(prefix.as_bytes()).and_then(<[u8]>::first).is_some_and(u8::is_ascii_uppercase)
}
