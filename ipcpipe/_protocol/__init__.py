"""The shared-memory protocol: layout, seats, semaphores and liveness. It knows no CUDA."""
