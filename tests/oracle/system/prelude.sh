# What a case may use, both in the guest and under perfd exec. CPU 2 is idle, and on CPU 3 the
# process $SPINNER spins. `$HOLD SECONDS` sleeps, and has the case judged by its steady state.
stat() { perf stat -o /dev/null "$@"; }
record() { perf record -q -B -N --no-bpf-event --synth=no -o /dev/null "$@"; }
repeated() { yes $2 | head -n $1 | paste -s -d ,; }
exporter() {
	prometheus-node-exporter --web.listen-address=127.0.0.1:$PORT \
		--collector.disable-defaults --collector.perf "$@" 2>/dev/null &
	until busybox wget -q -O /dev/null http://127.0.0.1:$PORT/ 2>/dev/null; do sleep 0.5; done
	for scrape in 1 2 3 4 5; do
		busybox wget -q -O /dev/null http://127.0.0.1:$PORT/metrics
		sleep 0.2
	done
	kill $!
	wait
}
