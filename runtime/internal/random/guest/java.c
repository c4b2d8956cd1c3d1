// A JVMTI agent that makes the JDK's generators return the kernel's bytes. As each of their classes loads, it renames
// the method that produces bytes, and puts a native method from this file in its place. Unlike an agent written in
// Java, it needs no module that a trimmed runtime may lack.
#include "kernel.h"

// A JavaVM, a JNIEnv and a jvmtiEnv each point at a table of functions. The specifications give the positions.
typedef void *const *const *table;
typedef void *object;
#define CALL(result, env, position, types, ...) ((result(*) types)(*(env))[position])(env, ##__VA_ARGS__)

enum { VM_GET_ENV = 6 };
enum {
  JNI_FATAL_ERROR = 18, JNI_GET_OBJECT_CLASS = 31, JNI_GET_METHOD_ID = 33, JNI_CALL_VOID_METHOD_A = 63, JNI_GET_FIELD_ID = 94,
  JNI_GET_OBJECT_FIELD = 95, JNI_GET_ARRAY_LENGTH = 171, JNI_SET_BYTE_ARRAY_REGION = 208, JNI_EXCEPTION_CHECK = 228,
};
enum {
  TI_SET_EVENT_NOTIFICATION_MODE = 1, TI_ALLOCATE = 45, TI_GET_TAG = 105, TI_SET_TAG = 106, TI_SET_EVENT_CALLBACKS = 121,
  TI_ADD_CAPABILITIES = 141,
};

static table jvmti;

#define RENAMED "sluice$nextBytes"
#define BYTES "([B)V"
#define BYTES_AND_PARAMETERS "([BLjava/security/SecureRandomParameters;)V"

static const struct target {
  const char *class, *method, *descriptor;
} targets[] = {
    {"sun/security/provider/NativePRNG$RandomIO", "implNextBytes", BYTES},
    {"sun/security/provider/AbstractDrbg", "engineNextBytes", BYTES_AND_PARAMETERS},
    {"sun/security/provider/SecureRandom", "engineNextBytes", BYTES},
};

static object class_of(table jni, object self) { return CALL(object, jni, JNI_GET_OBJECT_CLASS, (table, object), self); }

// call_original runs the JDK's method, which checks the arguments, and returns whether it threw nothing.
static int call_original(table jni, object self, const char *descriptor, object bytes, object parameters) {
  void *method = CALL(void *, jni, JNI_GET_METHOD_ID, (table, object, const char *, const char *), class_of(jni, self), RENAMED, descriptor);
  if (!method) return 0;
  object arguments[] = {bytes, parameters};
  CALL(void, jni, JNI_CALL_VOID_METHOD_A, (table, object, void *, object *), self, method, arguments);
  return !CALL(uint8_t, jni, JNI_EXCEPTION_CHECK, (table));
}

static void overwrite(table jni, object bytes) {
  unsigned char chunk[2048];
  int length = CALL(int, jni, JNI_GET_ARRAY_LENGTH, (table, object), bytes);
  for (int done = 0, size; done < length; done += size) {
    size = length - done < (int)sizeof chunk ? length - done : (int)sizeof chunk;
    if (!kernel_random(chunk, (size_t)size)) CALL(void, jni, JNI_FATAL_ERROR, (table, const char *), "sluice: getrandom failed");
    CALL(void, jni, JNI_SET_BYTE_ARRAY_REGION, (table, object, int, int, void *), bytes, done, size, chunk);
  }
}

EXPORT void Java_sun_security_provider_NativePRNG_00024RandomIO_implNextBytes(table jni, object self, object bytes) {
  if (call_original(jni, self, BYTES, bytes, NULL)) overwrite(jni, bytes);
}

EXPORT void Java_sun_security_provider_AbstractDrbg_engineNextBytes(table jni, object self, object bytes, object parameters) {
  if (call_original(jni, self, BYTES_AND_PARAMETERS, bytes, parameters)) overwrite(jni, bytes);
}

// A SHA1PRNG that is given a seed before its first use repeats its output, and programs derive keys that way. One that
// has no state yet is about to seed itself, and is tagged to remember that.
EXPORT void Java_sun_security_provider_SecureRandom_engineNextBytes(table jni, object self, object bytes) {
  void *state = CALL(void *, jni, JNI_GET_FIELD_ID, (table, object, const char *, const char *), class_of(jni, self), "state", "[B");
  if (!state) return;
  int64_t self_seeded = !CALL(object, jni, JNI_GET_OBJECT_FIELD, (table, object, void *), self, state);
  if (self_seeded) CALL(int, jvmti, TI_SET_TAG, (table, object, int64_t), self, self_seeded);
  else CALL(int, jvmti, TI_GET_TAG, (table, object, int64_t *), self, &self_seeded);
  if (call_original(jni, self, BYTES, bytes, NULL) && self_seeded) overwrite(jni, bytes);
}

// The class file format is in chapter 4 of the JVM's specification. Only the JDK's own classes are read.
typedef const unsigned char *cursor;
enum { POOL_COUNT_OFFSET = 8, POOL_OFFSET = 10, TAG_UTF8 = 1, ACCESS_NATIVE = 0x100, MEMBER_SIZE = 8 };

