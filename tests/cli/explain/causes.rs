//! Tests of the cause that `explain` gives from a message alone.

use crate::support::synthetic::host_object;
use crate::support::{Scratch, for_any};

/// Each case is a log, the code of its one finding, and words that the report has. Words after `!` must be absent.
const CASES: &[(&str, &str, &[&str])] = &[
    // A vendor's library that leaves one of the compiler's libraries to the program
    (
        "OSError: /e/libcufft.so.11: undefined symbol: GOMP_barrier",
        "undefined-host-symbol",
        &["not linked with", "LD_PRELOAD", "!is older"],
    ),
    (
        "OSError: /e/libcufile.so.0: undefined symbol: shm_unlink",
        "undefined-host-symbol",
        &["not linked with -lrt", "LD_PRELOAD", "!is older"],
    ),
    ("RuntimeError: CUDA error: error code 34", "unusable-driver", &["the toolkit's stub"]),
    // The device links of clang and GCC
    (
        "nvlink error   : Undefined reference to 'scale' in '/tmp/main-nvptx64-nvidia-cuda-sm_80-49a2a3-b6b022.cubin'",
        "undefined-device-symbol",
        &["used by main.o", "declare target", "!-dc"],
    ),
    (
        "ld.lld: error: undefined symbol: scale\n>>> referenced by /tmp/a.amdgcn.gfx90a-4f1343.img.lto.o:(__omp_offloading_fe00_9b0616_main_l4)",
        "undefined-device-symbol",
        &["a target region", "declare target", "!-fgpu-rdc"],
    ),
    (
        "/usr/bin/ld: main.o:(.text+0x8): undefined reference to `__tgt_target_kernel'",
        "undefined-host-symbol",
        &["--offload-arch", "-lomptarget alone"],
    ),
    (
        "/usr/bin/ld: /tmp/ccU6gd8i.crtoffloadtable.o:(.rodata+0x0): undefined reference to `__offload_func_table'",
        "undefined-host-symbol",
        &["-lgomp is not enough"],
    ),
    (
        "ld.lld: error: undefined hidden symbol: __stop_llvm_offload_entries",
        "undefined-host-symbol",
        &["nostart-stop-gc"],
    ),
    ("mkoffload: fatal error: either '-fopenacc' or '-fopenmp' must be set", "rejected-command", &["exactly one"]),
    (
        "libgomp: Cannot map target functions or variables (expected 0, have 2)",
        "missing-device-link",
        &["--no-gc-sections"],
    ),
    // Version skew
    (
        "ImportError: /e/libcusparse.so.12: undefined symbol: __nvJitLinkAddData_12_1, version libnvJitLink.so.12",
        "undefined-host-symbol",
        &["libnvJitLink.so.12 that was loaded is older than", "LD_LIBRARY_PATH", "!add -l"],
    ),
    (
        "OSError: /e/libcublas.so.11: symbol cublasLtNew, version libcublasLt.so.11 not defined in file libcublasLt.so.11 with link time reference",
        "undefined-host-symbol",
        &["libcublasLt.so.11 that was loaded is not the one", "probably older"],
    ),
    (
        "ImportError: /e/libtorch_cuda.so: undefined symbol: ncclCommRegister",
        "undefined-host-symbol",
        &["libnccl that was loaded is older", "!-lnccl"],
    ),
    (
        "ImportError: /e/libtorch_cpu.so: undefined symbol: vtune_Notify",
        "undefined-host-symbol",
        &["needs is of another release"],
    ),
    (
        "ImportError: op.so: undefined symbol: __cudaRegisterFatBinaryEnd",
        "undefined-host-symbol",
        &["libcudart that was loaded is older"],
    ),
    (
        "ld: q.o: undefined reference to `cudaGetDeviceProperties_v2'",
        "undefined-host-symbol",
        &["libcudart that the linker takes", "CUDA 12.0 to 12.9 has", "!is missing from the link"],
    ),
    (
        "ld: libq.so: undefined reference to `std::fresh()@GLIBCXX_3.4.30'",
        "undefined-host-symbol",
        &["libstdc++ that the linker takes is older", "GCC 12 has"],
    ),
    (
        "AttributeError: /k/libnvrtc.so: undefined symbol: nvrtcGetLTOIR",
        "undefined-host-symbol",
        &["libnvrtc.so is older", "CUDA 12.0 has"],
    ),
    (
        "AttributeError: /e/libq.so: undefined symbol:\nquantize",
        "undefined-host-symbol",
        &["another build", "quantize"],
    ),
    (
        "x: /c/envs/a/lib/libstdc++.so.6: version `GLIBCXX_3.4.32' not found (required by op.so)",
        "missing-symbol-version",
        &["RPATH", "GCC 13 has"],
    ),
    (
        "x: /lib/libc.so.6: version `GLIBC_2.38' not found (required by op.so)",
        "missing-symbol-version",
        &["older glibc", "!LD_LIBRARY_PATH"],
    ),
    // Libraries that are not linked
    (
        "ld: q.o: undefined reference to `cudaGetDeviceProperties_v2'\nld: q.o: undefined reference to `cudaMalloc'",
        "undefined-host-symbol",
        &["the CUDA runtime is missing from the link, or", "add -lcudart"],
    ),
    (
        "g++ -lcublas q.o -o q\nld: q.o: undefined reference to `cublasCreate_v2'",
        "link-order",
        &["-lcublas must come after q.o"],
    ),
    (
        "g++ q.o -lcudart -o q\nld: q.o: undefined reference to `cudaMalloc'",
        "undefined-host-symbol",
        &["!missing from the link", "!-lcudart"],
    ),
    (
        "ld: q.o: undefined reference to `cudaCheckAll'",
        "undefined-host-symbol",
        &["no release that nvar knows has it", "!-lcudart"],
    ),
    ("ld: q.o: undefined reference to `cuInit(unsigned int)'", "undefined-host-symbol", &["without extern \"C\""]),
    ("ld: q.o: undefined reference to `cuInit'", "undefined-host-symbol", &["-lcuda", "stubs"]),
    ("ImportError: op.so: undefined symbol: cuLaunchKernel", "undefined-host-symbol", &["not linked with -lcuda"]),
    ("ld: q.o: undefined reference to `operator new(unsigned long)'", "undefined-host-symbol", &["link with g++"]),
    ("ld: q.o: undefined reference to `GOMP_parallel'", "undefined-host-symbol", &["-fopenmp"]),
    ("ld: q.o: undefined reference to `acc_total'", "undefined-host-symbol", &["!-fopenmp"]),
    ("ld: libcudart_static.a(c.o): undefined reference to `dlopen'", "undefined-host-symbol", &["add -ldl"]),
    (
        "ld: libq.so: undefined reference to `cublasCreate_v2@libcublas.so.12'",
        "undefined-host-symbol",
        &["-rpath-link", "!older"],
    ),
    ("ld: k.o: undefined reference to `threadIdx'", "undefined-host-symbol", &["compiled as host code"]),
    (
        "LINK : error LNK2001: unresolved external symbol PyInit_ops",
        "undefined-host-symbol",
        &["a Python module of its name"],
    ),
    (
        "Unable to load any of {libcudnn_ops.so.9.1, libcudnn_ops.so.9}\nCannot load symbol cudnnCreate",
        "missing-shared-library",
        &["cuDNN 9"],
    ),
    ("ld: cannot find -lcuda: No such file or directory", "missing-library", &["stubs"]),
    (
        "ld: warning: libcuda.so.1, needed by libp.so, not found\nld: libp.so: undefined reference to `cuInit'",
        "missing-shared-library",
        &["driver", "stubs"],
    ),
    // Frameworks and Python
    (
        "ImportError: op.so: undefined symbol: _ZN2at4_ops5zeros4callEl",
        "undefined-host-symbol",
        &["built for another PyTorch, or its libraries are not loaded"],
    ),
    (
        "ImportError: op.so: undefined symbol: _ZN3c104WarnESs",
        "undefined-host-symbol",
        &["PyTorch", "_GLIBCXX_USE_CXX11_ABI=0"],
    ),
    (
        "NotFoundError: op.so: undefined symbol: _ZTIN10tensorflow8OpKernelE",
        "undefined-host-symbol",
        &["another TensorFlow"],
    ),
    ("ImportError: op.so: undefined symbol: THPVariableClass", "undefined-host-symbol", &["import PyTorch first"]),
    ("ImportError: op.so: undefined symbol: _PyGen_Send", "undefined-host-symbol", &["another release of Python"]),
    (
        "ld: m.o: undefined reference to `c10::warn(std::__cxx11::list<int>)'",
        "undefined-host-symbol",
        &["compile with -D_GLIBCXX_USE_CXX11_ABI=0"],
    ),
    ("ImportError: libc10.so: cannot open shared object file", "missing-shared-library", &["import PyTorch before"]),
    (
        "ImportError: libtorch_cuda_cu.so: cannot open shared object file",
        "missing-shared-library",
        &["built for another PyTorch"],
    ),
    // The loader's wordings
    (
        "[12:00] cannot load provider (libcufft.so.11: cannot open shared object file)",
        "missing-shared-library",
        &["CUDA 12", "!CUDA 11"],
    ),
    ("ImportError: libcublas.so.9.0: cannot open shared object file", "missing-shared-library", &["CUDA 9.0"]),
    (
        "app: error while loading shared libraries: libcuda.so.1: cannot open shared object file",
        "missing-shared-library",
        &["driver", "container"],
    ),
    ("OSError: /l/libq.so: wrong ELF class: ELFCLASS32", "missing-shared-library", &["another processor"]),
    ("app: error while loading shared libraries: /l/libq.so: file too short", "missing-shared-library", &["damaged"]),
    (
        "ImportError: /l/libgomp.so.1: cannot allocate memory in static TLS block",
        "logged-error",
        &["LD_PRELOAD", "!no rule"],
    ),
    ("Error relocating /l/op.so: solve: symbol not found", "undefined-host-symbol", &["solve"]),
    (
        "ImportError: DLL load failed while importing _C: The specified procedure could not be found.",
        "undefined-host-symbol",
        &["another release"],
    ),
    // The GPU runtimes
    (
        "RuntimeError: CUDA error: no kernel image is available for execution on the device",
        "no-kernel-image",
        &["--gpu native", "-gencode"],
    ),
    ("k.cu:7: invalid device function\nk.cu:9: cudaErrorNoKernelImageForDevice", "no-kernel-image", &["--gpu native"]),
    ("failure 'named symbol not found'", "no-kernel-image", &["no code for this GPU", "not visible under the name"]),
    ("HIP error: invalid device function", "no-kernel-image", &["--offload-arch", "!-gencode"]),
    (":0:hip_global.cpp:56 : Cannot find Symbol with name: _Z4fillILi32EEvPf", "no-kernel-image", &["fill<32>"]),
    ("the provided PTX was compiled with an unsupported toolchain.", "driver-too-old", &["--driver native"]),
    ("CUDA error 35 in g.cpp", "driver-too-old", &["too old for the CUDA runtime"]),
    ("Failed to initialize NVML: Driver/library version mismatch", "unusable-driver", &["reboot"]),
    // Other linkers
    (
        "3>C:\\b\\m.lib(r.obj) : error LNK2019: unresolved external symbol __cudaRegisterLinkedBinary_1a2b3c4d_7_fill_cu_5e6f7a8b referenced in function \"void __cdecl f(void)\" (?f@@YAXXZ)\nv.exe : fatal error LNK1120: 1 unresolved externals",
        "missing-device-link",
        &["fill.cu", "m.lib(r.obj)"],
    ),
    (
        "v.obj : error LNK2019: unresolved external symbol _cuInit@4 referenced in function _main",
        "undefined-host-symbol",
        &["cuda.lib", "!-lcuda"],
    ),
    ("v.obj : error LNK2001: 无法解析的外部符号 __imp_cublasCreate_v2", "undefined-host-symbol", &["cublas.lib"]),
    (
        "v.obj : error LNK2001: Nicht aufgelöstes externes Symbol \"cufftPlan1d\".",
        "undefined-host-symbol",
        &["cufft.lib"],
    ),
    (
        "v.obj : error LNK2001: unresolved external symbol \"public: long * __cdecl at::Tensor::data_ptr<long>(void)const \" (??$data_ptr@J)",
        "undefined-host-symbol",
        &["int64_t"],
    ),
    ("LINK : fatal error LNK1104: cannot open file 'cudart.lib'", "missing-library", &["CUDA_PATH"]),
    (
        "unresolved symbol sqrt\ncollect2: error: ld returned 1 exit status\nmkoffload: fatal error: nvptx-none-gcc returned 1 exit status",
        "undefined-device-symbol",
        &["-foffload-options=-lm", "declare target"],
    ),
    (
        "ld: error: undefined symbol: scale\ncollect2: error: ld returned 1 exit status\nmkoffload: fatal error: amdgcn-gcc returned 1 exit status",
        "undefined-device-symbol",
        &["declare target"],
    ),
    (
        "ld.lld: error: undefined hidden symbol: f()\nclang: error: amdgcn-link command failed",
        "undefined-device-symbol",
        &["__device__"],
    ),
    (
        "nvlink error   : Undefined reference to '__kmpc_target_init' in 'a.cubin'",
        "undefined-device-symbol",
        &["OpenMP"],
    ),
    ("nvlink fatal   : Could not open input file '/usr/lib/librt.a'", "unusable-input", &["empty", "remove -lrt"]),
    (
        "nvlink fatal   : Input file 'a.o' newer than toolkit (130 vs 128)",
        "toolkit-too-old",
        &["CUDA 13.0", "CUDA 12.8"],
    ),
    ("ptxas fatal   : Unresolved extern function '_Z4sqrtl'", "undefined-device-symbol", &["maths function", "!-dc"]),
    (
        "ptxas fatal   : Unresolved extern function '_Z4gainIfEvT_'",
        "undefined-device-symbol",
        &["-dc", "instantiate", "__device__"],
    ),
    (
        "nvlink error   : Undefined reference to '_ZSt20__throw_length_errorPKc' in 'a.o'",
        "undefined-device-symbol",
        &["only on the host"],
    ),
    (
        "nvlink error   : Undefined reference to 'cudaLaunchDeviceV2' in 'a.o'",
        "undefined-device-symbol",
        &["-lcudadevrt"],
    ),
    (
        "nvlink error   : Undefined reference to 'grid_width_' in 'step.F90.o'",
        "undefined-device-symbol",
        &["acc declare create"],
    ),
    (
        "nvlink warning : SM Arch ('sm_52') not found in 'b.o'\nnvlink error   : Undefined reference to '_Z1fv' in 'a.o'",
        "undefined-device-symbol",
        &["no code for sm_52"],
    ),
    ("lld: error: undefined symbol: __oclc_ISA_version", "undefined-device-symbol", &["ROCm's device libraries"]),
    (
        "ld: skipping incompatible /l/libfit.so when searching for -lfit\nld: cannot find -lfit",
        "missing-library",
        &["another processor"],
    ),
    (
        "ld: skipping incompatible /l/libc.so when searching for -lc\nld: cannot find -lfit",
        "missing-library",
        &["!another processor"],
    ),
    (
        "ld.lld: error: undefined symbol: fit(int)\n>>> referenced by a.o\n>>> did you mean: extern \"C\" fit",
        "undefined-host-symbol",
        &["extern \"C\" mismatch"],
    ),
    (
        "ld.lld: error: undefined symbol: fitt\n>>> did you mean: fit",
        "undefined-host-symbol",
        &["defines fit, but fitt is needed"],
    ),
    (
        "ld: undefined reference to cusolverDnXgetrf",
        "undefined-host-symbol",
        &["libcusolver", "older", "or is not linked"],
    ),
    ("unresolved external symbol cuMemAlloc_v2 referenced in function main", "undefined-host-symbol", &["cuda.lib"]),
    (
        "x: /lib64/libstdc++.so.6: version `CXXABI_1.3.15' not found",
        "missing-symbol-version",
        &["first in LD_LIBRARY_PATH", "!RPATH"],
    ),
    (
        "OSError: libtorchaudio.so: undefined symbol: _ZN2at4goneEv",
        "undefined-host-symbol",
        &["built for another PyTorch"],
    ),
    (
        "ImportError: libtorch_python.so: undefined symbol: _ZN2at4goneEv",
        "undefined-host-symbol",
        &["another installation"],
    ),
    ("ImportError: op.so: undefined symbol: _ZN4user3logESs", "undefined-host-symbol", &["the other C++ ABI", "ABI=0"]),
    (
        "ld: a.o: undefined reference to `void fill<3>(float*)'",
        "undefined-host-symbol",
        &["not instantiated", "-static-global-template-stub"],
    ),
    ("hipcc a.o b.o -o app\nld: a.o: undefined reference to `grid::width'", "undefined-host-symbol", &["-fgpu-rdc"]),
    (
        "nvrtc: error: failed to load builtins\nError: device kernel image is invalid",
        "missing-shared-library",
        &["libnvrtc-builtins"],
    ),
    (
        "nvlink error: Function f() not declared __global__ in all source files",
        "mismatched-device-symbol",
        &["as a kernel"],
    ),
    (
        "ImportError: op.so: undefined symbol: _nvJitLinkCreate_12_4",
        "undefined-host-symbol",
        &["libnvJitLink", "older"],
    ),
    ("ImportError: op.so: undefined symbol: ZN2at4goneEv", "undefined-host-symbol", &["PyTorch"]),
    ("ld: a.o: undefined reference to`fit(int)'", "undefined-host-symbol", &["the signature or the linkage differs"]),
    ("lld: error: undefined hidden symbol:fit()", "undefined-device-symbol", &["-fgpu-rdc"]),
    ("nvlink error   : Multiple definitions of '_Z3fitv'", "duplicate-device-symbol", &["inline"]),
    ("ImportError: /lib/libc.so.6: version `GLIBC_2.35'", "missing-symbol-version", &["older glibc"]),
    ("Error: Could not load library libcudnn_ops.so.9", "missing-shared-library", &["cuDNN 9"]),
    (
        "AttributeError: /l/libcudart.so: undefined symbol: cuInit",
        "undefined-host-symbol",
        &["is not the NVIDIA driver"],
    ),
    ("panicked: Err(NoBinaryForGpu)", "no-kernel-image", &["no cubin for this GPU"]),
    ("nvlink fatal   : elfLink linker library load error", "lto-mismatch", &["cannot load libnvvm.so"]),
    ("a.obj : error LNK2038: mismatch detected for 'RuntimeLibrary'", "logged-error", &["/MT", "!no rule"]),
    (
        "ld: libq.so: undefined reference to `cudaMalloc'",
        "undefined-host-symbol",
        &["as a dependency of libq.so", "-rpath-link"],
    ),
    ("ld: undefined reference to dlsym", "undefined-host-symbol", &["-ldl"]),
    ("app: undefined symbol: \"ncclCommRegister\"", "undefined-host-symbol", &["libnccl", "older"]),
    ("error: could not find native static library `cufft_static`, perhaps", "missing-library", &["libcufft-dev"]),
    ("cudaGetDeviceCount returned 35", "driver-too-old", &["or is absent"]),
    // The driver, in the releases before and after CUDA 12
    (
        "ld: a.o: undefined reference to `nvmlDeviceGetComputeRunningProcesses_v2'",
        "undefined-host-symbol",
        &["not linked, or is too old", "CUDA 11.0 has"],
    ),
    (
        "ImportError: op.so: undefined symbol: cuGetProcAddress",
        "undefined-host-symbol",
        &["not linked, or is too old", "update the NVIDIA driver"],
    ),
    // Names after -l
    ("ld: cannot find -l/opt/gpu/lib", "missing-library", &["write -L in place of -l", "!add its directory"]),
    ("ld: cannot find -llibfit.so", "missing-library", &["without lib and the ending"]),
    ("ld: cannot find -lFit::Fit", "missing-library", &["find_package"]),
    ("ld: cannot find -lFIT_LIBRARY-NOTFOUND", "missing-library", &["CMake has not found"]),
    ("ld: cannot find -lopencv_dep_nppc", "missing-library", &["CMake target"]),
    ("ld: cannot find -l-pthread", "missing-library", &["an option or a setting"]),
    ("ld: cannot find -lnppi", "missing-library", &["CUDA 9 split", "if your installation has it"]),
    ("ld: cannot find -lnvcuvid", "missing-library", &["Video Codec SDK", "!lib64/stubs"]),
    ("ld: cannot find -lc10_cuda", "missing-library", &["not the one for the CPU"]),
    ("ld: cannot find -l:libfit.so.2", "missing-library", &["add its directory", "!without lib"]),
    ("ld: library not found for -lcufft", "missing-library", &["toolkit's library directory"]),
    // Translations, as GNU ld 2.40 and glibc print them
    ("/usr/bin/ld : ne peut pas trouver -lcuda : Aucun fichier ou dossier de ce type", "missing-library", &["stubs"]),
    (
        "/usr/bin/ld: -lcuda が見つかりません: そのようなファイルやディレクトリはありません",
        "missing-library",
        &["stubs"],
    ),
    (
        "a.o：在函数‘main’中：\na.c:(.text+0xa)：对‘cudaMalloc’未定义的引用",
        "undefined-host-symbol",
        &["-lcudart", "main  in a.o"],
    ),
    ("a.c:(.text+0xa) : référence indéfinie vers « cudaMalloc »", "undefined-host-symbol", &["-lcudart"]),
    ("ImportError: libcudart.so.12: 无法打开共享对象文件: 没有那个文件或目录", "missing-shared-library", &["CUDA 12"]),
    // Duplicates
    (
        "nvlink error   : Multiple definition of '_Z1fv' in 'libq.a:f.o', first defined in 'libq.a:f.o'",
        "duplicate-device-symbol",
        &["name libq.a only once", "!header"],
    ),
    (
        "nvlink error   : Multiple definition of '_Z1fv' in 'libq_nv.a:f.o', first defined in 'libq.a:f.o'",
        "duplicate-device-symbol",
        &["two copies of f.o"],
    ),
    (
        "ld: b.o:(.bss+0x0): multiple definition of `width'; a.o:(.bss+0x0): first defined here",
        "duplicate-host-symbol",
        &["-fcommon"],
    ),
    (
        "MSVCRT.lib(a.obj) : error LNK2005: malloc already defined in LIBCMT.lib(b.obj)",
        "duplicate-host-symbol",
        &["/MD"],
    ),
    // Host symbols whose names show the cause
    (
        "ld: a.o: undefined reference to symbol 'deflate'\nld: /l/libz.so.1: error adding symbols: DSO missing from command line",
        "undefined-host-symbol",
        &["libz.so.1 is missing", "add -lz"],
    ),
    (
        "g++ a.o -lcublas -lfit -o a\nld: /l/libfit.so: undefined reference to `cublasCreate_v2'",
        "link-order",
        &["-lcublas must come after libfit.so"],
    ),
    (
        "/l/libq.so: error: symbol lookup error: undefined symbol: rocblas_sgemm (fatal)",
        "undefined-host-symbol",
        &["libq.so calls rocBLAS"],
    ),
    (
        "cannot load: /l/libq.so :undefined symbol: fit , version libfit.so.8",
        "undefined-host-symbol",
        &["libfit.so.8 that was loaded"],
    ),
    ("AttributeError: /e/libq_cpu.so: undefined symbol: quantize", "undefined-host-symbol", &["its build for the CPU"]),
    ("  \"_cudaMalloc\", referenced from:", "undefined-host-symbol", &["-lcudart"]),
    ("ld: a.o: undefined reference to `pow'", "undefined-host-symbol", &["-lm"]),
    (
        "ld: a.o: undefined reference to `pow@GLIBC_2.29'",
        "undefined-host-symbol",
        &["glibc that the linker takes is older", "!-lm"],
    ),
    ("ld: a.o: undefined reference to `__atomic_load_16'", "undefined-host-symbol", &["-latomic"]),
    ("ld: a.o: undefined reference to `__isoc23_strtol'", "undefined-host-symbol", &["newer glibc"]),
    ("ld: a.o: undefined reference to `__exp_finite'", "undefined-host-symbol", &["-ffast-math"]),
    ("ld: a.o: undefined reference to `std::filesystem::current_path()'", "undefined-host-symbol", &["-lstdc++fs"]),
    ("ld: a.o: undefined reference to `MPI_Init'", "undefined-host-symbol", &["mpicxx"]),
    ("ld: a.o: undefined reference to `clFinish'", "undefined-host-symbol", &["-lOpenCL"]),
    ("ld: a.o: undefined reference to `dgemm_'", "undefined-host-symbol", &["BLAS"]),
    ("ld: a.o: undefined reference to `fatbinData'", "undefined-host-symbol", &["-fno-lto"]),
    ("ld: a.o: undefined reference to `__asan_init'", "undefined-host-symbol", &["-fsanitize"]),
    ("ld: a.o: undefined reference to `_intel_fast_memcpy'", "undefined-host-symbol", &["Intel's compiler"]),
    ("ld: a.o: undefined reference to `__pgi_uacc_enter'", "undefined-host-symbol", &["nvfortran"]),
    ("ld: a.o: undefined reference to `initLibNvInferPlugins'", "undefined-host-symbol", &["-lnvinfer_plugin"]),
    ("ld: a.o: undefined reference to `pack@PACK_2.0'", "undefined-host-symbol", &["the version PACK_2.0"]),
    ("ImportError: libtorch_cpu.so: undefined symbol: iJIT_IsProfilingActive", "undefined-host-symbol", &["MKL"]),
    (
        "a.obj : error LNK2001: unresolved external symbol __std_max_element_4",
        "undefined-host-symbol",
        &["newer Visual C++"],
    ),
    ("a.obj : error LNK2001: unresolved external symbol __imp___iob_func", "undefined-host-symbol", &["2013"]),
    (
        "ld.lld: error: undefined hidden symbol: grid::fit()",
        "undefined-host-symbol",
        &["HIP's device link", "-fgpu-rdc"],
    ),
    ("ptxas fatal   : Unresolved extern function '__nv_erfinv'", "undefined-device-symbol", &["libdevice"]),
    (
        "ld: a.o: undefined reference to `void fill<3>(float*)'\nld: libq.so: hidden symbol `_Z4fillILi3EEvPf' isn't defined",
        "undefined-host-symbol",
        &["CUDA 13 keeps local"],
    ),
    (
        "ld: a.o: relocation R_X86_64_PC32 against undefined hidden symbol `fit' can not be used when making a shared object",
        "hidden-symbol",
        &["the same binary"],
    ),
    // Inputs and commands that a linker rejects
    ("/l/libq.so: error adding symbols: File in wrong format", "unusable-input", &["another processor"]),
    ("libq.a: file not recognized: file truncated", "unusable-input", &["truncated or damaged"]),
    (
        "ld: libq.a: error adding symbols: archive has no index; run ranlib to add one",
        "unusable-input",
        &["no symbol index"],
    ),
    ("ld: a.o: unrecognized relocation (0x2a) in section `.text'", "unusable-input", &["newer binutils"]),
    ("ld: attempted static link of dynamic object `libq.so'", "unusable-input", &["remove -static"]),
    ("ld: cannot find /lib64/libc.so.6", "unusable-input", &["sysroot"]),
    ("make: *** No rule to make target '/l/libq.so', needed by 'app'.  Stop.", "unusable-input", &["configure again"]),
    (
        "nvlink fatal   : Could not find fatbin in 'a.o'\nnvlink fatal   : elfLink internal error",
        "unusable-input",
        &["stale"],
    ),
    ("'a.o' newer than toolkit (130 vs 128)", "toolkit-too-old", &["CUDA 13.0"]),
    ("nvlink fatal   : Input file 'a.o' abi does not match", "toolkit-too-old", &["one toolkit"]),
    ("nvlink fatal   : Input file 'a.o' size does not match target '-m64'", "target-mismatch", &["64 bits"]),
    ("nvlink fatal   : Unknown arch name 'sm_120'", "target-mismatch", &["supports sm_120"]),
    ("lld: error: incompatible mach: a.o", "target-mismatch", &["--offload-arch"]),
    ("nvlink fatal   : Library file 'q' not found in paths", "missing-library", &["the library q"]),
    (
        "nvlink error   : Duplicate weak parameter bank for '_Z1kIiEvT_' is not the same size",
        "mismatched-device-symbol",
        &["same macros"],
    ),
    (
        "ptxas error   : Entry function '_Z1kv' uses too much shared data (0xd000 bytes, 0xc000 max)",
        "shared-memory-limit",
        &["extern __shared__"],
    ),
    ("nvcc fatal   : Unknown option '-Wl,-z,now'", "rejected-command", &["-Xlinker"]),
    ("nvcc fatal   : redefinition of argument 'cudart'", "rejected-command", &["twice"]),
    ("nvcc fatal   : Don't know what to do with 'libq.so.3'", "rejected-command", &["-Xlinker in front of libq.so.3"]),
    ("collect2: fatal error: ld terminated with signal 9 [Killed]", "logged-error", &["out of memory"]),
    ("nvcc error   : 'nvlink' died due to signal 11", "logged-error", &["crashed"]),
    ("ld: final link failed: No space left on device", "logged-error", &["TMPDIR"]),
    (
        "a.c:(.text+0x4): relocation truncated to fit: R_AARCH64_LD64_GOTPAGE_LO15 against symbol `f'",
        "binary-too-large",
        &["-fPIC in place of -fpic", "!fewer targets"],
    ),
    ("ld: failed to convert GOTPCREL relocation; relink with --no-relax", "binary-too-large", &["fewer targets"]),
    (
        "lto1: fatal error: bytecode stream in file 'a.o' generated with LTO version 9.0 instead of the expected 12.0",
        "lto-mismatch",
        &["one compiler"],
    ),
    ("clang: error: cannot find ROCm device library", "missing-library", &["--rocm-device-lib-path"]),
    ("LINK : fatal error LNK1189: library limit of 65535 objects exceeded", "binary-too-large", &["fewer symbols"]),
    ("q.dll : fatal error LNK1107: invalid or corrupt file", "unusable-input", &["import library"]),
    ("LINK : fatal error LNK1181: cannot open input file 'a.obj'", "unusable-input", &["quotes"]),
    // Other loaders, and programs' own checks
    ("Could not locate zlibwapi.dll.", "missing-shared-library", &["cuDNN 8 needs"]),
    ("Could not load library cudnn_cnn_train64_8.dll. Error code 126", "missing-shared-library", &["zlibwapi.dll"]),
    ("Unable to load DLL 'cufft64_11'", "missing-shared-library", &["cannot find cufft64_11"]),
    ("OSError: [WinError 193] %1 is not a valid Win32 application", "missing-shared-library", &["64-bit"]),
    ("UnsatisfiedLinkError: C:\\q.dll: Can't find dependent libraries", "missing-shared-library", &["dumpbin"]),
    (
        "java.lang.UnsatisfiedLinkError: no fit in java.library.path",
        "missing-shared-library",
        &["Java cannot load fit"],
    ),
    (
        "The procedure entry point fit could not be located in the dynamic link library q.dll",
        "undefined-host-symbol",
        &["another release"],
    ),
    (
        "Unable to load shared library 'fit' or one of its dependencies.",
        "missing-shared-library",
        &[".NET cannot find fit"],
    ),
    (
        "The third-party dynamic library (libcudnn.so) that Paddle depends on is not configured correctly.",
        "missing-shared-library",
        &["cuDNN"],
    ),
    ("dyld: Library not loaded: @rpath/libq.dylib", "missing-shared-library", &["install_name_tool"]),
    ("dyld: Symbol not found: __Z3fitv", "undefined-host-symbol", &["fit()"]),
    (
        "app: error while loading shared libraries: libnvcuvid.so.1: cannot open shared object file",
        "missing-shared-library",
        &["NVIDIA_DRIVER_CAPABILITIES"],
    ),
    ("NVMLError_LibraryNotFound: NVML Shared Library Not Found", "missing-shared-library", &["driver is absent"]),
    ("cuDNN error: CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED", "missing-shared-library", &["one cuDNN"]),
    ("RuntimeError: cuDNN version incompatibility", "missing-symbol-version", &["LD_LIBRARY_PATH"]),
    (
        "ERROR 4 in nvvmAddNVVMContainerToProgram, may need newer version of nvJitLink library",
        "missing-symbol-version",
        &["at least as new"],
    ),
    ("RuntimeError: operator torchvision::roi_pool does not exist", "undefined-host-symbol", &["another release"]),
    (
        "ImportError: dynamic module does not define module export function (PyInit_q)",
        "undefined-host-symbol",
        &["entry point"],
    ),
    ("INTERNAL: libdevice not found at ./libdevice.10.bc", "missing-library", &["nvvm"]),
    // Launches
    ("Cuda driver error 804 in call at file k.h", "unusable-driver", &["forward compatibility"]),
    ("cuModuleLoad failed with error 222", "driver-too-old", &["older than the toolkit"]),
    ("cudaLaunchKernel returned 209: see the manual", "no-kernel-image", &["no cubin"]),
    ("HIP error: no ROCm-capable device is detected", "unusable-driver", &["/dev/kfd"]),
    ("Internal Error (Unsupported SM: 0x502)", "no-kernel-image", &["TensorRT"]),
    ("The engine plan file is generated on an incompatible device", "no-kernel-image", &["build the engine again"]),
    ("RuntimeError: Not compiled with GPU support", "no-kernel-image", &["without its GPU code"]),
    ("libgomp: target function wasn't mapped", "no-kernel-image", &["offload options"]),
    ("Driver does not support the required nvenc API version.", "driver-too-old", &["older headers"]),
    ("NVMLError_FunctionNotFound: Function Not Found", "driver-too-old", &["older bindings"]),
    ("Unable to load cuFFT. Is it installed?", "missing-shared-library", &["JAX cannot load cuFFT"]),
    ("ImportError: op.so: undefined symbol: _ZN8hip_impl4goneEv", "undefined-host-symbol", &["calls the HIP runtime"]),
    // A log that fits two causes gets both
    (
        "ld: a.o: undefined reference to `cudnnSetConvolutionGroupCount'",
        "undefined-host-symbol",
        &["cuDNN is missing", "a release that lacks"],
    ),
    (
        "ld: a.o: undefined reference to `cudnnCreate'",
        "undefined-host-symbol",
        &["cuDNN is missing", "!a release that lacks"],
    ),
    (
        "ld: a.o: undefined reference to `cudaError cudaMalloc<int>(int**, unsigned long)'",
        "undefined-host-symbol",
        &["C++ overloads", "cuda_runtime.h"],
    ),
    (
        "ImportError: /l/libtorch_hip.so: undefined symbol: roctxMarkA",
        "undefined-host-symbol",
        &["not linked with -lroctx64"],
    ),
    ("ImportError: op.so: undefined symbol: PyExc_KeyError", "undefined-host-symbol", &["not loaded globally"]),
    (
        "ld: libq.so: undefined reference to `dlopen@GLIBC_2.2.5'",
        "undefined-host-symbol",
        &["has not found a library of glibc", "!older"],
    ),
    (
        "ld: libq.so: undefined reference to `std::cout@GLIBCXX_3.4'",
        "undefined-host-symbol",
        &["has not found libstdc++.so.6", "-rpath-link"],
    ),
    (
        "The procedure entry point cuMemAllocAsync could not be located in the dynamic link library nvcuda.dll",
        "undefined-host-symbol",
        &["nvcuda.dll is older", "update the NVIDIA driver"],
    ),
    ("ld: duplicate symbol _fit in a.o and b.o", "duplicate-host-symbol", &["defined twice"]),
    ("a shared object; recompile with -fPIC", "not-position-independent", &["-Xcompiler -fPIC"]),
    // Whose code an unknown symbol is
    (
        "ImportError: /e/_ops.so: undefined symbol: _Z8fit_sm90RN2at6TensorE",
        "undefined-host-symbol",
        &["left out the source or the library", "the choice of GPUs", "!RTLD_GLOBAL"],
    ),
    (
        "app: symbol lookup error: /l/libtide_gpu.so: undefined symbol: tide::grid::fit(int)",
        "undefined-host-symbol",
        &["of its own project", "tide::grid::fit(int)"],
    ),
    ("ld: libtide.so: undefined reference to `tide_gpu_init'", "undefined-host-symbol", &["of its own project"]),
    (
        "ImportError: /e/_ops.so: undefined symbol: _ZN4mesh4loadEv",
        "undefined-host-symbol",
        &["or class mesh", "RTLD_GLOBAL"],
    ),
    (
        "ImportError: /e/_ops.so: undefined symbol: mesh_load",
        "undefined-host-symbol",
        &["does not export", "!own project"],
    ),
    (
        "ld.lld: error: can't create dynamic relocation R_X86_64_32 against symbol: f in readonly segment; recompile object files with -fPIC",
        "not-position-independent",
        &["-fPIC"],
    ),
    ("optixInit() failed with code 7801", "driver-too-old", &["OptiX"]),
    ("Cannot load nvcuda.dll", "missing-shared-library", &["NVIDIA's driver", "!bin directory"]),
    ("ImportError: libnvdla_runtime.so: cannot open shared object file", "missing-shared-library", &["Jetson"]),
    ("ptxas fatal   : PTX .version 8.0 does not support .target sm_121", "no-kernel-image", &["does not know sm_121"]),
    (
        "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.",
        "unusable-driver",
        &["kernel module"],
    ),
    ("Error 802: system not yet initialized", "unusable-driver", &["fabric manager"]),
    (
        "app: libq.so.1: cannot open shared object file: Permission denied",
        "missing-shared-library",
        &["permissions", "!LD_LIBRARY_PATH"],
    ),
    ("AttributeError: function 'nvrtcGetCUBIN' not found", "undefined-host-symbol", &["NVRTC is older"]),
    ("rust-lld: error: undefined symbol: fit_free", "undefined-host-symbol", &["!-fgpu-rdc"]),
    (
        "libtorch_cuda.so: undefined reference to `void at::native::fill<float>(float*)'",
        "undefined-host-symbol",
        &["its own templates", "!int64_t"],
    ),
    (
        "ImportError: /l/libtide.so.1.0-rc2: undefined symbol: _ZN4tide3fitEv",
        "undefined-host-symbol",
        &["libtide.so.1.0-rc2 lacks symbols of its own project"],
    ),
    (
        "app: undefined symbol: cudaGetDeviceProperties_v2, version libcudart.so.12",
        "undefined-host-symbol",
        &["is not the one", "a substitute"],
    ),
    ("ld: a.o: undefined reference to `__kmpc_barrier'", "undefined-host-symbol", &["-lomp"]),
    ("Cannot load libnvidia-encode.so.1", "missing-shared-library", &["or a library that it needs is not", "`ldd`"]),
    (
        "app: error while loading shared libraries: libnvinfer.so.8: cannot open shared object file",
        "missing-shared-library",
        &["needs TensorRT 8"],
    ),
    ("Invalid MEX-file 'C:\\q.mexw64': Modul nicht gefunden", "missing-shared-library", &["dumpbin"]),
    ("error: could not load NVML library", "missing-shared-library", &["--gpus"]),
    ("cudaErrorInsufficientDriver", "driver-too-old", &["--gpus", "a build for the CPU"]),
    (
        "omptarget error: No images found compatible with the installed hardware.",
        "no-kernel-image",
        &["too old for the toolkit"],
    ),
    ("Rebuild the application with -gpu=cc90", "no-kernel-image", &["no cubin"]),
    ("panic: No binary for GPU", "no-kernel-image", &["no cubin"]),
    (
        "The code execution cannot proceed because fit.dll was not found.",
        "missing-shared-library",
        &["cannot find fit.dll", "!release of CUDA"],
    ),
];

