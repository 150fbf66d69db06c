/* `own NAME` runs one function. Each that checks something uses only what any user may. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096
#define MS 1000000L
#define USER .size = sizeof(struct perf_event_attr), .exclude_kernel = 1, .exclude_hv = 1
#define WATCH USER, .type = PERF_TYPE_BREAKPOINT, .bp_type = HW_BREAKPOINT_W, .bp_len = 8, \
    .bp_addr = (uintptr_t)&watched
#define CLOCK USER, .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_TASK_CLOCK
#define DUMMY USER, .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY
#define OPEN(...) open_on(0, -1, (struct perf_event_attr){__VA_ARGS__})
typedef volatile struct perf_event_mmap_page *ring;

static volatile long watched, sink, signals, hangups, signalled_fd;

static int open_on(int pid, int cpu, struct perf_event_attr attr) {
    return syscall(SYS_perf_event_open, &attr, pid, cpu, -1, 0);
}
static int join(int leader, int flags, struct perf_event_attr attr) {
    return syscall(SYS_perf_event_open, &attr, 0, -1, leader, flags);
}
static uint64_t word(int fd, int index) {
    uint64_t words[4];
    assert(read(fd, words, sizeof words) > 8 * index);
    return words[index];
}
static long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000 * MS + time.tv_nsec;
}
static ring map(int fd, int prot) { return mmap(0, 2 * PAGE, prot, MAP_SHARED, fd, 0); }
static uint64_t *at(ring page, uint64_t offset) { return (void *)page + PAGE + offset % PAGE; }
static void hit(int times) { while (times--) watched++; }
static int polled(int fd) { return poll(&(struct pollfd){fd, POLLIN}, 1, 0); }
static inline __attribute__((always_inline)) void work(long ns) {
    for (long end = now(CLOCK_THREAD_CPUTIME_ID) + ns; now(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (int i = 0; i < 50000; i++) sink++;
}

__attribute__((noinline)) void three_quarters(void) { work(150 * MS); }
__attribute__((noinline)) void one_quarter(void) { work(50 * MS); }
static void split(void) { for (int i = 0; i < 5; i++) three_quarters(), one_quarter(); }
static void busy(void) { work(1000 * MS); }

static void sampled(void) {
    int fd = OPEN(CLOCK,
                  .sample_period = MS / 4);
    ring page = mmap(0, 33 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    assert(page != MAP_FAILED);
    work(40 * MS);
    assert(page->data_head > 40 * 8); /* Most of 160 come, unless the host throttles them. */
}

static void counts(void) {
    int cycles = OPEN(USER, .inherit = 1, .read_format = 3);
    int faults = OPEN(USER, .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_PAGE_FAULTS);
    int switches = OPEN(.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_CONTEXT_SWITCHES);
    char *memory = mmap(0, 400 * PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, 400 * PAGE, MADV_NOHUGEPAGE);
    for (int i = 0; i < 400; i++) memory[i * PAGE] = 1;
    printf("%lu ", word(faults, 0));
    for (int i = 0; i < 1000; i++) word(faults, 0);
    printf("%lu ", word(switches, 0));
    ioctl(switches, PERF_EVENT_IOC_RESET, 0);
    for (int i = 0; i < 300; i++) usleep(500);
    printf("%lu ", word(switches, 0));
    uint64_t before = word(cycles, 1);
    if (!fork()) work(100 * MS), raise(SIGTERM);
    wait(0);
    ioctl(cycles, PERF_EVENT_IOC_DISABLE, 0);
    work(10 * MS);
    printf("%lu %lu %lu %lu\n", before, word(cycles, 0), word(cycles, 1), word(cycles, 2));
}

static void fields(void) {
    cpu_set_t cpus = {{1L << 41}};
    sched_setaffinity(0, sizeof cpus, &cpus);
    long start = now(CLOCK_MONOTONIC);
    int fd = open_on(0, 41, (struct perf_event_attr){USER, .sample_period = 2000000,
        .use_clockid = 1, .clockid = CLOCK_MONOTONIC, .sample_type = PERF_SAMPLE_TIME |
        PERF_SAMPLE_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD});
    ring page = map(fd, PROT_READ | PROT_WRITE);
    while (!page->data_head) work(MS);
    uint64_t id, *sample = at(page, 8);
    ioctl(fd, PERF_EVENT_IOC_ID, &id);
    assert(start <= sample[0] && sample[0] <= now(CLOCK_MONOTONIC));
    assert(sample[1] == id && sample[2] == 41 && sample[3] == 2000000);
}

static void breakpoints(void) {
    int fd = OPEN(WATCH);
    hit(7);
    assert(word(fd, 0) == 7);
    for (int i = 0; i < 3; i++) assert(OPEN(WATCH) >= 0);
    assert(OPEN(WATCH) == -1 && errno == ENOSPC);
}

