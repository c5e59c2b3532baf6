//! The undefined symbols whose names alone show the cause, though no well-known library defines them for that link.

use std::sync::LazyLock;

use nvar_input::{NameParts, Symbol};
use regex::bytes::RegexSet;

use super::super::{Form, LoggedError};
use crate::library_advice::whole_name_patterns;
use crate::markup::with_reason;
use crate::outcome::Stage;
use crate::wording::{DISABLE_HOST_LTO, DISCARDED_ENTRIES};
use crate::{Code, Finding};

/// Where a symbol must be undefined for a row to apply.
#[derive(PartialEq, Eq, Hash)]
enum Side {
    Host,
    /// The host linker, and not the loader, reports the symbol.
    HostLink,
    Device,
    /// Only device code has such names, whichever linker reports them.
    Any,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct KnownSymbol {
    /// This must match the whole name, without its parameters and template arguments.
    pattern: &'static str,
    side: Side,
    cause: &'static str,
    fixes: &'static [&'static str],
}

/// The first row that applies decides.
const KNOWN_SYMBOLS: &[KnownSymbol] = &[
    KnownSymbol {
        pattern: r"__(ockl|ocml|oclc)_\w+",
        side: Side::Any,
        cause: "ROCm's device libraries are not linked, or are from another release than the compiler",
        fixes: &[
            "use ROCm's own clang, or name the libraries for this one with --rocm-device-lib-path; do not pass -nogpulib",
        ],
    },
    KnownSymbol {
        pattern: r"(__kmpc|__llvm_omp|__omp_rtl|omp)_\w+",
        side: Side::Device,
        cause: "OpenMP's device runtime does not supply a function: it is not linked, is from another release of the compiler, or does not implement it",
        fixes: &[
            "install the device runtime of this compiler (for clang, libomptarget-nvptx.bc or libompdevice.a), and link with \
                  -fopenmp and the offload options of the compilation",
        ],
    },
    KnownSymbol {
        pattern: r"__tgt_(target|register)\w*",
        side: Side::HostLink,
        cause: "code with OpenMP target regions is linked without the offload options, or with an older libomptarget than its compiler's",
        fixes: &[
            "link with the compiler that compiled it, and with the same -fopenmp and --offload-arch; -lomptarget alone links \
             a program that has no device code",
        ],
    },
    KnownSymbol {
        pattern: r"__offload_(func_table|var_table|funcs_end|vars_end)",
        side: Side::HostLink,
        cause: "GCC's offload code is linked without -fopenmp or -fopenacc",
        fixes: &["link with the -fopenmp or -fopenacc of the compilation; -lgomp is not enough"],
    },
    KnownSymbol {
        pattern: r"__(start|stop)_(llvm_offload|(cuda|hip|omp)_offloading)_entries",
        side: Side::HostLink,
        cause: DISCARDED_ENTRIES,
        fixes: &["add -Wl,-z,nostart-stop-gc"],
    },
    KnownSymbol {
        pattern: r"nvshmem\w+",
        side: Side::Device,
        cause: "NVSHMEM's device library is not in the device link, or has no code for the target",
        fixes: &[
            "compile with -rdc=true, and add -lnvshmem_device to the device link",
            "build NVSHMEM for the same GPUs",
        ],
    },
    KnownSymbol {
        pattern: r"cudaDeviceSynchronize",
        side: Side::Device,
        cause: "device code calls cudaDeviceSynchronize, which needs libcudadevrt.a and was removed in CUDA 12",
        fixes: &[
            "with CUDA 11, compile with -rdc=true and link -lcudadevrt",
            "synchronise on the host, or use a tail launch",
        ],
    },
    KnownSymbol {
        pattern: r"(__)?cuda(CDP|CG|Launch|GetParameterBuffer|GetLastError|GetErrorString|PeekAt|Malloc|Free|Mem|Stream|Event|GetDevice|DeviceGet)\w*",
        side: Side::Device,
        cause: "device code calls the CUDA runtime: it is compiled without -rdc=true, or libcudadevrt.a is missing or too early in the link order",
        fixes: &["compile with -rdc=true, and put -lcudadevrt after all other inputs"],
    },
    KnownSymbol {
        pattern: r"__nv_[a-z]\w+",
        side: Side::Device,
        cause: "device code calls libdevice, which the compiler has not linked into it",
        fixes: &["tell the compiler where the toolkit is, as clang's --cuda-path does, and do not pass -nogpulib"],
    },
    KnownSymbol {
        pattern: r"cublas[A-Z]\w+",
        side: Side::Device,
        cause: "device code calls cuBLAS, which only host code can call",
        fixes: &["call it from the host; cuBLAS's device library was removed in CUDA 10"],
    },
    KnownSymbol {
        pattern: r"(std::)?(__)?(powi?|sqrt|cbrt|exp(2|10|m1)?|log(2|10|1p)?|a?(sin|cos|tan)h?|atan2|f?abs|fmod|f?min|f?max|floor|ceil|round|hypot|erfc?|[lt]gamma|ldexp|isnan|isinf|isfinite|c(exp|log|pow|sqrt|abs))[fl]?",
        side: Side::Device,
        cause: "device code calls a maths function that the device lacks: it has no version for these types, or its device library is not linked",
        fixes: &[
            "convert the arguments so that all are float or all are double, as in pow(x, 2.0); a GPU has no long double",
            "with clang, compile with -fno-math-errno, which lets it use the GPU's instructions, and do not pass -nogpulib",
        ],
    },
    KnownSymbol {
        pattern: r"std::.*|__cxa_\w+|__gxx_\w+|_Unwind_\w+|abort|exit|f?puts|fprintf|s(n)?printf|str(len|cmp|cpy)|rand|__assert_fail|__stack_chk_\w+",
        side: Side::Device,
        cause: "device code calls a function of the C or C++ library that exists only on the host",
        fixes: &[
            "keep that call out of device code; exceptions, checked containers and hardening options bring such calls in",
        ],
    },
    KnownSymbol {
        pattern: r"(__device_builtin_variable_)?(threadIdx|blockIdx|blockDim|gridDim)|__syncthreads",
        side: Side::Host,
        cause: "a kernel was compiled as host code",
        fixes: &["compile its file with nvcc, as a .cu file, and include the kernel in no other source"],
    },
    KnownSymbol {
        pattern: r"(.*::)?(__wrapper)?__device_stub_.*",
        side: Side::Host,
        cause: "host code launches a kernel that no linked file defines",
        fixes: &[
            "compile the kernel's source with the GPU compiler, and link it",
            "for a template, instantiate the kernel explicitly, or move its definition into its header",
        ],
    },
    KnownSymbol {
        pattern: r"__(trunc[sd]f[hb]f2|extend[hb]fsf2|gnu_[fh]2[fh]_ieee)",
        side: Side::Host,
        cause: "clang's code for half precision needs functions that libgcc has had only since GCC 12",
        fixes: &[
            "link with clang and --rtlib=compiler-rt, or add libclang_rt.builtins",
            "compile with -mf16c, or use a newer libgcc",
        ],
    },
    KnownSymbol {
        pattern: r"fatbinData",
        side: Side::Host,
        cause: "host LTO (-flto) has separated the device code of a CUDA object from its user",
        fixes: &[DISABLE_HOST_LTO],
    },
    KnownSymbol {
        pattern: r"__(asan|tsan|ubsan|msan|gcov|llvm_profile|llvm_gcov)_\w+",
        side: Side::Host,
        cause: "code was compiled with a sanitizer or for coverage, and that runtime is not linked or loaded",
        fixes: &["pass the same -fsanitize or --coverage to the link", "for a plugin, name the runtime in LD_PRELOAD"],
    },
    KnownSymbol {
        pattern: r"__(asan|tsan|ubsan|msan|gcov|llvm_profile|llvm_gcov)_\w+",
        side: Side::Device,
        cause: "device code was compiled with a sanitizer or for coverage, whose runtime exists only on the host",
        fixes: &["keep that option from device code, with -Xarch_host"],
    },
    KnownSymbol {
        pattern: r"__(libm_\w+|svml_\w+|intel_\w+)|_intel_fast_\w+|for_(write|read|alloc|dealloc|stop)\w+",
        side: Side::Host,
        cause: "code from Intel's compiler is linked without that compiler's runtime libraries",
        fixes: &["link with Intel's compiler; for nvcc, name it with -ccbin"],
    },
    KnownSymbol {
        pattern: r"__(pgi|nv)_(uacc|cuda|acc)\w*|pgf90_\w+|pghpf_\w+|Mcuda_\w+|__nvomp_\w+",
        side: Side::Host,
        cause: "code from NVIDIA's HPC compilers is linked or loaded without their runtime libraries",
        fixes: &["link with nvc++ or nvfortran, and with the -acc, -cuda or -mp of the compilation"],
    },
    KnownSymbol {
        pattern: r"__\w+_finite",
        side: Side::Host,
        cause: "code was compiled with -ffast-math for a glibc before 2.31, which dropped these names",
        fixes: &["recompile it on this system, or with -fno-finite-math-only"],
    },
    KnownSymbol {
        pattern: r"(pow|sqrt|cbrt|exp(2|10|m1)?|log(2|10|1p)?|a?(sin|cos|tan)h?|atan2|sincos|fmod|floor|ceil|l?l?round|hypot|erfc?|[lt]gamma)[fl]?",
        side: Side::Host,
        cause: "the maths library is missing from the link, or comes too early",
        fixes: &["add -lm after the objects and archives"],
    },
    KnownSymbol {
        pattern: r"__atomic_\w+_(\d+)|__atomic_(load|store|exchange|compare_exchange|is_lock_free)",
        side: Side::Host,
        cause: "libatomic is missing from the link, or comes too early",
        fixes: &["add -latomic after the objects and archives"],
    },
    KnownSymbol {
        pattern: r"__isoc23_\w+|__libc_single_threaded|[fl]?stat(at)?(64)?|fcntl64|arc4random\w*|getrandom|memfd_create|gettid|_dl_find_object",
        side: Side::Host,
        cause: "code was built for a newer glibc than the one that is linked or loaded",
        fixes: &[
            "build everything with one compiler and one sysroot; conda's has an older glibc than the system's",
            "use a build that was made for an older glibc",
        ],
    },
    KnownSymbol {
        pattern: r"std::(experimental::)?filesystem::.*",
        side: Side::Host,
        cause: "std::filesystem is in libstdc++ only since GCC 9: its own archive is not linked, or the libstdc++ is too old",
        fixes: &[
            "add -lstdc++fs after the objects and archives",
            "use the libstdc++ of the compiler that compiled the code",
        ],
    },
    KnownSymbol {
        pattern: r"__std_\w+|_Thrd_sleep_for|_Cnd_timedwait_for\w*|__CxxFrameHandler4|__GSHandlerCheck_EH4",
        side: Side::Host,
        cause: "a library was compiled with a newer Visual C++ than the one that links",
        fixes: &["update Visual Studio, or rebuild the library with this one"],
    },
    KnownSymbol {
        pattern: r"_?_?iob_func",
        side: Side::Host,
        cause: "a library was compiled with Visual C++ 2013 or older, whose C runtime is another",
        fixes: &["rebuild it with this Visual C++"],
    },
    KnownSymbol {
        pattern: r"P?MPIX?_[A-Z]\w+|p?mpi_\w+_|ompi_\w+|MPI::.*",
        side: Side::Host,
        cause: "MPI is not linked, or is another implementation or release than the one whose headers were used",
        fixes: &[
            "link with the wrapper of that MPI, such as mpicxx; for nvcc, name it with -ccbin",
            "load the MPI that the code was built with",
        ],
    },
    KnownSymbol {
        pattern: r"cl(Get|Create|Enqueue|Release|Retain|Set|Build|Finish|Flush|Wait|SVM)\w*",
        side: Side::Host,
        cause: "OpenCL's loader is not linked, or is of an older OpenCL than its headers",
        fixes: &[
            "add -lOpenCL after the objects and archives",
            "use a newer libOpenCL than the toolkit's, such as ocl-icd",
        ],
    },
    KnownSymbol {
        pattern: r"cblas_\w+|LAPACKE_\w+|[sdcz](ge|sy|he|po|tr|or|un|la)[a-z0-9]{2,3}_|[sdcz](axpy|copy|scal|dot[cu]?|nrm2)_",
        side: Side::Host,
        cause: "BLAS or LAPACK is not linked, comes too early, or is a build without these functions",
        fixes: &["add one that has them, such as -lopenblas, after the objects and archives"],
    },
    KnownSymbol {
        pattern: r"iJIT_\w+",
        side: Side::Host,
        cause: "PyTorch was built for an MKL before 2024.1, which dropped these functions",
        fixes: &["install mkl 2024.0, or a newer PyTorch"],
    },
    KnownSymbol {
        pattern: r"PyInit_\w+",
        side: Side::Host,
        cause: "no source of the extension defines a Python module of its name",
        fixes: &[
            "give the module that name in its source, as PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) does, and build that source too",
        ],
    },
    KnownSymbol {
        pattern: r"main",
        side: Side::Host,
        cause: "the command links a program, and no input has main",
        fixes: &["add the file that has main", "to compile only, pass -c; for a shared library, -shared"],
    },
];

