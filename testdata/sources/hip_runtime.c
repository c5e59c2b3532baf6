// This stub of libamdhip64 lets the linked fixtures load anywhere.
#define STUB(name) void name(void) {}
STUB(__hipRegisterFatBinary)
STUB(__hipUnregisterFatBinary)
STUB(__hipRegisterFunction)
STUB(__hipRegisterVar)
STUB(__hipPopCallConfiguration)
STUB(hipLaunchKernel)
