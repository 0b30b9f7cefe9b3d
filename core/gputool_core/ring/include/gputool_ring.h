// The other end of a gputool RingBuffer, for C++17 and CUDA. Layout version 1: see
// docs/ring-format.md in the gputool sources.
//
//   Producer, Consumer  one lane, on the host or on a device; they never wait
//   Ring, Claim         attach to a ring by name, and hold a role in it (host, Linux)
//   Writer, Reader      blocking calls that sleep, and notice a dead peer (host, Linux)
//
// None is thread-safe: one thread, of the host or of a kernel, makes an object's calls.
#pragma once

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <cstring>
#include <exception>
#include <stdexcept>
#include <string>
#include <vector>

#ifdef __CUDACC__
#define GPUTOOL_RING_BOTH __host__ __device__ __forceinline__
#else
#define GPUTOOL_RING_BOTH inline
#endif

namespace gputool::ring {

using Word = std::uint64_t;
using Byte = unsigned char;

enum class Status { ok, not_now, too_large, corrupt, timeout, peer_dead, peer_closed };
enum class Role { producer, consumer };

namespace layout {
constexpr Word version = 1, magic = 0x00676e6972757067;  // "gpuring\0"
constexpr Word owner_closed = 128, first_lane = 1024, lane_bytes = 1024, side_bytes = 512;
constexpr Word position = 0, wanted = 128, presence = 136;
constexpr Word messages = 256, payload_bytes = 264, settled = 272, woke_at_ns = 280;
constexpr Word owner_finished = 1;  // Any other value of owner_closed but 0: the owner failed.
constexpr Word vacant = 0, attached = 1, polled = 2, closed = 3;
constexpr Word record_header = 8, padding = 0xffffffff;
constexpr int owner_lock = 0, handle_lock = 1, consumer_lock = 2, producer_lock = 3;
}  // namespace layout

namespace detail {

// Over PCIe a device has atomic loads and stores on host memory, but no read-modify-write.
#ifdef __CUDA_ARCH__
GPUTOOL_RING_BOTH Word load_acquire(const Byte* at) {
  Word value;
  asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(at) : "memory");
  return value;
}
GPUTOOL_RING_BOTH void store_release(Byte* at, Word value) {
  asm volatile("st.release.sys.u64 [%0], %1;" ::"l"(at), "l"(value) : "memory");
}
GPUTOOL_RING_BOTH void store_relaxed(Byte* at, Word value) {
  asm volatile("st.relaxed.sys.u64 [%0], %1;" ::"l"(at), "l"(value) : "memory");
}
#else
GPUTOOL_RING_BOTH Word load_acquire(const Byte* at) {
  return __atomic_load_n(reinterpret_cast<const Word*>(at), __ATOMIC_ACQUIRE);
}
GPUTOOL_RING_BOTH void store_release(Byte* at, Word value) {
  __atomic_store_n(reinterpret_cast<Word*>(at), value, __ATOMIC_RELEASE);
}
GPUTOOL_RING_BOTH void store_relaxed(Byte* at, Word value) {
  __atomic_store_n(reinterpret_cast<Word*>(at), value, __ATOMIC_RELAXED);
}
#endif

GPUTOOL_RING_BOTH Word record_bytes(Word length) {
  return layout::record_header + (length + 7) / 8 * 8;
}
GPUTOOL_RING_BOTH Word header(Word position, Word length) {
  return ~(position >> 3) << 32 | length;
}

inline std::int64_t now_ns(clockid_t clock = CLOCK_MONOTONIC) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000LL + time.tv_nsec;
}

inline void wake(Byte* side) {
  syscall(SYS_futex, side + layout::position, FUTEX_WAKE, INT_MAX);
  store_relaxed(side + layout::woke_at_ns, now_ns());
}

