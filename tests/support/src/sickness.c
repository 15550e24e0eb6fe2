/* Preloaded into a node. Each file in the folder $SICKNESS gives it one symptom, for as long as the file exists. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define ORIGINAL(name) \
    static __typeof__(name) *original; \
    if (!original) original = dlsym(RTLD_NEXT, #name)

static int has(const char *symptom) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", getenv("SICKNESS"), symptom);
    return access(path, F_OK) == 0;
}

static void hang_while(const char *symptom) {
    while (has(symptom)) usleep(20000);
}

int fsync(int file) {
    ORIGINAL(fsync);
    hang_while("HungSyncs");
    return original(file);
}

int fdatasync(int file) {
    ORIGINAL(fdatasync);
    hang_while("HungSyncs");
    return original(file);
}

/* Reads go to the kernel directly, so this holds up the opening of a segment for one. */
int open64(const char *path, int flags, ...) {
    ORIGINAL(open64);
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    if (!(flags & O_CREAT) && strstr(path, "/logs/")) hang_while("HungReads");
    return original(path, flags, mode);
}

int clock_gettime(clockid_t clock, struct timespec *reading) {
    ORIGINAL(clock_gettime);
    int outcome = original(clock, reading);
    if (clock == CLOCK_REALTIME && has("YearAhead")) reading->tv_sec += 365 * 86400;
    return outcome;
}
