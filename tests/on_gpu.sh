#!/usr/bin/env bash
# The GPU tests and benchmarks: all of them, or the steps named. Fails if there is no GPU.
set -u
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
export PYTHONPATH=$PWD:$PWD/services${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1

"$python" -c 'import ipcpipe, os; ipcpipe.create(f"probe-{os.getpid()}", 1, "u1", device="cuda").close()' \
    2>&1 | tail -n 1 | grep . && exit 1

failed=()
for step in ${*:-tests alone chaos bench both_ways endurance udp firehose peers merging resident readers event_loop stages spectrum view bridge block_costs}; do
    case $step in
        tests) command=(400 pytest -q --gpu -m 'not alone' -n 8 --dist worksteal --tb=short) ;;
        alone) command=(120 pytest -q --gpu -m alone --tb=short -s) ;;
        chaos) command=(200 tests.faults.chaos --device cuda --kills "${KILLS:-100}") ;;
        bench) command=(120 ipcpipe bench --device cuda) ;;
        both_ways) command=(60 benchmarks.both_ways) ;;
        endurance) command=(200 benchmarks.endurance) ;;
        udp) command=(400 benchmarks.udp) ;;
        firehose) command=(400 benchmarks.firehose) ;;
        peers) command=(600 benchmarks.peers ${PEERS_OUTPUT:+--output "$PEERS_OUTPUT"}) ;;
        merging) command=(60 benchmarks.peers --sizes 4096 1048576 --readers 1 4
            --transports ipcpipe unmerged-uploads unmerged-releases) ;;
        resident) command=(60 benchmarks.resident) ;;
        readers) command=(120 benchmarks.readers) ;;
        event_loop) command=(60 benchmarks.event_loop) ;;
        stages) command=(240 benchmarks.stages) ;;
        spectrum) command=(60 benchmarks.spectrum) ;;
        view) command=(60 benchmarks.view --device cuda) ;;
        bridge) command=(200 benchmarks.bridge) ;;
        block_costs) command=(60 benchmarks.block_costs) ;;
        *) echo "there is no step '$step'" >&2; exit 2 ;;
    esac
    echo "== $step, at $SECONDS s"
    timeout -k 5 "${command[0]}" "$python" -m "${command[@]:1}" || failed+=("$step")
done
echo "== ended at $SECONDS s; failed: ${failed[*]:-none}"
[ ${#failed[@]} -eq 0 ]
