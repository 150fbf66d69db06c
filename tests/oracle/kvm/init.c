// SPDX-License-Identifier: GPL-2.0
/*
 * The emulated host's only program: a VMM that runs /script, one step a line, and writes what
 * happened to QEMU's debug console. The main thread, on CPU 0, makes the host's own calls.
 *
 * The guest runs one instruction at a time, and then touches a page that nobody may read. That ends
 * KVM_RUN with nothing emulated or skipped, so KVM counts only what the step itself does.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/kvm.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/io.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "abi.h"

#define LENGTH(array) (sizeof(array) / sizeof(*(array)))
#define MUST(call) ({ long result_ = (long)(call); if (result_ == -1) fail(#call); result_; })

enum { DEBUG_PORT = 0xe9, PAGE = 4096, SLOT = 16, PMIS_IN_A_ROW_MAX = 20 };
enum { GDT = 0x400, IDT = 0x500, TSS = 0x700, STACK = 0xf00, FORBIDDEN = PAGE };
enum slot { NOTHING, WRMSR, RDMSR, RDPMC, EMULATED, EMULATED_BRANCH, CPUID, ON_GP, ON_NMI };

static const struct { int length; char bytes[8]; } instructions[ON_NMI + 1] = {
	[WRMSR] = { 2, "\x0f\x30" },
	[RDMSR] = { 2, "\x0f\x32" },
	[RDPMC] = { 2, "\x0f\x33" },
	[EMULATED] = { 6, "\x0f\x0bkvm\x90" },
	[EMULATED_BRANCH] = { 7, "\x0f\x0bkvm\xeb\x00" },
	[CPUID] = { 2, "\x0f\xa2" },
};

static struct step { char action[16]; unsigned long number[2 + 2 * SIGNALS]; } step, handler[16];
static int handler_length, host, kvm, vm, vcpu, events[16];
static unsigned char *memory;
static bool in_user_mode, is_disturbed;

/* The vCPU's thread spins between steps, so as to stay on its CPU, unless it is put to sleep. */
static enum { IN_GUEST, IN_USER_SPACE, ASLEEP_IN_KVM, ASLEEP_IN_USER_SPACE } place;
static void (*_Atomic job)(void);
static atomic_int thread_id, is_parked;

static void fail(const char *what)
{
	fprintf(stderr, "init: %s: %m\n", what);
	exit(1);
}

static void say(const char *format, unsigned long number)
{
	static char text[1 << 17];
	int length = MUST(read(host, text, sizeof(text) / 2));

	outsb(DEBUG_PORT, text, length + sprintf(text + length, format, number));
}

static void set_mode(bool user)
{
	struct kvm_segment data = { .limit = ~0u, .selector = 16 + 3 * user, .type = 3, .present = 1,
				    .dpl = 3 * user, .db = 1, .s = 1, .g = 1 };
	struct kvm_sregs sregs;

	MUST(ioctl(vcpu, KVM_GET_SREGS, &sregs));
	sregs.cs = sregs.ss = sregs.ds = data;
	sregs.cs.selector = 8 + 3 * user;
	sregs.cs.type = 11;
	/* KVM would mark it busy, which QEMU takes for invalid. */
	sregs.tr = (struct kvm_segment){ .base = TSS, .limit = 0x67, .selector = 24, .type = 9, .present = 1 };
	MUST(ioctl(vcpu, KVM_SET_SREGS, &sregs));
	in_user_mode = user;
}

static void perform(const struct step *step);
static struct kvm_regs execute(enum slot slot, bool user, unsigned long rcx, unsigned long value);

static void take_pmi(void)
{
	static int in_a_row;
	struct kvm_vcpu_events state;

	say("pmi;", 0);
	for (int i = 0; i < handler_length; i++)
		perform(&handler[i]);
	MUST(ioctl(vcpu, KVM_GET_VCPU_EVENTS, &state));
	state.nmi.masked = state.flags = 0;
	MUST(ioctl(vcpu, KVM_SET_VCPU_EVENTS, &state));
	if (++in_a_row < PMIS_IN_A_ROW_MAX)
		execute(NOTHING, false, 0, 0);
	else
		say("storm;", 0);
	in_a_row--;
}

static struct kvm_regs execute(enum slot slot, bool user, unsigned long rcx, unsigned long value)
{
	struct kvm_regs regs = { .rip = slot * SLOT, .rflags = 2, .rsp = STACK, .rcx = rcx,
				 .rax = (uint32_t)value, .rdx = value >> 32 };

