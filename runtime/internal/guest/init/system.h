// System calls, and the few types and constants that a C library would provide.
#pragma once

#include <asm/errno.h>
#include <asm/ioctls.h>
#include <asm/poll.h>
#include <asm/signal.h>
#include <asm/unistd.h>
#include <linux/fcntl.h>
#include <linux/mman.h>
#include <linux/time_types.h>
#include <stdbool.h>
#include <stddef.h>

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;

// system_call returns the kernel's result, which is minus the error number after a failure. It is always inlined, because
// the child of a vfork must not return from the function that made it.
static inline __attribute__((always_inline)) long system_call(long number, long a, long b, long c, long d, long e, long f) {
#if defined(__x86_64__)
  register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
  return number;
#else
  register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
  register long x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = f;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
  return x0;
#endif
}

#define sys(name, ...) sys_padded(__NR_##name, ##__VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define sys_padded(number, a, b, c, d, e, f, ...) \
  system_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

enum { AF_INET = 2, AF_INET6 = 10, SOCK_STREAM = 1, SHUT_WR = 1 };
enum { SOL_SOCKET = 1, SO_ERROR = 4, SO_KEEPALIVE = 9, SO_LINGER = 13, IPPROTO_TCP = 6, TCP_NODELAY = 1, TCP_KEEPIDLE = 4 };

// The port and the address are in network order.
struct address4 {
  u16 family, port;
  u32 address;
  u8 unused[8];
};

struct address6 {
  u16 family, port;
  u32 flow;
  u8 address[16];
  u32 scope;
};

struct window_size {
  u16 rows, columns, unused[2];
};

#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))

static inline void set_option(int fd, int level, int name, int value) { sys(setsockopt, fd, level, name, &value, sizeof value); }

// release closes a descriptor, unless it is -1, and makes it so.
static inline void release(int *fd) {
  if (*fd >= 0) sys(close, *fd);
  *fd = -1;
}

static inline __attribute__((noreturn)) void exit_with(int code) {
  for (;;) sys(exit_group, code);
}
