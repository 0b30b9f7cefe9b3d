// What each stand-in library is made of: one EXPORT for each function of NVIDIA's.
#include <stdarg.h>
#include <stdint.h>

typedef uint64_t word;

word gputool_forward(word function, word first, va_list *rest, void *caller);

// On Linux, integers and pointers reach a variadic function as they reach any other. The server
// knows each function's real parameters, and ignores the words after them.
#define EXPORT(number, name)                                                      \
  word name(word first, ...) {                                                    \
    va_list rest;                                                                 \
    va_start(rest, first);                                                        \
    word result = gputool_forward(number, first, &rest, __builtin_return_address(0)); \
    va_end(rest);                                                                 \
    return result;                                                                \
  }

// This one only returns its arguments as a struct, which the calling conventions treat apart.
#define EXPORT_CHANNEL_DESC                                                       \
  struct channel_desc { int x, y, z, w, kind; };                                  \
  struct channel_desc cudaCreateChannelDesc(int x, int y, int z, int w, int kind) { \
    return (struct channel_desc){x, y, z, w, kind};                               \
  }