static void rings(void) {
    int fd = OPEN(WATCH, .sample_period = 1, .wakeup_events = 3, .sample_type = PERF_SAMPLE_ADDR,
                  .read_format = PERF_FORMAT_LOST);
    ring page = map(fd, PROT_READ | PROT_WRITE);
    hit(2);
    assert(!polled(fd) && page->data_head == 32 && *at(page, 8) == (uintptr_t)&watched);
    hit(1);
    assert(polled(fd) && !polled(fd));

    ioctl(fd, PERF_EVENT_IOC_PAUSE_OUTPUT, 1);
    hit(5);
    ioctl(fd, PERF_EVENT_IOC_PAUSE_OUTPUT, 0);
    hit(1);
    assert(word(fd, 1) == 5 && (uint32_t)*at(page, 48) == PERF_RECORD_LOST && *at(page, 64) == 5);
    hit(300); /* 250 fit. */
    assert(word(fd, 1) == 55);

    ioctl(fd, PERF_EVENT_IOC_DISABLE, 0);
    uint64_t head = page->data_tail = page->data_head;
    int other = OPEN(WATCH, .sample_period = 2);
    assert(!ioctl(other, PERF_EVENT_IOC_SET_OUTPUT, fd));
    hit(4);
    assert(word(other, 0) == 4 && page->data_head == head + 24 + 2 * 8);

    int backward = OPEN(WATCH, .sample_period = 1, .write_backward = 1);
    page = map(backward, PROT_READ);
    hit(600);
    assert(word(backward, 0) == 600 && page->data_head == -600 * 8);
}

static ring signalled;
static void on_signal(int number, siginfo_t *info, void *context) {
    signals++, hangups += info->si_code == POLL_HUP, signalled_fd = info->si_fd;
    assert(signalled->data_head == 8 * signals);
}
static void overflows(void) {
    sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO}, 0);
    int fd = OPEN(WATCH, .sample_period = 10, .disabled = 1);
    signalled = map(fd, PROT_READ | PROT_WRITE);
    fcntl(fd, F_SETFL, O_ASYNC);
    fcntl(fd, F_SETSIG, SIGRTMIN);
    fcntl(fd, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, gettid()});
    ioctl(fd, PERF_EVENT_IOC_REFRESH, 3);
    hit(100);
    assert(signals == 3 && hangups == 1 && signalled_fd == fd && word(fd, 0) == 30);
    assert(fcntl(fd, F_GETFL) & O_ASYNC);

    fd = OPEN(WATCH);
    fcntl(fd, F_SETSIG, SIGRTMIN);
    fcntl(fd, F_SETOWN, getpid());
    map(fd, PROT_READ);
    assert(fcntl(fd, F_GETFL) && fcntl(fd, F_GETSIG) == SIGRTMIN && fcntl(fd, F_GETOWN) == getpid());
}

static void count_signal(int number) { signals++; }
static void watermark(void) {
    signal(SIGIO, count_signal);
    int fd = OPEN(USER, .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .comm = 1,
                  .watermark = 1, .wakeup_watermark = 1);
    fcntl(fd, F_SETFL, O_ASYNC);
    fcntl(fd, F_SETOWN, getpid());
    map(fd, PROT_READ | PROT_WRITE);
    prctl(PR_SET_NAME, "renamed");
    for (int i = 0; i < 5000 && !signals; i++) usleep(1000);
    assert(signals == 1);
}

/* Either signal would kill it. */
static void closed(void) {
    int fd = OPEN(WATCH, .sample_period = 1);
    fcntl(fd, F_SETOWN, getpid());
    fcntl(fd, F_SETSIG, SIGUSR1);
    fcntl(fd, F_SETFL, O_ASYNC);
    close(fd);
    hit(3);
    close(OPEN(WATCH, .sample_period = 1, .sigtrap = 1, .remove_on_exec = 1));
    hit(3);
}

