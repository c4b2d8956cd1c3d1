// The first process of a rescue sandbox. It needs nothing from the image, and only waits.
void _start(void) {
  for (;;) {
#if defined(__x86_64__)
    long call = 34;  // pause
    __asm__ volatile("syscall" : "+a"(call) : : "rcx", "r11", "memory");
#else
    __asm__ volatile("mov x0, 0; mov x1, 0; mov x2, 0; mov x3, 0; mov x8, 73; svc 0"  // ppoll, of nothing and for ever
                     : : : "x0", "x1", "x2", "x3", "x8", "memory");
#endif
  }
}