#[test]
fn a_symbol_that_a_mail_program_has_wrapped_is_whole() {
    let scratch = Scratch::with(&[]);
    scratch.write("log", "libA.so: undefined reference to \r\n`int \r\nfit::run<float>(int, \r\nlong)'\r\ncollect2: error: ld returned 1 exit status\r\n");
    assert_eq!(scratch.report("nvar explain log").all("/symbol"), ["int fit::run<float>(int, long)"]);
}

#[test]
fn an_object_alone_does_not_show_that_a_library_is_not_linked() {
    let scratch = Scratch::with(&[]);
    scratch.write("q.o", host_object("main", &["cusparseSpMM_preprocess"]));
    scratch.write("log", "ld: q.o: undefined reference to `cusparseSpMM_preprocess'");
    scratch.sh("nvar explain log").exits(1).says(&["libcusparse that the linker takes is older"]);
}

#[test]
fn a_check_of_the_files_also_knows_why_no_directory_has_a_library() {
    let scratch = Scratch::with(&[]);
    scratch.write("q.o", host_object("_start", &[]));
    scratch
        .sh("nvar check -- ld q.o -lnppi -l/opt/gpu -o q")
        .exits(1)
        .says(&["CUDA 9 split", "write -L in place of -l"]);
}

#[test]
fn a_target_that_nvlink_has_no_code_for_is_a_warning() {
    let report =
        Scratch::with(&[]).report("echo \"nvlink warning : SM Arch ('sm_75') not found in 'a.o'\" | nvar explain -");
    assert_eq!((report.verdict(), report.all("/code")), ("pass", vec!["missing-target"]));
}

