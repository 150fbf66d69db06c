// SPDX-License-Identifier: GPL-2.0
/*
 * For the emulated host only: a core PMU that counts and overflows, and a log of what KVM asks of
 * perf. With intel=1, kvm_amd is handed the unedited vmx/pmu_intel.c. Load it before kvm_amd.
 */
#include <linux/kprobes.h>
#include <linux/kvm_host.h>
#include <linux/miscdevice.h>
#include <linux/seq_buf.h>

#include "x86.h"
#include "vmx/nested.h"

#include "abi.h"

/* Intel's vPMU without VMX, and so without branch records or PT. */
static struct lbr_desc no_lbr;
struct x86_pmu_lbr vmx_lbr_caps;
#undef pr_fmt
#pragma push_macro("__initdata")
#undef __initdata
#define __initdata
#define vcpu_to_lbr_desc(vcpu)			(&no_lbr)
#define vcpu_to_lbr_records(vcpu)		(&no_lbr.records)
#define intel_pmu_lbr_is_enabled(vcpu)		false
#define vmx_pt_mode_is_host_guest()		false
#define vmx_guest_debugctl_read()		0
#define vmx_guest_debugctl_write(vcpu, data)
#define vmx_set_intercept_for_msr(...)		((void)0)
#include "vmx/pmu_intel.c"
#pragma pop_macro("__initdata")

static bool intel;
module_param(intel, bool, 0);

static struct host_shape shape;
static DEFINE_PER_CPU(struct list_head, counting);
static char log_text[1 << 16];
static struct seq_buf log = { .buffer = log_text, .size = sizeof(log_text) };

#define for_each_counting(event) list_for_each_entry(event, this_cpu_ptr(&counting), active_entry)

/* Instructions and cycles have a fixed counter each, and reference cycles fit no other. */
static bool all_fit(void)
{
	int general = 0, instructions = 0, cycles = 0, reference = 0, checkpointed = 0;
	struct perf_event *event;

	for_each_counting(event) {
		u64 config = event->attr.config;

		if (shape.fixed && config == 0x0300)
			reference++;
		else if (shape.fixed && config == 0x00c0)
			general += instructions++ > 0;
		else if (shape.fixed && config == 0x003c)
			general += cycles++ > 0;
		else
			general++;
		checkpointed += intel && config & HSW_IN_TX_CHECKPOINTED;
	}
	return general <= shape.general && reference <= 1 && checkpointed <= 1;
}

static int counter_init(struct perf_event *event)
{
	if (event->attr.type != PERF_TYPE_RAW)
		return -ENOENT;
	return intel && event->attr.config == 0x0300 && shape.fixed < 3 ? -EINVAL : 0;
}

static void counter_start(struct perf_event *event, int flags)
{
	if (local64_read(&event->hw.period_left) <= 0)
		local64_add(event->hw.sample_period, &event->hw.period_left);
}

static void counter_del(struct perf_event *event, int flags)
{
	list_del_init(&event->active_entry);
}

static int counter_add(struct perf_event *event, int flags)
{
	list_add_tail(&event->active_entry, this_cpu_ptr(&counting));
	if (!all_fit()) {
		counter_del(event, flags);
		return -EAGAIN;
	}
	counter_start(event, flags);
	return 0;
}

/* Work goes straight into the count, so there is never anything to fold. */
static void counter_stop(struct perf_event *event, int flags) {}
static void counter_read(struct perf_event *event) {}

static struct pmu core_pmu = {
	.task_ctx_nr = perf_hw_context,
	.event_init = counter_init,
	.add = counter_add,
	.del = counter_del,
	.start = counter_start,
	.stop = counter_stop,
	.read = counter_read,
};

static u64 share_of(const struct host_work *work, const struct perf_event *event)
{
	u64 code = event->attr.config & ~(intel ? HSW_IN_TX_CHECKPOINTED : 0);

	if (work->kernel ? event->attr.exclude_kernel : event->attr.exclude_user)
		return 0;
	for (int i = 0; i < SIGNALS; i++)
		if (work->signals[i].code == code)
			return work->signals[i].count;
	return 0;
}

/* The other signals are spread evenly over the instructions, and none is more frequent. */
static void do_work(struct host_work *work)
{
	u64 length = work->signals[0].count, steps = length;
	struct perf_event *event;

	guard(irqsave)();
	for_each_counting(event) {
		u64 left = local64_read(&event->hw.period_left), share = share_of(work, event);

		if (is_sampling_event(event) && left <= share)
			steps = min(steps, DIV_ROUND_UP(left * length, share));
	}
	for_each_counting(event) {
		u64 growth = share_of(work, event) * steps / length;

		local64_add(growth, &event->count);
		if (is_sampling_event(event) && local64_sub_return(growth, &event->hw.period_left) <= 0) {
			counter_start(event, 0);
			event->overflow_handler(event, NULL, NULL);
		}
	}
	for (int i = 0; i < SIGNALS; i++)
		work->signals[i].count -= work->signals[i].count * steps / length;
}

static long host_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	void __user *pointer = (void __user *)argument;
	struct task_struct *task;
	struct host_work work;

	switch (command) {
	case HOST_RESET:
		if (copy_from_user(&shape, pointer, sizeof(shape)))
			return -EFAULT;
		assign_bit(X86_FEATURE_HLE, (unsigned long *)boot_cpu_data.x86_capability, shape.has_tsx);
		kvm_caps.supported_perf_cap = PMU_CAP_FW_WRITES;
		seq_buf_clear(&log);
		return 0;
	case HOST_WORK:
		if (copy_from_user(&work, pointer, sizeof(work)))
			return -EFAULT;
		do_work(&work);
		return copy_to_user(pointer, &work, sizeof(work)) ? -EFAULT : 0;
	case HOST_IS_ASLEEP:
		scoped_guard(rcu) {
			task = pid_task(find_vpid(argument), PIDTYPE_PID);
			return !task_is_running(task) && !READ_ONCE(task->on_rq) && !READ_ONCE(task->on_cpu);
		}
	}
	return -ENOTTY;
}

