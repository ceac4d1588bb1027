#include "net/connections.h"

#include "base/json.h"
#include "base/process.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/queue.h>
#include <sys/socket.h>

#define LEAST_PER_PARTY 64

struct connection {
    int fd; /* a copy, so that it is never another connection's by the time that it is shut */
    enum {
        WAITING,
        CLAIMED,
        CLOSING,
    } state;
    char party[96];
    unsigned extra; /* how many more connections it counts as, while it is claimed */
    TAILQ_ENTRY(connection) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, connection) waiting = TAILQ_HEAD_INITIALIZER(waiting); /* the oldest first */
static json_t *claimed_by_party;
static unsigned counts[CLOSING + 1], most_claimed, most_open;
static unsigned extras, files_per_connection;
static _Thread_local struct connection *own;

void connections_init(unsigned per_party, unsigned files_each)
{
    uint64_t fits = process_raise_file_limit() / files_each * 2 / 5;

    per_party = (unsigned)MIN(per_party, MAX(fits, LEAST_PER_PARTY));
    files_per_connection = files_each;
    most_claimed = 2 * per_party;
    most_open = most_claimed + per_party / 2;
    claimed_by_party = json_object();
}

unsigned connections_count(void)
{
    pthread_mutex_lock(&lock);
    unsigned count = counts[WAITING] + counts[CLAIMED];
    pthread_mutex_unlock(&lock);
    return count;
}

/* For these three the caller has the lock. */
static void set_extra(struct connection *connection, unsigned extra)
{
    json_add_to_count(claimed_by_party, connection->party, (int)extra - (int)connection->extra);
    extras = extras - connection->extra + extra;
    connection->extra = extra;
}

static void leave_state(struct connection *connection)
{
    counts[connection->state]--;
    if (connection->state == WAITING)
        TAILQ_REMOVE(&waiting, connection, link);
    if (connection->state == CLAIMED) {
        set_extra(connection, 0);
        json_add_to_count(claimed_by_party, connection->party, -1);
    }
}

static void enter_state(struct connection *connection, int state)
{
    connection->state = state;
    counts[state]++;
    if (state == WAITING)
        TAILQ_INSERT_TAIL(&waiting, connection, link);
    if (state == CLAIMED)
        json_add_to_count(claimed_by_party, connection->party, 1);
}

/* The caller has the lock. A thread that is held up elsewhere is slow to see its connection shut,
 * so those are bounded too. */
static bool make_room(void)
{
    struct connection *oldest = TAILQ_FIRST(&waiting);

    if (counts[WAITING] + counts[CLAIMED] + extras < most_open)
        return true;
    if (!oldest || counts[CLOSING] >= most_open)
        return false;
    leave_state(oldest);
    enter_state(oldest, CLOSING);
    shutdown(oldest->fd, SHUT_RDWR);
    return true;
}

struct connection *connections_add(int fd)
{
    /* With no descriptor to spare it is still served, and only its deadlines can end it. */
    AUTO_CLOSE int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    struct connection *connection = calloc(1, sizeof(*connection));

    pthread_mutex_lock(&lock);
    bool fits = connection && make_room();
    if (fits) {
        connection->fd = take_fd(&copy);
        enter_state(connection, WAITING);
    }
    pthread_mutex_unlock(&lock);
    if (!fits)
        free(connection);
    return fits ? connection : NULL;
}

void connections_remove(struct connection *connection)
{
    pthread_mutex_lock(&lock);
    leave_state(connection);
    pthread_mutex_unlock(&lock);
    close(connection->fd);
    free(connection);
}

void connections_adopt(struct connection *connection)
{
    own = connection;
}

struct connection *connections_own(void)
{
    return own;
}

/* For these two the caller has the lock. */
static bool has_its_share(const char *party)
{
    return json_get_int(claimed_by_party, party) + counts[CLAIMED] + extras >= most_claimed;
}

static int claim(const char *owner, bool is_visitor, struct error *err)
{
    snprintf(own->party, sizeof(own->party), "%.80s%s", owner, is_visitor ? " visitors" : "");
    json_int_t had = json_get_int(claimed_by_party, own->party);

    if (own->state == CLOSING || has_its_share(own->party))
        return err_set(err, -EMFILE,
                       "%s %lld requests and streams open, which is all that the server can give "
                       "now; try again",
                       is_visitor ? "this owner's sandboxes have" : "this owner has", had);
    leave_state(own);
    enter_state(own, CLAIMED);
    return 0;
}

int connections_claim(const char *owner, bool is_visitor, struct error *err)
{
    pthread_mutex_lock(&lock);
    int r = own->state == CLAIMED ? 0 : claim(owner, is_visitor, err);
    pthread_mutex_unlock(&lock);
    return r;
}

int connections_hold_files(struct connection *connection, unsigned files, struct error *err)
{
    unsigned extra = files / files_per_connection;

    pthread_mutex_lock(&lock);
    bool fits = extra <= connection->extra || !has_its_share(connection->party);
    if (fits)
        set_extra(connection, extra);
    pthread_mutex_unlock(&lock);
    if (!fits)
        return err_set(err, -EMFILE,
                       "this owner has as many requests and streams open as the server can give "
                       "now; try again");
    return 0;
}

void connections_wait(void)
{
    pthread_mutex_lock(&lock);
    if (own->state != CLOSING) {
        leave_state(own);
        enter_state(own, WAITING);
    }
    pthread_mutex_unlock(&lock);
}
