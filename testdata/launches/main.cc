// Opens its arguments, +path with RTLD_GLOBAL and -path with RTLD_LOCAL. It then launches each module's kernel from each binary
// that has a copy of it, and prints `module@binary=result` for each. With probe.cc preloaded it needs no GPU.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

struct Module {
  const char *name;
  const char *(*launch)(int *);
  void *kernel;
};
static Module modules[64];
static int count;

extern "C" int announce(const char *name, const char *(*launch)(int *), void *kernel) {
  modules[count] = {name, launch, kernel};
  return ++count;
}

static void print(const Module &module, const char *result) {
  Dl_info where;
  dladdr(reinterpret_cast<void *>(module.launch), &where);
  dprintf(1, "%s@%s=%s ", module.name, basename(where.dli_fname), result);
}

static void launch(const Module &module) {
  if (auto knows = reinterpret_cast<bool (*)(void *)>(dlsym(RTLD_DEFAULT, "probe_knows")))
    return print(module, knows(module.kernel) ? "registered" : "unregistered");
  int value = 0;
  char text[16];
  const char *error = module.launch(&value);
  snprintf(text, sizeof text, "%d", value);
  print(module, error ? error : text);
}

int main(int argc, char **argv) {
  for (int i = 1; i < argc; ++i)
    if (!dlopen(argv[i] + 1, RTLD_NOW | (*argv[i] == '+' ? RTLD_GLOBAL : RTLD_LOCAL))) return puts(dlerror()), 127;
  if (getenv("LOAD_ONLY")) _exit(0);
  // A launch may crash or hang. A new child process then continues with the next launch.
  int &next = *static_cast<int *>(mmap(nullptr, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  while (next < count) {
    if (!fork()) {
      for (; next < count; ++next) alarm(20), launch(modules[next]);
      _exit(0);
    }
    int status;
    wait(&status);
    if (WIFSIGNALED(status)) print(modules[next++], WTERMSIG(status) == SIGALRM ? "hangs" : "crashes");
  }
  _exit(0);
}
