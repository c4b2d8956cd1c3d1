// Work on all the processes of the container, which only /proc lists.
#include "init.h"

struct directory_entry {
  u64 inode, next;
  u16 size;
  u8 type;
  char name[];
};

static void visit_processes(void (*visit)(void *with, int proc, const char *pid), void *with) {
  char entries[4096] __attribute__((aligned(8)));
  long proc = sys(openat, AT_FDCWD, "/proc", O_RDONLY | O_DIRECTORY);
  if (proc < 0) return;
  for (long size; (size = sys(getdents64, proc, entries, sizeof entries)) > 0;) {
    for (struct directory_entry *e = (void *)entries; (char *)e < entries + size; e = (void *)e + e->size) {
      if (e->name[0] >= '1' && e->name[0] <= '9') visit(with, proc, e->name);
    }
  }
  sys(close, proc);
}

static void report_process(void *to, int proc, const char *pid) {
  char text[512];
  u32 n = 0;
  for (; pid[n]; n++) text[n] = pid[n];
  memcpy(text + n, "/stat", sizeof "/stat");
  long fd = sys(openat, proc, text, O_RDONLY);
  if (fd < 0) return;
  long size = sys(read, fd, text, sizeof text);
  sys(close, fd);
  if (size > 0) put_message(to, STAT_LINE, text, size, NULL, 0);
}

// report_statistics adds what the worker needs to tell whether the processes that it started are using the processor.
void report_statistics(struct buffer *to) {
  if (family.has_spawned) visit_processes(report_process, to);
}

struct session_signal {
  int session, signal;
};

static void signal_other_group(void *with, int proc, const char *name) {
  const struct session_signal *s = with;
  u32 pid = number(name);
  (void)proc;
  if (sys(getsid, pid) == s->session && sys(getpgid, pid) != s->session) sys(kill, pid, s->signal);
}

// signal_session also reaches the jobs of a shell, which are groups of their own.
void signal_session(int session, int signal) {
  sys(kill, -session, signal);
  visit_processes(signal_other_group, &(struct session_signal){session, signal});
}
