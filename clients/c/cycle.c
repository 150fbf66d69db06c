/* Pause, read, reset and re-enable an event: the conversation in proto/golden.json. */
#include "perfd.h"

#include <stdio.h>
#include <stdlib.h>

static void print_field(const msgpack_object *reply, const char *key)
{
    const msgpack_object *value = perfd_field(reply, key);
    if (value) {
        printf(" %s=", key);
        msgpack_object_print(stdout, *value);
    }
}

static void step(struct perfd *client, const char *method, const struct perfd_arg *args)
{
    const msgpack_object *reply = perfd_call(client, method, args);
    if (!reply) {
        fprintf(stderr, "%s: %s\n", method, client->error);
        perfd_close(client);
        exit(1);
    }
    printf("%s", method);
    print_field(reply, "value");
    print_field(reply, "xcalls");
    putchar('\n');
}

int main(int argc, char **argv)
{
    struct perfd client;
    if (argc != 2) {
        fprintf(stderr, "usage: cycle unix:PATH | tcp:HOST:PORT\n");
        return 2;
    }
    if (!perfd_connect(&client, argv[1])) {
        fprintf(stderr, "%s: %s\n", argv[1], client.error);
        return 2;
    }
    const struct perfd_arg event = PERFD_TEXT("name", "e");

    step(&client, "machine.create",
         PERFD_ARGS(PERFD_INT("packages", 1), PERFD_INT("cores", 4), PERFD_INT("threads", 1)));
    step(&client, "event.open",
         PERFD_ARGS(event, PERFD_TEXT("event", "hw/b/"), PERFD_INT("cpu", 3),
                    PERFD_INT("period", 100000)));
    step(&client, "clock.advance", PERFD_ARGS(PERFD_INT("ns", 1000)));

    step(&client, "event.pause", PERFD_ARGS(event, PERFD_BOOL("reset", true)));
    step(&client, "event.read", PERFD_ARGS(event));
    step(&client, "event.reset", PERFD_ARGS(event));
    step(&client, "event.period", PERFD_ARGS(event, PERFD_INT("period", 50000)));
    step(&client, "event.enable", PERFD_ARGS(event));

    step(&client, "clock.advance", PERFD_ARGS(PERFD_INT("ns", 500)));
    step(&client, "event.read", PERFD_ARGS(event));

    /* A refusal leaves the connection usable. */
    if (!perfd_call(&client, "event.read", PERFD_ARGS(PERFD_TEXT("name", "f"))))
        printf("refused: %s\n", client.error);
    step(&client, "event.close", PERFD_ARGS(event));
    perfd_close(&client);
    return 0;
}
