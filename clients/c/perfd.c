#define _POSIX_C_SOURCE 200809L
#include "perfd.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { REQUEST = 0, REPLY = 1, RECEIVE_BYTES = 65536 };

static bool fail(struct perfd *client, const char *reason)
{
    snprintf(client->error, sizeof client->error, "%s", reason);
    return false;
}

static bool dial(struct perfd *client, const struct sockaddr *where, socklen_t size)
{
    client->fd = socket(where->sa_family, SOCK_STREAM, 0);
    if (client->fd >= 0 && connect(client->fd, where, size) == 0)
        return true;
    fail(client, strerror(errno));
    if (client->fd >= 0)
        close(client->fd);
    return false;
}

static bool dial_unix(struct perfd *client, const char *path)
{
    struct sockaddr_un where = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof where.sun_path)
        return fail(client, "the socket's path is too long");
    strcpy(where.sun_path, path);
    return dial(client, (struct sockaddr *)&where, sizeof where);
}

static bool dial_tcp(struct perfd *client, const char *address)
{
    char host[256], port[6];
    if (sscanf(address, "tcp:[%255[^]]]:%5[0-9]", host, port) != 2 &&
        sscanf(address, "tcp:%255[^:]:%5[0-9]", host, port) != 2)
        return fail(client, "an address is unix:PATH or tcp:HOST:PORT");
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    int status = getaddrinfo(host, port, &hints, &found);
    if (status != 0)
        return fail(client, gai_strerror(status));
    bool connected = false;
    for (struct addrinfo *each = found; each && !connected; each = each->ai_next)
        connected = dial(client, each->ai_addr, each->ai_addrlen);
    freeaddrinfo(found);
    return connected;
}

bool perfd_connect(struct perfd *client, const char *address)
{
    bool is_unix = strncmp(address, "unix:", 5) == 0;
    if (!(is_unix ? dial_unix(client, address + 5) : dial_tcp(client, address)))
        return false;
    if (!msgpack_unpacker_init(&client->input, RECEIVE_BYTES)) {
        close(client->fd);
        return fail(client, strerror(ENOMEM));
    }
    msgpack_unpacked_init(&client->reply);
    client->last_id = 0;
    const char *token = is_unix ? NULL : getenv("PERFD_TOKEN");
    if (token && *token &&
        !perfd_call(client, "connection.login", PERFD_ARGS(PERFD_TEXT("token", token)))) {
        perfd_close(client);
        return false;
    }
    return true;
}

void perfd_close(struct perfd *client)
{
    msgpack_unpacked_destroy(&client->reply);
    msgpack_unpacker_destroy(&client->input);
    close(client->fd);
}

static int pack_text(msgpack_packer *out, const char *text)
{
    return msgpack_pack_str_with_body(out, text, strlen(text));
}

static int pack_value(msgpack_packer *out, const struct perfd_arg *arg)
{
    if (arg->type == PERFD_IS_TEXT)
        return pack_text(out, arg->text);
    if (arg->type == PERFD_IS_BOOL)
        return arg->number ? msgpack_pack_true(out) : msgpack_pack_false(out);
    return msgpack_pack_int64(out, arg->number);
}

static bool pack_request(msgpack_sbuffer *buffer, uint32_t id, const char *method,
                         const struct perfd_arg *args)
{
    msgpack_packer out;
    msgpack_packer_init(&out, buffer, msgpack_sbuffer_write);
    size_t count = 0;
    while (args && args[count].key)
        count++;
    bool failed = msgpack_pack_array(&out, 4) || msgpack_pack_int(&out, REQUEST) ||
                  msgpack_pack_uint32(&out, id) || pack_text(&out, method) ||
                  msgpack_pack_array(&out, 1) || msgpack_pack_map(&out, count);
    for (size_t i = 0; i < count && !failed; i++)
        failed = pack_text(&out, args[i].key) || pack_value(&out, &args[i]);
    return !failed;
}

static bool send_all(struct perfd *client, const char *data, size_t size)
{
    while (size > 0) {
        ssize_t sent = send(client->fd, data, size, MSG_NOSIGNAL);
        if (sent < 0 && errno == EINTR)
            continue;
        if (sent < 0)
            return fail(client, strerror(errno));
        data += sent;
        size -= (size_t)sent;
    }
    return true;
}

static bool receive(struct perfd *client)
{
    msgpack_unpacker *input = &client->input;
    msgpack_unpack_return status;
    while ((status = msgpack_unpacker_next(input, &client->reply)) == MSGPACK_UNPACK_CONTINUE) {
        if (!msgpack_unpacker_reserve_buffer(input, RECEIVE_BYTES))
            return fail(client, strerror(ENOMEM));
        ssize_t size = recv(client->fd, msgpack_unpacker_buffer(input), RECEIVE_BYTES, 0);
        if (size < 0 && errno == EINTR)
            continue;
        if (size <= 0)
            return fail(client, size ? strerror(errno) : "the daemon hung up");
        msgpack_unpacker_buffer_consumed(input, (size_t)size);
    }
    return status == MSGPACK_UNPACK_SUCCESS || fail(client, "the reply is not MessagePack");
}

static bool is_number(msgpack_object value, uint64_t number)
{
    return value.type == MSGPACK_OBJECT_POSITIVE_INTEGER && value.via.u64 == number;
}

static const msgpack_object *open_reply(struct perfd *client)
{
    msgpack_object message = client->reply.data;
    if (message.type == MSGPACK_OBJECT_ARRAY && message.via.array.size == 4) {
        const msgpack_object *part = message.via.array.ptr;
        /* A refusal of the whole connection has no id, so look for one first. */
        if (part[2].type == MSGPACK_OBJECT_STR) {
            snprintf(client->error, sizeof client->error, "%.*s", (int)part[2].via.str.size,
                     part[2].via.str.ptr);
            return NULL;
        }
        if (is_number(part[0], REPLY) && is_number(part[1], client->last_id) &&
            part[3].type == MSGPACK_OBJECT_MAP)
            return &part[3];
    }
    fail(client, "the message is not this call's reply");
    return NULL;
}

const msgpack_object *perfd_call(struct perfd *client, const char *method,
                                 const struct perfd_arg *args)
{
    msgpack_sbuffer request;
    msgpack_sbuffer_init(&request);
    bool sent = pack_request(&request, ++client->last_id, method, args)
                    ? send_all(client, request.data, request.size)
                    : fail(client, strerror(ENOMEM));
    msgpack_sbuffer_destroy(&request);
    return sent && receive(client) ? open_reply(client) : NULL;
}

const msgpack_object *perfd_field(const msgpack_object *map, const char *key)
{
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        const msgpack_object_kv *pair = &map->via.map.ptr[i];
        if (pair->key.type == MSGPACK_OBJECT_STR && pair->key.via.str.size == strlen(key) &&
            memcmp(pair->key.via.str.ptr, key, strlen(key)) == 0)
            return &pair->val;
    }
    return NULL;
}
