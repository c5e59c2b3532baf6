// usage: open LIBRARY KERNEL...
// Opens the library as a framework opens a plugin, and fails if one of those kernels is loaded and is not registered.
// probe.cc must be preloaded.
#include <cstdio>
#include <dlfcn.h>

int main(int argc, char **argv) {
  void *library = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
  if (!library) return std::puts(dlerror()), 1;
  auto knows = reinterpret_cast<bool (*)(const void *)>(dlsym(RTLD_DEFAULT, "probe_knows"));
  for (int i = 2; i < argc; ++i)
    if (void *stub = dlsym(library, argv[i]); stub && !knows(stub)) return std::printf("%s is not registered\n", argv[i]), 1;
}
