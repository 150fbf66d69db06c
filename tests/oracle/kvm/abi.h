/* SPDX-License-Identifier: GPL-2.0 */
/* What init.c asks of host.c. Reading the device takes the log of perf calls and cross-calls. */

#define SIGNALS 4

enum { HOST_RESET = 0x4b00, HOST_WORK, HOST_IS_ASLEEP };

struct host_shape {
	long general, fixed, has_tsx;
};

/* The first signal is instructions. HOST_WORK stops at an overflow, and leaves the rest in `count`. */
struct host_work {
	unsigned long kernel;
	struct {
		unsigned long code, count;
	} signals[SIGNALS];
};
