// Connections to servers that listen on localhost alone.
#include "init.h"

enum { RELAY_BYTES = 32 << 10, KEEPALIVE_SECONDS = 60 };

void begin_relay(struct connection *c, const struct dial *request) {
  u16 port = __builtin_bswap16(request->port);
  struct address4 v4 = {AF_INET, port, __builtin_bswap32(0x7f000001)};
  struct address6 v6 = {AF_INET6, port, .address[15] = 1};
  long result = sys(socket, request->ipv6 ? AF_INET6 : AF_INET, SOCK_STREAM | O_CLOEXEC | O_NONBLOCK, 0);
  if (result >= 0) {
    c->local = result;
    result = request->ipv6 ? sys(connect, c->local, &v6, sizeof v6) : sys(connect, c->local, &v4, sizeof v4);
  }
  if (result < 0 && result != -EINPROGRESS) return answer_failure(c, -result, AT_REQUEST);
  c->phase = DIALLING;
  c->slot = c->local_slot = 0;
}

// events_for reads from a side once its last bytes have been passed on. After its end, only a failure is of interest.
static short events_for(bool ended, bool other_ended, const struct buffer *from_it, const struct buffer *to_it) {
  short reading = ended ? (other_ended ? 0 : POLLERR) : held(from_it) ? 0 : POLLIN;
  return reading | (held(to_it) ? POLLOUT : 0);
}

void watch_relay(struct connection *c) {
  bool dialling = c->phase == DIALLING;
  c->slot = watch(c->fd, dialling ? POLLIN : events_for(c->worker_ended, c->local_ended, &c->in, &c->out));
  c->local_slot = watch(c->local, dialling ? POLLOUT : events_for(c->local_ended, c->worker_ended, &c->out, &c->in));
}

static void finish_dial(struct connection *c) {
  int error = 0;
  sys(getsockopt, c->local, SOL_SOCKET, SO_ERROR, &error, &(int){sizeof error});
  if (error) return answer_failure(c, error, AT_REQUEST);
  set_option(c->local, IPPROTO_TCP, TCP_NODELAY, 1);
  // A worker that has closed looks like one that has only stopped sending, until a probe is refused.
  set_option(c->fd, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(c->fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_SECONDS);
  put_message(&c->out, DONE, NULL, 0, NULL, 0);
  c->phase = RELAYING;
}

// take reads from one side, and passes its end on to the other. It returns false if that side has failed.
static bool take(int from, short events, struct buffer *b, int to, bool *ended) {
  if (*ended) return !(events & (POLLERR | POLLHUP));
  if (!events || held(b)) return true;
  long got = receive(from, b, RELAY_BYTES);
  if ((*ended = got == 0)) sys(shutdown, to, SHUT_WR);
  return got >= 0 || got == -EAGAIN;
}

// reset ends a relay so that neither side takes what it has read for the whole.
static void reset(struct connection *c) {
  int at_once[] = {1, 0};
  sys(setsockopt, c->fd, SOL_SOCKET, SO_LINGER, at_once, sizeof at_once);
  sys(setsockopt, c->local, SOL_SOCKET, SO_LINGER, at_once, sizeof at_once);
  drop(c);
}

void serve_relay(struct connection *c) {
  short worker = events_of(c->slot), local = events_of(c->local_slot);
  if (c->phase == DIALLING) {
    if (worker) return drop(c);
    if (local) finish_dial(c);
    return;
  }
  if (!worker && !local) return;
  if (!take(c->local, local, &c->out, c->fd, &c->local_ended) || transmit(c->fd, &c->out) < 0) return reset(c);
  if (!take(c->fd, worker, &c->in, c->local, &c->worker_ended)) return reset(c);
  // A server that has stopped reading may still have an answer on the way.
  if (transmit(c->local, &c->in) < 0) c->in.start = c->in.end;
  if (c->worker_ended && c->local_ended) drop(c);
}