class File {
 public:
  File(const std::string& path, int flags) : fd(open(path.c_str(), flags | O_RDWR | O_CLOEXEC)) {
    if (fd < 0) throw std::runtime_error("cannot open " + path + ": " + std::strerror(errno));
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { close(fd); }

  bool lock(int byte, short type) const {
    struct flock request = range(byte, type);
    return fcntl(fd, F_OFD_SETLK, &request) == 0;
  }
  bool is_locked(int byte) const {
    struct flock request = range(byte, F_WRLCK);
    return fcntl(fd, F_OFD_GETLK, &request) == 0 && request.l_type != F_UNLCK;
  }
  const int fd;

 private:
  static struct flock range(int byte, short type) { return {type, SEEK_SET, byte, 1, 0}; }
};

}  // namespace detail

// A ring at an address, in the host's address space or a device's. Pass it to a kernel by value.
struct View {
  Byte* base;
  Word size;  // Of one lane.
  Word lanes;

  GPUTOOL_RING_BOTH Byte* side(Role role, Word lane) const {
    return base + layout::first_lane + lane * layout::lane_bytes + Word(role) * layout::side_bytes;
  }
  GPUTOOL_RING_BOTH Word data_offset(Word lane) const {
    return (layout::first_lane + lanes * layout::lane_bytes + 4095) / 4096 * 4096 + lane * size;
  }
  GPUTOOL_RING_BOTH Word max_message_size() const { return size / 2 - layout::record_header; }
  // A persistent kernel's cue to return.
  GPUTOOL_RING_BOTH bool owner_closed() const {
    return detail::load_acquire(base + layout::owner_closed) != 0;
  }
};

struct Span {
  Byte* data;  // 8-byte aligned, and never split by the wrap.
  Word length;
};

class Cursor {
 protected:
  GPUTOOL_RING_BOTH Cursor(View ring, Word lane, Role role, Role other)
      : mine_(ring.side(role, lane)),
        theirs_(ring.side(other, lane)),
        data_(ring.base + ring.data_offset(lane)),
        size_(ring.size),
        position_(detail::load_acquire(mine_ + layout::position)),
        messages_(detail::load_acquire(mine_ + layout::messages)),
        bytes_(detail::load_acquire(mine_ + layout::payload_bytes)) {}

  GPUTOOL_RING_BOTH volatile Word& header_at(Word position) const {
    return *reinterpret_cast<volatile Word*>(data_ + (position & (size_ - 1)));
  }
  GPUTOOL_RING_BOTH Word rest_of_lap(Word position) const {
    return size_ - (position & (size_ - 1));
  }

  GPUTOOL_RING_BOTH void publish(Word position, Word length) {
    detail::store_relaxed(mine_ + layout::messages, ++messages_);
    detail::store_relaxed(mine_ + layout::payload_bytes, bytes_ += length);
    detail::store_release(mine_ + layout::position, position);
#ifndef __CUDA_ARCH__  // A device wakes nobody: its peer polls.
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (detail::load_acquire(theirs_ + layout::wanted) - position_ - 1 < position - position_)
      detail::wake(mine_);
    detail::store_release(mine_ + layout::settled, position);
#endif
    position_ = position;
  }

  Byte *mine_, *theirs_, *data_;
  Word size_, position_, messages_, bytes_;
  Word peer_seen_ = 0;
  Word target_ = 0;  // After not_now: where the peer has to be.
  friend class Waiter;
};

class Producer : public Cursor {
 public:
  GPUTOOL_RING_BOTH Producer(View ring, Word lane)
      : Cursor(ring, lane, Role::producer, Role::consumer) {
    peer_seen_ = position_ - size_;
  }

  // Find room. Nothing is visible until commit, so a reservation may simply be dropped.
  GPUTOOL_RING_BOTH Status try_reserve(Word length, Span& room) {
    if (length > size_ / 2 - layout::record_header) return Status::too_large;
    const Word record = detail::record_bytes(length), rest = rest_of_lap(position_);
    start_ = position_ + (record > rest ? rest : 0);
    if (start_ + record - peer_seen_ > size_) {
      const Word head = detail::load_acquire(theirs_ + layout::position);
      if (position_ - head > size_ || (position_ | head) % 8) return Status::corrupt;
      peer_seen_ = head;
      target_ = start_ + record - size_;
      if (start_ + record - head > size_) return Status::not_now;
    }
    room = {data_ + (start_ & (size_ - 1)) + layout::record_header, length};
    return Status::ok;
  }