static ssize_t host_read(struct file *file, char __user *to, size_t size, loff_t *position)
{
	size_t length = seq_buf_used(&log);

	if (seq_buf_has_overflowed(&log) || length > size || copy_to_user(to, log_text, length))
		return -EFAULT;
	seq_buf_clear(&log);
	return length;
}

static const struct file_operations host_operations = { .unlocked_ioctl = host_ioctl, .read = host_read };
static struct miscdevice device = { .minor = MISC_DYNAMIC_MINOR, .name = "host", .fops = &host_operations };

static int log_create(struct kprobe *probe, struct pt_regs *regs)
{
	struct perf_event_attr *attr = (void *)regs->di;
	struct kvm_pmc *pmc = (void *)regs->r8;

	seq_buf_printf(&log, "create pmc%d r%llx:%s%s %llu;", pmc->idx, attr->config,
		       attr->exclude_user ? "" : "u", attr->exclude_kernel ? "" : "k", attr->sample_period);
	return 0;
}

/* The word for a call is what follows perf_event_ in its name. */
static int log_call(struct kprobe *probe, struct pt_regs *regs)
{
	const char *word = probe->symbol_name + strlen("perf_event_");
	struct perf_event *event = (void *)regs->di;
	struct kvm_pmc *pmc = event->overflow_handler_context;

	if (!event->attr.exclude_host)
		return 0;
	seq_buf_printf(&log, "%.*s pmc%d", (int)strcspn(word, "_"), word, pmc->idx);
	if (!strcmp(word, "period"))
		seq_buf_printf(&log, " %lu", regs->si);
	seq_buf_putc(&log, ';');
	return 0;
}

/* A function that a CPU runs for itself comes neither in an interrupt nor in the idle loop. */
static int log_cross_call(struct kprobe *probe, struct pt_regs *regs)
{
	if (hardirq_count() || is_idle_task(current))
		seq_buf_printf(&log, "xcall %d;", smp_processor_id());
	return 0;
}

static int choose_vpmu(struct kprobe *probe, struct pt_regs *regs)
{
	if (intel)
		((struct kvm_x86_init_ops *)regs->di)->pmu_ops = &intel_pmu_ops;
	return 0;
}

static struct kprobe probes[] = {
	{ .symbol_name = "perf_event_create_kernel_counter", .pre_handler = log_create },
	{ .symbol_name = "perf_event_pause", .pre_handler = log_call },
	{ .symbol_name = "perf_event_period", .pre_handler = log_call },
	{ .symbol_name = "perf_event_enable", .pre_handler = log_call },
	{ .symbol_name = "perf_event_read_value", .pre_handler = log_call },
	{ .symbol_name = "perf_event_release_kernel", .pre_handler = log_call },
	{ .symbol_name = "remote_function", .pre_handler = log_cross_call },
	{ .symbol_name = "__perf_event_read", .pre_handler = log_cross_call },
	{ .symbol_name = "kvm_x86_vendor_init", .pre_handler = choose_vpmu },
};

static int keep_argument(struct kretprobe_instance *call, struct pt_regs *regs)
{
	*(unsigned long *)call->data = regs->di;
	return 0;
}

static int tell_capability(struct kretprobe_instance *call, struct pt_regs *regs)
{
	**(struct x86_pmu_capability **)call->data = (struct x86_pmu_capability){
		.version = 2,
		.num_counters_gp = 8,
		.num_counters_fixed = intel ? 3 : 0,
		.bit_width_gp = 48,
		.bit_width_fixed = 48,
		.events_mask_len = 7,
	};
	return 0;
}

static int tell_event_code(struct kretprobe_instance *call, struct pt_regs *regs)
{
	const int codes[PERF_COUNT_HW_MAX] = {
		[PERF_COUNT_HW_CPU_CYCLES] = intel ? 0x3c : 0x76,
		[PERF_COUNT_HW_INSTRUCTIONS] = 0xc0,
		[PERF_COUNT_HW_BRANCH_INSTRUCTIONS] = intel ? 0xc4 : 0xc2,
		[PERF_COUNT_HW_REF_CPU_CYCLES] = 0x300,
	};

	regs->ax = codes[*(int *)call->data];
	return 0;
}

#define ANSWER(name, function) \
	{ .kp.symbol_name = name, .entry_handler = keep_argument, .handler = function, .data_size = 8 }

static struct kretprobe answers[] = {
	ANSWER("perf_get_x86_pmu_capability", tell_capability),
	ANSWER("perf_get_hw_event_config", tell_event_code),
};

static int __init start(void)
{
	int cpu, error = 0;

	for_each_possible_cpu(cpu)
		INIT_LIST_HEAD(per_cpu_ptr(&counting, cpu));
	for (int i = 0; i < ARRAY_SIZE(probes); i++)
		error = error ?: register_kprobe(&probes[i]);
	for (int i = 0; i < ARRAY_SIZE(answers); i++)
		error = error ?: register_kretprobe(&answers[i]);
	return error ?: perf_pmu_register(&core_pmu, "cpu", PERF_TYPE_RAW) ?: misc_register(&device);
}
module_init(start);
MODULE_LICENSE("GPL");
