version: 1
name: measured
base: kvm-guest
call: {ns: 1847, source: "perfd verify on Linux 7.3.0, CPU 0 to CPU 1: a local read, with Python's overhead"}
round_trip: {ns: 4746, source: 'perfd verify on Linux 7.3.0, CPU 0 to CPU 1: a remote read, less a local one'}
