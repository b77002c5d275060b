// The kernel's side of ipcpipe.resident. Get this text from ipcpipe.resident_header().
//
//   extern "C" __global__ void work(ipcpipe::Seat* seat /*, your arguments */) {
//       ipcpipe::Reader reader(seat);
//       while (const ipcpipe::Block* block = reader.next()) { /* read block->data */ }
//   }
#ifndef IPCPIPE_RESIDENT_CUH
#define IPCPIPE_RESIDENT_CUH

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error "a resident kernel needs compute capability 7.0 or later"
#endif

namespace ipcpipe {

typedef unsigned long long u64;

// Valid until the next call of Reader::next.
struct Block {
    // Host memory that changes with each lap: never read it by __ldg or a __restrict__ pointer.
    const void* data;
    u64 bytes, seq, offset, rows, missing_rows, dropped_rows;
    long long time_ns;
};

// Private. The fields are the words of `Control` in resident.py.
struct Seat {
    const u64* head;
    u64* cursor;
    const u64* descriptors;
    const char* payload;
    u64 slots, block_bytes, row_bytes, start, budget_ns;
    u64 stop_at;                                            // The host's, while the kernel runs.
    u64 outcome, blocks, rows, missing_rows, dropped_rows;  // The kernel's.
};

namespace detail {

enum : u64 { FINISHED = 1, OUT_OF_TIME = 2, DESCRIPTOR_WORDS = 8 };

__device__ inline u64 now() {
    u64 ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

__device__ inline u64 acquire(const u64* word) {
    u64 value;
    asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

__device__ inline void release(u64* word, u64 value) {
    asm volatile("st.release.sys.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
}

struct State {
    Seat seat;  // A copy, since each load from the host crosses the link.
    Block block;
    u64 descriptor[DESCRIPTOR_WORDS], deadline;
};

__device__ inline State& state() {
    __shared__ State shared;
    return shared;
}

}  // namespace detail

// Every thread makes one, and all of them call next() together, as they would __syncthreads().
class Reader {
public:
    __device__ explicit Reader(Seat* seat) : host(seat), own(detail::state()) {
        if (threadIdx.x == 0) {
            own.seat = *seat;
            own.deadline = detail::now() + own.seat.budget_ns;
        }
        __syncthreads();
        wanted = own.seat.start;
    }

    // Releases the last block and waits for the next. Null means that the kernel must return.
    __device__ const Block* next() {
        __syncthreads();
        if (threadIdx.x < 32 && !own.seat.outcome) {  // One warp waits, for the whole kernel.
            __syncwarp();
            if (threadIdx.x == 0 && wanted != own.seat.start) release_block();
            const u64 outcome = wait();
            if (!outcome) describe_block();
            else if (threadIdx.x == 0) detail::release(&host->outcome, own.seat.outcome = outcome);
        }
        __syncthreads();
        ++wanted;
        return own.seat.outcome ? nullptr : &own.block;
    }

private:
    __device__ void release_block() {
        host->blocks = ++own.seat.blocks;
        host->rows = own.seat.rows += own.block.rows;
        host->missing_rows = own.seat.missing_rows += own.block.missing_rows;
        host->dropped_rows = own.seat.dropped_rows += own.block.dropped_rows;
        detail::release(own.seat.cursor, wanted);
    }

    // Lane 0 reads head while lane 1 reads the stop word, so a look is one trip over the link.
    __device__ u64 wait() {
        const u64* word = threadIdx.x == 0 ? own.seat.head : &host->stop_at;
        while (true) {
            __syncwarp();
            const u64 value = threadIdx.x < 2 ? detail::acquire(word) : 0;
            if (wanted >= __shfl_sync(~0u, value, 1)) return detail::FINISHED;
            if (__any_sync(~0u, detail::now() >= own.deadline)) return detail::OUT_OF_TIME;
            if (wanted < __shfl_sync(~0u, value, 0)) return 0;
        }
    }

    __device__ void describe_block() {
        const u64 slot = wanted % own.seat.slots;
        __syncwarp();  // Lane 0's acquire now covers the others.
        if (threadIdx.x < detail::DESCRIPTOR_WORDS) {
            const volatile u64* words = own.seat.descriptors + slot * detail::DESCRIPTOR_WORDS;
            own.descriptor[threadIdx.x] = words[threadIdx.x];
        }
        __syncwarp();
        if (threadIdx.x == 0) {
            const u64* field = own.descriptor;
            own.block = {own.seat.payload + slot * own.seat.block_bytes,
                         field[1] * own.seat.row_bytes,
                         wanted, field[0], field[1], field[2], field[3], (long long)field[4]};
        }
    }

    Seat* const host;
    detail::State& own;
    u64 wanted;
};

}  // namespace ipcpipe

#endif
