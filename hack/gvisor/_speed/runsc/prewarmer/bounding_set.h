#include <linux/capability.h>

// The capabilities that the sentry or the gofer keeps in its bounding set.
#define KEPT                                                                                               \
  (1UL << CAP_CHOWN | 1UL << CAP_DAC_OVERRIDE | 1UL << CAP_DAC_READ_SEARCH | 1UL << CAP_FOWNER | \
   1UL << CAP_FSETID | 1UL << CAP_SYS_CHROOT | 1UL << CAP_SYS_PTRACE)

// The program needs more than those until it has made its root. Root keeps its inheritable capabilities through an exec, and
// the program then sets all its sets itself. If any of this fails, the program also drops the rest itself.
static void trim_bounding_set(void) {
  struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  struct __user_cap_data_struct sets[2];
  if (sys3(__NR_geteuid, 0, 0, 0) != 0 || sys3(__NR_capget, (long)&header, (long)sets, 0) < 0) {
    return;
  }
  sets[0].inheritable = sets[0].permitted;
  sets[1].inheritable = sets[1].permitted;
  if (sys3(__NR_capset, (long)&header, (long)sets, 0) < 0) {
    return;
  }
  // The kernel refuses the first number that it does not know.
  for (long cap = 0; cap < 64 && (KEPT >> cap & 1 || sys5(__NR_prctl, PR_CAPBSET_DROP, cap, 0, 0, 0) == 0); cap++) {
  }
}
