CFLAGS ?= -O2 -Wall -Wextra
# msgpack-c calls its library msgpack-c from version 6 on.
LDLIBS ?= -lmsgpackc
BUILD ?= build

$(BUILD)/cycle: cycle.c perfd.c perfd.h
	mkdir -p $(BUILD)
	$(CC) -std=c11 $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ cycle.c perfd.c $(LDLIBS)
