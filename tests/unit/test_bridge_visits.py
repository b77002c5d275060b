"""A server's refusals, in the orders in which ZeroMQ's threads have been seen to tell of them."""

import pytest
import zmq

from ipcpipe_services.net.bridge.visits import Visits

FD = 1 << 20  # None that is open here.
ACCEPTED, ENDED = (zmq.EVENT_ACCEPTED, FD), (zmq.EVENT_DISCONNECTED, FD)
HAS_KEYS = (zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL, zmq.PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH)
HUNG_UP = (zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL, 32)


def refusals(visits, *events):
    found = [visits.note_an_event(*event) for event in events]
    return [refusal.why.partition(",")[0] for refusal in found if refusal]


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize(("fault", "told"), [(HAS_KEYS, ["wants keys"]), (HUNG_UP, [])])
def test_it_is_told_once_however_late_the_word_of_accepting_it_comes(place, fault, told):
    visits, events = Visits(has_keys=False), [fault, ENDED]
    events.insert(place, ACCEPTED)
    assert refusals(visits, *events * 3) == told * 3


def test_a_later_subscriber_with_the_same_descriptor_is_no_refusal():
    visits = Visits(has_keys=False)
    assert refusals(visits, HAS_KEYS, ENDED, ACCEPTED, ACCEPTED) == ["wants keys"]
    visits.note_a_message(FD, "127.0.0.1")
    assert refusals(visits, ENDED) == []
