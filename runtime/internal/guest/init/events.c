// The one place where the init waits. Each turn of its loop names the descriptors and the time anew.
#include <linux/time.h>

#include "init.h"

// There are three descriptors for each process, two for each connection, and the init's own.
static struct pollfd watched[3 * 1024 + 2 * 1024 + 8];
static int count;
static u64 wake_time = FOREVER;

u64 now_ms(void) {
  struct __kernel_timespec now;
  sys(clock_gettime, CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

// watch returns the slot for events_of. With no events, even a hang-up goes unnoticed.
int watch(int fd, short events) {
  if (fd < 0 || !events) return 0;
  watched[++count] = (struct pollfd){fd, events, 0};
  return count;
}

void wake_by(u64 time_ms) { wake_time = min(wake_time, time_ms); }

void await_events(void) {
  struct __kernel_timespec limit = {0};
  if (wake_time != FOREVER) {
    u64 now = now_ms(), wait = wake_time - min(now, wake_time);
    limit = (struct __kernel_timespec){wait / 1000, wait % 1000 * 1000000};
  }
  sys(ppoll, watched + 1, count, wake_time == FOREVER ? NULL : &limit);
  count = 0;
  wake_time = FOREVER;
}

short events_of(int slot) { return watched[slot].revents; }