static unsigned read16(cursor at) { return (unsigned)at[0] << 8 | at[1]; }

static unsigned char *write16(unsigned char *to, unsigned value) {
  *to++ = (unsigned char)(value >> 8);
  *to++ = (unsigned char)value;
  return to;
}

static unsigned char *copy(unsigned char *to, cursor from, cursor end) {
  while (from < end) *to++ = *from++;
  return to;
}

// constant returns where an entry of the pool begins. The entry past the last one is the pool's end.
static cursor constant(cursor class, unsigned index) {
  cursor at = class + POOL_OFFSET;
  for (unsigned i = 1; i < index; i++) {
    switch (*at) {
    case TAG_UTF8: at += 3 + read16(at + 1); break;
    case 5: case 6: at += 9, i++; break;                      // Long and Double, which count twice
    case 7: case 8: case 16: case 19: case 20: at += 3; break; // Class, String, MethodType, Module and Package
    case 15: at += 4; break;                                  // MethodHandle
    default: at += 5;
    }
  }
  return at;
}

static int has_text(cursor utf8, const char *text) {
  cursor at = utf8 + 3, end = at + read16(utf8 + 1);
  while (at < end && *text && *at == (unsigned char)*text) at++, text++;
  return at == end && !*text;
}

// skip_member steps over a field or a method.
static cursor skip_member(cursor at) {
  unsigned attributes = read16(at + 6);
  for (at += MEMBER_SIZE; attributes > 0; attributes--) at += 6 + (read16(at + 2) << 16 | read16(at + 4));
  return at;
}

// rewrite returns whether it has made the new class.
static int rewrite(const struct target *target, cursor class, int size, int *new_size, unsigned char **new_class) {
  unsigned constants = read16(class + POOL_COUNT_OFFSET);
  cursor pool_end = constant(class, constants), interfaces = pool_end + 6;
  cursor fields = interfaces + 2 + 2 * read16(interfaces), methods = fields + 2;
  for (unsigned left = read16(fields); left > 0; left--) methods = skip_member(methods);
  cursor method = methods + 2;
  for (unsigned left = read16(methods);; left--, method = skip_member(method)) {
    if (left == 0) return 0;
    if (has_text(constant(class, read16(method + 2)), target->method) && has_text(constant(class, read16(method + 4)), target->descriptor)) break;
  }

  static const unsigned char name[] = RENAMED;
  const unsigned name_size = sizeof name - 1;
  unsigned char *to;
  *new_size = size + 3 + (int)name_size + MEMBER_SIZE;
  if (CALL(int, jvmti, TI_ALLOCATE, (table, int64_t, unsigned char **), *new_size, &to)) return 0;
  *new_class = to;
  to = write16(copy(to, class, class + POOL_COUNT_OFFSET), constants + 1);
  to = copy(to, class + POOL_OFFSET, pool_end);
  *to++ = TAG_UTF8;
  to = copy(write16(to, name_size), name, name + name_size);
  to = write16(copy(to, pool_end, methods), read16(methods) + 1);
  to = copy(to, methods + 2, method);
  // The native method, with no attributes, and then the original under the new name.
  to = write16(copy(write16(to, read16(method) | ACCESS_NATIVE), method + 2, method + 6), 0);
  to = write16(write16(to, read16(method)), constants);
  copy(to, method + 4, class + size);
  return 1;
}

static void on_class_load(table env, table jni, object redefined, object loader, const char *name, object domain, int size,
                          cursor class, int *new_size, unsigned char **new_class) {
  if (loader || !name) return;
  for (size_t i = 0; i < sizeof targets / sizeof *targets; i++) {
    if (equal(name, targets[i].class) && !rewrite(&targets[i], class, size, new_size, new_class) && jni)
      CALL(void, jni, JNI_FATAL_ERROR, (table, const char *), "sluice: cannot make this JDK's SecureRandom differ between clones");
  }
}

EXPORT int Agent_OnLoad(table vm) {
  enum { VERSION_1 = 0x30010000, CAN_TAG_OBJECTS = 1, CAN_HOOK_ALL_CLASSES = 1 << 26, ENABLE = 1, CLASS_FILE_LOAD_HOOK = 54 };
  static const uint32_t capabilities[4] = {CAN_TAG_OBJECTS | CAN_HOOK_ALL_CLASSES};
  static void *const callbacks[] = {NULL, NULL, NULL, NULL, on_class_load};
  // A launcher that hands its own options on to a child names the agent twice.
  if (jvmti) return 0;
  return CALL(int, vm, VM_GET_ENV, (table, table *, int), &jvmti, VERSION_1) ||
         CALL(int, jvmti, TI_ADD_CAPABILITIES, (table, const void *), capabilities) ||
         CALL(int, jvmti, TI_SET_EVENT_CALLBACKS, (table, const void *, int), callbacks, sizeof callbacks) ||
         CALL(int, jvmti, TI_SET_EVENT_NOTIFICATION_MODE, (table, int, int, object, ...), ENABLE, CLASS_FILE_LOAD_HOOK, NULL);
}
