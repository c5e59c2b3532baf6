// When preloaded, this library replaces the shared runtime's registration functions, and records the kernels that they name.
static const void *kernels[1024];
static int count;

extern "C" {
void **__cudaRegisterFatBinary(void *) {
  static void *handle;
  return &handle;
}
void __cudaRegisterFunction(void **, const void *stub) { kernels[count++] = stub; }
void __cudaRegisterVar() {}
void __cudaRegisterManagedVar() {}
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}

bool probe_knows(const void *stub) {
  for (int i = 0; i < count; ++i)
    if (kernels[i] == stub) return true;
  return false;
}
}
