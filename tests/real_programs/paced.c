/* 21 rounds of 1,024 reads, 20 ms apart. Prints the rounds in a second of the events' own time.
   r: a fixed sleep. d: a deadline, and a relative sleep. a: an absolute sleep. */
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { EVENTS = 1024, CPUS = 256, ROUNDS = 20, PERIOD = 20000000, SECOND = 1000000000 };

static long now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * SECOND + t.tv_nsec;
}

int main(int argc, char **argv) {
    struct perf_event_attr attr = {.size = sizeof attr, .read_format = 1};
    int fds[EVENTS], configs[] = {0, 1, 4, 5}, mode = *argv[1];
    long reading[2], first = 0;
    for (int i = 0; i < EVENTS; i++) {
        attr.config = configs[i / CPUS];
        fds[i] = syscall(SYS_perf_event_open, &attr, -1, i % CPUS, -1, 0);
    }
    long deadline = now();
    for (int round = 0; round <= ROUNDS; round++) {
        deadline += PERIOD;
        long ns = mode == 'r' ? PERIOD : mode == 'd' ? deadline - now() : deadline;
        struct timespec t = {ns / SECOND, ns % SECOND};
        if (ns > 0) clock_nanosleep(CLOCK_MONOTONIC, mode == 'a', &t, 0);
        for (int i = EVENTS - 1; i >= 0; i--)
            if (read(fds[i], reading, 16) != 16) return 1;
        if (!round) first = reading[1];
    }
    printf("%f\n", 1e9 * ROUNDS / (reading[1] - first));
}
