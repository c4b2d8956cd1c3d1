// What the worker needs to tell whether the processes that it started are using the processor.
#include "init.h"

struct directory_entry {
  u64 inode, next;
  u16 size;
  u8 type;
  char name[];
};

static void report_process(struct buffer *to, int proc, const char *pid) {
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

void report_statistics(struct buffer *to) {
  char entries[4096] __attribute__((aligned(8)));
  long proc = family.has_spawned ? sys(openat, AT_FDCWD, "/proc", O_RDONLY | O_DIRECTORY) : -1;
  if (proc < 0) return;
  for (long size; (size = sys(getdents64, proc, entries, sizeof entries)) > 0;) {
    for (struct directory_entry *e = (void *)entries; (char *)e < entries + size; e = (void *)e + e->size) {
      if (e->name[0] >= '1' && e->name[0] <= '9') report_process(to, proc, e->name);
    }
  }
  sys(close, proc);
}
