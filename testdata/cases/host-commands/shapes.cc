#include <stdexcept>
#include <thread>
struct Guard { ~Guard(); };
void risky();
void guarded() { Guard guard; try { risky(); } catch (const std::runtime_error &) {} }
namespace api { int open() { return 0; } }
extern "C" int top() { std::thread([] {}).join(); return api::open(); }