	if (user != in_user_mode)
		set_mode(user);
	MUST(ioctl(vcpu, KVM_SET_REGS, &regs));
	if (ioctl(vcpu, KVM_RUN, 0) != -1 || errno != EFAULT)
		fail("the guest did not get to the end of its step");
	MUST(ioctl(vcpu, KVM_GET_REGS, &regs));
	in_user_mode &= regs.rip / SLOT == slot;
	if (regs.rip / SLOT == ON_NMI)
		take_pmi();
	return regs;
}

static void access_register(enum slot slot, bool user, unsigned long index, unsigned long value)
{
	struct kvm_regs regs = execute(slot, user, index, value);

	if (regs.rip / SLOT == ON_GP)
		say("#GP;", 0);
	else if (slot != WRMSR)
		say("= %lu;", regs.rdx << 32 | (uint32_t)regs.rax);
}

static bool is(const struct step *step, const char *action)
{
	return !strcmp(step->action, action);
}

static void perform(const struct step *step)
{
	const unsigned long *number = step->number;
	struct host_work work;

	if (is(step, "wrmsr") || is(step, "rdmsr"))
		access_register(is(step, "wrmsr") ? WRMSR : RDMSR, false, number[0], number[1]);
	else if (is(step, "rdpmc"))
		access_register(RDPMC, !number[1], number[0], 0);
	else if (is(step, "emulate"))
		execute(number[0] ? EMULATED_BRANCH : EMULATED, !number[1], 0, 0);
	else if (is(step, "exit"))
		execute(number[0] ? CPUID : NOTHING, false, 0, 0);
	else if (is(step, "work"))
		for (memcpy(&work, number, sizeof(work)); work.signals[0].count;) {
			MUST(ioctl(host, HOST_WORK, &work));
			execute(NOTHING, false, 0, 0);
		}
}

/* KVM takes any of these, in any call on the vCPU, for the end of a time slice. */
static long context_switches(void)
{
	struct rusage usage;

	MUST(getrusage(RUSAGE_THREAD, &usage));
	return usage.ru_nvcsw + usage.ru_nivcsw;
}

static void enter(void)
{
	execute(NOTHING, false, 0, 0);
}

static void guest_step(void)
{
	long before = context_switches();

	if (place != IN_GUEST)
		enter();
	perform(&step);
	is_disturbed |= context_switches() != before;
}

static void halt(void)
{
	MUST(ioctl(vcpu, KVM_SET_MP_STATE, &(struct kvm_mp_state){ KVM_MP_STATE_HALTED }));
	if (ioctl(vcpu, KVM_RUN, 0) != -1 || errno != EINTR)
		fail("the guest did not halt");
	MUST(ioctl(vcpu, KVM_SET_MP_STATE, &(struct kvm_mp_state){ KVM_MP_STATE_RUNNABLE }));
}

static void park(void)
{
	while (is_parked)
		syscall(SYS_futex, &is_parked, FUTEX_WAIT, 1, NULL);
}

static void on_signal(int number) {}

static void *vcpu_thread(void *unused)
{
	MUST(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 50 }));
	for (thread_id = gettid();; __builtin_ia32_pause())
		if (job) {
			job();
			job = NULL;
		}
	return NULL;
}

static void finish_job(void)
{
	while (job)
		__builtin_ia32_pause();
}

static void wake(void)
{
	if (place == ASLEEP_IN_KVM)
		MUST(tgkill(getpid(), thread_id, SIGUSR1));
	is_parked = 0;
	syscall(SYS_futex, &is_parked, FUTEX_WAKE, 1);
	finish_job();
	place = place == IN_GUEST ? IN_GUEST : IN_USER_SPACE;
}

static void on_vcpu_thread(void (*function)(void))
{
	wake();
	job = function;
	finish_job();
	place = IN_GUEST;
}

static void put_to_sleep(bool in_kvm)
{
	if (place == (in_kvm ? ASLEEP_IN_KVM : ASLEEP_IN_USER_SPACE))
		return;
	wake();
	is_parked = 1;
	job = in_kvm ? halt : park;
	while (!MUST(ioctl(host, HOST_IS_ASLEEP, thread_id)))
		__builtin_ia32_pause();
	place = in_kvm ? ASLEEP_IN_KVM : ASLEEP_IN_USER_SPACE;
}

