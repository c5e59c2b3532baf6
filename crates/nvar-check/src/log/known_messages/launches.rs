//! The messages of the GPU runtimes, and of the libraries that check for the same conditions.

use super::KnownMessage;
use crate::Code;
use crate::library_advice::{INSTALL_DRIVER, UPDATE_DRIVER};
use crate::outcome::Stage::Launch;

/// Appends the wordings of programs that print only the number of an error. The runtime and the driver share these numbers.
macro_rules! or_number {
    ($pattern:literal, $number:literal) => {
        concat!(
            $pattern,
            r"|((?i:\bcuda ?(runtime |driver )?(api )?(error|failure)|\bCUresult)|\bcu(da)?[A-Z]\w+(\([^)]*\))? (failed|returned)",
            r"( with)?( error| status)?)(?i:\W{1,3}(error )?(code|number|no))?[ :=(\[#]{1,4}(",
            $number,
            r")(\.?$|[):,;\]']|\. | \(| - | (in|at|on|when|while|from) )"
        )
    };
}

const ADD_CUDA_TARGET: &str = "compile for the GPU's compute capability too, with -gencode, CMAKE_CUDA_ARCHITECTURES or \
    TORCH_CUDA_ARCH_LIST";
const ADD_HIP_TARGET: &str = "compile for the GPU too, with --offload-arch, GPU_TARGETS or PYTORCH_ROCM_ARCH";
const INSTALL_BUILD: &str =
    "install a build that has code for this GPU; new GPUs need a new CUDA, and new builds drop old GPUs";
const OVERRIDE_GFX: &str = "for a GPU that ROCm's libraries leave out, set HSA_OVERRIDE_GFX_VERSION to a supported one of the same \
    generation, such as 10.3.0 for gfx103x";
const HIDE_INTEGRATED: &str = "if the machine also has an integrated GPU, hide that with HIP_VISIBLE_DEVICES";
const OLDER_TOOLKIT: &str = "use a build for a CUDA release that the driver supports; nvidia-smi shows the newest";
const CUBIN_FOR_GPU: &str = "compile a cubin for this GPU, so that the driver need not compile PTX";

