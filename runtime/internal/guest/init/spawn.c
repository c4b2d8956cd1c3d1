// Starting a process.
#include <asm/resource.h>
#include <linux/prctl.h>
#include <linux/sched.h>

#include "init.h"

// program is a request with its strings found.
struct program {
  struct spawn request;
  const char *groups, *label, *directory;
  // These are three lists, each ended by NULL.
  const char **paths, **arguments, **variables;
  int streams[3];
  // failure is written by the child, which shares this memory until it has run the program.
  volatile struct failure failure;
};

// user_size is that of the groups which follow a user.
u32 user_size(const struct user *user) { return min(user->group_count, MAX_MESSAGE) * sizeof(u32); }

// become gives up the init's rights, unless the user is root.
long become(const struct user *user, const void *groups) {
  return sys(setgroups, user->group_count, groups) ?: sys(setresgid, user->gid, user->gid, user->gid) ?: sys(setresuid, user->uid, user->uid, user->uid);
}

static bool parse(struct program *p, const char *body, u32 size, struct buffer *lists) {
  struct spawn *r = &p->request;
  if (size < sizeof *r || body[size - 1]) return false;
  memcpy(r, body, sizeof *r);
  u64 counts[] = {r->path_count, r->argument_count, r->variable_count}, strings = counts[0] + counts[1] + counts[2];
  if (sizeof *r + (u64)user_size(&r->user) + r->label_size + strings >= size) return false;
  p->groups = body + sizeof *r;
  p->label = p->groups + user_size(&r->user);
  const char *next = p->directory = p->label + r->label_size;
  const char **list = p->paths = (const char **)reserve(lists, (strings + 3) * sizeof *list);
  if (!list) return false;
  p->arguments = p->paths + counts[0] + 1;
  p->variables = p->arguments + counts[1] + 1;
  for (int i = 0; i < 3; i++, *list++ = NULL) {
    for (u64 n = 0; n < counts[i]; n++) {
      while (*next++) continue;
      if (next == body + size) return false;
      *list++ = next;
    }
  }
  return true;
}

