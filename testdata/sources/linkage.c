/* Defines one symbol of each linkage that an archive index must list or leave out. */
int initialised = 1;
int tentative;
__thread int per_thread;
static int file_local;
extern int elsewhere;
__attribute__((weak)) extern int optional;
__attribute__((weak)) int overridable(void) { return file_local++; }
__attribute__((visibility("hidden"))) int hidden(void) { return elsewhere + !&optional; }
int exported(void) { return hidden() + overridable(); }
int alias(void) __attribute__((alias("exported")));
