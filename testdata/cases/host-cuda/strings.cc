#include <string>
std::string doubled(const std::string &text) { return text + text; }