static void pin(int thread, int cpu)
{
	cpu_set_t cpus = {};

	CPU_SET(cpu, &cpus);
	MUST(sched_setaffinity(thread, sizeof(cpus), &cpus));
}

/* KVM_RUN holds the vCPU's mutex, so its thread has to come back to user space first. */
static bool host_access(unsigned long request, unsigned int index, unsigned long *value)
{
	struct { struct kvm_msrs head; struct kvm_msr_entry msr; } list = { { 1 }, { index, 0, *value } };
	long before;
	bool is_done;

	if (place == ASLEEP_IN_KVM)
		put_to_sleep(false);
	place = place == IN_GUEST ? IN_USER_SPACE : place;
	before = context_switches();
	is_done = MUST(ioctl(vcpu, request, &list));
	is_disturbed |= context_switches() != before;
	*value = list.msr.data;
	return is_done;
}

static void set_msr(unsigned int index, unsigned long value)
{
	if (!host_access(KVM_SET_MSRS, index, &value))
		fail("KVM refused a register's first value");
}

static void write_guest(void)
{
	uint64_t *gdt = (void *)(memory + GDT), *idt = (void *)(memory + IDT);
	uint32_t *tss = (void *)(memory + TSS);

	for (int slot = 0; slot < LENGTH(instructions); slot++) {
		void *end = mempcpy(memory + slot * SLOT, instructions[slot].bytes, instructions[slot].length);

		memcpy(end, "\x80\x3d\x00\x10\x00\x00\x00", 7); /* cmpb $0, FORBIDDEN */
	}
	gdt[1] = 0x00cf9b000000ffff;
	gdt[2] = 0x00cf93000000ffff;
	idt[2] = 0x00008e0000080000 | ON_NMI * SLOT;
	idt[13] = 0x00008e0000080000 | ON_GP * SLOT;
	tss[1] = STACK;
	tss[2] = 16;
}

struct guest { long intel, version, general, fixed, full_width, pce, tsx, host_general, host_fixed, cpu; };

static void describe_cpu(const struct guest *guest)
{
	struct { struct kvm_cpuid2 head; struct kvm_cpuid_entry2 leaves[7]; } cpuid = { { 7 }, {
		{ 0, .eax = 10, .ebx = 0x756e6547, .edx = 0x49656e69, .ecx = 0x6c65746e }, /* GenuineIntel */
		{ 1, .ecx = 1 << 21 | guest->intel << 15 },				/* x2APIC, PDCM */
		{ 7, .flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX, .ebx = guest->tsx ? 0x811 : 0 },
		{ 10, .eax = 0x07300000 | guest->general << 8 | guest->version, .edx = 48 << 5 | guest->fixed },
		{ 0x80000000, .eax = 0x80000022 },
		{ 0x80000001, .ecx = 1 << 23 },						/* PerfCtrExtCore */
		{ 0x80000022, .eax = guest->version > 1, .ebx = guest->general },
	} };

	if (!guest->intel)
		memcpy(&cpuid.leaves[0].ebx, "AuthcAMDenti", 12);
	MUST(ioctl(vcpu, KVM_SET_CPUID2, &cpuid));
}

static void start_guest(const struct guest *guest)
{
	struct kvm_sregs sregs;

	vm = MUST(ioctl(kvm, KVM_CREATE_VM, 0));
	MUST(ioctl(vm, KVM_ENABLE_CAP, &(struct kvm_enable_cap){ KVM_CAP_SPLIT_IRQCHIP }));
	MUST(ioctl(vm, KVM_SET_USER_MEMORY_REGION, &(struct kvm_userspace_memory_region){
		.memory_size = 2 * PAGE, .userspace_addr = (long)memory }));
	MUST(ioctl(host, HOST_RESET, &(struct host_shape){ guest->host_general, guest->host_fixed, guest->tsx }));
	vcpu = MUST(ioctl(vm, KVM_CREATE_VCPU, 0));
	describe_cpu(guest);
	MUST(ioctl(vcpu, KVM_GET_SREGS, &sregs));
	sregs.cr0 = 0x11;
	sregs.cr4 = guest->pce << 8;
	sregs.gdt = (struct kvm_dtable){ GDT, 0xff };
	sregs.idt = (struct kvm_dtable){ IDT, 0xff };
	MUST(ioctl(vcpu, KVM_SET_SREGS, &sregs));
	set_mode(false);
	set_msr(0x1b, 0xfee00d00);	/* the APIC is an x2APIC, */
	set_msr(0x80f, 0x1ff);		/* and is on, */
	set_msr(0x834, 0x400);		/* and a PMI is an NMI */
	if (guest->intel)
		set_msr(0x345, guest->full_width << 13);
	pin(thread_id, guest->cpu);
	on_vcpu_thread(enter);
	handler_length = is_disturbed = 0;
}

