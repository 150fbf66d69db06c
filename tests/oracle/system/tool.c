/* What the guest needs besides stock programs. `pread` also runs under perfd exec. */
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* QEMU runs the CPUs in turn, and the hint ends this one's turn. */
static void spin(void)
{
	for (;;) {
		for (volatile int i = 0; i < 5000; i++)
			;
#ifdef __x86_64__
		asm volatile("pause");
#else
		asm volatile("yield");
#endif
	}
}

static const char *interrupts(void)
{
	static char text[16384];
	FILE *file = fopen("/proc/interrupts", "r");

	text[fread(text, 1, sizeof(text) - 1, file)] = 0;
	fclose(file);
	return text;
}

static void snapshot(const char *label)
{
	const char *text = interrupts();
	FILE *log = fopen("/snapshots", "a");
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	fprintf(log, "@%s %ld%09ld\n%s", label, now.tv_sec, now.tv_nsec, text);
	fclose(log);
}

/* A workload that sleeps, and marks a window in which its profiler has settled. */
static void hold(double seconds)
{
	usleep(200000);
	snapshot("window");
	usleep((seconds - 0.2) * 1e6);
	snapshot("window");
}

static long calls_to_cpu_3(void)
{
	const char *text = interrupts();
	long count = 0;

	sscanf(strstr(text, "CAL:") ?: strstr(text, "IPI1:"), "%*s %*d %*d %*d %ld", &count);
	return count;
}

/* For each `system:name` on standard input, the IPIs of its first open and of its last close. */
static void tracepoints(void)
{
	char system[128], name[128], path[512];

	while (scanf(" %127[^:]:%127s", system, name) == 2) {
		struct perf_event_attr attr = {.type = PERF_TYPE_TRACEPOINT, .size = sizeof(attr)};

		sprintf(path, "/sys/kernel/tracing/events/%s/%s/id", system, name);
		FILE *id = fopen(path, "r");
		if (!id || fscanf(id, "%llu", &attr.config) != 1)
			exit(1);
		fclose(id);

		long before = calls_to_cpu_3();
		int event = syscall(SYS_perf_event_open, &attr, -1, 0, -1, 0);
		long opened = calls_to_cpu_3();

		if (event >= 0 && !close(event))
			printf("%s:%s %ld %ld\n", system, name, opened - before, calls_to_cpu_3() - opened);
	}
}

static int read_often(const char *path, int size, long offset, int times)
{
	char buffer[size];
	int file = open(path, O_RDONLY);

	for (; times--; usleep(60000))
		if (pread(file, buffer, size, offset) < 0) {
			perror(path);
			return 1;
		}
	return 0;
}

int main(int count, char **words)
{
	if (count == 2 && !strcmp(words[1], "spin"))
		spin();
	else if (count == 2 && !strcmp(words[1], "snapshot"))
		snapshot("whole");
	else if (count == 2 && !strcmp(words[1], "tracepoints"))
		tracepoints();
	else if (count == 3 && !strcmp(words[1], "hold"))
		hold(atof(words[2]));
	else if (count == 6 && !strcmp(words[1], "pread"))
		return read_often(words[2], atoi(words[3]), atol(words[4]), atoi(words[5]));
	else
		return 2;
	return 0;
}
