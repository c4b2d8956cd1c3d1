// The first process of a pod: it holds the pod's namespaces, has its orphans reaped, and ends when asked to.
#include <signal.h>
#include <unistd.h>

static void leave(int number) { _exit(0); }

int main(void) {
  signal(SIGCHLD, SIG_IGN);
  signal(SIGINT, leave);
  signal(SIGTERM, leave);
  for (;;) pause();
}
