[genrule(
    name = name,
    srcs = [name + ".cu", "chain.h"],
    outs = [name + ".o"],
    cmd = "nvcc -arch=sm_80 -dc -Xcompiler -fPIC $(location %s.cu) -o $@" % name,
) for name in ["calib", "digi"]]

genrule(
    name = "dlink",
    srcs = ["digi.o", "calib.o"],
    outs = ["dlink.o"],
    cmd = "nvcc -arch=sm_80 -dlink -Xcompiler -fPIC $(SRCS) -o $@",
)

cc_binary(
    name = "app",
    srcs = ["main.cc", "chain.h", "calib.o", "digi.o", "dlink.o"],
    linkopts = ["-lcudart", "-lcudadevrt"],
)
