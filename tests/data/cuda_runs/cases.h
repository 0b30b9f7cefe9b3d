// A program of named cases. Usage: PROGRAM CASE [mended].
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

inline bool mended;
inline std::map<std::string, void (*)()>& cases() {
  static std::map<std::string, void (*)()> all;
  return all;
}

#define CASE(name)                                                      \
  void case_##name();                                                   \
  static bool has_##name = cases().emplace(#name, case_##name).second;  \
  void case_##name()

#define EXPECT(condition)                                          \
  do {                                                             \
    if (!(condition)) {                                            \
      std::printf("line %d: not so: %s\n", __LINE__, #condition);  \
      std::exit(9);                                                \
    }                                                              \
  } while (0)
#define OK(call) EXPECT((call) == 0)

int main(int count, char** words) {
  mended = count > 2;
  cases().at(words[1])();
  std::puts("done");
}
