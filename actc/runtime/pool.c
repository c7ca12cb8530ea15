/* The thread pool. One job runs at a time; a caller that finds the pool busy works alone.

   A job is cut into pieces. The caller takes them from the front and the workers from the back,
   so the caller never waits for a worker to wake.

   A host's OpenMP threads spin for milliseconds after each of its operators, on the very cores
   that the workers need. So a call made as its guest gives the pieces to those threads instead. */
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

#include "actc_abi.h"

/* Work is counted in operations on one element; a core does about 50,000 in a microsecond. */
enum { MOST_WORKERS = 256, WORTH_SHARING = 600000, WORTH_WAKING = 20000000, PIECES_EACH = 16, SPIN_NANOSECONDS = 100000 };

static struct {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    atomic_int busy, sleeping;
    int64_t started, unshared_work, last_job_end;
    pthread_t threads[MOST_WORKERS];
    int avoided_core;
    /* The job. Only a thread that holds one of its pieces may read it. */
    actc_loops *loops;
    const void *frame;
    int64_t count, pieces, grain;
    fenv_t environment;
    struct call *call;
    _Alignas(64) atomic_uint_fast64_t ticket; /* for the team << 48 | workers << 32 | first piece << 16 | last piece */
    _Alignas(64) atomic_int_fast64_t finished;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};

static struct {
    void (*run)(void (*)(void *), void *, unsigned, unsigned);
    int (*member)(void);
} team;

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* A job is for the workers or for the team, never both, since a number names scratch memory. */
static int offers(uint64_t ticket, int64_t worker, int in_team) {
    return (int)(ticket >> 48) == in_team && (int64_t)(ticket >> 32 & 0xffff) > worker && (ticket >> 16 & 0xffff) < (ticket & 0xffff);
}

static int64_t piece_start(int64_t piece) {
    const int64_t grains = pool.count / pool.grain;
    const int64_t start = grains / pool.pieces * piece + grains % pool.pieces * piece / pool.pieces;
    return piece < pool.pieces ? start * pool.grain : pool.count;
}

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static int run_a_piece(int64_t worker, int in_team) {
    uint_fast64_t ticket = atomic_load(&pool.ticket);
    do {
        if (!offers(ticket, worker, in_team)) return 0;
    } while (!atomic_compare_exchange_weak(&pool.ticket, &ticket, worker ? ticket - 1 : ticket + 0x10000));
    const int64_t piece = worker ? (ticket & 0xffff) - 1 : ticket >> 16 & 0xffff;
    if (worker) fesetenv(&pool.environment);
    helped_call = pool.call;
    pool.loops(pool.frame, piece_start(piece), piece_start(piece + 1), worker);
    helped_call = NULL;
    atomic_fetch_add(&pool.finished, 1);
    return 1;
}

static void *work(void *number) {
    const int64_t worker = (intptr_t)number;
    for (int64_t idle_since = nanoseconds();; relax()) {
        if (run_a_piece(worker, 0)) {
            idle_since = nanoseconds();
        } else if (nanoseconds() - idle_since > SPIN_NANOSECONDS) {
            pthread_mutex_lock(&pool.lock);
            atomic_fetch_add(&pool.sleeping, 1);
            if (!offers(atomic_load(&pool.ticket), worker, 0)) pthread_cond_wait(&pool.wake, &pool.lock);
            atomic_fetch_sub(&pool.sleeping, 1);
            pthread_mutex_unlock(&pool.lock);
            idle_since = nanoseconds();
        }
    }
    return NULL;
}

static void start_workers(int64_t wanted) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (; pool.started < wanted; pool.started++)
        if (pthread_create(pool.threads + pool.started, NULL, work, (void *)(intptr_t)(pool.started + 1))) break;
    pool.avoided_core = -1;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* A forked child has none of the workers or the team, and may have inherited a held lock. */
static void forget_workers(void) {
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.wake, NULL);
    pool.started = 0, pool.busy = 0, pool.sleeping = 0, pool.ticket = 0;
    team.run = NULL;
}

/* Waking a worker takes a system call and some time, so small jobs do it only when they follow
   each other closely enough to keep it awake. */
