// Streams and events. Nothing runs until it is awaited, and then only what the awaited work depends on.
#include <algorithm>
#include <chrono>
#include <set>
#include <thread>

#include "driver.h"

// Work completes after this many consecutive queries, so that polling loops terminate.
constexpr int MAX_POLL_COUNT = 20;

using Time = std::chrono::steady_clock::time_point;

struct CUevent_st {
    CUcontext context;
    bool timed;
    CUstream stream = nullptr;  // null until it is recorded
    Serial serial = 0;
    VectorClock clock;
    std::shared_ptr<Time> time;  // shared with the queued record, which may outlive the event
    int poll_count = 0;
    std::shared_ptr<Capture> capture;  // the one that it was last recorded in
    NodeSet dependencies;
};

static auto &streams = *new std::set<CUstream>;
static auto &events = *new std::set<CUevent>;
static std::atomic<bool> is_queue_full;
static std::atomic<int> blocked_call_count;

bool CreationOrder::operator()(CUstream left, CUstream right) const {
    return left->creation_index < right->creation_index;
}

// Streams are never deleted, since clocks refer to them.
CUstream create_stream(CUcontext context, bool blocking) {
    CUstream stream = new CUstream_st{context, streams.size(), blocking};
    streams.insert(stream);
    context->streams.push_back(stream);
    return stream;
}

CUresult find_stream(CUstream &stream) {
    if (stream && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD) {
        REQUIRE(streams.count(stream) && !stream->destroyed, INVALID_HANDLE);
        return CUDA_SUCCESS;
    }
    REQUIRE(current_context, INVALID_CONTEXT);
    if (stream == CU_STREAM_PER_THREAD) {
        static thread_local CUstream per_thread_streams[DEVICE_COUNT];
        if (!per_thread_streams[current_context->ordinal])
            per_thread_streams[current_context->ordinal] = create_stream(current_context, true);
        stream = per_thread_streams[current_context->ordinal];
    } else {
        stream = current_context->streams[0];
    }
    return CUDA_SUCCESS;
}

CUresult resolve_stream(CUstream &stream) {
    TRY(find_stream(stream));
    return check_stream_usable(stream);
}

void merge_clocks(VectorClock &clock, const VectorClock &other) {
    for (auto [stream, serial] : other)
        if (serial > stream->completed_serial) clock[stream] = std::max(clock[stream], serial);
}

// Returns the work that a new submission is ordered after. The legacy and blocking streams wait for each other.
static VectorClock get_predecessors(CUstream stream) {
    VectorClock clock;
    CUstream legacy = stream->context->streams[0];
    merge_clocks(clock, stream->clock);
    if (stream == legacy) {
        for (CUstream other : stream->context->streams)
            if (other->blocking) merge_clocks(clock, other->clock);
    } else if (stream->blocking) {
        merge_clocks(clock, legacy->clock);
    }
    return clock;
}