  // Publish the reservation's first `length` bytes. If other threads of a block filled it, call
  // __syncthreads() first.
  GPUTOOL_RING_BOTH void commit(Word length) {
    if (start_ != position_) header_at(position_) = detail::header(position_, layout::padding);
    header_at(start_) = detail::header(start_, length);
    publish(start_ + detail::record_bytes(length), length);
  }

  GPUTOOL_RING_BOTH Status try_write(const void* message, Word length) {
    Span room{};
    const Status status = try_reserve(length, room);
    if (status != Status::ok) return status;
    if (length) memcpy(room.data, message, length);
    commit(length);
    return Status::ok;
  }

  // ok once the consumer has read all that was published.
  GPUTOOL_RING_BOTH Status try_drain() {
    const Word head = detail::load_acquire(theirs_ + layout::position);
    if (position_ - head > size_ || head % 8) return Status::corrupt;
    peer_seen_ = head;
    target_ = position_;
    return head == position_ ? Status::ok : Status::not_now;
  }

 private:
  Word start_ = 0;
};

class Consumer : public Cursor {
 public:
  GPUTOOL_RING_BOTH Consumer(View ring, Word lane)
      : Cursor(ring, lane, Role::consumer, Role::producer) {
    peer_seen_ = end_ = position_;
  }

  // Find the next message. It stays in the ring until release.
  GPUTOOL_RING_BOTH Status try_peek(Span& message) {
    if (peer_seen_ == position_) {
      const Word tail = detail::load_acquire(theirs_ + layout::position);
      if (tail - position_ > size_ || (position_ | tail) % 8) return Status::corrupt;
      peer_seen_ = tail;
      target_ = position_ + layout::record_header;
      if (tail == position_) return Status::not_now;
    }
    Word start = position_, header = header_at(start);
    if (header == detail::header(start, layout::padding)) {
      start += rest_of_lap(start);
      header = header_at(start);
    }
    const Word length = header & 0xffffffff, end = start + detail::record_bytes(length);
    if (header != detail::header(start, length) || end - start > rest_of_lap(start) ||
        end - position_ > peer_seen_ - position_)
      return Status::corrupt;
    length_ = length;
    end_ = end;
    message = {data_ + (start & (size_ - 1)) + layout::record_header, length_};
    return Status::ok;
  }

  // Consume what try_peek found. With nothing found, it does nothing.
  GPUTOOL_RING_BOTH void release() {
    if (end_ != position_) publish(end_, length_);
  }

 private:
  Word end_ = 0, length_ = 0;
};