static int should_wake(int64_t work) {
    if (nanoseconds() - pool.last_job_end > SPIN_NANOSECONDS) pool.unshared_work = 0;
    pool.unshared_work += least(work, WORTH_WAKING);
    return pool.unshared_work >= WORTH_WAKING ? (pool.unshared_work = 0, 1) : 0;
}

static void offer(actc_loops *loops, const void *frame, int64_t count, int64_t grain, int64_t most, int64_t workers, int in_team) {
    /* Many pieces let a fast core make up for a slow or late one. With few grains, one each is fairer. */
    const int plenty = count / grain >= 4 * workers;
    pool.pieces = plenty ? least(least(most, count / grain), PIECES_EACH * workers) : workers;
    pool.loops = loops, pool.frame = frame, pool.count = count, pool.grain = plenty ? grain : 1;
    fegetenv(&pool.environment), pool.call = own_call;
    atomic_store(&pool.finished, 0);
    atomic_store(&pool.ticket, (uint64_t)in_team << 48 | (uint64_t)workers << 32 | (uint64_t)pool.pieces);
}

/* In a virtual machine Linux often wakes a thread on its waker's core, and leaves it queued there. */
static void avoid_this_core(void) {
#ifdef __linux__
    const int core = sched_getcpu();
    cpu_set_t others;
    if (core < 0 || core == pool.avoided_core || sched_getaffinity(0, sizeof others, &others) || CPU_COUNT(&others) < 2) return;
    CPU_CLR(core, &others);
    for (int64_t at = 0; at < pool.started; at++) pthread_setaffinity_np(pool.threads[at], sizeof others, &others);
    pool.avoided_core = core;
#endif
}

/* Only the caller hears Ctrl-C, and a worker's piece may never end without it. */
static void wait_for_pieces(void) {
    for (int spins = 0; atomic_load(&pool.finished) < pool.pieces; spins += spins < 4096) {
        if (spins < 4096) relax();
        else sched_yield(), actc_is_interrupted();
    }
}

static void work_in_team(void *unused) {
    fenv_t own;
    (void)unused, fegetenv(&own);
    while (run_a_piece(team.member(), 1)) {}
    if (own_call) wait_for_pieces();
    fesetenv(&own);
}

static void wake(int64_t workers) {
    if (pool.started < workers - 1) start_workers(workers - 1);
    avoid_this_core();
    pthread_mutex_lock(&pool.lock);
    pthread_cond_broadcast(&pool.wake);
    pthread_mutex_unlock(&pool.lock);
}

/* `cost` is the work in one of the `count` steps. A piece runs best as a multiple of `grain` steps. */
static void share(const struct actc_threads *threads, actc_loops *loops, const void *frame, int64_t count, int64_t cost, int64_t grain) {
    const double exact = (double)count * (double)cost;
    const int64_t work = exact < 1e18 ? (int64_t)exact : INT64_MAX;
    const int64_t most = least(count, work / (WORTH_SHARING / 2)), workers = least(threads->workers, most);
    if (workers < 2 || atomic_exchange(&pool.busy, 1)) {
        loops(frame, 0, count, 0);
        return;
    }
    const int64_t awake = pool.started - atomic_load(&pool.sleeping);
    const int as_guest = threads->is_guest && team.run;
    const int waking = !as_guest && (awake < pool.started || awake < workers - 1) && should_wake(work);
    if (as_guest || awake || waking) {
        offer(loops, frame, count, grain, most, workers, as_guest);
        if (waking) wake(workers);
        if (as_guest) team.run(work_in_team, NULL, 0, 0);
        while (run_a_piece(0, as_guest)) {}
        wait_for_pieces();
    } else {
        loops(frame, 0, count, 0);
    }
    pool.last_job_end = nanoseconds();
    atomic_store(&pool.busy, 0);
}

/* As runtime/threads.py has them. `host` is the host's number of threads during a guest's call. */
static const struct { int64_t count, host; } *settings;

static struct actc_threads threads_for_call(void) {
    const int64_t host = settings->host;
    return (struct actc_threads){share, host ? least(settings->count, host) : settings->count, host != 0};
}

void actc_use_team(void *run, void *member) { *(void **)&team.run = run, *(void **)&team.member = member; }
