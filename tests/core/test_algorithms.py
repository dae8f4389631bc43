"""Properties of the pure functions, to which the differential test holds every store."""

from fractions import Fraction

from hypothesis import given, settings
from hypothesis import strategies as st

from django_ratelimit_guard.core.algorithms import decide_all, peek
from django_ratelimit_guard.core.counters import EMPTY
from tests.stores.helpers import ALGORITHMS, START, check

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
numbers = st.sampled_from([1, 3, 7, 100, 101, 1000])
# Milliseconds since the last request, and the cost in hundredths of the limit.
traffic = st.lists(st.tuples(st.integers(0, 25_000), st.integers(1, 60)), min_size=10, max_size=40)


def play(requests, algorithm, number, **options):
    """Yield each request's time, check and verdict, and the state after it."""
    state, now = EMPTY, START
    for pause, share in requests:
        now += pause
        claim = check("client", algorithm, number, cost=max(1, number * share // 100), **options)
        (verdict,), ((_, state),) = decide_all([state], [claim], now)
        yield now, claim, verdict, state


@seeded
@given(traffic, numbers)
def test_a_sliding_limit_is_never_exceeded_in_any_span(requests, number):
    admitted = []
    for now, claim, verdict, _ in play(requests, "sliding", number):
        if not verdict.wait:
            admitted.append((now, claim.cost))
        assert sum(cost for time, cost in admitted if now - time < 60_000) <= number


@seeded
@given(traffic, st.sampled_from([101, 1000]))
def test_sub_buckets_refuse_at_most_a_hundredth_of_the_period_longer(requests, number):
    admitted = []
    for now, claim, verdict, _ in play(requests, "sliding", number):
        if verdict.wait:
            earlier = now + verdict.wait - 600
            used = sum(cost for time, cost in admitted if earlier - time < 60_000)
            assert used + claim.cost > number
        else:
            admitted.append((now, claim.cost))


@seeded
@given(traffic, st.sampled_from(ALGORITHMS), numbers, st.sampled_from([(), (3000, 100_000)]))
def test_refused_until_the_advertised_moment_and_accepted_at_it(
    requests, algorithm, number, lockouts
):
    for now, claim, verdict, state in play(requests, algorithm, number, lockouts=lockouts):
        if verdict.wait:
            assert peek(state, claim, now + verdict.wait - 1).wait == 1
            assert peek(state, claim, now + verdict.wait).wait == 0


@seeded
@given(traffic, numbers)
def test_a_bucket_agrees_with_exact_fractions(requests, number):
    tokens, last = Fraction(number), START
    for now, claim, verdict, _ in play(requests, "token_bucket", number):
        tokens, last = min(number, tokens + Fraction((now - last) * number, 60_000)), now
        assert (verdict.wait == 0) == (tokens >= claim.cost)
        tokens -= 0 if verdict.wait else claim.cost


@seeded
@given(traffic, st.sampled_from(ALGORITHMS), numbers, st.integers(1, 200_000))
def test_a_clock_that_steps_back_grants_nothing(requests, algorithm, number, step):
    for now, claim, _, state in play(requests, algorithm, number):
        assert peek(state, claim, now - step).used >= peek(state, claim, now).used


@seeded
@given(traffic, st.sampled_from(ALGORITHMS), numbers, st.integers(1, 5000))
def test_an_overdraft_is_charged_in_full_and_then_waited_out(requests, algorithm, number, cost):
    *_, (now, claim, _, state) = play(requests, algorithm, number)
    forced = check("client", algorithm, number, cost=cost, forced=True)
    (verdict,), ((_, overdrawn),) = decide_all([state], [forced], now)
    assert (verdict.wait, verdict.used) == (0, peek(state, claim, now).used + cost)
    wait = peek(overdrawn, claim, now).wait
    assert peek(overdrawn, claim, now + wait).wait == 0
    assert not wait or peek(overdrawn, claim, now + wait - 1).wait == 1


@seeded
@given(traffic, st.sampled_from(ALGORITHMS), numbers)
def test_a_tentative_refusal_tells_the_true_wait_and_stores_nothing(requests, algorithm, number):
    for now, claim, _, state in play(requests, algorithm, number):
        trying = check("client", algorithm, number, cost=claim.cost, tentative=True, lockouts=(9,))
        (verdict,), changes = decide_all([state], [trying], now)
        assert verdict.wait == peek(state, claim, now).wait
        assert bool(changes) == (not verdict.wait)
