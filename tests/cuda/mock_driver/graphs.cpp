// Stream capture and graphs, after cuda.h and the programming guide's "Prohibited and Unhandled Operations".
#include <algorithm>
#include <cstdio>
#include <thread>

#include "driver.h"

struct GraphNode {
    std::string name;
    NodeSet dependencies;
    std::function<void(const Work &)> run;
};

struct Capture {
    CUstreamCaptureMode mode;
    std::thread::id thread;
    std::vector<CUstream> streams;  // the origin is first
    std::vector<GraphNode> nodes;
    bool invalidated = false, ended = false;
};

struct CUgraph_st {
    CUcontext context;
    std::vector<GraphNode> nodes;
};

struct CUgraphExec_st {
    std::shared_ptr<CUgraph_st> graph;  // shared with the queued launches, which may outlive the handle
    VectorClock last_launch;
};

static auto &captures = *new std::set<std::shared_ptr<Capture>>;
static auto &graphs = *new std::set<CUgraph>;
static auto &executable_graphs = *new std::set<CUgraphExec>;
static thread_local CUstreamCaptureMode thread_capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUresult invalidate_capture(Capture &capture, CUresult error) {
    capture.invalidated = true;
    return error;
}

template <class Predicate> static CUresult invalidate_captures_if(CUresult error, Predicate is_conflicting) {
    CUresult result = CUDA_SUCCESS;
    for (auto &capture : captures)
        if (is_conflicting(*capture)) result = invalidate_capture(*capture, error);
    return result;
}

