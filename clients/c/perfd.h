/* A small blocking client of perfd. It does not subscribe, so it expects no notifications. */
#ifndef PERFD_H
#define PERFD_H

#include <msgpack.h>
#include <stdbool.h>
#include <stdint.h>

struct perfd {
    int fd;
    uint32_t last_id;
    msgpack_unpacker input;
    msgpack_unpacked reply;
    /* Why the last call failed. A refusal starts with its errno's name. */
    char error[512];
};

/* One named argument. A list of them ends with PERFD_END. */
struct perfd_arg {
    const char *key;
    enum { PERFD_IS_INT, PERFD_IS_BOOL, PERFD_IS_TEXT } type;
    int64_t number;
    const char *text;
};

#define PERFD_INT(key, value) {key, PERFD_IS_INT, value, NULL}
#define PERFD_BOOL(key, value) {key, PERFD_IS_BOOL, value, NULL}
#define PERFD_TEXT(key, value) {key, PERFD_IS_TEXT, 0, value}
#define PERFD_END PERFD_INT(NULL, 0)
#define PERFD_ARGS(...) ((const struct perfd_arg[]){__VA_ARGS__, PERFD_END})

/* To unix:PATH or tcp:HOST:PORT; over TCP it shows $PERFD_TOKEN, if set. Close only on success. */
bool perfd_connect(struct perfd *client, const char *address);
void perfd_close(struct perfd *client);

/* The reply's map, good until the next call; or NULL, and see `error`. `args` may be NULL. */
const msgpack_object *perfd_call(struct perfd *client, const char *method,
                                 const struct perfd_arg *args);

/* A reply's field, or NULL. */
const msgpack_object *perfd_field(const msgpack_object *map, const char *key);

#endif