impl KnownSymbol {
    pub(super) fn of(error: &LoggedError, symbol: &Symbol) -> Option<&'static Self> {
        static PATTERNS: LazyLock<RegexSet> =
            LazyLock::new(|| whole_name_patterns(KNOWN_SYMBOLS.iter().map(|known| known.pattern)));
        // GCC's offload compilers have libraries of their own.
        let side = match error.code {
            _ if error.form == Form::GccOffload => return None,
            // A version shows more than a name does.
            _ if error.version.is_some() || error.form == Form::Indirect => return None,
            Code::UndefinedHostSymbol => Side::Host,
            Code::UndefinedDeviceSymbol => Side::Device,
            _ => return None,
        };
        let mut rows =
            PATTERNS.matches(NameParts::of(symbol).bare.as_bytes()).into_iter().map(|row| &KNOWN_SYMBOLS[row]);
        rows.find(|known| match known.side {
            Side::Any => true,
            Side::HostLink => side == Side::Host && error.stage == Stage::HostLink,
            _ => known.side == side,
        })
    }

    pub(super) fn describe(&self, first: &LoggedError) -> Finding {
        let code = if matches!(self.side, Side::Host | Side::HostLink) {
            Code::UndefinedHostSymbol
        } else {
            Code::UndefinedDeviceSymbol
        };
        Finding::new(code, first.stage, with_reason(self.cause), Vec::new()).fixes(self.fixes.iter().copied())
    }
}