// A ring that Python made with shared=True. The constructor throws std::runtime_error.
class Ring {
 public:
  explicit Ring(const std::string& kernel_id) : file_(path_of(kernel_id), O_NOFOLLOW) {
    struct stat status{};
    Word preamble[4] = {};
    const auto refuse = [&](const char* why) {
      throw std::runtime_error(path_of(kernel_id) + why);
    };
    if (fstat(file_.fd, &status) || status.st_uid != geteuid()) refuse(" is another user's");
    if (pread(file_.fd, preamble, sizeof preamble, 0) < 0 || preamble[0] != layout::magic)
      refuse(" is not a gputool ring");
    if (preamble[1] != layout::version) refuse(" has another layout version than this header");
    view_ = {nullptr, preamble[2], preamble[3]};
    if (view_.size < 64 || view_.size > Word(1) << 31 || (view_.size & (view_.size - 1)) ||
        view_.lanes - 1 >= 64 || length() != Word(status.st_size))
      refuse(" is damaged");
    if (!file_.lock(layout::handle_lock, F_RDLCK)) refuse(" has been reclaimed");
    void* base =
        mmap(nullptr, length(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file_.fd, 0);
    if (base == MAP_FAILED) refuse(" cannot be mapped");
    view_.base = static_cast<Byte*>(base);
  }
  ~Ring() { munmap(view_.base, length()); }

  // The range for cudaHostRegister.
  void* address() const { return view_.base; }
  Word length() const { return view_.data_offset(view_.lanes); }

  View view() const { return view_; }
  View view_at(void* device_address) const {
    return {static_cast<Byte*>(device_address), view_.size, view_.lanes};
  }

  bool is_owner_alive() const { return file_.is_locked(layout::owner_lock); }

  bool has_owner_finished() const {
    return detail::load_acquire(view_.base + layout::owner_closed) == layout::owner_finished;
  }

  // ok if somebody has the role, and not_now if nobody has yet.
  Status status_of(Role role, Word lane) const {
    const Byte* word = view_.side(role, lane) + layout::presence;
    const Word presence = detail::load_acquire(word), state = presence & 3;
    if (file_.is_locked(lock_of(role, lane)) || detail::load_acquire(word) != presence)
      return Status::ok;
    return state == layout::vacant   ? Status::not_now
           : state == layout::closed ? Status::peer_closed
                                     : Status::peer_dead;
  }

 private:
  static int lock_of(Role role, Word lane) {
    return role == Role::consumer ? layout::consumer_lock : layout::producer_lock + int(lane);
  }
  static std::string path_of(const std::string& kernel_id) {
    std::string path = "/dev/shm/gputool-ring-";
    for (const Byte c : kernel_id) {
      const bool is_letter = (c | 32) >= 'a' && (c | 32) <= 'z';
      if (is_letter || (c >= '0' && c <= '9') || (c && std::strchr("_.-~", c)))
        path += char(c);
      else
        path += {'%', "0123456789ABCDEF"[c >> 4], "0123456789ABCDEF"[c & 15]};
    }
    return path;
  }

  detail::File file_;
  View view_{};
  friend class Claim;
};

enum class RunsOn { host, device };

// Holds a role until it is destroyed; for a kernel, keep it as long as the kernel runs. A producer
// gets one lane, and the consumer all. A forked child must exec or exit, or it hides a death.
class Claim {
 public:
  Claim(const Ring& ring, Role role, RunsOn runs_on)
      : file_("/proc/self/fd/" + std::to_string(ring.file_.fd), 0),
        view_(ring.view()),
        role_(role) {
    for (const Status preferred : {Status::peer_dead, Status::not_now, Status::peer_closed})
      for (Word lane = 0; lane < view_.lanes; ++lane)
        if (ring.status_of(role, lane) == preferred &&
            file_.lock(Ring::lock_of(role, lane), F_WRLCK)) {
          first_ = role == Role::producer ? lane : 0;
          announce(runs_on == RunsOn::host ? layout::attached : layout::polled, 1);
          return;
        }
    throw std::runtime_error("the ring has no such role free");
  }
  // Left through an exception, it only unlocks, which peers see as a death.
  ~Claim() {
    if (std::uncaught_exceptions() <= exceptions_) announce(layout::closed, 0);
  }

  Word lane() const { return first_; }

 private:
  void announce(Word state, Word claims) {
    for (Word lane = first_; lane < (role_ == Role::producer ? first_ + 1 : view_.lanes); ++lane) {
      Byte* side = view_.side(role_, lane);
      const Word count = (detail::load_acquire(side + layout::presence) >> 2) + claims;
      detail::store_release(side + layout::presence, (count & 0xffffffff) << 2 | state);
      detail::wake(side);
    }
  }

  detail::File file_;
  View view_;
  Role role_;
  Word first_ = 0;
  int exceptions_ = std::uncaught_exceptions();
};

class Waiter {
 protected:
  // Attempt until the answer is not not_now. A negative timeout means none. With several lanes,
  // or a device for a peer, it naps for a millisecond at a time.
  template <class Attempt>
  static Status retry(const Ring& ring, Role peer, Word first_lane, Word lanes, Cursor& first,
                      double timeout_seconds, Attempt attempt) {
    Status status = attempt();
    if (status != Status::not_now) return status;
    const std::int64_t start = detail::now_ns();
    for (bool has_slept = false;;) {
      const double waited = (detail::now_ns() - start) * 1e-9;
      const double left = timeout_seconds < 0 ? 1 : timeout_seconds - waited;
      // Peers first: one may publish and then die, and what it published must still be read.
      const Status loss =
          has_slept || left <= 0 ? loss_of(ring, peer, first_lane, lanes) : Status::ok;
      if ((status = attempt()) != Status::not_now) return status;
      if (loss != Status::ok) return loss;
      if (left <= 0) return Status::timeout;
      if ((has_slept = waited > 50e-6))
        sleep(first, std::min(left, lanes > 1 ? 0.001 : 0.05));
      else
        relax();
    }
  }

