// Makes calls in a hail of signals whose handler has no SA_RESTART. Prints what went wrong.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define WORKS(call) ((call) < 0 && printf("%s: %m\n", #call))
#define IS_BROKEN(call) (((call) >= 0 || errno != EINTR) && printf("%s: no EINTR\n", #call))

static volatile sig_atomic_t taken;
static void take(int number) { taken++; }

static int hail(int number, int times) {
    int parent = getpid(), child = fork();
    if (child) return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    while (times-- && !kill(parent, number)) usleep(300);
    _exit(0);
}

int main(void) {
    struct perf_event_attr clock = {.type = PERF_TYPE_SOFTWARE, .size = sizeof clock};
    struct epoll_event heard;
    struct stat status;
    long word = 0;
    int pipes[2], fd, epoll = epoll_create1(0);
    int mapped = syscall(SYS_perf_event_open, &clock, -1, 1, -1, 0);
    mmap(0, 4096, PROT_READ, MAP_SHARED, mapped, 0);
    pipe(pipes);
    mkfifo("fifo", 0600);
    struct pollfd readable = {pipes[0], POLLIN};
    int lowest = dup(0);
    close(lowest);

    // Natively, a signal that is ignored breaks nothing.
    hail(SIGWINCH, 20);
    WORKS(epoll_wait(epoll, &heard, 1, 100));

    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = take}, 0);
    int hailer = hail(SIGUSR1, -1);
    for (int round = 0; round < 200 || taken < 300; round++) {
        WORKS(fd = open("/proc/self/exe", O_RDONLY));
        WORKS(read(fd, &word, 8));
        close(fd);
        WORKS(fd = open("/sys/devices/system/cpu/online", O_RDONLY));
        close(fd);
        WORKS(stat("/", &status));
        WORKS(fd = syscall(SYS_perf_event_open, &clock, -1, 1, -1, 0));
        WORKS(read(fd, &word, 8));
        close(fd);
        WORKS(read(mapped, &word, 8));
        write(pipes[1], &word, 8);
        WORKS(poll(&readable, 1, -1));
        WORKS(read(pipes[0], &word, 8));
    }
    for (int round = 0; round < 20; round++) {
        IS_BROKEN(read(pipes[0], &word, 8));
        IS_BROKEN(open("fifo", O_RDONLY));
        IS_BROKEN(poll(&readable, 1, -1));
        IS_BROKEN(select(0, 0, 0, 0, 0));
        IS_BROKEN(epoll_wait(epoll, &heard, 1, -1));
    }
    kill(hailer, SIGTERM);
    for (fd = lowest; fd < lowest + 100; fd++)
        if (fcntl(fd, F_GETFD) >= 0) printf("%d leaked\n", fd);
    puts("done");
}