/* They come faster than they can be copied. */
static void burst(void) {
    struct rlimit lockable;
    assert(!getrlimit(RLIMIT_MEMLOCK, &lockable) && lockable.rlim_cur >= 2 << 20);
    int fd = OPEN(WATCH, .sample_period = 1);
    ring page = mmap(0, 33 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    hit(8000);
    assert(word(fd, 0) == 8000 && page->data_head == 8000 * 8);
}

static void pin(int cpu) { assert(!sched_setaffinity(0, sizeof(cpu_set_t), &(cpu_set_t){{1 << cpu}})); }
static void elsewhere(void) {
    signal(SIGIO, count_signal);
    pin(0);
    int fd = open_on(0, 1, (struct perf_event_attr){WATCH, .sample_period = 1});
    fcntl(fd, F_SETFL, O_ASYNC);
    fcntl(fd, F_SETOWN, getpid());
    hit(5), pin(1), hit(3), pin(0), hit(5);
    assert(signals == 3 && word(fd, 0) == 3);
}

static void sampled_counts(void) {
    int fd = OPEN(WATCH, .sample_period = 10, .sample_type = PERF_SAMPLE_READ);
    ring page = map(fd, PROT_READ | PROT_WRITE);
    hit(45);
    assert(word(fd, 0) == 45);
    for (int i = 0; i < 4; i++) assert(*at(page, 16 * i + 8) == 10 * (i + 1));
}

/* In each sample, both counts have grown by their share of a period. */
static void sampled_group(void) {
    int fd = OPEN(USER, .sample_period = 200000, .sample_type = PERF_SAMPLE_READ, .disabled = 1,
                  .read_format = PERF_FORMAT_GROUP);
    join(fd, 0, (struct perf_event_attr){CLOCK});
    ring page = map(fd, PROT_READ | PROT_WRITE);
    ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
    while (page->data_head < 10 * 32) work(MS);
    for (int i = 0; i < 10; i++) {
        assert(*at(page, 32 * i + 16) == 200000 * (i + 1));
        assert(*at(page, 32 * i + 24) == *at(page, 24) * (i + 1) && *at(page, 24));
    }
}

static void limits(void) {
    int leader = OPEN(WATCH, .sample_period = 10, .disabled = 1);
    int member = join(leader, 0, (struct perf_event_attr){WATCH});
    ioctl(leader, PERF_EVENT_IOC_REFRESH, 2);
    hit(100);
    assert(word(leader, 0) == 20 && word(member, 0) == 20);

    int faults = OPEN(USER, .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_PAGE_FAULTS,
                      .sample_period = 10, .disabled = 1);
    volatile char *memory = mmap(0, 200 * PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, 200 * PAGE, MADV_NOHUGEPAGE);
    ioctl(faults, PERF_EVENT_IOC_REFRESH, 3);
    for (int i = 0; i < 200; i++) memory[i * PAGE] = 1;
    assert(word(faults, 0) == 30);
}

static void resets(void) {
    OPEN(WATCH); /* If a child inherits every event, Linux may swap its events with its parent's. */
    int hits = OPEN(WATCH, .inherit = 1);
    int clock = OPEN(CLOCK, .inherit = 1);
    if (!fork()) work(20 * MS), hit(5), _exit(0);
    wait(0);
    hit(2);
    ioctl(hits, PERF_EVENT_IOC_RESET, 0);
    ioctl(clock, PERF_EVENT_IOC_RESET, 0);
    assert(word(hits, 0) == 5);
    assert(word(clock, 0) > 15 * MS);
}

static void hangs_up(void) {
    int start[2], end[2];
    char byte;
    assert(!pipe(start) && !pipe(end));
    int child = fork();
    if (!child) {
        close(end[1]), dup2(end[0], 0);
        if (read(start[0], &byte, 1) && !fork()) execlp("sh", "sh", "-c", "read line", NULL);
        _exit(0);
    }
    struct perf_event_attr attr = {USER, .type = PERF_TYPE_SOFTWARE, .inherit = 1};
    struct pollfd inherited = {open_on(child, 0, attr), POLLIN};
    attr.remove_on_exec = 1;
    struct pollfd removed = {open_on(child, 0, attr), POLLIN};
    map(inherited.fd, PROT_READ), map(removed.fd, PROT_READ);
    assert(write(start[1], "", 1) && wait(0) == child);
    assert(poll(&removed, 1, 60000) && removed.revents == POLLHUP && !polled(inherited.fd));
    assert(write(end[1], "\n", 1) && poll(&inherited, 1, 60000) && inherited.revents == POLLHUP);
}

static void output_at_open(void) {
    int fd = OPEN(WATCH, .disabled = 1);
    map(fd, PROT_READ | PROT_WRITE);
    int other = join(fd, PERF_FLAG_FD_OUTPUT | PERF_FLAG_FD_NO_GROUP,
                     (struct perf_event_attr){WATCH, .sample_period = 1, .wakeup_events = 1});
    assert(!polled(other));
    hit(1);
    assert(polled(other) && !polled(other));
}

static void watched_before_mapped(void) {
    int fd = OPEN(WATCH, .sample_period = 1, .wakeup_events = 1), copy = dup(fd);
    map(fd, PROT_READ | PROT_WRITE);
    assert(!polled(copy));
    hit(1);
    assert(polled(copy) && !polled(fd));

    int epoll = epoll_create1(0);
    struct epoll_event event = {EPOLLIN};
    fd = OPEN(WATCH, .sample_period = 1, .wakeup_events = 1);
    assert(!epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
    ring page = map(fd, PROT_READ | PROT_WRITE);
    assert(!epoll_ctl(epoll, EPOLL_CTL_MOD, fd, &event));
    hit(1);
    assert(epoll_wait(epoll, &event, 1, 60000) == 1 && event.events == EPOLLIN);

    for (int i = 0; i < 10; i++) { /* Each takes one of the two slots that are left. */
        assert((page = map(fd = OPEN(WATCH), PROT_READ)) != MAP_FAILED);
        close(fd), munmap((void *)page, 2 * PAGE);
    }
}

static void late_members(void) {
    struct perf_event_attr clock = {CLOCK};
    int leader = OPEN(CLOCK, .disabled = 1);
    int member = syscall(SYS_perf_event_open, &clock, 0, -1, leader, 0);
    close(leader);
    usleep(1000);
    work(20 * MS);
    assert(word(member, 0) > 10 * MS);

    leader = OPEN(USER, .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_CPU_CLOCK);
    member = syscall(SYS_perf_event_open, &clock, 0, -1, leader, 0);
    usleep(1000);
    work(20 * MS);
    assert(word(member, 0) > 10 * MS);
}

/* It reads CPU 9 whenever its ring wakes it, which is 100 times in a second's work. */
static void woken(void) {
    int there = open_on(-1, 9, (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE});
    int fd = OPEN(CLOCK,
                  .sample_period = MS, .wakeup_events = 10);
    ring page = map(fd, PROT_READ | PROT_WRITE);
    for (int i = 0; i < 300; i++) {
        work(5 * MS);
        if (polled(fd) || i % 100 == 0) word(there, 0), page->data_tail = page->data_head;
    }
}

/* CPU 9's own ring wakes it 100 times a second, though it does no work there. */
static void woken_by_a_cpu(void) {
    int fd = open_on(-1, 9, (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE,
                     .sample_period = 10 * MS, .wakeup_events = 1});
    map(fd, PROT_READ | PROT_WRITE);
    for (int i = 0; i < 150 && poll(&(struct pollfd){fd, POLLIN}, 1, 1000); i++)
        for (int j = 0; j < 3; j++) word(fd, 0);
}

/* Its ring wakes it by time in the kernel, or by a spin, and it then reads CPU 9. */
static void woken_by(int spins) {
    static char bytes[1 << 20];
    int there = open_on(-1, 9, (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE});
    int child = fork();
    while (!child) spins ? now(CLOCK_MONOTONIC) : syscall(SYS_getrandom, bytes, sizeof bytes, 0);
    struct pollfd sampler = {open_on(child, -1, (struct perf_event_attr){.sample_period = 20 * MS,
                                     .wakeup_events = 1, .exclude_kernel = spins}), POLLIN};
    map(sampler.fd, PROT_READ);
    for (int i = 0; i < 150 && poll(&sampler, 1, 1000); i++) word(there, 0);
    kill(child, SIGTERM);
}
static void woken_by_the_kernel(void) { woken_by(0); }
static void woken_by_a_spin(void) { woken_by(1); }

static volatile int forker_tid, refreshed;
/* It leaves CPU 9 alone, but for each record of this type. It skips an idle CPU's samples. */
static void per_record(int fd, int type, void (*step)(void)) {
    ring page = map(fd, PROT_READ | PROT_WRITE);
    for (int i = 0; i < 150; i++) {
        step();
        while (page->data_tail < page->data_head) {
            struct perf_event_header *header = (void *)at(page, page->data_tail);
            if (refreshed) ioctl(refreshed, PERF_EVENT_IOC_REFRESH, 1);
            if (header->type == type && *at(page, page->data_tail + 8))
                close(open_on(-1, 9, (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE}));
            page->data_tail += header->size;
        }
    }
}
static void works(void) { work(10 * MS), hit(1); }
static void naps(void) { usleep(10000); }
static void forks(void) {
    if (!fork()) execl("/bin/true", "true", NULL), assert(0);
    wait(0), naps();
}
#define EVERY_5_MS .type = PERF_TYPE_SOFTWARE, .sample_period = 5 * MS, .sample_type = PERF_SAMPLE_TID
static void per_sample(void) { per_record(OPEN(USER, EVERY_5_MS), PERF_RECORD_SAMPLE, works); }
static void per_kernel_sample(void) {
    per_record(OPEN(EVERY_5_MS, .exclude_user = 1), PERF_RECORD_SAMPLE, works);
}
static void per_cpu_sample(void) {
    per_record(open_on(-1, 3, (struct perf_event_attr){EVERY_5_MS}), PERF_RECORD_SAMPLE, naps);
}
static void per_hit(void) { per_record(OPEN(WATCH, .sample_period = 1), PERF_RECORD_SAMPLE, works); }
static void per_life(int type) {
    pin(0);
    per_record(open_on(0, 0, (struct perf_event_attr){DUMMY, .inherit = 1, .comm = 1, .mmap = 1}),
               type, forks);
}
static void per_fork(void) { per_life(PERF_RECORD_FORK); }
static void per_exit(void) { per_life(PERF_RECORD_EXIT); }
static void per_comm(void) { per_life(PERF_RECORD_COMM); }
static void per_mmap(void) { per_life(PERF_RECORD_MMAP); }

static void *forker(void *unused) {
    for (forker_tid = gettid();;) forks();
}
/* It watches a thread that never makes a trapped call before it forks. */
static void per_thread_s_fork(void) {
    pthread_create(&(pthread_t){0}, 0, forker, 0);
    while (!forker_tid) naps();
    per_record(open_on(forker_tid, -1, (struct perf_event_attr){DUMMY, .task = 1}), PERF_RECORD_FORK, naps);
}
static void per_other_s_fork(void) {
    per_record(open_on(-1, 3, (struct perf_event_attr){DUMMY, .task = 1}), PERF_RECORD_FORK, naps);
}
/* Its ring would take half a minute to wake it. */
static void rarely_woken(void) {
    int fd = open_on(-1, 3, (struct perf_event_attr){EVERY_5_MS});
    ring page = mmap(0, 65 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    for (int i = 0; i < 150; i++, naps())
        for (uint64_t head = polled(fd) ? page->data_head : 0; page->data_tail < head; page->data_tail += 16)
            close(open_on(-1, 9, (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE}));
}
/* It calls CPU 9 after 2,000 wakeups, which a real machine gives 12 times a second. */
static void often_woken(void) {
    int fd = open_on(-1, 3, (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE,
        .sample_period = MS / 25, .wakeup_events = 1});
    ring page = map(fd, PROT_READ | PROT_WRITE);
    for (long i = 1, end = now(CLOCK_MONOTONIC) + 1000 * MS; now(CLOCK_MONOTONIC) < end; i++) {
        poll(&(struct pollfd){fd, POLLIN}, 1, 100);
        page->data_tail = page->data_head;
        if (i % 2000 == 0) close(open_on(-1, 9, (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE}));
    }
}

/* It watches a child that goes to CPU 9, before the open or after it. */
static int is_child_first;
static void watch_a_child(struct perf_event_attr attr) {
    int there[2], opened[2];
    assert(!pipe(there) && !pipe(opened));
    int child = fork();
    if (!child) {
        if (!is_child_first) assert(read(opened[0], &child, 1) == 1);
        pin(9);
        assert(write(there[1], "", 1) == 1);
        pause();
    }
    char byte;
    if (is_child_first) assert(read(there[0], &byte, 1) == 1), naps();
    int fd = open_on(child, -1, attr);
    assert(map(fd, PROT_READ | PROT_WRITE) != MAP_FAILED && write(opened[1], "", 1) == 1);
    usleep(1000000);
    close(fd), kill(child, SIGTERM), wait(0);
}
#define EACH_FAULT USER, .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_PAGE_FAULTS, \
    .sample_period = 1, .wakeup_events = 1
static void child_s_faults(void) { watch_a_child((struct perf_event_attr){EACH_FAULT}); }
static void child_s_hits(void) { watch_a_child((struct perf_event_attr){WATCH}); }
static void child_s_switches(void) { watch_a_child((struct perf_event_attr){DUMMY, .context_switch = 1}); }
static void child_s_forks(void) { watch_a_child((struct perf_event_attr){DUMMY, .task = 1}); }
static void child_s_cycles(void) { watch_a_child((struct perf_event_attr){USER}); }
static void heir_s_faults(void) {
    map(open_on(0, 9, (struct perf_event_attr){EACH_FAULT, .inherit = 1}), PROT_READ | PROT_WRITE);
    if (!fork()) pin(9), usleep(1000000), _exit(0);
    wait(0);
}
#define MISSES USER, .config = PERF_COUNT_HW_CACHE_MISSES, .sample_period = 10000000
static void heir_s_misses(void) {
    OPEN(MISSES, .inherit = 1);
    if (!fork()) pin(9), usleep(1000000), _exit(0);
    wait(0);
}
static void misses_for_a_while(void) { OPEN(MISSES), naps(), pin(9), usleep(500000), pin(0), usleep(1500000); }

static void per_endless_sample(void) {
    int fd = open_on(-1, 3, (struct perf_event_attr){EVERY_5_MS, .disabled = 1});
    ioctl(fd, PERF_EVENT_IOC_REFRESH, -1);
    per_record(fd, PERF_RECORD_SAMPLE, naps);
}
static void per_signalled_fork(void) {
    signal(SIGIO, count_signal);
    int fd = open_on(-1, 3, (struct perf_event_attr){DUMMY, .task = 1});
    map(fd, PROT_READ | PROT_WRITE);
    fcntl(fd, F_SETFL, O_ASYNC), fcntl(fd, F_SETOWN, getpid());
    for (int i = 0; i < 150; i++, naps())
        for (; signals; signals--) close(open_on(-1, 9, (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE}));
}
static void per_namespace(void) {
    per_record(open_on(-1, 3, (struct perf_event_attr){DUMMY, .namespaces = 1}), PERF_RECORD_NAMESPACES, naps);
}
static void child_s_namespaces(void) { watch_a_child((struct perf_event_attr){DUMMY, .namespaces = 1}); }
static void per_refreshed_sample(void) {
    refreshed = open_on(-1, 3, (struct perf_event_attr){EVERY_5_MS});
    ioctl(refreshed, PERF_EVENT_IOC_REFRESH, 1);
    per_record(refreshed, PERF_RECORD_SAMPLE, naps);
}

/* It has a ring, and reads CPU 9 five times a second. */
static void reads_beside(struct perf_event_attr attr) {
    int there = open_on(-1, 9, (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE});
    map(open_on(0, -1, attr), PROT_READ);
    for (int i = 0; i < 7; i++) work(200 * MS), word(there, 0);
}
static void reads_beside_samples(void) { reads_beside((struct perf_event_attr){USER, EVERY_5_MS}); }
static void reads_beside_forks(void) { reads_beside((struct perf_event_attr){DUMMY, .task = 1}); }
static void reads_beside_a_brief_ring(void) {
    int fd = OPEN(USER, EVERY_5_MS);
    munmap((void *)map(fd, PROT_READ), 2 * PAGE), close(fd);
    reads_beside((struct perf_event_attr){CLOCK});
}
static void traces(void) {
    int type, fd;
    assert(fscanf(fopen("/sys/bus/event_source/devices/intel_pt/type", "r"), "%d", &type));
    ring page = map(fd = OPEN(USER, .type = type), PROT_READ | PROT_WRITE);
    page->aux_offset = page->aux_size = 2 * PAGE;
    assert(mmap(0, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 2 * PAGE) != MAP_FAILED);
    work(1000 * MS);
}
static void reads_beside_nothing(void) { reads_beside((struct perf_event_attr){CLOCK}); }

static void all_at_once(void) {
    int fd = OPEN(CLOCK, .disabled = 1);
    prctl(PR_TASK_PERF_EVENTS_ENABLE);
    work(5 * MS);
    prctl(PR_TASK_PERF_EVENTS_DISABLE);
    uint64_t count = word(fd, 0);
    work(5 * MS);
    assert(count && word(fd, 0) == count);
}

/* Prints each record: `o` for a switch out, `i` for one in, or `I` if that is 20 ms later. */
static void switches(void) {
    int fd = OPEN(USER, .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .sample_id_all = 1,
                  .context_switch = 1, .sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME);
    ring page = map(fd, PROT_READ | PROT_WRITE);
    for (int i = 0; i < 3; i++) usleep(21000);
    ioctl(fd, PERF_EVENT_IOC_DISABLE, 0);
    for (uint64_t offset = 0, last = 0; offset < page->data_head; offset += 24) {
        struct { struct perf_event_header header; uint32_t pid, tid; uint64_t time; } *record;
        record = (void *)at(page, offset);
        assert(record->header.type == PERF_RECORD_SWITCH && record->tid == gettid());
        int is_out = record->header.misc & PERF_RECORD_MISC_SWITCH_OUT;
        putchar(is_out ? 'o' : record->time - last > 20 * MS ? 'I' : 'i');
        last = record->time;
    }
}

static void traced(void) {
    int status;
    if (!fork()) _exit(ptrace(PTRACE_TRACEME, 0, 0, 0) || raise(SIGUSR1));
    int child = wait(&status);
    assert(WIFSTOPPED(status) && WSTOPSIG(status) == SIGUSR1 && !ptrace(PTRACE_CONT, child, 0, 0));
    assert(wait(&status) == child && !status);
}

/* The child is asleep, or stopped, when its parent attaches. Its last counts are kept. */
static void attached(void) {
    signal(SIGUSR1, count_signal);
    for (int stops = 0; stops < 2; stops++) {
        int child = fork(), status;
        if (!child) {
            while (!signals) stops ? raise(SIGSTOP) : sleep(20);
            work(5 * MS), _exit(0);
        }
        if (stops) assert(waitpid(child, &status, WUNTRACED) == child);
        else usleep(20000);
        assert(!ptrace(PTRACE_ATTACH, child, 0, 0) && waitpid(child, &status, 0) == child);
        int fd = open_on(child, -1, (struct perf_event_attr){CLOCK});
        while (WIFSTOPPED(status)) ptrace(PTRACE_CONT, child, 0, SIGUSR1), waitpid(child, &status, 0);
        assert(!status && word(fd, 0) > 4 * MS);
    }
}

/* Only the first of its two execs enables the event, which is its standard input. */
static void enabled_once(void) {
    dup2(OPEN(CLOCK, .disabled = 1, .enable_on_exec = 1), 0);
    execl("/proc/self/exe", "own", "first_exec", NULL), assert(0);
}
static void first_exec(void) {
    ioctl(0, PERF_EVENT_IOC_DISABLE, 0);
    assert(word(0, 0) && !ioctl(0, PERF_EVENT_IOC_RESET, 0));
    execl("/proc/self/exe", "own", "second_exec", NULL), assert(0);
}
static void second_exec(void) { work(5 * MS), assert(!word(0, 0)); }

static void copied_while_mapped(void) {
    int fd = OPEN(WATCH, .sample_period = 1), status;
    map(fd, PROT_READ);
    assert(!polled(dup(fd)));
    map(fd = OPEN(WATCH, .sample_period = 1), PROT_READ);
    if (!fork()) _exit(polled(fd));
    assert(wait(&status) && !status);
}

static void loses_its_ring(void) {
    int fd = OPEN(WATCH), other = OPEN(WATCH);
    map(fd, PROT_READ);
    assert(!ioctl(other, PERF_EVENT_IOC_SET_OUTPUT, fd) && !polled(other));
    assert(!ioctl(other, PERF_EVENT_IOC_SET_OUTPUT, -1L) && polled(other));
}

static void whole_rings(void) {
    int anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
    char *page = (char *)map(OPEN(CLOCK), PROT_READ), *other = mmap(0, 4 * PAGE, 0, anonymous, -1, 0);
    assert(munmap(page, PAGE) && munmap(page + PAGE, 1) && errno == EINVAL);
    assert(mmap(page, PAGE, 0, anonymous | MAP_FIXED, -1, 0) == MAP_FAILED);
    assert(mremap(page, 2 * PAGE, PAGE, 0) == MAP_FAILED);
    assert(mremap(page, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, other) == MAP_FAILED);
    assert(mremap(other, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, page) == MAP_FAILED);
    page = mremap(page, 2 * PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, other + PAGE);
    assert(page == other + PAGE && munmap(other, 2 * PAGE) && !munmap(other, 4 * PAGE));
}

static void half_full(void) {
    int fd = OPEN(WATCH, .sample_period = 1, .wakeup_events = 200);
    map(fd, PROT_READ);
    hit(200), assert(polled(fd));
    hit(50), assert(!polled(fd));
    hit(7), assert(polled(fd));
}

static void inherited_slots(void) {
    int status;
    for (int i = 0; i < 4; i++) OPEN(WATCH, .inherit = 1);
    if (!fork()) _exit(OPEN(WATCH) < 0 ? errno : 0);
    assert(wait(&status) && WEXITSTATUS(status) == ENOSPC);
}

static void own_faults(void) {
    int fd = OPEN(USER, .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_PAGE_FAULTS);
    mmap(0, 400 * PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    assert(word(fd, 0) < 50);
}

static volatile int by_fd[64];
static void count_by_fd(int number, siginfo_t *info, void *context) { by_fd[info->si_fd]++; }
static int signalling(int fd) {
    sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = count_by_fd, .sa_flags = SA_SIGINFO}, 0);
    fcntl(fd, F_SETSIG, SIGRTMIN), fcntl(fd, F_SETOWN, getpid());
    assert(!ioctl(fd, FIOASYNC, &(int){1}));
    return fd;
}
static void signals_by_cpu(void) {
    pin(0);
    int first = signalling(open_on(0, 0, (struct perf_event_attr){WATCH, .sample_period = 1}));
    int second = signalling(open_on(0, 1, (struct perf_event_attr){WATCH, .sample_period = 1}));
    hit(5), pin(1), hit(3);
    assert(by_fd[first] == 5 && by_fd[second] == 3);
}

static void refreshed_again(void) {
    int fd = signalling(OPEN(WATCH, .sample_period = 2, .disabled = 1));
    for (int i = 0; i < 3; i++) ioctl(fd, PERF_EVENT_IOC_REFRESH, 1), hit(10);
    assert(word(fd, 0) == 6 && by_fd[fd] == 3);

    fd = OPEN(USER, .sample_period = 1000000, .disabled = 1);
    ioctl(fd, PERF_EVENT_IOC_REFRESH, 3);
    work(100 * MS);
    assert(word(fd, 0) <= 3 * 1000000);
}

static void a_signal_a_period(void) {
    int fd = signalling(OPEN(USER, .sample_period = 200000, .disabled = 1));
    ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
    while (by_fd[fd] < 300) sink++;
    ioctl(fd, PERF_EVENT_IOC_DISABLE, 0);
    assert(word(fd, 0) / 200000 < by_fd[fd] * 1.5);
}

/* Its count keeps up with its clock, whether it only watches that or works for a moment. */
static void in_step(void) {
    int fd = OPEN(CLOCK);
    for (long end = now(CLOCK_MONOTONIC) + 100 * MS; now(CLOCK_MONOTONIC) < end;) continue;
    assert(word(fd, 0) > 50 * MS && now(CLOCK_THREAD_CPUTIME_ID) > 50 * MS);
    long start = now(CLOCK_MONOTONIC), before = word(fd, 0);
    work(MS);
    long used = word(fd, 0) - before;
    assert(used > MS / 2 && used <= now(CLOCK_MONOTONIC) - start);
}

/* Prints how many of 1,000 samples come far too soon after the last. */
static void evenly_spaced(void) {
    int fd = OPEN(CLOCK, .sample_period = MS / 10, .sample_type = PERF_SAMPLE_TIME), close = 0;
    ring page = mmap(0, 9 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    while (page->data_head < 1500 * 16) sink++;
    uint64_t (*samples)[2] = (void *)page + PAGE;
    for (int i = 500; i < 1500; i++) close += samples[i][1] - samples[i - 1][1] < MS / 40;
    printf("%d\n", close);
}

/* Prints a sampler's samples in a second's work, and the periods that it counted. */
static void beside(int rivals, int are_pinned) {
    for (int i = 0; i < rivals; i++) OPEN(USER, .config = PERF_COUNT_HW_BRANCH_MISSES, .pinned = are_pinned);
    int fd = OPEN(USER, .config = PERF_COUNT_HW_BRANCH_INSTRUCTIONS, .sample_period = 500000);
    ring page = mmap(0, 9 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    work(1000 * MS);
    uint64_t periods = word(fd, 0) / 500000;
    printf("%llu %lu\n", page->data_head / 8, periods);
}
/* Prints, 20 times, how many counters twelve events that start and stop together had. */
static void shares(void) {
    for (int round = 0; round < 20; round++) {
        int fds[12];
        double had = 0;
        for (int i = 0; i < 12; i++)
            fds[i] = OPEN(USER, .config = PERF_COUNT_HW_BRANCH_MISSES, .disabled = 1, .read_format = 3);
        prctl(PR_TASK_PERF_EVENTS_ENABLE);
        for (int i = 0; i < 30000000; i++) sink++;
        for (int i = 0; i < 12; i++) ioctl(fds[i], PERF_EVENT_IOC_DISABLE, 0);
        for (int i = 0; i < 12; i++) had += (double)word(fds[i], 2) / word(fds[i], 1), close(fds[i]);
        printf("%.2f ", had);
    }
}
static void taking_turns(void) { beside(11, 0); }
static void starved(void) { beside(4, 1); }

/* A new period for CPU 1's event leaves CPU 0's alone. */
static void own_period(void) {
    struct perf_event_attr clock = {.type = PERF_TYPE_SOFTWARE, .sample_period = MS};
    pin(0);
    ring page = map(open_on(-1, 0, clock), PROT_READ);
    assert(!ioctl(open_on(-1, 1, clock), PERF_EVENT_IOC_PERIOD, &(uint64_t){1000 * MS}));
    work(100 * MS);
    assert(!polled(-1) && page->data_head > 20 * 8); /* Any call brings a ring up to date. */
}

static void signalled_otherwise(void) {
    int fd = signalling(OPEN(CLOCK, .sample_period = MS));
    signal(SIGUSR1, count_signal);
    work(100 * MS), raise(SIGUSR1);
    assert(word(fd, 0) > 50 * MS);
}

/* Its children take one signal after another, and yet its sleep ends. */
static void flooded(void) {
    signal(SIGUSR1, count_signal);
    int children[4];
    for (int i = 0; i < 4; i++)
        if (!(children[i] = fork()))
            for (OPEN(CLOCK);;) raise(SIGUSR1);
    usleep(10000);
    for (int i = 0; i < 4; i++) kill(children[i], SIGTERM);
}

static void frees_in_a_hail(void) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_signal}, 0);
    int parent = getpid(), child = fork(), anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
    while (!child) kill(parent, SIGUSR1) ? _exit(0) : usleep(200);
    while (signals < 1000) {
        void *page = mremap(mmap(0, 2 * PAGE, 0, anonymous, -1, 0), 2 * PAGE, PAGE, 0);
        assert(mmap(page, PAGE, 0, anonymous | MAP_FIXED, -1, 0) == page && !munmap(page, PAGE));
    }
    kill(child, SIGTERM);
}

static void rights(void) {
    struct perf_event_attr user = {USER}, kernel = {0};
    int fds[] = {open_on(0, -1, user), open_on(0, -1, kernel), open_on(-1, 1, user)};
    for (int i = 0; i < 3; i++) putchar(fds[i] >= 0 ? 'y' : errno == EACCES ? 'n' : '?');
}

int main(int count, char **arguments) {
#define RUN(name) if (!strcmp(arguments[1], #name)) return name(), 0;
    is_child_first = count > 2;
    RUN(child_s_faults) RUN(child_s_hits) RUN(child_s_switches) RUN(child_s_forks)
    RUN(child_s_cycles) RUN(heir_s_faults) RUN(often_woken) RUN(heir_s_misses) RUN(misses_for_a_while)
    RUN(per_endless_sample) RUN(per_signalled_fork) RUN(per_namespace) RUN(child_s_namespaces)
    RUN(split) RUN(busy) RUN(counts) RUN(fields) RUN(breakpoints) RUN(rings) RUN(overflows)
    RUN(traced) RUN(rights) RUN(sampled) RUN(all_at_once) RUN(switches) RUN(watermark)
    RUN(closed) RUN(late_members) RUN(woken) RUN(burst) RUN(elsewhere) RUN(sampled_counts)
    RUN(sampled_group) RUN(limits) RUN(resets) RUN(hangs_up) RUN(output_at_open)
    RUN(watched_before_mapped) RUN(woken_by_a_cpu) RUN(per_sample) RUN(attached)
    RUN(enabled_once) RUN(first_exec) RUN(second_exec) RUN(copied_while_mapped) RUN(loses_its_ring)
    RUN(half_full) RUN(inherited_slots) RUN(own_faults) RUN(signals_by_cpu) RUN(refreshed_again)
    RUN(a_signal_a_period) RUN(in_step) RUN(evenly_spaced) RUN(taking_turns) RUN(starved)
    RUN(woken_by_the_kernel) RUN(woken_by_a_spin) RUN(own_period) RUN(signalled_otherwise)
    RUN(whole_rings) RUN(frees_in_a_hail)
    RUN(flooded) RUN(per_kernel_sample) RUN(per_cpu_sample) RUN(per_hit) RUN(per_fork) RUN(per_exit)
    RUN(per_comm) RUN(per_mmap) RUN(per_thread_s_fork) RUN(per_refreshed_sample)
    RUN(reads_beside_samples) RUN(reads_beside_forks) RUN(reads_beside_nothing)
    RUN(reads_beside_a_brief_ring) RUN(traces) RUN(per_other_s_fork) RUN(rarely_woken) RUN(shares)
    return 2;
}
