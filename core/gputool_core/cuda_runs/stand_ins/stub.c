// The part of `gputool run-cuda` that is inside the program. It knows nothing of CUDA: it sends each
// call to the server, and obeys commands until one says what to return. protocol.py is the other end.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "stub.h"

enum { ARGUMENTS = 24, FRAMES = 24, TEXT_BYTES = 4096, MOST_SHARED = 4096, PAGE = 4096 };
enum hello { NEW_PROCESS, NEW_THREAD };
enum own_function { SERVE_CALLBACKS, EXITING };
enum kind { RETURN, EXIT, CALL, PRINT, KEEP, RESOLVE, MAP, UNMAP, SHARE, UNSHARE, START_THREAD };

struct request { word function, arguments[ARGUMENTS], frames[FRAMES]; };
struct command { word kind, a, b, c, d; char text[TEXT_BYTES]; };
struct range { word start, size; };

static struct sockaddr_un server = {AF_UNIX};
static pthread_mutex_t connecting = PTHREAD_MUTEX_INITIALIZER;
static pthread_key_t at_thread_exit;
static __thread int connection = -1;
static int lifeline = -1;  // The process's own connection. Each end sees the other's death by it.
static int shared = -1;    // Memory that the server maps too. Its offsets are this process's addresses.
static word cookie;        // What the server knows this process by, and a forked child its parent.
static struct range shared_pages[MOST_SHARED];  // Of the program's own memory.

_Noreturn static void leave(int status) {
  fflush(NULL);
  _exit(status);
}

_Noreturn static void fail(const char *problem) {
  fprintf(stderr, "error: %s: %s\n", program_invocation_short_name, problem);
  leave(2);
}

static void send_message(int socket, const void *data, size_t size) {
  if (TEMP_FAILURE_RETRY(send(socket, data, size, MSG_NOSIGNAL)) < 0) fail("gputool has ended");
}

static void receive(int socket, void *data, size_t size) {
  if (TEMP_FAILURE_RETRY(recv(socket, data, size, 0)) <= 0) fail("gputool has ended");
}

static int new_connection(void) {
  const char *name = server.sun_path + 1;
  if (!*name) fail("gputool's stand-ins for CUDA work only under `gputool run-cuda`");
  int opened = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name);
  struct ucred peer;
  socklen_t peer_size = sizeof peer;
  if (TEMP_FAILURE_RETRY(connect(opened, (struct sockaddr *)&server, size)) ||
      getsockopt(opened, SOL_SOCKET, SO_PEERCRED, &peer, &peer_size) || peer.uid != geteuid())
    fail("cannot reach `gputool run-cuda`, which must be running, and as the same user");
  return opened;
}

static void introduce_process(void) {
  int opened = new_connection();
  int files[] = {open("/proc/self/mem", O_RDWR | O_CLOEXEC), memfd_create("gputool", MFD_CLOEXEC)};
  if (files[0] < 0 || ftruncate(files[1], 1L << 48)) fail("cannot share memory with gputool");
  word hello[] = {NEW_PROCESS, cookie};
  _Alignas(struct cmsghdr) char rights[CMSG_SPACE(sizeof files)] = {0};
  struct iovec part = {hello, sizeof hello};
  struct msghdr message = {
      .msg_iov = &part, .msg_iovlen = 1, .msg_control = rights, .msg_controllen = sizeof rights};
  struct cmsghdr *header = CMSG_FIRSTHDR(&message);
  header->cmsg_level = SOL_SOCKET, header->cmsg_type = SCM_RIGHTS;
  header->cmsg_len = CMSG_LEN(sizeof files);
  memcpy(CMSG_DATA(header), files, sizeof files);
  if (TEMP_FAILURE_RETRY(sendmsg(opened, &message, MSG_NOSIGNAL)) < 0) fail("gputool has ended");
  receive(opened, &cookie, sizeof cookie);
  close(files[0]);
  // Nothing more comes this way. When the server closes it, or dies, Linux ends this process.
  fcntl(opened, F_SETOWN, getpid());
  fcntl(opened, F_SETSIG, SIGKILL);
  fcntl(opened, F_SETFL, O_ASYNC);
  lifeline = opened, shared = files[1];
}

static void connect_thread(void) {
  pthread_mutex_lock(&connecting);
  if (lifeline < 0) introduce_process();
  pthread_mutex_unlock(&connecting);
  connection = new_connection();
  pthread_setspecific(at_thread_exit, &connection);
  word hello[] = {NEW_THREAD, cookie};
  send_message(connection, hello, sizeof hello);
}