static void end_guest(void)
{
	say(is_disturbed ? "disturbed\n" : "end\n", 0);
	put_to_sleep(false); /* Ending a VM waits for work on every CPU. */
	for (int i = 0; i < LENGTH(events); i++)
		if (events[i])
			events[i] = MUST(close(events[i]));
	MUST(close(vcpu));
	MUST(close(vm));
}

static int open_event(int type, long config, int task, int cpu)
{
	struct perf_event_attr attr = { .type = type, .size = sizeof(attr), .config = config, .pinned = 1 };

	return MUST(syscall(SYS_perf_event_open, &attr, task, cpu, -1, 0));
}

static void run_step(void)
{
	unsigned long *number = step.number, count;

	if (is(&step, "host.wrmsr")) {
		say(host_access(KVM_SET_MSRS, number[0], &number[1]) ? "" : "#GP;", 0);
	} else if (is(&step, "host.rdmsr")) {
		bool is_done = host_access(KVM_GET_MSRS, number[0], &number[1]);

		say(is_done ? "= %lu;" : "#GP;", number[1]);
	} else if (is(&step, "host.open")) {
		events[number[0]] = open_event(PERF_TYPE_RAW, number[1], -1, number[2]);
	} else if (is(&step, "host.read")) {
		MUST(read(events[number[0]], &count, sizeof(count)));
		say("= %lu;", count);
	} else if (is(&step, "host.close")) {
		events[number[0]] = MUST(close(events[number[0]]));
	} else if (is(&step, "sleep")) {
		put_to_sleep(!number[0]);
	} else if (is(&step, "migrate")) {
		if (place < ASLEEP_IN_KVM)
			put_to_sleep(true);
		pin(thread_id, number[0]);
		on_vcpu_thread(guest_step);
	} else {
		on_vcpu_thread(guest_step);
	}
	say("\n", 0);
}

static void load(const char *path, const char *parameters)
{
	MUST(syscall(SYS_finit_module, MUST(open(path, O_RDONLY)), parameters, 0));
}

static void boot(void)
{
	pthread_t thread;

	mount("dev", "/dev", "devtmpfs", 0, NULL);
	MUST(ioperm(DEBUG_PORT, 1, 1));
	load("/irqbypass.ko", "");
	load("/kvm.ko", "force_emulation_prefix=1 halt_poll_ns=0 report_ignored_msrs=0");
	load("/ccp.ko", "");
	load("/host.ko", getenv("vpmu"));
	load("/kvm-amd.ko", "");
	host = MUST(open("/dev/host", O_RDONLY));
	kvm = MUST(open("/dev/kvm", O_RDWR));
	memory = (void *)MUST(mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	MUST(mprotect(memory + FORBIDDEN, PAGE, PROT_NONE));
	write_guest();
	MUST(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = on_signal }, NULL));
	pin(0, 1);
	pthread_create(&thread, NULL, vcpu_thread, NULL);
	pin(0, 0);
	while (!thread_id)
		__builtin_ia32_pause();
	put_to_sleep(false);
	/* These stay open: the first task's event and the first VM patch the kernel, and sleep to do so. */
	open_event(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY, 0, -1);
	MUST(ioctl(MUST(ioctl(kvm, KVM_CREATE_VM, 0)), KVM_CREATE_VCPU, 0));
}

int main(void)
{
	FILE *script = fopen("/script", "r");
	char line[256], *rest;

	boot();
	while (fgets(line, sizeof(line), script)) {
		bool is_for_handler = line[0] == ' ';

		sscanf(line, "%15s", step.action);
		rest = line + is_for_handler + strlen(step.action);
		for (int i = 0; i < LENGTH(step.number); i++)
			step.number[i] = strtoul(rest, &rest, 10);
		if (is_for_handler)
			handler[handler_length++] = step;
		else if (is(&step, "guest"))
			start_guest(memcpy(&(struct guest){}, step.number, sizeof(struct guest)));
		else if (is(&step, "end"))
			end_guest();
		else
			run_step();
	}
	return reboot(RB_AUTOBOOT);
}