pub(super) const MESSAGES: &[KnownMessage] = &[
    // GCC's OpenMP runtime
    KnownMessage {
        pattern: r"libgomp: Cannot map target functions or variables \(expected \d+, have \d+\)",
        code: Code::MissingDeviceLink,
        stage: Launch,
        cause: "the host code and the device code of a binary list different regions, as when --gc-sections has discarded the host's table",
        notes: &[],
        fixes: &["link without --gc-sections, or end the link with -Wl,--no-gc-sections"],
    },
    // HIP's runtime and libraries
    KnownMessage {
        pattern: r"Cannot find Symbol with name: (?<s>[\w.$]+)",
        code: Code::NoKernelImage,
        stage: Launch,
        cause: "host code launches a kernel that the code object for this GPU lacks",
        notes: &[
            "that happens if only the host pass compiles the kernel or its instance, or if there is no code for this GPU",
        ],
        fixes: &[
            "do not let __HIP_DEVICE_COMPILE__, a macro for the GPU, or the wavefront size decide which kernels are instantiated",
            ADD_HIP_TARGET,
        ],
    },
    KnownMessage {
        pattern: r"BLAS\w* error: (Cannot read|Could not load) .*Tensile.*?(GPU arch ?: (?<t>gfx\w+)|$)",
        code: Code::NoKernelImage,
        stage: Launch,
        cause: "this rocBLAS has no kernels for the GPU, or its library directory is not beside it",
        notes: &[],
        fixes: &[
            "install a ROCm whose rocBLAS supports the GPU, or build rocBLAS for it",
            OVERRIDE_GFX,
            HIDE_INTEGRATED,
        ],
    },
    KnownMessage {
        pattern: r"hipErrorNoBinaryForGpu|HIP_ERROR_NoBinaryForGpu|Unable to find code object for all current devices|No device code available for function|No compatible code objects? found( for:? (?<t>gfx\w+))?|hipError(InvalidDeviceFunction|SharedObjectInitFailed|InvalidImage|InvalidKernelFile)|\b(HIP|ROCm|ROCM|hip[A-Z]\w+)\b.*(invalid device function|no kernel image is available|shared object initialization failed|device kernel image is invalid|invalid kernel file)|HSA_STATUS_ERROR_(INVALID_ISA|INVALID_CODE_OBJECT|INCOMPATIBLE_ARGUMENTS: .*code object)",
        code: Code::NoKernelImage,
        stage: Launch,
        cause: "the HIP runtime finds no code for this GPU in a binary, or none that this release of ROCm can load",
        notes: &[
            "AMD's code runs only on the processor that it was compiled for, and xnack and sramecc must match too",
        ],
        fixes: &[
            ADD_HIP_TARGET,
            "run it with the ROCm release that compiled it, which PyTorch's own copy may not be",
            OVERRIDE_GFX,
            HIDE_INTEGRATED,
        ],
    },
    KnownMessage {
        pattern: r"No HIP GPUs are available|hipErrorNoDevice|no ROCm-capable device is detected",
        code: Code::UnusableDriver,
        stage: Launch,
        cause: "the HIP runtime sees no GPU that it supports",
        notes: &[],
        fixes: &[
            "join the groups render and video; in a container, pass in /dev/kfd and /dev/dri",
            OVERRIDE_GFX,
            "check that HIP_VISIBLE_DEVICES names a GPU that exists",
        ],
    },
    // CUDA's runtime and driver, and the libraries that check for the same conditions
    KnownMessage {
        pattern: r"CUDA capability (?<t>sm_\d+) is not compatible with the current PyTorch",
        code: Code::NoKernelImage,
        stage: Launch,
        cause: "this build of PyTorch has no code for ${t}",
        notes: &[],
        fixes: &[INSTALL_BUILD, "build PyTorch with the GPU in TORCH_CUDA_ARCH_LIST"],
    },
    KnownMessage {
        pattern: r"kernels compiled for compute capability .* on device with compute capability (?<t>\d+\.\d)",
        code: Code::NoKernelImage,
        stage: Launch,
        cause: "Kokkos was compiled for another GPU than this one, whose compute capability is ${t}",
        notes: &[],
        fixes: &["configure Kokkos with the Kokkos_ARCH option for this GPU, and rebuild"],
    },
    KnownMessage {
        pattern: or_number!(
            r"no kernel image (is )?available|NoKernelImageForDevice|NO_BINARY_FOR_GPU|NoBinaryForGpu|No binary for GPU|has no device code compatible with (CUDA|HIP) arch|does not include support for the CUDA architecture|likely mismatch of architecture|_STATUS_\w*ARCH_MISMATCH|SM version specified by \.target is higher|PyTorch no longer supports this GPU|minimum required Cuda capability is|is for sm\d+-sm\d+, but was built for sm\d+|without targeting (appropriate|sm\w+) compute capability|Accelerator Fatal Error: (This file was compiled|No CUDA device code)|Rebuild (this file|the application) with -(gpu|ta)=",
            "209"
        ),
        code: Code::NoKernelImage,
        stage: Launch,
        cause: "a binary has no cubin for this GPU, and no PTX that the driver can compile for it",
        notes: &[
            "the driver compiles no PTX if CUDA_DISABLE_PTX_JIT is set, or if its libnvidia-ptxjitcompiler is missing",
        ],
        fixes: &[ADD_CUDA_TARGET, INSTALL_BUILD],
    },
    KnownMessage {
        pattern: r"No images found compatible with the installed hardware",
        code: Code::NoKernelImage,
        stage: Launch,
        cause: "OpenMP's offload runtime accepts no image: none is for this GPU, or the runtime is too old for the toolkit's format",
        notes: &[],
        fixes: &[
            "compile with --offload-arch for this GPU",
            "use a newer LLVM, or a CUDA release that this one supports",
        ],
    },
    KnownMessage {
        pattern: r"libgomp: target function wasn't mapped|failure of target construct while offloading is mandatory",
        code: Code::NoKernelImage,
        stage: Launch,
        cause: "a target region has no code for this GPU, or has failed for a reason that an earlier message gives",
        notes: &[],
        fixes: &["compile and link with the offload options for this GPU, and with the compiler's own driver"],
    },
    KnownMessage {
        pattern: r"PTX \.version [\d.]+ does not support \.target (?<name>\w+)",
        code: Code::NoKernelImage,
        stage: Launch,
        cause: "the compiler of the kernels is older than this GPU, and does not know ${name}",
        notes: &[],
        fixes: &["update that compiler, such as Triton, Numba or XLA, and its ptxas"],
    },
    KnownMessage {
        pattern: r"Unsupported SM[:.]|SM \d+ is not supported by this TensorRT",
        code: Code::NoKernelImage,
        stage: Launch,
        cause: "this release of TensorRT has no kernels for the GPU: it is older than the GPU, or has dropped it",
        notes: &[],
        fixes: &["install a release of TensorRT that supports the GPU"],
    },
    KnownMessage {
        pattern: r"engine plan file is generated on an incompatible device",
        code: Code::NoKernelImage,
        stage: Launch,
        cause: "TensorRT's engine was built for another GPU",
        notes: &[],
        fixes: &["build the engine again on this GPU"],
    },
    KnownMessage {
        pattern: r"Error: .*[Nn]ot compiled with (GPU|CUDA) (support|enabled)|error: .*library is compiled without CUDA support|implementation for device cuda:\d+ not found|Could not run '\w+::\w+' with arguments from the 'CUDA' backend",
        code: Code::NoKernelImage,
        stage: Launch,
        cause: "a package was built without its GPU code",
        notes: &[],
        fixes: &[
            "install its build for CUDA, for the same release as its framework",
            "build it again where it finds nvcc and a GPU; without a GPU, many packages need FORCE_CUDA=1",
        ],
    },
    KnownMessage {
        pattern: r"nvrtc: error: invalid value for --gpu-architecture",
        code: Code::NoKernelImage,
        stage: Launch,
        cause: "NVRTC cannot compile for this GPU: its CUDA release is older than the GPU, or has dropped it",
        notes: &[],
        fixes: &["install a build of the program for a CUDA release that supports the GPU"],
    },
    KnownMessage {
        pattern: or_number!(r"(?i:invalid device function)|InvalidDeviceFunction", "98"),
        code: Code::NoKernelImage,
        stage: Launch,
        cause: "a kernel has no code for this GPU, or its code was not registered with this runtime",
        notes: &[
            "a kernel goes unregistered if it was compiled with another CUDA than the runtime's, or if its device link is missing",
        ],
        fixes: &[
            ADD_CUDA_TARGET,
            "compile everything with the CUDA release of the runtime that is loaded, such as PyTorch's",
        ],
    },
    KnownMessage {
        pattern: or_number!(r"named symbol not found|cudaErrorSymbolNotFound|CUDA_ERROR_NOT_FOUND", "500"),
        code: Code::NoKernelImage,
        stage: Launch,
        cause: "a kernel or a variable has no code for this GPU, or is not visible under the name looked up",
        notes: &[],
        fixes: &[
            ADD_CUDA_TARGET,
            "look it up by the name that `nvar symbols` shows, which is mangled unless it is extern \"C\", and do not make it static",
        ],
    },
    KnownMessage {
        pattern: r"invalid device symbol|(cuda|hip)ErrorInvalidSymbol",
        code: Code::NoKernelImage,
        stage: Launch,
        cause: "a device variable has no code for this GPU, or the argument is not a device variable",
        notes: &[],
        fixes: &[ADD_CUDA_TARGET, "pass the variable itself to cudaMemcpyToSymbol, and not its name or its address"],
    },
    KnownMessage {
        pattern: r"Unsupported \.version (?<new>[\d.]+); current version is '(?<old>[\d.]+)",
        code: Code::DriverTooOld,
        stage: Launch,
        cause: "the PTX has version ${new}, and the driver or the ptxas that compiles it reads only up to ${old}",
        notes: &[],
        fixes: &[UPDATE_DRIVER, OLDER_TOOLKIT, "if ptxas is run as a program, put a newer one first on the PATH"],
    },
    KnownMessage {
        pattern: or_number!(
            r"PTX was compiled with an unsupported toolchain|UnsupportedPtxVersion|UNSUPPORTED_PTX_VERSION",
            "222"
        ),
        code: Code::DriverTooOld,
        stage: Launch,
        cause: "the driver is older than the toolkit that compiled the PTX",
        notes: &["the driver compiles PTX only when a binary has no cubin for the GPU"],
        fixes: &[UPDATE_DRIVER, OLDER_TOOLKIT, CUBIN_FOR_GPU],
    },
    KnownMessage {
        pattern: or_number!(
            r"PTX JIT compiler library not found|cudaErrorJitCompilerNotFound|CUDA_ERROR_JIT_COMPILER_NOT_FOUND",
            "221"
        ),
        code: Code::UnusableDriver,
        stage: Launch,
        cause: "a binary has only PTX for this GPU, and the driver's libnvidia-ptxjitcompiler is missing",
        notes: &[],
        fixes: &["install that part of the driver, or pass it into the container", CUBIN_FOR_GPU],
    },
    KnownMessage {
        pattern: or_number!(r"PTX JIT compilation failed|InvalidPtx\b|ERROR_INVALID_PTX", "218"),
        code: Code::DriverTooOld,
        stage: Launch,
        cause: "the driver cannot compile the PTX: it is for a newer driver or a newer GPU, or is not valid",
        notes: &[
            "PTX that a program generates may also be wrong; ptxas shows why, if it is given the PTX and the GPU's -arch",
        ],
        fixes: &[CUBIN_FOR_GPU, UPDATE_DRIVER, OLDER_TOOLKIT],
    },
    KnownMessage {
        pattern: or_number!(
            r"device kernel image is invalid|cudaErrorInvalidKernelImage|CUDA_ERROR_INVALID_(IMAGE|SOURCE)",
            "200"
        ),
        code: Code::DriverTooOld,
        stage: Launch,
        cause: "the driver rejects a cubin, which is probably from a newer toolkit or for another GPU",
        notes: &["Triton and other JIT compilers bring their own ptxas, and cache what it has compiled"],
        fixes: &[UPDATE_DRIVER, OLDER_TOOLKIT, "compile for this GPU, and clear any cache of kernels from another"],
    },
    KnownMessage {
        pattern: or_number!(
            r"driver version is insufficient for CUDA runtime|InsufficientDriver|NVIDIA driver on your system is too old|API call is not supported in the installed CUDA driver|cudaErrorCallRequiresNewerDriver|unsatisfied condition: cuda>=|CUDA (driver|Driver) (is too old|API is not supported)|(CUDNN|CUBLAS|NVRTC|CUSOLVER)\w*INSUFFICIENT_DRIVER",
            "35|36"
        ),
        code: Code::DriverTooOld,
        stage: Launch,
        cause: "the driver is too old for the CUDA runtime of the program, or is absent",
        notes: &["nvidia-smi, run where the program runs, tells which"],
        fixes: &[
            UPDATE_DRIVER,
            OLDER_TOOLKIT,
            INSTALL_DRIVER,
            "on a machine without an NVIDIA GPU, use a build for the CPU",
        ],
    },
    KnownMessage {
        pattern: r"[Dd]river does not support the required nvenc API|Driver Version does not support this NvEncodeAPI|OPTIX_ERROR_UNSUPPORTED_ABI_VERSION|(?i:optix).*(Unsupported ABI version|\b7801\b)",
        code: Code::DriverTooOld,
        stage: Launch,
        cause: "the driver is older than the headers of NVENC or OptiX that the program was built with",
        notes: &[],
        fixes: &[UPDATE_DRIVER, "build with older headers"],
    },
    KnownMessage {
        pattern: r"NVMLError_FunctionNotFound",
        code: Code::DriverTooOld,
        stage: Launch,
        cause: "the driver's NVML lacks a function that its Python bindings look up",
        notes: &[],
        fixes: &[UPDATE_DRIVER, "install older bindings"],
    },
    KnownMessage {
        pattern: or_number!(r"CUDA driver is a stub li|cudaErrorStubLibrary|CUDA_ERROR_STUB_LIBRARY", "34"),
        code: Code::UnusableDriver,
        stage: Launch,
        cause: "the loader took the toolkit's stub in place of the driver's libcuda.so.1",
        notes: &[],
        fixes: &["remove the stubs directory from LD_LIBRARY_PATH, ld.so.conf and every RPATH; only a link needs it"],
    },
    KnownMessage {
        pattern: or_number!(
            r"forward compatibility was attempted on non supported HW|cudaErrorCompatNotSupportedOnDevice|CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE",
            "804"
        ),
        code: Code::UnusableDriver,
        stage: Launch,
        cause: "libcuda.so.1 is newer than the driver in the kernel, and this GPU has no forward compatibility",
        notes: &[
            "a container for a newer CUDA brings such a libcuda.so.1 in its compat directory, and so does an update before a reboot",
        ],
        fixes: &[
            "reboot, if the driver was just updated",
            UPDATE_DRIVER,
            "remove the cuda-compat package, or use a container for an older CUDA",
        ],
    },
    KnownMessage {
        pattern: or_number!(
            r"Driver/library version mismatch|unsupported display driver / cuda driver combination|cudaErrorSystemDriverMismatch|CUDA_ERROR_SYSTEM_DRIVER_MISMATCH|kernel version [\d.]+ does not match DSO version",
            "803"
        ),
        code: Code::UnusableDriver,
        stage: Launch,
        cause: "the driver's libraries and its kernel module are of different releases",
        notes: &[],
        fixes: &[
            "reboot, if the driver was just updated",
            "remove the other copy of the driver's libraries, such as CUDA's compat directory, from the library path",
        ],
    },
    KnownMessage {
        pattern: r"couldn't communicate with the NVIDIA driver",
        code: Code::UnusableDriver,
        stage: Launch,
        cause: "the driver's kernel module is not loaded",
        notes: &[],
        fixes: &[
            "reboot; if that is not enough, build the module for the running kernel, and sign it if Secure Boot is on",
            INSTALL_DRIVER,
        ],
    },
    KnownMessage {
        pattern: r"(?i:cuda|error\W+802).*\bsystem not yet initialized|cudaErrorSystemNotReady|CUDA_ERROR_SYSTEM_NOT_READY",
        code: Code::UnusableDriver,
        stage: Launch,
        cause: "the GPUs are behind an NVSwitch, and the fabric manager is not running",
        notes: &[],
        fixes: &["install the nvidia-fabricmanager of exactly the driver's release, and start its service"],
    },
    KnownMessage {
        pattern: or_number!(
            r"Found no NVIDIA driver on your system|No CUDA GPUs are available|no CUDA-capable device is detected|cudaErrorNoDevice|CUDA_ERROR_NO_DEVICE",
            "100"
        ),
        code: Code::UnusableDriver,
        stage: Launch,
        cause: "the program sees no NVIDIA driver, or no GPU",
        notes: &[],
        fixes: &[INSTALL_DRIVER, "check that CUDA_VISIBLE_DEVICES names a GPU that exists"],
    },
    KnownMessage {
        pattern: r"[Cc]all to cuInit( results in|:) \w*(ERROR|UNKNOWN)|cuInit\(0\) failed|CUDA driver initialization failed",
        code: Code::UnusableDriver,
        stage: Launch,
        cause: "the NVIDIA driver does not start",
        notes: &["libcuda.so.1 may be absent, the toolkit's stub, or of another release than the kernel module"],
        fixes: &["remove the toolkit's stubs and compat directories from the library path", INSTALL_DRIVER],
    },
];