static void disconnect_thread(void *unused) {
  (void)unused;
  close(connection);
  connection = -1;
}

static word map(word start, word size, int flags) {
  void *mapped = mmap((void *)start, size, PROT_READ | PROT_WRITE, flags, shared, start);
  if (mapped != MAP_FAILED && mapped != (void *)start) munmap(mapped, size);
  return mapped == (void *)start;
}

static void discard(word start, word size) {
  fallocate(shared, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start, size);
}

static word share(word start, word size) {
  for (word done = 0; done < size;) {
    ssize_t written = pwrite(shared, (char *)start + done, size - done, start + done);
    if (written <= 0) return 0;
    done += written;
  }
  return map(start, size, MAP_SHARED | MAP_FIXED);
}

static word unshare_pages(word start, word size) {
  void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) return 0;
  memcpy(copy, (void *)start, size);
  return mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)start) != MAP_FAILED;
}

// The pages may be of this thread's stack, which must not change between the copy and the swap.
__attribute__((noinline)) static word swap_pages(word (*swap)(word, word), word start, word size) {
  volatile char distance[2 * PAGE];
  distance[0] = 0;
  word (*volatile opaque)(word, word) = swap;
  return opaque(start, size) + distance[0];
}

static word exchange(const struct request *request);

static void *serve_callbacks(void *unused) {
  exchange(&(struct request){SERVE_CALLBACKS});
  return unused;
}

static word obey(const struct command *command) {
  word a = command->a, b = command->b, slot = command->c % MOST_SHARED;
  pthread_t thread;
  switch (command->kind) {
    case EXIT: leave(a);
    case CALL: return ((word(*)(word, word, word))a)(b, command->c, command->d);
    case PRINT: return fwrite(command->text, 1, a, stdout);
    case KEEP: return (word)strdup(command->text);
    case RESOLVE: return (word)dlsym(dlopen("libcuda.so.1", RTLD_NOW), command->text);
    case MAP: return map(a, b, MAP_SHARED | MAP_FIXED_NOREPLACE);
    case UNMAP: return discard(a, b), !munmap((void *)a, b);
    case SHARE:
      if (!swap_pages(share, a, b)) return 0;
      shared_pages[slot] = (struct range){a, b};
      return 1;
    case UNSHARE:
      shared_pages[slot].size = 0;
      if (b && swap_pages(unshare_pages, a, b)) discard(a, b);
      return 1;
    case START_THREAD:
      return !pthread_create(&thread, NULL, serve_callbacks, NULL) && !pthread_detach(thread);
    default: fail("gputool sent a command that this stand-in does not know");
  }
}

static word exchange(const struct request *request) {
  struct command command;
  if (connection < 0) connect_thread();
  send_message(connection, request, sizeof *request);
  for (;;) {
    receive(connection, &command, sizeof command);
    if (command.kind == RETURN) break;
    word answer = obey(&command);
    send_message(connection, &answer, sizeof answer);
  }
  if (command.b) __atomic_store_n(&cookie, command.b, __ATOMIC_RELAXED);
  return command.a;
}

word gputool_forward(word function, word first, va_list *rest, void *caller) {
  int saved_errno = errno;
  struct request request = {function, {first}, {(word)caller}};
  for (int index = 1; index < ARGUMENTS; index++) request.arguments[index] = va_arg(*rest, word);
  void *frames[FRAMES + 2];  // The first two are this function's and the EXPORT's.
  int count = backtrace(frames, FRAMES + 2);
  if (count > 2) memcpy(request.frames, frames + 2, (count - 2) * sizeof(word));
  word result = exchange(&request);
  errno = saved_errno;
  return result;
}

// A child gets connections of its own at its first call, and must not write to its parent's heap.
static void after_fork(void) {
  for (struct range *pages = shared_pages; pages < shared_pages + MOST_SHARED; pages++)
    if (pages->size) swap_pages(unshare_pages, pages->start, pages->size), pages->size = 0;
  if (lifeline >= 0) close(lifeline), close(shared);
  if (connection >= 0) close(connection);
  lifeline = shared = connection = -1;
  pthread_mutex_init(&connecting, NULL);
}

__attribute__((constructor)) static void start(void) {
  const char *name = getenv("GPUTOOL_CUDA_SERVER");
  if (name) strncpy(server.sun_path + 1, name, sizeof server.sun_path - 2);
  pthread_key_create(&at_thread_exit, disconnect_thread);
  pthread_atfork(NULL, NULL, after_fork);
}

__attribute__((destructor)) static void finish(void) {
  if (lifeline >= 0) exchange(&(struct request){EXITING});
}
