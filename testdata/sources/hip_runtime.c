// Stands in for libamdhip64, so that linked fixtures load anywhere.
#define STUB(name) void name(void) {}
STUB(__hipRegisterFatBinary)
STUB(__hipUnregisterFatBinary)
STUB(__hipRegisterFunction)
STUB(__hipRegisterVar)
STUB(__hipPopCallConfiguration)
STUB(hipLaunchKernel)
