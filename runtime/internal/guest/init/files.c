// A child of the init that makes system calls for the worker, as one user. All that Sluice does with files is built from
// those on the worker's side, where it can still be changed after this program has gone into a snapshot.
#include <linux/prctl.h>

#include "init.h"

// The worker names this descriptor in a wait that the end of the connection must interrupt.
enum { CONNECTION = 3 };

static struct buffer in, out;
static long last_result, saved_result;
static int unfinished_directory = -1;
static char unfinished_name[256];

static __attribute__((noreturn)) void finish(void) {
  if (unfinished_directory != -1) sys(unlinkat, unfinished_directory, unfinished_name, 0);
  exit_with(0);
}

// write_all waits for a pipe only as long as the worker is there.
static long write_all(int fd, const char *data, long size) {
  for (long done = 0; done < size;) {
    long written = sys(write, fd, data + done, size - done);
    if (written == -EAGAIN) {
      struct pollfd both[] = {{fd, POLLOUT, 0}, {CONNECTION, POLLRDHUP, 0}};
      sys(ppoll, both, 2, NULL);
      if (both[1].revents) finish();
    } else if (written < 0) {
      return written;
    } else {
      done += written;
    }
  }
  return size;
}

static long make(const struct call *call, const char *input, char *output) {
  long a[6];
  for (int i = 0; i < 6; i++) {
    long bases[] = {[VALUE] = 0, [INPUT_OFFSET] = (long)input, [OUTPUT_OFFSET] = (long)output, [SAVED_RESULT] = saved_result};
    a[i] = bases[call->kinds[i] & 3] + call->arguments[i];
  }
  if ((call->flags & CHAINED) && last_result < 0) return -ECANCELED;
  if (call->number == WRITE_ALL) return write_all(a[0], (const char *)a[1], a[2]);
  if (call->number != REMOVE_AT_END) return system_call(call->number, a[0], a[1], a[2], a[3], a[4], a[5]);
  unfinished_directory = a[0];
  for (u32 i = 0; i < sizeof unfinished_name - 1 && (unfinished_name[i] = ((const char *)a[1])[i]); i++) continue;
  return 0;
}

static void answer_call(const char *body) {
  struct call call;
  struct header header = {RETURN, sizeof last_result};
  memcpy(&call, body, sizeof call);
  char *room = call.output_size > MAX_MESSAGE ? NULL : reserve(&out, sizeof header + header.size + call.output_size);
  if (!room) finish();
  last_result = make(&call, body + sizeof call, room + sizeof header + header.size);
  if (call.flags & SAVE_RESULT) saved_result = last_result;
  if (last_result >= 0) header.size += call.flags & RESULT_IS_SIZE ? min(last_result, call.output_size) : call.output_size;
  memcpy(room, &header, sizeof header);
  memcpy(room + sizeof header, &last_result, sizeof last_result);
  out.end += sizeof header + header.size;
}

static void flush(void) {
  if (transmit(CONNECTION, &out) < 0) finish();
}

void serve_files(int fd, const struct user *user, const void *groups) {
  sys(dup3, fd, CONNECTION, 0);
  sys(close_range, CONNECTION + 1, ~0U, 0);
  sys(fcntl, CONNECTION, F_SETFL, 0);
  // It has a copy of the init's memory, with the output of other users' processes.
  sys(prctl, PR_SET_DUMPABLE, 0);
  struct failure failure = {-become(user, groups), AT_USER};
  put_message(&out, failure.error ? FAILED : DONE, &failure, failure.error ? sizeof failure : 0, NULL, 0);
  flush();
  while (!failure.error && receive_message(CONNECTION, &in, 16 << 10) > 0) {
    struct header header;
    for (char *body; (body = whole_message(&in, &header)); in.start += sizeof header + header.size) {
      if (header.type != CALL || header.size < sizeof(struct call)) finish();
      answer_call(body);
      if (held(&out) >= CHUNK_BYTES) flush();
    }
    flush();
  }
  finish();
}