// Other threads' calls proceed meanwhile, so the caller's lock is released.
static void wait_for_queue() {
    driver_lock.unlock();
    blocked_call_count++;
    for (int milliseconds = 0; is_queue_full; milliseconds++) {
        if (milliseconds == 10000) abort_with_message("the queue stayed full: does the blocked call hold the GIL?");
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    blocked_call_count--;
    driver_lock.lock();
}

// In a capture, `run` becomes a node, which each replay calls.
const Work &enqueue_work(CUstream stream, std::string name, bool is_counted, std::function<void(const Work &)> run) {
    if (stream->capture) {
        static const Work captured_work{};
        add_graph_node(stream, std::move(name), std::move(run));
        return captured_work;
    }
    if (is_queue_full && is_counted) wait_for_queue();
    stream->clock = get_predecessors(stream);
    stream->queue.push_back({std::move(name), stream, ++newest_serial, stream->clock, is_counted, std::move(run)});
    stream->clock[stream] = newest_serial;
    stream->poll_count = 0;
    pending_count += is_counted;
    return stream->queue.back();
}

static void complete_work(const VectorClock &clock);

static void run_until(CUstream stream, Serial serial) {
    while (stream->completed_serial < serial) {
        Work &work = stream->queue.front();
        complete_work(work.after);
        running_work = &work;
        work.run(work);
        running_work = nullptr;
        pending_count -= work.is_counted;
        stream->completed_serial = work.serial;
        stream->queue.pop_front();
    }
}

static void complete_work(const VectorClock &clock) {
    if (newest_first)
        for (auto entry = clock.rbegin(); entry != clock.rend(); ++entry) run_until(entry->first, entry->second);
    else
        for (auto [stream, serial] : clock) run_until(stream, serial);
}

static CUresult synchronize_clock(CUcontext context, const VectorClock &clock) {
    host_sync_count++;
    complete_work(clock);
    release_above_thresholds(context);
    return CUDA_SUCCESS;
}

static CUresult poll_work(const VectorClock &clock, int &poll_count) {
    for (auto [stream, serial] : clock)
        if (stream->completed_serial < serial) {
            REQUIRE(++poll_count >= MAX_POLL_COUNT, NOT_READY);
            break;
        }
    complete_work(clock);
    return CUDA_SUCCESS;
}

void synchronize_context(CUcontext context) {
    VectorClock all_work;
    for (CUstream stream : context->streams) merge_clocks(all_work, stream->clock);
    synchronize_clock(context, all_work);
}

CUresult cuCtxSynchronize() {
    SKIP_IF_IDLE;
    ENTER_CONTEXT;
    TRY(check_context_not_capturing(current_context));
    TRY(check_unsafe_call());
    synchronize_context(current_context);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    ENTER_CONTEXT;
    REQUIRE(flags == CU_STREAM_DEFAULT || flags == CU_STREAM_NON_BLOCKING, INVALID_VALUE);
    *stream = create_stream(current_context, flags == CU_STREAM_DEFAULT);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int) { return cuStreamCreate(stream, flags); }

CUresult cuStreamDestroy(CUstream stream) {
    ENTER;
    REQUIRE(streams.count(stream) && !stream->destroyed, INVALID_HANDLE);
    stream->destroyed = true;
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    SKIP_IF_IDLE;
    ENTER;
    TRY(resolve_stream(stream));
    TRY(check_stream_not_capturing(stream));
    TRY(check_unsafe_call());
    return synchronize_clock(stream->context, get_predecessors(stream));
}

CUresult cuStreamQuery(CUstream stream) {
    SKIP_IF_IDLE;
    ENTER;
    TRY(resolve_stream(stream));
    TRY(check_stream_not_capturing(stream));
    TRY(check_unsafe_call());
    return poll_work(get_predecessors(stream), stream->poll_count);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    SKIP_IF_IDLE;
    ENTER;
    TRY(resolve_stream(stream));
    REQUIRE(events.count(event), INVALID_HANDLE);
    REQUIRE(flags == CU_EVENT_WAIT_DEFAULT, INVALID_VALUE);
    if (event->capture || (stream->capture && event->stream))
        return wait_in_capture(stream, event->capture, event->dependencies);
    merge_clocks(stream->clock, event->clock);
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    ENTER_CONTEXT;
    REQUIRE(!(flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)), INVALID_VALUE);
    *event = new CUevent_st{current_context, !(flags & CU_EVENT_DISABLE_TIMING)};
    events.insert(*event);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    ENTER;
    REQUIRE(events.erase(event), INVALID_HANDLE);
    delete event;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    SKIP_IF_IDLE;
    ENTER;
    TRY(resolve_stream(stream));
    REQUIRE(events.count(event), INVALID_HANDLE);
    if (event->context != stream->context)
        return report_error(CUDA_ERROR_INVALID_HANDLE, "the event and the stream belong to different contexts");
    if (stream->capture) {
        *event = {event->context, event->timed, nullptr, 0, {}, nullptr, 0, stream->capture, stream->dependencies};
        return CUDA_SUCCESS;
    }
    auto time = std::make_shared<Time>();
    auto stamp = [time](const Work &) { *time = std::chrono::steady_clock::now(); };
    Serial serial = enqueue_work(stream, "event", false, stamp).serial;
    *event = {event->context, event->timed, stream, serial, stream->clock, time};
    return CUDA_SUCCESS;
}

// The event is recorded on a new stream that waits for every other.
CUresult cuCtxRecordEvent(CUcontext context, CUevent event) {
    SKIP_IF_IDLE;
    CUstream joined;
    {
        ENTER;
        TRY(check_context_not_capturing(context));
        joined = create_stream(context, false);
        for (CUstream stream : context->streams)
            if (stream != joined) merge_clocks(joined->clock, stream->clock);
    }
    return cuEventRecord(event, joined);
}

static CUresult check_event_observable(CUevent event) {
    return event->capture ? invalidate_capture(*event->capture, CUDA_ERROR_CAPTURED_EVENT) : check_unsafe_call();
}

CUresult cuEventQuery(CUevent event) {
    SKIP_IF_IDLE;
    ENTER;
    REQUIRE(events.count(event), INVALID_HANDLE);
    TRY(check_event_observable(event));
    return poll_work(event->clock, event->poll_count);
}

CUresult cuEventSynchronize(CUevent event) {
    SKIP_IF_IDLE;
    ENTER;
    REQUIRE(events.count(event), INVALID_HANDLE);
    TRY(check_event_observable(event));
    return synchronize_clock(event->context, event->clock);
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    *milliseconds = 0;
    SKIP_IF_IDLE;
    ENTER;
    for (CUevent event : {start, end}) REQUIRE(events.count(event) && event->timed && event->stream, INVALID_HANDLE);
    TRY(check_unsafe_call());
    REQUIRE(start->context == end->context, INVALID_HANDLE);
    for (CUevent event : {start, end}) REQUIRE(event->stream->completed_serial >= event->serial, NOT_READY);
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
    return CUDA_SUCCESS;
}

extern "C" {
void mock_set_queue_full(bool value) { is_queue_full = value; }
int mock_count_blocked_calls() { return blocked_call_count; }
}
