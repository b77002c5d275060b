"""What Linux provides: segments, locks, semaphores, fences and names. It knows no layout."""
