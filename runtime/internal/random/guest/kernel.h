// What the guest libraries share. They are freestanding, so that one build loads under any C library.
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
// An import is null in a process that lacks it.
#define IMPORT extern __attribute__((weak, visibility("default")))

#if defined(__x86_64__)
enum { SYS_MMAP = 9, SYS_MUNMAP = 11, SYS_GETRANDOM = 318 };

static inline long system_call(long number, long a, long b, long c, long d, long e) {
  register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = 0;
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
  return number;
}
#elif defined(__aarch64__)
enum { SYS_MMAP = 222, SYS_MUNMAP = 215, SYS_GETRANDOM = 278 };

static inline long system_call(long number, long a, long b, long c, long d, long e) {
  register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
  register long x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = 0;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
  return x0;
}
#endif

// kernel_random fills a buffer and returns 1, or returns 0. It keeps no state that a snapshot could copy.
static inline int kernel_random(unsigned char *buffer, size_t size) {
  enum { INTERRUPTED = -4 };
  while (size > 0) {
    long got = system_call(SYS_GETRANDOM, (long)buffer, (long)size, 0, 0, 0);
    if (got == INTERRUPTED) continue;
    if (got <= 0) return 0;
    buffer += got;
    size -= (size_t)got;
  }
  return 1;
}

static inline int equal(const char *a, const char *b) {
  while (*a && *a == *b) a++, b++;
  return *a == *b;
}

static inline int succeed(void) { return 1; }
