/* Waits 20 ms in each way, and prints how many ns each took. Meanwhile a child makes calls that
   take perfd far longer than they take the machine. Exits 1 if a wait ends in the wrong way. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/perf_event.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MS = 1000000, SPAN = 20 * MS, SECOND = 1000 * MS };
static int ends[2], go[2];
static sem_t semaphore;

static long now(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec * SECOND + t.tv_nsec;
}
static struct timespec *spec(long ns) {
    static __thread struct timespec t;
    t = (struct timespec){ns / SECOND, ns % SECOND};
    return &t;
}
static struct timespec *soon(clockid_t clock) { return spec(now(clock) + SPAN); }
static void handle(int number) {}
static void *post(void *_) { usleep(SPAN / 1000); sem_post(&semaphore); return 0; }
static void *feed(void *_) { usleep(SPAN / 1000); write(ends[1], "", 1); return 0; }
static int beside(void *(*run)(void *)) { pthread_t id; return !pthread_create(&id, 0, run, 0); }
static int ends_in(long ns) { if (!fork()) { nanosleep(spec(ns), 0); _exit(0); } return 1; }
static int work(void) {
    for (long end = now(CLOCK_THREAD_CPUTIME_ID) + SPAN + 5 * MS; now(CLOCK_THREAD_CPUTIME_ID) < end;) {}
    return 1;
}
static int spin(void) {
    for (long end = now(CLOCK_MONOTONIC) + SPAN; now(CLOCK_MONOTONIC) < end;) {}
    return 1;
}

#define TIME(name, is_right) do { \
    write(go[1], "", 1); \
    long start = now(CLOCK_MONOTONIC); \
    if (!(is_right)) { perror(name); exit(1); } \
    printf("%s %ld\n", name, now(CLOCK_MONOTONIC) - start); \
} while (0)

int main(void) {
    char byte;
    long count;
    pipe(ends), pipe(go);
    if (!fork()) {
        struct perf_event_attr attr = {.size = sizeof attr};
        int fd = syscall(SYS_perf_event_open, &attr, -1, 1, -1, 0);
        for (close(go[1]); read(go[0], &byte, 1) == 1;)
            for (int i = 0; i < 400; i++) read(fd, &count, 8);
        _exit(0);
    }
    int word = 0, epoll = epoll_create1(0), timerfd = timerfd_create(CLOCK_MONOTONIC, 0);
    struct pollfd input = {ends[0], POLLIN, POLLIN};
    struct epoll_event event = {EPOLLIN};
    struct timeval span = {0, SPAN / 1000};
    struct itimerval once = {{0}, span};
    struct itimerspec often = {{0, SPAN / 4}, {0, SPAN / 4}}, at = {0};
    struct sigevent notice = {.sigev_signo = SIGUSR1, .sigev_value.sival_int = 7};
    struct timespec left;
    sigset_t user, none;
    siginfo_t info;
    timer_t timer;
    fd_set set;
    FD_ZERO(&set);
    FD_SET(ends[0], &set);
    sigemptyset(&none), sigemptyset(&user), sigaddset(&user, SIGUSR1);
    sigprocmask(SIG_BLOCK, &user, 0);
    signal(SIGALRM, handle), signal(SIGUSR1, handle);
    sem_init(&semaphore, 0, 0);
    epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &event);
    timer_create(CLOCK_MONOTONIC, &notice, &timer);

    TIME("sleep", !nanosleep(spec(SPAN), 0));
    TIME("absolute", !clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, soon(CLOCK_REALTIME), 0));
    TIME("poll", !poll(&input, 1, SPAN / MS) && !input.revents);
    TIME("ppoll", !ppoll(&input, 1, spec(SPAN), &none));
    TIME("select", !select(ends[0] + 1, &set, 0, 0, &span) && !FD_ISSET(ends[0], &set) && !span.tv_usec);
    TIME("epoll", !epoll_wait(epoll, &event, 1, SPAN / MS));
    TIME("futex", syscall(SYS_futex, &word, FUTEX_WAIT, 0, spec(SPAN)) && errno == ETIMEDOUT);
    TIME("semaphore", sem_timedwait(&semaphore, soon(CLOCK_REALTIME)) && errno == ETIMEDOUT);
    TIME("sigtimedwait", sigtimedwait(&user, 0, spec(SPAN)) < 0 && errno == EAGAIN);
    TIME("timerfd", (at.it_value = *soon(CLOCK_MONOTONIC), !timerfd_settime(timerfd, 1, &at, 0))
        && read(timerfd, &count, 8) == 8 && count == 1);
    TIME("overruns", !timerfd_settime(timerfd, 0, &often, 0) && (timerfd = dup2(timerfd, 99))
        && !nanosleep(spec(SPAN), 0) && read(timerfd, &count, 8) == 8 && count >= 4 && !close(99));
    TIME("setitimer", !setitimer(ITIMER_REAL, &once, 0) && nanosleep(spec(9L * SECOND), &left)
        && errno == EINTR && left.tv_sec == 8);
    at.it_value = *spec(SPAN);
    TIME("timer_create", !timer_settime(timer, 0, &at, 0)
        && sigtimedwait(&user, &info, spec(9L * SECOND)) == SIGUSR1
        && info.si_code == SI_TIMER && info.si_value.sival_int == 7);
    TIME("unmasked", !timer_settime(timer, 0, &at, 0)
        && ppoll(&input, 1, spec(9L * SECOND), &none) && errno == EINTR);
    TIME("woken", beside(post) && !sem_timedwait(&semaphore, spec(now(CLOCK_REALTIME) + 9L * SECOND)));
    TIME("ready", beside(feed) && epoll_wait(epoll, &event, 1, 9000) == 1 && read(ends[0], &byte, 1));
    TIME("child", ends_in(SPAN) && wait(0) > 0);
    TIME("ignored", ends_in(SPAN * 3 / 4) && !nanosleep(spec(SPAN), 0));
    TIME("work", work());
    TIME("spin", spin());
    input.fd = signalfd(-1, &user, 0);
    TIME("signalfd", !poll(&input, 1, SPAN / MS));
}
