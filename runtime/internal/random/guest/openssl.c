// The kernel's generator as a provider for OpenSSL 3, and as an engine for OpenSSL 1.1. The numbers and layouts are
// those of <openssl/core.h>, <openssl/core_dispatch.h> and <openssl/engine.h>.
#include "rand_method.h"

struct function {
  int id;
  void *address;
};

struct parameter {
  const char *key;
  unsigned type;
  void *data;
  size_t size, returned;
};

enum { TYPE_INTEGER = 1, TYPE_UNSIGNED = 2, TYPE_TEXT_POINTER = 6 };

static void answer_number(struct parameter *p, const char *key, uint32_t value) {
  for (; p && p->key; p++) {
    if (!equal(p->key, key) || !p->data || (p->type != TYPE_INTEGER && p->type != TYPE_UNSIGNED)) continue;
    if (p->size == sizeof(uint32_t)) *(uint32_t *)p->data = value;
    else if (p->size == sizeof(uint64_t)) *(uint64_t *)p->data = value;
    else continue;
    p->returned = p->size;
  }
}

static void *new_context(void *provider) { return provider; }

static int generate(void *context, unsigned char *buffer, size_t size) { return kernel_random(buffer, size); }

static int describe_context(void *context, struct parameter *wanted) {
  enum { READY = 1 };
  // A generator that a program chains to this one takes a new seed whenever this number has changed.
  static uint32_t reseeds;
  answer_number(wanted, "reseed_counter", __atomic_add_fetch(&reseeds, 1, __ATOMIC_RELAXED));
  answer_number(wanted, "state", READY);
  answer_number(wanted, "strength", 256);
  answer_number(wanted, "max_request", 1 << 30);
  return 1;
}

static void clear_seed(void *context, unsigned char *seed, size_t size) {
  system_call(SYS_MUNMAP, (long)seed, (long)size, 0, 0, 0);
}

static size_t get_seed(void *context, unsigned char **seed, int bits, size_t least, size_t most) {
  enum { READ_WRITE = 3, PRIVATE_ANONYMOUS = 0x22 };
  size_t size = ((size_t)bits + 7) / 8;
  if (size < least) size = least;
  if (size > most) return 0;
  long address = system_call(SYS_MMAP, 0, (long)size, READ_WRITE, PRIVATE_ANONYMOUS, -1);
  if (address < 0) return 0;
  if (!kernel_random((unsigned char *)address, size)) {
    clear_seed(context, (unsigned char *)address, size);
    return 0;
  }
  *seed = (unsigned char *)address;
  return size;
}

enum {
  NEW_CONTEXT = 1, FREE_CONTEXT = 2, INSTANTIATE = 3, UNINSTANTIATE = 4, GENERATE = 5, RESEED = 6, ENABLE_LOCKING = 8,
  GET_CONTEXT_PARAMETERS = 15, GET_SEED = 18, CLEAR_SEED = 19, GET_PROVIDER_PARAMETERS = 1026, QUERY_OPERATION = 1027,
};

static const struct function generator[] = {
    {NEW_CONTEXT, new_context}, {FREE_CONTEXT, succeed}, {INSTANTIATE, succeed},    {UNINSTANTIATE, succeed},
    {GENERATE, generate},       {RESEED, succeed},       {ENABLE_LOCKING, succeed}, {GET_CONTEXT_PARAMETERS, describe_context},
    {GET_SEED, get_seed},       {CLEAR_SEED, clear_seed}, {0},
};

// It goes by the name of OpenSSL's own generator, and the configuration prefers it by its property. So a program that
// cannot load libraries still finds a generator.
static const struct algorithm {
  const char *names, *properties;
  const struct function *functions;
  const char *description;
} generators[] = {{"CTR-DRBG", "provider=sluice", generator, "getrandom"}, {0}};

static const struct algorithm *query_operation(void *provider, int operation, int *no_cache) {
  enum { OPERATION_RAND = 5 };
  *no_cache = 0;
  return operation == OPERATION_RAND ? generators : NULL;
}

static const char title[] = "Sluice: random bytes from the kernel";

static int describe_provider(void *provider, struct parameter *wanted) {
  answer_number(wanted, "status", 1);
  for (; wanted && wanted->key; wanted++) {
    if (!equal(wanted->key, "name") || wanted->type != TYPE_TEXT_POINTER || !wanted->data) continue;
    *(const char **)wanted->data = title;
    wanted->returned = sizeof title - 1;
  }
  return 1;
}

EXPORT int OSSL_provider_init(void *handle, const struct function *core, const struct function **ours, void **provider) {
  static const struct function functions[] = {{GET_PROVIDER_PARAMETERS, describe_provider}, {QUERY_OPERATION, query_operation}, {0}};
  *ours = functions;
  *provider = handle;
  return 1;
}

// The start of an ENGINE, which is the same in every release from 1.1.0 until engines were removed. The functions that
// set these fields are out of reach where libcrypto was itself loaded privately, as by Python.
struct engine {
  const char *id, *name;
  const void *rsa, *dsa, *dh, *ec;
  const struct rand_method *rand;
};

EXPORT unsigned long v_check(unsigned long version) { return version == 0x30000 ? version : 0; }

EXPORT int bind_engine(struct engine *engine) {
  engine->id = "sluice";
  engine->name = title;
  engine->rand = &rand_method;
  return 1;
}

IMPORT void *dlopen(const char *, int), *dlsym(void *, const char *);

// OpenSSL calls this for a module of the configuration that it does not know: providers in 1.1, engines in a build
// without them. Success lets it go on to the next one.
EXPORT int OPENSSL_init(void) {
  // 1.1 keeps the generator of its first use, which may come before it reads the configuration.
  enum { LAZY = 1, ONLY_IF_LOADED = 4 };
  void *old = dlopen && dlsym ? dlopen("libcrypto.so.1.1", LAZY | ONLY_IF_LOADED) : NULL;
  int (*set_method)(const struct rand_method *) = old ? dlsym(old, "RAND_set_rand_method") : NULL;
  if (set_method) set_method(&rand_method);
  return 1;
}
