// The first process of a container: init ADDRESS PORT WORKER, with the two IPv4 addresses as decimal numbers.
//
// It listens at ADDRESS and PORT for the worker, which has it start the workload and any other process. It reaps orphans and
// passes its signals on to the workload. It has one thread and no C library, so that it adds little to a sandbox and
// needs nothing from the image.
#include <linux/signalfd.h>

#include "init.h"

static int signals;

static bool next_signal(struct signalfd_siginfo *info) { return sys(read, signals, info, sizeof *info) > 0; }

void discard_signals(void) {
  struct signalfd_siginfo info;
  while (next_signal(&info)) continue;
}

static void take_signals(void) {
  struct signalfd_siginfo info;
  // The bound keeps a flood from holding up the other work.
  for (int n = 0; n < 64 && next_signal(&info); n++) {
    bool own = info.ssi_signo == SIGCHLD || info.ssi_signo == SIGPIPE;
    if (!own && family.workload && !stopped) sys(kill, family.workload, info.ssi_signo);
  }
  reap();
}

u32 number(const char *digits) {
  u32 value = 0;
  while (*digits) value = value * 10 + *digits++ - '0';
  return value;
}

static __attribute__((noreturn)) void fail(void) {
  static const char message[] = "sluice: the init cannot listen at its port\n";
  sys(write, 2, message, sizeof message - 1);
  exit_with(125);
}

__attribute__((noreturn, used)) void run_init(char **stack) {
  char **arguments = stack + 1;
  if ((long)stack[0] != 4) fail();
  u64 all = ~0UL;
  sys(rt_sigprocmask, SIG_SETMASK, &all, NULL, sizeof all);
  signals = sys(signalfd4, -1, &all, sizeof all, O_CLOEXEC | O_NONBLOCK);
  // In a container that booted without an init, this has no parent. It must not be a subreaper there: when a child ends
  // together with such a one, as at a restore, gVisor kills the whole container.
  family.init = sys(getpid);

  struct address4 address = {AF_INET, __builtin_bswap16(number(arguments[2])), __builtin_bswap32(number(arguments[1]))};
  u32 worker = __builtin_bswap32(number(arguments[3]));
  int listener = sys(socket, AF_INET, SOCK_STREAM | O_CLOEXEC | O_NONBLOCK, 0);
  if (sys(bind, listener, &address, sizeof address) || sys(listen, listener, 1024)) fail();

  for (;;) {
    int signals_slot = watch(signals, POLLIN), listener_slot = watch(listener, POLLIN);
    watch_processes();
    watch_connections();
    await_events();
    if (events_of(signals_slot)) take_signals();
    serve_processes();
    serve_connections();
    if (events_of(listener_slot)) accept_connections(listener, worker);
  }
}

#if defined(__x86_64__)
__asm__(".globl _start\n_start: mov %rsp, %rdi\ncall run_init");
#else
__asm__(".globl _start\n_start: mov x0, sp\nbl run_init");
#endif
