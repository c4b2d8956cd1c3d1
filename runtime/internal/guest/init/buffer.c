// Growing buffers, and messages in them.
#include "init.h"

// memcpy copies upwards, so it may also move bytes to a lower address. The compiler emits calls of it, and of memset.
void *memcpy(void *to, const void *from, size_t size) {
  typedef struct __attribute__((packed, may_alias)) { u64 words[2]; } block;
  char *next = to;
  for (; size >= sizeof(block); size -= sizeof(block), next += sizeof(block), from += sizeof(block)) {
    block moved = *(const block *)from;
    *(block *)next = moved;
  }
  while (size--) *next++ = *(const char *)from++;
  return to;
}

void *memset(void *to, int value, size_t size) {
  while (size--) ((char *)to)[size] = value;
  return to;
}

// Most buffers need one page. A few are kept, since mapping one and touching it costs gVisor a tenth of a short command.
enum { PAGE = 4096, MAX_FREE_PAGES = 16 };
static char *free_pages[MAX_FREE_PAGES];
static int free_count;

// reserve returns room for size bytes after the end, or NULL.
char *reserve(struct buffer *b, u32 size) {
  if (b->start > 0 && (b->start == b->end || b->end + size > b->capacity)) {
    memcpy(b->data, b->data + b->start, held(b));
    b->end -= b->start;
    b->start = 0;
  }
  if (!b->data && size <= PAGE && free_count) *b = (struct buffer){free_pages[--free_count], PAGE};
  if (b->end + size > b->capacity || !b->data) {
    u32 capacity = PAGE;
    while (capacity < b->end + size) capacity *= 2;
    long data = b->data ? sys(mremap, b->data, b->capacity, capacity, MREMAP_MAYMOVE)
                        : sys(mmap, 0, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (data < 0) return NULL;
    b->data = (char *)data;
    b->capacity = capacity;
  }
  return b->data + b->end;
}

void discard(struct buffer *b) {
  if (b->capacity == PAGE && free_count < MAX_FREE_PAGES) {
    free_pages[free_count++] = b->data;
  } else if (b->data) {
    sys(munmap, b->data, b->capacity);
  }
  *b = (struct buffer){0};
}

// put_message adds a message whose body is in two parts.
bool put_message(struct buffer *b, u32 type, const void *body, u32 size, const void *rest, u32 rest_size) {
  struct header header = {type, size + rest_size};
  char *to = reserve(b, sizeof header + header.size);
  if (!to) return false;
  memcpy(to, &header, sizeof header);
  memcpy(to + sizeof header, body, size);
  memcpy(to + sizeof header + size, rest, rest_size);
  b->end += sizeof header + header.size;
  return true;
}

// whole_message returns the body of the first message, or NULL if some of it has yet to come.
char *whole_message(const struct buffer *b, struct header *header) {
  *header = (struct header){0};
  if (held(b) < sizeof *header) return NULL;
  memcpy(header, b->data + b->start, sizeof *header);
  return held(b) - sizeof *header >= header->size ? b->data + b->start + sizeof *header : NULL;
}

// receive reads once, and returns what read does.
long receive(int fd, struct buffer *b, u32 size) {
  char *to = reserve(b, size);
  long got = to ? sys(read, fd, to, size) : -ENOMEM;
  if (got > 0) b->end += got;
  return got;
}

// receive_message reads towards the end of the first message, and little further, since what is left over must be moved.
long receive_message(int fd, struct buffer *b, u32 at_least) {
  struct header header;
  bool whole = whole_message(b, &header);
  if (header.size > MAX_MESSAGE) return -EMSGSIZE;
  return receive(fd, b, whole ? at_least : max(sizeof header + header.size - held(b), at_least));
}

// transmit writes as much as the descriptor takes. It returns 0, or an error that is not EAGAIN.
long transmit(int fd, struct buffer *b) {
  while (held(b) > 0) {
    long sent = sys(write, fd, b->data + b->start, held(b));
    if (sent < 0) return sent == -EAGAIN ? 0 : sent;
    b->start += sent;
  }
  return 0;
}