// cuda.h does not list the potentially unsafe calls, so every allocation, free, query and wait counts as one.
CUresult check_unsafe_call() {
    if (thread_capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
    return invalidate_captures_if(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [](const Capture &capture) {
        if (capture.thread == std::this_thread::get_id()) return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
        return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    });
}

CUresult check_context_not_capturing(CUcontext context) {
    return invalidate_captures_if(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                  [=](const Capture &capture) { return capture.streams[0]->context == context; });
}

static bool has_blocking_stream(const Capture &capture, CUcontext context) {
    return std::any_of(capture.streams.begin(), capture.streams.end(),
                       [=](CUstream stream) { return stream->blocking && stream->context == context; });
}

static bool is_legacy(CUstream stream) { return stream == stream->context->streams[0]; }

CUresult check_stream_usable(CUstream stream) {
    if (stream->capture) return stream->capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
    return invalidate_captures_if(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, [=](const Capture &capture) {
        return is_legacy(stream) && has_blocking_stream(capture, stream->context);
    });
}

CUresult check_stream_not_capturing(CUstream stream) {
    return stream->capture ? invalidate_capture(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) : CUDA_SUCCESS;
}

void add_graph_node(CUstream stream, std::string name, std::function<void(const Work &)> run) {
    auto &nodes = stream->capture->nodes;
    nodes.push_back({std::move(name), stream->dependencies, std::move(run)});
    stream->dependencies = {nodes.size() - 1};
}

CUresult wait_in_capture(CUstream stream, const std::shared_ptr<Capture> &capture, const NodeSet &dependencies) {
    if (!capture) return invalidate_capture(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    REQUIRE(!capture->ended, INVALID_VALUE);
    REQUIRE(!capture->invalidated, STREAM_CAPTURE_INVALIDATED);
    if (is_legacy(stream)) return invalidate_capture(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (stream->capture && stream->capture != capture) {
        stream->capture->invalidated = true;
        return invalidate_capture(*capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
    }
    if (!stream->capture) capture->streams.push_back(stream);
    stream->capture = capture;
    stream->dependencies.insert(dependencies.begin(), dependencies.end());
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    LOG_CALL;
    REQUIRE(initialized, NOT_INITIALIZED);
    REQUIRE(unsigned(*mode) <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
    std::swap(*mode, thread_capture_mode);
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    ENTER;
    TRY(find_stream(stream));
    for (auto &capture : captures)
        REQUIRE(!(is_legacy(stream) && has_blocking_stream(*capture, stream->context)), STREAM_CAPTURE_IMPLICIT);
    *status = !stream->capture               ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                             : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    ENTER;
    TRY(find_stream(stream));
    REQUIRE(unsigned(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
    REQUIRE(!is_legacy(stream), STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!stream->capture, ILLEGAL_STATE);
    stream->capture = std::make_shared<Capture>(Capture{mode, std::this_thread::get_id(), {stream}});
    captures.insert(stream->capture);
    return CUDA_SUCCESS;
}

// Every node must precede the end of the origin stream.
static bool is_joined(const Capture &capture) {
    std::vector<bool> is_reached(capture.nodes.size());
    for (size_t index : capture.streams[0]->dependencies) is_reached[index] = true;
    for (size_t index = capture.nodes.size(); index--;) {
        if (!is_reached[index]) return false;
        for (size_t dependency : capture.nodes[index].dependencies) is_reached[dependency] = true;
    }
    return true;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    ENTER;
    *graph = nullptr;
    TRY(find_stream(stream));
    std::shared_ptr<Capture> capture = stream->capture;
    REQUIRE(capture, ILLEGAL_STATE);
    if (capture->streams[0] != stream) return invalidate_capture(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != std::this_thread::get_id())
        return invalidate_capture(*capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    const bool has_joined = is_joined(*capture);
    for (CUstream member : capture->streams) member->capture = nullptr, member->dependencies.clear();
    capture->ended = true;
    captures.erase(capture);
    REQUIRE(!capture->invalidated, STREAM_CAPTURE_INVALIDATED);
    REQUIRE(has_joined, STREAM_CAPTURE_UNJOINED);
    graphs.insert(*graph = new CUgraph_st{stream->context, std::move(capture->nodes)});
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    ENTER_CONTEXT;
    TRY(check_unsafe_call());
    REQUIRE(graphs.count(graph), INVALID_VALUE);
    constexpr auto KNOWN =
        CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH | CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
    REQUIRE(!(flags & ~KNOWN), NOT_SUPPORTED);
    executable_graphs.insert(*executable = new CUgraphExec_st{std::make_shared<CUgraph_st>(*graph)});
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    ENTER;
    TRY(check_unsafe_call());
    REQUIRE(graphs.erase(graph), INVALID_VALUE);
    delete graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    ENTER;
    TRY(check_unsafe_call());
    REQUIRE(executable_graphs.erase(executable), INVALID_VALUE);
    delete executable;
    return CUDA_SUCCESS;
}

CUresult cuGraphDebugDotPrint(CUgraph graph, const char *path, unsigned) {
    ENTER;
    REQUIRE(graphs.count(graph), INVALID_VALUE);
    FILE *file = fopen(path, "w");
    REQUIRE(file, OPERATING_SYSTEM);
    fprintf(file, "digraph dot {\n");
    for (size_t index = 0; index < graph->nodes.size(); index++) {
        fprintf(file, "%zu [label=\"%s\"];\n", index, graph->nodes[index].name.c_str());
        for (size_t dependency : graph->nodes[index].dependencies) fprintf(file, "%zu -> %zu;\n", dependency, index);
    }
    fprintf(file, "}\n");
    fclose(file);
    return CUDA_SUCCESS;
}

// Of the nodes whose dependencies have run, the newest or the oldest is next, so that a missing edge shows.
static void run_graph(const CUgraph_st &graph, const Work &launch) {
    std::vector<size_t> missing_counts;
    std::vector<std::vector<size_t>> dependents(graph.nodes.size());
    NodeSet ready;
    for (size_t index = 0; index < graph.nodes.size(); index++) {
        missing_counts.push_back(graph.nodes[index].dependencies.size());
        for (size_t dependency : graph.nodes[index].dependencies) dependents[dependency].push_back(index);
        if (!missing_counts[index]) ready.insert(index);
    }
    Work work{"", launch.stream, launch.serial, launch.after, true, nullptr};
    running_work = &work;
    while (!ready.empty()) {
        const size_t index = newest_first ? *ready.rbegin() : *ready.begin();
        ready.erase(index);
        work.name = graph.nodes[index].name + " in a graph";
        graph.nodes[index].run(work);
        for (size_t dependent : dependents[index])
            if (!--missing_counts[dependent]) ready.insert(dependent);
    }
    running_work = &launch;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    COUNT_OPERATION;
    SKIP_IF_IDLE;
    ENTER_CONTEXT;
    TRY(resolve_stream(stream));
    TRY(check_stream_not_capturing(stream));
    REQUIRE(executable_graphs.count(executable) && executable->graph->context == stream->context, INVALID_VALUE);
    merge_clocks(stream->clock, executable->last_launch);
    launch_count++;
    enqueue_work(stream, "graph", true, [graph = executable->graph](const Work &work) { run_graph(*graph, work); });
    executable->last_launch = stream->clock;
    return CUDA_SUCCESS;
}

extern "C" size_t mock_count_graphs() {
    std::lock_guard guard(driver_lock);
    return graphs.size() + executable_graphs.size();
}
