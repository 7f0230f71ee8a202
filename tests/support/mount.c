/* Preloaded, this makes the folder $POOR_MOUNT act as Drive or gcsfuse can, for TensorFlow's own code too:
   no renaming of folders, no links, no locks, no syncing of folders, and slow writes. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define FAIL(code) (errno = code, -1)

static int is_mounted(const char *path) {
  const char *mount = getenv("POOR_MOUNT");
  return mount && strncmp(path, mount, strlen(mount)) == 0;
}

static int is_open_on_mount(int descriptor) {
  char link[64], path[4096] = {0};
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  return readlink(link, path, sizeof path - 1) > 0 && is_mounted(path);
}

int rename(const char *from, const char *to) {
  struct stat found;
  if (is_mounted(from) != is_mounted(to)) return FAIL(EXDEV);
  if (is_mounted(to) && stat(from, &found) == 0 && S_ISDIR(found.st_mode)) return FAIL(EMFILE); /* As gcsfuse. */
  return REAL(rename)(from, to);
}

int link(const char *from, const char *to) { return is_mounted(to) ? FAIL(ENOSYS) : REAL(link)(from, to); }

int symlink(const char *from, const char *to) { return is_mounted(to) ? FAIL(ENOTSUP) : REAL(symlink)(from, to); }

int flock(int descriptor, int operation) {
  return is_open_on_mount(descriptor) ? FAIL(ENOSYS) : REAL(flock)(descriptor, operation);
}

int fsync(int descriptor) {
  struct stat found;
  if (is_open_on_mount(descriptor) && fstat(descriptor, &found) == 0 && S_ISDIR(found.st_mode)) return FAIL(EINVAL);
  return REAL(fsync)(descriptor);
}

ssize_t write(int descriptor, const void *content, size_t size) {
  if (is_open_on_mount(descriptor)) usleep(20000);
  return REAL(write)(descriptor, content, size);
}
