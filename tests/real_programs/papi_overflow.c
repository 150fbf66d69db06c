/* Works until PAPI has called its overflow handler ten times. */
#include <assert.h>
#include <papi.h>

static volatile long calls, sink;

static void on_overflow(int set, void *address, long long vector, void *context) {
    calls += address != 0;
}

int main(void) {
    int set = PAPI_NULL;
    long long count;
    assert(PAPI_library_init(PAPI_VER_CURRENT) == PAPI_VER_CURRENT);
    assert(PAPI_create_eventset(&set) == PAPI_OK && PAPI_add_event(set, PAPI_TOT_INS) == PAPI_OK);
    assert(PAPI_overflow(set, PAPI_TOT_INS, 10000000, 0, on_overflow) == PAPI_OK);
    assert(PAPI_start(set) == PAPI_OK);
    while (calls < 10) assert(sink++ < 10000000000);
    assert(PAPI_stop(set, &count) == PAPI_OK && count > 10000000);
}