  static Status loss_of(const Ring& ring, Role peer, Word first_lane, Word lanes) {
    Word closed = 0, dead = 0;
    for (Word lane = first_lane; lane < first_lane + lanes; ++lane) {
      const Status status = ring.status_of(peer, lane);
      if (status == Status::ok) return status;
      closed += status == Status::peer_closed;
      dead += status == Status::peer_dead;
    }
    if (dead) return Status::peer_dead;
    if (closed == lanes || ring.has_owner_finished()) return Status::peer_closed;
    return ring.is_owner_alive() ? Status::ok : Status::peer_dead;
  }

 private:
  static void relax() {
#if defined(__x86_64__)
    asm volatile("pause");
#else
    asm volatile("yield");
#endif
  }

  static void sleep(Cursor& cursor, double seconds) {
    detail::store_relaxed(cursor.mine_ + layout::wanted, cursor.target_);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if ((detail::load_acquire(cursor.theirs_ + layout::presence) & 3) == layout::polled)
      seconds = std::min(seconds, 0.001);
    const timespec limit{0, long(seconds * 1e9)};
    // It returns at once if the peer has moved since the attempt.
    syscall(SYS_futex, cursor.theirs_ + layout::position, FUTEX_WAIT,
            std::uint32_t(cursor.peer_seen_), &limit);
  }
};

class Writer : Waiter {
 public:
  explicit Writer(const Ring& ring)
      : ring_(ring),
        claim_(ring, Role::producer, RunsOn::host),
        lane_(ring.view(), claim_.lane()) {}

  // A dead consumer is looked for every 100 ms, even while there is room.
  Status write(const void* message, Word length, double timeout_seconds = -1) {
    if (const std::int64_t now = detail::now_ns(CLOCK_MONOTONIC_COARSE); now >= next_check_ns_) {
      next_check_ns_ = now + 100'000'000;
      if (loss_of(ring_, Role::consumer, claim_.lane(), 1) == Status::peer_dead)
        return Status::peer_dead;
    }
    return retry(ring_, Role::consumer, claim_.lane(), 1, lane_, timeout_seconds,
                 [&] { return lane_.try_write(message, length); });
  }

  // Wait until all that was written has been read.
  Status drain(double timeout_seconds = -1) {
    return retry(ring_, Role::consumer, claim_.lane(), 1, lane_, timeout_seconds,
                 [&] { return lane_.try_drain(); });
  }

 private:
  const Ring& ring_;
  Claim claim_;
  Producer lane_;
  std::int64_t next_check_ns_ = 0;
};

class Reader : Waiter {
 public:
  explicit Reader(const Ring& ring) : ring_(ring), claim_(ring, Role::consumer, RunsOn::host) {
    for (Word lane = 0; lane < ring.view().lanes; ++lane) lanes_.emplace_back(ring.view(), lane);
  }

  // Wait for a message, which stays valid until release. Lanes take turns.
  Status peek(Span& message, double timeout_seconds = -1) {
    return retry(ring_, Role::producer, 0, lanes_.size(), lanes_[0], timeout_seconds, [&] {
      for (std::size_t tried = 0; tried < lanes_.size(); ++tried, next_turn())
        if (const Status status = lanes_[turn_].try_peek(message); status != Status::not_now)
          return status;
      return Status::not_now;
    });
  }

  void release() {
    lanes_[turn_].release();
    next_turn();
  }

 private:
  void next_turn() { turn_ = turn_ + 1 < lanes_.size() ? turn_ + 1 : 0; }

  const Ring& ring_;
  Claim claim_;
  std::vector<Consumer> lanes_;
  std::size_t turn_ = 0;
};

}  // namespace gputool::ring

#undef GPUTOOL_RING_BOTH