#[test]
fn each_message_gets_its_cause() {
    let scratch = Scratch::with(&[]);
    let mut faults = Vec::new();
    for &(log, code, words) in CASES {
        scratch.write("log", log);
        let report = scratch.sh("nvar explain --verbose log").stdout;
        let own = String::from_iter(report.lines().filter(|line| !line.contains("the log says")));
        let is_right = |word: &&str| word.strip_prefix('!').map_or(own.contains(word), |absent| !own.contains(absent));
        if !(own.starts_with(&format!("error[{code}]"))
            && own.matches("error[").count() == 1
            && words.iter().all(is_right))
        {
            faults.push(format!("{log}\n{words:?}\n{report}"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn words_and_numbers_that_only_resemble_an_error_are_none() {
    let scratch = Scratch::with(&[]);
    scratch.write(
        "log",
        "CUDA error at a.cu:209 code=2\ncudaMalloc failed: 200 MB\nCUDA error: 100 steps\nCUDA error 2090\n\
        SKIPPED t.py: not compiled with CUDA support\nbuild: fork: Cannot allocate memory\n\
        INFO: logging system not yet initialized\n-- The curl library was not found\nbuild: library 'fit' is up to date\n\
        Library not loaded: optional\n",
    );
    scratch.sh("nvar explain log").exits(0);
}

#[test]
fn no_prefix_hides_a_message() {
    let scratch = Scratch::with(&[]);
    for_any(30, (0..CASES.len(), r"(\[[a-z0-9]{1,8}\]|#\d{1,2} \d\.\d{3}|\d\d:\d\d:\d\dZ) "), |(case, prefix)| {
        let (log, code, _) = CASES[case];
        scratch.write(
            "log",
            String::from_iter(log.replace(":\n", ": ").lines().map(|line| format!("{prefix}{line}\r\n"))),
        );
        assert_eq!(scratch.report("nvar explain log").all("/code"), [code]);
    });
}

#[test]
fn an_optional_library_is_a_warning_until_the_program_gives_up_the_gpu() {
    let scratch = Scratch::with(&[]);
    let warning = "12:00: W loader.cc:64] Could not load dynamic library 'libcudnn.so.8'; dlerror: libcudnn.so.8: cannot open shared object file\n";
    for (rest, severities) in [
        ("", &["warning"][..]),
        ("Skipping registering GPU devices...", &["error"]),
        ("collect2: error: ld returned 1 exit status", &["error", "warning"]),
    ] {
        scratch.write("log", format!("{warning}{rest}"));
        assert_eq!(scratch.report("nvar explain log").all("/severity"), severities);
    }
}
