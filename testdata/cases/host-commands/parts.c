/* Each macro selects the source of one object. */
#if defined MAIN
int top(void);
int main(void) { return top(); }
#elif defined TOP
int base(void);
int top(void) { return base(); }
#elif defined BASE
int base(void) { return 0; }
#elif defined START
int top(void);
void _start(void) { top(); }
#elif defined WRAP
int __real_base(void);
int __wrap_base(void) { return __real_base(); }
#elif defined UNUSED
int absent(void);
int unused(void) { return absent(); }
#elif defined VERSIONED
int old_base(void) { return 1; }
__asm__(".symver old_base,base@OLD");
#elif defined OLD_CALLER
int base(void);
__asm__(".symver base,base@OLD");
int top(void) { return base(); }
#elif defined DATA
int counter;
__thread int own;
int bump(void) { return ++counter + ++own; }
#elif defined ENDS
extern char _end[], etext[], __executable_start[], __bss_start[], __ehdr_start[], __init_array_start[];
char *ends[] = {_end, etext, __executable_start, __bss_start, __ehdr_start, __init_array_start};
#endif
