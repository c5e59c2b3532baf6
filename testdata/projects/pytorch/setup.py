from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

extension = CUDAExtension(
    "chain",
    ["module.cpp", "digi.cu", "calib.cu"],
    extra_compile_args={"cxx": [], "nvcc": ["-rdc=true"]},
    dlink=True,
)
setup(name="chain", ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