static long open_terminal(struct process *process, struct program *p) {
  long master = sys(openat, AT_FDCWD, "/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);
  if (master < 0) return master;
  process->input = process->outputs[0] = master;
  sys(ioctl, master, TIOCSPTLCK, &(int){0});
  sys(ioctl, master, TIOCSWINSZ, &p->request.window);
  long replica = sys(ioctl, master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
  // The init keeps it open, so that the terminal does not hang up while the process has closed it.
  if (replica >= 0) process->terminal = p->streams[0] = p->streams[1] = p->streams[2] = replica;
  return min(replica, 0);
}

static long open_pipes(struct process *process, struct program *p) {
  int *ours[] = {&process->input, &process->outputs[0], &process->outputs[1]};
  for (int i = 0; i < 3; i++) {
    int ends[2];
    long error = sys(pipe2, ends, O_CLOEXEC);
    if (error) return error;
    p->streams[i] = ends[i > 0];
    *ours[i] = ends[i == 0];
    sys(fcntl, *ours[i], F_SETFL, O_NONBLOCK);
  }
  return 0;
}

static long inherit_streams(struct program *p) {
  for (int i = 0; i < 3; i++) p->streams[i] = i;
  // The init's own standard input is then a file that it shares with the worker.
  if (p->request.flags & NO_INPUT) p->streams[0] = sys(openat, AT_FDCWD, "/dev/null", O_RDONLY | O_CLOEXEC);
  // The workload's session takes the terminal over. Giving it up sends this process a SIGHUP.
  if (p->request.flags & TERMINAL) sys(ioctl, 0, TIOCNOTTY);
  discard_signals();
  return min(p->streams[0], 0);
}

static __attribute__((noreturn)) void give_up(struct program *p, long error, u32 step) {
  p->failure.error = -error;
  p->failure.step = step;
  exit_with(127);
}

// run is the child. It has a frame of its own, since it borrows its parent's stack.
static __attribute__((noreturn, noinline)) void run(struct program *p) {
  const struct spawn *r = &p->request;
  long error;
  sys(setsid);
  for (int i = 0; i < 3; i++) {
    if (p->streams[i] != i) sys(dup3, p->streams[i], i, 0);
    // A program that opens /dev/stdout needs to own it.
    bool is_null = i == 0 && (r->flags & WORKLOAD) && (r->flags & NO_INPUT);
    if (r->user.uid && !is_null) sys(fchown, i, r->user.uid, -1);
  }
  if (r->flags & TERMINAL) sys(ioctl, 0, TIOCSCTTY, 0);
  sys(prlimit64, 0, RLIMIT_NPROC, ((u64[]){r->max_tasks, r->max_tasks}), NULL);
  if ((error = sys(chdir, p->directory))) give_up(p, error, AT_DIRECTORY);
  if ((error = become(&r->user, p->groups))) give_up(p, error, AT_USER);
  sys(rt_sigprocmask, SIG_SETMASK, &(u64){0}, NULL, sizeof(u64));
  error = -ENOENT;
  for (const char **path = p->paths; *path; path++) {
    long refusal = sys(execve, *path, p->arguments, p->variables);
    if (refusal == -ENOENT || refusal == -ENOTDIR) continue;
    if ((error = refusal) != -EACCES) break;
  }
  give_up(p, error, AT_PROGRAM);
}

// start returns the child's pid once it runs the program or has failed to. A fork would make an address space only for the
// program to replace it, which in gVisor costs as much as all the rest.
static __attribute__((noinline)) long start(struct program *p) {
  // While the child shares this memory, its new user must not be able to trace it.
  sys(prctl, PR_SET_DUMPABLE, 0);
  long pid = sys(clone, CLONE_VM | CLONE_VFORK | SIGCHLD);
  if (pid == 0) run(p);
  sys(prctl, PR_SET_DUMPABLE, 1);
  return pid;
}

static long launch(struct process *process, struct program *p) {
  u32 flags = p->request.flags;
  long pid = flags & WORKLOAD ? inherit_streams(p) : flags & TERMINAL ? open_terminal(process, p) : open_pipes(process, p);
  if (pid == 0) pid = start(p);
  for (int i = 0; i < 3; i++) {
    if (p->streams[i] != i && p->streams[i] != process->terminal) release(&p->streams[i]);
  }
  if (pid > 0 && !p->failure.error) return pid;
  if (!(flags & TERMINAL)) release(&process->input);
  release(&process->terminal);
  for (int i = 0; i < 2; i++) release(&process->outputs[i]);
  if (pid < 0) p->failure.error = -pid;
  return 0;
}

// spawn returns NULL and the failure if nothing was run.
struct process *spawn(const char *body, u32 size, struct failure *failure) {
  struct buffer lists = {0};
  struct program p = {.streams = {-1, -1, -1}};
  const struct spawn *r = &p.request;
  struct process *process = new_process();
  long pid = 0;
  if (!parse(&p, body, size, &lists)) {
    p.failure.error = EINVAL;
  } else if (find_process(r->id)) {
    p.failure.error = EEXIST;
  } else if (!process) {
    p.failure.error = EAGAIN;
  } else {
    pid = launch(process, &p);
  }
  discard(&lists);
  *failure = (struct failure){p.failure.error, p.failure.step};
  if (!pid) return NULL;

  process->state = (struct state){r->id, pid, r->flags};
  process->known = true;
  process->input_ending = r->flags & NO_INPUT;
  if (r->timeout_ms) process->deadline = now_ms() + r->timeout_ms;
  if (r->label_size && reserve(&process->label, r->label_size)) memcpy(process->label.data, p.label, process->label.end = r->label_size);
  if (r->flags & WORKLOAD) family.workload = pid;
  family.has_spawned |= !(r->flags & (WORKLOAD | UNLISTED));
  return process;
}
