// OpenSSL's RAND_METHOD, the form that a generator had before providers.
#include "kernel.h"

static int method_bytes(unsigned char *buffer, int size) { return size >= 0 && kernel_random(buffer, (size_t)size); }

static const struct rand_method {
  void *seed, *bytes, *cleanup, *add, *pseudo_bytes, *status;
} rand_method = {succeed, method_bytes, NULL, succeed, method_bytes, succeed};
